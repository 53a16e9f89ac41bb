"""Which sizes of a case change together: those declared equal, unless names say otherwise."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from optest.samples.signature import Shapes, Signature, element_count
from optest.samples.specs import Index, Spec

# A variant of `dynamic_shapes`: for each input its sizes, with None or a name for an unknown one.
Pattern = tuple[tuple[int | str | None, ...], ...]
Place = tuple[int, int]


class Sizes:
    def __init__(self, signature: Signature, patterns: Sequence[Pattern] = (), kept: Collection[str] = ()) -> None:
        """The sizes of the inputs in `kept` belong to no group, nor do those that are declared equal to them."""
        names: dict[Place, str] = {}
        for pattern in patterns:
            for position, shape in enumerate(pattern):
                for axis, size in enumerate(shape):
                    if isinstance(size, str):
                        names.setdefault((position, axis), size)
        name_of_size: dict[int, str] = {}
        for (position, axis), name in names.items():
            name_of_size.setdefault(signature.shapes[position][axis], name)

        self.labels: dict[Place, str] = {}
        drawn = set()
        for position, (slot, shape) in enumerate(zip(signature.slots, signature.shapes, strict=True)):
            coordinates = isinstance(slot.source, Index) and slot.source.holds_coordinates
            for axis, size in enumerate(shape):
                label = names.get((position, axis)) or name_of_size.get(size, f"size {size}")
                if coordinates and axis == len(shape) - 1:
                    label = f"coordinates of {slot.name}"
                elif isinstance(slot.source, Spec) and size > 1:
                    # A declared size of 1 is there to broadcast, and a given array is there for its values.
                    drawn.add(label)
                self.labels[position, axis] = label
        drawn -= {label for (position, _), label in self.labels.items() if signature.slots[position].name in kept}
        self.groups: dict[str, list[Place]] = {}
        for place, label in self.labels.items():
            if label in drawn:
                self.groups.setdefault(label, []).append(place)

    def size(self, shapes: Shapes, group: str) -> int:
        position, axis = self.groups[group][0]
        return shapes[position][axis]

    def change(self, shapes: Shapes, sizes: Mapping[str, int]) -> Shapes:
        return with_sizes(shapes, {place: size for group, size in sizes.items() for place in self.groups[group]})

    def reduced(self, shapes: Shapes, most: int, keep: str | None = None) -> Shapes:
        """Halve the largest sizes until there are at most that many elements, or none is worth halving."""
        while element_count(shapes) > most:
            sizes = {group: self.size(shapes, group) for group in self.groups if group != keep}
            largest = max(sizes, key=sizes.__getitem__, default=None)
            if largest is None or sizes[largest] < 8:
                break
            shapes = self.change(shapes, {largest: math.ceil(sizes[largest] / 2)})
        return shapes


def with_sizes(shapes: Shapes, sizes: Mapping[Place, int]) -> Shapes:
    return tuple(
        tuple(sizes.get((position, axis), size) for axis, size in enumerate(shape))
        for position, shape in enumerate(shapes)
    )
