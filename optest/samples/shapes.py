"""Probes of sizes, and the other sizes at which a program with unknown ones is run."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from optest import dtypes
from optest.samples.sampler import Sample, Sampler
from optest.samples.signature import Shapes, element_count
from optest.samples.sizes import Pattern, Place, with_sizes

# One more than a multiple of every usual block size; the later ones are for inputs that would grow too large.
_PAST_BLOCK = (257, 129, 33)
# A multiple of them, and the first beyond the 1,024 threads of a GPU block.
_WHOLE_BLOCKS = (1280, 256)
_MOST_ELEMENTS = 2**16


def size_1(sampler: Sampler) -> list[Sample]:
    return _shrunk_to(sampler, 1)


def size_0(sampler: Sampler) -> list[Sample]:
    return _shrunk_to(sampler, 0)


def _shrunk_to(sampler: Sampler, size: int) -> list[Sample]:
    """Each size in turn. In place of 1 the least that is supported is tried."""
    shapes, sizes = sampler.ordinary.shapes, sampler.sizes
    groups = [group for group in sizes.groups if size or not sizes.nearest(group, 0)]
    resized = [(group, sizes.change(shapes, {group: size})) for group in groups]
    if sizes.groups and not groups:
        sampler.rejections.append("every size is declared to be 1 at least")
    return [
        replace(sample, varied=group)
        for group, smaller in resized
        if smaller != shapes
        and (sample := away_from_zero(sampler, sampler.resized(smaller, "smaller")))
        and shrinks_evenly(sampler, group, sample)
    ]


def away_from_zero(sampler: Sampler, sample: Sample | None) -> Sample | None:
    """A lone value near zero is a tiny norm or variance, which is another probe's subject."""
    if sample is None or sampler.dtype not in dtypes.REAL:
        return sample
    arrays = list(sample.arrays)
    for position, spec in sampler.floats(
        lambda spec: spec.bounds[0] <= -1 and spec.bounds[1] >= 1 and not spec.distinct
    ):
        if arrays[position] is sampler.ordinary.arrays[position]:
            continue
        values = dtypes.widen(arrays[position])
        moved = np.where(np.abs(values) < 0.25, values + np.copysign(0.5, values), values)
        arrays[position] = spec.fit(moved, dtypes.name_of(arrays[position]))
    return sampler.accept(arrays)


def shrinks_evenly(sampler: Sampler, group: str, smaller: Sample) -> bool:
    """Whether only those output sizes shrank that also grow with the group.

    numpy quietly cuts a slice short where a framework rightly refuses, as for the top 3 of a single element.
    """
    ordinary = sampler.ordinary
    if group not in sampler.grown:
        grown = sampler.sizes.change(ordinary.shapes, {group: 2 * sampler.sizes.size(ordinary.shapes, group)})
        sample = sampler.resized(grown, "grown")
        sampler.grown[group] = [output.shape for output in sample.outputs] if sample else None
    larger = sampler.grown[group]
    if not larger or not len(larger) == len(ordinary.outputs) == len(smaller.outputs):
        return True
    return all(
        small == usual or large != usual
        for below, output, above in zip(smaller.outputs, ordinary.outputs, larger, strict=True)
        if below.ndim == output.ndim == len(above)
        for small, usual, large in zip(below.shape, output.shape, above, strict=True)
    )


def past_block(sampler: Sampler) -> list[Sample]:
    found = []
    for group in sampler.sizes.groups:
        if sample := _grown(sampler, group, _PAST_BLOCK):
            found += [sample, *(_telling_tails(sampler, sample) if group == innermost(sampler) else ())]
    return found


