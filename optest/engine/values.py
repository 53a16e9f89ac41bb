"""Judge the values of some results by the truth, and say so where agreement proves too little."""

from __future__ import annotations

import math
from dataclasses import replace

from optest.arrays import Arrays, count
from optest.judge import Expected, Verdict, verdict_of
from optest.judge.expected import UNRESOLVED
from optest.judge.verdict import describe
from optest.results.records import Check
from optest.results.tolerance import Standard
from optest.truth.expect import NoTruth, Truth

_REMEDY = (
    "a reference in plain numpy calls or in a framework (reference_backend) gives an exact gradient, and so does a "
    "kernel that also runs in float64"
)
_OVERRULED = (
    "The reference's own gradient is not the slope of its forward either, so the slope was taken. If that gradient is "
    "meant, stop it with detach in the reference, or pass trust_gradient=True."
)
_STOPPED = (
    "If the gradient is stopped there on purpose, give a reference that says so with detach, or one whose own gradient "
    "is meant and trust_gradient=True."
)


def judged(
    truth: Truth, check: Check, actual: Arrays, standard: Standard, is_reverse: bool, is_declared: bool
) -> Verdict:
    """The check stands or falls with results that are `is_declared`. A probe's that cannot be judged are left out."""
    point, order = truth.point, check.order
    if point.case.referee and point.sample.is_base:
        return point.case.referee(actual, truth, standard)
    is_empty = not any(map(count, actual))
    if is_empty or (order and not any(math.prod(point.stage(0).shapes[at]) for at in point.stage(0).differentiable)):
        if all(map(math.prod, point.sample.shapes)) and not point.case.member_of:
            return _unjudged(is_declared, "the outputs are empty, so there is nothing to compare")
        if is_empty:
            return by_form("the results are empty")
    try:
        comparison = truth.compared(order, check.backend, actual, standard, is_reverse)
    except NoTruth as reason:
        return _unjudged(is_declared and not point.case.member_of, str(reason))
    verdict, expected = verdict_of(comparison), comparison.expected
    if verdict.failed:
        is_stopped = expected.by_slopes and truth.sources.reference.own and (verdict.worst or {}).get("actual") == 0
        hint = _OVERRULED if truth.is_refuted else _STOPPED * is_stopped
        return replace(verdict, message=f"{verdict.message}\n{hint}") if order and hint else verdict
    if expected.doubt:
        return verdict
    if verdict.status == "inconclusive" and UNRESOLVED not in verdict.excused:
        return _unjudged(is_declared, verdict.message)
    if (is_declared or not verdict.judged) and (blind := _blind_spot(verdict, expected, standard)):
        return replace(verdict, status="inconclusive", message=blind)
    return verdict


def by_form(reason: str) -> Verdict:
    return Verdict("passed", used=0.0, oracle=f"shapes and dtypes alone: {reason}", judged=0, resolution=0.0)


def _unjudged(is_declared: bool, reason: str) -> Verdict:
    return Verdict("inconclusive", reason) if is_declared else Verdict("skipped", reason, applies=False)


def _blind_spot(verdict: Verdict, expected: Expected, standard: Standard) -> str:
    """Why an ordinary element that is set to zero might not have been seen, and what would help."""
    if number := verdict.excused.get(UNRESOLVED):
        return f"numeric slopes are too uncertain to judge {number} of the gradient's elements; {_REMEDY}"
    array = max(expected.arrays, key=lambda array: array.resolution)
    if array.resolution < 1:
        return ""
    cause = f"numeric slopes cannot tell; {_REMEDY}"
    if expected.by_slopes and (standard.given("rtol") or standard.given("scale")):
        cause = "the tolerance that was given is too wide, or numeric slopes cannot tell"
    elif not expected.by_slopes:
        cause = "rounding alone could do that; check it on inputs where less cancels, or in a wider dtype"
    return f"an ordinary element of {describe(array.name, expected.order)} could be zero unnoticed, since {cause}"
