"""The one model of rounding: an element may be off by what rounding the steps that made it could move it.

That is measured, not bounded. The truth is computed again with every operand of every arithmetic step slightly off,
so terms that cancel count in full and terms that never reach an element do not count at all. A kernel may use another
formula than the reference, so each element also gets a floor, from the size that it has on ordinary inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends import Program
from optest.backends.noise import Noise
from optest.judge.compare import common_error, shares
from optest.judge.expected import OVERFLOW, Bias, Expected, ExpectedArray
from optest.results.tolerance import POLICIES, Policy
from optest.samples.point import Point
from optest.samples.stand_ins import stand_ins
from optest.truth.bias import MANY, bias_limit, common_weights
from optest.truth.floors import VANISHED, Floor, Scale, accumulator
from optest.truth.numeric.surface import thin
from optest.truth.sizes import magnitudes, typical, upper_quartile

Arrays = Sequence[np.ndarray]

# How many runs with noise, and how many on ordinary inputs, each effort takes. More only ever widen an allowance.
EFFORTS = ((1, 0), (4, 2), (8, 4), (16, 8), (32, 8), (64, 8))
# By how much the last effort's largest move typically exceeds that of each effort.
_STILL_TO_COME = (4.0, 2.0, 1.5, 1.25, 1.1, 1.0)
# From this effort on, no more is spent on errors this many allowances off, unless the last one cleared a tenth of them.
_LEAST_EFFORT, _WITHIN_REACH, _PROGRESS = 3, 8, 0.9
# Beyond this size each draw is dear, and few are spent on an error of this many allowances.
_DEAR, _FAR_OFF = 2**16, 4
# Less noise than this drowns in float64's own rounding, and more is no longer a small move. Others are scaled to it.
_LEAST_NOISE, _MOST_NOISE = 2.0**-42, 2.0**-5
# Draws come in fours. Two are opposites at full strength, which cross any threshold that a rounding could. The other
# two give each use of a value an error of its own, and are kept this faint so that they stay in proportion.
_LINEAR_NOISE = 2.0**-30
# The same noise this much fainter breaks exact ties in the same way, and moves nothing else.
_FAINT, _FAINTEST = 2.0**-16, 2.0**-46
# A move of this many times the noise, or of this share of the element, may be a jump at an exact tie.
_JUMP_GAIN, _JUMP_SHARE = 64, 1 / 8
# Noise on the arguments alone stands for that of all the steps that cannot be seen.
_UNSEEN_STEPS = 2
_MAY_HAVE_VANISHED = 1e-9
_OWN_NOISE = POLICIES["float64"].conditioning * dtypes.limits("float64").eps
# How many roundings remain of a sum that cancels, in an accumulator of float32 at least.
_ACCUMULATED = 8
# A sum of this many terms may lose more in its partial sums than its terms can: so many roundings of all terms' sizes.
_LONG_SUM, _PARTIAL_SUMS = 1024, 2


def rounding_noise(policy: Policy, precision: str) -> float:
    return policy.conditioning * dtypes.limits(precision).eps


def efforts(first: int, actual: Arrays, expect: Callable[[int], Expected]) -> Iterator[Expected]:
    """What is expected at each effort from the first, for as long as more runs might explain what is still wrong."""
    before = math.inf
    for effort in range(first, len(EFFORTS)):
        yield (expected := expect(effort))
        errors = shares(actual, expected)
        if effort and _beyond_hope(actual, expected, errors):
            return
        counts = [int(np.count_nonzero(each > 1)) for each in errors]
        far_off = max(each.max(initial=0.0) for each in errors) > _WITHIN_REACH
        widespread = any(count > 1 + each.size // 4 for count, each in zip(counts, errors, strict=True))
        stuck = far_off and sum(counts) > _PROGRESS * before and effort >= _LEAST_EFFORT - widespread
        if stuck and (widespread or not _only_at_zeros(errors, expected)):
            return
        before = sum(counts)


def _beyond_hope(actual: Arrays, expected: Expected, errors: Arrays) -> bool:
    """Whether a large result is off by far more than both this effort's allowance and the last one's is as a rule."""
    for found, array, each in zip(actual, expected.arrays, errors, strict=True):
        if found.size > _DEAR and array.values.dtype.kind in "fc":
            at = np.flatnonzero(each > _FAR_OFF)
            values = array.values.ravel()[at]
            sizes = magnitudes(values)
            usual = array.resolution * np.maximum(sizes, array.ordinary)
            if (
                (np.abs(found.ravel()[at] - values) > _FAR_OFF / 2 * usual) & (sizes > VANISHED * array.ordinary)
            ).any():
                return True
    return False


def _only_at_zeros(errors: Arrays, expected: Expected) -> bool:
    """Errors that cancel exactly leave a zero unmoved in half of the draws, so a few draws say little about one."""
    return all(
        (magnitudes(array.values)[each > 1] <= VANISHED * array.ordinary).all() and np.isfinite(each).all()
        for each, array in zip(errors, expected.arrays, strict=True)
    )


@dataclass
class _Moves:
    """For each run so far and each result: the largest move of each element, and the largest common one."""

    elements: dict[int, list[np.ndarray]] = field(default_factory=dict)
    common: dict[int, list[float]] = field(default_factory=dict)


class Rounding:
    """Allowances for what a program gives at a point."""

    def __init__(self, program: Program, point: Point, order: int, values: Arrays) -> None:
        self.program, self.point, self._order, self.values = program, point, order, values
        self._arguments, self.names = point.stage(order).wide, point.stage(order).names
        self._moves: dict[float, _Moves] = {}
        self._ordinary: dict[int, list[np.ndarray]] = {0: [np.zeros(array.size) for array in values]}
        self._usual: dict[int, list[float]] = {0: [0.0] * len(values)}
        self._steps_seen = True
        self._tape: list[Any] = []
        self._weights: list[np.ndarray | None] | None = None

    @cached_property
    def _sizes(self) -> list[np.ndarray]:
        return [magnitudes(array) for array in self.values]

    @cached_property
    def _typical(self) -> list[float]:
        return [typical(sizes) for sizes in self._sizes]

    def arrays(self, policy: Policy, precision: str, effort: int) -> list[ExpectedArray]:
        draws, others = EFFORTS[effort]
        noise = rounding_noise(policy, precision)
        moves = self._measured(noise, draws)
        # A probe may make a result vanish, which only ordinary inputs can tell.
        others = max(others, self.point.sample.arrays is not self.point.sampler.base.arrays)
        ordinary, usual = self._on_ordinary_inputs(others)
        scales = [self._scale(which, moved, noise) for which, moved in enumerate(moves.elements[draws])]
        arrays = []
        stage = self.point.stage(self._order)
        for which, name in enumerate(stage.names):
            values, moved, scale = self.values[which], moves.elements[draws][which], scales[which]
            if values.dtype.kind not in "fc" or not values.size:
                arrays.append(ExpectedArray(name, values, np.zeros(values.size)))
                continue
            floor = Floor.of(policy, precision, self._sizes[which], scale, usual[which])
            allowed = np.maximum(self._sizes[which] * policy.rtol, moved)
            # Each further order splits a formula into more terms, which cancel in part on ordinary inputs too.
            allowed += floor.at(ordinary[which] * max(self._order, 1)) if others else floor.everywhere
            if effort:
                context = max(each.own for each in scales) or max(each.terms for each in scales) or 1.0
                allowed += self._residue(which, moved / (noise or 1), min(context, 1.0), policy, precision)
            if effort > (values.size <= _DEAR) and self._summed_sizes:
                lost = _PARTIAL_SUMS * accumulator(precision) * self._summed_sizes[which]
                # What is far beyond the measured move is a jump.
                allowed += np.minimum(lost, _ACCUMULATED * moved)
            some = np.maximum(thin(self._sizes[which]), floor.ordinary)
            widest = np.maximum(some * policy.rtol, thin(moved) * _STILL_TO_COME[effort]) + floor.at(math.inf)
            # A backward may read an output as it was stored.
            for stored in {*self.point.stage(0).dtypes} & {*dtypes.FLOAT8} if self._order else ():
                allowed += dtypes.limits(stored).eps / 2 * self._sizes[which]
            excused = {}
            if (stored := stage.dtypes[which]) in dtypes.FLOAT8:
                allowed += dtypes.half_step(self._sizes[which] + allowed, stored)
                widest += dtypes.half_step(some, stored)
                # Frameworks differ in whether that gives the largest number, infinity or NaN.
                if (too_large := self._sizes[which] > dtypes.limits(stored).largest).any():
                    excused[OVERFLOW] = too_large
            bias = (
                self._bias(which, policy, POLICIES[precision], moves.common[draws][which], allowed)
                if scale.own
                else None
            )
            resolution = upper_quartile((widest / some)[np.isfinite(thin(values.ravel()))])
            arrays.append(ExpectedArray(name, values, allowed, floor.ordinary, resolution, excused, bias=bias))
        return arrays

    def _scale(self, which: int, moved: np.ndarray, noise: float) -> Scale:
        sizes, own = self._sizes[which], self._typical[which]
        terms = float(moved.max(initial=0.0)) / noise if noise else 0.0
        if own <= VANISHED * terms:
            own = typical(sizes * (sizes * noise > VANISHED * moved))
        return Scale(own, terms)

    def ordinary(self) -> list[float]:
        """For each result the size of an ordinary element or, if it is zero, of the terms that cancel. At most 1."""
        sizes = self._typical
        if any(0 < size < _MAY_HAVE_VANISHED for size in sizes):
            scales = (self._scale(which, moved, _OWN_NOISE) for which, moved in enumerate(self.own_error(2)))
            sizes = [scale.own or scale.terms for scale in scales]
        return [min(size, 1.0) or 1.0 for size in sizes]

    def _residue(
        self, which: int, terms: np.ndarray, context: float, policy: Policy, precision: str
    ) -> np.ndarray | float:
        """What remains of terms that cancel in another formula than the reference's, though not in that one."""
        accumulated = _ACCUMULATED * accumulator(precision)
        zero = self._sizes[which] <= VANISHED * terms
        if self._order > self._steps_seen:
            # Noise does not reach the terms of every difference that is zero for all arguments.
            zero |= self._sizes[which] <= _LEAST_NOISE * context
        if not self._order:
            return policy.scale * context * (not self._steps_seen and bool(zero.all()))
        # Beyond order 1, autodiff of nearly any formula makes a true zero as a difference.
        share = accumulated if self._order == 1 and self._steps_seen else policy.scale
        return zero * (share * context) + self._collected(which, accumulated)

    @cached_property
    def _summed_sizes(self) -> list[np.ndarray]:
        """For a long sum of arguments, the sum of their sizes: its slope when each rises by its own size."""
        if all(argument.size < _LONG_SUM for argument in self._arguments):
            return []
        raised = [
            np.clip(x + _LINEAR_NOISE * np.abs(x), *bounds) if x.dtype.kind == "f" else x
            for x, bounds in zip(self._arguments, self.point.bounds(self._order), strict=True)
        ]
        results = self._alike(self._run(raised)) or []
        return [magnitudes(_difference(*pair)) / _LINEAR_NOISE for pair in zip(results, self.values, strict=False)]

    def own_error(self, draws: int) -> list[np.ndarray]:
        """How far float64's rounding may have moved the values themselves."""
        return self._measured(_OWN_NOISE, draws).elements[draws]

    def linear_moves(self, noise: float, draw: int) -> list[np.ndarray] | None:
        """How far a single faint draw, scaled up, moves each element. None if it shows a jump, as at an exact tie."""
        if not noise or (results := self._noisy(_LINEAR_NOISE, 4 * draw)) is None:
            return None
        moves = [magnitudes(_difference(*pair)) for pair in zip(results, self.values, strict=True)]
        for moved, values in zip(moves, self.values, strict=True):
            moved *= noise / _LINEAR_NOISE
            if moved.max(initial=0.0) > _JUMP_GAIN * noise * magnitudes(thin(values.ravel())).max(initial=0.0):
                return None
        return moves

    def _measured(self, noise: float, draws: int) -> _Moves:
        moves = self._moves.setdefault(noise, _Moves())
        if draws not in moves.elements:
            done = max((count for count in moves.elements if count < draws), default=0)
            elements = moves.elements.get(done) or [np.zeros(sizes.size) for sizes in self._sizes]
            common = list(moves.common.get(done) or [0.0] * len(elements))
            for number in range(done, draws) if noise else ():
                if changes := self._changes(noise, number):
                    elements = [
                        np.maximum(before, magnitudes(now)) for before, now in zip(elements, changes, strict=True)
                    ]
                    self._weights = self._weights or [self._weigh(*pair) for pair in enumerate(elements)]
                    for which, weights in enumerate(self._weights):
                        if weights is not None:
                            common[which] = max(common[which], abs(common_error(changes[which], weights)))
            self._tape.clear()
            moves.elements[draws], moves.common[draws] = elements, common
        return moves

    def _changes(self, noise: float, number: int) -> list[np.ndarray] | None:
        """How one draw of noise moves each result. A jump on the point itself is a kink, and is left out."""
        used = min(max(noise, _LEAST_NOISE), _LINEAR_NOISE if number % 2 else _MOST_NOISE)
        faint, start = 0.0, self.values
        if (results := self._noisy(used, number)) is None:
            return None
        changes = [_difference(*pair) for pair in zip(results, start, strict=True)]
        share = min(_JUMP_GAIN * used, _JUMP_SHARE)
        if not all(
            (np.abs(change) <= share * (sizes + size)).all()
            for change, sizes, size in zip(changes, self._sizes, self._typical, strict=True)
        ):
            faint = max(used * _FAINT, _FAINTEST)
            start = self._noisy(faint, number) or start
            changes = [_difference(*pair) for pair in zip(results, start, strict=True)]
        return changes if used - faint == noise else [change * (noise / (used - faint)) for change in changes]

    def _noisy(self, noise: float, number: int) -> Arrays | None:
        draw = Noise(noise, number, self._tape) if number % 2 else Noise(noise * (-1) ** (number // 2), number // 4 * 4)
        try:
            results = self.program.run_noisy(self._arguments, draw) if self._steps_seen else None
        except Exception:
            results = None
        if results is None:
            self._steps_seen = False
            factors, bounds = draw.times(_UNSEEN_STEPS), self.point.bounds(self._order)
            results = self._run([_scaled(x, factors, bound) for x, bound in zip(self._arguments, bounds, strict=True)])
        return self._alike(results)

    def _run(self, arguments: Arrays) -> Arrays | None:
        try:
            return self.program.run(arguments).results
        except Exception:
            # The function rejects these arguments, and nothing is learnt.
            return None

    def _alike(self, results: Arrays | None) -> Arrays | None:
        same = results is not None and [x.shape for x in results] == [x.shape for x in self.values]
        return [dtypes.widen(result) for result in results or ()] if same else None

    def _on_ordinary_inputs(self, count: int) -> tuple[list[np.ndarray], list[float]]:
        """The largest size that each element takes, and the typical size of each array."""
        if count not in self._ordinary:
            done = max(number for number in self._ordinary if number < count)
            largest, usual, sample = self._ordinary[done], self._usual[done], self.point.sample
            for number in range(done, count):
                try:
                    inputs = stand_ins(self.point.sampler, sample, number)
                except Exception:
                    continue
                if results := self._alike(self._run([*inputs, *self._arguments[len(inputs) :]])):
                    sizes = [magnitudes(result) for result in results]
                    largest = [np.maximum(*pair) for pair in zip(largest, sizes, strict=True)]
                    # Later stand-ins are smaller than ordinary inputs.
                    usual = [max(size, typical(each) * (number < 2)) for size, each in zip(usual, sizes, strict=True)]
            self._ordinary[count], self._usual[count] = largest, usual
        return self._ordinary[count], self._usual[count]

    def _collected(self, which: int, share: float) -> np.ndarray | float:
        """The rounding of a line's sum collects on its largest input, if a softmax subtracts that from the others."""
        if self.point.stage(self._order).tangents:
            return 0.0
        lower = self.point.stage(self._order - 1)
        inputs = lower.wide[lower.wrt[which]]
        if lower.wrt[which] >= len(self.point.sample.arrays) or inputs.dtype.kind != "f" or not inputs.ndim:
            return 0.0
        sizes, sums = self._sizes[which].reshape(inputs.shape), np.zeros(inputs.shape)
        for axis in (*range(inputs.ndim), None):
            sums = np.maximum(sums, (inputs == inputs.max(axis, keepdims=True)) * sizes.sum(axis, keepdims=True))
        return share * np.minimum(sums.ravel(), 1.0)

    def _weigh(self, which: int, moved: np.ndarray) -> np.ndarray | None:
        """Elements that are only copied or filled get no weight in a bias."""
        values = self.values[which].ravel()
        if not self.point.is_declared or values.size < MANY or values.dtype.kind not in "fc":
            return None
        return common_weights(values, moved > 0 if moved.any() else self._sizes[which] > 0)

    def _bias(self, which: int, policy: Policy, default: Policy, moved: float, allowed: np.ndarray) -> Bias | None:
        weights = self._weights[which] if self._weights else None
        if weights is None or (limit := bias_limit(policy, default)) is None:
            return None
        by_chance = np.abs(weights) * allowed
        return Bias(weights, limit + max(moved / 2, math.sqrt(by_chance @ by_chance)))


def _scaled(argument: np.ndarray, noise: Noise, bounds: tuple[float, float]) -> np.ndarray:
    if not dtypes.is_floating(argument):
        return argument
    parts = np.ascontiguousarray(argument).ravel().view(np.float64)
    return np.clip(parts * noise.factors(parts.shape), *bounds).view(argument.dtype).reshape(argument.shape)


def _difference(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (one - other).ravel() if other.dtype.kind in "fc" else np.zeros(other.size)
