"""The valid derivatives where a function is not smooth: any between those of the pieces that meet there.

Where the pieces agree, they also replace what autodiff made of the point itself, such as 0 / 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from optest.arrays import magnitudes
from optest.errors import tried
from optest.judge import Comparison, compare
from optest.judge.expected import KINK, SINGULAR, Expected, TiedSums
from optest.results.tolerance import Standard
from optest.samples.point import Point
from optest.truth import limits
from optest.truth.allowance import unmeasured
from optest.truth.bisection import Claim, Search
from optest.truth.limits import SAME
from optest.truth.pieces import Neighbours
from optest.truth.sources import Source, Sources
from optest.truth.surface import Packing, Surface


@dataclass(frozen=True)
class Kinks:
    """Everything is in the flat coordinates of the results."""

    results: Packing
    # The middle and the half-width of what is valid.
    values: np.ndarray
    slack: np.ndarray
    kinked: np.ndarray
    singular: np.ndarray
    # Kinked, or tied with a coordinate that is: a few points cannot show every piece of a long tie.
    suspect: np.ndarray
    # The sums of tied gradients, without their members' allowances.
    sums: TiedSums | None = None

    @property
    def found(self) -> bool:
        return bool(self.slack.any() or self.singular.any())

    def apply(self, expected: Expected) -> Expected:
        if not self.found:
            return expected
        parts, arrays = map(self.results.gathered, (self.slack, self.kinked, self.singular, self.suspect)), []
        for array, values, *each in zip(expected.arrays, self.results.unpack(self.values), *parts, strict=True):
            slack, kinked, singular, suspect = each
            # Allowances were measured for what autodiff gave, so a value that takes its place gets an ordinary one.
            replaced = (values != array.values).ravel() | ~np.isfinite(array.values).ravel()
            slack = slack + array.resolution * (magnitudes(values) + array.ordinary) * replaced
            # The derivative jumps at a kink, so there is no higher one there at all.
            array = array.excusing(SINGULAR, singular).excusing(KINK, suspect & (expected.order > 1))
            arrays.append(replace(array.widened(KINK, slack, kinked), values=values))
        if (sums := self.sums) is not None:
            allowed = np.concatenate([array.allowed for array in expected.arrays])[sums.members]
            allowed += expected.resolution * (np.abs(self.values) + self.slack)[sums.members]
            at_worst, by_chance = np.bincount(sums.labels, allowed), 2 * np.sqrt(np.bincount(sums.labels, allowed**2))
            sums = replace(sums, allowed=sums.allowed + np.minimum(at_worst, by_chance))
        return replace(expected, arrays=arrays, sums=sums)

    def appeal(self, comparison: Comparison, surface: Surface) -> Expected:
        """Measure the point itself along wrong elements of a gradient that the points beside it may have misjudged.

        A long tie has pieces that were not seen, and a function may have a value of its own at a jump.
        """
        results, expected, claimed = self.results, comparison.expected, self.results.pack(comparison.actual)
        allowed = results.spread([array.allowed - array.terms.get(KINK, 0.0) for array in expected.arrays])
        allowed = np.maximum(allowed, expected.resolution * magnitudes(claimed))
        size = np.maximum(magnitudes(claimed), np.abs(self.values) + self.slack)
        suspects = results.spread(comparison.wrong) & (self.suspect | (self.slack > 0))
        misses = np.nan_to_num(np.abs(claimed - self.values) - self.slack, nan=math.inf)
        search = Search(surface, Claim(claimed, allowed, size, SAME))
        for coordinate in np.flatnonzero(suspects)[np.argsort(-misses[suspects])][: limits.APPEALS]:
            if not search.settle(coordinate) or search.unresolved[coordinate]:
                suspects &= ~search.unresolved
                suspects[coordinate] = False
                break
        return expected.excusing(KINK, results.gathered(suspects))


def of_gradient(beside: Neighbours, is_valid: bool, focus: np.ndarray | None) -> Kinks:
    """If `is_valid`, the program's own choice at a kink counts. A `focus` on some coordinates adds points."""
    coordinates, count, inputs = beside.coordinates, beside.count, beside.surface.point[: beside.count]
    levels, labels, members = np.unique(np.abs(inputs), return_inverse=True, return_counts=True)
    outward, apart = np.where(inputs < 0, -1.0, 1.0), beside.at_random()
    # Tied values move together here, and far less apart.
    together = outward * (np.abs(beside.at_random())[labels] + beside.at_random() / limits.FARTHER)
    seen = beside.around([apart, together])
    if focus is not None:
        seen += beside.around([apart * (focus[:count] + 1 / limits.FARTHER)])
        seen += [beside.along(beside.at_random()) for _ in range(limits.ORDERS if beside.differ(seen) else 0)]
    pieces = beside.pieces(seen, apart)
    suspect = pieces.kinked.copy()
    suspect[:count] |= (np.bincount(labels, pieces.kinked[:count]) > 0)[labels] & ~pieces.singular[:count]
    valid = pieces.including(beside.raw if is_valid else beside.raw * math.nan, suspect)
    kinks = Kinks(coordinates, *valid.valid(beside.raw), valid.kinked, pieces.singular, suspect)
    if coordinates.order > 1 or any(coordinates.complex) or not pieces.kinked.any():
        return kinks
    # Tied inputs may share a gradient in any way, but moving them together has one slope.
    terms = np.stack([*seen[:4], *(np.where(np.isfinite(each), each, seen[0]) for each in seen[4:])]) * outward
    totals = np.stack([np.bincount(labels, row) for row in terms])
    exact = (members > 1) & (np.bincount(labels, pieces.kinked) > 0) & (np.bincount(labels, pieces.singular) == 0)
    exact &= np.ptp(totals, axis=0) <= SAME * np.bincount(labels, np.abs(terms).max(0))
    allowed, chosen = 2 * np.ptp(totals, axis=0) + np.bincount(labels, pieces.drift), np.flatnonzero(exact[labels])
    numbers = (np.cumsum(exact) - 1)[labels[chosen]]
    sums = TiedSums(chosen, numbers, outward[chosen], totals.mean(0)[exact], allowed[exact], levels[exact])
    return replace(kinks, sums=sums) if chosen.size else kinks


