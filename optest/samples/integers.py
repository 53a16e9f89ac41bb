"""Probes of an example's integer and bool tensors. They are made of its own values, which are known to be in range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from optest import dtypes
from optest.samples.sampler import Sample, Sampler
from optest.samples.specs import Bool, Discrete, Exact, is_sorted

# What the values of a tensor look like: where segments start or end, how long they are, each position once, or a mask.
_OFFSETS, _LENGTHS, _PERMUTATION, _MASK, _OTHER = "offsets", "lengths", "permutation", "mask", "other"
# Given a tensor and what it looks like; None leaves it alone.
Change = Callable[[np.ndarray, str], "np.ndarray | None"]


def repeats(sampler: Sampler) -> list[Sample]:
    return _vary(sampler, _repeating(sampler))


def one_value(sampler: Sampler) -> list[Sample]:
    """The largest, and a negative one too, which usually marks an entry that is ignored."""

    def throughout(choose: Callable[[np.ndarray], object]) -> list[Sample]:
        return _vary(sampler, lambda x, kind: np.full_like(x, choose(x)) if kind == _OTHER else None)

    samples = throughout(np.max)
    if any(array.min() < 0 for array in _discrete(sampler, sampler.ordinary.arrays).values()):
        samples += throughout(lambda x: x.min() if x.min() < 0 else x.max())
    return [replace(sample, cotangents=for_long_sums(sampler)) for sample in samples]


def empty_segment(sampler: Sampler) -> list[Sample]:
    """The first, one in the middle and the last, in turn."""
    samples = [sample for share in (0.5, 0.0, 1.0) for sample in _vary(sampler, _emptying(sampler, share))]
    return list({tuple(x.tobytes() for x in sample.arrays): sample for sample in samples}.values())


def unused_rows(sampler: Sampler) -> list[Sample]:
    """The last segment ends before the rows do, as in a padded batch."""

    def change(values: np.ndarray, kind: str) -> np.ndarray | None:
        if kind != _OFFSETS or values[-1] not in _sizes(sampler):
            return None
        return np.minimum(values, (values[-1] + values[values < values[-1]].max()) // 2)

    return _vary(sampler, change)


def mask_rows(sampler: Sampler) -> list[Sample]:
    """An empty row, and then a full one."""

    def row(value: int) -> Change:
        def change(values: np.ndarray, kind: str) -> np.ndarray | None:
            changed = values.copy()
            changed[(-1,) * (values.ndim - 1)] = value
            return changed if kind == _MASK else None

        return change

    return [*_vary(sampler, row(0)), *_vary(sampler, row(1))]


def other_values(sampler: Sampler, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The arrays with other integers, as similar as they can be, where it is safe to choose any."""
    emptying, repeating = _emptying(sampler, 0.5), _repeating(sampler)

    def change(values: np.ndarray, kind: str) -> np.ndarray | None:
        if kind in (_OFFSETS, _LENGTHS):
            return emptying(values, kind)
        return repeating(values, kind) if is_sorted(values) else np.roll(values, 1, 0)

    changes = _changes(sampler, arrays, change) if _are_read(sampler) else {}
    return [changes.get(position, array) for position, array in enumerate(arrays)]


