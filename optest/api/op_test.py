"""The base class. Subclassing it generates a test method for each check, backend and dtype."""

from __future__ import annotations

import inspect
import sys
import unittest
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from optest import engine
from optest.api import calls, declaration, outcome, runner
from optest.api.opinfo import declared
from optest.backends import bytecode
from optest.errors import CaseError
from optest.results.records import UNKNOWN_SIZES, Check, Record, declarations, split_sweep
from optest.samples.case import Case

__unittest = __tracebackhide__ = True

_TOO_LATE = (
    "tests are generated before setUp runs, so set this on the class, "
    "or call self.check_output() and self.check_grad() from a test method"
)


class OpTest(unittest.TestCase):
    """A case: an op, its inputs and its reference. docs/cases.md describes each attribute.

    `class Base(OpTest, abstract=True)` makes a base for other cases that has no tests of its own.
    """

    optest_case = True

    op_type: str
    inputs: Mapping[str, Any]
    reference: Callable[..., Any] | None
    reference_backend: str = "numpy"
    python_api: Mapping[str, Callable[..., Any]]
    attrs: Mapping[str, Any] = {}
    dtypes: Sequence[Any] = ("float64", "float32")
    out_dtypes: Any = None
    grad_order: int = 1
    trust_gradient: bool = False
    no_grad_set: Collection[str] = frozenset()
    check_prim: bool | None = None
    composite_api: Mapping[str, Callable[..., Any]] = {}
    composite_grad_api: Mapping[str, Callable[..., Any]] = {}
    prim_blacklist: Sequence[str] = ()
    dynamic_shapes: Sequence[Mapping[str, Any]] = ()
    tolerance: Any = ()
    skip_probes: Mapping[str, str] = {}
    mutates: Collection[str] = ()
    sweep: Mapping[Any, Sequence[Any]] = {}
    routes: Collection[str] = ()
    errors: Sequence[Any] = ()
    extra_probes: Collection[str] = ()
    opinfo: str | None = None

    _namespace: Mapping[str, Any] = {}
    _incomplete = False
    _generated: Collection[str] = ()
    _optest_declared: Mapping[str, Sequence[Check]]
    _optest_cases: Mapping[str, Case]

    def __init_subclass__(cls, abstract: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        module = sys.modules.get(cls.__module__)
        cls._namespace = vars(module) if module else sys._getframe(1).f_globals
        for parent in cls.__mro__[1:]:
            # What a parent lacks is no mistake now that it is a base.
            if vars(parent).get("_incomplete"):
                parent.test_declaration = None  # type: ignore[attr-defined]
        for name in dir(cls):
            if name.startswith("test") and _is_generated(getattr(cls, name)):
                setattr(cls, name, None)
        if not abstract:
            _generate(cls)

    @classmethod
    def _prepare_for_run(cls, routes: Collection[str]) -> None:
        """Add the tests of the routes that a run asks for."""
        if routes and vars(cls).get("_generated"):
            _generate(cls, routes)
            _keep_from_subclasses(cls, cls._generated)

    def check_output(self, *, check_prim: bool | None = None) -> None:
        """Check the forward result from a hand-written test method, on every declared backend and dtype."""
        with _naming(type(self)):
            self._run_by_hand(self._declared(check_prim), orders=(0,))

    def check_grad(
        self,
        inputs_to_check: Collection[str] | None = None,
        output_names: Collection[str] | None = None,
        *,
        no_grad_set: Collection[str] | None = None,
        order: int | None = None,
        check_prim: bool | None = None,
    ) -> None:
        """Check gradients up to `order`: by default of all inputs, from all outputs, up to `grad_order`."""
        with _naming(type(self)):
            cases = [
                declaration.narrow(case, inputs_to_check, output_names, no_grad_set, order)
                for case in self._declared(check_prim)
            ]
            self._run_by_hand(cases, orders=range(1, cases[0].grad_order + 1))

    def _declared(self, check_prim: bool | None) -> list[Case]:
        _refuse_parametrize(self)
        changes: dict[str, Any] = {} if check_prim is None else {"check_prim": check_prim}
        return [
            replace(case, origin=replace(case.origin, test=self._testMethodName), **changes)
            for case in _read(self, _case_name(type(self), self._testMethodName))
        ]

    @calls.followed
    def _run_by_hand(self, cases: Sequence[Case], orders: Collection[int]) -> None:
        options = runner.for_cases().options
        records: list[Record] = []
        options.observer.declare(_declarations(type(self), cases, orders))
        for case in (each.with_routes(options.routes) for each in cases):
            checks = [check for check in case.checks() if check.order in orders]
            if not checks:
                raise CaseError(f"dtypes {case.dtypes} has no floating one, so there is no gradient to check")
            records += engine.run(case, options, filter(options.selects, checks))
        outcome.raise_failures(records)
        # A later call in the same method may still judge something, so whether to skip is settled at its end.
        if "_records" not in vars(self):
            self._records: list[Record] = []
            self.addCleanup(outcome.conclude, self._records)
        self._records += records


def _generate(cls: type[OpTest], routes: Collection[str] = ()) -> None:
    try:
        with _naming(cls):
            for parent in cls.__mro__:
                if parent not in OpTest.__mro__:
                    declaration.check_spelling(vars(parent))
            cases = _read(cls, _case_name(cls))
    except declaration.Incomplete as error:
        # Hand-written methods may fill in the rest, and are told what is missing when they run.
        declares_some = cls.opinfo or any(hasattr(cls, attribute) for attribute in declaration.REQUIRED)
        if not _has_own_tests(cls) or (declares_some and not _checks_by_hand(cls)):
            cls._incomplete = True
            hint = "" if cls.setUp is OpTest.setUp else f" ({_TOO_LATE})"
            _add(cls, "test_declaration", _broken(f"{error}{hint}"))
    except CaseError as error:
        _add(cls, "test_declaration", _broken(str(error)))
    else:
        checks = [check for case in cases for each in (case, case.with_routes(routes)) for check in each.checks()]
        cls._generated = frozenset(check.test_name for check in checks)
        cls._optest_declared = _declarations(cls, cases)
        for check in dict.fromkeys(checks):
            _add(cls, check.test_name, _checking(check))


def _declarations(cls: type, cases: Sequence[Case], orders: Collection[int] = ()) -> dict[str, list[Check]]:
    """What the user asked for beyond the kernel, with its checks at these orders or at all."""
    if getattr(cls, "_whole_entry", False):  # A survey of PyTorch's op database tries everything on every entry.
        return {}
    found = declarations(check for case in cases for check in case.checks() if not orders or check.order in orders)
    if cases[0].members:  # An entry is given unknown sizes unasked.
        found.pop(UNKNOWN_SIZES, None)
    return found


def _keep_from_subclasses(cls: type, names: Collection[str]) -> None:
    """A subclass has tests of its own, and must not inherit those that its parent gets later."""
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        for name in names:
            if name not in vars(subclass) and _is_generated(getattr(subclass, name, None)):
                setattr(subclass, name, None)
        _keep_from_subclasses(subclass, names)


def _has_own_tests(cls: type[OpTest]) -> bool:
    methods = (getattr(cls, name) for name in dir(cls) if name.startswith("test"))
    return any(callable(method) and not _is_generated(method) for method in methods)


def _checks_by_hand(cls: type[OpTest]) -> bool:
    """Whether a method, or a function that one names, has anything to do with `check_output` or `check_grad`."""
    members = [value for base in cls.__mro__ if base not in OpTest.__mro__ for value in vars(base).values()]
    waiting, seen = [inspect.unwrap(member) for member in members if inspect.isfunction(member)], set()
    while waiting:
        function = waiting.pop()
        if function not in seen and not _is_generated(function):
            seen.add(function)
            words = {*bytecode.names(function.__code__), *bytecode.strings(function.__code__)}
            if any(word.startswith(("check_output", "check_grad")) for word in words):
                return True
            named = [function.__globals__.get(word) for word in words]
            named += [vars(each).get(word) for each in named if inspect.ismodule(each) for word in words]
            waiting += [
                each for each in named if inspect.isfunction(each) and "site-packages" not in each.__code__.co_filename
            ]
    return False


def _read(case: Any, name: str) -> list[Case]:
    return declaration.read(case, name) if case.opinfo is None else [declared.read(case, name)]


def _refuse_parametrize(test: OpTest) -> None:
    """pytest ignores that mark on a unittest class, which would pass with none of its values tried."""
    owners = [*type(test).__mro__, getattr(type(test), test._testMethodName, None)]
    marks = [mark for owner in owners for mark in declaration.several(getattr(owner, "__dict__", {}).get("pytestmark"))]
    if any(getattr(mark, "name", "") == "parametrize" for mark in marks):
        raise CaseError(
            "pytest.mark.parametrize has no effect on a case; declare the values with sweep, "
            'as in sweep = {"x": [(3, 4), (1, 257)], "axis": [0, 1]}'
        )


def _read_after_set_up(test: OpTest, check: Check) -> dict[str, Case]:
    """A check that setUp adds has no test, and must not go missing in silence."""
    _refuse_parametrize(test)
    cases = _read(test, split_sweep(check.case)[0])
    missing = [each.test_name for case in cases for each in case.checks() if each.test_name not in test._generated]
    if missing and not _has_own_tests(type(test)):
        raise CaseError(f"setUp calls for {missing[0]}, which would never run; {_TOO_LATE}")
    return {case.name: case for case in cases}


def _add(cls: type[OpTest], name: str, method: Callable[[OpTest], None]) -> None:
    method.__name__, method.__qualname__ = name, f"{cls.__qualname__}.{name}"
    # Removing the mask first keeps the class's methods in the order in which they share the most work.
    if name in vars(cls) and vars(cls)[name] is None:
        delattr(cls, name)
    if name not in vars(cls):
        setattr(cls, name, method)


def _checking(check: Check) -> Callable[[OpTest], None]:
    def test(self: OpTest) -> None:
        cls = type(self)
        with _naming(cls):
            if any(attribute in vars(self) for attribute in declaration.ATTRIBUTES):
                cases: Mapping[str, Case] = _read_after_set_up(self, check)
            else:
                if "_optest_cases" not in vars(cls):
                    cls._optest_cases = _read_after_set_up(self, check)
                cases = cls._optest_cases
            case, active = cases.get(check.case), runner.for_cases()
            wanted = check._replace(op=case.op) if case else None
            if not case or (
                wanted not in case.declared and wanted not in case.with_routes(active.options.routes).declared
            ):
                raise unittest.SkipTest("setUp leaves this check out")
            records = list(engine.run(case, active.options, [check], active.cache(case)))
        outcome.conclude(records)

    test.optest_check = check  # type: ignore[attr-defined]
    return test


def _broken(message: str) -> Callable[[OpTest], None]:
    def test(self: OpTest) -> None:
        raise CaseError(message)

    test.optest_error = message  # type: ignore[attr-defined]
    return test


def _is_generated(method: Any) -> bool:
    return hasattr(method, "optest_check") or hasattr(method, "optest_error")


def _case_name(cls: type[OpTest], method: str = "") -> str:
    module = cls.__module__.rpartition(".")[2]
    if module == "__main__" and "__file__" in cls._namespace:
        module = Path(cls._namespace["__file__"]).stem
    return ".".join(filter(None, (module, method, cls.__qualname__)))


@contextmanager
def _naming(cls: type) -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        raise type(error)(f"{cls.__name__}: {error}") from error.__cause__
