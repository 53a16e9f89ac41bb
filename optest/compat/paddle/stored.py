"""Judge by the values that a test stores, which are only as exact as their author made them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from optest import dtypes
from optest.checks import elementwise, witness
from optest.checks.judgement import Judgement, describe, failure, wrong_value
from optest.checks.point import Point
from optest.oracle.gradient import verify, verify_suspects
from optest.results import tolerance
from optest.results.tolerance import Policy
from optest.samples.sampler import Sample

Arrays = Sequence[np.ndarray]
OUTPUTS, GRADIENTS = "the test's stored outputs", "the test's user_defined_grads"
# What Paddle's own harness holds `user_defined_grads` to, where a test does not say.
_IN_FLOAT64, _OTHERWISE = 1e-7, 5e-3
# A float32 constant or an epsilon of 1e-8 in the code that computed the stored outputs costs this much.
_DOUBTFUL = 6e-8


@dataclass(frozen=True)
class StoredOutputs:
    """The referee of `check_output`. `atol` and `rtol` are the test's own, where it gave any."""

    arrays: Arrays
    has_reference: bool
    atol: float | None = None
    rtol: float | None = None

    def __call__(self, actual: Arrays, point: Point, policy: Policy, precision: str) -> Judgement:
        if wrong := _misshapen(actual, self.arrays, point, 0):
            return wrong
        truth = [_comparable(stored, found) for stored, found in zip(self.arrays, actual, strict=True)]
        if all(
            np.array_equal(*pair) or np.array_equal(*pair, equal_nan=True) for pair in zip(truth, actual, strict=True)
        ):
            return Judgement("passed", used=0.0, oracle=OUTPUTS)
        coarse = _coarsest(precision, self.arrays)
        by_stored = Point(point.subject, point.sampler, Sample(point.sample.arrays, truth))
        usual = [0.0] * len(actual)
        judgement = elementwise.judge_forward(actual, by_stored, _at_least(policy, coarse), coarse, usual)
        judgement.oracle = OUTPUTS
        if coarse != precision:
            judgement.notes.append(f"the stored outputs have the precision of {coarse}, which sets the tolerance")
        if judgement.status == "failed" and policy.rtol < _DOUBTFUL:
            doubting = replace(policy, rtol=_DOUBTFUL, scale=_DOUBTFUL / 4)
            if elementwise.judge_forward(actual, by_stored, doubting, coarse, usual).status == "passed":
                reason = "that is within a rounding to float32, and the stored outputs may be the less exact of the two"
                return Judgement("inconclusive", f"{judgement.message} But {reason}.", oracle=OUTPUTS)
        if judgement.status == "passed" or not self._within_own_tolerance(actual, truth, precision):
            return judgement
        # The author vouches for the stored values no further, so the float64 forward takes over from there.
        if self.has_reference:
            judgement = elementwise.judge_forward(actual, point, policy, precision, usual)
            judgement.oracle = f"{OUTPUTS}, and {judgement.oracle}"
        else:
            judgement = Judgement("passed", oracle=OUTPUTS)
        judgement.notes.append(f"the stored outputs agree only to the test's own atol={self.atol}, rtol={self.rtol}")
        return judgement

    def _within_own_tolerance(self, actual: Arrays, truth: Arrays, precision: str) -> bool:
        # In float64 the float64 forward would only vouch for itself, and Paddle's harness ignores both there too.
        if precision == "float64" or (self.atol is None and self.rtol is None):
            return False
        return all(
            np.allclose(found, expected, rtol=self.rtol or 1e-5, atol=self.atol or 0, equal_nan=True)
            for found, expected in zip(actual, truth, strict=True)
        )


