"""A function around one point, in flat real coordinates, and straight lines through that point."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

EPS = 2.0**-52

# A prime, so that its repeats form no pattern along an axis.
_TABLE_SIZE = 2**17 - 1
# Directions keep 20 bits of mantissa, so that a step of a power of two along one is added without rounding.
_SHORT_MANTISSA = ~np.int64(2**32 - 1)
# A step of 1 moves a coordinate by at most this many times its own size or its distance from a bound, so that the
# steps in use cross neither zero nor the bound; and by at least this share of its size, or they are rounded away.
_MOST_REACH, _LEAST_REACH = 16, 2.0**-8


class Packing:
    """Lays double-precision arrays end to end as one real vector. A complex number takes two places."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.shapes = [array.shape for array in arrays]
        self.complex = [array.dtype.kind == "c" for array in arrays]
        self.spans: list[slice] = []
        self.size = 0
        for array, is_complex in zip(arrays, self.complex, strict=True):
            self.spans.append(slice(self.size, self.size + array.size * (1 + is_complex)))
            self.size = self.spans[-1].stop

    def pack(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        parts = [
            np.ascontiguousarray(array, np.complex128).ravel().view(np.float64)
            if is_complex
            else np.asarray(array, np.float64).ravel()
            for array, is_complex in zip(arrays, self.complex, strict=True)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def unpack(self, vector: np.ndarray) -> list[np.ndarray]:
        return [
            (vector[span].view(np.complex128) if is_complex else vector[span]).reshape(shape)
            for span, shape, is_complex in zip(self.spans, self.shapes, self.complex, strict=True)
        ]

    def repeated(self, numbers: Sequence[float]) -> np.ndarray:
        """A number for each array, at each of its coordinates."""
        return np.repeat(numbers, [span.stop - span.start for span in self.spans])

    def spread(self, flat: Sequence[np.ndarray]) -> np.ndarray:
        """A real number for each element, at each of its coordinates."""
        parts = [np.repeat(x, 2) if twice else x for x, twice in zip(flat, self.complex, strict=True)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def gathered(self, vector: np.ndarray) -> list[np.ndarray]:
        """A flat array for each array, with the sum of a complex element's two sizes, or either of its two flags."""
        pairs = zip((vector[span] for span in self.spans), self.complex, strict=True)
        return [part[::2] + part[1::2] if twice else part for part, twice in pairs]


class Surface:
    """The scalar `weights @ function(x)` near `point`. The function's outputs are kept apart for as long as possible.

    `blur` is the absolute error of its outputs, beyond their rounding.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        point: np.ndarray,
        value: np.ndarray,
        weights: np.ndarray,
        spans: Sequence[slice],
        bounds: tuple[np.ndarray, np.ndarray] | None = None,
        blur: np.ndarray | float = 0.0,
    ) -> None:
        self.function, self.point, self.weights = function, point, weights
        self.spans, self.bounds, self.blur = spans, bounds, blur
        finite = np.isfinite(value) & (weights != 0)
        # Outputs that are not finite at the point have no slope. They are left out, as are those without weight.
        self.undefined = None if finite.all() else ~finite
        self.value = value if self.undefined is None else np.where(finite, value, 0.0)
        self._left_out = None if self.undefined is None else value
        # The surface that it was moved from, which alone shows the outputs that were left out.
        self.origin: Surface | None = None
        self.known_slopes: dict[Any, list[Any]] = {}

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        """The outputs at x, all NaN where the function rejects it."""
        try:
            value = self.function(x)
        except Exception:
            return np.full_like(self.value, np.nan)
        if value.shape != self.value.shape:
            return np.full_like(self.value, np.nan)
        return value if self.undefined is None else np.where(self.undefined, 0.0, value)

    def moved_to(self, point: np.ndarray) -> Surface:
        point = self.clip(point)
        value = self.evaluate(point)
        moved = Surface(self.evaluate, point, value, self.weights, self.spans, self.bounds, self.blur)
        moved.origin = self.origin or self
        return moved

    def aside(self, step: float) -> np.ndarray:
        """A point that far away, inside the bounds, with none of this one's ties and zeros."""
        signs = np.random.default_rng(0).choice((-step, step), self.point.size)
        return self.point + self.stride * (
            signs if self.inward is None else np.where(self.inward == 0, signs, step * self.inward)
        )

    def along(self, coordinate: int) -> np.ndarray:
        """The direction that moves one coordinate alone."""
        direction = np.zeros_like(self.point)
        direction[coordinate] = self.stride[coordinate] * ((self.inward is not None and self.inward[coordinate]) or 1)
        return direction

    def has_no_slope(self, coordinate: int) -> bool:
        """Whether its least move makes an infinite output finite, or another value of it defines one that is NaN."""
        if self._left_out is None:
            return False
        nearby = self.point[coordinate] + 2.0**-10 * self.along(coordinate)[coordinate]
        for kind, value in ((np.isinf, nearby), *((np.isnan, value) for value in (1.0, 0.5, 2.0))):
            if (which := kind(self._left_out)).any():
                moved = self.point.copy()
                moved[coordinate] = value
                with suppress(Exception):
                    if np.isfinite(self.function(moved)[which]).any():
                        return True
        return False

    def clip(self, x: np.ndarray) -> np.ndarray:
        return x if self.bounds is None else np.clip(x, *self.bounds)

    @cached_property
    def rounding(self) -> float:
        """The error that rounding the outputs puts into the weighted sum."""
        rounding = EPS * norm(self.weights * self.value)
        return rounding + norm(self.weights * self.blur) if np.ndim(self.blur) else rounding

    @cached_property
    def units(self) -> list[float]:
        """For each array, the length that counts as a step of 1: its typical magnitude, but no more than 1."""
        units = []
        for span in self.spans:
            sample = np.abs(thin(self.point[span]))
            sample = sample[(sample > 0) & (sample < math.inf)]
            units.append(min(1.0, float(sample.sum()) / sample.size) if sample.size else 1.0)
        return units

    @cached_property
    def reach(self) -> np.ndarray:
        """How far each coordinate moves in a step of 1. Small steps then cross neither zero nor a bound."""
        reach = np.abs(self.point)
        for span, unit in zip(self.spans, self.units, strict=True):
            own = reach[span]
            if not own.size:
                continue
            large = own * _LEAST_REACH if not own.max() * _LEAST_REACH <= unit else None
            if not own.min() > 0:
                own[own == 0] = unit
            own *= _MOST_REACH
            np.minimum(own, unit, out=own)
            if large is not None:
                np.maximum(own, large, out=own)
                own[~np.isfinite(own)] = 0
        if self.bounds is not None:
            low, high = self.bounds
            room = np.minimum(self.point - low, high - self.point)
            np.fmin(reach, np.where(room > 0, _MOST_REACH * room, high - low), out=reach)
        return reach

    @cached_property
    def stride(self) -> np.ndarray:
        """The reach, shortened at random so that errors in different coordinates cannot cancel."""
        stride = self.reach * irregular(self.point.size)
        stride.view(np.int64)[...] &= _SHORT_MANTISSA
        return stride

    @cached_property
    def inward(self) -> np.ndarray | None:
        """+1 or -1 for coordinates near a bound, pointing away from it, and 0 for the others."""
        if self.bounds is None:
            return None
        low, high = self.bounds
        near = np.minimum(high - low, 1.0) / 32
        return (self.point - low < near).astype(np.float64) - (high - self.point < near)


class Line:
    """A surface along one direction."""

    def __init__(self, surface: Surface, direction: np.ndarray) -> None:
        self.surface, self.direction = surface, direction
        self.forward = self.backward = math.inf
        if surface.bounds is not None:
            moving = np.flatnonzero(direction)
            to_low, to_high = ((bound[moving] - surface.point[moving]) / direction[moving] for bound in surface.bounds)
            self.forward = float(np.maximum(to_low, to_high).min(initial=math.inf))
            self.backward = float(-np.minimum(to_low, to_high).max(initial=-math.inf))

    def at(self, step: float) -> np.ndarray:
        x = self.direction * step
        x += self.surface.point
        return self.surface.evaluate(x)

    def two_sided(self, step: float) -> bool:
        return 2 * step <= min(self.forward, self.backward)

    @cached_property
    def length(self) -> float:
        """How far the fastest coordinate moves in a step of 1."""
        return float(np.abs(self.direction).max())

    @cached_property
    def support(self) -> int:
        return int(np.count_nonzero(self.direction))


def norm(vector: np.ndarray) -> float:
    """The 2-norm, also where squares overflow or underflow."""
    squares = float(vector @ vector)
    if 1e-280 < squares < 1e280 or not vector.size:
        return math.sqrt(squares)
    peak = float(np.abs(vector).max())
    if not 0 < peak < math.inf:
        return peak
    scaled = vector / peak
    return peak * math.sqrt(scaled @ scaled)


def thin(vector: np.ndarray) -> np.ndarray:
    """A few thousand evenly spread elements, enough for a typical magnitude. The odd step avoids a single column."""
    return vector if vector.size <= 8192 else vector[:: vector.size // 4096 | 1]


def irregular(size: int, start: int = 0) -> np.ndarray:
    """Numbers in [0.5, 1) without pattern. They are the same in every run: the seed varies the point instead."""
    return _table()[start % (_TABLE_SIZE - size) :][:size] if size < _TABLE_SIZE else np.resize(_table(), size)


@cache
def _table() -> np.ndarray:
    return np.random.default_rng(0).uniform(0.5, 1.0, _TABLE_SIZE)
