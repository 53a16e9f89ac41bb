"""The collectors of `optest run`: a file under any name, and tests that need none of unittest's machinery."""

from __future__ import annotations

import importlib.util
import os
import sys
import traceback
import unittest
from collections.abc import Iterator, Sequence
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from optest.errors import OptestError
from optest.plugin import private

_CLASS_HOOKS = (
    *("setUp", "tearDown", "setUpClass", "tearDownClass", "run", "__call__", "__init__"),
    *("setup_method", "teardown_method", "setup_class", "teardown_class"),
)
_MARKS = ("pytestmark", "__unittest_skip__", "__unittest_expecting_failure__")
_FIXTURE = type(pytest.fixture(lambda: None, name="example"))


class CaseFile(pytest.Module):
    """A file that can import from its own folder and the current one, and have the name of any other module."""

    # Why the file must not be imported: an earlier worker died of it.
    fatal = ""

    def _getobj(self) -> ModuleType:
        if self.fatal:
            raise self.CollectError(self.fatal)
        try:
            module = _import(self.path)
        except unittest.SkipTest:
            raise
        except (Exception, SystemExit) as error:
            raise self.CollectError(f"the file could not be imported:\n{_from_file(error, self.path)}") from error
        self.config.pluginmanager.consider_module(module)
        return module


def _import(path: Path) -> ModuleType:
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    # At the end, so that `random.py` or `torch/` among the cases hides nothing.
    sys.path += [folder for folder in dict.fromkeys((str(root), os.getcwd())) if folder not in sys.path]
    names = [*path.parent.relative_to(root).parts, path.stem.replace(".", "_")]
    home = root / path.relative_to(root).parts[0]
    if _resolves_to(names[0], home):
        return import_module(".".join(names))

    # The name belongs to something else, so the folder becomes a package of its own. Case ids use only the last name.
    package = f"optest_cases_{sha256(bytes(root)).hexdigest()[:8]}"
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(root)]
    name = ".".join([package, *names])
    if "." not in path.stem:
        return import_module(name)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _resolves_to(name: str, home: Path) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:
        return False
    origin = Path(spec.origin).resolve() if spec and spec.origin else None
    return origin in (home.resolve(), (home / "__init__.py").resolve())


def _from_file(error: BaseException, path: Path) -> str:
    """The traceback from where it enters the user's file."""
    if isinstance(error, OptestError):
        return str(error)
    trace = error.__traceback__
    while trace is not None and Path(trace.tb_frame.f_code.co_filename) != path:
        trace = trace.tb_next
    return "".join(traceback.format_exception(type(error), error, trace)).rstrip()


def is_plain(collector: pytest.Collector, case: type, methods: Sequence[str]) -> bool:
    """Whether calling a method on a new instance is all that pytest would do for these tests."""
    own = [vars(base) for base in case.__mro__ if base not in (unittest.TestCase, object)]
    return not (
        any(name in namespace for namespace in own for name in _CLASS_HOOKS)
        or any(type(value) is _FIXTURE for namespace in own for value in namespace.values())
        or any(hasattr(case, mark) for mark in _MARKS)
        or any(mark in vars(getattr(case, method)) for method in methods for mark in _MARKS)
        or next(collector.iter_markers(), None)
        or private.has_autouse_fixtures(collector)
    )


class PlainCase(pytest.Collector):
    """A class of which `is_plain` holds."""

    def __init__(self, *, case: type, methods: Sequence[str], **keywords: Any) -> None:
        super().__init__(**keywords)
        self.cls = case
        self.methods = methods

    def collect(self) -> Iterator[pytest.Item]:
        return (PlainMethod.from_parent(self, name=method, case=self.cls) for method in self.methods)


class PlainMethod(pytest.Item):
    """Costs a small part of what a unittest item does to build and to run."""

    def __init__(self, *, case: type, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.cls = case

    def _check_item_and_collector_diamond_inheritance(self) -> None:
        """pytest would examine this class again for each of many thousand items."""

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def runtest(self) -> None:
        instance = self.cls(self.name)
        try:
            getattr(instance, self.name)()
        finally:
            instance.doCleanups()
