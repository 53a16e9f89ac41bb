"""`--paddle-compat`: give each file the surroundings that it has when Paddle runs it, in a process of its own."""

from __future__ import annotations

import ast
import os
import sys
import unittest
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from optest.errors import OptestError
from optest.plugin import private
from optest.plugin.setup import Setup

_PACKAGE = "optest.compat.paddle"
# On a file, what puts Paddle in the state that importing it left. On the session, the class that ran last.
_AS_IMPORTED = pytest.StashKey[Callable[[], None]]()
_LAST_CLASS = pytest.StashKey[object]()
# Earlier default programs and scopes. A value that a file still holds does not keep its own alive.
_STATIC_STATE = pytest.StashKey[list[object]]()


class _Finder:
    """Resolves `op_test` to optest's, under any package, even where Paddle's own is beside the file."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name.rpartition(".")[2] == "op_test" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_PACKAGE)


def pytest_configure(config: pytest.Config) -> None:
    if find_spec("paddle") is None:
        raise pytest.UsageError("--paddle-compat needs Paddle; install it with: pip install paddlepaddle")
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    sys.modules.pop("op_test", None)
    config.add_cleanup(lambda: sys.meta_path.remove(finder))


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """The modules of Paddle's own harness have names that pytest takes for those of tests."""
    return collection_path.name.endswith("op_test.py") or None


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    if not isinstance(collector, pytest.Module):
        return (yield)
    from optest.backends.paddle_backend import modes
    from optest.compat.paddle import base

    # Files switch on static mode or composite rules as they are imported, and must not do so for each other.
    restore = modes.snapshot()
    base.seed(Setup.of(collector.config).settings.seed)
    try:
        with _importing_from(collector.path.parent):
            report = yield
        if _main_enables_static(collector.path):
            modes.set_eager(False)
        collector.stash[_AS_IMPORTED] = modes.snapshot()
        return report
    finally:
        restore()


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Files import their neighbours by bare name, and add folders to the path relative to their own."""
    here, before = os.getcwd(), list(sys.path)
    _choose_utils(folder)
    sys.path.insert(0, str(folder))
    os.chdir(folder)
    try:
        yield
    finally:
        added = [os.path.abspath(entry) for entry in sys.path if entry not in before]
        os.chdir(here)
        # At the end, so that a neighbour called `config.py` hides nothing once the file is loaded.
        sys.path[:] = [*before, *dict.fromkeys(entry for entry in added if entry not in before)]


def _choose_utils(folder: Path) -> None:
    beside = next((path for path in (folder / "utils.py", folder / "utils" / "__init__.py") if path.is_file()), None)
    if beside is None:
        sys.modules["utils"] = import_module(f"{_PACKAGE}.utils")
    elif getattr(sys.modules.get("utils"), "__file__", None) != str(beside):
        sys.modules.pop("utils", None)


def _main_enables_static(path: Path) -> bool:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return False
    blocks = (node for node in tree.body if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test))
    return any(ast.unparse(line).endswith("enable_static()") for block in blocks for line in block.body)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, obj: Any) -> list[pytest.Item] | None:
    """unittest takes no `test_` helper and no `Test` mixin for a test, and the files count on that."""
    # `isinstance` would ask a lazy proxy for its class.
    is_test_case = issubclass(type(obj), type) and issubclass(obj, unittest.TestCase)
    if is_test_case or not isinstance(collector, pytest.Module):
        return None
    names = vars(collector.obj)
    return [] if ("unittest" in names or "OpTest" in names) and "pytest" not in names else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, Any, Any]:
    """A class starts in the state of its file, whatever ran before it on this worker."""
    from optest.compat.paddle import base

    file = item.getparent(pytest.Module)
    if file is not None and _AS_IMPORTED in file.stash:
        base.seed(Setup.of(item.config).settings.seed)
        if item.session.stash.get(_LAST_CLASS, None) is not item.parent:
            file.stash[_AS_IMPORTED]()
            item.session.stash.setdefault(_STATIC_STATE, []).extend(_replace_static_state())
    item.session.stash[_LAST_CLASS] = item.parent
    return (yield)


def _replace_static_state() -> list[object]:
    """Other files leave inputs in the default programs, and sequence lengths in the global scope. Returns the old."""
    from optest.backends.paddle_backend.private import need

    # The old IR has programs of its own, which tests reach through `OldIrGuard`.
    homes = ("base.framework", "pir.core") if need("framework.use_pir_api")() else ("base.framework",)
    programs = [
        need(f"{home}.switch_{kind}_program")(need(f"{home}.Program")())
        for home in homes
        for kind in ("startup", "main")
    ]
    return [*programs, need("base.executor._switch_scope")(need("base.core.Scope")())]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    """Many tests need the mode that some earlier test left behind, so one that trips over its mode gets the other."""
    from optest.backends.paddle_backend import modes
    from optest.compat.paddle import base, paddle

    eager = paddle.in_dynamic_mode()
    result = yield
    errors = private.unittest_errors(item)
    if errors and _may_be_the_mode(errors[0]):
        first = errors[:]
        errors.clear()
        modes.set_eager(not eager)
        base.seed(Setup.of(item.config).settings.seed)
        item.runtest()
        if errors and _may_be_the_mode(errors[0]):
            errors[:] = first
    return result


def _may_be_the_mode(error: pytest.ExceptionInfo[BaseException]) -> bool:
    """A wrong value never is."""
    if isinstance(error.value, AssertionError):
        raised_in = error.traceback[-1].frame.f_globals.get("__name__", "")
        return raised_in.startswith("paddle.") or (raised_in == "unittest.case" and "not raised" in str(error.value))
    return isinstance(error.value, Exception) and not isinstance(error.value, OptestError | unittest.SkipTest)
