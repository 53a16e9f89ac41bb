"""Hold a claimed gradient to finite differences, and say for each coordinate what was learnt.

One direction moves every coordinate of similar weight, so a right gradient costs two to six evaluations. A group that
does not agree sharply is halved until its trouble is down to single coordinates. What the budget does not reach is
reported as unresolved, and never as right.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from optest.arrays import norm
from optest.truth import limits
from optest.truth.differences import Slopes, slopes, stencil
from optest.truth.limits import EPS, MARGIN, SHARP
from optest.truth.subgradients import is_subgradient
from optest.truth.surface import Surface


@dataclass(frozen=True)
class Claim:
    """A gradient of `weights @ outputs`, with the error allowed in each coordinate and the size that it is held against."""

    weights: np.ndarray
    values: np.ndarray
    allowed: np.ndarray
    size: np.ndarray
    # Relative to the size: a slope with a larger error than both this and the allowance settles nothing.
    needed: float
    # The share of its terms that rounding may leave in a slope, and what it may leave in one that is truly zero.
    of_terms: float = 64 * EPS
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
        self._surface, self._claim, self._finite = surface, claim, np.isfinite(claim.values)
        self._claimed = np.where(self._finite, claim.values, 0.0)
        self.values, self.bound = np.array(claim.values), np.array(claim.allowed)
        # An infinite input has no slope.
        self.unresolved, self.singular = surface.reach > 0, surface.reach <= 0
        self.kinked, self.is_refuted = np.zeros(claim.values.size, bool), False

    def agrees_at_once(self, in_bands: bool) -> bool:
        """Whether the first and cheapest slopes confirm the claim."""
        return all(self._accept(self._read(group, most=2), group) for group in (self._bands() if in_bands else [None]))

    def measure(self, most_groups: int, pieces: int = 1) -> None:
        """A coarse allowance needs several `pieces` for one wrong element to stand out. It stops at the first one."""
        work = max(self._surface.point.size, self._surface.value.size, 1)
        budget = int(np.clip(limits.WORK / work, limits.LEAST_GROUPS, most_groups))
        bands = (self._usable if band is None else band for band in self._bands())
        waiting = [part for band in bands for part in np.array_split(band, min(pieces, budget)) if part.size]
        odd = np.flatnonzero(~self._finite & self.unresolved)
        budget, has_descended = budget + len(waiting), False
        waiting += odd[:: odd.size // budget + 1, None].tolist()
        while waiting and budget > 0 and not self.is_refuted:
            group, budget = np.asarray(waiting.pop()), budget - 1
            if group.size == 1:
                self.settle(int(group[0]))
            elif not self._accept(reading := self._read(group), group):
                if reading.miss > reading.tolerance + MARGIN * reading.error and not has_descended:
                    has_descended = True
                    self._descend(group, reading.claimed - reading.slope)
                # Breadth first, so that trouble in one place does not use up what the others need.
                waiting[:0] = np.array_split(group, 2)

    @cached_property
    def _usable(self) -> np.ndarray:
        return np.flatnonzero(self._finite & (self._surface.reach > 0))

    @cached_property
    def _uphill(self) -> np.ndarray:
        """A direction with the claim's own signs, along which an error common to all elements adds up."""
        return self._surface.inward(self._claimed + limits.SAME * self._claim.size)

    def _bands(self) -> list[np.ndarray | None]:
        """Group the coordinates by how much each weighs in a slope. None stands for all of them."""
        weight = self._claim.size * self._surface.reach
        if weight.max(initial=0.0) <= limits.BAND**2 * weight.min(initial=math.inf):
            return [None]
        rest, bands = self._usable, list[np.ndarray | None]()
        while rest.size and len(bands) < limits.MOST_BANDS - 1:
            is_light = weight[rest] < weight[rest].max() / limits.BAND
            bands, rest = [*bands, rest[~is_light]], rest[is_light]
        return [*bands, rest] if rest.size else bands

    def _readings(self, group: np.ndarray | None, most: int | None) -> Iterator[tuple[_Reading, Slopes]]:
        claim, surface, direction = self._claim, self._surface, self._uphill * self._finite
        if group is not None:
            direction = np.zeros_like(direction)
            direction[group] = self._uphill[group]
        claimed, size = float(self._claimed @ direction), norm(claim.size * direction)
        tolerance, weights = norm(claim.allowed * direction), np.abs(claim.weights)
        cheapest = [stencil(surface, direction, limits.TWO_POINT_STEP, points=2)] if most else []
        for each in filter(None, islice(chain(cheapest, slopes(surface, direction)), most)):
            errors = np.where(weights > 0, weights * each.error, 0.0)
            if 0 < (still := np.count_nonzero(~each.moved)) < errors.size:
                # Most outputs that stood still do not depend on the coordinates that moved, and have no error at all.
                share = min(1.0, np.count_nonzero(direction) / still)
                errors = np.where(each.moved, errors, np.minimum(errors, errors[each.moved].max()) * share)
            room = tolerance + claim.of_terms * max(norm(weights * each.slope), abs(claimed) * (claim.of_terms < SHARP))
            slope, worst = float(claim.weights @ each.slope), float(errors.sum()) if each.is_firm else math.inf
            is_singular = bool((each.singular & (weights > 0)).any())
            yield (
                _Reading(
                    direction, claimed, room, size, slope, norm(errors), worst, float(weights @ each.gap), is_singular
                ),
                each,
            )

    def _read(self, group: np.ndarray | None, most: int | None = None, is_final: bool = False) -> _Reading:
        """Take better slopes, up to `most`, until they agree or can tell no more. A final one tries all steps."""
        best = None
        for reading, each in self._readings(group, most):
            error, sharp = MARGIN * reading.error, max(reading.tolerance, SHARP * reading.size)
            is_sharp, is_near = error + reading.width <= sharp, reading.miss <= reading.tolerance + error
            if is_sharp and is_near and not reading.is_singular:
                return reading._replace(agrees=True)
            if best is None or each.is_firm or most:
                best = reading
            is_told = each.is_settled and (reading.is_singular or (is_near and reading.width > sharp + error))
            if each.is_firm and (is_told or (is_sharp and not is_final)):
                break
        assert best is not None
        error, claim = MARGIN * best.error, self._claim
        is_telling = error + best.width <= max(
            best.tolerance, claim.needed * best.size, claim.residue * norm(best.direction)
        )
        return best._replace(
            agrees=is_telling and best.miss <= best.tolerance + error and not (most or best.is_singular)
        )

    def _accept(self, reading: _Reading, group: np.ndarray | None) -> bool:
        if reading.agrees:
            where = slice(None) if group is None else group
            unseen = 2 * (reading.tolerance + MARGIN * reading.error + reading.width)
            self.bound[where] = np.fmin(unseen / np.abs(reading.direction[where]), np.finfo(float).max)
            self.unresolved[where] = False
        return reading.agrees

    def _descend(self, group: np.ndarray, miss: float) -> None:
        """Follow the larger share of a disagreement down to one coordinate, by rough slopes alone."""
        while group.size > 1:
            first, second = np.array_split(group, 2)
            rough = self._read(first, most=2)
            part = rough.claimed - rough.slope
            group, miss = (first, part) if abs(part) >= abs(miss - part) else (second, miss - part)
        self.settle(int(group[0]))

    def settle(self, coordinate: int) -> None:
        """Measure one coordinate as well as can be."""
        reading = self._read(np.array([coordinate]), is_final=True)
        speed, slope = float(reading.direction[coordinate]), reading.slope
        is_finite = self._finite[coordinate]
        if (
            reading.is_singular
            or not math.isfinite(slope + reading.error)
            or (not is_finite and self._is_pole(coordinate))
        ):
            self.singular[coordinate], self.unresolved[coordinate] = True, False
            return
        error = MARGIN * reading.error if reading.agrees else 2 * MARGIN * reading.worst_error
        allowed = reading.tolerance + error
        is_kink = reading.width > allowed
        if not is_finite:
            self.is_refuted = True
        elif not reading.agrees and reading.miss <= allowed and not is_kink:
            return
        elif not reading.agrees:
            # Beside tiny outputs that moved, ordinary ones may have stood still only because they are rounded.
            rounding = EPS * norm(self._claim.weights * self._surface.value) + norm(
                self._claim.weights * self._surface.error
            )
            allowed += min(
                self._claim.residue * abs(speed), math.inf if abs(slope) <= error else rounding / limits.FIRST_STEP
            )
            if reading.miss > allowed:
                is_kink = is_subgradient(self._surface, self._claim.weights, *reading[:4], rounding)
                slope, self.is_refuted = reading.claimed if is_kink else slope, self.is_refuted or not is_kink
        self._note(coordinate, slope / speed * (abs(slope) > 2 * reading.error), (allowed + reading.width) / abs(speed))
        self.kinked[coordinate] = is_kink

    def _is_pole(self, coordinate: int) -> bool:
        """Whether its least move makes an infinite output finite, or another value of it defines one that is NaN."""
        surface = self._surface
        nearby = surface.point[coordinate] + limits.ASIDE * self._uphill[coordinate]
        for is_odd, value in ((np.isinf, nearby), *((np.isnan, value) for value in (1.0, 0.5, 2.0))):
            if (odd := is_odd(surface.results)).any():
                moved = np.where(np.arange(surface.point.size) == coordinate, value, surface.point)
                if np.isfinite(surface.raw(moved)[odd]).any():
                    return True
        return False

    def survey(self) -> None:
        """Rough slopes, to say how much else is wrong. Tied coordinates and zeros may sit on kinks, and are left out."""
        point = self._surface.point
        _, labels, counts = np.unique(np.abs(point), return_inverse=True, return_counts=True)
        for coordinate in np.flatnonzero(self.unresolved & self._finite & (counts[labels] == 1) & (point != 0)):
            rough = self._read(np.array([coordinate]), most=2)
            speed, error = rough.direction[coordinate], 2 * rough.width + MARGIN * rough.error
            if math.isfinite(rough.slope + error):
                bound = (rough.tolerance + error) / abs(speed) + self._claim.residue
                self._note(coordinate, rough.slope / speed * (abs(rough.slope) > error), bound)

    def _note(self, coordinate: int, value: float, bound: float) -> None:
        self.values[coordinate], self.bound[coordinate], self.unresolved[coordinate] = value, bound, False
