"""A shortcut for probes of a composition, whose rules were verified on the declared inputs.

Such a gradient can only be wrong at a special point itself, as at a guard's `x == 0`. One that is finite there, and
lies between the gradients on the two sides, is a subgradient. Only the others need the truth.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import repeat

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, peak
from optest.backends.noise import irregular
from optest.errors import tried
from optest.judge import Verdict
from optest.samples.point import Point
from optest.truth import limits
from optest.truth.surface import reach_of, unit_of

_ORACLE = "its own gradient beside these inputs, whose rules were verified on the declared inputs"


def verdict(run: Callable[[Arrays], Arrays], point: Point, order: int, precision: str) -> Verdict | None:
    """A pass or nothing. `precision` is that to which the function rounds, float32 or float64."""
    arguments, bounds, (step, share) = point.stage(order).arguments, point.bounds(0), limits.CONTINUITY[precision]
    moves = {at: _move(dtypes.widen(arguments[at]), bounds[at], at) for at in point.stage(0).wrt}

    def results(step: float) -> list[np.ndarray] | None:
        moved = [
            np.asarray(x + step * moves[at], x.dtype) if step and at in moves else x for at, x in enumerate(arguments)
        ]
        found = tried(lambda: [dtypes.widen(x).flatten().view(np.float64) for x in run(moved)])
        return found if found and all(np.isfinite(x).all() for x in found) else None

    if (own := results(0.0)) is None or not (judged := sum(x.size for x in own)):
        return None
    sides: list[list[np.ndarray]] = []
    for side in map(results, (step, -step)):
        if side is None:
            return None
        sides.append(side)
        if all(map(_is_between, own, sides[0], side, repeat(share))):
            return Verdict("passed", used=0.0, oracle=_ORACLE, judged=judged)
    return None


def _move(x: np.ndarray, bounds: tuple[float, float], salt: int) -> np.ndarray:
    """At random, and inward from a bound."""
    parts = x.ravel().view(np.float64)
    shares = irregular(parts.size, 997 * salt)
    signs = shares + 2.0 * (parts <= bounds[0]) - 2.0 * (parts >= bounds[1])
    return np.copysign(reach_of(parts, unit_of(parts)) * (np.abs(shares) + 0.25), signs).view(x.dtype).reshape(x.shape)


def _is_between(own: np.ndarray, one: np.ndarray, other: np.ndarray, share: float) -> bool:
    """Beside a pole the two sides are far apart, and would let anything pass."""
    room = share * (np.abs(own) + min(size := peak(own), 1.0))
    is_inside = (np.minimum(one, other) - room <= own) & (own <= np.maximum(one, other) + room)
    return bool(is_inside.all()) and peak(one - other) <= limits.FARTHER * max(size, 1.0)
