"""An op that raises on a size or a layout may never have meant to support it. Say how a case declares that."""

from __future__ import annotations

from dataclasses import replace

from optest.explain.shrink import Again, Attempt
from optest.samples import probes
from optest.samples.case import Case
from optest.samples.specs import Size, Spec


def advice(failure: Attempt, probe: str, again: Again) -> str:
    """A further line for the message, or nothing."""
    case, sample = failure.point.case, failure.sample
    if sample.layout:
        return of_layouts(case)
    if not sample.varied:
        return ""
    size = _supported(failure, probe, again)
    places = failure.point.sampler.sizes.groups[sample.varied]
    position = next(at for at, _ in places if isinstance(case.signature.slots[at].source, Spec))
    slot = case.signature.slots[position]
    shape = tuple(size if (position, axis) in places else each for axis, each in enumerate(slot.source.shape))
    return f"\nIf the op is not meant to support this size, declare the shape of {slot.name} as {shape}."


def of_layouts(case: Case) -> str:
    others = [name for name in probes.FAMILIES if name not in ("layouts", "extremes")]
    how = 'skip_probes = {"layouts": "the op needs contiguous arguments"}'
    how = f"probes={others}".replace("'", '"') if case.examples else how
    return f"\nIf the op is not meant to support other layouts, say so with {how}."


def _supported(failure: Attempt, probe: str, again: Again) -> Size:
    """The mildest limit, by powers of two, under which the probe does not raise."""
    sampler, sample, group = failure.point.sampler, failure.sample, failure.sample.varied
    declared, tried = sampler.sizes.limits[group], sampler.sizes.size(sample.shapes, group)

    def runs(size: int) -> bool:
        other = sampler.resized(sampler.sizes.change(sample.shapes, {group: size}), "limits")
        attempt = again(replace(sample, arrays=other.arrays, outputs=other.outputs)) if other else None
        return attempt is not None and attempt.verdict.symptom != "error"

    powers = [2**exponent for exponent in range(declared.bit_length())]
    if probe in ("size_0", "size_1"):
        least = next((size for size in powers if tried < size < declared and runs(size)), int(declared))
        return Size(declared, least, declared.multiple)
    for multiple in powers:
        size = Size(declared, declared.min, multiple)
        if multiple > declared.multiple and not declared % multiple and tried % multiple and runs(size.nearest(tried)):
            return size
    return Size(declared, fixed=True)