def _repeating(sampler: Sampler) -> Change:
    def change(values: np.ndarray, kind: str) -> np.ndarray | None:
        rng = sampler.rng("repeats")
        chosen = rng.choice(rng.choice(values.ravel(), max(1, values.size // 3), replace=False), values.shape)
        return None if kind != _OTHER else np.sort(chosen) if is_sorted(values) else chosen

    return change


def _emptying(sampler: Sampler, share: float) -> Change:
    def change(values: np.ndarray, kind: str) -> np.ndarray | None:
        if kind not in (_OFFSETS, _LENGTHS):
            return None
        starts_at_0 = kind == _OFFSETS and values[0] == 0
        lengths = values.copy() if kind == _LENGTHS else np.diff(values) if starts_at_0 else np.diff(values, prepend=0)
        if len(lengths) < 2:
            return None
        empty, longest = round(share * (len(lengths) - 1)), lengths.max()
        neighbour = empty - 1 if empty else 1
        joined = lengths[empty] + lengths[neighbour]
        # An argument may give the length of the longest segment. Then no other grows, and rows are left over.
        if not any(isinstance(x, Integral) and longest <= int(x) < joined for x in sampler.attrs):
            lengths[neighbour] = joined
        elif kind == _LENGTHS:
            return None
        lengths[empty] = 0
        ends = np.cumsum([0, *lengths] if starts_at_0 else lengths)
        return (lengths if kind == _LENGTHS else ends).astype(values.dtype)

    return change


def _sizes(sampler: Sampler) -> set[int]:
    """The numbers of rows that the floating inputs have."""
    shapes = [x.shape[:-1] or x.shape for x in sampler.ordinary.arrays if dtypes.is_floating(x)]
    return {size for shape in shapes for size in (*shape, *np.cumprod(shape).tolist())}


def _kind(sampler: Sampler, values: np.ndarray) -> str:
    if values.min() >= 0 and values.max() <= 1:
        return _MASK
    if values.ndim == 1 and values.min() >= 0:
        sizes = _sizes(sampler)
        if is_sorted(values) and (values[-1] in sizes or (values[0] == 0 and len(values) not in sizes)):
            return _OTHER if np.array_equal(values, np.arange(len(values))) and values[-1] not in sizes else _OFFSETS
        if values.sum() in sizes and len(values) not in sizes:
            return _LENGTHS
    every = [
        np.sort(values, axis) == np.arange(values.size if axis is None else values.shape[-1]) for axis in (None, -1)
    ]
    return _PERMUTATION if any(map(np.all, every)) and (np.diff(values) < 0).any() else _OTHER


def is_structured(sampler: Sampler, position: int) -> bool:
    """Whether an input would lose its meaning if it were cropped or repeated."""
    values = sampler.ordinary.arrays[position]
    is_integer = values.dtype.kind in "iu" and values.size > 1
    return is_integer and _kind(sampler, values) in (_OFFSETS, _LENGTHS, _PERMUTATION)


def _discrete(sampler: Sampler, arrays: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
    slots = sampler.signature.slots
    return {at: x for at, x in enumerate(arrays) if isinstance(slots[at].source, Discrete | Bool) and x.size > 1}


def _changes(sampler: Sampler, arrays: Sequence[np.ndarray], change: Change) -> dict[int, np.ndarray]:
    changed = {at: change(x, _kind(sampler, x)) for at, x in _discrete(sampler, arrays).items()}
    return {at: x for at, x in changed.items() if x is not None and not np.array_equal(x, arrays[at])}


def _vary(sampler: Sampler, change: Change) -> list[Sample]:
    usual = sampler.ordinary
    if not (changes := _changes(sampler, usual.arrays, change)):
        return []
    if not _are_read(sampler):
        sampler.rejections.append("the reference ignores an integer input, which may have to agree with the others")
        return []
    has_segments = any(_kind(sampler, usual.arrays[at]) in (_OFFSETS, _LENGTHS) for at in changes)
    return [
        replace(sample, is_beyond=True)
        for sample in sampler.replacing(changes)
        if not is_ambiguous(sampler, sample)
        # A reference that joins the segments leaves out the rows after them, and a kernel may keep those.
        and not (has_segments and [x.shape for x in sample.outputs] != [x.shape for x in usual.outputs])
    ]


def _are_read(sampler: Sampler) -> bool:
    """An input that makes no difference to the reference is a hint for the kernel, derived from the others."""

    def is_read(position: int, values: np.ndarray) -> bool:
        arrays, kind = list(sampler.ordinary.arrays), _kind(sampler, values)
        others = [_emptying(sampler, 0.5)(values, kind)] if kind in (_OFFSETS, _LENGTHS) else []
        others = others or [np.full_like(values, values.max()), np.roll(values, 1)]
        tried = [other for other in others if other is not None and not np.array_equal(other, values)]
        for arrays[position] in tried:
            sample = sampler.accept(arrays)
            if not sample or not all(map(np.array_equal, sample.outputs, sampler.ordinary.outputs)):
                return True
        return not tried

    given = _discrete(sampler, sampler.ordinary.arrays).items()
    return sampler.once("read", lambda: sampler.quietly(lambda: all(is_read(*pair) for pair in given)))


def is_ambiguous(sampler: Sampler, sample: Sample) -> bool:
    """Whether the order of the indices matters here and not in the example, as when two store to one place."""
    usual, slots = sampler.ordinary, sampler.signature.slots
    for position, index in enumerate(usual.arrays):
        is_given = isinstance(slots[position].source, Exact) and index.dtype.kind in "iu" and index.size > 1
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
    """For each output, whether it stays the same when an axis of an index is reversed, with those of its length."""
    size = sample.shapes[position][axis]
    arrays = [
        np.flip(x, axis if x.shape[axis : axis + 1] == (size,) else x.shape.index(size)).copy()
        if size in x.shape
        else x
        for x in sample.arrays
    ]
    flipped = sampler.quietly(lambda: sampler.accept(arrays))
    return list(map(alike, sample.outputs, flipped.outputs)) if flipped else []


def alike(one: np.ndarray, other: np.ndarray) -> bool:
    """But for the order of a sum, also one that the reference rounds to a half precision."""
    one, other = dtypes.widen(one) * 1.0, dtypes.widen(other) * 1.0
    room = 1e-2 * np.abs(one[np.isfinite(one)]).max(initial=0.0)
    return one.shape == other.shape and np.allclose(one, other, 0.0, room, equal_nan=True)


def for_long_sums(sampler: Sampler) -> str:
    """The kind of cotangent. In a half precision, a term that is lost among many would drown in their rounding."""
    is_half = sampler.dtype in dtypes.FLOATING and dtypes.roundoff(sampler.dtype) > dtypes.roundoff("float32")
    return "few" if is_half else "random"
