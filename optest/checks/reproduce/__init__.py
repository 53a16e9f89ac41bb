"""From a failure to the smallest input that shows it, and a script that is fit for a bug report."""

from __future__ import annotations

import numpy as np

from optest.checks.bench import aid
from optest.checks.judgement import Judgement
from optest.checks.point import Point
from optest.checks.repeat import SECOND_RUN
from optest.checks.reproduce.script import literal, script
from optest.checks.reproduce.shrink import Failure, shrink
from optest.checks.trial import Trial
from optest.results.records import Record
from optest.samples.sampler import Sample

_MOST_SHOWN = 48
_MOST_WRITTEN = 20_000


def reproduce(record: Record, trial: Trial, point: Point, sample: Sample, judgement: Judgement) -> None:
    """Add the smallest failing input to the record's message, and the script to the record."""
    if judgement.symptom == "fallback" or (judgement.symptom == "unrepeatable" and judgement.oracle != SECOND_RUN):
        # No single call gives a wrong value: the evidence is the record's program, or the order of the calls.
        return
    failure = Failure(point, sample, judgement)
    with aid("shrinking") as allowed:
        if allowed:
            failure = shrink(trial, failure, record.probe)
    stage = failure.point.stage(trial.order)
    size = sum(array.size for array in stage.arguments)
    if size <= _MOST_SHOWN:
        values = "; ".join(
            f"{name} = {_shown(array)}" for name, array in zip(stage.argument_names, stage.arguments, strict=True)
        )
        layout = f" ({sample.layout} as above)" if sample.layout else ""
        record.message += f"\nSmallest failing input: {values}{layout}"
        if (there := failure.judgement.message.splitlines()[0]) != record.message.splitlines()[0]:
            record.message += f"\nThere, {there}"
    elif failure.point is not point:
        shapes = ", ".join(
            f"{name} {array.shape}" for name, array in zip(stage.argument_names, failure.sample.arrays, strict=False)
        )
        record.message += f"\nSmallest failing shapes: {shapes}."
    if size <= _MOST_WRITTEN:
        record.script = script(record, trial, failure)
    if not record.script:
        reason = (
            "its function can be neither written out nor imported" if size <= _MOST_WRITTEN else "no small input fails"
        )
        record.notes.append(f"there is no script for this failure, because {reason}")


def _shown(array: np.ndarray) -> str:
    return literal(array) if array.size else f"empty of shape {array.shape}"
