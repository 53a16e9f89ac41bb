"""A reference's own error, where that is more than float64's rounding."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, magnitudes
from optest.errors import tried
from optest.truth import limits

_SINGLE = dtypes.limits("float32").eps
# The weights of a sixth difference, scaled so that it is a few times the noise, at points that lie a rounding or two of
# float32 apart and clear of a singularity at the inputs themselves.
_WEIGHTS, _FACTORS = np.array([1, -6, 15, -20, 15, -6, 1]) / 4, 1 - 1.3 * _SINGLE * np.arange(1000, 1007)
# On Windows and on Apple's processors, `longdouble` is float64.
HAS_EXTENDED = bool(np.finfo(np.longdouble).eps < np.finfo(np.float64).eps)


def roughness(evaluate: Callable[[Arrays], Arrays], inputs: Arrays, moved: Collection[int], outputs: Arrays) -> float:
    """Its error as a share of the outputs' size, if it rounds to float32 inside, which a high difference shows.

    All inputs are scaled alike, so that ties stay ties and zeros stay zeros, and all one way, past any kink.
    """

    def share(which: int, runs: list[Arrays]) -> float:
        difference = sum(weight * dtypes.widen(run[which]) for weight, run in zip(_WEIGHTS, runs, strict=True))
        size = magnitudes(dtypes.widen(outputs[which]))
        # A kink or a jump close to the point shows too, but in a few elements only.
        return (
            float(np.median((magnitudes(np.asarray(difference)) / (size + np.median(size)))[size > 0]))
            if size.any()
            else 0.0
        )

    def shares() -> list[float]:
        runs = [
            evaluate([np.asarray(x * factor) if at in moved else x for at, x in enumerate(inputs)])
            for factor in _FACTORS
        ]
        return [share(which, runs) for which, output in enumerate(outputs) if dtypes.is_floating(output)]

    found = [x for x in (moved and tried(shares)) or () if limits.LEAST_ROUGHNESS < x < limits.MOST_ROUGHNESS]
    return max(*found, _SINGLE) if found else 0.0


def spread(share: float, outputs: Arrays) -> list[np.ndarray]:
    """That roughness as an error in each element."""
    sizes = [magnitudes(output) for output in outputs]
    return [share * (size + np.minimum(size.mean(), 1 + np.median(size))) if size.size else size for size in sizes]


def lost_digits(function: Callable[..., Arrays], inputs: Arrays, outputs: Arrays) -> list[np.ndarray] | None:
    """The error of each element of a numpy function, as extended precision shows it. That is slow, and often missing."""
    extended = {"f": np.longdouble, "c": np.clongdouble}

    def errors() -> list[np.ndarray]:
        finer = map(
            np.asarray, function(*(array.astype(extended.get(array.dtype.kind, array.dtype)) for array in inputs))
        )
        pairs = zip(finer, outputs, strict=True)
        return [
            magnitudes(dtypes.widen(x) - y) if x.dtype.type in extended.values() else np.zeros(y.size) for x, y in pairs
        ]

    return tried(errors) if HAS_EXTENDED and sum(array.size for array in inputs) <= limits.LARGE else None