def of_tangent(beside: Neighbours, is_thorough: bool) -> Kinks:
    # Along the tangents lie the largest and the smallest slope of a maximum or an absolute value.
    surface, moves = beside.surface, [beside.at_random(), beside.coordinates.given]
    moves += [beside.at_random() for _ in range(limits.TANGENT_MOVES if is_thorough else 0)]
    # If any output jumps, the point is a piece too, as that of a step at zero is.
    change = np.abs(surface.moved_to(surface.aside(limits.NEAR)).value - surface.value)
    jumps = bool((change > SAME * (np.abs(surface.value) + 1)).any())
    pieces = beside.pieces(beside.around(moves), moves[0]).including(beside.raw, jumps)
    if is_thorough:
        # Infinite slopes may cancel along tangents of both signs, but their sum is no number.
        beside.unsigned = True
        pieces = pieces._replace(singular=pieces.singular | beside.pieces(beside.around(moves[:1]), moves[0]).singular)
    values, slack = pieces.valid(beside.raw)
    # An output may depend on so many kinks that a few points show only a part of its range.
    slack += (pieces.kinked & pieces.several) * np.nan_to_num(pieces.high - pieces.low)
    return Kinks(beside.coordinates.results, values, slack, pieces.kinked, pieces.singular, pieces.kinked)


def held_to_choice(
    comparison: Comparison, sources: Sources, point: Point, backend: str, standard: Standard
) -> Comparison:
    """A gradient is linear in its cotangent even at a kink, so order 2 must follow the subgradient that was chosen.

    This judges a few elements that a kink had excused. The op's choice on any route, or in float64, is right.
    """
    first, inputs, expected = point.stage(1), len(point.sample.arrays), comparison.expected
    weights = point.stage(2).wide[len(first.arguments) :]

    def slope(kernel: Source, number: int, position: int) -> float | None:
        unit = [np.zeros_like(cotangent) for cotangent in first.wide[inputs:]]
        unit[number].flat[position] = 1
        results = tried(lambda: kernel.build(False).run([*first.wide[:inputs], *unit]).results)
        return sum(np.vdot(*pair).real for pair in zip(weights, results, strict=True)) if results else None

    for number, which in enumerate(range(len(first.names), len(expected.arrays))):
        array, found = expected.arrays[which], comparison.actual[which].ravel()
        if KINK not in array.excused or array.values.dtype.kind != "f":
            continue
        room = max(array.resolution, unmeasured(standard).rtol) * (np.abs(found) + array.ordinary)
        kernels = [x for narrow in (False, True) for x in sources.kernels(point, 1, backend, narrow)]
        for at in np.flatnonzero(array.excused[KINK])[: limits.HELD]:
            choices = [each for kernel in kernels if (each := slope(kernel, number, at)) is not None]
            if choices and all(abs(found[at] - each) > room[at] for each in choices):
                values, allowed, free = array.values.copy(), array.allowed.copy(), array.excused[KINK].copy()
                values.flat[at], allowed[at], free[at] = choices[-1], room[at], False
                array = replace(array, values=values, allowed=allowed, excused={**array.excused, KINK: free}, ranged={})
                return compare(comparison.actual, expected.replacing(which, array))
    return comparison
