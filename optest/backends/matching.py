"""Tell which tensor of one module stands for which of another, whatever they are called."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Match(NamedTuple):
    """One of my tensors, which holds theirs in this shape, or else transposed."""

    name: str
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    is_transposed: bool = False

    def mine(self, theirs: Any) -> Any:
        return theirs.T if self.is_transposed else theirs.reshape(self.shapes[1])

    def theirs(self, mine: Any) -> Any:
        return mine.T if self.is_transposed else mine.reshape(self.shapes[0])


def match(theirs: Mapping[str, np.ndarray], mine: Mapping[str, np.ndarray], reshapes: bool = True) -> dict[str, Match]:
    """By their names. Values come first, since two modules that were built from one seed have the same ones."""

    def is_equal(one: np.ndarray, other: np.ndarray) -> bool:
        return one.shape == other.shape and bool(np.array_equal(one, other))

    def ends_alike(one: str, other: str) -> bool:
        return one.replace(".", "_").rpartition("_")[2] == other.replace(".", "_").rpartition("_")[2]

    # Each is given their name and mine, and says whether mine is transposed. The surest comes first.
    rules: list[tuple[Callable[[str, str], bool], bool]] = [
        (lambda a, b: a == b and is_equal(theirs[a], mine[b]), False),
        (lambda a, b: ends_alike(a, b) and is_equal(theirs[a], mine[b]), False),
        (lambda a, b: is_equal(theirs[a], mine[b]), False),
        (lambda a, b: reshapes and is_equal(theirs[a].ravel(), mine[b].ravel()), False),
        (lambda a, b: reshapes and theirs[a].ndim == 2 and is_equal(theirs[a].T, mine[b]), True),
        (lambda a, b: a == b and theirs[a].shape == mine[b].shape, False),
        (lambda a, b: theirs[a].shape == mine[b].shape and theirs[a].dtype.kind == mine[b].dtype.kind, False),
    ]
    found: dict[str, Match] = {}
    free = list(mine)
    for fits, is_transposed in rules:
        for name in [name for name in theirs if name not in found]:
            if own := next((each for each in free if theirs[name].size == mine[each].size and fits(name, each)), None):
                found[name] = Match(own, (theirs[name].shape, mine[own].shape), is_transposed)
                free.remove(own)
    return found
