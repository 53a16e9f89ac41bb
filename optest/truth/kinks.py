"""The valid gradients where a function is not smooth, from the gradients of the smooth pieces that meet there.

Those are the gradients at points a hair away. Where they all agree, they also replace what autodiff made of the point
itself, such as 0 / 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from optest.backends import Program
from optest.judge.expected import KINK, SINGULAR, Expected, ExpectedArray, TiedSums
from optest.truth.coordinates import Coordinates
from optest.truth.looks import FARTHER, SAME, Looks
from optest.truth.numeric import verify
from optest.truth.numeric.surface import Surface
from optest.truth.sizes import magnitudes

Arrays = Sequence[np.ndarray]

# In the look that moves tied values together, classes move this much faster than their members do apart.
_TOGETHER = 32
# Of the tied elements that fit no piece seen, the worst so many are measured. They speak for the rest.
_APPEALS = 12
# The middle one of three tied values keeps its place in a third of all looks.
_MORE_LOOKS = 12


@dataclass(frozen=True)
class Kinks:
    """Everything is in flat coordinates."""

    coordinates: Coordinates
    surface: Surface
    # The middle and the half-width of what is valid.
    values: np.ndarray
    slack: np.ndarray
    kinked: np.ndarray
    singular: np.ndarray
    # Kinked, or tied with a coordinate that is: a few looks cannot show every piece of a long tie.
    suspect: np.ndarray
    tied: np.ndarray
    # Without allowances.
    sums: TiedSums | None
    # For each look, the signed terms of those sums.
    terms: np.ndarray | None

    @property
    def found(self) -> bool:
        return bool(self.slack.any() or self.singular.any())

    def apply(self, expected: Expected) -> Expected:
        if not self.found:
            return expected
        coordinates, arrays = self.coordinates, []
        parts = map(coordinates.gathered, (self.slack, self.kinked, self.singular, self.suspect))
        for array, values, slack, kinked, singular, suspect in zip(
            expected.arrays, coordinates.unpack(self.values), *parts, strict=True
        ):
            # The gradient jumps at a kink, so there is no higher derivative there at all.
            excused = {SINGULAR: singular, KINK: suspect & (expected.order > 1)}
            excused = {**array.excused, **{reason: mask for reason, mask in excused.items() if mask.any()}}
            ranged = {KINK: kinked} if kinked.any() else {}
            # Allowances were measured for what autodiff gave, so a value that takes its place gets an ordinary one.
            replaced = (values != array.values).ravel() & ~kinked | ~np.isfinite(array.values).ravel()
            allowed = array.allowed + slack + array.resolution * (magnitudes(values) + array.ordinary) * replaced
            bias = array.bias and replace(array.bias, weights=array.bias.weights * ~(suspect | singular | (slack > 0)))
            arrays.append(replace(array, values=values, allowed=allowed, excused=excused, ranged=ranged, bias=bias))
        return replace(expected, arrays=arrays, sums=self._allowing(arrays))

    def _allowing(self, arrays: Sequence[ExpectedArray]) -> TiedSums | None:
        if (sums := self.sums) is None:
            return None
        each = (np.concatenate([array.allowed for array in arrays]) - self.slack)[sums.members]
        each = np.maximum(each, 0) + max(array.resolution for array in arrays) * self.slack[sums.members]
        by_chance = 2 * np.sqrt(np.bincount(sums.labels, each * each))
        return replace(sums, allowed=sums.allowed + np.minimum(np.bincount(sums.labels, each), by_chance))

    def appeal(self, expected: Expected, actual: Arrays, wrong: Arrays, rtol: float) -> Expected:
        """Measure the point itself along wrong elements that the looks beside it may have misjudged.

        A long tie has pieces that no look saw, and a function may have a value of its own at a jump.
        """
        coordinates = self.coordinates
        claimed = coordinates.pack(actual)
        suspects = np.flatnonzero(coordinates.spread(wrong) & (self.suspect | (self.slack > 0)))
        sizes = magnitudes(claimed)
        allowed = coordinates.spread([array.allowed for array in expected.arrays]) - self.slack
        sizes_seen = np.maximum(sizes, np.abs(self.values) + self.slack)
        claim = verify.Claim(claimed, np.maximum(allowed, rtol * sizes), sizes_seen, needed=SAME)
        misses = np.nan_to_num(np.abs(claimed - self.values) - self.slack, nan=math.inf)
        valid = self._traded(claimed, claim.allowed, suspects)
        suspects = suspects[~valid[suspects]]
        for coordinate in suspects[np.argsort(-misses[suspects])][:_APPEALS]:
            if not verify.allows(self.surface, claim, int(coordinate)):
                break
            valid[coordinate] = True
        else:
            valid[suspects] = True
        return expected.excusing(KINK, coordinates.gathered(valid))

    def _traded(self, claimed: np.ndarray, allowed: np.ndarray, suspects: np.ndarray) -> np.ndarray:
        """The suspects that hold what a look gave to another of their tie, as if they traded places in a sort."""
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


def find(
    program: Program,
    coordinates: Coordinates,
    surface: Surface,
    raw: np.ndarray,
    ordinary: np.ndarray,
    trusted: bool,
    focus: np.ndarray | None = None,
) -> Kinks:
    """`raw` is what the program gives at the point. If `trusted`, that is a valid choice wherever there is one.

    A `focus` on some coordinates adds looks that move them alone and, if any kink shows, more at random.
    """
    x, count = surface.point, coordinates.of_inputs
    looking = Looks(program, coordinates, coordinates.order, surface, coordinates)
    look, at_random, rng, on_bound = looking.along, looking.at_random, looking.rng, looking.on_bound
    levels, labels, members = np.unique(np.abs(x[:count]), return_inverse=True, return_counts=True)
    outward = np.where(x[:count] < 0, -1.0, 1.0)

    apart = at_random()
    together = outward * (rng.uniform(0.25, 1, levels.size)[labels] + rng.uniform(-1, 1, count) / _TOGETHER)
    looks = [look(apart), look(-apart), look(together), look(-together)]
    if on_bound.any():
        # Only a look past a bound tells relu at 0, where 0 is valid, from a product at 0, where it is wrong.
        looks.append(look(apart, -1.0))
    if focus is not None:
        looks += [look(side * apart * (focus[:count] + 1 / FARTHER)) for side in (1, -1)]
        if (np.nan_to_num(np.ptp(looks, axis=0)) > SAME * (np.abs(raw) + ordinary)).any():
            looks += [look(at_random()) for _ in range(_MORE_LOOKS)]
    pieces = looking.pieces(looks, apart, raw, ordinary)
    kinked, singular = pieces.kinked, pieces.singular

    suspect, tied = kinked.copy(), np.zeros(x.size, bool)
    tied[:count] = members[labels] > 1
    suspect[:count] |= (np.bincount(labels, kinked[:count]) > 0)[labels] & ~singular[:count]
    if trusted:
        chosen = np.where(suspect & np.isfinite(raw), raw, math.nan)
        pieces = pieces._replace(low=np.fmin(pieces.low, chosen), high=np.fmax(pieces.high, chosen))
    ranged = kinked | (suspect & (pieces.high - pieces.low > SAME * pieces.size))
    values, slack = pieces.valid(raw, ranged)

    sums = seen = None
    if coordinates.order == 1 and not any(coordinates.complex) and kinked.any():
        terms = np.stack([*looks[:4], *(np.where(np.isfinite(each), each, looks[0]) for each in looks[4:])]) * outward
        totals = np.stack([np.bincount(labels, row) for row in terms])
        room = SAME * np.bincount(labels, np.abs(terms).max(0))
        exact = (members > 1) & (np.bincount(labels, kinked) > 0) & (np.bincount(labels, singular) == 0)
        exact &= np.ptp(totals, axis=0) <= room
        if exact.any():
            chosen = np.flatnonzero(exact[labels])
            numbers = (np.cumsum(exact) - 1)[labels[chosen]]
            allowed = (2 * np.ptp(totals, axis=0) + np.bincount(labels, pieces.drift))[exact]
            sums = TiedSums(chosen, numbers, outward[chosen], totals.mean(0)[exact], allowed, levels[exact])
            seen = terms[:, chosen]
    return Kinks(coordinates, surface, values, slack, ranged, singular, suspect, tied, sums, seen)
