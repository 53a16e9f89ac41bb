"""Probes of an example's leading sizes: one row, a ragged number, and very many. Widths stay."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.arrays import Array, count, on_host, peak
from optest.backends.effort import lines_run
from optest.backends.resident import placed
from optest.samples import integers, reordered, shapes
from optest.samples.row_axes import Axis, may_grow, ragged, row_axes, shapes_with, size_of
from optest.samples.sampler import FORWARD, Sample, Sampler
from optest.samples.signature import element_count
from optest.samples.sizes import with_sizes

# A few more than the largest usual tile, and than the limits of a launch: 2,048 programs at once, 65,535 in a grid.
_PAST_A_TILE, _MANY, _VERY_MANY = 131, 2051, 65539
# The most elements of a ragged sample, and of one with many rows unless the given one has more. With very many: the
# most of all, and the most whose gradient is checked too.
_MOST_RAGGED, _MOST, _MOST_WITH_VERY_MANY, _MOST_DIFFERENTIATED = 2**17, 9 * 2**16, 17 * 2**16, 5 * 2**16
# A reference runs many times, so one that loops over the rows in Python is not given many.
_MOST_LINES = 2000
_LARGEST = 1e19


def one_row(sampler: Sampler) -> list[Sample]:
    found = (_with_rows(sampler, {axis: 1}) for axis in row_axes(sampler))
    return list(filter(None, (sample and _drawn_evenly(sampler, sample) for sample in found)))


def ragged_rows(sampler: Sampler) -> list[Sample]:
    """Each axis in turn at an odd size. The last one, which kernels take in tiles, also gets more than a tile."""
    axes = [*row_axes(sampler)]
    wanted = [(axis, ragged(sampler, axis)) for axis in reversed(axes)]
    tiled = max(axes, key=lambda axis: (-axis[0][0], axis[0][1]), default=None)
    if tiled and size_of(sampler, tiled) < _PAST_A_TILE - 2 and may_grow(sampler, tiled) and not sampler.compiles:
        larger = shapes_with(sampler, {tiled: _PAST_A_TILE})
        wanted += [(tiled, _PAST_A_TILE)] * (element_count(larger) <= _MOST_RAGGED)
    return list(filter(None, (_with_rows(sampler, {axis: size}) for axis, size in wanted)))


def many_rows(sampler: Sampler) -> list[Sample]:
    """On the first axis, with the others short."""
    if not (few := _yardsticks(sampler)) or len(few[1].outputs) != len(few[0].outputs):
        return []
    small, larger = (lines_run(lambda x=sample: sampler.evaluate(x.arrays)) for sample in few)  # type: ignore[misc]
    growth = [(count(many), count(one)) for one, many in zip(*(placed(x.outputs) for x in few), strict=True)]
    mixes = _mixes(sampler, few[1], _first_axis(sampler))
    are_paired = mixes and any(many > one for many, one in growth) and len(_first_axis(sampler)) > 1
    if are_paired or any(many > _PAST_A_TILE * one for many, one in growth):
        sampler.rejections.append("its rows meet each other, so the work may grow with their square")
        return []
    found = []
    most = max(_MOST, element_count(sampler.signature.shapes))
    for size, limit in ((_MANY, most), (_VERY_MANY, 0 if mixes else _MOST_WITH_VERY_MANY)):
        sizes = _on_first_axis(sampler, size)
        outputs = sum(many for many, one in growth if many > one) * size // _PAST_A_TILE
        if max(element_count(shapes_with(sampler, sizes)), outputs) > limit:
            sampler.rejections += [f"{size:,} rows would be too large"] * (size == _MANY)
        elif (larger - small) * size // _PAST_A_TILE > _MOST_LINES:
            sampler.rejections += ["the reference loops over the rows in Python"] * (size == _MANY)
        elif (sample := _with_rows(sampler, sizes)) and not _explodes(sampler, sample):
            is_dear = size == _VERY_MANY and element_count(sample.shapes) > _MOST_DIFFERENTIATED
            found.append(replace(sample, orders=FORWARD) if is_dear else sample)
    return found


def _explodes(sampler: Sampler, sample: Sample) -> bool:
    """A product of so many factors overflows on the way, in one order or another."""
    sizes = [peak(x) for x in placed(sample.outputs) if dtypes.is_floating(x)]
    if explodes := max(sizes, default=0.0) > _LARGEST:
        sampler.rejections.append("the true result grows out of all proportion")
    return bool(explodes)


def _yardsticks(sampler: Sampler) -> tuple[Sample, Sample] | None:
    """Samples like those of `many_rows` with few rows and with more, by which to foresee the cost."""
    axes, most = [*row_axes(sampler)] or _declared_axes(sampler), max(_MOST, element_count(sampler.signature.shapes))
    if not (sampler.resizable and axes and may_grow(sampler, axes[0])):
        return None
    if element_count(shapes_with(sampler, _on_first_axis(sampler, _MANY))) > most:
        sampler.rejections.append(f"{_MANY:,} rows would be too large")
        return None
    few, more = (_with_rows(sampler, _on_first_axis(sampler, size)) for size in (3, _PAST_A_TILE))
    return (few, more) if few and more else None


def with_rows(sampler: Sampler, rows: int) -> Sample | None:
    """Like the samples of `many_rows`."""
    return sampler.quietly(lambda: _with_rows(sampler, _on_first_axis(sampler, rows)))


def count_of(sampler: Sampler, sample: Sample) -> int:
    position, axis = _first_axis(sampler)[0]
    return sample.shapes[position][axis]


def _first_axis(sampler: Sampler) -> Axis:
    return ([*row_axes(sampler)] or _declared_axes(sampler))[0]


def _on_first_axis(sampler: Sampler, size: int) -> dict[Axis, int]:
    first, *others = [*row_axes(sampler)] or _declared_axes(sampler)
    if sampler.sizes.groups:
        return {first: sampler.sizes.nearest(sampler.sizes.labels[first[0]], size)}
    wanted = {first: size}
    # The other axes are cut only where that is needed, since the op may refuse it.
    for axis in sorted(others, key=lambda axis: -size_of(sampler, axis)):
        if element_count(shapes_with(sampler, {**wanted, first: _MANY})) > _MOST_RAGGED:
            wanted[axis] = min(size_of(sampler, axis), 2)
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
        def cropped(array: Array, shape: tuple[int, ...]) -> np.ndarray:
            ends = zip(array.shape, shape, strict=False)
            return on_host(array[(*(slice(whole - n, None) if at_end else slice(n) for whole, n in ends), ...)])

        alone = sampler.accept(list(map(cropped, placed(sample.arrays), shapes)))
        return bool(alone) and all(
            few.shape != many.shape and few.ndim == many.ndim and reordered.alike(few, cropped(many, few.shape))
            for few, many in zip(alone.outputs if alone else (), placed(sample.outputs), strict=False)
        )

    return not sampler.quietly(lambda: is_unchanged(False) and is_unchanged(True))


def _with_rows(sampler: Sampler, sizes: dict[Axis, int]) -> Sample | None:
    sample = sampler.resized(shapes_with(sampler, sizes), "rows", keeping=not sampler.sizes.groups)
    grows = any(size > size_of(sampler, axis) for axis, size in sizes.items())
    if not sample or (grows and reordered.is_ambiguous(sampler, sample)):
        return None
    longest, cotangents = max(sizes, key=sizes.__getitem__), integers.for_long_sums(sampler)
    # Where rows mix, each gradient of theirs is a long sum too, and one of next to nothing would be all rounding.
    if cotangents != "random" and (not grows or sizes[longest] < _PAST_A_TILE or _mixes(sampler, sample, longest)):
        cotangents = "random"
    return replace(sample, is_beyond=True, cotangents=cotangents)


def _drawn_evenly(sampler: Sampler, sample: Sample) -> Sample | None:
    """A lone value near zero is a tiny norm or variance, and a slice may have been cut short."""
    trials = row_axes(sampler).values()
    pairs = list(zip(sample.outputs, sampler.ordinary.outputs, strict=False))
    for number, (one, usual) in enumerate(pairs):
        others = [x.outputs[number].shape for x in trials if len(x.outputs) == len(pairs)]
        for axis in range(one.ndim) if one.ndim == usual.ndim else ():
            follows = any(shape[axis : axis + 1] != usual.shape[axis : axis + 1] for shape in others)
            if one.shape[axis] != usual.shape[axis] and not follows:
                return None
    moved = shapes.away_from_zero(sampler, sample)
    return moved and replace(moved, is_beyond=True)
