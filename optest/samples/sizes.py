"""Which sizes of a case change together: those declared equal, unless names say otherwise; and how far."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from optest.samples.signature import Shapes, Signature, element_count
from optest.samples.specs import Index, Size, Spec

# A variant of `dynamic_shapes`: for each input its sizes, with None or a name for an unknown one.
Pattern = tuple[tuple[int | str | None, ...], ...]
Place = tuple[int, int]


class Sizes:
    def __init__(
        self, signature: Signature, patterns: Sequence[Pattern] = (), kept: Collection[str] = (), least: int = 0
    ) -> None:
        """Fixed sizes and those of the inputs in `kept` belong to no group, nor do those declared equal to them."""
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
        drawn, apart = set(), _declared_apart(signature)
        declared: dict[str, list[Size]] = defaultdict(list)
        for position, (slot, shape) in enumerate(zip(signature.slots, signature.shapes, strict=True)):
            coordinates = isinstance(slot.source, Index) and slot.source.holds_coordinates
            for axis, size in enumerate(shape):
                label = names.get((position, axis)) or name_of_size.get(size, f"size {size}")
                limits = slot.source.shape[axis]
                if size in apart and (position, axis) not in names and isinstance(limits, Size):
                    label = repr(limits)
                if coordinates and axis == len(shape) - 1:
                    label = f"coordinates of {slot.name}"
                elif isinstance(slot.source, Spec) and size > 1:
                    # A declared size of 1 is there to broadcast, and a given array is there for its values.
                    drawn.add(label)
                self.labels[position, axis] = label
                declared[label].append(limits if isinstance(limits, Size) else Size(size))
        # For each label, what all of its sizes support.
        self.limits = {
            label: Size(
                sizes[0],
                max(least, *(size.min for size in sizes)),
                math.lcm(*(size.multiple for size in sizes)),
                any(size.fixed for size in sizes),
            )
            for label, sizes in declared.items()
        }
        drawn -= {label for label, limits in self.limits.items() if limits.fixed}
        stays = [slot.is_kept or slot.name in kept for slot in signature.slots]
        drawn -= {label for (position, _), label in self.labels.items() if stays[position]}
        self.groups: dict[str, list[Place]] = {}
        for place, label in self.labels.items():
            if label in drawn:
                self.groups.setdefault(label, []).append(place)

    def size(self, shapes: Shapes, group: str) -> int:
        position, axis = self.groups[group][0]
        return shapes[position][axis]

    def nearest(self, group: str, size: int) -> int:
        return self.limits[group].nearest(size)

    def change(self, shapes: Shapes, sizes: Mapping[str, int]) -> Shapes:
        """With these sizes, or the next that are supported."""
        supported = {group: self.nearest(group, size) for group, size in sizes.items()}
        return with_sizes(shapes, {place: size for group, size in supported.items() for place in self.groups[group]})

    def reduced(self, shapes: Shapes, most: int, keep: str | None = None) -> Shapes:
        """Halve the largest sizes until there are at most that many elements, or none is worth halving."""
        while element_count(shapes) > most:
            sizes = {group: self.size(shapes, group) for group in self.groups if group != keep}
            sizes = {group: size for group, size in sizes.items() if self.nearest(group, -(-size // 2)) < size}
            largest = max(sizes, key=sizes.__getitem__, default=None)
            if largest is None or sizes[largest] < 8:
                break
            shapes = self.change(shapes, {largest: math.ceil(sizes[largest] / 2)})
        return shapes


def _declared_apart(signature: Signature) -> set[int]:
    """Numbers that stand for several sizes, as in `(64, Size(64, min=1))`, where no input leaves in doubt which."""
    ways: dict[int, list[set[object]]] = defaultdict(list)
    for slot in signature.slots:
        for size in set(slot.source.shape):
            ways[size].append({getattr(each, "limits", None) for each in slot.source.shape if each == size})
    return {
        size
        for size, by_input in ways.items()
        if len(every := set().union(*by_input)) > 1 and every in by_input and {None} not in by_input
    }


def with_sizes(shapes: Shapes, sizes: Mapping[Place, int]) -> Shapes:
    return tuple(
        tuple(sizes.get((position, axis), size) for axis, size in enumerate(shape))
        for position, shape in enumerate(shapes)
    )
