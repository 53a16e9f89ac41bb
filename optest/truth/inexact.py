"""A reference's own error, where that is more than float64's rounding."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from optest import dtypes
from optest.results.tolerance import POLICIES
from optest.truth.sizes import magnitudes

Arrays = Sequence[np.ndarray]
Evaluate = Callable[[Arrays], Arrays]

_SINGLE = dtypes.limits("float32").eps
# A step that moves a float32 number by a rounding or two, and over which a smooth function is a polynomial.
_STEP = 1.3 * _SINGLE
# The weights of a sixth difference, scaled so that it is a few times the noise. It starts this many steps from the
# point, clear of a singularity there.
_WEIGHTS, _CLEAR = np.array([1, -6, 15, -20, 15, -6, 1]) / 4, 1000
# A typical difference below this is float64's rounding, and one above that is a feature of the function.
_LEAST, _MOST = 1e-10, 1e-4
# An error below this share of an element is float64's rounding.
_EXACT = 1e-12
# Extended precision is slow.
_MOST_ELEMENTS = 2**16
# On Windows and on Apple's processors, `longdouble` is float64.
HAS_EXTENDED = bool(np.finfo(np.longdouble).eps < np.finfo(np.float64).eps)


def noise(evaluate: Evaluate, inputs: Arrays, moved: Collection[int], outputs: Arrays) -> float:
    """Its error as a share of the outputs' size, if it rounds to float32 inside, which a high difference shows.

    All inputs are scaled alike, so that ties stay ties and zeros stay zeros, and all one way, past any kink.
    """
    floating = [at for at, output in enumerate(outputs) if dtypes.is_floating(output)]
    differences = [np.zeros(outputs[at].shape) for at in floating]
    for steps, weight in enumerate(_WEIGHTS, _CLEAR) if moved else ():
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


def cancelled_digits(moves: Arrays, outputs: Arrays) -> list[np.ndarray]:
    """The same where there is no extended precision, as in a framework: one of the roundings that made these moves."""
    errors = [moved / POLICIES["float64"].conditioning for moved in moves]
    return [np.where(error > _EXACT * magnitudes(x), error, 0.0) for error, x in zip(errors, outputs, strict=True)]
