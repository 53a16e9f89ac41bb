"""Judge a claimed gradient against a terrain's numeric slopes, and name the element that is wrong.

One direction moves every coordinate of similar weight, so a right gradient costs two to eight evaluations. Only a
disagreement starts a search, and only a smooth, well-measured, well-conditioned disagreement ends in a failure.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from optest.oracle.measure import Claim, Finding, Gauge, Kind
from optest.oracle.slopes import FIRST_STEP, rung
from optest.oracle.terrain import Line, Terrain

# Coordinates whose weights differ by more than this get directions of their own, or the heavy would hide the light.
_BAND = 2.0**7
_MOST_BANDS = 6
_KINKS_SAMPLED = 6
_MOST_SUSPECTS = 12
_MANY = 4096


@dataclass
class Verdict:
    """What the oracle found. A gradient is right if nothing is `wrong` and nothing is `unresolved`."""

    wrong: Finding | None = None
    unresolved: Finding | None = None
    # Whether any slope was confirmed, any was only bounded as at a kink, and any is infinite or undefined.
    confirmed: bool = False
    kinked: bool = False
    singular: bool = False
    used: float = 0.0

    @property
    def right(self) -> bool:
        return self.wrong is None and self.unresolved is None


def verify(terrain: Terrain, claim: Claim, pieces: int = 1) -> Verdict:
    """Judge every coordinate. A coarse tolerance needs several `pieces`, so that one wrong element stands out."""
    search = _Search(Gauge(terrain, claim))
    if not search.finite_where_it_must_be():
        return search.verdict
    for band in _bands(terrain, claim):
        parts = [band] if pieces == 1 else np.array_split(_members(band, terrain), pieces)
        for part in parts:
            if (part is None or part.size) and not search.examine(part):
                return search.verdict
    return search.verdict


def verify_suspects(terrain: Terrain, claim: Claim, suspects: np.ndarray) -> Verdict:
    """Judge the first few of some coordinates, each with those tied to it and alone."""
    search = _Search(Gauge(terrain, claim))
    if search.finite_where_it_must_be():
        suspects = suspects[search.gauge.usable[suspects]][:_MOST_SUSPECTS]
        ties = search.gauge.ties
        for suspect in suspects:
            if search.conclude(search.gauge.alone(suspect)):
                return search.verdict
        for label in dict.fromkeys(ties.labels[suspects].tolist()):
            if ties.counts[label] > 1 and search.conclude(search.gauge.together(np.array([label]), final=True)):
                break
    return search.verdict


def survey(terrain: Terrain, claim: Claim) -> tuple[np.ndarray, np.ndarray]:
    """A rough numeric gradient, coordinate by coordinate, and the error to allow in each. It only describes."""
    slopes, allowed = np.full(terrain.point.size, math.nan), np.array(claim.allowed)
    for coordinate in range(terrain.point.size):
        direction = terrain.along(coordinate)
        if (speed := direction[coordinate]) and (only := rung(Line(terrain, direction), FIRST_STEP)):
            slope = terrain.weights @ only.slope / speed
            error = np.abs(terrain.weights) @ (2 * only.gap + 4 * only.noise * only.moved) / abs(speed)
            slopes[coordinate] = slope if abs(slope) > min(error, 1e-9 * claim.size[coordinate]) else 0.0
            allowed[coordinate] += error
    return slopes, allowed


@dataclass
class _Search:
    gauge: Gauge
    verdict: Verdict = field(default_factory=Verdict)
    samples_left: int = 4 * _KINKS_SAMPLED

    def finite_where_it_must_be(self) -> bool:
        """NaN and infinity are excused only at a point where some true slope is infinite or undefined."""
        gauge = self.gauge
        if gauge.nonfinite is None:
            return True
        if gauge.terrain.undefined is None and gauge.measure_all().kind is not Kind.SINGULAR:
            for coordinate in gauge.nonfinite[:: max(1, gauge.nonfinite.size // 4)]:
                finding = gauge.alone(coordinate)
                if finding.kind is Kind.WRONG:
                    self.verdict.wrong = finding
                    return False
        self.verdict.singular = True
        return True

    def examine(self, coordinates: np.ndarray | None) -> bool:
        """Judge some coordinates, or all for None. Return False if one is wrong."""
        gauge = self.gauge
        whole = gauge.apart(coordinates)
        if whole.kind is Kind.AGREES:
            self.conclude(whole)
            return True
        members = _members(coordinates, gauge.terrain)
        members = members[gauge.usable[members]]
        ties = gauge.ties
        # Moving tied values together and leaving zeros alone keeps most kinks shut, so slopes there must be exact.
        labels = np.unique(ties.labels[members])
        for group in (labels[labels != ties.zero], labels[labels == ties.zero]):
            if group.size and self._bisect(group, tied=True):
                return False
        is_tied = ties.counts[ties.labels[members]] > 1
        if is_tied.any() and self._bisect(members[is_tied], tied=False):
            return False
        if whole.kind is Kind.DISAGREES and not (self.verdict.kinked or self.verdict.singular):
            self._thin_error(members[~is_tied])
        return self.verdict.wrong is None

    def _thin_error(self, untied: np.ndarray) -> None:
        """The signs that keep ties tied can cancel an error common to a large array, which its own signs add up."""
        gauge = self.gauge
        for span in gauge.terrain.spans:
            members = untied[(untied >= span.start) & (untied < span.stop)]
            if members.size >= _MANY:
                halves = [gauge.apart(half, final=True) for half in np.array_split(members, 2)]
                if all(half.kind is Kind.WRONG for half in halves):
                    self.verdict.wrong = gauge.spread(halves[0], int(members[np.abs(gauge.values[members]).argmax()]))
                    return

    def _bisect(self, units: np.ndarray, tied: bool) -> bool:
        """Search classes of tied coordinates, or single ones. Return True if something is wrong."""
        gauge = self.gauge
        measure = gauge.together if tied else gauge.apart
        budget = int(np.clip(2e7 / max(gauge.terrain.point.size, gauge.terrain.value.size), 6, 48))
        waiting, descended = [units], False
        while waiting:
            group = waiting.pop()
            finding = measure(group, final=group.size == 1)
            budget -= 1
            if group.size == 1 or finding.kind is Kind.AGREES:
                if self.conclude(finding):
                    return True
                continue
            if finding.kind is Kind.DISAGREES and not descended:
                descended = True
                if self._descend(group, finding, tied):
                    return True
            if not tied and (finding.kind is not Kind.DISAGREES or self.verdict.kinked):
                # Each of these may sit on a kink of its own, and their sums were already judged.
                sampled = gauge.sample(group, _KINKS_SAMPLED)[: max(self.samples_left, 0)]
                self.samples_left -= sampled.size
                if any(self.conclude(gauge.alone(coordinate)) for coordinate in sampled):
                    return True
            elif budget > 0:
                waiting += reversed(np.array_split(group, 2))
            else:
                self.conclude(finding)
        return False

    def _descend(self, group: np.ndarray, whole: Finding, tied: bool) -> bool:
        """Follow the larger share of a disagreement down to one unit, by rough slopes alone."""
        gauge = self.gauge
        measure = gauge.together if tied else gauge.apart
        rest, miss = group, whole.miss
        while rest.size > 1:
            first, second = np.array_split(rest, 2)
            first_miss = measure(first, rough=True).miss
            rest, miss = (
                (first, first_miss) if abs(first_miss) >= abs(miss - first_miss) else (second, miss - first_miss)
            )
        leaf = measure(rest, final=True)
        if self.conclude(leaf):
            return True
        # An error spread thinly over many elements shows in their sum but in none alone.
        if tied and leaf.kind in (Kind.AGREES, Kind.BLURRED):
            halves = (measure(half, final=True) for half in np.array_split(group, 2))
            if all(half.kind is Kind.WRONG for half in halves):
                self.verdict.wrong = gauge.spread(whole, int(leaf.coordinates[0]))
                return True
        return False

    def conclude(self, finding: Finding) -> bool:
        """Take in a finding that will not be looked into further. Return True if it is a failure."""
        verdict = self.verdict
        if finding.kind is Kind.WRONG:
            if finding.coordinates.size > 1:
                alone = map(self.gauge.alone, self.gauge.sample(finding.coordinates, _MOST_SUSPECTS))
                finding = next((single for single in alone if single.kind is Kind.WRONG), finding)
            verdict.wrong = finding
            return True
        if finding.kind is Kind.AGREES:
            verdict.confirmed = True
            verdict.used = max(verdict.used, finding.used)
        elif finding.kind is Kind.KINK:
            verdict.confirmed = verdict.kinked = True
        elif finding.kind is Kind.SINGULAR:
            verdict.singular = True
        elif finding.kind is Kind.BLURRED or not (verdict.kinked or finding.used <= 1):
            verdict.unresolved = finding
        return False


def _members(coordinates: np.ndarray | None, terrain: Terrain) -> np.ndarray:
    return np.arange(terrain.point.size) if coordinates is None else coordinates


def _bands(terrain: Terrain, claim: Claim) -> list[np.ndarray | None]:
    """Group the coordinates by how much each weighs in a slope. None stands for all of them."""
    spans = [(span, unit) for span, unit in zip(terrain.spans, terrain.units, strict=True) if span.stop > span.start]
    if not spans:
        return []
    heaviest = max(unit * claim.size[span].max() for span, unit in spans)
    lightest = min(unit * claim.size[span].min() for span, unit in spans)
    cramped = 2.0**-20
    if heaviest <= _BAND * lightest and all(terrain.reach[span].min() >= cramped * unit for span, unit in spans):
        return [None]
    weight = np.array(claim.size)
    for span, unit in spans:
        weight[span] *= np.where(terrain.reach[span] >= cramped * unit, unit, terrain.reach[span])
    bands: list[np.ndarray | None] = []
    rest = np.arange(weight.size)
    depth = math.log(weight.max()) - math.log(weight[weight > 0].min()) if weight.max() > 0 else 0.0
    ratio = max(_BAND, math.exp(min(depth / _MOST_BANDS, 700)))
    while rest.size:
        heavy = ~(weight[rest] < weight[rest].max() / ratio)
        bands.append(rest[heavy])
        rest = rest[~heavy]
    return bands
