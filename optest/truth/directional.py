"""Confirm a large gradient where it lives, in a few runs. What this cannot tell goes to the searches on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import repeat

from optest import arrays, dtypes
from optest.arrays import (
    Array,
    Arrays,
    assembled,
    beside,
    blockwise,
    finite_or_zero,
    flat,
    in_blocks,
    inner,
    namespace,
    norm,
    zeroed,
)
from optest.backends.noise import irregular
from optest.backends.resident import placed, placed_like
from optest.truth import limits
from optest.truth.hull import Hull
from optest.truth.perturb import Perturbed
from optest.truth.surface import reach_of, unit_of

Run = Callable[[Arrays], "Arrays | None"]


class Directions:
    """For real arguments and results. `below` is the order below, without casts that make it a staircase."""

    def __init__(self, perturbed: Perturbed, below: Perturbed) -> None:
        self._perturbed, self._below, point = perturbed, below, perturbed.point
        self._lower, self._arguments = point.stage(perturbed.order - 1), point.stage(perturbed.order).wide
        self._bounds = [point.bounds(perturbed.order)[at] for at in self._lower.wrt]

    def _inputs(self, arguments: Arrays) -> list[Array]:
        return [flat(placed(arguments)[at]) for at in self._lower.wrt]

    def _with(self, arguments: Arrays, inputs: Iterable[Array]) -> Arrays:
        moved = dict(zip(self._lower.wrt, inputs, strict=True))
        return placed_like(
            arguments, [moved[at].reshape(x.shape) if at in moved else x for at, x in enumerate(placed(arguments))]
        )

    def _aside(self, step: float, draw: int = 0) -> Arrays:
        """With none of the point's ties and zeros. The least steps pass a bound, to tell relu at 0 from a product."""
        bounds = self._bounds if abs(step) > limits.NEAR else repeat((-math.inf, math.inf))
        return self._with(
            self._arguments, map(partial(_moved, step=step, draw=draw), self._inputs(self._arguments), bounds)
        )

    def agrees_here(self, rtol: float) -> bool:
        return self._agrees(self._arguments, self._perturbed.values, rtol)

    def agrees_aside(self, gradient: Run, rtol: float) -> bool:
        there = gradient(aside := self._aside(limits.ASIDE))
        return there is not None and self._agrees(aside, there, rtol)

    def _agrees(self, arguments: Arrays, claimed: Arrays, rtol: float) -> bool:
        """One central difference. Its step is as short as rounding allows, so that it crosses no kink nearby."""
        count, inputs, ordinary = len(self._lower.arguments), self._inputs(arguments), self._perturbed.ordinary
        claims, weights = [*map(beside, map(flat, claimed), inputs)], [*map(flat, placed(arguments)[count:])]
        # Errors of truncation have one sign, so they add up over the coordinates.
        share = max(rtol, limits.SHARP * sum(map(arrays.count, claims)) ** 0.5)
        rounding = math.hypot(*(_norm(self._below.values[at]) for at in self._lower.differentiable))
        # Steps on the way round the inputs too, which counts where those are large.
        rounding = math.hypot(rounding, *(_norm(x * g) for pair in map(in_blocks, inputs, claims) for x, g in pair))
        size = math.hypot(
            *(
                unit_of(x) * (_norm(g) + each * x.shape[0] ** 0.5)
                for x, g, each in zip(inputs, claims, ordinary, strict=True)
            )
        )
        step = max(limits.MARGIN * limits.OF_FLOAT64_TERMS * rounding / (share * size), limits.LEAST_JITTER)
        if not step <= limits.FIRST_STEP:
            return False
        moved, change, tolerance = [*map(_moved, inputs, self._bounds, repeat(step), claims)], 0.0, 0.0
        ahead = self._below.run(self._with(arguments[:count], moved))
        for each, *vectors in zip(ordinary, inputs, claims, moved, strict=True):
            for x, claim, there in in_blocks(*vectors):
                move = finite_or_zero(there - dtypes.widen(x))
                change += inner(claim, move)
                tolerance = math.hypot(tolerance, share * norm((abs(claim) + each) * move))
        moved = [*map(partial(blockwise, _mirrored), inputs, moved)]
        if not ahead or not (behind := self._below.run(self._with(arguments[:count], moved))):
            return False
        for at, weight in zip(self._lower.differentiable, weights, strict=True):
            for factor, one, other in in_blocks(beside(weight, ahead[at]), flat(ahead[at]), flat(behind[at])):
                slope = inner(factor := dtypes.widen(factor), one - other)
                change -= (slope if math.isfinite(slope) else inner(factor, zeroed(one - other, factor == 0))) / 2
        return abs(change) <= tolerance

    @cached_property
    def hull(self) -> Hull | None:
        """None if autodiff's own values are not seen to be a subgradient."""
        inputs = [*map(beside, self._inputs(self._arguments), self._perturbed.values)]
        return hull if (hull := Hull(self._perturbed, inputs, self._aside)).holds_own() else None


def _mirrored(x: Array, there: Array) -> Array:
    return (x := dtypes.widen(x)) - finite_or_zero(there - x)


def _norm(values: Array) -> float:
    return math.hypot(*(norm(finite_or_zero(block)) for (block,) in in_blocks(flat(values))))


def _moved(x: Array, bounds: tuple[float, float], step: float, uphill: Array | None = None, draw: int = 0) -> Array:
    """By up to a step, in a direction with these signs or with random ones.

    An element that is too near a bound stays where it is, or moves away from it at random.
    """
    xp, unit, (low, high) = namespace(x), unit_of(x), bounds

    def piece(window: slice) -> Array:
        here, length = dtypes.widen(x[window]), window.stop - window.start
        # The reach is shortened at random, so that errors in different coordinates cannot cancel.
        move = reach_of(here, unit) * irregular(length, start := window.start + 997 * draw, x, 1 / 3)
        move = xp.copysign(move, irregular(length, start + 1, x) if uphill is None else uphill[window]) * (0.75 * step)
        if math.isfinite(low) or math.isfinite(high):
            inward = xp.copysign(move, (high - here) - (here - low)) * (uphill is None)
            move = xp.where(abs(move) <= xp.minimum(here - low, high - here), move, finite_or_zero(inward))
        return here + move

    return assembled(x, piece)
