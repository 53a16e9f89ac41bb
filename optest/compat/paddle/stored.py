"""Judge by the values that a test stores, which are only as exact as their author made them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, magnitudes, overall
from optest.judge import Expected, ExpectedArray, Verdict, judge, verdict_of
from optest.judge.verdict import describe, failure
from optest.results.tolerance import Policy, Standard
from optest.samples.point import Point
from optest.truth import measured
from optest.truth.allowance import unmeasured
from optest.truth.expect import NoTruth, Truth
from optest.truth.limits import EFFORTS

OUTPUTS, GRADIENTS = "the test's stored outputs", "the test's user_defined_grads"
# What Paddle's own harness holds `user_defined_grads` to, where a test does not say.
_IN_FLOAT64, _OTHERWISE = 1e-7, 5e-3
# A float32 constant or an epsilon of 1e-8 in the code that computed the stored outputs costs this much.
_DOUBTFUL = 6e-8
# Enough to tell a convention from a derivative.
_PIECES = 16


@dataclass(frozen=True)
class StoredOutputs:
    """The referee of `check_output`. `atol` and `rtol` are the test's own, where it gave any."""

    arrays: Arrays
    has_reference: bool
    atol: float | None = None
    rtol: float | None = None

    def __call__(self, actual: Arrays, truth: Truth, standard: Standard) -> Verdict:
        policy, precision = unmeasured(standard), standard.precision
        if wrong := _misshapen(actual, self.arrays, truth.point, 0):
            return wrong
        stored = [_comparable(array, found) for array, found in zip(self.arrays, actual, strict=True)]
        pairs = zip(stored, actual, strict=True)
        if all(np.array_equal(*pair) or np.array_equal(*pair, equal_nan=True) for pair in pairs):
            judged, resolution = sum(array.size for array in actual), policy.rtol + policy.scale
            return Verdict("passed", used=0.0, oracle=OUTPUTS, judged=judged, resolution=resolution)
        coarse = _coarsest(precision, self.arrays)
        verdict = _forward(actual, truth, standard.no_finer_than(coarse), stored)
        if coarse != precision:
            verdict = _noting(verdict, f"the stored outputs have the precision of {coarse}, which sets the tolerance")
        if verdict.failed and policy.rtol < _DOUBTFUL:
            doubting = standard.no_finer_than(coarse).overriding(rtol=_DOUBTFUL, scale=_DOUBTFUL / 4)
            if _forward(actual, truth, doubting, stored).status == "passed":
                reason = "that is within a rounding to float32, and the stored outputs may be the less exact of the two"
                return Verdict("inconclusive", f"{verdict.message} But {reason}.", oracle=OUTPUTS)
        if verdict.status == "passed" or not self._within_own_tolerance(actual, stored, precision):
            return verdict
        # The author vouches for the stored values no further, so the float64 forward takes over from there.
        if self.has_reference:
            verdict = _forward(actual, truth, standard)
            verdict = replace(verdict, oracle=f"{OUTPUTS}, and {verdict.oracle}")
        else:
            verdict = Verdict("passed", oracle=OUTPUTS, judged=sum(array.size for array in actual))
        return _noting(verdict, f"the stored outputs agree only to the test's own atol={self.atol}, rtol={self.rtol}")

    def _within_own_tolerance(self, actual: Arrays, truth: Arrays, precision: str) -> bool:
        # In float64 the float64 forward would only vouch for itself, and Paddle's harness ignores both there too.
        in_float64 = precision == "float64" and any(map(dtypes.is_floating, actual))
        if in_float64 or (self.atol is None and self.rtol is None):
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

    def __call__(self, actual: Arrays, truth: Truth, standard: Standard) -> Verdict:
        policy, precision = unmeasured(standard), standard.precision
        if wrong := _misshapen(actual, self.arrays, truth.point, 1):
            return wrong
        stored = [_comparable(array, found) for array, found in zip(self.arrays, actual, strict=True)]
        coarse = _coarsest(precision, self.arrays)
        promised = self.max_relative_error or (_IN_FLOAT64 if coarse == "float64" else _OTHERWISE)
        policy = unmeasured(standard.no_finer_than(coarse))
        policy = replace(policy, rtol=max(policy.rtol, promised), scale=max(policy.scale, promised / 10))
        if self.has_reference and any(array.size for array in stored):
            self.by_convention = _is_no_slope(stored, truth, policy, coarse)
        verdict = judge(actual, _as_stored(stored, truth.point, 1, policy, GRADIENTS))
        if verdict.failed:
            verdict = replace(verdict, message=f"{verdict.message} The expected value is from user_defined_grads.")
        elif not any(array.size for array in stored):
            verdict = replace(verdict, status="passed", message="")
        if not self.has_reference:
            return _noting(verdict, "the forward is random or has no exact float64 form, so they alone judge")
        if self.by_convention:
            return _noting(verdict, "user_defined_grads are not the derivative of the forward, so they alone judge")
        return verdict


