"""What the slopes at nearby points can excuse: another valid subgradient, a misleading step, ill-conditioning."""

from __future__ import annotations

import heapq
import math
from itertools import count, pairwise

import numpy as np

from optest.truth.numeric.slopes import FIRST_STEP, at_a_glance, differences
from optest.truth.numeric.surface import EPS, Line, Surface, norm

_SWEEPS = 4
_SPLITS = 40
# Relative to the gradient's size: how exactly secants give the slope of a piece.
_HULL_ERROR = 1e-3
# One rounding of float64 is too small to measure, so a larger move is measured and scaled down.
SMALLEST_MEASURABLE = 2.0**-26


def is_subgradient(line: Line, claimed: float, tolerance: float, size: float, rounding: float) -> bool:
    """Whether the point is a kink and the claimed slope lies among those of the smooth pieces that meet there.

    The slopes on the two sides are not enough: the median of three tied values has slope 0 on both sides of each,
    yet 1 is valid. So ties are broken at random, and the line is swept through the pieces that appear.
    """
    hull = _Hull(line, claimed, tolerance, size, rounding)
    rng = np.random.default_rng(0)
    surface, sweep = line.surface, 8 * hull.jitter
    if hull.sweep(surface.point, -min(sweep, line.backward), min(sweep, line.forward)):
        return True
    for attempt in range(_SWEEPS):
        shift = hull.jitter * surface.reach * rng.uniform(-1, 1, surface.point.size)
        if not attempt:
            # A narrow piece, such as the dip of min(|a|, |b|) around a = 0, lies on the point itself.
            shift[line.direction != 0] = 0
        start = surface.clip(surface.point + shift)
        there = Line(
            Surface(surface.function, start, surface.value, surface.weights, (), surface.bounds), line.direction
        )
        if hull.sweep(start, -min(sweep, there.backward), min(sweep, there.forward)):
            return True
    if line.backward > 0:
        return False
    # On a bound, only a look beyond it tells relu at 0, where 0 is valid, from a product at 0, where it is wrong.
    if not np.isfinite(line.at(-sweep)).all():
        return hull.add(np.zeros_like(surface.value))
    return hull.sweep(surface.point, -sweep, sweep)


class _Hull:
    """The least and greatest slope seen of each output."""

    def __init__(self, line: Line, claimed: float, tolerance: float, size: float, rounding: float) -> None:
        self.surface, self.direction, self.claimed, self.size = line.surface, line.direction, claimed, size
        self.tolerance = tolerance + _HULL_ERROR * size
        # Rounding inside the function makes stairs, which are no kinks.
        self.rounding = max(line.surface.rounding, 4 * rounding)
        self.least = np.full_like(self.surface.value, math.inf)
        self.greatest = -self.least
        # As small as rounding lets secants be measured, so that a kink that is only nearby excuses nothing.
        self.jitter = min(max(1e6 * self.rounding / size, 2.0**-32), 2.0**-16) if size else 2.0**-16

    def add(self, slopes: np.ndarray) -> bool:
        self.least, self.greatest = np.fmin(self.least, slopes), np.fmax(self.greatest, slopes)
        weights = self.surface.weights
        centre = float(weights @ (self.least + self.greatest)) / 2
        width = float(np.abs(weights) @ (self.greatest - self.least)) / 2
        noise = 8 * self.rounding / self.jitter
        # A narrow hull is only curvature, and must not hide a small error.
        return width > 2 * _HULL_ERROR * self.size + noise and abs(self.claimed - centre) <= width + self.tolerance

    def sweep(self, start: np.ndarray, first: float, last: float) -> bool:
        """Add secant slopes along the line from start, halving wherever they differ from their surroundings."""
        if last - first < self.jitter:
            return False
        values = {step: self._at(start, step) for step in np.linspace(first, last, 5).tolist()}
        waiting: list[tuple[float, int, float, float]] = []
        order = count()

        def split(steps: list[float]) -> bool:
            whole = (values[steps[-1]] - values[steps[0]]) / (steps[-1] - steps[0])
            for left, right in pairwise(steps):
                secant = (values[right] - values[left]) / (right - left)
                if self.add(secant):
                    return True
                surprise = float(np.abs(self.surface.weights) @ np.abs(secant - whole))
                if surprise > _HULL_ERROR / 10 * self.size + 8 * self.rounding / (right - left):
                    heapq.heappush(waiting, (-surprise * (right - left), next(order), left, right))
            return False

        if split(list(values)):
            return True
        for _ in range(_SPLITS):
            if not waiting:
                break
            _, _, left, right = heapq.heappop(waiting)
            middle = (left + right) / 2
            values[middle] = self._at(start, middle)
            if split([left, middle, right]):
                return True
        return False

    def _at(self, start: np.ndarray, step: float) -> np.ndarray:
        return self.surface.evaluate(start + step * self.direction)


def agrees_at_some_step(line: Line, claimed: float, tolerance: float, miss: float) -> bool:
    """Whether any single step confirms a claim that the settled estimate misses. That cannot happen by chance.

    Steps in powers of two can keep time with a sawtooth, and a reference's rounding can pass for convergence.
    """
    longest = 2.0**-8 / min(1.0, line.length)
    for step in np.geomspace(0.7 * 2.0**-38, 0.7 * longest, int(math.log(longest * 2.0**38, 16)) + 1).tolist():
        only = differences(line, step)
        if only is not None and only.moved.any():
            glance = at_a_glance(line, only)
            # The point itself is rounded after such a step.
            error = 4 * glance.error + 2 * glance.width + 256 * EPS / step * abs(glance.value)
            if abs(claimed - glance.value) <= tolerance + error and error <= miss / 64:
                return True
    return False


def wobble(line: Line, eps: float) -> float:
    """How far the slope moves when the point and the weights move by one rounding."""
    surface = line.surface
    here = differences(line, FIRST_STEP)
    if here is None:
        return 0.0
    move = max(eps, SMALLEST_MEASURABLE)
    rng = np.random.default_rng(0)
    largest = 0.0
    for _ in range(3):
        shift = surface.point * rng.choice((-move, move), surface.point.size)
        for point in (surface.point + shift, surface.point - shift):
            there = differences(Line(surface.moved_to(point), line.direction), FIRST_STEP)
            if there is not None and math.isfinite(change := norm(surface.weights * (there.slope - here.slope))):
                largest = max(largest, change)
    return largest * eps / move + eps * norm(surface.weights * here.slope)
