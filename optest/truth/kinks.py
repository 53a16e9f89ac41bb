"""The valid derivatives where a function is not smooth: any between those of the pieces that meet there.

Where the pieces agree, they also replace what autodiff made of the point itself, such as 0 / 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from optest.arrays import Arrays, magnitudes
from optest.errors import tried
from optest.judge import Comparison
from optest.judge.expected import KINK, SINGULAR, Expected, TiedSums
from optest.samples.point import Point
from optest.truth import limits
from optest.truth.bisection import Claim, Search
from optest.truth.limits import SAME
from optest.truth.pieces import Neighbours
from optest.truth.sources import Source
from optest.truth.surface import Coordinates, Surface


@dataclass(frozen=True)
class Kinks:
    """Everything is in the flat coordinates of the results."""

    coordinates: Coordinates
    # The middle and the half-width of what is valid.
    values: np.ndarray
    slack: np.ndarray
    kinked: np.ndarray
    singular: np.ndarray
    # Kinked, or tied with a coordinate that is: a few points cannot show every piece of a long tie.
    suspect: np.ndarray
    # The sums of tied gradients, without allowances, and their signed terms at each point seen.
    sums: TiedSums | None = None
    terms: np.ndarray | None = None

    @property
    def found(self) -> bool:
        return bool(self.slack.any() or self.singular.any())

    def apply(self, expected: Expected) -> Expected:
        if not self.found:
            return expected
        results, arrays = self.coordinates.results, []
        parts = map(results.gathered, (self.slack, self.kinked, self.singular, self.suspect))
        for array, values, slack, kinked, singular, suspect in zip(
            expected.arrays, results.unpack(self.values), *parts, strict=True
        ):
            # Allowances were measured for what autodiff gave, so a value that takes its place gets an ordinary one.
            replaced = (values != array.values).ravel() | ~np.isfinite(array.values).ravel()
            slack = slack + array.resolution * (magnitudes(values) + array.ordinary) * replaced
            # The derivative jumps at a kink, so there is no higher one there at all.
            array = array.excusing(SINGULAR, singular).excusing(KINK, suspect & (expected.order > 1))
            arrays.append(replace(array.widened(KINK, slack, kinked if kinked.any() else None), values=values))
        if (sums := self.sums) is not None:
            each = np.concatenate([array.allowed for array in expected.arrays])[sums.members]
            each += max(array.resolution for array in arrays) * (np.abs(self.values) + self.slack)[sums.members]
            by_chance = 2 * np.sqrt(np.bincount(sums.labels, each * each))
            sums = replace(sums, allowed=sums.allowed + np.minimum(np.bincount(sums.labels, each), by_chance))
        return replace(expected, arrays=arrays, sums=sums)

    def appeal(self, comparison: Comparison, surface: Surface) -> Expected:
        """Measure the point itself along wrong elements of a gradient that the points beside it may have misjudged.

        A long tie has pieces that were not seen, and a function may have a value of its own at a jump.
        """
        coordinates, expected = self.coordinates, comparison.expected
        claimed = coordinates.pack(comparison.actual)
        suspects = np.flatnonzero(coordinates.spread(comparison.wrong) & (self.suspect | (self.slack > 0)))
        allowed = coordinates.spread([x.allowed - x.terms.get(KINK, 0.0) for x in expected.arrays])
        allowed = np.maximum(allowed, max(array.resolution for array in expected.arrays) * magnitudes(claimed))
        claim = Claim(
            coordinates.given, claimed, allowed, np.maximum(magnitudes(claimed), np.abs(self.values) + self.slack), SAME
        )
        valid = self._traded(claimed, allowed, suspects)
        suspects = suspects[~valid[suspects]]
        misses = np.nan_to_num(np.abs(claimed - self.values) - self.slack, nan=math.inf)
        search = Search(surface, claim)
        for coordinate in suspects[np.argsort(-misses[suspects])][: limits.APPEALS]:
            search.settle(coordinate)
            if search.is_refuted or search.unresolved[coordinate]:
                break
            valid[coordinate] = True
        else:
            valid[suspects] = True
        return expected.excusing(KINK, coordinates.gathered(valid))

    def _traded(self, claimed: np.ndarray, allowed: np.ndarray, suspects: np.ndarray) -> np.ndarray:
        """The suspects that hold what was seen for another of their tie, as if they traded places in a sort."""
        valid = np.zeros(claimed.size, bool)
        if (sums := self.sums) is None or self.terms is None:
            return valid
        asked = np.isin(sums.members, suspects)
        for label in np.unique(sums.labels[asked]):
            pool, which = np.unique(self.terms[:, sums.labels == label]), asked & (sums.labels == label)
            places = sums.members[which]
            found = claimed[places] * sums.signs[which]
            nearest = pool[np.clip(np.searchsorted(pool, found) + np.array([[-1], [0]]), 0, pool.size - 1)]
            valid[places] = np.abs(nearest - found).min(0) <= allowed[places]
        return valid


def of_gradient(
    beside: Neighbours, coordinates: Coordinates, x: np.ndarray, is_valid: bool, focus: np.ndarray | None
) -> Kinks:
    """If `is_valid`, the program's own choice at a kink counts. A `focus` on some coordinates adds points."""
    count = beside.count
    levels, labels, members = np.unique(np.abs(x[:count]), return_inverse=True, return_counts=True)
    outward, apart = np.where(x[:count] < 0, -1.0, 1.0), beside.at_random()
    # Tied values move together here, and far less apart.
    together = outward * (beside.rng.uniform(0.25, 1, levels.size)[labels] + beside.at_random() / limits.FARTHER)
    seen = beside.around([apart, together])
    if focus is not None:
        seen += beside.around([apart * (focus[:count] + 1 / limits.FARTHER)])
        seen += [beside.along(beside.at_random()) for _ in range(limits.ORDERS * beside.differ(seen))]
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
    if not (chosen := np.flatnonzero(exact[labels])).size:
        return kinks
    allowed = (2 * np.ptp(totals, axis=0) + np.bincount(labels, pieces.drift))[exact]
    numbers = (np.cumsum(exact) - 1)[labels[chosen]]
    sums = TiedSums(chosen, numbers, outward[chosen], totals.mean(0)[exact], allowed, levels[exact])
    return replace(kinks, sums=sums, terms=terms[:, chosen])


