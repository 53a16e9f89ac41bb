"""Compare a claimed gradient with the numeric slope along one direction, and say what the difference means."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from optest.oracle import neighbourhood
from optest.oracle.slopes import Estimate, estimates
from optest.oracle.terrain import Line, Terrain, irregular, norm

# Relative to the gradient's size: the error at which a slope is good enough to stop at, and to conclude from at all.
SHARP = 1e-8
RESOLUTION = 1e-5


@dataclass(frozen=True)
class Claim:
    """A gradient in flat coordinates, with the error allowed in each and the magnitude that it is measured against."""

    values: np.ndarray
    allowed: np.ndarray
    size: np.ndarray
    # Of the dtype that it was computed in.
    eps: float
    largest: float
    conditioning: float
    # What rounding may leave in an element whose true slope is zero because ordinary terms cancel.
    residue: float


class Kind(Enum):
    AGREES = auto()
    # Within what a kink allows.
    KINK = auto()
    # The true slope is infinite, undefined, or too large for the dtype.
    SINGULAR = auto()
    # The slope cannot be measured well enough to tell.
    BLURRED = auto()
    # A difference that is yet to be explained, and one that nothing explains.
    DISAGREES = auto()
    WRONG = auto()


@dataclass(frozen=True)
class Finding:
    """A comparison along one direction. If one coordinate or one class of ties moved, it moved at unit speed."""

    kind: Kind
    direction: np.ndarray
    claimed: float
    slope: float
    allowed: float
    error: float
    width: float = 0.0
    # For an error that shows only in a sum over many coordinates: its relative size.
    spread: float | None = None

    @property
    def miss(self) -> float:
        return self.claimed - self.slope

    @property
    def used(self) -> float:
        return abs(self.miss) / self.allowed if self.allowed else 0.0

    @property
    def coordinates(self) -> np.ndarray:
        return np.flatnonzero(self.direction)


class Ties:
    """The coordinates in classes of equal magnitude, with a direction that keeps each class tied."""

    def __init__(self, terrain: Terrain) -> None:
        magnitudes, self.labels, self.counts = np.unique(np.abs(terrain.point), return_inverse=True, return_counts=True)
        self.zero = 0 if magnitudes[0] == 0 else -1
        speed = np.full(magnitudes.size, math.inf)
        np.minimum.at(speed, self.labels, terrain.stride)
        outward = np.where(terrain.point < 0, -1.0, 1.0)
        if terrain.inward is not None:
            speed[np.unique(self.labels[terrain.inward * outward < 0])] *= -1
        self.direction = outward * speed[self.labels]


class Gauge:
    """Measures one claim on one terrain."""

    def __init__(self, terrain: Terrain, claim: Claim) -> None:
        self.terrain, self.claim = terrain, claim
        self.values = claim.values
        self.nonfinite: np.ndarray | None = None
        if not math.isfinite(claim.values.sum()) and not (finite := np.isfinite(claim.values)).all():
            self.nonfinite = np.flatnonzero(~finite)
            self.values = np.where(finite, claim.values, 0.0)

    @cached_property
    def usable(self) -> np.ndarray:
        return np.isfinite(self.claim.values) & (self.terrain.reach > 0)

    @cached_property
    def ties(self) -> Ties:
        return Ties(self.terrain)

    @cached_property
    def _uphill(self) -> np.ndarray:
        """A direction with the claim's own signs, along which an error common to all elements adds up."""
        signs = self.claim.size * 1e-6
        signs += self.values
        if (inward := self.terrain.inward) is not None:
            signs = np.where(inward == 0, signs, inward)
        return np.copysign(self.terrain.stride, signs, out=signs)

    def measure_all(self) -> Finding:
        return self._measure(self._uphill, final=False, settle=True)

    def apart(self, coordinates: np.ndarray | None, final: bool = False, rough: bool = False) -> Finding:
        """Move some coordinates, or all for None, each at its own speed."""
        direction = self._uphill
        if coordinates is not None:
            direction = np.zeros_like(direction)
            direction[coordinates] = self._uphill[coordinates]
        if self.nonfinite is not None:
            direction = np.where(self.usable, direction, 0.0)
        return self._measure(direction, final, rough)

    def alone(self, coordinate: int) -> Finding:
        direction = self.terrain.along(coordinate)
        return self._measure(direction, final=True, finite=math.isfinite(self.claim.values[coordinate]))

    def together(self, labels: np.ndarray, final: bool = False, rough: bool = False) -> Finding:
        """Move whole classes of ties."""
        chosen = np.zeros(self.ties.counts.size, bool)
        chosen[labels] = True
        if self.nonfinite is not None:
            chosen[self.ties.labels[self.nonfinite]] = False
        return self._measure(np.where(chosen[self.ties.labels], self.ties.direction, 0.0), final, rough)

    def sample(self, coordinates: np.ndarray, most: int) -> np.ndarray:
        """The coordinates with the extreme claims, and others at random."""
        if coordinates.size <= most:
            return coordinates
        rank = irregular(coordinates.size).copy()
        rank[[self.values[coordinates].argmin(), self.values[coordinates].argmax()]] = 0
        return coordinates[np.argpartition(rank, most)[:most]]

    def spread(self, whole: Finding, example: int) -> Finding:
        share = abs(whole.miss) / float(np.abs(self.values) @ np.abs(whole.direction) or math.nan)
        return replace(self.alone(example), kind=Kind.WRONG, spread=share)

    def _measure(
        self, direction: np.ndarray, final: bool, rough: bool = False, settle: bool = False, finite: bool = True
    ) -> Finding:
        claim, line = self.claim, Line(self.terrain, direction)
        claimed = float(self.values @ direction) if finite else math.nan
        tolerance, size = norm(claim.allowed * direction), norm(claim.size * direction)
        if not size and not direction.any():
            return Finding(Kind.SINGULAR, direction, claimed, math.nan, 0.0, math.inf)
        sharp = max(tolerance, SHARP * size)
        # The claim's own sum is rounded too.
        tolerance += 1e-14 * abs(claimed) if finite else 0.0
        best = Estimate(math.nan, math.inf)
        for position, estimate in enumerate(estimates(line)):
            miss, error = abs(claimed - estimate.value), 4 * estimate.error
            error += 4 * claim.eps * estimate.natural
            is_sharp = error + estimate.width <= sharp + (SHARP + 4 * claim.eps) * estimate.natural
            if miss <= tolerance + error and is_sharp and not settle:
                return Finding(Kind.AGREES, direction, claimed, estimate.value, tolerance + error, error)
            if rough and (position or not line.two_sided(2.0**-12)):
                return Finding(Kind.DISAGREES, direction, claimed, estimate.value, tolerance + error, error)
            if math.isfinite(estimate.worst_error) or (estimate.singular and estimate.settled):
                best = estimate
                within_kink = estimate.width > sharp + error and miss <= estimate.width + tolerance + error
                if estimate.settled and (estimate.singular or within_kink or settle):
                    break
                if not final and error + estimate.width <= sharp:
                    break
        return self._interpret(line, claimed, best, size, final)

    def _interpret(self, line: Line, claimed: float, best: Estimate, size: float, final: bool) -> Finding:
        claim, speeds = self.claim, np.abs(line.direction)
        error = 4 * best.error
        likely, certain = norm(claim.allowed * speeds) + error, float(claim.allowed @ speeds) + 8 * best.worst_error
        miss = abs(claimed - best.value) - best.width

        def finding(kind: Kind, allowed: float = certain) -> Finding:
            return Finding(kind, line.direction, claimed, best.value, allowed, error, best.width)

        if best.singular or not math.isfinite(best.value + best.worst_error):
            return finding(Kind.SINGULAR)
        if math.isnan(claimed):
            fits = abs(best.value) + best.width + 8 * best.worst_error < claim.largest / 2 * line.length
            return finding(Kind.WRONG if fits else Kind.SINGULAR)
        if miss <= (certain if final else likely):
            if error > max(likely - error, RESOLUTION * norm(self._peaks * speeds), claim.residue * norm(speeds)):
                return finding(Kind.SINGULAR if best.steep else Kind.BLURRED)
            return finding(Kind.KINK) if best.width > likely else finding(Kind.AGREES, max(certain, likely))
        if not final:
            return finding(Kind.DISAGREES)
        if abs(best.value) <= 8 * best.worst_error:
            certain += claim.residue * float(speeds.sum())
        wobble = neighbourhood.wobble(line, claim.eps) - 2 * claim.eps * abs(best.value)
        certain += claim.conditioning * max(wobble, 0.0)
        if miss <= certain:
            return finding(Kind.KINK if best.width > likely else Kind.AGREES, certain)
        if neighbourhood.agrees_at_some_step(line, claimed, float(claim.allowed @ speeds), miss):
            return replace(finding(Kind.AGREES, certain), slope=claimed)
        return finding(
            Kind.KINK if neighbourhood.is_subgradient(line, claimed, size, best.rounding) else Kind.WRONG, certain
        )

    @cached_property
    def _peaks(self) -> np.ndarray:
        """For each coordinate, the largest magnitude in its array."""
        peaks = np.empty_like(self.values)
        for span in self.terrain.spans:
            peaks[span] = self.claim.size[span].max(initial=0.0)
        return peaks
