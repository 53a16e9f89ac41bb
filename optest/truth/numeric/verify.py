"""Hold a claimed gradient to numeric slopes, and say for each coordinate what was learnt.

One direction moves every coordinate of similar weight, so a right gradient costs two to eight evaluations. A group that
does not agree sharply is halved until its trouble is down to single coordinates. What the budget does not reach is
reported as unresolved, and never as right.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from optest.truth.numeric import neighbourhood
from optest.truth.numeric.slopes import FIRST_STEP, Estimate, differences, estimates
from optest.truth.numeric.surface import EPS, Line, Surface, norm

# Relative to the gradient's size: the error at which a slope is good enough to stop at.
_SHARP = 1e-8
# An estimate's likely error times this is taken as its bound, and twice that for its worst error.
_MARGIN = 4
# Coordinates whose weights differ by more than this get directions of their own, or the heavy would hide the light.
_BAND, _MOST_BANDS = 2.0**7, 8
# How many elements may be evaluated in all, counting each group of coordinates once, and the limits on the groups.
_WORK, _LEAST_GROUPS = 2e7, 16
# A gradient with at most this many coordinates is measured in full once it is known to be wrong, to describe it.
_SURVEYED = 2048
_LARGE = 2**12


@dataclass(frozen=True)
class Claim:
    """A gradient in flat coordinates, with the error allowed in each and the magnitude that it is measured against."""

    values: np.ndarray
    allowed: np.ndarray
    size: np.ndarray
    # Relative to the size: a slope with a larger error than both this and the allowance settles nothing.
    needed: float
    # Of the dtype that it was computed in, and how many roundings of the point it may reflect.
    eps: float = EPS
    conditioning: float = 0.0
    # What rounding may leave in an element whose true slope is zero because ordinary terms cancel.
    residue: float = 0.0


@dataclass
class Measured:
    """For each coordinate: the gradient as far as it is known, and how large an error in it could have gone unseen."""

    values: np.ndarray
    bound: np.ndarray
    unresolved: np.ndarray
    singular: np.ndarray
    kinked: np.ndarray
    # Whether some coordinate is known to differ from the claim.
    refuted: bool = False


class _Reading(NamedTuple):
    line: Line
    claimed: float
    tolerance: float
    size: float
    best: Estimate
    # The claim is within the tolerance and the error, and that error is small enough to mean something.
    agrees: bool

    @property
    def miss(self) -> float:
        return abs(self.claimed - self.best.value) - self.best.width

    @property
    def certain(self) -> float:
        return self.tolerance * math.sqrt(self.line.support) + 2 * _MARGIN * self.best.worst_error

    @property
    def disagrees(self) -> bool:
        return self.miss > self.tolerance + _MARGIN * self.best.error


def agrees_at_once(surface: Surface, claim: Claim, banded: bool = True) -> np.ndarray | None:
    """The bound on each coordinate's error, if the first and cheapest slopes confirm the claim."""
    search = _Search(surface, claim)
    for group in search.bands() if banded else [None]:
        reading = search.read(group, quick=True)
        if retried := not reading.agrees and not reading.disagrees and claim.values.size > _LARGE:
            # Among so many, a few coordinates are tiny by chance, and their slopes need longer steps.
            reading = search.read(group)
        if (retried and reading.best.width > reading.tolerance) or not search.accept(reading, group):
            return None
    return search.measured.bound


def allows(surface: Surface, claim: Claim, coordinate: int) -> bool:
    """Whether one coordinate's slope is as claimed, is a kink that admits the claim, or does not exist."""
    search = _Search(surface, claim)
    search.settle(coordinate)
    return not (search.measured.refuted or search.measured.unresolved[coordinate])


