"""Say where an op strayed in memory: which buffer, how far past which end, and whether it wrote or read there."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from optest.arrays import Arrays
from optest.backends.conditions import Watch
from optest.backends.guards import AFTER, BEFORE, ELEMENTS, GAPS, HIGH, LOW, NAN, ZERO, Buffer, Memory, Poison
from optest.engine.form import same_bits
from optest.judge.verdict import Verdict, failure

# Runs the op on the same arguments again. The results are None if it raised.
Rerun = Callable[[Poison], "tuple[Arrays | None, Watch]"]

_ENDS = {AFTER: "past the end of", BEFORE: "before the start of"}


def stray_write(memory: Memory, names: Sequence[str]) -> Verdict | None:
    if not (marks := memory.marks()):
        return None
    lines = []
    for buffer, region, written, reach in marks:
        where = "in the gaps between those of" if region == GAPS else _ENDS[region]
        far = "" if region == GAPS else f", {_distance(buffer, region, reach)}"
        lines.append(f"wrote {_elements(written)} {where} {_name(buffer, names)}{far}")
    owner = marks[0].buffer.owner
    message = "the op " + "\nIt also ".join(list(dict.fromkeys(lines))[:4])
    return failure("stray_write", message, names[owner] if isinstance(owner, int) else owner)


def stray_read(rerun: Rerun, failing: Poison, names: Sequence[str]) -> str:
    """Words for the poison that a wrong result depends on. Empty if it depends on none."""
    clean, watch = rerun(Poison(ZERO))

    def matters(poison: Poison) -> bool:
        results, _ = rerun(poison)
        return (results is None) != (clean is None) or not same_bits(results or (), clean or ())

    kind = next((kind for kind in dict.fromkeys((failing.kind, NAN, HIGH, LOW)) if matters(Poison(kind))), None)
    if not kind or matters(Poison(ZERO)):
        return ""
    buffers = list(watch.memory.buffers)
    regions = tuple((buffer.number, region) for buffer in buffers for region in buffer.regions)
    while len(regions) > 1:
        half = regions[: len(regions) // 2]
        regions = half if matters(Poison(kind, half)) else regions[len(half) :]
    # An op whose results vary by themselves seems to read everything.
    if matters(Poison(kind, ())):
        return ""
    if not regions or not matters(Poison(kind, regions)):
        return "The result depends on memory outside the op's buffers."
    ((number, region),) = regions
    buffer = buffers[number]
    if region == GAPS:
        return f"The op read the gaps between the elements of {_name(buffer, names)}, as if it had other strides."
    if region == ELEMENTS:
        memory = rerun(Poison(HIGH))[1].memory
        unset = np.argwhere(memory.buffers[number].left_unset(memory.fetch))
        if len(unset):
            first = unset[0].tolist()
            return f"The op left {_elements(len(unset))} of {_name(buffer, names)} unset, the first at {first}."
        return f"The op read {_name(buffer, names)} before it had set its elements."
    spared, reach = 0, buffer.guards[region]
    while reach - spared > 1:
        middle = (spared + reach) // 2
        spared, reach = (middle, reach) if matters(Poison(kind, regions, middle)) else (spared, middle)
    return f"The op read {_ENDS[region]} {_name(buffer, names)}, {_distance(buffer, region, reach)}."


def _name(buffer: Buffer, names: Sequence[str]) -> str:
    if isinstance(buffer.owner, int):
        return f"{names[buffer.owner]} {buffer.shape}"
    return f"the buffer {buffer.shape} from {buffer.owner}"


def _elements(count: int) -> str:
    return f"{count:,} element{'s' * (count != 1)}"


def _distance(buffer: Buffer, region: str, reach: int) -> str:
    bound = "at least" if reach == buffer.guards[region] else "up to"
    return f"{bound} {_elements(reach)} ({reach * buffer.dtype.itemsize:,} bytes) away"
