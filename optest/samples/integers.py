"""Probes of an example's integer and bool tensors. They are made of its own values, which are known to be in range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from optest import dtypes
from optest.samples.reordered import is_ambiguous
from optest.samples.sampler import Sample, Sampler
from optest.samples.specs import Bool, Discrete, is_sorted
from optest.samples.structure import SEGMENTS, Kind, kind_of, row_counts

# Given a tensor and what it looks like; None leaves it alone.
Change = Callable[[np.ndarray, Kind], "np.ndarray | None"]


def repeats(sampler: Sampler) -> list[Sample]:
    return _vary(sampler, _repeating(sampler))


def one_value(sampler: Sampler) -> list[Sample]:
    """The largest, and a negative one too, which usually marks an entry that is ignored."""

    def throughout(choose: Callable[[np.ndarray], object]) -> list[Sample]:
        def change(values: np.ndarray, kind: Kind) -> np.ndarray | None:
            if kind is Kind.DISTINCT_IN_ROWS:
                return np.resize(values.ravel()[: values.shape[-1]], values.shape)
            return np.full_like(values, choose(values)) if kind is Kind.OTHER else None

        return _vary(sampler, change)

    samples = throughout(np.max)
    if any(array.min() < 0 for array in _discrete(sampler, sampler.ordinary.arrays).values()):
        samples += throughout(lambda x: x.min() if x.min() < 0 else x.max())
    return [replace(sample, cotangents=for_long_sums(sampler)) for sample in samples]


def empty_segment(sampler: Sampler) -> list[Sample]:
    """One in the middle, the first and the last, in turn. A neighbour takes its rows."""
    samples = [sample for share in (0.5, 0.0, 1.0) for sample in _vary(sampler, _emptying(sampler, share))]
    return list({tuple(x.tobytes() for x in sample.arrays): sample for sample in samples}.values())


def unused_rows(sampler: Sampler) -> list[Sample]:
    """The last segment ends before the rows do, as in a padded batch; then it is empty."""

    def ending(share: float) -> Change:
        def change(values: np.ndarray, kind: Kind) -> np.ndarray | None:
            if kind is not Kind.OFFSETS or values[-1] not in row_counts(values, sampler.ordinary.arrays):
                return None
            start = values[values < values[-1]].max(initial=0)
            return np.minimum(values, start + int(share * (values[-1] - start))) if start or share else None

        return change

    # A reference that joins the segments leaves out the rows after them, and a kernel may keep those.
    samples, shapes = [*_vary(sampler, ending(0.5)), *_vary(sampler, ending(0.0))], _output_shapes(sampler.ordinary)
    return [sample for sample in samples if _output_shapes(sample) == shapes]


def _output_shapes(sample: Sample) -> list[tuple[int, ...]]:
    return [output.shape for output in sample.outputs]


def mask_rows(sampler: Sampler) -> list[Sample]:
    """An empty row, and then a full one."""

    def row(value: int) -> Change:
        def change(values: np.ndarray, kind: Kind) -> np.ndarray | None:
            changed = values.copy()
            changed[(-1,) * (values.ndim - 1)] = value
            return changed if kind is Kind.MASK else None

        return change

    return [*_vary(sampler, row(0)), *_vary(sampler, row(1))]


def other_values(sampler: Sampler, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The arrays with other integers, as similar as they can be, where it is safe to choose any."""
    repeating = _repeating(sampler)

    def change(values: np.ndarray, kind: Kind) -> np.ndarray | None:
        if kind in SEGMENTS:
            return _shifted(values, kind)
        if kind is Kind.OTHER and is_sorted(values):
            return repeating(values, kind)
        return None if (values.ndim == 1 and is_sorted(values)) or kind is Kind.ENCODED else np.roll(values, 1, 0)

    changes = _changes(sampler, arrays, change) if _are_read(sampler) else {}
    return [changes.get(position, array) for position, array in enumerate(arrays)]


def _repeating(sampler: Sampler) -> Change:
    def change(values: np.ndarray, kind: Kind) -> np.ndarray | None:
        rng = sampler.rng("repeats")
        units = values.reshape(-1, values.shape[-1] if kind is Kind.DISTINCT_IN_ROWS else 1)
        chosen = rng.choice(rng.choice(units, max(1, len(units) // 3), replace=False), len(units)).reshape(values.shape)
        if kind not in (Kind.OTHER, Kind.DISTINCT_IN_ROWS):
            return None
        return np.sort(chosen) if is_sorted(values) else chosen

    return change


def _emptying(sampler: Sampler, share: float) -> Change:
    def change(values: np.ndarray, kind: Kind) -> np.ndarray | None:
        if kind not in SEGMENTS or len(lengths := _lengths(values, kind)) < 2:
            return None
        empty, longest = round(share * (len(lengths) - 1)), lengths.max()
        neighbour = empty - 1 if empty else 1
        lengths[neighbour], lengths[empty] = lengths[empty] + lengths[neighbour], 0
        # An argument may give the length of the longest segment.
        is_too_long = any(isinstance(x, Integral) and longest <= int(x) < lengths[neighbour] for x in sampler.attrs)
        return None if is_too_long else _with_lengths(values, kind, lengths)

    return change


def _shifted(values: np.ndarray, kind: Kind) -> np.ndarray:
    """The same segments in another order or, if they are all alike, with one row moved."""
    lengths = np.roll(_lengths(values, kind), 1)
    if len(lengths) > 1 and lengths.min() == lengths.max():
        lengths[0], lengths[1] = lengths[0] - 1, lengths[1] + 1
    return _with_lengths(values, kind, lengths)


def _lengths(values: np.ndarray, kind: Kind) -> np.ndarray:
    return values.copy() if kind is Kind.LENGTHS else np.diff(values, prepend=0)[int(values[0] == 0) :]


def _with_lengths(values: np.ndarray, kind: Kind, lengths: np.ndarray) -> np.ndarray:
    return (lengths if kind is Kind.LENGTHS else np.cumsum([0, *lengths])[-len(values) :]).astype(values.dtype)


def _kind(sampler: Sampler, values: np.ndarray) -> Kind:
    return kind_of(values, sampler.ordinary.arrays)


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
    return [replace(x, is_beyond=True) for x in sampler.replacing(changes) if not is_ambiguous(sampler, x)]


def _are_read(sampler: Sampler) -> bool:
    """An input that makes no difference to the reference is a hint for the kernel, derived from the others."""

    def is_read(position: int, values: np.ndarray) -> bool:
        arrays, kind = list(sampler.ordinary.arrays), _kind(sampler, values)
        rolled = [] if is_sorted(values) else [np.roll(values, 1)]
        others = [_shifted(values, kind)] if kind in SEGMENTS else [np.full_like(values, values.max()), *rolled]
        tried = [other for other in others if not np.array_equal(other, values)]
        for arrays[position] in tried:
            sample = sampler.accept(arrays)
            if not sample or not all(map(np.array_equal, sample.outputs, sampler.ordinary.outputs)):
                return True
        return not tried

    given = _discrete(sampler, sampler.ordinary.arrays).items()
    return sampler.once("read", lambda: sampler.quietly(lambda: all(is_read(*pair) for pair in given)))


def for_long_sums(sampler: Sampler) -> str:
    """The kind of cotangent. In a half precision, a term that is lost among many would drown in their rounding."""
    is_half = sampler.dtype in dtypes.FLOATING and dtypes.roundoff(sampler.dtype) > dtypes.roundoff("float32")
    return "few" if is_half else "random"
