"""Seed the global generators before each test, so that a rerun of it alone draws the same tensors."""

from __future__ import annotations

import random
import sys
from collections.abc import Generator, Sequence
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import pytest

# The function of each module that seeds it.
_SEEDERS = {"torch": "manual_seed", "paddle": "seed", "numpy.random": "seed"}


class Seeding:
    """A plugin, and an import hook for the frameworks that a file or a test is the first to import."""

    def __init__(self, seed: int) -> None:
        self._seed, self._current = seed, seed

    def begin(self, what: str) -> None:
        """`what` must not depend on the folder that the run starts in."""
        digest = sha256(f"{self._seed} {what}".encode(errors="backslashreplace")).digest()
        self._resume(int.from_bytes(digest[:4], "big") >> 1)

    def _resume(self, seed: int) -> None:
        self._current = seed
        random.seed(seed)
        for name, function in _SEEDERS.items():
            getattr(sys.modules.get(name), function, id)(seed)

    def pytest_configure(self, config: pytest.Config) -> None:
        sys.meta_path.insert(0, self)
        config.add_cleanup(lambda: sys.meta_path.remove(self))

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _SEEDERS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute(module)
                getattr(module, _SEEDERS[name], id)(self._current)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self.begin(collector.path.name)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        """A fixture that several tests share must draw the same whichever of them comes first."""
        if fixturedef.scope == "function":
            return (yield)
        of_test = self._current
        self.begin(fixturedef.argname)
        try:
            return (yield)
        finally:
            self._resume(of_test)
