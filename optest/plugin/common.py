"""What all parts of the plugin know: the messages between processes, and where optest's own cases are."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import pytest

# What a worker tells the controller: a kind, then plain values.
Message = tuple[Any, ...]
# The endings of a test that fail a run.
FAILING = ("failed", "crashed", "broken")


def opinfo_suite() -> Path:
    """The file that declares a case for each entry of PyTorch's op database."""
    return Path(__file__).resolve().parents[1] / "compat" / "pytorch" / "opinfo.py"


def answers_suite() -> Path:
    """The file that has a test for each pair of `optest verify`."""
    return opinfo_suite().with_name("answers.py")


def suites(option: Any, prefix: str = "") -> list[Path]:
    """The cases that come with optest and that these options ask for."""
    paths = {"catalog": catalog(), "opinfo": opinfo_suite()}
    return [path for name, path in paths.items() if getattr(option, prefix + name)]


def catalog() -> Path:
    """The folder of the built-in cases: `cases` in a checkout, and inside the package once it is installed."""
    package = Path(__file__).resolve().parents[1]
    return package / "catalog" if (package / "catalog").is_dir() else package.parent / "cases"


def only_lists(config: pytest.Config) -> bool:
    """Whether pytest was asked to show tests or fixtures, and to run no test."""
    names = ("collectonly", "showfixtures", "show_fixtures_per_test", "setuponly", "setupplan")
    return any(getattr(config.option, name, False) for name in names)


def asks_for_results(config: pytest.Config) -> bool:
    """Whether an option wants reports or a gate, for which calls of `optest.check` count even with no case beside."""
    names = ("out", "junit_xml", "fail_under", "require")
    return config.option.optest_gradcheck or any(getattr(config.option, f"optest_{x}") is not None for x in names)


def share_device_memory() -> None:
    """JAX would take 75% of each GPU in the first process that uses it."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
