"""The valid derivatives where a function is not smooth: any between those of the pieces that meet there.

Moving the inputs by far less than a rounding shows the pieces. Where they agree, they also replace what
autodiff made of the point itself, such as 0 / 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, magnitudes
from optest.errors import tolerating
from optest.judge import Comparison, compare
from optest.judge.expected import AT_TIES, KINK, SINGULAR, Expected, TiedSums
from optest.results.tolerance import Standard
from optest.samples.point import Point
from optest.truth import limits
from optest.truth.allowance import unmeasured
from optest.truth.bisection import Claim, Search
from optest.truth.limits import SAME
from optest.truth.perturb import Perturbed
from optest.truth.sources import Sources
from optest.truth.surface import Coordinates, Packing, Surface


class Pieces(NamedTuple):
    """For each coordinate of the results."""

    low: np.ndarray
    high: np.ndarray
    size: np.ndarray
    # How much a result changes between the farther points, and how far it may be from its limit.
    span: np.ndarray
    drift: np.ndarray
    kinked: np.ndarray
    singular: np.ndarray
    # The results grow like 1 / distance, so the function itself does not tend to its value at the point.
    jumps: np.ndarray

    def including(self, own: np.ndarray, where: np.ndarray | bool) -> Pieces:
        """With the point's own value as one more piece."""
        own = np.where(where & np.isfinite(own), own, math.nan)
        low, high = np.fmin(self.low, own), np.fmax(self.high, own)
        return self._replace(low=low, high=high, kinked=self.kinked | (where & (high - low > SAME * self.size)))

    def valid(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The middle and the half-width of what is valid. `raw` stands where it fits a single piece."""
        values, slack = (self.low + self.high) / 2, (self.high - self.low) / 2 + self.drift
        blur = self.span + SAME**2 * self.size
        keep = self.singular | (~self.kinked & (np.abs(raw - values) <= slack + blur))
        return np.where(keep, raw, values), np.where(keep, 0.0, slack + ~self.kinked * blur)


class Neighbours:
    """What a derivative's program gives beside the point. A move has a number up to 1 for each input coordinate."""

    def __init__(self, perturbed: Perturbed, coordinates: Coordinates, surface: Surface) -> None:
        self._perturbed, self.coordinates, self.surface = perturbed, coordinates, surface
        self.raw = coordinates.results.pack(perturbed.values)
        self.ordinary = coordinates.results.repeated(perturbed.ordinary)
        self.count, self._rng = coordinates.of_inputs, np.random.default_rng(0)
        # Whether to take the magnitudes of the tangents.
        self.unsigned = False
        x, bounds = surface.point, surface.bounds
        self._inward = (np.zeros(x.size) if bounds is None else (x <= bounds[0]) * 1.0 - (x >= bounds[1]))[: self.count]

    def along(self, move: np.ndarray, side: float = 1.0) -> np.ndarray:
        """A coordinate on a bound moves inward, or outward on the negative `side`."""
        moved, coordinates = self.surface.point.copy(), self.coordinates
        move = np.where(self._inward == 0, move, side * self._inward * np.abs(move))
        moved[: self.count] += limits.NEAR * self.surface.reach[: self.count] * move
        arguments, inputs = coordinates.arguments(moved, coordinates.order), len(coordinates.point.sample.arrays)
        arguments[inputs:] = [np.asarray(np.abs(x), x.dtype) if self.unsigned else x for x in arguments[inputs:]]
        results = self._perturbed.run(arguments)
        return np.full(self.raw.size, math.nan) if results is None else coordinates.results.pack(results)

    def at_random(self) -> np.ndarray:
        return self._rng.uniform(0.25, 1, self.count) * self._rng.choice((-1, 1), self.count)

    def around(self, moves: Arrays) -> list[np.ndarray]:
        """Along and against each move, and past a bound: only that tells relu at 0 from a product, which is smooth."""
        seen = [self.along(side * move) for move in moves for side in (1, -1)]
        return [*seen, self.along(moves[0], -1.0)] if self._inward.any() else seen

    def pieces(self, seen: Arrays, first: np.ndarray) -> Pieces:
        """What some points show, of which the first two are along the move `first` and against it."""
        near, far = np.stack(seen), np.stack([self.along(side * limits.FARTHER * first) for side in (1, -1)])
        is_infinite = np.isinf(near).any(0)
        # A point outside the domain shows nothing, and its opposite stands for it.
        every, far = (np.where(np.isfinite(each), each, math.nan) for each in (near, far))
        near, far = (np.where(np.isnan(pair), pair[::-1], pair) for pair in (every[:2], far))
        low, high = np.fmin.reduce(every), np.fmax.reduce(every)
        largest, farther, size = np.abs(near).max(0), np.abs(far).max(0), np.fmax(-low, high) + self.ordinary
        diverges = largest > np.maximum(limits.DIVERGING * farther, self.ordinary)
        singular = np.isnan(low) | is_infinite | diverges
        # What an infinite slope is multiplied into is no number either.
        singular |= singular.any() & ~np.isfinite(self.raw)
        span = np.nan_to_num(np.abs(far[0] - far[1]))
        kinked = (high - low > SAME * size) & (high - low > span / math.sqrt(limits.FARTHER)) & ~singular
        drift = limits.MARGIN * np.nan_to_num(np.abs(near.sum(0) - far.sum(0))) / 2
        jumps = diverges & (largest > limits.FARTHER / 2 * farther)
        return Pieces(low, high, size, span, drift, kinked, singular, jumps)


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
    # Where the function was given a finite value at a jump, so that its gradient may be anything but NaN.
    jumps: np.ndarray | bool = False
    notes: tuple[str, ...] = ()

    @property
    def found(self) -> bool:
        return bool(self.slack.any() or self.singular.any() or self.suspect.any())

    def apply(self, expected: Expected) -> Expected:
        if not self.found:
            return expected
        expected = expected.on_host()
        masks, arrays = (self.kinked, self.singular, self.suspect, self.singular & self.jumps), []
        parts = map(self.results.gathered, (self.slack, *masks))
        for array, values, *each in zip(expected.arrays, self.results.unpack(self.values), *parts, strict=True):
            slack, kinked, singular, suspect, jumps = each
            # Allowances were measured for what autodiff gave, so a value that takes its place gets an ordinary one.
            replaced = (values != array.values).ravel() | ~np.isfinite(array.values).ravel()
            slack = slack + array.resolution * (magnitudes(values) + array.ordinary) * replaced
            # The derivative jumps at a kink, so there is no higher one there at all.
            array = array.excusing(SINGULAR, singular).excusing(KINK, suspect & (expected.order > 1))
            arrays.append(replace(array.widened(KINK, slack, kinked), values=values, never_nan=jumps))
        if (sums := self.sums) is not None:
            allowed = np.concatenate([array.allowed for array in expected.arrays])[sums.members]
            sums = sums.allowing(allowed + expected.resolution * (np.abs(self.values) + self.slack)[sums.members])
        return replace(expected, arrays=arrays, sums=sums, notes=self.notes)

    def accepting(self, own: np.ndarray, ordinary: np.ndarray) -> Kinks:
        """With what the chain rule gives where several maxima or minima meet. It need not be a subgradient."""
        own, sums = np.where(np.isfinite(own) & ~self.singular, own, self.values), self.sums
        beyond, blur = np.fmax(np.abs(own - self.values) - self.slack, 0.0), SAME * (np.abs(own) + ordinary)
        if sums is not None:
            totals, room = (np.bincount(sums.labels, x) for x in (own[sums.members] * sums.signs, blur[sums.members]))
            sums = sums if (np.abs(totals - sums.values) <= sums.allowed + room).all() else None
        values, slack = self.values + np.copysign(beyond / 2, own - self.values), self.slack + beyond / 2
        notes = (AT_TIES,) * bool(sums is not self.sums or (beyond > blur).any())
        return replace(self, values=values, slack=slack, kinked=self.kinked | (beyond > blur), sums=sums, notes=notes)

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
        with search.while_calls_last():
            for coordinate in np.flatnonzero(suspects)[np.argsort(-misses[suspects])][: limits.APPEALS]:
                if not search.settle(coordinate) or search.unresolved[coordinate]:
                    suspects &= ~search.unresolved
                    suspects[coordinate] = False
                    break
        return search.doubting(expected.excusing(KINK, results.gathered(suspects)))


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
        is_smooth = (np.ptp([beside.raw, *seen], axis=0) <= SAME * (np.abs(beside.raw) + beside.ordinary)).all()
        seen += [beside.along(beside.at_random()) for _ in range(0 if is_smooth else limits.ORDERS)]
    pieces = beside.pieces(seen, apart)
    suspect = pieces.kinked.copy()
    suspect[:count] |= (np.bincount(labels, pieces.kinked[:count]) > 0)[labels] & ~pieces.singular[:count]
    valid = pieces.including(beside.raw if is_valid else beside.raw * math.nan, suspect)
    kinks = Kinks(coordinates, *valid.valid(beside.raw), valid.kinked, pieces.singular, suspect, jumps=pieces.jumps)
    if coordinates.order > 1 or max(coordinates.widths) > 1 or not pieces.kinked.any():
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
    return Kinks(beside.coordinates.results, *pieces.valid(beside.raw), pieces.kinked, pieces.singular, pieces.kinked)


def held_to_choice(passed: Comparison, sources: Sources, point: Point, backend: str, standard: Standard) -> Comparison:
    """A gradient is linear in its cotangent even at a kink, so order 2 must follow the subgradient that was chosen.

    This judges a few elements that a kink had excused. The op's choice on any route, or in float64, is right.
    """
    first, inputs, expected = point.stage(1), len(point.sample.arrays), passed.expected
    if not any(KINK in array.excused for array in expected.arrays):
        return passed
    weights = point.stage(2).wide[len(first.arguments) :]

    def slopes(number: int, position: int) -> Iterator[float]:
        for given in (first.wide, first.arguments):
            unit = [np.zeros_like(cotangent) for cotangent in given[inputs:]]
            unit[number].flat[position] = 1
            for kernel in sources.kernels(point, 1, backend, given):
                with tolerating():
                    results = map(dtypes.widen, kernel.build(False).run([*given[:inputs], *unit]).results)
                    yield sum(np.vdot(*pair).real for pair in zip(weights, results, strict=True))

    for number, which in enumerate(range(len(first.names), len(expected.arrays))):
        array, found = expected.arrays[which], passed.actual[which].ravel()
        room = max(array.resolution, unmeasured(standard).rtol) * (np.abs(found) + array.ordinary)
        for at in np.flatnonzero(array.excused.get(KINK, False) & np.isrealobj(found))[: limits.HELD]:
            if (choices := list(slopes(number, at))) and all(abs(found[at] - each) > room[at] for each in choices):
                values, allowed, free = array.values.copy(), array.allowed.copy(), array.excused[KINK].copy()
                values.flat[at], allowed[at], free[at] = choices[-1], room[at], False
                array = replace(array, values=values, allowed=allowed, excused={**array.excused, KINK: free}, ranged={})
                return compare(passed.actual, expected.replacing(which, array))
    return passed
