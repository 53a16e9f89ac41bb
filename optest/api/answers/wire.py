"""What passes between the judge and the answer's process. No expected value is among it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from optest.backends.base import with_strides
from optest.backends.conditions import Conditions
from optest.backends.guards import HIGH, Buffer, Mark, Memory
from optest.backends.tuning import Launch
from optest.samples.point import Transform

# An array with its strides, which pickle would lose.
Packed = tuple[np.ndarray, tuple[int, ...]]


class Call(NamedTuple):
    """One run of a program."""

    # The arguments of `forward`, with a hole for each input, and the positions of the model's own tensors by name.
    args: tuple[Any, ...]
    state: Mapping[str, int]
    arity: int
    # The positions of the buffers that count as further outputs.
    written: tuple[int, ...]
    transform: Transform
    conditions: Conditions
    arrays: Sequence[Packed]
    audit: bool
    counts_lines: bool = False


@dataclass
class Reply:
    results: Sequence[np.ndarray] = ()
    arguments: Sequence[np.ndarray] | None = None
    # The name and the text of what was raised.
    error: tuple[str, str] | None = None
    buffers: Sequence[Buffer] = ()
    unguarded: str = ""
    launches: Sequence[Launch] = ()
    compiled: bool = False
    lines: int = 0


class Inspected(Buffer):
    """A buffer of the other process, with all that can be asked of it."""

    def __init__(self, buffer: Buffer, memory: Memory) -> None:
        vars(self).update(vars(buffer), block=None)
        self._marks = [mark._replace(buffer=self) for mark in buffer.marks(memory.fetch)]
        is_asked = buffer.is_unset and memory.poison.kind == HIGH
        self._unset = buffer.left_unset(memory.fetch) if is_asked else np.zeros(0, bool)

    def marks(self, fetch: Callable[[Any], np.ndarray]) -> Iterator[Mark]:
        return iter(self._marks)

    def left_unset(self, fetch: Callable[[Any], np.ndarray]) -> np.ndarray:
        return self._unset


def packed(arrays: Sequence[np.ndarray]) -> list[Packed]:
    return [(array, array.strides) for array in arrays]


def unpacked(arrays: Sequence[Packed]) -> list[np.ndarray]:
    return [x if x.strides == strides or not x.size else with_strides(x, strides) for x, strides in arrays]
