"""Whether a result depends on the order of its indices, as when two of them store to one place."""

from __future__ import annotations

import numpy as np

from optest import dtypes
from optest.samples.sampler import Sample, Sampler
from optest.samples.specs import Exact, is_sorted
from optest.samples.structure import Kind, holds_integers, kind_of


def is_ambiguous(sampler: Sampler, sample: Sample) -> bool:
    """Whether that order matters here and not in the example."""
    usual, slots = sampler.ordinary, sampler.signature.slots
    for position, index in enumerate(usual.arrays):
        is_given = isinstance(slots[position].source, Exact) and holds_integers(index)
        for axis in range(index.ndim) if is_given else ():
            pairs = zip(
                _unmoved(sampler, usual, position, axis), _unmoved(sampler, sample, position, axis), strict=False
            )
            if any(there and not here for there, here in pairs):
                sampler.rejections.append(
                    f"the result would depend on which of the repeats in {slots[position].name} wins"
                )
                return True
    return False


def _unmoved(sampler: Sampler, sample: Sample, position: int, axis: int) -> list[bool]:
    """For each output, whether it keeps its values when an axis of an index is reversed, with those of its length.

    A kernel may crash unless sorted integers stay sorted, so among those only the repeats change places.
    """
    size, examples = sample.shapes[position][axis], sampler.ordinary.arrays

    def along(x: np.ndarray) -> int:
        return axis if x.shape[axis : axis + 1] == (size,) else x.shape.index(size)

    def reversed_(x: np.ndarray, example: np.ndarray) -> np.ndarray:
        if holds_integers(example) and kind_of(example, examples) in (Kind.OFFSETS, Kind.OFFSETS_IN_ROWS):
            return (size - x[..., ::-1]).astype(x.dtype) if (x.min(), x.max()) == (0, size) else x
        return np.flip(x, along(x)).copy() if size in x.shape else x

    def in_order(x: np.ndarray, order: np.ndarray) -> np.ndarray:
        if order.ndim == 1:
            return np.take(x, order, along(x)) if size in x.shape else x
        is_beside = x.shape[: order.ndim] == order.shape
        return np.take_along_axis(x, order[(..., *[None] * (x.ndim - order.ndim))], order.ndim - 1) if is_beside else x

    arrays = list(map(reversed_, sample.arrays, examples))
    for at, example in enumerate(examples):
        if holds_integers(example) and is_sorted(example) and (np.diff(arrays[at].astype(np.int64)) < 0).any():
            order = np.argsort(arrays[at], kind="stable")
            arrays = [x if x is old else in_order(x, order) for x, old in zip(arrays, sample.arrays, strict=True)]
    other = sampler.quietly(lambda: sampler.accept(arrays))
    pairs = zip(sample.outputs, other.outputs if other else (), strict=False)
    return [alike(*(np.sort(dtypes.widen(x), None) for x in pair)) for pair in pairs]


def alike(one: np.ndarray, other: np.ndarray) -> bool:
    """But for the order of a sum, also one that the reference rounds to a half precision."""
    one, other = dtypes.widen(one) * 1.0, dtypes.widen(other) * 1.0
    room = 1e-2 * np.abs(one[np.isfinite(one)]).max(initial=0.0)
    return one.shape == other.shape and np.allclose(one, other, 0.0, room, equal_nan=True)