@dataclass
class StoredGradients:
    """The referee of `user_defined_grads`. Once called, it knows whether they are the forward's derivative."""

    arrays: Arrays
    has_reference: bool
    max_relative_error: float | None = None
    by_convention: bool = False

    def __call__(self, actual: Arrays, point: Point, policy: Policy, precision: str) -> Judgement:
        if wrong := _misshapen(actual, self.arrays, point, 1):
            return wrong
        truth = [_comparable(stored, found) for stored, found in zip(self.arrays, actual, strict=True)]
        coarse = _coarsest(precision, self.arrays)
        promised = self.max_relative_error or (_IN_FLOAT64 if coarse == "float64" else _OTHERWISE)
        policy = _at_least(policy, coarse)
        policy = replace(policy, rtol=max(policy.rtol, promised), scale=max(policy.scale, promised / 10))
        usual = [0.0] * len(actual)
        if self.has_reference:
            terrain = point.terrain(1, point.subject.evaluate, point.outputs, copy=True)
            loose = replace(policy, rtol=max(policy.rtol, _OTHERWISE), scale=max(policy.scale, _OTHERWISE))
            claim = witness.claim(point, 1, truth, loose, coarse, usual)
            if size := claim.values.size:
                # A fine staircase has the slope of its ramp on the whole, and another at each single element.
                some = np.unique(np.linspace(0, size - 1, 6).astype(int))
                self.by_convention = bool(verify_suspects(terrain, claim, some).wrong or verify(terrain, claim).wrong)
        comparison = elementwise.compare_with(truth, None, actual, point, 1, policy, coarse, usual)
        if comparison.used <= 1:
            judgement = Judgement("passed", used=comparison.used)
        else:
            which = max(range(len(truth)), key=lambda which: comparison.shares[which].max(initial=0.0))
            shares, name = comparison.shares[which], point.stage(1).names[which]
            at = int(shares.argmax())
            allowed = float(comparison.allowed[which][at])
            remark = "The expected value is from user_defined_grads."
            judgement = wrong_value(name, 1, actual[which], at, truth[which].flat[at], allowed, shares, remark)
        judgement.oracle = GRADIENTS
        if not self.has_reference:
            judgement.notes.append("the forward is random or has no exact float64 form, so they alone judge")
        elif self.by_convention:
            judgement.notes.append("user_defined_grads are not the derivative of the forward, so they alone judge")
        return judgement


def by_checker(checker: Callable[[Arrays], object]) -> Callable[..., Judgement]:
    """The referee of `check_output_customized`: the test's own function, which raises if the outputs are wrong."""

    def referee(actual: Arrays, *_: object) -> Judgement:
        try:
            checker(actual)
        except AssertionError as error:
            judgement = failure("value", f"the test's checker rejected the outputs: {str(error).strip():.1500}")
        else:
            judgement = Judgement("passed")
        judgement.oracle = "the test's own checker"
        return judgement

    return referee


def _misshapen(actual: Arrays, stored: Arrays, point: Point, order: int) -> Judgement | None:
    for name, found, expected in zip(point.stage(order).names, actual, stored, strict=True):
        if found.shape != expected.shape:
            return failure("shape", f"{describe(name, order)} has shape {found.shape}, not {expected.shape}", name)
    return None


def _comparable(stored: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Tests are careless of the dtype that they store in, so only its values count."""
    stored = dtypes.widen(stored)
    if found.dtype.kind in "fc":
        return stored.astype(np.result_type(stored, found), copy=False)
    if stored.dtype.kind not in "fc":
        return stored
    whole = np.round(stored.real).astype(found.dtype)
    return whole if np.allclose(whole, stored, rtol=0, atol=1e-5) else stored


def _coarsest(precision: str, stored: Arrays) -> str:
    names = [precision, *(_precision_of(array) for array in stored if dtypes.is_floating(array))]
    return max(names, key=lambda name: dtypes.limits(name).eps)


def _precision_of(array: np.ndarray) -> str:
    """Values that fill float32's digits and stop there were computed in it, whatever holds them now."""
    name = dtypes.real_part(dtypes.name_of(array))
    if name != "float64":
        return name
    parts = np.ascontiguousarray(array).reshape(-1).view(np.float64)
    used = int(np.bitwise_or.reduce(parts[np.isfinite(parts)].view(np.uint64), initial=0))
    return "float32" if not used & (2**29 - 1) and used & (2**32 - 1) else name


def _at_least(policy: Policy, precision: str) -> Policy:
    other = tolerance.POLICIES[precision]
    return replace(policy, **{name: max(getattr(policy, name), getattr(other, name)) for name in tolerance.FIELDS[:3]})
