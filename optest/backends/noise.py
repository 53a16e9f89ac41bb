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

_TABLE = 2**14


class Noise:
    """One draw. Each use of an operand is off by half to all of the amplitude, and the same draw is off the same way.

    With a `tape`, the error that the operand has brought along also gets a fresh sign at each use. That is what becomes
    of it in a kernel that computes a value twice, as flash attention does, where the two errors do not cancel.
    """

    def __init__(self, amplitude: float, draw: int, tape: list[Any] | None = None) -> None:
        self._amplitude, self._draw, self._tape = amplitude, draw, tape
        self._calls = 0
        self._long = np.zeros(0)

    def times(self, factor: float) -> Noise:
        return Noise(self._amplitude * factor, self._draw)

    def factors(self, shape: tuple[int, ...]) -> np.ndarray:
        count = math.prod(shape)
        self._calls += 1
        # Unrelated primes keep the steps of one draw, and the draws, on different stretches of the table.
        start = (self._calls * 3571 + self._draw * 7919 + self._calls * self._draw * 101) % (_TABLE // 2)
        if count <= _TABLE // 2:
            return _factors(self._amplitude)[start : start + count].reshape(shape)
        if self._long.size < count + _TABLE:
            self._long = 1 + self._amplitude * _signed(np.random.default_rng(self._draw), count + _TABLE)
        return self._long[start : start + count].reshape(shape)

    def signs(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.ones(shape) if self._tape is None else np.asarray(np.copysign(1.0, self.factors(shape) - 1))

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
            brought = where(value == own, 0, value - own) * convert(self.signs(shape))
            return own * convert(self.factors(shape)) + brought

        return run(shake)


@lru_cache(maxsize=32)
def _factors(amplitude: float) -> np.ndarray:
    return 1 + amplitude * _table()


@cache
def _table() -> np.ndarray:
    return _signed(np.random.default_rng(0), _TABLE)


def _signed(rng: np.random.Generator, count: int) -> np.ndarray:
    values = rng.random(count)
    values -= 0.5
    return values + np.copysign(0.5, values)
