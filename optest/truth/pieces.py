"""The smooth pieces of a derivative that meet at a point, seen by perturbing its inputs by far less than a rounding."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from optest.arrays import Arrays
from optest.truth import limits
from optest.truth.limits import SAME
from optest.truth.perturb import Perturbed
from optest.truth.surface import Coordinates, Surface


class Pieces(NamedTuple):
    """For each coordinate of the results."""

    low: np.ndarray
    high: np.ndarray
    size: np.ndarray
    # How much a result changes between the farther points, and how far it may be from its limit.
    span: np.ndarray
    drift: np.ndarray
    kinked: np.ndarray
    singular: np.ndarray
    # More than two pieces were seen.
    several: np.ndarray

    def including(self, own: np.ndarray, where: np.ndarray | bool) -> Pieces:
        """With the point's own value as one more piece."""
        own = np.where(where & np.isfinite(own), own, math.nan)
        low, high = np.fmin(self.low, own), np.fmax(self.high, own)
        return self._replace(low=low, high=high, kinked=self.kinked | (where & (high - low > SAME * self.size)))

    def valid(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The middle and the half-width of what is valid. `raw` stands where it fits a single piece."""
        values, slack = (self.low + self.high) / 2, (self.high - self.low) / 2 + self.drift
        blur = self.span + SAME**2 * self.size
        keep = self.singular | (~self.kinked & (np.abs(raw - values) <= slack + blur))
        return np.where(keep, raw, values), np.where(keep, 0.0, slack + ~self.kinked * blur)


class Neighbours:
    """What a derivative's program gives beside the point. A move has a number up to 1 for each input coordinate."""

    def __init__(self, perturbed: Perturbed, coordinates: Coordinates, surface: Surface) -> None:
        self._perturbed, self.coordinates, self.surface = perturbed, coordinates, surface
        self.raw = coordinates.results.pack(perturbed.values)
        self.ordinary = coordinates.results.repeated(perturbed.ordinary)
        self.count, self._rng = coordinates.of_inputs, np.random.default_rng(0)
        # Whether to take the magnitudes of the tangents.
        self.unsigned = False
        x, bounds = surface.point, surface.bounds
        self._inward = (np.zeros(x.size) if bounds is None else (x <= bounds[0]) * 1.0 - (x >= bounds[1]))[: self.count]

    def along(self, move: np.ndarray, side: float = 1.0) -> np.ndarray:
        """A coordinate on a bound moves inward, or outward on the negative `side`."""
        moved, coordinates = self.surface.point.copy(), self.coordinates
        move = np.where(self._inward == 0, move, side * self._inward * np.abs(move))
        moved[: self.count] += limits.NEAR * self.surface.reach[: self.count] * move
        arguments, inputs = coordinates.arguments(moved, coordinates.order), len(coordinates.point.sample.arrays)
        arguments[inputs:] = [np.asarray(np.abs(x), x.dtype) if self.unsigned else x for x in arguments[inputs:]]
        results = self._perturbed.run(arguments)
        return np.full(self.raw.size, math.nan) if results is None else coordinates.results.pack(results)

    def at_random(self) -> np.ndarray:
        return self._rng.uniform(0.25, 1, self.count) * self._rng.choice((-1, 1), self.count)

    def around(self, moves: Arrays) -> list[np.ndarray]:
        """Along and against each move, and past a bound: only that tells relu at 0 from a product, which is smooth."""
        seen = [self.along(side * move) for move in moves for side in (1, -1)]
        return [*seen, self.along(moves[0], -1.0)] if self._inward.any() else seen

    def differ(self, seen: Arrays) -> bool:
        return not (np.ptp([self.raw, *seen], axis=0) <= SAME * (np.abs(self.raw) + self.ordinary)).all()

    def pieces(self, seen: Arrays, first: np.ndarray) -> Pieces:
        """What some points show, of which the first two are along the move `first` and against it."""
        near, far = np.stack(seen), np.stack([self.along(side * limits.FARTHER * first) for side in (1, -1)])
        is_infinite = np.isinf(near).any(0)
        # A point outside the domain shows nothing, and its opposite stands for it.
        every, far = (np.where(np.isfinite(each), each, math.nan) for each in (near, far))
        near, far = (np.where(np.isnan(pair), pair[::-1], pair) for pair in (every[:2], far))
        low, high = np.fmin.reduce(every), np.fmax.reduce(every)
        largest, size = np.abs(near).max(0), np.fmax(np.abs(low), np.abs(high)) + self.ordinary
        diverges = largest > np.maximum(limits.DIVERGING * np.abs(far).max(0), self.ordinary)
        singular = np.isnan(low) | is_infinite | diverges
        # What an infinite slope is multiplied into is no number either.
        singular |= singular.any() & ~np.isfinite(self.raw)
        span = np.nan_to_num(np.abs(far[0] - far[1]))
        kinked = (high - low > SAME * size) & (high - low > span / math.sqrt(limits.FARTHER)) & ~singular
        drift = limits.MARGIN * np.nan_to_num(np.abs(near.sum(0) - far.sum(0))) / 2
        several = (np.minimum(every - low, high - every) > SAME * size).any(0)
        return Pieces(low, high, size, span, drift, kinked, singular, several)
