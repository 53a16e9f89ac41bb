"""The base class. Subclassing it generates a test method for each check, backend and dtype."""

from __future__ import annotations

import sys
import unittest
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from optest import settings
from optest.api import declaration, outcome
from optest.checks import run
from optest.checks.subject import Subject
from optest.errors import CaseError
from optest.results.records import Check, Record

__unittest = __tracebackhide__ = True

_TOO_LATE = (
    "tests are generated before setUp runs, so set this on the class, "
    "or call self.check_output() and self.check_grad() from a test method"
)


class OpTest(unittest.TestCase):
    """A case: an op, its inputs and its numpy reference. docs/cases.md describes each attribute.

    `class Base(OpTest, abstract=True)` makes a base for other cases that has no tests of its own.
    """

    op_type: str
    inputs: Mapping[str, Any]
    reference: Callable[..., Any]
    python_api: Mapping[str, Callable[..., Any]]
    attrs: Mapping[str, Any] = {}
    dtypes: Sequence[Any] = ("float64", "float32")
    out_dtypes: Any = None
    grad_order: int = 1
    no_grad_set: Collection[str] = frozenset()
    check_prim: bool = False
    composite_api: Mapping[str, Callable[..., Any]] = {}
    prim_blacklist: Sequence[str] = ()
    dynamic_shapes: Sequence[Mapping[str, Any]] = ()
    tolerance: Any = ()
    skip_probes: Mapping[str, str] = {}

    _namespace: Mapping[str, Any] = {}
    _incomplete = False
    _generated: Collection[str] = ()
    _subject: Subject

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
            subject = declaration.narrow(self._declared(check_prim), inputs_to_check, output_names, no_grad_set, order)
            self._run_by_hand(subject, orders=range(1, subject.grad_order + 1))

    def _declared(self, check_prim: bool | None) -> Subject:
        subject = declaration.read(self, _case_name(type(self), self._testMethodName))
        return subject if check_prim is None else replace(subject, check_prim=check_prim)

    def _run_by_hand(self, subject: Subject, orders: Collection[int]) -> None:
        options = settings.current
        checks = [check for check in subject.checks() if check.order in orders]
        if not checks:
            raise CaseError(f"dtypes {subject.dtypes} has no floating one, so there is no gradient to check")
        records = [
            record
            for check in checks
            if check.backend in (options.backends or subject.python_api)
            and check.dtype in (options.dtypes or subject.dtypes)
            for record in run.run(subject, check, self._testMethodName)
        ]
        outcome.raise_failures(records)
        # A later call in the same method may still judge something, so whether to skip is settled at its end.
        if "_records" not in vars(self):
            self._records: list[Record] = []
            self.addCleanup(outcome.conclude, self._records)
        self._records += records


def _generate(cls: type[OpTest]) -> None:
    try:
        with _naming(cls):
            for parent in cls.__mro__:
                if parent not in OpTest.__mro__:
                    declaration.check_spelling(vars(parent))
            subject = declaration.read(cls, _case_name(cls))
    except declaration.Incomplete as error:
        # Hand-written methods may fill in the rest, and are told what is missing when they run.
        if not _has_own_tests(cls):
            cls._incomplete = True
            hint = "" if cls.setUp is OpTest.setUp else f" ({_TOO_LATE})"
            _add(cls, "test_declaration", _broken(f"{error}{hint}"))
    except CaseError as error:
        _add(cls, "test_declaration", _broken(str(error)))
    else:
        cls._generated = frozenset(map(_test_name, subject.checks()))
        for check in subject.checks():
            _add(cls, _test_name(check), _checking(check))


def _test_name(check: Check) -> str:
    order = {0: "forward", 1: "grad"}.get(check.order, f"grad{check.order}")
    return "_".join(("test", check.backend, check.dtype, check.route, order, *["dynamic"] * check.dynamic))


def _has_own_tests(cls: type[OpTest]) -> bool:
    methods = (getattr(cls, name) for name in dir(cls) if name.startswith("test"))
    return any(callable(method) and not _is_generated(method) for method in methods)


def _read_after_set_up(case: OpTest, check: Check) -> Subject:
    """A check that setUp adds has no test, and must not go missing in silence."""
    subject = declaration.read(case, check.case)
    missing = [name for name in map(_test_name, subject.checks()) if name not in case._generated]
    if missing and not _has_own_tests(type(case)):
        raise CaseError(f"setUp calls for {missing[0]}, which would never run; {_TOO_LATE}")
    return subject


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
                subject = _read_after_set_up(self, check)
            else:
                if "_subject" not in vars(cls):
                    cls._subject = _read_after_set_up(self, check)
                subject = cls._subject
            if check._replace(op=subject.op) not in subject.checks():
                raise unittest.SkipTest("setUp leaves this check out")
            records = run.run(subject, check, test.__name__)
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
