"""Rounding of the computed values that a reference puts in order or compares, as a router does with a softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from optest.backends.noise import Noise

# The kinds of step that choose.
ORDER, COMPARISON = "order", "comparison"
# Enough to put zeros in an order.
_HAIR = 1e-280


class Sway(NamedTuple):
    """One draw of noise on the operands of the steps of one kind."""

    kind: str
    noise: Noise
    # A computed value may underflow, so it moves at least as far as one of this size.
    least: Any = 0.0
    # Arguments and copies of them are exact. They get this share of the noise, if any, to break their ties.
    share: Any = None


class Choices:
    """Follows the steps of one run."""

    def __init__(self, sway: Sway, factors: Callable[[tuple[int, ...]], Any], library: Any) -> None:
        self._sway, self._factors, self._library = sway, factors, library
        # By id. They are kept so that no other value gets theirs.
        self._computed: dict[int, Any] = {}
        self.met = False

    def mark(self, results: Sequence[Any], rounds: bool, operands: Sequence[Any]) -> None:
        if rounds or any(id(operand) in self._computed for operand in operands):
            self._computed.update((id(x), x) for x in results if _is_double(x))

    def step(self, kind: str, apply: Callable[[list[Any]], Sequence[Any]], operands: Sequence[Any]) -> Sequence[Any]:
        """The results of a step that chooses by moved values, but hands on the exact ones."""
        count = {ORDER: 1, COMPARISON: 2}[kind] if kind == self._sway.kind else 0
        moved = [*map(self._moved, operands[:count]), *operands[count:]]
        results = apply(moved)
        if kind == ORDER and moved[0] is not operands[0] and _is_double(results[0]):
            return [self._exact(results[0], moved[0].reshape(-1), operands[0].reshape(-1)), *results[1:]]
        return results

    def _moved(self, value: Any) -> Any:
        share, least = (1.0, self._sway.least) if id(value) in self._computed else (self._sway.share, 0.0)
        if share is None or not _is_double(value):
            return value
        self.met, errors = True, self._factors(tuple(value.shape)) - 1
        return value * (1 + share * errors) + (least + _HAIR) * errors

    def _exact(self, chosen: Any, moved: Any, exact: Any) -> Any:
        library = self._library
        order = library.argsort(moved)
        places = order[library.searchsorted(moved[order], chosen).clip(0, len(order) - 1)]
        return library.where(moved[places] == chosen, exact[places], chosen)


def _is_double(value: Any) -> bool:
    return str(getattr(value, "dtype", "")).endswith("float64")
