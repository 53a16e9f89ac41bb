"""Probes of an example's leading sizes: one row, a ragged number, and very many. Widths stay."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.samples import integers, shapes
from optest.samples.effort import lines_run
from optest.samples.fewer_rows import is_named
from optest.samples.sampler import Sample, Sampler
from optest.samples.signature import Shapes, element_count
from optest.samples.sizes import Place, with_sizes
from optest.samples.specs import Exact, Example
from optest.samples.structure import counted_sizes

# The places of the sizes that count the same rows.
Axis = tuple[Place, ...]

# A few more than the largest usual tile, and than the limits of a launch: 2,048 programs at once, 65,535 in a grid.
_PAST_A_TILE, MANY, _VERY_MANY = 131, 2051, 65539
# The most elements of a ragged sample; of one with many rows, unless the given one has more; and with very many.
_MOST_RAGGED, _MOST, _MOST_WITH_VERY_MANY = 2**17, 2**19 + 2**16, 2**18 + 2**16
# A reference runs many times, so one that loops over the rows in Python is not given many.
_MOST_LINES = 2000


def one_row(sampler: Sampler) -> list[Sample]:
    found = (_with_rows(sampler, {axis: 1}) for axis in _axes(sampler))
    return list(filter(None, (sample and _drawn_evenly(sampler, sample) for sample in found)))


def ragged_rows(sampler: Sampler) -> list[Sample]:
    """Each axis in turn at an odd size. The last one, which kernels take in tiles, also gets more than a tile."""
    axes = _axes(sampler)
    wanted = [(axis, _ragged(sampler, axis)) for axis in reversed(axes)]
    tiled = max(axes, key=lambda axis: (-axis[0][0], axis[0][1]), default=None)
    if tiled and _size(sampler, tiled) < _PAST_A_TILE - 2 and _may_grow(sampler, tiled):
        larger = _shapes(sampler, {tiled: _PAST_A_TILE})
        wanted += [(tiled, _PAST_A_TILE)] * (element_count(larger) <= _MOST_RAGGED)
    return list(filter(None, (_with_rows(sampler, {axis: size}) for axis, size in wanted)))


def many_rows(sampler: Sampler) -> list[Sample]:
    """On the first axis, with the others short."""
    if not (few := _yardsticks(sampler)):
        return []
    if len(few[1].outputs) != len(few[0].outputs):
        return []
    small, larger = (lines_run(lambda x=sample: sampler.evaluate(x.arrays)) for sample in few)  # type: ignore[misc]
    growth = [(many.size, one.size) for one, many in zip(few[0].outputs, few[1].outputs, strict=True)]
    mixes = _mixes(sampler, few[1], _first_axis(sampler))
    keeps_rows = any(many > one for many, one in growth)
    if any(many > _PAST_A_TILE * one for many, one in growth) or (
        mixes and keeps_rows and len(_first_axis(sampler)) > 1
    ):
        sampler.rejections.append("its rows meet each other, so the work may grow with their square")
        return []
    found = []
    most = max(_MOST, element_count(sampler.signature.shapes))
    for size, limit in ((MANY, most), (_VERY_MANY, 0 if mixes else _MOST_WITH_VERY_MANY)):
        sizes = _on_first_axis(sampler, size)
        outputs = sum(many for many, one in growth if many > one) * size // _PAST_A_TILE
        if max(element_count(_shapes(sampler, sizes)), outputs) > limit:
            sampler.rejections += [f"{size:,} rows would be too large"] * (size == MANY)
        elif (larger - small) * size // _PAST_A_TILE > _MOST_LINES:
            sampler.rejections += ["the reference loops over the rows in Python"] * (size == MANY)
        else:
            found.append(_with_rows(sampler, sizes))
    return list(filter(None, found))


def _yardsticks(sampler: Sampler) -> tuple[Sample, Sample] | None:
    """Samples like those of `many_rows` with few rows and with more, by which to foresee the cost."""

    axes, most = _axes(sampler) or _declared_axes(sampler), max(_MOST, element_count(sampler.signature.shapes))
    if not (sampler.resizable and axes and _may_grow(sampler, axes[0])):
        return None
    if element_count(_shapes(sampler, _on_first_axis(sampler, MANY))) > most:
        sampler.rejections.append(f"{MANY:,} rows would be too large")
        return None
    few, more = (_with_rows(sampler, _on_first_axis(sampler, size)) for size in (3, _PAST_A_TILE))
    return (few, more) if few and more else None


def with_rows(sampler: Sampler, count: int) -> Sample | None:
    """Like the samples of `many_rows`."""
    return sampler.quietly(lambda: _with_rows(sampler, _on_first_axis(sampler, count)))


def count_of(sampler: Sampler, sample: Sample) -> int:
    position, axis = _first_axis(sampler)[0]
    return sample.shapes[position][axis]


def _first_axis(sampler: Sampler) -> Axis:
    return (_axes(sampler) or _declared_axes(sampler))[0]


def _on_first_axis(sampler: Sampler, size: int) -> dict[Axis, int]:
    first, *others = _axes(sampler) or _declared_axes(sampler)
    if sampler.sizes.groups:
        return {first: sampler.sizes.nearest(sampler.sizes.labels[first[0]], size)}
    wanted = {first: size}
    # The other axes are cut only where that is needed, since the op may refuse it.
    for axis in sorted(others, key=lambda axis: -_size(sampler, axis)):
        if element_count(_shapes(sampler, {**wanted, first: MANY})) > _MOST:
            wanted[axis] = min(_size(sampler, axis), 2)
    return wanted


def _declared_axes(sampler: Sampler) -> list[Axis]:
    """In a case of specs, the first size of the first input, unless it is a width too."""
    shapes, group = sampler.signature.shapes, sampler.sizes.groups.get(sampler.sizes.labels.get((0, 0), ""), [])
    is_width = any(0 < axis == len(shapes[position]) - 1 for position, axis in group if position == 0)
    return [tuple(group)] if group and not is_width else []


def _mixes(sampler: Sampler, sample: Sample, axis: Axis) -> bool:
    """Whether the results of the first or the last rows change when the others are left out."""
    shapes = with_sizes(sample.shapes, dict.fromkeys(axis, 3))

    def is_unchanged(at_end: bool) -> bool:
        def cropped(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
            ends = zip(array.shape, shape, strict=False)
            return array[(*(slice(whole - n, None) if at_end else slice(n) for whole, n in ends), ...)]

        alone = sampler.accept(list(map(cropped, sample.arrays, shapes)))
        return bool(alone) and all(
            few.shape != many.shape and few.ndim == many.ndim and integers.alike(few, cropped(many, few.shape))
            for few, many in zip(alone.outputs if alone else (), sample.outputs, strict=False)
        )

    return not sampler.quietly(lambda: is_unchanged(False) and is_unchanged(True))


def _ragged(sampler: Sampler, axis: Axis) -> int:
    size = _size(sampler, axis)
    return (size + 1) | 1 if size <= 8 and _may_grow(sampler, axis) else (size - 2) | 1


def _may_grow(sampler: Sampler, axis: Axis) -> bool:
    """A causal mask, or one of padding, is the same kind of mask when its rows are cut but not when they repeat."""

    def is_mask(position: int) -> bool:
        source = sampler.signature.slots[position].source
        if isinstance(source, Exact):
            return dtypes.is_floating(source.values) or np.isin(source.values, (0, 1)).all() == 1
        return isinstance(source, Example) and source.is_masked

    shapes = sampler.ordinary.shapes
    return not any(0 < number == len(shapes[at]) - 1 and is_mask(at) for at, number in axis)


def _size(sampler: Sampler, axis: Axis) -> int:
    return sampler.ordinary.shapes[axis[0][0]][axis[0][1]]


def _shapes(sampler: Sampler, sizes: dict[Axis, int]) -> Shapes:
    return with_sizes(sampler.ordinary.shapes, {place: size for axis, size in sizes.items() for place in axis})


def _with_rows(sampler: Sampler, sizes: dict[Axis, int]) -> Sample | None:
    sample = sampler.resized(_shapes(sampler, sizes), "rows", keeping=not sampler.sizes.groups)
    grows = any(size > _size(sampler, axis) for axis, size in sizes.items())
    if not sample or (grows and integers.is_ambiguous(sampler, sample)):
        return None
    longest, cotangents = max(sizes, key=sizes.__getitem__), integers.for_long_sums(sampler)
    # Where rows mix, each gradient of theirs is a long sum too, and one of next to nothing would be all rounding.
    if cotangents != "random" and (not grows or sizes[longest] < _PAST_A_TILE or _mixes(sampler, sample, longest)):
        cotangents = "random"
    return replace(sample, is_beyond=True, cotangents=cotangents)


def _drawn_evenly(sampler: Sampler, sample: Sample) -> Sample | None:
    """A lone value near zero is a tiny norm or variance, and a slice may have been cut short."""
    ragged = _trials(sampler).values()
    pairs = list(zip(sample.outputs, sampler.ordinary.outputs, strict=False))
    for number, (one, usual) in enumerate(pairs):
        others = [x.outputs[number].shape for x in ragged if len(x.outputs) == len(pairs)]
        for axis in range(one.ndim) if one.ndim == usual.ndim else ():
            follows = any(shape[axis : axis + 1] != usual.shape[axis : axis + 1] for shape in others)
            if one.shape[axis] != usual.shape[axis] and not follows:
                return None
    moved = shapes.away_from_zero(sampler, sample)
    return moved and replace(moved, is_beyond=True)


def _axes(sampler: Sampler) -> list[Axis]:
    return list(_trials(sampler))


def _trials(sampler: Sampler) -> dict[Axis, Sample]:
    """The axes along which an example has rows, each with a sample that shows that the reference lets them change.

    They are the leading axes of the first input, and those of others that the first output follows.
    """

    def find() -> dict[Axis, Sample]:
        slots, usual, found = sampler.signature.slots, sampler.ordinary, dict[Axis, Sample]()
        given = [at for at, slot in enumerate(slots) if _may_change(sampler, at) and usual.arrays[at].size > 1]
        first = min(
            given, key=lambda at: (not dtypes.is_floating(usual.arrays[at]), usual.arrays[at].ndim < 2), default=0
        )
        leading = usual.outputs[0].shape[:-1] or usual.outputs[0].shape
        for position in (
            sorted(given, key=lambda at: at != first) if sampler.resizable and not sampler.sizes.groups else ()
        ):
            shape = usual.shapes[position]
            for number, size in enumerate(shape[:-1] or shape):
                is_taken = any((position, number) in axis for axis in found)
                is_width = len(shape) == 1 and position != first and size == usual.shapes[first][-1]
                if is_taken or is_width or size < 2 or not (position == first or size in leading):
                    continue
                if is_named(sampler.signature, sampler.attrs, position, number, 2):
                    continue
                for axis in _ties(sampler, position, number):
                    if sample := sampler.resized(_shapes(sampler, {axis: _ragged(sampler, axis)}), "rows"):
                        follows = (sample.outputs[0].shape[:-1] or sample.outputs[0].shape) != leading
                        found |= {axis: sample} if position == first or follows else {}
                        break
        return found

    return sampler.once("axes", lambda: sampler.quietly(find))


def _may_change(sampler: Sampler, position: int) -> bool:
    slot = sampler.signature.slots[position]
    if not isinstance(slot.source, Example | Exact) or slot.is_kept or slot.name in sampler.parameters:
        return False
    return not counted_sizes(sampler.ordinary.arrays[position], sampler.ordinary.arrays)


def _ties(sampler: Sampler, position: int, number: int) -> Iterator[Axis]:
    """Which equal sizes may change with one, the likeliest first. The reference says which it is."""
    shapes, arrays = sampler.ordinary.shapes, sampler.ordinary.arrays
    size, own = shapes[position][number], (position, number)
    free = [at for at, slot in enumerate(sampler.signature.slots) if slot.name not in sampler.parameters]
    equal = [own, *((at, axis) for at in free for axis, n in enumerate(shapes[at]) if n == size and (at, axis) != own)]
    is_square = len(shapes[position]) > 1 and shapes[position][-1] == size

    def is_width(at: int, axis: int) -> bool:
        is_last = axis == len(shapes[at]) - 1 and dtypes.is_floating(arrays[at])
        return is_last and (axis > 0 or is_square)

    leading = [place for place in equal if place == own or not is_width(*place)]
    alike = [(at, axis) for at, axis in equal if shapes[at] == shapes[position] and axis == number]
    with_vectors = [place for place in equal if place in leading or not place[1]]
    for tie in dict.fromkeys(map(tuple, (leading, with_vectors, alike, [own], equal))):
        if not all(_may_change(sampler, at) for at, _ in tie):
            # Another tie would part sizes that may have to be equal.
            return
        yield tie
