"""Finite differences: the slope of every output along one direction, each with its error.

With changes a, b, c, d at 1, -1, 2 and -2 steps h, Taylor's series gives the slope as (8(a - b) - (c - d)) / 12h, to
fourth order. The even part, (4(a + b) - (c + d)) / 4h, vanishes to the same order unless the slope jumps, and is then
half the jump. Truncation falls with the step and rounding grows, so each output keeps the step where two neighbouring
steps agree best. One output near a kink or a pole then does not spoil the rest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from optest.arrays import magnitudes, norm, thin
from optest.truth import limits
from optest.truth.limits import EPS, FIRST_STEP, MARGIN, STEP_RATIO
from optest.truth.surface import Surface


class Slopes(NamedTuple):
    """For each output."""

    slope: np.ndarray
    error: np.ndarray
    # Half the difference between the slopes on the two sides. Valid subgradients lie within it.
    gap: np.ndarray
    moved: np.ndarray
    # Its slope is infinite, or it jumps or is undefined beside the point.
    singular: np.ndarray | bool = False
    # Shorter steps would not help.
    is_settled: bool = False
    # Two steps that cannot have strode over a feature were compared, so the errors are firm enough to refute a claim.
    is_firm: bool = False

    @property
    def size(self) -> np.ndarray:
        """What the error of each slope is held against."""
        sizes = magnitudes(self.slope * (np.abs(self.slope) > MARGIN * self.error))
        return sizes + min(float(thin(sizes).mean()) if sizes.any() else 1.0, 1.0)

    @property
    def is_trusted(self) -> np.ndarray:
        return self.error <= limits.TRUSTED * (np.abs(self.slope) + self.gap)

    @property
    def cost(self) -> np.ndarray:
        """Error weighs more, or a gap that noise happens to narrow would pass for a better one."""
        return MARGIN * self.error + self.gap

    def agrees(self, other: Slopes) -> np.ndarray:
        return np.abs(self.slope - other.slope) <= self.cost + other.cost

    def taking(self, new: Slopes, where: np.ndarray) -> Slopes:
        fields = ("slope", "error", "gap", "moved")
        return self._replace(**{name: np.where(where, getattr(new, name), getattr(self, name)) for name in fields})


def stencil(surface: Surface, direction: np.ndarray, step: float, points: int = 4) -> Slopes | None:
    """Central where the bounds leave room, else one-sided, else None. Its error is that of rounding alone."""
    forward, backward = surface.room(direction)
    multiples = (1, -1, 2, -2)[:points] if 2 * step <= min(forward, backward) else (1, 2, 3, 4)
    if max(multiples) * step > forward:
        return None
    a, b, *far = (surface.at(surface.point + direction * (k * step)) - surface.value for k in multiples)
    if not far:
        slope, gap, gain = (a - b) / 2, np.zeros_like(a), 1
    elif multiples[-1] < 0:
        slope, gap, gain = (8 * (a - b) - (far[0] - far[1])) / 12, np.abs(4 * (a + b) - (far[0] + far[1])) / 4, 1
    else:
        # With one side only, the gap is what no cubic explains.
        slope, gain = (48 * a - 36 * b + 16 * far[0] - 3 * far[1]) / 12, 6
        gap = np.abs(6 * b + far[1] - 4 * (a + far[0]))
    change = np.abs(far or [a, b]).sum(0)
    rounding = ((np.abs(surface.value) + change) * EPS + surface.error) * (gain / step)
    return Slopes(slope / step, rounding, gap / step, change != 0)


def slopes(surface: Surface, direction: np.ndarray) -> Iterator[Slopes]:
    """Ever better estimates, from one step to shorter ones and then longer ones."""
    nothing = np.zeros_like(surface.value)
    best = Slopes(nothing, nothing + math.inf, nothing, nothing > 0, singular=True, is_settled=True)
    if (first := stencil(surface, direction, FIRST_STEP)) is None:
        yield best
        return
    yield first
    for best in _shorter_steps(surface, direction, first, best):  # noqa: B020
        yield best
    yield from _longer_steps(surface, direction, first, best)


def along_tangents(surface: Surface, tangents: np.ndarray) -> Iterator[Slopes]:
    """Tangents point out of the bounds as well as in, so steps along them ignore the bounds."""
    direction, unit = surface.scaled(tangents)
    for each in slopes(replace(surface, bounds=None), direction):
        yield each._replace(slope=each.slope / unit, error=each.error / unit, gap=each.gap / unit)


def _shorter_steps(surface: Surface, direction: np.ndarray, coarse: Slopes, best: Slopes) -> Iterator[Slopes]:
    step, growing, is_settled = FIRST_STEP, np.zeros(coarse.slope.shape, int), False
    while not is_settled:
        step /= STEP_RATIO
        fine = stencil(surface, direction, step)
        assert fine is not None, "a shorter step has room wherever a longer one had"
        new = _from_pair(coarse, fine)
        is_better = new.cost < best.cost
        # An output that stops moving may only have sunk below its rounding, so it must not contradict.
        best = best.taking(new, np.where(best.is_trusted, new.agrees(best) & is_better, new.is_trusted | is_better))
        size, before = np.abs(fine.slope) + fine.gap, np.abs(coarse.slope) + coarse.gap
        growing = np.where((size > limits.DIVERGING * before) & (size > 2 * MARGIN * fine.error), growing + 1, 0)
        is_exact = (best.error <= MARGIN * fine.error) | (best.error <= limits.EXACT * (np.abs(best.slope) + best.gap))
        # A wide gap that is not yet exact may come from a kink beside the point, which shorter steps leave behind.
        is_exact &= (best.gap <= MARGIN**2 * fine.error) | (best.error <= limits.SHARP * best.gap)
        is_settled, coarse = step <= limits.SHORTEST or bool(is_exact.all()), fine
        # One that never settles has a slope that still creeps, as that of x**1.1 does at 0.
        singular = ~best.is_trusted & ((growing >= 2) | ~np.isfinite(size) | (is_settled & ~is_exact))
        yield (best := best._replace(singular=singular, is_settled=is_settled, is_firm=True))


def _longer_steps(surface: Surface, direction: np.ndarray, fine: Slopes, best: Slopes) -> Iterator[Slopes]:
    """For outputs that are far larger than their changes, as beside a huge offset or on tiny inputs."""
    step, length = FIRST_STEP, float(np.abs(direction).max(initial=0.0))
    while 0 < step * length < limits.LONGEST and (coarse := stencil(surface, direction, step := step * STEP_RATIO)):
        new, before = _from_pair(coarse, fine), norm(best.error)
        is_better = (new.cost < best.cost) & (new.error < best.error)
        # A reference that subtracts ordinary numbers can stand still although it has a slope.
        is_hidden = (np.abs(new.slope) + new.gap) * FIRST_STEP <= limits.EXACT * (1 + np.abs(surface.value))
        best = best.taking(new, np.where(new.agrees(best), is_better, new.is_trusted & is_hidden & ~best.moved))
        yield best._replace(is_firm=step * length <= limits.LONGEST_SAFE * max(1.0, length))
        if step * length > limits.LEAST_REACH and not norm(best.error) < before / 2:
            return
        fine = coarse


def _from_pair(coarse: Slopes, fine: Slopes) -> Slopes:
    difference = np.abs(coarse.slope - fine.slope)
    use_fine = difference > MARGIN * fine.error
    # Rounding and curvature show in the gap too, but unlike a kink they differ between the steps.
    gap, gap_change = np.minimum(coarse.gap, fine.gap), np.abs(coarse.gap - fine.gap)
    kinked = gap > np.maximum(2 * gap_change, MARGIN * fine.error)
    error = difference + np.where(use_fine, fine.error, coarse.error) + np.where(kinked, gap_change, gap)
    return Slopes(np.where(use_fine, fine.slope, coarse.slope), error, np.where(kinked, gap, 0.0), fine.moved)
