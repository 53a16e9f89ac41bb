"""What the values of an integer example stand for, as far as they show a pattern that chance would not give."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from optest import dtypes
from optest.samples.specs import is_sorted

# A pattern counts if random values would show it less often than this.
_BY_CHANCE = 0.25
_LEAST_SET = 5


class Kind(Enum):
    MASK = auto()
    # Where the segments of some rows start or end, and how long they are.
    OFFSETS = auto()
    LENGTHS = auto()
    # Offsets for each member of a batch, which all end alike.
    OFFSETS_IN_ROWS = auto()
    # Each position once at most: a permutation, or the sorted places that `nonzero` gives.
    DISTINCT = auto()
    # No row has a repeat, as with the experts that a token is sent to.
    DISTINCT_IN_ROWS = auto()
    # One-hot rows, or positions that start again with each sequence. Rows may be cut or repeated, but not changed.
    ENCODED = auto()
    OTHER = auto()


SEGMENTS = (Kind.OFFSETS, Kind.LENGTHS)


def holds_integers(values: np.ndarray) -> bool:
    """More than one, since a single number shows no pattern."""
    return values.dtype.kind in "iu" and values.size > 1


def row_counts(values: np.ndarray, inputs: Sequence[np.ndarray]) -> set[int]:
    """The numbers of rows that the other inputs have, which these values may divide into segments."""
    shapes = [x.shape[:-1] or x.shape for x in inputs if dtypes.is_floating(x) or x.size > values.size]
    return {size for shape in shapes for size in (*shape, *np.cumprod(shape).tolist())}


def kind_of(values: np.ndarray, inputs: Sequence[np.ndarray]) -> Kind:
    values = values.astype(np.int64)
    if values.min() >= 0 and values.max() <= 1:
        is_one_hot = values.ndim > 1 and values.size > values.shape[-1] > 2 and (values.sum(-1) == 1).all()
        return Kind.ENCODED if is_one_hot else Kind.MASK
    steps, rows = np.diff(values), row_counts(values, inputs)
    if (steps == 1).all() and not (values.ndim == 1 and values[-1] in rows and len(values) not in rows):
        return Kind.OTHER
    if values.ndim > 1 and is_sorted(values) and not values[..., 0].any() and np.ptp(values[..., -1]) == 0:
        return Kind.OFFSETS_IN_ROWS
    if values.ndim == 1 and values.min() >= 0:
        if is_sorted(values) and values[-1] in rows:
            return Kind.OFFSETS
        if values.sum() in rows - {len(values)}:
            return Kind.LENGTHS
        if len(values) >= _LEAST_SET and steps.min() > 0 and (values[0] or np.median(steps) <= 1):
            return Kind.DISTINCT
        if is_sorted(values) and values[0] == 0 and len(values) not in rows:
            return Kind.OFFSETS
    if values.size >= _LEAST_SET and ((steps == 1) | (values[..., 1:] == 0)).all():
        return Kind.ENCODED
    if np.array_equal(np.sort(values, None), np.arange(values.size)):
        return Kind.DISTINCT
    width, room = values.shape[-1], values.max() - values.min() + 1
    if values.ndim > 1 and np.diff(np.sort(values)).all():
        chance = np.prod(1 - np.arange(width) / room) ** (values.size // width)
        return Kind.DISTINCT_IN_ROWS if chance < _BY_CHANCE else Kind.OTHER
    return Kind.OTHER


def counted_rows(values: np.ndarray, inputs: Sequence[np.ndarray]) -> int:
    """How many rows these values divide into segments, or 0."""
    kind = kind_of(values, inputs) if holds_integers(values) else Kind.OTHER
    return int(values[-1] if kind is Kind.OFFSETS else values.sum()) if kind in SEGMENTS else 0


def for_rows(values: np.ndarray, declared: int, rows: int) -> np.ndarray:
    """The same segments over fewer rows than the declared ones, in proportion. None becomes empty."""
    are_offsets = is_sorted(values) and values[-1] == declared
    lengths = np.diff(values, prepend=0) if are_offsets else values.astype(np.int64)
    ends = np.cumsum(lengths > 0) + np.cumsum(lengths) * (rows - np.count_nonzero(lengths)) // declared
    return (ends if are_offsets else np.diff(ends, prepend=0)).astype(values.dtype)


def counted_sizes(values: np.ndarray, inputs: Sequence[np.ndarray]) -> set[int]:
    """The sizes that cannot change unless these values do."""
    kind = kind_of(values, inputs) if holds_integers(values) else Kind.OTHER
    if kind in (*SEGMENTS, Kind.OFFSETS_IN_ROWS):
        return {values.shape[-1], values.shape[-1] - 1, int(values.sum() if kind is Kind.LENGTHS else values.max())}
    return set(values.shape) if kind is Kind.DISTINCT else set()