def of_tangent(beside: Neighbours, coordinates: Coordinates, surface: Surface, is_thorough: bool) -> Kinks:
    # Along the tangents lie the largest and the smallest slope of a maximum or an absolute value.
    moves = [
        beside.at_random(),
        coordinates.given,
        *(beside.at_random() for _ in range(limits.TANGENT_LOOKS // 2 * is_thorough)),
    ]
    # If any output jumps, the point is a piece too, as that of a step at zero is.
    jumps = np.abs(surface.moved_to(surface.aside(limits.NEAR)).value - surface.value) > SAME * (
        np.abs(surface.value) + 1
    )
    pieces = beside.pieces(beside.around(moves), moves[0]).including(beside.raw, bool(jumps.any()))
    if is_thorough:
        # Infinite slopes may cancel along tangents of both signs, but their sum is no number.
        unsigned = beside.pieces(
            [beside.along(side * moves[0], unsigned=True) for side in (1, -1)], moves[0], unsigned=True
        )
        pieces = pieces._replace(singular=pieces.singular | unsigned.singular)
    values, slack = pieces.valid(beside.raw)
    # An output may depend on so many kinks that a few points show only a part of its range.
    slack += (pieces.kinked & pieces.several) * np.nan_to_num(pieces.high - pieces.low)
    return Kinks(coordinates, values, slack, pieces.kinked, pieces.singular, pieces.kinked)


def held_to_choice(
    expected: Expected, actual: Arrays, point: Point, raw: Arrays | None, kernels: Iterable[Source]
) -> Expected:
    """A gradient is linear in its cotangent even at a kink, so order 2 must follow the subgradient that was chosen.

    This judges a few elements that a kink had excused. The choice of any of the `kernels` is right, and so is `raw`.
    """
    first, inputs, arrays = point.stage(1), len(point.sample.arrays), list(expected.arrays)
    weights = point.stage(2).wide[len(first.arguments) :]

    def slope(kernel: Source, number: int, position: int) -> float | None:
        unit = [np.zeros_like(cotangent) for cotangent in first.wide[inputs:]]
        unit[number].flat[position] = 1
        results = tried(lambda: kernel.build(False).run([*first.wide[:inputs], *unit]).results)
        return results and sum(np.vdot(*pair).real for pair in zip(weights, results, strict=True))

    for number, which in enumerate(range(len(first.names), len(arrays))):
        array, found = arrays[which], actual[which].ravel()
        if KINK not in array.excused or array.values.dtype.kind != "f":
            continue
        room = array.resolution * (np.abs(found) + array.ordinary)
        suspects = array.excused[KINK] & (raw is None or np.abs(found - raw[which].ravel()) > room)
        for at in np.flatnonzero(suspects)[: limits.APPEALS // 3]:
            choices = [each for kernel in kernels if (each := slope(kernel, number, at)) is not None]
            if choices and all(abs(found[at] - each) > room[at] for each in choices):
                values, allowed, free = array.values.copy(), array.allowed.copy(), array.excused[KINK].copy()
                values.flat[at], allowed[at], free[at] = choices[-1], room[at], False
                arrays[which] = replace(
                    array, values=values, allowed=allowed, excused={**array.excused, KINK: free}, ranged={}
                )
                break
    return replace(expected, arrays=arrays)
