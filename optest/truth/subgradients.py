"""Whether a slope lies among those of the smooth pieces that meet at a point, from the function's values alone.

The slopes on the two sides are not enough: the median of three tied values has slope 0 on both sides of each, yet 1 is
valid. So the ties are broken at random, and the line is swept through the pieces that appear.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from optest.backends.noise import irregular
from optest.truth import limits
from optest.truth.surface import Surface


def is_subgradient(surface: Surface, direction: np.ndarray, claimed: float, tolerance: float, size: float) -> bool:
    """`claimed` is a slope of the weighted outputs, of about this `size`."""
    weights, rounding, bend = surface.weights, surface.rounding, limits.SECANT * size
    # As small as rounding lets secants be measured, so that a kink that is only nearby excuses nothing.
    jitter = float(np.clip(rounding / (limits.SAME * size or 1), limits.LEAST_JITTER, limits.TWO_POINT_STEP))
    span, low, high = limits.SWEEP * jitter, np.full(weights.size, np.inf), np.full(weights.size, -np.inf)
    shifts = [jitter * surface.reach * irregular(direction.size, 997 * draw) for draw in range(4)]
    # A narrow piece, such as the dip of min(|a|, |b|) around a = 0, lies on the coordinate's own value.
    for shift in (0.0, shifts[0] * (direction == 0), *shifts[1:]):
        start = surface.point + shift if surface.bounds is None else np.clip(surface.point + shift, *surface.bounds)
        least = jitter * bend + limits.SWEEP * rounding
        for secant in islice(_secants(surface, start, span * direction, least), limits.SECANTS):
            # A side that lies outside the function's domain is flat.
            secant = np.nan_to_num(secant / span, nan=0.0)
            low, high = np.minimum(low, secant), np.maximum(high, secant)
            centre, width = weights @ (low + high) / 2, np.abs(weights) @ (high - low) / 2
            # A narrow hull is only curvature, and must not hide a small error.
            if width > bend + least / jitter and abs(claimed - centre) <= width + tolerance + bend:
                return True
    return False


def _secants(surface: Surface, start: np.ndarray, span: np.ndarray, least: float) -> Iterator[np.ndarray]:
    """Along `start` plus or minus `span`. Stretches are halved where they bend by more than `least`, the most first."""
    values = {step: surface.at(start + step * span) for step in (-1.0, -0.5, 0.0, 0.5, 1.0)}
    steps, waiting = list(values), list[tuple[float, float, float]]()
    while True:
        whole = (values[steps[-1]] - values[steps[0]]) / (steps[-1] - steps[0])
        for left, right in pairwise(steps):
            yield (secant := (values[right] - values[left]) / (right - left))
            if (bend := float(np.abs(surface.weights) @ np.abs(secant - whole))) > least:
                heapq.heappush(waiting, (-bend * (right - left), left, right))
        if not waiting:
            return
        _, left, right = heapq.heappop(waiting)
        steps = [left, (left + right) / 2, right]
        values[steps[1]] = surface.at(start + steps[1] * span)
