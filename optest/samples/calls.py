"""Probes of the circumstances of a call: what went before it, what surrounds it, and what its memory holds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.backends.base import AUTOCAST, CHECKPOINTED
from optest.backends.conditions import Conditions
from optest.backends.guards import HIGH, LOW, Poison
from optest.samples import integers, rows
from optest.samples.sampler import FIRST_ORDER, Sample, Sampler
from optest.samples.specs import Exact

# A race that shows in one run of four is missed once in a hundred checks.
_REPEATS = 16
# More than a harness makes to time a kernel.
_CALLS_BEFORE = 128


def poisoned(sampler: Sampler) -> list[Sample]:
    """Every run has NaN in its guards. Here they hold numbers, which must give the same result."""
    return [
        replace(sample, twin=sample, conditions=Conditions(Poison(kind)))
        for sample in usual_and_ragged(sampler)
        for kind in (HIGH, LOW)
    ]


def usual_and_ragged(sampler: Sampler) -> list[Sample]:
    return sampler.once("ragged", lambda: [sampler.ordinary, *sampler.quietly(lambda: rows.ragged_rows(sampler))[:1]])


def updated_in_place(sampler: Sampler) -> list[Sample]:
    return [replace(sampler.ordinary, twin=sampler.ordinary, is_updated=True, is_beyond=True)]


def earlier(sampler: Sampler, sample: Sample) -> Sample | None:
    """Other values for the tensors of a sample to have held before."""

    def find() -> Sample | None:
        if not (drawn := sampler.resized(sample.shapes, "other")):
            return None
        found = (sampler.accept(integers.other_values(sampler, drawn.arrays)), drawn)
        return next((x for x in found if x and [y.shape for y in x.outputs] == [y.shape for y in sample.outputs]), None)

    return sampler.quietly(find)


def used_buffers(sampler: Sampler) -> list[Sample]:
    """The state that the reference leaves after one call; then other numbers for buffers of zeros or ones."""
    usual, slots, rng = sampler.ordinary, sampler.signature.slots, sampler.rng("used_buffers")
    state = [at for at in sampler.written_to if at < len(slots) and slots[at].name in sampler.parameters]
    state = [at for at in state if isinstance(slots[at].source, Exact | np.ndarray)]
    after = dict(zip(reversed(sampler.written), reversed((sampler.other or usual).outputs), strict=False))
    used = {at: after[at].astype(usual.arrays[at].dtype) for at in state if at in after}
    moved = {
        at: dtypes.round_to(dtypes.widen(x) + rng.uniform(0.25, 0.75, x.shape), dtypes.name_of(x))
        for at in state
        if is_fresh(x := usual.arrays[at])
    }
    return [replace(sample, is_beyond=True) for changes in (used, moved) for sample in sampler.replacing(changes)]


def is_fresh(buffer: np.ndarray, least_size: int = 2) -> bool:
    return dtypes.is_floating(buffer) and buffer.size >= least_size and bool((buffer == 0).all() or (buffer == 1).all())


def late_call(sampler: Sampler) -> list[Sample]:
    """New values, since a result that is stored after the first calls would be right for the old ones."""
    return [replace(sampler.other or sampler.ordinary, calls_before=_CALLS_BEFORE)]


def checkpointed(sampler: Sampler) -> list[Sample]:
    """An op that writes to an argument would do so twice."""
    sample = replace(sampler.ordinary, twin=sampler.ordinary, path=CHECKPOINTED, orders=FIRST_ORDER, is_beyond=True)
    return [] if sampler.written_to else [sample]


def autocast(sampler: Sampler) -> list[Sample]:
    is_single = any(dtypes.name_of(array) == "float32" for array in sampler.ordinary.arrays)
    return [replace(sampler.ordinary, twin=sampler.ordinary, path=AUTOCAST, is_beyond=True)] * is_single


def every_config(sampler: Sampler) -> list[Sample]:
    """The engine repeats these for each config, once it has seen which autotuners the op reaches."""
    return [sampler.base, *usual_and_ragged(sampler)[1:]]


def first_call(sampler: Sampler) -> list[Sample]:
    return [replace(sampler.ordinary, twin=sampler.ordinary, conditions=Conditions(untuned=True))]


def side_stream(sampler: Sampler) -> list[Sample]:
    return [replace(sampler.ordinary, twin=sampler.ordinary, conditions=Conditions(side_stream=True), is_beyond=True)]


def races(sampler: Sampler) -> list[Sample]:
    """At the given sizes, where most threads compete."""
    return [replace(sampler.base, twin=sampler.base)] * _REPEATS
