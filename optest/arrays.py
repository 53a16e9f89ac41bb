"""Arithmetic that the error model and the judge share, written against the array API so that it runs on any device.

Every array here is in double precision where it is floating.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat
import numpy as np

from optest import dtypes

# An array of any library that follows the array API standard.
Array = Any
# Arrays on the host.
Arrays = Sequence[np.ndarray]
Function = Callable[[Arrays], Arrays]

# A typical magnitude is taken from about this many elements.
_ENOUGH = 4096
# Elements below this share of their array's largest, or of 1, are left out of its typical magnitude.
_SIGNIFICANT = 1e-3

_namespaces: dict[type, Any] = {}


def namespace(array: Array) -> Any:
    if (kind := type(array)) not in _namespaces:
        _namespaces[kind] = array_api_compat.array_namespace(array)
    return _namespaces[kind]


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else np.from_dlpack(array)


def count(array: Array) -> int:
    return math.prod(array.shape)


def flat(array: Array) -> Array:
    return array if array.ndim == 1 else namespace(array).reshape(array, (-1,))


def is_floating(array: Array) -> bool:
    xp = namespace(array)
    return bool(array.dtype == xp.float64 or array.dtype == xp.complex128)


def real(array: Array) -> Array:
    xp = namespace(array)
    return xp.real(array) if array.dtype == xp.complex128 else array


def inner(one: Array, other: Array) -> float:
    """The real inner product of two vectors."""
    xp = namespace(one)
    return float(real(xp.conj(one) @ other if one.dtype == xp.complex128 else one @ other))


def zeroed(array: Array, mask: Array) -> Array:
    xp = namespace(array)
    return xp.where(mask, xp.zeros_like(array), array)


def finite_or_zero(array: Array) -> Array:
    xp = namespace(array)
    return array if xp.isfinite(xp.sum(array)) else zeroed(array, ~xp.isfinite(array))


def magnitudes(array: Array) -> Array:
    """Absolute values as a flat vector, with 0 for what is not finite."""
    xp = namespace(array)
    return finite_or_zero(xp.abs(flat(array) if is_floating(array) else xp.astype(flat(array), xp.float64)))


def at_least(vector: Array, least: float) -> Array:
    xp = namespace(vector)
    return xp.maximum(vector, xp.asarray(least, dtype=vector.dtype, device=array_api_compat.device(vector)))


def at_most(vector: Array, most: float) -> Array:
    xp = namespace(vector)
    return xp.minimum(vector, xp.asarray(most, dtype=vector.dtype, device=array_api_compat.device(vector)))


def times(mask: Array, number: float) -> Array:
    """The number where the mask is set, and 0 elsewhere."""
    xp = namespace(mask)
    return xp.astype(mask, xp.float64) * number


def largest(vector: Array) -> float:
    return float(namespace(vector).max(vector)) if vector.shape[0] else 0.0


def norm(vector: Array) -> float:
    """The 2-norm, also where the squares overflow or underflow."""
    squares = inner(vector, vector)
    if 1e-280 < squares < 1e280:
        return math.sqrt(squares)
    peak = largest(namespace(vector).abs(vector))
    return peak * math.sqrt(inner(vector / peak, vector / peak)) if 0 < peak < math.inf else peak


def thin(vector: Array, about: int = _ENOUGH) -> Array:
    """About so many evenly spread elements. The odd step keeps them out of a single column."""
    return vector if vector.shape[0] <= 2 * about else vector[:: vector.shape[0] // about | 1]


def quantile(vector: Array, share: float) -> float:
    some = thin(vector)
    return float(namespace(some).sort(some, stable=False)[int(share * some.shape[0])]) if some.shape[0] else 0.0


def typical(sizes: Array) -> float:
    """The median of the magnitudes that are not negligible, or 0."""
    least = _SIGNIFICANT * min(1.0, largest(sizes))
    some = thin(sizes)
    some = some[some > least]
    return quantile(some if some.shape[0] else sizes[sizes > least], 1 / 2)


def overall(sizes: Array) -> float:
    """The size of a whole array, for a tolerance that a user gives: its largest up to 1, then its upper quartile."""
    peak = largest(sizes)
    return (peak or 1.0) if peak <= 1 else max(1.0, quantile(sizes[sizes > 0], 3 / 4))


def ulp(sizes: Array, dtype: str) -> Array:
    """The distance between neighbouring numbers of a dtype, at these magnitudes."""
    held = dtypes.limits(dtype)
    # The leading power of two, in three operations: Rump's "unit in the first place". It is scaled to stay in range.
    scaled = at_least(sizes, held.smallest_normal) * (1 + 2.0**-52)
    return (scaled - scaled * (1 - 2.0**-53)) * (held.eps * 2.0**52)


def rounded(values: Array, dtype: str) -> Array:
    """The nearest numbers of a dtype, whose range is ignored."""
    xp = namespace(values)
    if values.dtype == xp.complex128:
        parts = (xp.astype(rounded(part, dtype), xp.complex128) for part in (xp.real(values), xp.imag(values)))
        return next(parts) + 1j * next(parts)
    step = ulp(xp.abs(values), dtype)
    return values if dtypes.real_part(dtype) == "float64" else xp.round(values / step) * step