def measure(surface: Surface, claim: Claim, most_groups: int, pieces: int = 1, survey: bool = False) -> Measured:
    """A coarse allowance needs several `pieces` for one wrong element to stand out. It stops at the first wrong one."""
    search = _Search(surface, claim)
    work = max(surface.point.size, surface.value.size, 1)
    budget = int(np.clip(_WORK / work, _LEAST_GROUPS, most_groups))
    odd = np.flatnonzero(~np.isfinite(claim.values))
    odd = odd[:: odd.size // budget + 1]
    singular = [at for at in odd.tolist() if (surface.origin or surface).has_no_slope(at)]
    search.measured.singular[singular] = True
    search.measured.unresolved[singular] = False
    odd = np.setdiff1d(odd, singular)
    waiting = [
        part
        for band in search.bands()
        for part in np.array_split(search.usable if band is None else band, min(pieces, budget))
        if part.size
    ]
    budget += len(waiting)
    waiting += np.array_split(odd, odd.size) if odd.size else []
    descended = False
    while waiting and budget > 0 and not search.measured.refuted:
        group = waiting.pop()
        budget -= 1
        if group.size == 1:
            search.settle(int(group[0]))
        elif not search.accept(reading := search.read(group), group):
            if reading.disagrees and not descended:
                descended = True
                search.descend(group, reading)
            # Breadth first, so that trouble in one place does not use up what the others need.
            waiting[:0] = np.array_split(group, 2)
    if search.measured.refuted and survey and claim.values.size <= min(_SURVEYED, 2 * most_groups):
        search.survey()
    return search.measured


class _Search:
    def __init__(self, surface: Surface, claim: Claim) -> None:
        self.surface, self.claim = surface, claim
        self._finite = np.isfinite(claim.values)
        self._values = claim.values if self._finite.all() else np.where(self._finite, claim.values, 0.0)
        # An infinite input has no slope.
        movable = surface.reach > 0
        none = np.zeros(movable.size, bool)
        self.measured = Measured(claim.values, np.array(claim.allowed), movable, ~movable, none)

    @cached_property
    def usable(self) -> np.ndarray:
        return np.flatnonzero(self._finite & (self.surface.reach > 0))

    @cached_property
    def _uphill(self) -> np.ndarray:
        """A direction with the claim's own signs, along which an error common to all elements adds up."""
        signs = self.claim.size * 1e-6
        signs += self._values
        if (inward := self.surface.inward) is not None:
            signs = np.where(inward == 0, signs, inward)
        return np.copysign(self.surface.stride, signs, out=signs) * self._finite

    def bands(self) -> list[np.ndarray | None]:
        """Group the coordinates by how much each weighs in a slope. None stands for all of them."""
        weight = self.claim.size * self.surface.reach
        heaviest, lightest = float(weight.max(initial=0.0)), float(weight.min(initial=math.inf))
        if heaviest <= _BAND**2 * lightest:
            return [None]
        rest = self.usable
        bands: list[np.ndarray] = []
        while rest.size and len(bands) < _MOST_BANDS - 1:
            heavy = ~(weight[rest] < weight[rest].max() / _BAND)
            bands.append(rest[heavy])
            rest = rest[~heavy]
        return [*bands, rest] if rest.size else list(bands)

    def _direction(self, group: np.ndarray | None) -> np.ndarray:
        if group is None or group.size == self._values.size > 1:
            return self._uphill
        if group.size == 1:
            return self.surface.along(int(group[0]))
        direction = np.zeros_like(self._values)
        direction[group] = self._uphill[group]
        return direction

    def read(self, group: np.ndarray | None, quick: bool = False, final: bool = False) -> _Reading:
        claim, line = self.claim, Line(self.surface, self._direction(group))
        claimed = float(self._values @ line.direction)
        size = norm(claim.size * line.direction)
        # The claim's own sum is rounded too.
        tolerance = norm(claim.allowed * line.direction) + 64 * EPS * abs(claimed)
        best = Estimate(math.nan, math.inf)
        for position, estimate in enumerate(estimates(line)):
            miss, error = abs(claimed - estimate.value), _MARGIN * (estimate.error + claim.eps * estimate.natural)
            sharp = max(tolerance, _SHARP * size) + (_SHARP + _MARGIN * claim.eps) * estimate.natural
            if miss <= tolerance + error and error + estimate.width <= sharp:
                return _Reading(line, claimed, tolerance, size, estimate, True)
            if quick and (position or not line.two_sided(FIRST_STEP)):
                return _Reading(line, claimed, tolerance, size, estimate, False)
            if math.isfinite(estimate.worst_error) or (estimate.singular and estimate.settled):
                best = estimate
                within_kink = estimate.width > sharp + error and miss <= estimate.width + tolerance + error
                if (estimate.settled and (estimate.singular or within_kink)) or (
                    not final and error + estimate.width <= sharp
                ):
                    break
        error = _MARGIN * best.error + best.width
        telling = error <= max(tolerance, claim.needed * size, claim.residue * norm(line.direction))
        return _Reading(
            line, claimed, tolerance, size, best, telling and abs(claimed - best.value) <= tolerance + error
        )

    def accept(self, reading: _Reading, group: np.ndarray | None) -> bool:
        if reading.agrees:
            where = slice(None) if group is None else group
            unseen = 2 * (reading.tolerance + _MARGIN * reading.best.error + reading.best.width)
            with np.errstate(divide="ignore", invalid="ignore"):
                self.measured.bound[where] = np.fmin(
                    unseen / np.abs(reading.line.direction[where]), np.finfo(float).max
                )
            self.measured.unresolved[where] = False
        return reading.agrees

    def descend(self, group: np.ndarray, whole: _Reading) -> None:
        """Follow the larger share of a disagreement down to one coordinate, by rough slopes alone."""
        rest, miss = group, whole.claimed - whole.best.value
        while rest.size > 1:
            first, second = np.array_split(rest, 2)
            rough = self.read(first, quick=True)
            part = (rough.claimed - rough.best.value) * self._speed_ratio(first, rough)
            rest, miss = (first, part) if abs(part) >= abs(miss - part) else (second, miss - part)
        coordinate, measured = int(rest[0]), self.measured
        self.settle(coordinate)
        if not (measured.refuted or measured.kinked[coordinate] or measured.singular[coordinate]):
            # An error spread thinly over many elements shows in their sum but in none alone.
            halves = [self.read(half, final=True) for half in np.array_split(group, 2)]
            if all(half.miss > half.certain and half.best.width <= half.tolerance for half in halves) and whole.claimed:
                largest = int(group[np.abs(self._values[group]).argmax()])
                value = self._values[largest] * whole.best.value / whole.claimed
                self._note(largest, value, min(self.claim.allowed[largest], abs(value - self._values[largest]) / 2))
                measured.refuted = True

    def _speed_ratio(self, group: np.ndarray, reading: _Reading) -> float:
        """A single coordinate may be measured against the direction that it has in a group."""
        return 1.0 if group.size > 1 else float(self._uphill[group[0]] / reading.line.direction[group[0]])

    def settle(self, coordinate: int) -> None:
        """Measure one coordinate as well as can be."""
        claim, measured = self.claim, self.measured
        reading = self.read(np.array([coordinate]), final=True)
        line, best = reading.line, reading.best
        speed = float(line.direction[coordinate])
        if best.singular or not math.isfinite(best.value + best.error) or (best.steep and not reading.agrees):
            measured.singular[coordinate], measured.unresolved[coordinate] = True, False
            return
        error = _MARGIN * best.error if reading.agrees else 2 * _MARGIN * best.worst_error
        slope, allowed, kinked = best.value, reading.tolerance + error, best.width > reading.tolerance + error
        if not self._finite[coordinate]:
            measured.refuted = True
        elif not reading.agrees and reading.miss <= allowed:
            if not kinked:
                return
        elif not reading.agrees:
            # Beside tiny outputs that moved, ordinary ones may have stood still only because they are rounded.
            hidden = math.inf if abs(slope) <= error else self.surface.rounding / FIRST_STEP
            allowed += min(claim.residue * abs(speed), hidden)
            allowed += claim.conditioning * max(neighbourhood.wobble(line, claim.eps) - 2 * claim.eps * abs(slope), 0.0)
            if reading.miss > allowed:
                if neighbourhood.agrees_at_some_step(line, reading.claimed, reading.tolerance, reading.miss):
                    slope = reading.claimed
                elif neighbourhood.is_subgradient(
                    line, reading.claimed, reading.tolerance, reading.size, best.rounding
                ):
                    slope, kinked = reading.claimed, True
                else:
                    measured.refuted = True
        measured.kinked[coordinate] = kinked
        self._note(coordinate, slope / speed * (abs(slope) > 2 * best.error), (allowed + best.width) / abs(speed))

    def _note(self, coordinate: int, value: float, bound: float) -> None:
        measured = self.measured
        measured.values = measured.values.copy() if measured.values is self.claim.values else measured.values
        measured.values[coordinate], measured.bound[coordinate], measured.unresolved[coordinate] = value, bound, False

    def survey(self) -> None:
        """Rough slopes for the other coordinates, but not for tied ones or zeros, which may sit on unseen kinks."""
        surface = self.surface
        _, labels, counts = np.unique(np.abs(surface.point), return_inverse=True, return_counts=True)
        for coordinate in np.flatnonzero(
            self.measured.unresolved & self._finite & (counts[labels] == 1) & (surface.point != 0)
        ).tolist():
            direction = surface.along(coordinate)
            if only := differences(Line(surface, direction), FIRST_STEP):
                speed = direction[coordinate]
                error = np.abs(surface.weights) @ (2 * only.gap + _MARGIN * only.noise * only.moved) / abs(speed)
                slope = surface.weights @ only.slope / speed
                if math.isfinite(slope + error):
                    self._note(
                        coordinate,
                        slope * (abs(slope) > error),
                        self.claim.allowed[coordinate] + self.claim.residue + error,
                    )