def whole_blocks(sampler: Sampler) -> list[Sample]:
    group = innermost(sampler)
    sample = group and _grown(sampler, group, _WHOLE_BLOCKS, _MOST_ELEMENTS // 4)
    return [sample] if sample else []


def longer(sampler: Sampler, size: int) -> Sample | None:
    """Ordinary values, with the innermost size at this if it may change."""
    group = innermost(sampler)
    return _grown(sampler, group, (size,)) if group else None


def innermost(sampler: Sampler) -> str | None:
    """The group of the first input's last size that can change: where kernels work in vectors and blocks."""
    groups = sampler.sizes.groups
    return min(groups, key=lambda group: min((position, -axis) for position, axis in groups[group]), default=None)


def _grown(sampler: Sampler, group: str, choices: tuple[int, ...], most: int = 2 * _MOST_ELEMENTS) -> Sample | None:
    sizes = sampler.sizes
    for size in choices:
        larger = sizes.reduced(sizes.change(sampler.ordinary.shapes, {group: size}), _MOST_ELEMENTS // 8, keep=group)
        if element_count([*larger, *(output.shape for output in sampler.ordinary.outputs)]) <= most:
            sample = sampler.resized(larger, "larger")
            if sample and sum(output.size for output in sample.outputs) <= most:
                return replace(sample, varied=group)
    return None


def _telling_tails(sampler: Sampler, sample: Sample) -> list[Sample]:
    """Samples in which a last block that is dropped, or padded with zeros, cannot go unnoticed."""
    found = []
    signed = sampler.floats(lambda spec: spec.bounds[0] == -spec.bounds[1] and not spec.distinct)
    for change in (np.abs, lambda values: -np.abs(values), _faint_but_the_last) if sampler.dtype in dtypes.REAL else ():
        arrays = list(sample.arrays)
        for position, spec in signed:
            arrays[position] = spec.fit(change(dtypes.widen(arrays[position])), dtypes.name_of(arrays[position]))
        if signed and (accepted := sampler.accept(arrays)):
            found.append(replace(accepted, orders=(0, int(change is _faint_but_the_last))))
    return found


def _faint_but_the_last(values: np.ndarray) -> np.ndarray:
    faint = np.array(values / 16)
    if faint.ndim:
        faint[..., -1:] = np.abs(values).max()
    return faint


@dataclass(frozen=True)
class Resizing:
    """Samples at other sizes for one variant of `dynamic_shapes`."""

    samples: list[Sample]
    # The group of each unknown size, and the groups that no sample could change.
    groups: dict[Place, str]
    pinned: frozenset[str]


def resizing(sampler: Sampler, pattern: Pattern) -> Resizing:
    declared, labels = sampler.signature.shapes, sampler.sizes.labels
    groups = {
        (position, axis): size or labels[position, axis]
        for position, shape in enumerate(pattern)
        for axis, size in enumerate(shape)
        if not isinstance(size, int)
    }
    sizes = {group: declared[position][axis] for (position, axis), group in groups.items()}
    limits = {group: sampler.sizes.limits[labels[place]] for place, group in groups.items()}
    large = element_count(declared) > _MOST_ELEMENTS
    samples: list[Sample] = []
    changed: set[str] = set()

    def attempt(new: dict[str, int]) -> bool:
        new = {group: limits[group].nearest(size) for group, size in new.items() if not limits[group].fixed}
        shapes: Shapes = with_sizes(declared, {place: new[group] for place, group in groups.items() if group in new})
        sample = sampler.resized(shapes, "dynamic") if shapes != declared else None
        if sample and all(
            shrinks_evenly(sampler, group, sample)
            for group in new
            if new[group] < sizes[group] and group in sampler.sizes.groups and not large
        ):
            samples.append(sample)
            changed.update(group for group in new if new[group] != sizes[group])
            return True
        return False

    def choices(size: int, offset: int) -> tuple[int, ...]:
        """An odd step that no other group takes, and then multiples, for sizes that must divide evenly."""
        if large and size >= 16:
            return size // 8 + 1 + offset, size // 4, size // 2
        return size + 1 + 2 * offset, 2 * size, 3 * size

    for choice in range(3):
        if len(samples) < 2:
            attempt({group: choices(size, offset)[choice] for offset, (group, size) in enumerate(sizes.items())})
    for group, size in sizes.items():
        if group not in changed:
            any(attempt({group: other}) for other in choices(size, 0))
    return Resizing(samples, groups, frozenset(sizes) - changed)
