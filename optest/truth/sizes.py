"""How large an array is, in ways that a few odd elements do not sway."""

from __future__ import annotations

import math

import numpy as np

from optest.truth.numeric.surface import thin

# Elements below this share of their array's largest, or of 1, are not what its ordinary size is taken from.
_SIGNIFICANT = 1e-3


def magnitudes(array: np.ndarray) -> np.ndarray:
    """Absolute values as a flat vector, with 0 for what is not finite."""
    sizes = np.abs(array if array.dtype.kind in "fc" else array * 1.0).ravel()
    return sizes if math.isfinite(sizes.sum()) else np.where(np.isfinite(sizes), sizes, 0.0)


def typical(sizes: np.ndarray) -> float:
    """The median of the magnitudes that are not negligible, or 0."""
    least = _SIGNIFICANT * min(1.0, float(sizes.max(initial=0.0)))
    some = thin(sizes)
    some = some[some > least]
    return _ranked(some if some.size else sizes[sizes > least], 1 / 2)


def overall(sizes: np.ndarray) -> float:
    """The size of a whole array, for a tolerance that a user gives: its largest up to 1, then its upper quartile."""
    peak = float(sizes.max(initial=0.0))
    return (peak or 1.0) if peak <= 1 else max(1.0, upper_quartile(sizes[sizes > 0]))


def upper_quartile(values: np.ndarray) -> float:
    return _ranked(thin(values), 3 / 4)


def _ranked(values: np.ndarray, share: float) -> float:
    rank = int(share * values.size)
    return float(np.partition(values, rank)[rank]) if values.size else 0.0
