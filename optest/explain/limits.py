"""An op that fails a probe may never have been meant for such inputs. Say how a case declares that."""

from __future__ import annotations

from dataclasses import replace

from optest.explain.shrink import Again, Attempt
from optest.samples import probes
from optest.samples.specs import Size, Spec

_AS_A_WHOLE = ("layouts", "rows", "range", "integers")
_ALONE = ("far_apart", "unaligned", "many_rows", "full_size", "small", "range_ends", "unused_rows")
_IN_ANOTHER_CHECKER = "\nIn the test's own call, give that rtol as its rtol, or that scale as its atol."


def declaration(failure: Attempt, probe: str) -> str:
    """A further line for the message, with the shortest declaration that rules the probe's inputs out."""
    case, sample = failure.point.case, failure.sample
    advice = _IN_ANOTHER_CHECKER * (case.is_adopted and "Tolerance(" in failure.verdict.message)
    if probe in ("base", "unchanged") or case.must_accept:
        return advice
    # An op that ignores one kind of stride, or of size, ignores the others too.
    name = next((family for family in _AS_A_WHOLE if probe in probes.GROUPS[family] and probe not in _ALONE), probe)
    skip = f'skip_probes{"=" if case.examples else " = "}{{"{name}": "the reason"}}'
    usual = failure.point.sampler.ordinary.arrays
    changed = [
        slot.name
        for slot, *pair in zip(case.signature.slots, usual, sample.arrays, strict=True)
        if pair[0] is not pair[1]
    ]
    if case.is_adopted:
        skip = f"@pytest.mark.optest({skip})"
    elif case.examples and sample.is_beyond and len(changed) == 1 and changed[0] not in case.parameters:
        skip = f"{skip}, or pass optest.Keep({changed[0]}) to have it left as it is"
    fix = "\nAn autograd Function follows autocast through torch.amp.custom_fwd and custom_bwd."
    return (
        advice
        + fix * (probe == "autocast" and bool(case.grad_order))
        + f"\nIf the op is not meant to support this, say so with {skip}."
    )


def of_size(failure: Attempt, probe: str, again: Again) -> str:
    """The same for an op that raises on a size of a spec, or nothing."""
    case, sample = failure.point.case, failure.sample
    if not sample.varied:
        return ""
    size = _supported(failure, probe, again)
    places = failure.point.sampler.sizes.groups[sample.varied]
    position = next(at for at, _ in places if isinstance(case.signature.slots[at].source, Spec))
    slot = case.signature.slots[position]
    shape = tuple(size if (position, axis) in places else each for axis, each in enumerate(slot.source.shape))
    return f"\nIf the op is not meant to support this size, declare the shape of {slot.name} as {shape}."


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
