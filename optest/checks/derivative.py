"""Judge a gradient of any order, in any precision, at one point."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from optest import dtypes
from optest.checks import elementwise
from optest.checks.findings import Findings
from optest.checks.judgement import Judgement
from optest.checks.point import Point
from optest.checks.witness import Witness, Witnesses, claim
from optest.oracle import compare
from optest.oracle.gradient import Verdict, survey, verify, verify_suspects
from optest.oracle.measure import Claim
from optest.oracle.terrain import Terrain
from optest.results.tolerance import Policy

_OTHER_CHOICE = "at a kink, this route and the float64 {} choose different subgradients; both are valid"
# A gradient of at most this many coordinates is worked out in full to describe a failure on the declared
# inputs, or on a probe's.
_SURVEYED = {True: 2048, False: 128}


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
        judgement = (verdict.wrong and self._in_full(verdict, terrain)) or self._findings(terrain).of(verdict)
        return replace(judgement, oracle=oracle)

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
        return replace(self._findings(terrain).of(verdict, comparison, witness.results), oracle=oracle)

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
            if comparison.used <= 1:
                return elementwise.accepted(comparison, "")
        elif terrain.point.size <= _SURVEYED[self.point.sample is self.point.sampler.base] and not verdict.kinked:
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
        return self._findings(terrain).wrong(worst, comparison, truth, rough=not witness) if worst else None

    def _findings(self, terrain: Terrain) -> Findings:
        names, coordinates = self.point.stage(self.order).names, self.point.coordinates(self.order)
        return Findings(self.actual, names, self.order, coordinates, self.claim, terrain)
