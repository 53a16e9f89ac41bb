"""Judge a call that `gradcheck`, `gradgradcheck` or `check_grads` has passed, at its order and in its modes."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from optest import backends
from optest.api import function, runner
from optest.backends import modules
from optest.backends.contents import Contents
from optest.backends.framework import first_line
from optest.backends.protection import protected
from optest.errors import UsageError, is_machine_error
from optest.results.records import OUT_OF_TIME, PASSED_BY, Check, Record
from optest.results.tolerance import Tolerance
from optest.samples.budget import Budget
from optest.samples.captured import is_tensor
from optest.samples.specs import Keep

_AS_IT_ASKS = "the call of {checker} allows this much"
# Of processor time, for one call.
_SECONDS = 15
_OUT_OF_TIME = f"{OUT_OF_TIME}a call of another checker gets {_SECONDS} seconds, where optest.check has no limit"


class Wanted(NamedTuple):
    """What a call of another checker asks for."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    order: int
    # Which of "kernel", for reverse mode, and "jvp".
    routes: tuple[str, ...]
    may_vary: bool = False


def _tensors(inputs: Any) -> tuple[Any, ...]:
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)


def _gradcheck(given: Mapping[str, Any]) -> Wanted:
    routes = ("kernel",) * given["check_backward_ad"] + ("jvp",) * given["check_forward_ad"]
    return Wanted(given["func"], _tensors(given["inputs"]), 1, routes, given["nondet_tol"] > 0)


def _gradgradcheck(given: Mapping[str, Any]) -> Wanted:
    routes = ("kernel",) * given["check_rev_over_rev"] + ("jvp",) * given["check_fwd_over_rev"]
    return Wanted(given["func"], _tensors(given["inputs"]), 2, routes, given["nondet_tol"] > 0)


def _check_grads(given: Mapping[str, Any]) -> Wanted:
    routes = ("kernel",) * ("rev" in given["modes"]) + ("jvp",) * any(x in given["modes"] for x in ("fwd", "lin"))
    return Wanted(given["f"], tuple(given["args"]), given["order"], routes)


class Checker(NamedTuple):
    backend: str
    module: str
    read: Callable[[Mapping[str, Any]], Wanted]


CHECKERS = {
    "gradcheck": Checker("torch", "torch.autograd", _gradcheck),
    "gradgradcheck": Checker("torch", "torch.autograd", _gradgradcheck),
    "check_grads": Checker("jax", "jax.test_util", _check_grads),
}


def judge(checker: str, call: inspect.BoundArguments, skip_probes: Mapping[str, str]) -> list[Record]:
    """A call that cannot be judged gives one record, which says why. Only a wrong setting or file raises."""
    chosen = {name: call.arguments[name] for name in ("rtol", "atol") if call.arguments.get(name)}
    call.apply_defaults()
    active, backend, wanted = runner.active(), CHECKERS[checker].backend, CHECKERS[checker].read(call.arguments)
    name = function.name_of(wanted.function)
    # A function that a test defines is known by that test.
    name = active.test.partition("[")[0] if "<" in getattr(wanted.function, "__qualname__", "") else name
    try:
        return _records(checker, name, wanted, chosen, skip_probes)
    except UsageError:
        raise
    except Exception as error:
        reason = f"{'memory ran out or a device failed: ' * is_machine_error(error)}{first_line(error)}"
        check = Check(
            f"{Path(active.path).stem}.{active.test}", name, backend, "float64", "kernel", wanted.order, False
        )
        record = Record(*check, "base", "unsupported", reason or type(error).__name__, notes=[PASSED_BY + checker])
        active.options.observer.record(record)
        return [record]


def _records(
    checker: str, name: str, wanted: Wanted, chosen: Mapping[str, Any], skipped: Mapping[str, str]
) -> list[Record]:
    reason, backend, started = _AS_IT_ASKS.format(checker=checker), CHECKERS[checker].backend, time.thread_time()
    op, args, outputs = _of_torch(wanted) if backend == "torch" else _of_jax(wanted)
    call = function.Call(
        op,
        args,
        backend=backend,
        order=wanted.order,
        routes=[route for route in wanted.routes if route != "kernel"],
        skip_probes={**({"repeatable": reason} if wanted.may_vary else {}), **skipped},
        name=name,
    )
    case, options = function.declare(call, {})
    notes, budget = (*case.notes, PASSED_BY + checker), Budget(_OUT_OF_TIME)
    tolerances = _tolerances(chosen, case.dtypes[0], reason)
    case = replace(case, is_adopted=True, grad_outputs=outputs, notes=notes, budget=budget, tolerances=tolerances)
    # The other checker asks for no forward.
    checks = [x for x in case.checks() if x.order and x.route in wanted.routes]

    def in_turn() -> Iterator[Check]:
        """Each gets an equal share of the time, and what those before it have left."""
        for number, check in enumerate(checks, 1):
            budget.end = started + _SECONDS * number / len(checks)
            yield check

    with budget.interrupting():
        return function.run(case, options, in_turn())


def _tolerances(chosen: Mapping[str, Any], dtype: str, reason: str) -> tuple[Tolerance, ...]:
    """`check_grads` also takes a number for each dtype."""
    values: dict[str, Any] = {}
    for name, given in chosen.items():
        by_dtype = {np.dtype(key).name: x for key, x in given.items()} if isinstance(given, Mapping) else {dtype: given}
        values |= {"scale" if name == "atol" else name: float(by_dtype[dtype])} if by_dtype.get(dtype) else {}
    return (Tolerance(reason=reason, **values),) if values else ()


# The function, its arguments, and the outputs that get a cotangent, or None for all.
_Read = tuple[Callable[..., Any], tuple[Any, ...], "tuple[int, ...] | None"]


def _of_torch(wanted: Wanted) -> _Read:
    """`gradcheck` leaves out the outputs that require no gradient. If none does, all must have a slope of zero."""
    from optest.api.gradcheck_function import on_copies

    with backends.load("torch", "cpu").scope(), protected(Contents([wanted.function, wanted.args], is_tensor)):
        op, outputs = on_copies(wanted.function, wanted.args)
    return op, tuple(Keep(x) if _is_setting(x) else x for x in wanted.args), outputs


def _is_setting(value: Any) -> bool:
    """One number that gets no gradient, such as an exponent, is no different from a plain number."""
    return backends.framework_of(value) == "torch" and value.numel() == 1 and not value.requires_grad


def _of_jax(wanted: Wanted) -> _Read:
    """`check_grads` differentiates plain numbers too."""
    import jax

    def as_jax_takes(x: Any) -> Any:
        is_numeric = isinstance(x, float | complex | np.generic | np.ndarray)
        return np.asarray(x, jax.dtypes.canonicalize_dtype(np.result_type(x))) if is_numeric else x

    args = tuple(jax.tree.map(as_jax_takes, wanted.args))
    return modules.with_fixed_state(wanted.function), args, None
