"""The valid gradients where a function is not smooth, from the gradients of the smooth pieces that meet there.

Those are the gradients at points a hair away. Where they all agree, they also replace what autodiff made of the point
itself, such as 0 / 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from optest import dtypes
from optest.backends import Program
from optest.judge.expected import KINK, SINGULAR, Expected, ExpectedArray, TiedSums
from optest.truth.coordinates import Coordinates
from optest.truth.numeric import verify
from optest.truth.numeric.surface import Surface
from optest.truth.sizes import magnitudes

Arrays = Sequence[np.ndarray]

# The hair, in steps of the surface: far below any dtype's rounding but float64's, and still able to break a long tie.
_NEAR = 2.0**-36
# A second look from this many times as far tells a jump, which stays, from a slope, which grows, and from a pole.
_FARTHER = 64
# Pieces that differ by less than this share of the gradient are one piece.
_SAME = 1e-6
# The nearer look at an infinite slope is larger by this factor at least, even for that of x * log(x).
_DIVERGING = 1.02
# The change between the two looks, times this, bounds what is left to the limit, even for the slope of x**1.1.
_CREEP = 4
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
        claim = verify.Claim(claimed, np.maximum(allowed, rtol * sizes), sizes_seen, needed=_SAME)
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
    rng = np.random.default_rng(0)
    levels, labels, members = np.unique(np.abs(x[:count]), return_inverse=True, return_counts=True)
    outward = np.where(x[:count] < 0, -1.0, 1.0)
    on_bound = (
        np.zeros(count)
        if surface.bounds is None
        else (x <= surface.bounds[0])[:count] * 1.0 - (x >= surface.bounds[1])[:count]
    )

    def look(move: np.ndarray, side: float = 1.0) -> np.ndarray:
        moved = x.copy()
        moved[:count] += _NEAR * surface.reach[:count] * np.where(on_bound == 0, move, side * on_bound * np.abs(move))
        try:
            results = program.run(coordinates.arguments(moved, coordinates.order)).results
            return coordinates.pack([dtypes.widen(result) for result in results]).reshape(raw.shape)
        except Exception:
            return np.full_like(raw, math.nan)

    def at_random() -> np.ndarray:
        return rng.uniform(0.25, 1, count) * rng.choice((-1, 1), count)

    apart = at_random()
    together = outward * (rng.uniform(0.25, 1, levels.size)[labels] + rng.uniform(-1, 1, count) / _TOGETHER)
    looks = [look(apart), look(-apart), look(together), look(-together)]
    if on_bound.any():
        # Only a look past a bound tells relu at 0, where 0 is valid, from a product at 0, where it is wrong.
        looks.append(look(apart, -1.0))
    if focus is not None:
        looks += [look(side * apart * (focus[:count] + 1 / _FARTHER)) for side in (1, -1)]
        if (np.nan_to_num(np.ptp(looks, axis=0)) > _SAME * (np.abs(raw) + ordinary)).any():
            looks += [look(at_random()) for _ in range(_MORE_LOOKS)]
    pieces, far = np.stack(looks), np.stack([look(_FARTHER * apart), look(-_FARTHER * apart)])
    infinite = np.isinf(pieces).any(0)
    # A look that leaves the domain shows nothing, and its opposite stands for it.
    pieces, far = (np.where(np.isfinite(each), each, math.nan) for each in (pieces, far))
    near, far = (np.where(np.isnan(pair), pair[::-1], pair) for pair in (pieces[:2], far))

    low, high = np.fmin.reduce(pieces), np.fmax.reduce(pieces)
    largest, size = np.abs(near).max(0), np.fmax(np.abs(low), np.abs(high)) + ordinary
    singular = np.isnan(low) | infinite | ((largest > _DIVERGING * np.abs(far).max(0)) & (largest > ordinary))
    if singular.any():
        # What an infinite slope is multiplied into is no number either.
        singular |= ~np.isfinite(raw)
    span = np.nan_to_num(np.abs(far[0] - far[1]))
    kinked = (high - low > _SAME * size) & (high - low > span / 8) & ~singular
    drift = _CREEP * np.nan_to_num(np.abs(near.sum(0) - far.sum(0))) / 2

    suspect, tied = kinked.copy(), np.zeros(x.size, bool)
    tied[:count] = members[labels] > 1
    suspect[:count] |= (np.bincount(labels, kinked[:count]) > 0)[labels] & ~singular[:count]
    if trusted:
        chosen = np.where(suspect & np.isfinite(raw), raw, math.nan)
        low, high = np.fmin(low, chosen), np.fmax(high, chosen)
    values, slack = (low + high) / 2, (high - low) / 2 + drift
    ranged = kinked | (suspect & (high - low > _SAME * size))
    keep = singular | (~ranged & (np.abs(raw - values) <= slack + span + _SAME**2 * size))
    values, slack = np.where(keep, raw, values), np.where(keep, 0.0, slack + ~ranged * (span + _SAME**2 * size))

    sums = seen = None
    if coordinates.order == 1 and not any(coordinates.complex) and kinked.any():
        terms = np.stack([*looks[:4], *(np.where(np.isfinite(each), each, looks[0]) for each in looks[4:])]) * outward
        totals = np.stack([np.bincount(labels, row) for row in terms])
        room = _SAME * np.bincount(labels, np.abs(terms).max(0))
        exact = (members > 1) & (np.bincount(labels, kinked) > 0) & (np.bincount(labels, singular) == 0)
        exact &= np.ptp(totals, axis=0) <= room
        if exact.any():
            chosen = np.flatnonzero(exact[labels])
            numbers = (np.cumsum(exact) - 1)[labels[chosen]]
            allowed = (2 * np.ptp(totals, axis=0) + np.bincount(labels, drift))[exact]
            sums = TiedSums(chosen, numbers, outward[chosen], totals.mean(0)[exact], allowed, levels[exact])
            seen = terms[:, chosen]
    return Kinks(coordinates, surface, values, slack, ranged, singular, suspect, tied, sums, seen)
