"""Ordinary inputs in the place of a sample's own, to show what size each element of a result has as a rule."""

from __future__ import annotations

from functools import partial

import numpy as np

from optest import dtypes
from optest.samples.sampler import Sample, Sampler
from optest.samples.specs import Built, Example, Float, each_part


def stand_ins(sampler: Sampler, sample: Sample, number: int) -> list[np.ndarray]:
    """In double precision. Masks and indices stay, so what they keep apart stays apart."""
    rng, arrays = np.random.default_rng(number), []
    for slot, array, declared in zip(sampler.signature.slots, sample.arrays, sampler.base.arrays, strict=True):
        source = slot.source
        if not dtypes.is_floating(array) or not array.size:
            arrays.append(array)
        elif isinstance(source, Example) and array.shape != declared.shape:
            arrays.append(dtypes.widen(source.draw(rng, array.shape, dtypes.name_of(array))))
        elif isinstance(source, Float) and not isinstance(source, Example):
            arrays.append(each_part(partial(rng.uniform, *source.ordinary_range(), array.shape), dtypes.name_of(array)))
        elif isinstance(source, Built):
            arrays.append(dtypes.widen(np.asarray(source.function(rng, array.shape))).astype(dtypes.widen(array).dtype))
        else:
            arrays.append(_like(dtypes.widen(declared if isinstance(source, Example) else array), rng, number))
    return arrays


def _like(values: np.ndarray, rng: np.random.Generator, number: int) -> np.ndarray:
    """A value that is small by chance takes the size of its row and column. A small row stays small."""
    sizes = np.minimum(np.abs(values), 1.0)
    nearby = np.ones(values.shape)
    for axis in [axis for axis, length in enumerate(values.shape) if length > 1]:
        means = sizes.mean(axis, keepdims=True)
        nearby = np.minimum(nearby, np.where(means > 0, means, 1.0))
    # Later draws reach further down, to where a saturated function has its slope.
    drawn = np.maximum(np.abs(values), nearby) * (1 - rng.random(values.shape)) * 2.0 ** (1 - number // 2)
    if values.dtype.kind == "c":
        return np.asarray(drawn * np.exp(2j * np.pi * rng.random(values.shape)))
    least, most = values.min(), values.max()
    signs = rng.choice((-1.0, 1.0), values.shape) if least < 0 < most else -1.0 if least < 0 else 1.0
    return np.asarray(np.minimum(drawn, np.abs(values).max() or 1.0) * signs)
