"""Rounding of the computed values that a reference puts in order, as a router does with a softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from optest.backends.noise import irregular

# Enough to put zeros in an order.
_LEAST_MOVE = 1e-280


class Reordering(NamedTuple):
    """One draw of noise on the values that are put in order."""

    amplitude: Any
    draw: int
    # A computed value may underflow, so it moves at least as far as one of this size.
    least: Any = 0.0
    # Arguments and copies of them are exact. They get this share of the noise, if any, to break their ties.
    share: Any = None

    def errors(self, count: int) -> np.ndarray:
        """From a half to 1, with either sign. A step that runs again gets the same."""
        errors = irregular(count, 7919 * self.draw) / 2
        return errors + np.copysign(0.5, errors)


class Choices:
    """Follows the steps of one run. `errors(shape)` gives the draw's numbers as an array of the `library`."""

    def __init__(self, reordering: Reordering, errors: Callable[[tuple[int, ...]], Any], library: Any) -> None:
        self._reordering, self._errors, self._library = reordering, errors, library
        # By id. They are kept so that no other value gets theirs.
        self._computed: dict[int, Any] = {}
        self.met = False

    def mark(self, results: Sequence[Any], rounds: bool, operands: Sequence[Any]) -> None:
        if rounds or any(id(operand) in self._computed for operand in operands):
            self._computed.update((id(x), x) for x in results if _is_double(x))

    def step(self, apply: Callable[[list[Any]], Sequence[Any]], operands: Sequence[Any]) -> Sequence[Any]:
        """The results of a step that chooses by moved values, but hands on the exact ones."""
        moved = self._moved(operands[0])
        results = apply([moved, *operands[1:]])
        if moved is not operands[0] and _is_double(results[0]):
            return [self._exact(results[0], moved.reshape(-1), operands[0].reshape(-1)), *results[1:]]
        return results

    def _moved(self, value: Any) -> Any:
        draw = self._reordering
        share, least = (1.0, draw.least) if id(value) in self._computed else (draw.share, 0.0)
        if share is None or not _is_double(value):
            return value
        self.met, errors = True, draw.amplitude * self._errors(tuple(value.shape))
        return value * (1 + share * errors) + (least + _LEAST_MOVE) * errors

    def _exact(self, chosen: Any, moved: Any, exact: Any) -> Any:
        library = self._library
        order = library.argsort(moved)
        places = order[library.searchsorted(moved[order], chosen).clip(0, len(order) - 1)]
        return library.where(moved[places] == chosen, exact[places], chosen)


def _is_double(value: Any) -> bool:
    return str(getattr(value, "dtype", "")).endswith("float64")
