"""A reference's own error, where that is more than float64's rounding."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from optest import dtypes
from optest.truth.sizes import magnitudes

Arrays = Sequence[np.ndarray]
Evaluate = Callable[[Arrays], Arrays]

_SINGLE = dtypes.limits("float32").eps
# A step that moves a float32 number by a rounding or two, and over which a smooth function is a cubic to 1e-25.
_STEP = 1.3 * _SINGLE
# A typical fourth difference below this is float64's rounding, and one above that is a feature of the function.
_LEAST, _MOST = 1e-10, 1e-4
# An error below this share of an element is float64's rounding.
_EXACT = 1e-12
# Extended precision is slow.
_MOST_ELEMENTS = 2**16


def noise(evaluate: Evaluate, inputs: Arrays, moved: Collection[int], outputs: Arrays) -> float:
    """Its error as a share of the outputs' size, if it rounds to float32 inside, which a fourth difference shows.

    All inputs are scaled alike, so that ties stay ties and zeros stay zeros, and all one way, past any kink.
    """
    floating = [at for at, output in enumerate(outputs) if dtypes.is_floating(output)]
    differences = [np.zeros(outputs[at].shape) for at in floating]
    for steps, weight in ((1, 1), (2, -4), (3, 6), (4, -4), (5, 1)) if moved else ():
        try:
            results = evaluate(
                [np.asarray(x * (1 - steps * _STEP)) if at in moved else x for at, x in enumerate(inputs)]
            )
            differences = [
                total + weight * dtypes.widen(results[at]) for total, at in zip(differences, floating, strict=True)
            ]
        except Exception:
            return 0.0
    found = 0.0
    for difference, at in zip(differences, floating, strict=True) if moved else ():
        size = magnitudes(dtypes.widen(outputs[at]))
        if size.any() and difference.shape == outputs[at].shape:
            # A kink or a jump close to the point shows too, but in a few elements only.
            share = float(np.median((magnitudes(difference) / (size + np.median(size)))[size > 0]))
            found = max(found, share if _LEAST < share < _MOST else 0.0)
    return found and max(found, _SINGLE)


def spread(share: float, outputs: Arrays) -> list[np.ndarray]:
    """That noise as an error in each element."""
    sizes = [magnitudes(output) for output in outputs]
    return [share * (size + np.minimum(size.mean(), 1 + np.median(size))) if size.size else size for size in sizes]


def lost_digits(function: Callable[..., Sequence[np.ndarray]], inputs: Arrays, outputs: Arrays) -> list[np.ndarray]:
    """The error of each element of a numpy function, as extended precision shows it."""
    errors = [np.zeros(output.size) for output in outputs]
    extended = {"f": np.longdouble, "c": np.clongdouble}
    if sum(array.size for array in inputs) > _MOST_ELEMENTS:
        return errors
    try:
        finer = function(*(array.astype(extended.get(array.dtype.kind, array.dtype)) for array in inputs))
        for at, (fine, output) in enumerate(zip(map(np.asarray, finer), outputs, strict=True)):
            if fine.dtype.type in extended.values():
                error = magnitudes(dtypes.widen(fine) - output)
                errors[at] = np.where(error > _EXACT * magnitudes(output), error, 0.0)
    except Exception:
        pass  # Many numpy functions have no extended precision.
    return errors
