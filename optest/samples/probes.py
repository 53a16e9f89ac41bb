"""Edge probes: the inputs that a plain random sample lacks, made from the specs that a case already has."""

from __future__ import annotations

from collections.abc import Callable

from optest.samples import indices, layouts, shapes, values
from optest.samples.sampler import Sample, Sampler


def _ordinary(sampler: Sampler) -> list[Sample]:
    return [sampler.ordinary]


FAMILIES: dict[str, tuple[Callable[[Sampler], list[Sample]], ...]] = {
    "values": (
        values.one_zero,
        values.zeros,
        values.zero_row,
        values.ties,
        values.ties_across,
        values.round_numbers,
        values.bounds,
        values.wide_range,
        values.large,
        values.offset,
        values.tiny,
        values.zero_cotangent,
    ),
    "indices": (indices.adjacent_repeats, indices.distant_repeats, indices.same_index, indices.negative_index),
    "shapes": (shapes.size_1, shapes.size_0, shapes.past_block, shapes.whole_blocks),
    "layouts": (layouts.transposed, layouts.strided, layouts.broadcast),
}

PROBES: dict[str, Callable[[Sampler], list[Sample]]] = {
    "base": lambda sampler: [sampler.base],
    # These come first, because an op that keeps state would otherwise seem to fail on some special value.
    "unchanged": _ordinary,
    "repeatable": _ordinary,
    **{probe.__name__: probe for family in FAMILIES.values() for probe in family},
}

NAMES = tuple(PROBES)

# The probes that a name in `skip_probes` stands for.
GROUPS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in NAMES[1:]},
    **{family: tuple(probe.__name__ for probe in probes) for family, probes in FAMILIES.items()},
    "all": NAMES[1:],
}
