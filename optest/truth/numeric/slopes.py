"""Numeric slopes along a line, each with its error, from cheap and rough to the best that can be had.

Every output of the function settles on its own step, so that one near a kink or a pole does not spoil the rest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from optest.truth.numeric.surface import EPS, Line, irregular, norm

FIRST_STEP = 2.0**-12
_RATIO = 8
_TINY = 2.0**-10
_LAST_STEP = 2.0**-39
# Steps longer than this may stride over features of the function: they can confirm a gradient but not refute one.
_LONGEST_SAFE = 2.0**-3
_LONGEST = 2.0**24
# With more outputs than this, a jump is more likely to lie near the point than on it.
_FEW_OUTPUTS = 4096


@dataclass(frozen=True)
class Estimate:
    """A slope of the weighted sum. Valid subgradients lie within `width` of it; `width` is 0 where it is smooth."""

    value: float
    # The likely error, and the error if those of all outputs added up. The latter is infinite if it is not known.
    error: float
    worst_error: float = math.inf
    width: float = 0.0
    # Some output has an infinite slope, jumps, or is undefined beside the point.
    singular: bool = False
    # Shorter steps would not help.
    settled: bool = False
    # Where the function has features as small as its tiny inputs: the slope of outputs that change by their own size
    # in a step of 1. No slope there is known to better than a rounding of this, whoever computes it.
    natural: float = 0.0
    # The slope was still creeping at the shortest step, as that of x**1.1 does at 0.
    steep: bool = False
    # The error in the function's own values that would explain `error`.
    rounding: float = 0.0


class Differences(NamedTuple):
    """What four evaluations at one step say about each output."""

    slope: np.ndarray
    # Half the difference between the slopes on the two sides or, with one side only, what no cubic explains.
    gap: np.ndarray
    noise: np.ndarray
    moved: np.ndarray


def estimates(line: Line) -> Iterator[Estimate]:
    """Ever better estimates. They are remembered, so that gradients from other routes are judged for free."""
    direction = line.direction
    key = (
        direction.tobytes()
        if direction.size <= 512
        else (direction @ line.surface.stride, direction[:8192] @ irregular(min(direction.size, 8192)), direction.sum())
    )
    known = line.surface.known_slopes.setdefault(key, [])
    for estimate in known:
        if estimate is None:
            return
        yield estimate
    for position, estimate in enumerate(_refine(line)):
        if position >= len(known):
            known.append(estimate)
            yield estimate
    known.append(None)


def differences(line: Line, step: float, seen: dict[float, np.ndarray] | None = None) -> Differences | None:
    """Fourth-order slopes at one step: central where the bounds leave room, else one-sided, else None."""
    surface, seen = line.surface, seen or {}
    multiples = (1, -1, 2, -2) if line.two_sided(step) else (1, 2, 3, 4)
    if multiples[-1] * step > line.forward:
        return None
    a, b, c, d = ((seen[k] if k in seen else line.at(k * step)) - surface.value for k in multiples)
    if multiples[-1] < 0:
        slope, gap, gain = (8 * (a - b) - (c - d)) / (12 * step), np.abs(4 * (a + b) - (c + d)) / (4 * step), 1.0
    else:
        slope, gap, gain = (48 * a - 36 * b + 16 * c - 3 * d) / (12 * step), np.abs(6 * b + d - 4 * (a + c)) / step, 6.0
    change = np.abs(c) + np.abs(d)
    noise = (np.abs(surface.value) + change) * (gain * EPS / step) + surface.blur * (gain / step)
    return Differences(slope, gap, noise, change != 0)


def _refine(line: Line) -> Iterator[Estimate]:
    surface, step = line.surface, FIRST_STEP
    seen: dict[float, np.ndarray] = {}
    if line.two_sided(step):
        seen = {k: line.at(k * step) for k in (1, -1)}
        near = float(surface.weights @ (seen[1] - seen[-1]))
        yield Estimate(near / (2 * step), surface.rounding / step)
        seen |= {k: line.at(k * step) for k in (2, -2)}
        far = float(surface.weights @ (seen[2] - seen[-2]))
        yield Estimate((8 * near - far) / (12 * step), surface.rounding / step)
    first = differences(line, step, seen)
    if first is not None and not seen:
        yield at_a_glance(line, first)
    seen.clear()
    if 0 < line.length < _TINY:
        yield from _for_tiny_inputs(line, first)
    if first is None:
        yield Estimate(math.nan, math.inf, singular=True, settled=True)
        return
    best = _Best(line)
    yield from _shorter_steps(line, first, best)
    yield from _longer_steps(line, first, best)


def _for_tiny_inputs(line: Line, first: Differences | None) -> Iterator[Estimate]:
    """Steps in proportion to tiny inputs are lost in the rounding of ordinary outputs, so try ordinary steps."""
    step, surface = _power_of_two(FIRST_STEP / line.length), line.surface
    if (coarse := differences(line, step)) is None:
        return
    yield at_a_glance(line, coarse)
    fine = differences(line, step / _RATIO)
    if first is not None and fine is not None:
        abrupt = ~((fine.gap <= coarse.gap / 4) | (fine.gap <= 16 * fine.noise))
        if abrupt.any():
            yield replace(at_a_glance(line, first), natural=norm((surface.weights * surface.value)[abrupt]))


def at_a_glance(line: Line, only: Differences) -> Estimate:
    weights = line.surface.weights
    width = float(np.abs(weights) @ only.gap)
    return Estimate(float(weights @ only.slope), norm(weights * only.noise), width=width)


def _shorter_steps(line: Line, coarse: Differences, best: _Best) -> Iterator[Estimate]:
    step = FIRST_STEP
    growing = np.zeros(coarse.slope.shape, np.int8)
    while True:
        step /= _RATIO
        fine = differences(line, step)
        assert fine is not None, "a shorter step has room wherever a longer one had"
        best.offer(coarse, fine, step, shorter=True)
        size, before = np.abs(fine.slope) + fine.gap, np.abs(coarse.slope) + coarse.gap
        growing = np.where((size > 1.02 * before) & (size > 8 * fine.noise), growing + 1, 0)
        jumps = (growing >= 2) & (np.abs(size - _RATIO * before) < 0.05 * size) & (size.size <= _FEW_OUTPUTS)
        best.singular = ~best.trusted & ((growing >= 2) | ~np.isfinite(size))
        finished = jumps | (best.error <= 4 * fine.noise) | (best.error <= 1e-12 * (np.abs(best.slope) + best.gap))
        # A wide gap that is not yet exact may come from a kink beside the point, which shorter steps leave behind.
        finished &= jumps | (best.gap <= 16 * fine.noise) | (best.error <= 1e-9 * best.gap)
        settled = step <= _LAST_STEP or bool(finished.all())
        best.steep = settled and bool((~finished & ~best.trusted).any())
        yield best.estimate(settled=settled)
        if settled:
            return
        coarse = fine


def _longer_steps(line: Line, fine: Differences, best: _Best) -> Iterator[Estimate]:
    step, longest_safe = FIRST_STEP, _LONGEST_SAFE * max(1.0, line.length)
    while 0 < step * line.length < _LONGEST:
        step *= _RATIO
        safe = step * line.length <= longest_safe
        coarse = differences(line, step)
        if coarse is None:
            return
        before = best.cost()
        best.offer(coarse, fine, step / _RATIO, shorter=False)
        yield best.estimate(settled=True, refutes=safe)
        if step * line.length > 2.0**-8 and not best.cost() < before / 2:
            return
        fine = coarse


class _Best:
    """For each output, the best estimate so far from a pair of neighbouring steps."""

    def __init__(self, line: Line) -> None:
        self.line = line
        shape = line.surface.value.shape
        self.slope, self.gap, self.error = np.zeros(shape), np.zeros(shape), np.full(shape, math.inf)
        self.trusted, self.moved, self.singular = (np.zeros(shape, bool) for _ in range(3))
        self.step, self.steep = np.zeros(shape), False

    def offer(self, coarse: Differences, fine: Differences, fine_step: float, shorter: bool) -> None:
        difference = np.abs(coarse.slope - fine.slope)
        use_fine = difference > 4 * fine.noise
        slope = np.where(use_fine, fine.slope, coarse.slope)
        noise = np.where(use_fine, fine.noise, coarse.noise)
        # Rounding and curvature show in the gap too, but unlike a kink they differ between the steps.
        gap, gap_change = np.minimum(coarse.gap, fine.gap), np.abs(coarse.gap - fine.gap)
        kinked = gap > np.maximum(2 * gap_change, 4 * fine.noise)
        error = difference + noise + np.where(kinked, gap_change, gap)
        gap = np.where(kinked, gap, 0.0)
        trusted = error <= 1e-2 * (np.abs(slope) + gap)
        # Error weighs more, or a gap that noise happens to narrow would pass for a better one.
        cost, old_cost = 4 * error + gap, 4 * self.error + self.gap
        consistent = np.abs(slope - self.slope) <= 4 * (error + self.error) + gap + self.gap
        if shorter:
            # An output that stops moving may only have sunk below its rounding, so it must not contradict.
            take = np.where(self.trusted, consistent & (cost < old_cost), trusted | (cost < old_cost))
        else:
            # A reference that subtracts ordinary numbers can stand still although it has a slope.
            hidden = (np.abs(slope) + gap) * FIRST_STEP <= 1e-12 * (1 + np.abs(self.line.surface.value))
            take = np.where(consistent, (cost < old_cost) & (error < self.error), trusted & hidden & ~self.moved)
        if take.any():
            self.step[take] = fine_step
            for mine, new in zip(
                (self.slope, self.gap, self.error, self.trusted, self.moved),
                (slope, gap, error, trusted, fine.moved),
                strict=True,
            ):
                np.copyto(mine, new, where=take)

    def cost(self) -> float:
        return norm(self.line.surface.weights * self.error)

    def estimate(self, settled: bool, refutes: bool = True) -> Estimate:
        weights = np.abs(self.line.surface.weights)
        if (self.singular & (weights > 0)).any():
            return Estimate(math.nan, math.inf, singular=True, settled=settled)
        errors = np.where(weights > 0, weights * self.error, 0.0)
        still = ~self.moved & (self.slope == 0)
        if count := np.count_nonzero(still):
            # Most outputs that stood still do not depend on the coordinates that moved, and have no error at all.
            cap = errors[~still].max() if count < still.size else math.inf
            errors[still] = np.minimum(errors[still], cap) * min(1.0, self.line.support / count)
        value = float(self.line.surface.weights @ self.slope)
        worst = float(errors.sum()) if refutes else math.inf
        width, rounding = float(weights @ self.gap), norm(errors * self.step)
        return Estimate(value, norm(errors), worst, width, settled=settled, steep=self.steep, rounding=rounding)


def _power_of_two(number: float) -> float:
    return 2.0 ** math.frexp(number)[1]
