"""Edge probes: the inputs that a plain random sample lacks, made from the specs that a case already has."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from optest.errors import CaseError, suggest
from optest.samples import calls, extremes, indices, integers, layouts, ranges, rows, shapes, training, values
from optest.samples.sampler import Sample, Sampler
from optest.samples.specs import Float, Index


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
        values.identity,
        values.bounds,
        values.wide_range,
        values.large,
        values.offset,
        values.tiny,
        values.zero_cotangent,
    ),
    "range": (values.small, ranges.other_signs, ranges.range_ends, ranges.past_range),
    "integers": (
        integers.repeats,
        integers.one_value,
        integers.empty_segment,
        integers.unused_rows,
        integers.mask_rows,
    ),
    "indices": (
        indices.adjacent_repeats,
        indices.distant_repeats,
        indices.same_index,
        indices.negative_index,
        indices.all_ignored,
    ),
    "shapes": (shapes.size_1, shapes.size_0, shapes.past_block, shapes.whole_blocks),
    "rows": (rows.one_row, rows.ragged_rows, rows.many_rows, values.full_size),
    "memory": (calls.poisoned,),
    "layouts": (
        layouts.transposed,
        layouts.channels_last,
        layouts.strided,
        layouts.unaligned,
        layouts.broadcast,
        layouts.padded,
        layouts.swapped,
        layouts.far_apart,
    ),
    "training": (
        training.frozen_inputs,
        training.same_tensor,
        training.unused_output,
        training.second_backward,
        training.one_sign,
    ),
    "calls": (calls.updated_in_place, calls.used_buffers, calls.checkpointed, calls.autocast),
    "tuning": (calls.every_config, calls.first_call),
    "accelerators": (calls.side_stream, calls.races),
    "extremes": (
        extremes.nan,
        extremes.infinities,
        extremes.signed_zeros,
        extremes.subnormals,
        extremes.near_maximum,
        extremes.near_root,
        extremes.near_overflow,
    ),
}

PROBES: dict[str, Callable[[Sampler], list[Sample]]] = {
    "base": training.declared,
    # These come first, because an op that keeps state would otherwise seem to fail on some special value.
    "unchanged": _ordinary,
    "repeatable": _ordinary,
    # The engine has steps of their own for these.
    "registration": _ordinary,
    "errors": _ordinary,
    **{probe.__name__: probe for family in FAMILIES.values() for probe in family},
    "late_call": calls.late_call,
}

NAMES = tuple(PROBES)

# The probes that a name in `skip_probes` stands for.
GROUPS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in NAMES[1:]},
    **{family: tuple(probe.__name__ for probe in probes) for family, probes in FAMILIES.items()},
    "all": NAMES[1:],
}

# Not every kernel promises these.
OFF_BY_DEFAULT = (*GROUPS["extremes"], "late_call")


# These look for what hand-written kernels get wrong, and so run on the kernel route alone, up to order 1.
OF_KERNELS = frozenset(
    {"padded", "swapped", "far_apart", "late_call"}.union(
        *(GROUPS[name] for name in ("memory", "range", "integers", "rows", "calls", "tuning", "accelerators"))
    )
)

# A case that turns one of these off has said that the others cannot hold either.
_RULES_OUT = {
    "strided": ("padded", "far_apart"),
    "transposed": ("swapped",),
    "size_1": ("one_row",),
    "past_block": ("ragged_rows", "many_rows"),
    "whole_blocks": ("many_rows",),
    "tiny": ("small",),
    "zeros": ("range_ends", "full_size"),
    "zero_row": ("range_ends", "mask_rows"),
    "large": ("past_range", "full_size"),
    "unchanged": ("checkpointed",),
    "repeatable": ("updated_in_place", "checkpointed", "races"),
}


def ruled_out(skipped: Collection[str]) -> set[str]:
    return {probe for name in skipped for probe in _RULES_OUT.get(name, ())}.difference(skipped)


def named(names: Collection[object], where: str) -> list[str]:
    """The probes that some names of probes and families stand for."""
    groups = {"base": ("base",), **GROUPS}
    for name in names:
        if not isinstance(name, str) or name not in groups:
            raise CaseError(f"{where} names the unknown probe {name!r}; {suggest(name, groups)}")
    return [probe for name in names for probe in groups[str(name)]]


@dataclass(frozen=True)
class Probe:
    """The samples that a probe made, and why it made no more."""

    samples: list[Sample]
    rejections: tuple[str, ...]


def make(sampler: Sampler, name: str) -> Probe:
    # What all probes start from is made first, so that its rejection is not held against this one.
    _ = name == "base" or sampler.ordinary
    sampler.rejections.clear()
    samples = PROBES[name](sampler)
    return Probe(samples, tuple(dict.fromkeys(sampler.rejections)))


def needless(sampler: Sampler) -> dict[str, str]:
    """The probes and families for which the declaration has nothing to vary, with the reasons."""
    sources = [slot.source for slot in sampler.signature.slots]
    floats = [source for source in sources if isinstance(source, Float)]
    lacking = {
        "values": (not floats, "no input is drawn"),
        "bounds": (bool(floats) and all(x.low is None and x.high is None for x in floats), "no input has bounds"),
        "indices": (not any(isinstance(source, Index) for source in sources), "no input is an Index"),
        "shapes": (not sampler.sizes.groups, "no size may change"),
    }
    return {name: reason for name, (lacks, reason) in lacking.items() if lacks}
