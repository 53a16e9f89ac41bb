"""Smaller shapes for the probes of large example tensors, about whose sizes the user has said nothing.

Only leading axes are cut, since those count the rows or the batch of nearly every kernel. What is left is a power of
two and the given size's remainder, so that a last, partial block stays.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any

from optest.samples.signature import Shapes, Signature, element_count
from optest.samples.sizes import Place, with_sizes
from optest.samples.specs import Exact, Example, is_sorted

# The least that is left of a batch; of the rows of a matrix; and of an axis that kernels take in tiles, as a sequence.
_BATCH, _ROWS, _TILED = 2, 4, 128
# Packed rows are not cut further once there are no more than so many for each segment.
_OF_A_SEGMENT = 4


def fewer_rows(signature: Signature, attrs: Sequence[Any], kept: Collection[str], most: int) -> list[Shapes]:
    """Shapes to try, the smallest first, as near to `most` elements as may be. Inputs in `kept` keep their sizes."""
    shapes, found = signature.shapes, []
    given = [
        isinstance(slot.source, Example | Exact) and slot.name not in kept and not slot.is_kept
        for slot in signature.slots
    ]
    for largest in sorted(range(len(shapes)), key=lambda at: -math.prod(shapes[at])):
        rank = len(shapes[largest])
        for axis in range(rank - (rank > 1)):
            size, places = shapes[largest][axis], _alike(signature, shapes, largest, axis)
            least = _BATCH if axis < rank - 2 else _ROWS if rank == 2 else _TILED
            # Segments are cut with the rows that they divide.
            is_packed = signature.packing is not None and signature.packing[:2] in places
            segments = signature.packing[2] if signature.packing and is_packed else []
            least = max([least, *(_OF_A_SEGMENT * shapes[at][0] for at in segments)])
            if not all(given[at] for at, _ in places) or is_named(signature, attrs, largest, axis, least, segments):
                continue
            whole = size
            while size > least and element_count(shapes) > most < 4 * element_count([shapes[at] for at, _ in places]):
                size = 1 << (size - 1).bit_length() - 1
                shapes = with_sizes(shapes, dict.fromkeys(places, size + whole % min(size, _TILED)))
            found.append(shapes)
    return [each for each in dict.fromkeys(reversed(found)) if each != signature.shapes]


def _alike(signature: Signature, shapes: Shapes, position: int, axis: int) -> list[Place]:
    """The same axis in all inputs. A vector as long as a square matrix belongs to its columns, unless it is targets."""
    size, is_square = shapes[position][axis], shapes[position][axis] in shapes[position][axis + 1 :]
    return [
        (at, axis)
        for at, (slot, shape) in enumerate(zip(signature.slots, shapes, strict=True))
        if shape[axis : axis + 1] == (size,)
        and not (is_square and len(shape) == axis + 1 and isinstance(slot.source, Example))
    ]


def is_named(
    signature: Signature, attrs: Sequence[Any], position: int, axis: int, least: int, exempt: Collection[int] = ()
) -> bool:
    """Whether another argument may tell the kernel this size, or point along it, so that it would read past the end."""
    shape = signature.shapes[position]
    others = {size for each in signature.shapes for size in each} - {shape[axis]}
    counts = [int(value) for value in attrs if isinstance(value, Integral) and value not in others]
    if any(count > 0 and count % shape[axis] == 0 for count in counts):
        return True
    arrays = [
        x.source.values for at, x in enumerate(signature.slots) if isinstance(x.source, Exact) and at not in exempt
    ]
    reach = math.prod(shape[: axis + 1])
    integers = [x for x in arrays if x.dtype.kind in "iu" and x.size]
    # One that has an entry for each row points along another axis, as targets do, unless it holds offsets up to this.
    pointers = [x for x in integers if x.shape[:1] != shape[:1] or (axis and is_sorted(x) and x.max() == shape[axis])]
    return any(least <= x.max() <= reach for x in pointers)