def _is_no_slope(stored: Arrays, truth: Truth, policy: Policy, precision: str) -> bool:
    """It is measured in pieces: a fine staircase has its ramp's slope on the whole, and another at each element."""
    standard = Standard(dtypes.coarsest([precision, "float32"]), ())
    standard = standard.overriding(rtol=max(policy.rtol, _OTHERWISE), scale=max(policy.scale, _OTHERWISE))
    surface = truth.surface(1, None, thorough=False)
    return judge(stored, measured.gradient(truth.coordinates(1), surface, stored, standard, _PIECES)).failed


def _forward(actual: Arrays, truth: Truth, standard: Standard, stored: Arrays | None = None) -> Verdict:
    """By the reference's values or the stored ones, with the allowances that the reference's steps call for."""

    def expect(effort: int) -> Expected:
        expected = truth.expected_forward(standard, effort)
        return expected if stored is None else _with_values(expected, stored, standard)

    try:
        comparison = truth.widening(actual, standard, expect)
    except NoTruth:
        return judge(actual, _as_stored(stored or truth.point.outputs, truth.point, 0, unmeasured(standard), OUTPUTS))
    # That Paddle's float64 forward rounds to float32 inside is no excuse for missing the stored values.
    if stored is not None and comparison.expected.doubt:
        return judge(actual, expect(len(EFFORTS) - 1))
    return verdict_of(comparison)


def _with_values(expected: Expected, stored: Arrays, standard: Standard) -> Expected:
    """The code that computed the stored values had rounding errors of its own, which nothing measures."""
    arrays, policy = [], unmeasured(standard)
    for array, values in zip(expected.arrays, stored, strict=True):
        array = replace(array, values=values, statistics=None)
        own = policy.rtol * magnitudes(values) + policy.scale * min(array.ordinary, 1.0)
        arrays.append(array.widened("stored values", own) if values.dtype.kind in "fc" else array)
    return replace(expected, arrays=arrays, oracle=OUTPUTS)


def _as_stored(stored: Arrays, point: Point, order: int, policy: Policy, oracle: str) -> Expected:
    arrays = []
    for name, values in zip(point.stage(order).names, stored, strict=True):
        sizes = magnitudes(values)
        allowed = policy.rtol * sizes + policy.scale * overall(sizes)
        arrays.append(
            ExpectedArray(name, values, allowed, overall(sizes), policy.rtol + policy.scale, dtype=point.precision)
        )
    return Expected(arrays, order, oracle=oracle)


def _noting(verdict: Verdict, note: str) -> Verdict:
    return replace(verdict, notes=[*verdict.notes, note])


def by_checker(checker: Callable[[Arrays], object]) -> Callable[..., Verdict]:
    """The referee of `check_output_customized`: the test's own function, which raises if the outputs are wrong."""

    def referee(actual: Arrays, *_: object) -> Verdict:
        try:
            checker(actual)
        except AssertionError as error:
            verdict = failure("value", f"the test's checker rejected the outputs: {str(error).strip():.1500}")
        else:
            verdict = Verdict("passed", judged=sum(array.size for array in actual))
        return replace(verdict, oracle="the test's own checker")

    return referee


def _misshapen(actual: Arrays, stored: Arrays, point: Point, order: int) -> Verdict | None:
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
    return dtypes.coarsest([precision, *(_precision_of(array) for array in stored if dtypes.is_floating(array))])


def _precision_of(array: np.ndarray) -> str:
    """Values that fill float32's digits and stop there were computed in it, whatever holds them now."""
    name = dtypes.real_part(dtypes.name_of(array))
    if name != "float64":
        return name
    parts = np.ascontiguousarray(array).reshape(-1).view(np.float64)
    used = int(np.bitwise_or.reduce(parts[np.isfinite(parts)].view(np.uint64), initial=0))
    return "float32" if not used & (2**29 - 1) and used & (2**32 - 1) else name
