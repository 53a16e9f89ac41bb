"""Element-by-element comparison with a known truth, under a tolerance policy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from optest import dtypes
from optest.oracle.neighbourhood import SMALLEST_MEASURABLE
from optest.oracle.terrain import thin
from optest.results.tolerance import Policy

Arrays = Sequence[np.ndarray]


@dataclass(frozen=True)
class Scale:
    """The magnitudes that an array's errors are measured against, beside each element's own."""

    typical: float
    # What it would hold on ordinary inputs, or what its neighbours hold if it is zero; at most 1.
    ordinary: float
    vanishes: bool = False

    def absolute(self, policy: Policy, precision: str) -> float:
        limits = dtypes.limits(precision)
        # Hardware may flush subnormal numbers to zero, but those of float16 are too large to give away.
        underflow = 2 * limits.smallest if precision == "float16" else limits.smallest_normal
        return policy.scale * self.typical + policy.floor * self.ordinary + underflow


def magnitudes(array: np.ndarray) -> np.ndarray:
    """Absolute values as a flat vector, with 0 for what is not finite."""
    sizes = np.abs(array).ravel()
    return sizes if math.isfinite(sizes.sum()) else np.where(np.isfinite(sizes), sizes, 0.0)


def scales(sizes: Arrays, ordinary: Sequence[float], context: float) -> list[Scale]:
    """Scales for arrays of magnitudes. `context` is the largest magnitude in what they were derived from."""
    peaks = [float(size.max(initial=0.0)) for size in sizes]
    context = max(context, *peaks)
    found = []
    for size, peak, usual in zip(sizes, peaks, ordinary, strict=True):
        if peak <= 1e-13 * context:
            # A true zero is often a difference of ordinary terms, whose rounding remains.
            found.append(Scale(min(1.0, context), min(1.0, usual if context else usual or 1.0), vanishes=True))
        elif peak <= 1:
            found.append(Scale(peak, min(1.0, usual) if peak < usual / 2 else 0.0))
        else:
            # The upper quartile, because a few huge elements must not excuse the rest.
            sample = thin(size)
            sample = sample[sample > 0]
            rank = 3 * sample.size // 4
            found.append(Scale(max(1.0, float(np.partition(sample, rank)[rank])) if sample.size else 1.0, 0.0))
    return found


def excess(actual: np.ndarray, expected: np.ndarray, allowed: np.ndarray, largest: float) -> np.ndarray:
    """Each element's error as a share of what is allowed: infinite where just one of the two is NaN or infinite."""
    share = np.abs(actual - expected).ravel() / allowed
    if math.isfinite(share.sum()):
        return share
    actual, expected = actual.ravel(), expected.ravel()
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    overflowed = np.isinf(actual) & (np.abs(expected) + allowed > largest) & ((actual * np.conj(expected)).real > 0)
    return np.where(same | overflowed, 0.0, np.where(np.isnan(share), math.inf, share))


def wobbles(
    function: Callable[[Arrays], Arrays], arguments: Arrays, bounds: Sequence[tuple[float, float]], eps: float
) -> Iterator[list[np.ndarray]]:
    """Ever wider looks at how far each result moves when the floating arguments move by one rounding.

    Each move is compared with a far smaller one in the same direction. Exact ties break alike in both, so a jump on
    the point itself excuses nothing, while one that a rounding could cross does.
    """
    rng = np.random.default_rng(0)
    move = max(eps, SMALLEST_MEASURABLE)
    largest: list[np.ndarray] = []

    def shifted(signs: Sequence[np.ndarray | None], by: float) -> Arrays:
        moved = []
        for argument, sign, bound in zip(arguments, signs, bounds, strict=True):
            if sign is None:
                moved.append(argument)
            else:
                parts = np.clip(_parts(argument) * (1 + by * sign), *bound)
                moved.append(parts.view(argument.dtype).reshape(argument.shape))
        return function(moved)

    for pairs in (2, 6):
        for _ in range(pairs):
            signs = [rng.choice((-1.0, 1.0), _parts(a).size) if dtypes.is_floating(a) else None for a in arguments]
            for by in (move, -move):
                try:
                    pairs_of_results = zip(shifted(signs, by), shifted(signs, by * 2.0**-16), strict=True)
                    changes = [magnitudes(far - near * 1.0) * (eps / move) for far, near in pairs_of_results]
                    largest = [np.maximum(*both) for both in zip(largest or changes, changes, strict=True)]
                except Exception:
                    # The function rejects the moved point, or its results changed shape: nothing is learnt.
                    continue
        if largest:
            yield largest


def _parts(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).ravel().view(np.float64)
