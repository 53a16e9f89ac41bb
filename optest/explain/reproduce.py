"""From a failure to the smallest input that shows it, and a script that is fit for a bug report."""

from __future__ import annotations

import numpy as np

from optest import dtypes
from optest.backends import Backend, Request
from optest.backends.framework import first_line
from optest.explain.literals import literal
from optest.explain.script import script
from optest.explain.shrink import Again, Attempt, shrink
from optest.explain.source import CannotWrite
from optest.results.options import Options
from optest.results.records import Record
from optest.samples.budget import OutOfTime
from optest.samples.signature import element_count

SECOND_RUN, SHRINKING = "a second run", "shrinking"
_MOST_SHOWN, _MOST_LISTED = 48, 1024


def reproduce(
    record: Record, attempt: Attempt, again: Again, backend: Backend, request: Request, options: Options, slow: bool
) -> None:
    """Add the smallest failing input to the record's message, and the script to the record."""
    if record.symptom in ("fallback", "crash") or (record.symptom == "unrepeatable" and record.oracle != SECOND_RUN):
        # No single call gives a wrong value: the evidence is the record's program, or the order of the calls.
        return
    smallest = attempt
    with options.observer.aid(SHRINKING) as allowed:
        try:
            smallest = shrink(attempt, request.order, again, slow) if allowed else attempt
        except (Exception, SystemExit, OutOfTime) as error:
            record.notes.append(f"shrinking was given up after {type(error).__name__}: {first_line(error)}")
    stage = smallest.point.stage(request.order)
    size = element_count([shape for _, shape in stage.forms])
    record.smallest = {
        name: {"shape": list(shape), "dtype": dtype}
        | ({"values": dtypes.widen(stage.arguments[at]).tolist()} if size <= _MOST_LISTED else {})
        for at, (name, (dtype, shape)) in enumerate(zip(stage.argument_names, stage.forms, strict=True))
    }
    if size <= _MOST_SHOWN:
        values = "; ".join(
            f"{name} = {_shown(array)}" for name, array in zip(stage.argument_names, stage.arguments, strict=True)
        )
        layout = f" ({attempt.sample.layout} as above)" if attempt.sample.layout else ""
        record.message += f"\nSmallest failing input: {values}{layout}"
        if (there := smallest.verdict.message.splitlines()[0]) != record.message.splitlines()[0]:
            record.message += f"\nThere, {there}"
    elif smallest is not attempt:
        shapes = ", ".join(
            f"{name} {shape}" for name, shape in zip(stage.argument_names, smallest.sample.shapes, strict=False)
        )
        record.message += f"\nSmallest failing shapes: {shapes}."
    try:
        if not attempt.point.case.elsewhere:
            script(record, smallest, backend, request, options.scripts)
    except CannotWrite as error:
        reason = str(error) or "its function can be neither written out nor imported"
        record.notes.append(f"there is no script for this failure, because {reason}")


def _shown(array: np.ndarray) -> str:
    return literal(array) if array.size else f"empty of shape {array.shape}"
