"""Arrays as source that reads back as the same values, dtype and strides."""

from __future__ import annotations

import numpy as np

from optest import dtypes
from optest.backends.base import FarApart, Unaligned, copy_with_strides


def array_source(array: np.ndarray) -> str:
    name = dtypes.name_of(array)
    dtype = f"ml_dtypes.{name}" if name in dtypes.BORROWED else repr(name)
    if not array.size:
        return f"np.zeros({array.shape}, {dtype})"
    if isinstance(array, Unaligned | FarApart):
        return f"np.array({literal(np.asarray(array))}, {dtype}).view({type(array).__name__})"
    if array.flags.c_contiguous:
        return f"np.array({literal(array)}, {dtype})"
    if 0 in array.strides:
        once = array[tuple(slice(None) if step else slice(1) for step in array.strides)]
        return f"np.broadcast_to(np.array({literal(once)}, {dtype}), {array.shape})"
    # A kernel may look at the stride of a size of 1 too, which numpy's flags ignore.
    if array.T.copy().T.strides == array.strides:
        return f"np.array({literal(array.T)}, {dtype}).T"
    order = np.argsort(array.strides, kind="stable")[::-1].tolist()
    if array.transpose(order).copy().strides == array.transpose(order).strides:
        return f"np.array({literal(array.transpose(order))}, {dtype}).transpose({np.argsort(order).tolist()})"
    if array.strides[-1] == 2 * array.itemsize:
        spaced = np.zeros((*array.shape[:-1], 2 * array.shape[-1]), array.dtype)
        spaced[..., ::2] = array
        return f"np.array({literal(spaced)}, {dtype})[..., ::2]"
    memory = np.asarray(copy_with_strides(array).base).view(array.dtype)
    return f"np.lib.stride_tricks.as_strided(np.array({literal(memory)}, {dtype}), {array.shape}, {array.strides})"


def literal(array: np.ndarray, digits: int | None = None) -> str:
    """Nested lists of the shortest numbers that read back as the same values, or of rounded ones."""
    if array.ndim:
        return f"[{', '.join(literal(row, digits) for row in array)}]"
    value = array.item()
    if isinstance(value, complex):
        real, imag = (literal(np.asarray(part), digits) for part in (array.real, array.imag))
        return (
            f"complex({real}, {imag})"
            if "np." in real + imag
            else f"{real}{'' if imag.startswith('-') else '+'}{imag}j"
        )
    if not isinstance(value, float):
        return repr(value)
    if not np.isfinite(value):
        return "np.nan" if np.isnan(value) else "np.inf" if value > 0 else "-np.inf"
    texts = (f"{value:.{length}g}" for length in range(digits or 1, 18))
    shortest = next(text for text in texts if digits or array.dtype.type(float(text)) == array)
    return repr(float(shortest))
