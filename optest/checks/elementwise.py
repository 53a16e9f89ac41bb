"""Judge results against a truth that is known in full: the reference's outputs, or a verified gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from optest import dtypes
from optest.checks.judgement import Judgement, wrong_value
from optest.checks.point import Point
from optest.checks.tied_indices import other_valid_choices
from optest.checks.witness import context
from optest.oracle import compare
from optest.results.tolerance import Policy

Arrays = Sequence[np.ndarray]


@dataclass
class Comparison:
    """Flat vectors, one for each result: the error allowed, and the error as a share of that."""

    allowed: list[np.ndarray]
    shares: list[np.ndarray]
    # Conditioning had to be allowed for, and leaves most elements free to be anything.
    swamped: bool = False

    @property
    def used(self) -> float:
        return max(float(share.max(initial=0.0)) for share in self.shares)


def compare_with(
    truth: Arrays,
    function: Callable[[Arrays], Arrays] | None,
    actual: Arrays,
    point: Point,
    order: int,
    policy: Policy,
    precision: str,
    usual: Sequence[float],
) -> Comparison:
    """`function` gives the truth at other arguments. It is only called if the plain tolerance is exceeded."""
    limits = dtypes.limits(precision)
    sizes = [compare.magnitudes(array * 1.0 if array.dtype.kind in "iub" else array) for array in truth]
    scales = compare.scales(sizes, usual, context(point, order))
    plain = [size * policy.rtol + scale.absolute(policy, precision) for size, scale in zip(sizes, scales, strict=True)]

    def within(allowed: list[np.ndarray]) -> Comparison:
        shares = [
            compare.excess(found, expected, allowance, limits.largest)
            if expected.dtype.kind in "fc"
            else np.where(found == expected, 0.0, np.inf).ravel()
            for found, expected, allowance in zip(actual, truth, allowed, strict=True)
        ]
        return Comparison(allowed, shares)

    comparison = within(plain)
    if comparison.used > 1 and order and precision == "float32":
        # A few elements may collect a sum that cancels, as the maximum does that a logsumexp subtracts.
        for allowed, size, share in zip(plain, sizes, comparison.shares, strict=True):
            if np.count_nonzero(share > 1) <= size.size // 64:
                allowed += policy.floor / 16 * min(1.0, float(size.sum()))
        comparison = within(plain)
    if comparison.used <= 1 or function is None or not policy.conditioning:
        return comparison
    for wobble in compare.wobbles(function, point.stage(order).wide, point.bounds(order), limits.eps):
        # The movement of a well-conditioned result is already covered by rtol.
        extra = [np.maximum(moved - 2 * limits.eps * size, 0) for moved, size in zip(wobble, sizes, strict=True)]
        comparison = within([base + policy.conditioning * more for base, more in zip(plain, extra, strict=True)])
        for share, expected, moved in zip(comparison.shares, truth, wobble, strict=True):
            if expected.dtype.kind not in "fc":
                share[moved > 0] = 0
        if comparison.used <= 1:
            free = sum(
                int(np.count_nonzero(allowed > size.max(initial=0.0) + scale.typical + scale.ordinary))
                for allowed, size, scale in zip(comparison.allowed, sizes, scales, strict=True)
            )
            comparison.swamped = 2 * free > sum(size.size for size in sizes)
            break
    return comparison


def accepted(comparison: Comparison, oracle: str) -> Judgement:
    if comparison.swamped:
        reason = "one rounding of the inputs moves the true result by more than its own size"
        return Judgement("inconclusive", reason, oracle=oracle)
    return Judgement("passed", used=comparison.used, oracle=oracle)


def judge_forward(actual: Arrays, point: Point, policy: Policy, precision: str, usual: Sequence[float]) -> Judgement:
    truth, oracle = point.outputs, point.subject.truth
    if all(output.dtype.kind in "fc" and np.isnan(output).all() for output in truth) and any(
        output.size for output in truth
    ):
        return Judgement(
            "undefined", "the reference gives nothing but NaN; declare bounds that keep the inputs in its domain"
        )
    comparison = compare_with(truth, point.sampler.evaluate, actual, point, 0, policy, precision, usual)
    notes = []
    for which, valid in other_valid_choices(actual, point).items() if comparison.used > 1 else ():
        if comparison.shares[which][valid].any():
            comparison.shares[which][valid] = 0
            notes = ["indices of tied values differ from the reference's, which is only one valid choice"]
    if comparison.used <= 1:
        judgement = accepted(comparison, oracle)
    else:
        which = max(range(len(truth)), key=lambda which: comparison.shares[which].max(initial=0.0))
        shares = comparison.shares[which]
        position = int(shares.argmax())
        allowed = float(comparison.allowed[which][position]) if truth[which].dtype.kind in "fc" else 0.0
        name = point.stage(0).names[which]
        judgement = wrong_value(name, 0, actual[which], position, truth[which].flat[position], allowed, shares)
        judgement.right = truth[which]
    judgement.oracle, judgement.notes = oracle, notes
    return judgement


def reference_error(point: Point) -> float:
    """The reference's own largest error, where extended precision shows it to be more than rounding."""
    extended = {"f": np.longdouble, "c": np.clongdouble}
    if point.subject.referee or sum(array.size for array in point.sample.arrays) > 2**16:
        return 0.0
    try:
        inputs = [array.astype(extended.get(array.dtype.kind, array.dtype)) for array in point.stage(0).wide]
        errors = [
            (compare.magnitudes(dtypes.widen(finer) - output), compare.magnitudes(output))
            for finer, output in zip(point.subject.evaluate(inputs), point.outputs, strict=True)
            if finer.dtype.type in extended.values()
        ]
    except Exception:
        # Many numpy functions have no extended precision.
        return 0.0
    return max((float(error[error > 1e-12 * size].max(initial=0.0)) for error, size in errors), default=0.0)
