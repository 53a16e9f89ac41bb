"""Probes of index patterns: repeats, near and far, and indices counted from the end."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from optest.samples.sampler import Sample, Sampler
from optest.samples.specs import Index


def _repeating(
    sampler: Sampler, purpose: str, source: Callable[[np.ndarray], np.ndarray], shortest: int
) -> list[Sample]:
    """Make the entries along each index's own axis copy those at `source(their places)`."""
    rng, arrays, changes = sampler.rng(purpose), sampler.ordinary.arrays, {}
    for position, slot in enumerate(sampler.signature.slots):
        spec = slot.source
        if isinstance(spec, Index) and not spec.unique:
            target = arrays[sampler.signature.target(spec)].shape
            positions = spec.positions(rng, arrays[position].shape, target)
            along_axis = not spec.holds_coordinates and positions.ndim == len(target)
            lines = np.moveaxis(positions, spec.axis, -1) if along_axis else positions.reshape(-1)
            if lines.size and lines.shape[-1] >= shortest:
                room = int(np.prod([target[axis] for axis in spec.axes]))
                # Consecutive entries differ, so that every repeat is one that was asked for.
                lines[...] = ((lines[..., :1] + np.arange(lines.shape[-1])) % room)[
                    ..., source(np.arange(lines.shape[-1]))
                ]
                changes[position] = spec.spell(rng, positions, target)
    return sampler.replacing(changes)


def adjacent_repeats(sampler: Sampler) -> list[Sample]:
    return _repeating(sampler, "adjacent_repeats", lambda places: places // 2, shortest=2)


def distant_repeats(sampler: Sampler) -> list[Sample]:
    return _repeating(sampler, "distant_repeats", lambda places: places % max(2, len(places) // 2), shortest=3)


def same_index(sampler: Sampler) -> list[Sample]:
    return _repeating(sampler, "same_index", np.zeros_like, shortest=2)


def all_ignored(sampler: Sampler) -> list[Sample]:
    """As in a batch that is all padding."""
    pairs = enumerate(zip(sampler.signature.slots, sampler.ordinary.arrays, strict=True))
    return sampler.replacing(
        {
            position: np.full_like(array, slot.source.ignore)
            for position, (slot, array) in pairs
            if isinstance(slot.source, Index) and slot.source.ignore is not None
        }
    )


def negative_index(sampler: Sampler) -> list[Sample]:
    rng, arrays, changes = sampler.rng("negative_index"), sampler.ordinary.arrays, {}
    for position, slot in enumerate(sampler.signature.slots):
        spec = slot.source
        if isinstance(spec, Index) and spec.negative and arrays[position].size:
            target = arrays[sampler.signature.target(spec)].shape
            positions = spec.positions(rng, arrays[position].shape, target)
            if not spec.unique:
                # The two ends, -size and -1, are where a wrap-around goes wrong.
                positions.flat[0], positions.flat[-1] = 0, np.prod([target[axis] for axis in spec.axes]) - 1
            changes[position] = spec.spell(rng, positions, target, negative=1.0)
    return sampler.replacing(changes)
