"""A reference's own error, where that is more than float64's rounding of its results."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, magnitudes, quantile
from optest.errors import tried
from optest.judge.expected import INEXACT, Expected
from optest.results.tolerance import POLICIES
from optest.truth import limits
from optest.truth.perturb import Perturbed

COARSE = (
    "the reference rounds to float32 inside, which is too coarse to verify this result; compute it in float64, or "
    "write it in a framework and name that in reference_backend, which lifts such casts"
)
CONSTANTS = (
    "the reference has constants that JAX rounded to float32, which is too coarse for a float64 result; cast to "
    "jnp.promote_types(x.dtype, jnp.float32) instead"
)
_SINGLE = dtypes.limits("float32").eps
# The weights of a sixth difference, scaled so that it is a few times the noise, at points that lie a rounding or two of
# float32 apart and clear of a singularity at the inputs themselves.
_WEIGHTS, _FACTORS = np.array([1, -6, 15, -20, 15, -6, 1]) / 4, 1 - 1.3 * _SINGLE * np.arange(1000, 1007)


def roughness(evaluate: Callable[[Arrays], Arrays], inputs: Arrays, moved: Collection[int], outputs: Arrays) -> float:
    """Its error as a share of the outputs' size, if it rounds to float32 inside, which a high difference shows."""

    def share(output: np.ndarray, *nearby: np.ndarray) -> float:
        difference, sizes = np.tensordot(_WEIGHTS, list(map(dtypes.widen, nearby)), 1), magnitudes(output)
        # A kink or a jump close to the point shows too, but in a few elements only.
        return quantile((magnitudes(difference) / (sizes + quantile(sizes, 1 / 2)))[sizes > 0], 1 / 2)

    def shares() -> list[float]:
        # All inputs are scaled alike, so that ties stay ties and zeros stay zeros, and all one way, past any kink.
        runs = [evaluate([np.asarray(x * by) if at in moved else x for at, x in enumerate(inputs)]) for by in _FACTORS]
        return [share(*each) for each in zip(outputs, *runs, strict=True) if dtypes.is_floating(each[0])]

    found = [x for x in (tried(shares) if moved else None) or () if limits.LEAST_ROUGHNESS < x < limits.MOST_ROUGHNESS]
    return max(*found, _SINGLE) if found else 0.0


def errors(roughness: float, outputs: Arrays, perturbed: Perturbed | None = None) -> list[np.ndarray] | None:
    """That roughness as an error in each element, or what a `perturbed` program loses where its terms cancel."""
    found = []
    for which, sizes in enumerate(map(magnitudes, outputs)):
        lost = perturbed.own_error[which] / POLICIES["float64"].conditioning if perturbed else 0.0
        rough = roughness * (sizes + min(sizes.sum() / max(sizes.size, 1), 1 + quantile(sizes, 1 / 2)))
        found.append(np.maximum(rough, lost * (lost > limits.EXACT * sizes)))
    return found if any(map(np.any, found)) else None


def allowing(expected: Expected, roughness: float, outputs: Arrays) -> Expected:
    """A forward may be off by the reference's roughness. Where that is the more, a pass proves too little."""
    for which, error in enumerate(errors(roughness, outputs) or ()):
        array, bound = expected.arrays[which], limits.INEXACT_MARGIN * error
        if array.values.dtype.kind in "fc" and (is_blurred := bound > array.allowed).any():
            expected = replace(expected.replacing(which, array.widened(INEXACT, bound, is_blurred)), doubt=COARSE)
    return expected
