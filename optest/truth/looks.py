"""The smooth pieces of a derivative that meet at a point, seen from points a hair away."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optest import dtypes
from optest.backends import Program
from optest.truth.coordinates import Coordinates
from optest.truth.numeric.surface import Packing, Surface

Arrays = Sequence[np.ndarray]

# The hair, in steps of the surface: far below any dtype's rounding but float64's, and still able to break a long tie.
_NEAR = 2.0**-36
# A second look from this many times as far tells a jump, which stays, from a slope, which grows, and from a pole.
FARTHER = 64
# Pieces that differ by less than this share of the gradient are one piece.
SAME = 1e-6
# The nearer look at an infinite slope is larger by this factor at least, even for that of x * log(x).
_DIVERGING = 1.02
# The change between the two looks, times this, bounds what is left to the limit, even for the slope of x**1.1.
_CREEP = 4


class Looks:
    """What a program gives a hair away from a point, in the flat coordinates of its results."""

    def __init__(
        self, program: Program, coordinates: Coordinates, order: int, surface: Surface, results: Packing
    ) -> None:
        self._program, self._coordinates, self._order = program, coordinates, order
        self._surface, self._results, self.count = surface, results, coordinates.of_inputs
        self.rng = np.random.default_rng(0)
        x, bounds = surface.point, surface.bounds
        self.on_bound = np.zeros(x.size) if bounds is None else (x <= bounds[0]) * 1.0 - (x >= bounds[1])
        self.on_bound = self.on_bound[: self.count]

    def along(self, move: np.ndarray, side: float = 1.0) -> np.ndarray:
        """A coordinate that lies on a bound moves to that `side` of it: inward, or outward if it is negative."""
        moved, count, on_bound = self._surface.point.copy(), self.count, self.on_bound
        move = np.where(on_bound == 0, move, side * on_bound * np.abs(move))
        moved[:count] += _NEAR * self._surface.reach[:count] * move
        try:
            results = self._program.run(self._coordinates.arguments(moved, self._order)).results
            return self._results.pack([dtypes.widen(result) for result in results]).reshape(self._results.size)
        except Exception:
            return np.full(self._results.size, math.nan)

    def at_random(self) -> np.ndarray:
        return self.rng.uniform(0.25, 1, self.count) * self.rng.choice((-1, 1), self.count)

    def pieces(self, looks: Arrays, apart: np.ndarray, raw: np.ndarray, ordinary: np.ndarray) -> Pieces:
        """What some looks show, of which the first two are along `apart` and against it."""
        pieces, far = np.stack(looks), np.stack([self.along(FARTHER * apart), self.along(-FARTHER * apart)])
        infinite = np.isinf(pieces).any(0)
        # A look that leaves the domain shows nothing, and its opposite stands for it.
        pieces, far = (np.where(np.isfinite(each), each, math.nan) for each in (pieces, far))
        near, far = (np.where(np.isnan(pair), pair[::-1], pair) for pair in (pieces[:2], far))

        low, high = np.fmin.reduce(pieces), np.fmax.reduce(pieces)
        largest, size = np.abs(near).max(0), np.fmax(np.abs(low), np.abs(high)) + ordinary
        singular = np.isnan(low) | infinite | ((largest > _DIVERGING * np.abs(far).max(0)) & (largest > ordinary))
        if singular.any():
            # What an infinite slope is multiplied into is no number either.
            singular |= ~np.isfinite(raw)
        span = np.nan_to_num(np.abs(far[0] - far[1]))
        kinked = (high - low > SAME * size) & (high - low > span / 8) & ~singular
        drift = _CREEP * np.nan_to_num(np.abs(near.sum(0) - far.sum(0))) / 2
        several = (np.minimum(pieces - low, high - pieces) > SAME * size).any(0)
        return Pieces(low, high, size, span, drift, kinked, singular, several)


class Pieces(NamedTuple):
    """The smooth pieces that meet at a point."""

    low: np.ndarray
    high: np.ndarray
    size: np.ndarray
    # How much a result changes between the farther looks, and how far it may be from its limit.
    span: np.ndarray
    drift: np.ndarray
    kinked: np.ndarray
    singular: np.ndarray
    # More than two pieces were seen.
    several: np.ndarray

    def valid(self, raw: np.ndarray, ranged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The middle and the half-width of what is valid. `raw` stands where it fits a single piece."""
        values, slack = (self.low + self.high) / 2, (self.high - self.low) / 2 + self.drift
        blur = self.span + SAME**2 * self.size
        keep = self.singular | (~ranged & (np.abs(raw - values) <= slack + blur))
        return np.where(keep, raw, values), np.where(keep, 0.0, slack + ~ranged * blur)
