"""Noise that stands for rounding, as a reference's steps get it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")
# Given an operand, what the step gets in its place.
Shake = Callable[[Any], Any]

# Larger arrays get a longer table that repeats, with a prime period that forms no pattern along an axis.
_TABLE, _PERIOD = 2**14, 2**17 - 1


class Noise:
    """One draw. Each use of an operand is off by half to all of the amplitude, and the same draw is off the same way.

    With a `tape`, the error that the operand has brought along also gets a fresh sign at each use. That is what becomes
    of it in a kernel that computes a value twice, as flash attention does, where the two errors do not cancel.
    """

    def __init__(self, amplitude: float, draw: int, tape: list[Any] | None = None) -> None:
        self._amplitude, self._draw, self._tape = amplitude, draw, tape
        self._calls = 0
        self._long: dict[float | None, np.ndarray] = {}

    def times(self, factor: float) -> Noise:
        return Noise(self._amplitude * factor, self._draw)

    def factors(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._next(self._amplitude, shape)

    def signs(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.ones(shape) if self._tape is None else self._next(None, shape)

    def _next(self, amplitude: float | None, shape: tuple[int, ...]) -> np.ndarray:
        count = math.prod(shape)
        self._calls += 1
        # Unrelated primes keep the steps of one draw, and the draws, on different stretches of the table.
        start = self._calls * 3571 + self._draw * 7919 + self._calls * self._draw * 101
        if count <= _TABLE // 2:
            return _factors(amplitude)[start % (_TABLE // 2) :][:count].reshape(shape)
        table = self._long.get(amplitude, _two_periods(amplitude))
        if table.size < count + _PERIOD:
            table = self._long[amplitude] = np.resize(table[:_PERIOD], count + _PERIOD)
        return table[start * 4099 % _PERIOD :][:count].reshape(shape)

    def through(
        self,
        run: Callable[[Shake], Result],
        where: Callable[..., Any] = np.where,
        convert: Callable[[np.ndarray], Any] = lambda array: array,
    ) -> Result:
        """Call `run`, which shakes each operand in turn. An empty tape is first filled with their exact values."""
        if (tape := self._tape) is None:
            return run(lambda value: value * convert(self.factors(tuple(value.shape))))
        if not tape:
            run(lambda value: tape.append(value * 1) or value)  # type: ignore[func-returns-value]
        exact = iter(tape)

        def shake(value: Any) -> Any:
            shape, own = tuple(value.shape), next(exact, value)
            own = own if own.shape == value.shape else value
            brought = value - own
            if math.isnan(abs(brought.sum())):
                brought = where(value == own, 0, brought)
            brought *= convert(self.signs(shape))
            brought += own * convert(self.factors(shape))
            return brought

        return run(shake)


@lru_cache(maxsize=32)
def _factors(amplitude: float | None) -> np.ndarray:
    return _of(_table(_TABLE), amplitude)


@lru_cache(maxsize=8)
def _two_periods(amplitude: float | None) -> np.ndarray:
    return np.tile(_of(_table(_PERIOD), amplitude), 2)


def _of(table: np.ndarray, amplitude: float | None) -> np.ndarray:
    """Factors or, without an amplitude, their signs."""
    return np.sign(table) if amplitude is None else 1 + amplitude * table


@cache
def _table(size: int) -> np.ndarray:
    values = np.random.default_rng(0).random(size) - 0.5
    return values + np.copysign(0.5, values)
