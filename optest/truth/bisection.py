"""Hold a claimed gradient to finite differences, and say for each coordinate what was learnt.

One direction moves every coordinate of similar weight, so a right gradient costs two to six evaluations. A group that
does not agree sharply is halved until its trouble is down to single coordinates. What the budget does not reach is
reported as unresolved, and never as right.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from optest.arrays import norm
from optest.backends.noise import irregular
from optest.judge import Expected
from optest.truth import limits
from optest.truth.differences import Slopes, slopes, stencil
from optest.truth.limits import MARGIN, SHARP
from optest.truth.surface import CallsSpent, Surface

_CUT_SHORT = "the search by numeric slopes reached its limit of calls; check smaller inputs, for which it gets more"


@dataclass(frozen=True)
class Claim:
    """A gradient, with the error allowed in each coordinate and the size that it is held against."""

    values: np.ndarray
    allowed: np.ndarray
    size: np.ndarray
    # Relative to the size: a slope with a larger error than both this and the allowance settles nothing.
    needed: float
    # The share of its terms that rounding may leave in a slope, and what it may leave in one that is truly zero.
    of_terms: float = limits.OF_FLOAT64_TERMS
    residue: float = 0.0


class _Reading(NamedTuple):
    """The claim along one direction, and the slope of the weighted sum."""

    direction: np.ndarray
    claimed: float
    tolerance: float
    size: float
    slope: float
    # The likely error, the error if those of all outputs added up, and the half-width of a kink.
    error: float
    worst_error: float
    width: float
    is_singular: bool
    # The claim is within the tolerance and the error, and that error is small enough to mean something.
    agrees: bool = False

    @property
    def miss(self) -> float:
        return abs(self.claimed - self.slope) - self.width


class Search:
    """For each coordinate: the gradient as far as it is known, and how large an error in it could have gone unseen."""

    def __init__(self, surface: Surface, claim: Claim) -> None:
        self._claim, self._finite = claim, np.isfinite(claim.values)
        self._claimed = np.where(self._finite, claim.values, 0.0)
        # A direction with the claim's own signs, along which an error common to all elements adds up.
        self._uphill = surface.inward(self._claimed + limits.SAME * claim.size)
        self._surface = surface.limited()
        self.values, self.bound = np.array(claim.values), np.array(claim.allowed)
        # An infinite input has no slope.
        self.unresolved, self.singular = surface.reach > 0, surface.reach <= 0
        self.kinked, self.is_refuted, self.is_cut_short = np.zeros(claim.values.size, bool), False, False

    @contextmanager
    def while_calls_last(self) -> Iterator[None]:
        try:
            yield
        except CallsSpent:
            self.is_cut_short = True

    def doubting(self, expected: Expected) -> Expected:
        """What a search has left undone is never a pass."""
        return replace(expected, doubt=_CUT_SHORT) if self.is_cut_short else expected

    def agrees_at_once(self, in_bands: bool) -> bool:
        """Whether the first and cheapest slopes confirm a finite claim."""
        groups = self._bands() if in_bands else [slice(None)]
        return all(self._accept(self._read(group, is_quick=True), group) for group in groups)

    def measure(self, most_groups: int, pieces: int = 1, in_each: int = 0) -> None:
        """Stop at a wrong element, or so many `in_each` array. One stands out of a coarse allowance in `pieces`."""
        with self.while_calls_last():
            self._measure(most_groups, pieces, in_each)

    def _measure(self, most_groups: int, pieces: int, in_each: int) -> None:
        work = max(self._surface.point.size, self._surface.value.size, 1)
        budget = int(np.clip(limits.WORK / work, limits.LEAST_GROUPS, most_groups))
        waiting = [part for band in self._bands() for part in np.array_split(band, min(pieces, budget)) if part.size]
        odd, is_open = np.flatnonzero(~self._finite & self.unresolved), ~self.singular
        budget, descents = budget + len(waiting), 2 * len(self._surface.spans) * self.values.size.bit_length()
        waiting += list(odd[:: odd.size // budget + 1, None])
        wrong: Counter[int] = Counter()
        while waiting and budget > 0 and (in_each or not self.is_refuted):
            group = waiting.pop()
            group, budget = group[is_open[group]], budget - int(is_open[group].any())
            if group.size == 1 and not self.settle(int(group[0])):
                self.is_refuted, span = True, next(span for span in self._surface.spans if group[0] < span.stop)
                wrong[span.start] += 1
                is_open[span] &= wrong[span.start] < in_each
            elif group.size > 1 and not self._accept(reading := self._read(group), group):
                if descents and reading.miss > reading.tolerance + MARGIN * reading.error:
                    # A clear miss is followed down at once, at no cost to the rest.
                    waiting, budget, descents = [*waiting, *np.array_split(group, 2)], budget + 2, descents - 1
                else:
                    waiting[:0] = np.array_split(group, 2)

    def _bands(self) -> list[np.ndarray]:
        """Group the coordinates by how much each weighs in a slope."""
        weight, bands = self._claim.size * self._surface.reach, list[np.ndarray]()
        rest = np.flatnonzero(self._finite & (self._surface.reach > 0))
        is_even = weight.max(initial=0.0) <= limits.BAND**2 * weight.min(initial=math.inf)
        while rest.size and not is_even and len(bands) < limits.MOST_BANDS - 1:
            is_light = weight[rest] < weight[rest].max() / limits.BAND
            bands, rest = [*bands, rest[~is_light]], rest[is_light]
        return [*bands, rest] if rest.size else bands

    def _reading(self, direction: np.ndarray, found: Slopes) -> _Reading:
        claim, surface = self._claim, self._surface
        claimed, weights = float(self._claimed @ direction), np.abs(surface.weights)
        errors = np.where(weights > 0, weights * found.error, 0.0)
        if 0 < (still := np.count_nonzero(~found.moved)) < errors.size:
            # Most outputs that stood still do not depend on the coordinates that moved, and have no error at all.
            share = min(1.0, np.count_nonzero(direction) / still)
            errors = np.where(found.moved, errors, np.minimum(errors, errors[found.moved].max()) * share)
        terms = max(norm(weights * found.slope), abs(claimed) if claim.of_terms < SHARP else 0.0)
        return _Reading(
            direction,
            claimed,
            tolerance=norm(claim.allowed * direction) + claim.of_terms * terms,
            size=norm(claim.size * direction),
            slope=float(surface.weights @ found.slope),
            error=norm(errors),
            worst_error=float(errors.sum()) if found.is_firm else math.inf,
            width=float(weights @ found.gap),
            is_singular=bool((found.singular & (weights > 0)).any()),
        )

    def _read(self, group: np.ndarray | slice, is_quick: bool = False, is_final: bool = False) -> _Reading:
        """Take better slopes until they agree or can tell no more. A quick reading takes four, and a final one all."""
        surface, direction, firm = self._surface, np.zeros(self.values.size), None
        direction[group] = self._uphill[group]
        cheapest = [stencil(surface, direction, limits.TWO_POINT_STEP, points=2)] if is_quick else []
        for each in filter(None, islice(chain(cheapest, slopes(surface, direction)), 4 if is_quick else None)):
            reading = self._reading(direction, each)
            error, sharp = MARGIN * reading.error, max(reading.tolerance, SHARP * reading.size)
            is_sharp, is_near = error + reading.width <= sharp, reading.miss <= reading.tolerance + error
            if is_sharp and is_near and not reading.is_singular:
                return reading._replace(agrees=True)
            firm = (reading, each) if firm is None or each.is_firm else firm
            is_told = each.is_settled and (reading.is_singular or (is_near and reading.width > sharp + error))
            if each.is_firm and (is_told or (is_sharp and not is_final)):
                break
        assert firm is not None
        best, found = firm
        if is_final and best.miss > best.tolerance and found.moved.any():
            best = self._reading(direction, found._replace(moved=found.moved | self._moved_far(best)))
        error = MARGIN * best.error
        telling = max(best.tolerance, self._claim.needed * best.size, self._claim.residue * norm(best.direction))
        agrees = error + best.width <= telling and best.miss <= best.tolerance + error
        return best._replace(agrees=agrees and not (is_quick or best.is_singular))

    def _moved_far(self, reading: _Reading) -> np.ndarray | bool:
        """Outputs may stand still only by rounding. These move on a step so long that the miss could not hide there."""
        surface, direction = self._surface, reading.direction
        step = min(MARGIN**3 * surface.rounding / reading.miss, surface.room(direction)[0])
        if not limits.FIRST_STEP < step < math.inf:
            return False
        there: np.ndarray = surface.at(surface.point + step * direction)
        return np.isfinite(there) & (there != surface.value)

    def _accept(self, reading: _Reading, group: np.ndarray | slice) -> bool:
        if reading.agrees:
            unseen = 2 * (reading.tolerance + MARGIN * reading.error + reading.width)
            self.bound[group] = np.fmin(unseen / np.abs(reading.direction[group]), np.finfo(float).max)
            self.unresolved[group] = False
        return reading.agrees

    def settle(self, coordinate: int) -> bool:
        """Measure one coordinate as well as can be. Return False if that shows the claim to be wrong."""
        reading, is_finite = self._read(np.array([coordinate]), is_final=True), self._finite[coordinate]
        speed, slope = float(reading.direction[coordinate]), reading.slope
        has_slope = not reading.is_singular and math.isfinite(slope + reading.error)
        if not has_slope or not (is_finite or self._is_regular(coordinate)):
            self.singular[coordinate], self.unresolved[coordinate] = True, False
            return True
        error = MARGIN * reading.error if reading.agrees else 2 * MARGIN * reading.worst_error
        allowed = reading.tolerance + error
        is_kink, is_right = reading.width > allowed, bool(is_finite)
        if is_finite and not reading.agrees:
            if reading.miss <= allowed and not is_kink:
                return True
            # Beside tiny outputs that moved, ordinary ones may have stood still only because they are rounded.
            hidden = math.inf if abs(slope) <= error else self._surface.rounding / limits.FIRST_STEP
            if reading.miss > (allowed := allowed + min(self._claim.residue * abs(speed), hidden)):
                is_kink = is_right = _is_subgradient(self._surface, *reading[:4])
                slope = reading.claimed if is_kink else slope
        self.values[coordinate] = slope / speed if abs(slope) > 2 * reading.error else 0.0
        self.bound[coordinate] = (allowed + reading.width) / abs(speed)
        self.kinked[coordinate], self.unresolved[coordinate] = is_kink, False
        return is_right

    def _is_regular(self, coordinate: int) -> bool:
        """Unless its least move makes an infinite output finite, or another value of it defines one that is NaN."""
        surface, moved = self._surface, self._surface.point.copy()
        nearby = surface.point[coordinate] + limits.ASIDE * self._uphill[coordinate]
        for is_odd, moved[coordinate] in ((np.isinf, nearby), *((np.isnan, x) for x in limits.IN_ANY_DOMAIN)):
            if (odd := is_odd(surface.results)).any() and np.isfinite(surface.raw(moved)[odd]).any():
                return False
        return True


def _is_subgradient(surface: Surface, direction: np.ndarray, claimed: float, tolerance: float, size: float) -> bool:
    """Whether a slope of about this `size` lies among those of the smooth pieces that meet at the point.

    The two sides are not enough: the median of three tied values has slope 0 on both sides of each, yet 1 is valid.
    So the ties are broken at random, and the line is swept through the pieces that appear.
    """
    weights, rounding, bend = surface.weights, surface.rounding, limits.SECANT * size
    # As small as rounding lets secants be measured, so that a kink that is only nearby excuses nothing.
    jitter = float(np.clip(rounding / (limits.SAME * size or 1), limits.LEAST_JITTER, limits.TWO_POINT_STEP))
    span, low, high = limits.SWEEP * jitter, np.full(weights.size, np.inf), np.full(weights.size, -np.inf)
    shifts = [jitter * surface.reach * irregular(direction.size, 997 * draw) for draw in range(4)]
    # A narrow piece, such as the dip of min(|a|, |b|) around a = 0, lies on the coordinate's own value.
    for shift in (0.0, shifts[0] * (direction == 0), *shifts[1:]):
        start = surface.point + shift if surface.bounds is None else np.clip(surface.point + shift, *surface.bounds)
        least = jitter * bend + limits.SWEEP * rounding
        for secant in islice(_secants(surface, start, span * direction, least), limits.SECANTS):
            # A side that lies outside the function's domain is flat.
            secant = np.nan_to_num(secant / span, nan=0.0)
            low, high = np.minimum(low, secant), np.maximum(high, secant)
            centre, width = weights @ (low + high) / 2, np.abs(weights) @ (high - low) / 2
            # A narrow hull is only curvature, and must not hide a small error.
            if width > bend + least / jitter and abs(claimed - centre) <= width + tolerance + bend:
                return True
    return False


def _secants(surface: Surface, start: np.ndarray, span: np.ndarray, least: float) -> Iterator[np.ndarray]:
    """Along `start` plus or minus `span`. Stretches are halved where they bend by more than `least`, the most first."""
    values = {step: surface.at(start + step * span) for step in (-1.0, -0.5, 0.0, 0.5, 1.0)}
    steps, waiting = list(values), list[tuple[float, float, float]]()
    while True:
        whole = (values[steps[-1]] - values[steps[0]]) / (steps[-1] - steps[0])
        for left, right in pairwise(steps):
            yield (secant := (values[right] - values[left]) / (right - left))
            if (bend := float(np.abs(surface.weights) @ np.abs(secant - whole))) > least:
                heapq.heappush(waiting, (-bend * (right - left), left, right))
        if not waiting:
            return
        _, left, right = heapq.heappop(waiting)
        steps = [left, (left + right) / 2, right]
        values[steps[1]] = surface.at(start + steps[1] * span)
