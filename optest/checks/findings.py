"""Put what the oracle found, in flat coordinates, in terms of a case's named arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optest.checks.elementwise import Comparison
from optest.checks.judgement import Judgement, describe, plain, show, wrong_value
from optest.oracle.gradient import Verdict
from optest.oracle.measure import Claim, Finding, Gauge
from optest.oracle.terrain import Packing, Terrain


@dataclass(frozen=True)
class Findings:
    """A gradient as named arrays and as the flat claim that the oracle judged on a terrain."""

    actual: Sequence[np.ndarray]
    names: Sequence[str]
    order: int
    coordinates: Packing
    claim: Claim
    terrain: Terrain

    def of(
        self, verdict: Verdict, comparison: Comparison | None = None, truth: Sequence[np.ndarray] | None = None
    ) -> Judgement:
        """The judgement for a verdict that is not right."""
        if verdict.wrong:
            return self.wrong(verdict.wrong, comparison, truth)
        finding = verdict.unresolved
        assert finding is not None
        which, _ = self.coordinates.locate(int(finding.coordinates[0]))
        speed = float(np.abs(finding.direction).max())
        return Judgement(
            "inconclusive",
            f"the oracle cannot resolve {describe(self.names[which], self.order)}: a numeric slope of "
            f"{finding.slope / speed:.6g} is uncertain by {finding.error / speed:.2g}, against "
            f"{finding.claimed / speed:.6g} claimed",
        )

    def wrong(
        self,
        finding: Finding,
        comparison: Comparison | None = None,
        truth: Sequence[np.ndarray] | None = None,
        rough: bool = False,
    ) -> Judgement:
        """`comparison` is with `truth`, the whole gradient, where that is known. A rough one is only shown."""
        moved = finding.coordinates
        if moved.size > 1:
            return self._wrong_sum(finding)
        which, position = self.coordinates.locate(int(moved[0]))
        speed = float(finding.direction[moved[0]])
        expected: complex | float = finding.slope / speed if abs(finding.slope) > 2 * finding.error else 0.0
        allowed, remark = finding.allowed / abs(speed), ""
        at_kink = finding.width > finding.allowed
        if at_kink:
            low, high = (round(expected.real + side * finding.width / abs(speed), 9) for side in (-1, 1))
            remark = f"This is a kink, where anything from {low + 0:.6g} to {high + 0:.6g} is valid."
        elif finding.spread is not None:
            remark = f"The error is spread over many elements, about {finding.spread:.2g} of each."
        if truth is not None and comparison is not None and not rough:
            expected, allowed = truth[which].flat[position], float(comparison.allowed[which][position])
            expected *= bool(abs(expected) > 1e-4 * allowed)
        elif self.coordinates.complex[which]:
            real = self.coordinates.spans[which].start + 2 * position
            parts = (Gauge(self.terrain, self.claim).alone(real + part) for part in (0, 1))
            expected = complex(*(part.slope / part.direction.sum() for part in parts))
        shares = comparison.shares[which] if comparison and not at_kink else None
        actual = self.actual[which]
        judgement = wrong_value(self.names[which], self.order, actual, position, expected, allowed, shares, remark)
        judgement.right = None if truth is None else truth[which]
        return judgement

    def _wrong_sum(self, finding: Finding) -> Judgement:
        """Each of some tied elements has a valid share of the gradient, but the shares do not add up."""
        moved = finding.coordinates
        signs = np.where(self.terrain.point[moved] < 0, -1, 1)
        speed = float(finding.direction[moved[0]] * signs[0])
        expected, found = finding.slope / speed, finding.claimed / speed
        allowed = (finding.allowed + finding.width) / abs(speed)
        magnitude = abs(self.terrain.point[moved[0]])
        how = (
            f"moving the {moved.size} values of magnitude {magnitude:.6g} away from 0"
            if magnitude
            else f"raising the {moved.size} zeros"
        )
        # Name the element that takes the most, which is one that the tie is about.
        which, position = self.coordinates.locate(int(moved[np.abs(self.claim.values[moved]).argmax()]))
        name, index = self.names[which], [int(at) for at in np.unravel_index(position, self.actual[which].shape)]
        return Judgement(
            "failed",
            f"{describe(name, self.order)} is not a valid subgradient at {index}: {how} together has slope "
            f"{show(expected)}, but their gradients add up to {show(found)} (tolerance {allowed:.3g}).",
            "value",
            used=finding.used,
            worst={
                "name": name,
                "index": index,
                "expected": plain(expected),
                "actual": plain(found),
                "allowed": allowed,
            },
            tied=[self._term(int(sign), int(at)) for sign, at in zip(signs, moved, strict=True)]
            if moved.size <= 64
            else [],
        )

    def _term(self, sign: int, coordinate: int) -> tuple[int, int, int, str]:
        which, position = self.coordinates.locate(coordinate)
        imaginary = (coordinate - self.coordinates.spans[which].start) % 2
        return sign, which, position, (".imag" if imaginary else ".real") * self.coordinates.complex[which]
