"""Probes of memory layout: the same values, in another order, with gaps, far apart, unaligned, or broadcast."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.backends.base import FarApart, Unaligned
from optest.backends.far_apart import axis_of
from optest.samples.sampler import GRADIENTS, Sample, Sampler
from optest.samples.specs import Float

_MOST_ALONE = 8
# Rows stay aligned to 16 bytes, as many kernels demand.
_PADDING = 16


def _in_layout(sample: Sample, layout: str) -> list[Sample]:
    """Every argument in the layout, and then each kind alone, for code that expects all layouts to match."""
    choices: tuple[str | int, ...] = ("all", "cotangents", *range(min(len(sample.arrays), 4)))
    return [replace(sample, layout=layout, layout_of=which, twin=sample) for which in choices]


def transposed(sampler: Sampler) -> list[Sample]:
    return _in_layout(sampler.ordinary, "transposed")


def strided(sampler: Sampler) -> list[Sample]:
    return _in_layout(sampler.ordinary, "strided")


def channels_last(sampler: Sampler) -> list[Sample]:
    return _in_layout(sampler.ordinary, "channels_last")


def unaligned(sampler: Sampler) -> list[Sample]:
    return _in_layout(sampler.ordinary, "unaligned")[:1]


def _one_at_a_time(sampler: Sampler, *layouts: str) -> list[Sample]:
    """The last stride stays 1, which is all that many wrappers ask before they pass a tensor on."""
    passed = [at for at, slot in enumerate(sampler.signature.slots) if slot.name not in sampler.parameters]
    sample, choices = sampler.ordinary, list[str | int]([*passed[:_MOST_ALONE], "cotangents"])
    return [
        replace(sample, layout=layout, layout_of=which, twin=sample, is_beyond=True)
        for layout in layouts
        for which in choices
    ]


def padded(sampler: Sampler) -> list[Sample]:
    """As a slice of the columns of a larger tensor, and as a slice of its rows."""
    return _one_at_a_time(sampler, "padded", "padded_matrices")


def swapped(sampler: Sampler) -> list[Sample]:
    """As heads and steps are in attention, and as a batch that comes second."""
    return _one_at_a_time(sampler, "swapped", "swapped_first")


def far_apart(sampler: Sampler) -> list[Sample]:
    return _one_at_a_time(sampler, "far_apart")


def broadcast(sampler: Sampler) -> list[Sample]:
    """Inputs that repeat along their first axis, and then cotangents that do, as the gradient of a sum does."""
    ordinary = sampler.ordinary
    changes = {
        position: repeat_first(_coarse(ordinary.arrays[position], spec))
        for position, spec in sampler.floats(lambda spec: not (spec.distinct or getattr(spec, "is_masked", False)))
        if ordinary.arrays[position].size > 1
    }
    samples = [replace(sample, layout="broadcast") for sample in sampler.replacing(changes)]
    return [
        *samples,
        replace(ordinary, cotangents="broadcast", layout="broadcast", layout_of="cotangents", orders=GRADIENTS),
    ]


def _coarse(array: np.ndarray, spec: Float) -> np.ndarray:
    """Short mantissas, because a long sum of equal terms rounds the same way at every step."""
    dtype = dtypes.name_of(array)
    if dtype != "float32":
        return array
    mantissa, exponent = np.frexp(dtypes.widen(array))
    return spec.fit(np.ldexp(np.round(mantissa * 16) / 16, exponent), dtype)


def repeat_first(array: np.ndarray) -> np.ndarray:
    axis = _first_long_axis(array)
    return array if axis is None else np.repeat(array.take([0], axis), array.shape[axis], axis)


def arrange(arrays: Sequence[np.ndarray], layout: str, positions: Sequence[int]) -> list[np.ndarray] | None:
    """The arrays with those at some positions in a layout, or None if that changes no strides."""
    arranged = list(arrays)
    for position in positions:
        arranged[position] = _arrange(arrays[position], layout)
        arranged[position].flags.writeable = False
    return None if all(x.flags.c_contiguous and not isinstance(x, Unaligned | FarApart) for x in arranged) else arranged


def _arrange(array: np.ndarray, layout: str) -> np.ndarray:
    axis = _first_long_axis(array)
    if axis is None:
        return array
    if layout == "transposed":
        return np.asfortranarray(array)
    if layout == "channels_last":
        return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array
    if layout == "unaligned":
        return array.view(Unaligned)
    if layout == "far_apart":
        return array if axis_of(array.shape) is None else array.view(FarApart)
    if layout in ("swapped", "swapped_first"):
        least, pair = (3, (-3, -2)) if layout == "swapped" else (4, (0, 1))
        return array.swapaxes(*pair).copy().swapaxes(*pair) if array.ndim >= least else array
    if layout in ("padded", "padded_matrices"):
        least, padding = (2, [(0, 0), (0, _PADDING)]) if layout == "padded" else (3, [(0, 1), (0, 0)])
        larger = np.pad(array, [(0, 0)] * (array.ndim - 2) + padding) if array.ndim >= least else array
        return larger[tuple(map(slice, array.shape))]
    if layout == "strided":
        spaced = np.zeros((*array.shape[:-1], 2 * array.shape[-1]), array.dtype)[..., ::2]
        spaced[...] = array
        return spaced
    repeated = np.broadcast_to(array.take([0], axis), array.shape)
    return repeated if np.array_equal(repeated, array) else array


def _first_long_axis(array: np.ndarray) -> int | None:
    return next((axis for axis, size in enumerate(array.shape) if size > 1), None) if array.size else None
