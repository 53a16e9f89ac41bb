"""What an element is allowed whatever its own value is, since a kernel may use another formula than the reference."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from optest import dtypes
from optest.results.tolerance import POLICIES, Policy
from optest.truth.sizes import overall

# An array this far below the terms that made it is zero but for float64's rounding.
VANISHED = 1e-13
# No element's floor is taken from more than this many times its array's median, nor from more than 1.
_FLOOR_REACH = 4
# Steps among float16's subnormal numbers each lose up to one of the smallest.
_SUBNORMAL_STEPS = 16


def flushed(precision: str) -> float:
    """Hardware may flush subnormal numbers to zero, but those of float16 are too large to give away."""
    limits = dtypes.limits(precision)
    return _SUBNORMAL_STEPS * limits.smallest if precision == "float16" else limits.smallest_normal


def accumulator(precision: str) -> float:
    """One rounding of a sum, which is kept in float32 at least."""
    return min(dtypes.limits(precision).eps, dtypes.limits("float32").eps)


class Scale(NamedTuple):
    # The typical size of an array, 0 if it vanishes, and the largest size of the terms that made an element.
    own: float
    terms: float


class Floor(NamedTuple):
    """What an array's elements are allowed whatever their own values are."""

    everywhere: float
    # Pairs of a share and the most that it is taken of: `scale`, and `floor` where a probe makes the result vanish.
    shares: tuple[tuple[float, float], ...]
    # The size of an ordinary element.
    ordinary: float

    @staticmethod
    def of(policy: Policy, precision: str, sizes: np.ndarray, scale: Scale, usual: float) -> Floor:
        default = POLICIES[precision]
        usual *= usual > max(2 * scale.own, VANISHED * min(scale.terms, 1.0))
        own_reach, usual_reach = (min(1.0, _FLOOR_REACH * size) for size in (scale.own, usual))
        # An element that is 0 on ordinary inputs has no floor of its own, yet may underflow where a probe fills it.
        everywhere = flushed(precision) + policy.floor * accumulator(precision) * usual_reach
        # An override that raises these holds for every element, in terms of its whole array.
        if policy.scale > default.scale:
            everywhere += policy.scale * overall(sizes)
        if policy.floor > default.floor:
            everywhere += policy.floor * usual_reach
        shares = (policy.scale, own_reach), (policy.floor, usual_reach)
        return Floor(everywhere, shares, usual or scale.own or scale.terms or 1.0)

    def at(self, ordinary: Any) -> Any:
        """For elements that have these sizes on ordinary inputs."""
        return self.everywhere + np.maximum(*(share * np.minimum(ordinary, most) for share, most in self.shares))
