"""Which sizes of an example count its rows, and which other sizes must change with them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from optest import dtypes
from optest.samples.fewer_rows import is_named
from optest.samples.sampler import Sample, Sampler
from optest.samples.signature import Shapes
from optest.samples.sizes import Place, with_sizes
from optest.samples.specs import Exact, Example
from optest.samples.structure import counted_sizes

# The places of the sizes that count the same rows.
Axis = tuple[Place, ...]


def row_axes(sampler: Sampler) -> dict[Axis, Sample]:
    """Each with a sample that shows that the reference lets it change. Specs have the probes of shapes instead."""
    if not (sampler.resizable and sampler.has_rows) or sampler.sizes.groups:
        return {}
    return sampler.once("row_axes", lambda: sampler.quietly(lambda: _find(sampler)))


def _find(sampler: Sampler) -> dict[Axis, Sample]:
    """The leading axes of the first input, and those of others that the first output follows."""
    arrays, found = sampler.ordinary.arrays, dict[Axis, Sample]()
    given = [at for at, array in enumerate(arrays) if array.size > 1 and _may_change(sampler, at)]
    first = min(given, key=lambda at: (not dtypes.is_floating(arrays[at]), arrays[at].ndim < 2), default=0)
    leading = _leading(sampler.ordinary.outputs[0])
    for position in sorted(given, key=lambda at: at != first):
        # Where each shape is dear, only the axis that kernels take in tiles.
        for number, size in list(enumerate(_leading(arrays[position])))[-1 if sampler.compiles else 0 :]:
            is_width = arrays[position].ndim == 1 and size == arrays[first].shape[-1]
            if size < 2 or (position != first and (is_width or size not in leading)):
                continue
            is_taken = any((position, number) in axis for axis in found)
            if (
                is_taken
                or (found and sampler.compiles)
                or is_named(sampler.signature, sampler.attrs, position, number, 2)
            ):
                continue
            for axis in _ties(sampler, position, number):
                if sample := sampler.resized(shapes_with(sampler, {axis: ragged(sampler, axis)}), "rows"):
                    found |= {axis: sample} if position == first or _leading(sample.outputs[0]) != leading else {}
                    break
    return found


def _leading(array: np.ndarray) -> tuple[int, ...]:
    return array.shape[:-1] or array.shape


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
        """Integers have a width only where they accompany a matrix of floats, element for element."""
        alike = [x for x in arrays if x.shape == shapes[at]] if axis else [arrays[at]]
        return axis == len(shapes[at]) - 1 and any(map(dtypes.is_floating, alike)) and (axis > 0 or is_square)

    leading = [place for place in equal if place == own or not is_width(*place)]
    alike = [(at, axis) for at, axis in equal if shapes[at] == shapes[position] and axis == number]
    with_vectors = [place for place in equal if place in leading or not place[1]]
    for tie in dict.fromkeys(map(tuple, (leading, with_vectors, alike, [own], equal))):
        if not all(_may_change(sampler, at) for at, _ in tie):
            # Another tie would part sizes that may have to be equal.
            return
        yield tie


def ragged(sampler: Sampler, axis: Axis) -> int:
    size = size_of(sampler, axis)
    return (size + 1) | 1 if size <= 8 and may_grow(sampler, axis) else (size - 2) | 1


def may_grow(sampler: Sampler, axis: Axis) -> bool:
    """A causal mask, or one of padding, is the same kind of mask when its rows are cut but not when they repeat."""

    def is_mask(position: int) -> bool:
        source = sampler.signature.slots[position].source
        if isinstance(source, Exact):
            return dtypes.is_floating(source.values) or np.isin(source.values, (0, 1)).all() == 1
        return isinstance(source, Example) and source.is_masked

    shapes = sampler.ordinary.shapes
    return not any(0 < number == len(shapes[at]) - 1 and is_mask(at) for at, number in axis)


def size_of(sampler: Sampler, axis: Axis) -> int:
    return sampler.ordinary.shapes[axis[0][0]][axis[0][1]]


def shapes_with(sampler: Sampler, sizes: dict[Axis, int]) -> Shapes:
    return with_sizes(sampler.ordinary.shapes, {place: size for axis, size in sizes.items() for place in axis})
