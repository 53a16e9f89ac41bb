"""The relative error that all elements of a result have in common. Rounding averages out, and a bias does not."""

from __future__ import annotations

import numpy as np

from optest.results.tolerance import POLICIES, Policy
from optest.truth.sizes import magnitudes, typical

# Fewer elements than this do not average their rounding out.
MANY = 64
# A few constants that are rounded to a half precision give all elements an error of a third of `rtol`. In wider
# dtypes the approximations of elementary functions may use all of it.
_SHARED, _SINGLE_BIAS = 3, POLICIES["float32"].rtol


def common_weights(values: np.ndarray, counted: np.ndarray) -> np.ndarray | None:
    """Weights that turn the errors of the counted elements into their common relative part."""
    sizes = magnitudes(values)
    size = typical(sizes[counted])
    if not size or np.count_nonzero(counted & (sizes > 0)) < MANY:
        return None
    scale = sizes + size
    relative = np.where(counted & (sizes > 0), values, 0) / scale
    return relative / scale / np.vdot(relative, relative).real


def bias_limit(policy: Policy, default: Policy) -> float | None:
    """None under an override, which is the user's word that errors of its size are expected, in any pattern."""
    if policy.rtol > default.rtol or policy.scale > default.scale:
        return None
    return max(policy.rtol / _SHARED, min(policy.rtol, _SINGLE_BIAS))
