"""Judge a gradient of any order, in any precision, at one point."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optest import dtypes
from optest.checks import elementwise
from optest.checks.judgement import Judgement, describe, plain, show, wrong_value
from optest.checks.point import Point
from optest.checks.witness import Witness, Witnesses, claim
from optest.oracle import compare
from optest.oracle.gradient import Verdict, survey, verify, verify_suspects
from optest.oracle.measure import Claim, Finding, Gauge
from optest.oracle.terrain import Terrain
from optest.tolerance import Policy

_OTHER_CHOICE = "at a kink, this route and the float64 {} choose different subgradients; both are valid"
# A gradient of at most this many coordinates is worked out in full to describe a failure.
_SURVEYED = 512


@dataclass
class Derivative:
    """`actual` holds double-precision copies of the results, which have the right shapes and dtypes."""

    actual: Sequence[np.ndarray]
    point: Point
    order: int
    policy: Policy
    usual: Sequence[float]
    witnesses: Witnesses

    @cached_property
    def claim(self) -> Claim:
        return claim(self.point, self.order, self.actual, self.policy, self.point.precision, self.usual)

    def judge(self) -> Judgement:
        if not self.point.coordinates(self.order).size:
            return Judgement("passed", used=0.0, oracle="shapes and dtypes alone: the gradient is empty")
        if self.point.precision == "float64":
            return self._numerically(pieces=1)
        rejected: tuple[Witness, elementwise.Comparison] | None = None
        for witness in self.witnesses.at(self.order):
            comparison = self._compare(witness)
            if comparison.used <= 1:
                if not witness.verdict.confirmed:
                    return self._undefined()
                judgement = elementwise.accepted(comparison, f"the verified float64 gradient of the {witness.label}")
                if rejected and (witness.verdict.kinked or rejected[0].verdict.kinked):
                    judgement.notes.append(_OTHER_CHOICE.format(rejected[0].label))
                return judgement
            if not self._fits(witness):
                return Judgement("undefined", f"a true derivative does not fit {self.point.precision}")
            rejected = rejected or (witness, comparison)
        if rejected:
            return self._against(*rejected)
        size = self.claim.values.size
        return self._numerically(pieces=min(size, int(np.clip(2e7 / max(size, 1), 16, 512))))

    def _compare(self, witness: Witness) -> elementwise.Comparison:
        point = self.point
        return elementwise.compare_with(
            witness.results, witness.run, self.actual, point, self.order, self.policy, point.precision, self.usual
        )

    def _fits(self, witness: Witness) -> bool:
        lower = (next(self.witnesses.at(order), witness) for order in range(1, self.order))
        arrays = [*self.point.outputs, *witness.results, *(result for other in lower for result in other.results)]
        largest = dtypes.limits(self.point.precision).largest / 2
        return all(
            compare.magnitudes(array).max(initial=0.0) < largest for array in arrays if dtypes.is_floating(array)
        )

    def _numerically(self, pieces: int) -> Judgement:
        first: tuple[Verdict, Terrain, str] | None = None
        for terrain, oracle in self.witnesses.terrains(self.order):
            if self.order > 1 and terrain.undefined is not None:
                return self._undefined()
            verdict = verify(terrain, self.claim, pieces)
            if verdict.right:
                return self._accept(verdict, oracle)
            first = first or (verdict, terrain, oracle)
        if first is None:
            return Judgement("unverifiable", f"no float64 gradient of order {self.order - 1} could be verified")
        verdict, terrain, oracle = first
        if verdict.wrong is None:
            return self._unresolved(verdict, oracle)
        judgement = self._in_full(verdict, terrain) or self._reject(verdict.wrong, terrain)
        judgement.oracle = oracle
        return judgement

    def _accept(self, verdict: Verdict, oracle: str) -> Judgement:
        if not verdict.confirmed:
            return self._undefined()
        judgement = Judgement("passed", used=min(verdict.used, 1.0), oracle=oracle)
        if verdict.singular:
            judgement.notes.append("elements whose true slope is infinite or undefined were not judged")
        if verdict.kinked:
            judgement.notes.append("at a kink, any valid subgradient passes")
            witness = next(self.witnesses.at(self.order), None)
            if witness and self._compare(witness).used > 1:
                judgement.notes.append(_OTHER_CHOICE.format(witness.label))
        return judgement

    def _undefined(self) -> Judgement:
        return Judgement("undefined", "the true slope is infinite or undefined at these inputs")

    def _unresolved(self, verdict: Verdict, oracle: str) -> Judgement:
        finding = verdict.unresolved
        assert finding is not None
        which, _ = self.point.coordinates(self.order).locate(int(finding.coordinates[0]))
        speed = float(np.abs(finding.direction).max())
        return Judgement(
            "inconclusive",
            f"the oracle cannot resolve {describe(self.point.stage(self.order).names[which], self.order)}: a numeric "
            f"slope of {finding.slope / speed:.6g} is uncertain by {finding.error / speed:.2g}, against "
            f"{finding.claimed / speed:.6g} claimed",
            oracle=oracle,
        )

    def _against(self, witness: Witness, comparison: elementwise.Comparison) -> Judgement:
        """A difference from a witness may be another valid subgradient, so the oracle has the last word."""
        oracle = f"the verified float64 gradient of the {witness.label}"
        first: tuple[Verdict, Terrain] | None = None
        for terrain, _ in self.witnesses.terrains(self.order):
            if self.order > 1 and terrain.undefined is not None:
                return self._undefined()
            verdict = verify_suspects(terrain, self.claim, self._suspects(comparison.shares, witness.results))
            if verdict.right:
                judgement = Judgement("passed", used=min(verdict.used, 1.0), oracle=oracle)
                if verdict.kinked:
                    judgement.notes.append(_OTHER_CHOICE.format(witness.label))
                return judgement if witness.verdict.confirmed else self._undefined()
            first = first or (verdict, terrain)
        assert first is not None, "a witness was verified on some terrain"
        verdict, terrain = first
        if verdict.wrong is None:
            return self._unresolved(verdict, oracle)
        judgement = self._reject(verdict.wrong, terrain, comparison, witness.results)
        judgement.oracle = oracle
        return judgement

    def _suspects(self, shares: Sequence[np.ndarray], truth: Sequence[np.ndarray]) -> np.ndarray:
        """The coordinates that exceed the tolerance, the worst first."""
        coordinates = self.point.coordinates(self.order)
        flat = np.concatenate(
            [np.repeat(share, 1 + is_complex) for share, is_complex in zip(shares, coordinates.complex, strict=True)]
        )
        over = np.flatnonzero(flat > 1)
        error = np.nan_to_num(np.abs(self.claim.values[over] - coordinates.pack(truth)[over]), nan=np.inf)
        return over[np.argsort(-error, kind="stable")]

    def _in_full(self, verdict: Verdict, terrain: Terrain) -> Judgement | None:
        """Find the worst element and count the others, if another route is right or the gradient is small."""
        witness = next(self.witnesses.at(self.order), None)
        if witness:
            truth, comparison = witness.results, self._compare(witness)
        elif terrain.point.size <= _SURVEYED and not verdict.kinked:
            coordinates = self.point.coordinates(self.order)
            slopes, errors = survey(terrain, self.claim)
            truth, allowed = coordinates.unpack(slopes), [np.abs(array).ravel() for array in coordinates.unpack(errors)]
            shares = [
                np.where(np.isfinite(expected).ravel(), compare.excess(found, expected, allowance, np.inf), 0.0)
                for found, expected, allowance in zip(self.actual, truth, allowed, strict=True)
            ]
            comparison = elementwise.Comparison(allowed, shares)
        else:
            return None
        worst = verify_suspects(terrain, self.claim, self._suspects(comparison.shares, truth)).wrong
        return worst and self._reject(worst, terrain, comparison, truth if witness else None)

    def _reject(
        self,
        finding: Finding,
        terrain: Terrain,
        comparison: elementwise.Comparison | None = None,
        truth: Sequence[np.ndarray] | None = None,
    ) -> Judgement:
        coordinates, names = self.point.coordinates(self.order), self.point.stage(self.order).names
        moved = finding.coordinates
        if moved.size > 1:
            return self._reject_sum(finding)
        which, position = coordinates.locate(int(moved[0]))
        speed = float(finding.direction[moved[0]])
        expected: complex | float = finding.slope / speed
        allowed, remark = finding.allowed / abs(speed), ""
        at_kink = finding.width > finding.allowed
        if at_kink:
            low, high = (expected.real + side * finding.width / abs(speed) for side in (-1, 1))
            remark = f"This is a kink, where anything from {low:.6g} to {high:.6g} is valid."
        elif finding.spread is not None:
            remark = f"The error is spread over many elements, about {finding.spread:.2g} of each."
        if truth is not None and comparison is not None:
            expected, allowed = truth[which].flat[position], float(comparison.allowed[which][position])
        elif coordinates.complex[which]:
            real = coordinates.spans[which].start + 2 * position
            parts = (Gauge(terrain, self.claim).alone(real + part) for part in (0, 1))
            expected = complex(*(part.slope / part.direction.sum() for part in parts))
        shares = comparison.shares[which] if comparison and not at_kink else None
        return wrong_value(names[which], self.order, self.actual[which], position, expected, allowed, shares, remark)

    def _reject_sum(self, finding: Finding) -> Judgement:
        """Each of some tied elements is a valid share of the gradient, but the shares do not add up."""
        coordinates, names = self.point.coordinates(self.order), self.point.stage(self.order).names
        moved = finding.coordinates
        speed = float(np.abs(finding.direction).max()) * (
            1 if finding.direction[moved[0]] * self._sign(moved[0]) > 0 else -1
        )
        # Name the element that takes the most, which is one that the tie is about.
        heaviest = int(moved[np.abs(self.claim.values[moved]).argmax()])
        which, position = coordinates.locate(heaviest)
        actual = self.actual[which]
        index = [int(along) for along in np.unravel_index(position, actual.shape)]
        expected, found, allowed = finding.slope / speed, finding.claimed / speed, finding.allowed / abs(speed)
        return Judgement(
            "failed",
            f"{describe(names[which], self.order)} is not a valid subgradient at {index}: moving the {moved.size} "
            f"values of the same magnitude outwards together has slope {show(expected)}, but their gradients add up "
            f"to {show(found)} (tolerance {allowed + finding.width / abs(speed):.3g}).",
            "value",
            used=finding.used,
            worst={
                "name": names[which],
                "index": index,
                "expected": plain(expected),
                "actual": plain(found),
                "allowed": plain(allowed),
            },
        )

    def _sign(self, coordinate: int) -> int:
        lower, coordinates = self.point.stage(self.order - 1), self.point.coordinates(self.order)
        return -1 if coordinates.pack([lower.wide[position] for position in lower.wrt])[coordinate] < 0 else 1
