"""Float64 gradients that the oracle has verified at a point, from any route.

Such a witness is compared with lower precisions element by element, and is what the next order differentiates.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from optest import dtypes
from optest.backends import Program
from optest.checks.bench import Bench, Way, aid
from optest.checks.point import Point
from optest.oracle import compare
from optest.oracle.gradient import Verdict, verify
from optest.oracle.measure import Claim
from optest.oracle.nested import nest
from optest.oracle.terrain import Terrain
from optest.results.tolerance import POLICIES, Policy

# A witness for lower precisions need only be far better than float32.
GOOD_ENOUGH = Policy(rtol=1e-7, scale=1e-8, floor=1e-9, conditioning=64)


@dataclass(frozen=True)
class Witness:
    way: Way
    program: Program
    results: Sequence[np.ndarray]
    verdict: Verdict

    @property
    def label(self) -> str:
        return label(self.way)

    def run(self, arguments: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return self.program.run(arguments).results


def label(way: Way) -> str:
    return " ".join(filter(None, (way.backend, way.route, way.variant and f"({way.variant})")))


def claim(
    point: Point, order: int, results: Sequence[np.ndarray], policy: Policy, precision: str, usual: Sequence[float]
) -> Claim:
    """Double-precision copies of a gradient, with the tolerance of the precision that it was computed in."""
    coordinates = point.coordinates(order)
    values = coordinates.pack(results)
    size = compare.magnitudes(values)
    allowed = size * policy.rtol
    scales = compare.scales([size[span] for span in coordinates.spans], usual, context(point, order))
    for span, scale in zip(coordinates.spans, scales, strict=True):
        # A claim of zero has no rounding in it, and must not pass for a gradient that is merely small.
        strict = replace(policy, scale=min(policy.scale, POLICIES["float64"].scale)) if scale.vanishes else policy
        allowed[span] += scale.absolute(strict, precision)
        size[span] += scale.typical + scale.ordinary
    limits = dtypes.limits(precision)
    residue = policy.scale * min(1.0, max(context(point, order), *(scale.typical for scale in scales)))
    return Claim(values, allowed, size, limits.eps, limits.largest, policy.conditioning, residue)


def context(point: Point, order: int) -> float:
    """The magnitude of what the results of an order are derived from."""
    if not order:
        return 0.0
    if "context" not in point.memory:
        outputs = (point.outputs[position] for position in point.stage(0).differentiable)
        point.memory["context"] = max(float(compare.magnitudes(output).max(initial=0.0)) for output in outputs)
    return point.memory["context"]


class Witnesses:
    """The witnesses that a check on one backend can call at one point."""

    def __init__(self, bench: Bench, point: Point, backend: str, policy: Policy) -> None:
        self.bench, self.point, self.backend, self.policy = bench, point, backend, policy

    def _ways(self, order: int) -> Iterator[Way]:
        """The built-in engine comes first: it is the quickest, and its work then serves every backend."""
        subject = self.bench.subject
        for backend in dict.fromkeys(("numpy", self.backend)):
            if backend in subject.python_api:
                for route in ("kernel", "composite") if subject.check_prim else ("kernel",):
                    yield from self.bench.ways(backend, route, order)

    def at(self, order: int) -> Iterator[Witness]:
        """Each is yielded inside its aid, so a crash while it is being used is not held against the check."""
        memory = self.point.memory
        for way in self._ways(order):
            with aid(f"float64 {label(way)}, order {order}") as allowed:
                if not allowed:
                    continue
                key = way, order, self.policy
                if key not in memory:
                    memory[key] = Witnesses(self.bench, self.point, way.backend, self.policy)._examine(way, order)
                if memory[key]:
                    yield memory[key]

    def _examine(self, way: Way, order: int) -> Witness | None:
        point, stage = self.point, self.point.stage(order)
        try:
            program = self.bench.program(way, order, point, stage.wide)
            results = [result.copy() for result in program.run(stage.wide).results]
        except Exception:
            return None
        if [(result.shape, dtypes.name_of(result)) for result in results] != [
            (shape, dtypes.wide(dtype or "")) for shape, dtype in zip(stage.shapes, stage.dtypes, strict=True)
        ]:
            return None
        usual = [0.0 if point.sample is point.sampler.base else 1.0] * len(results)
        claimed = claim(point, order, results, self.policy, "float64", usual)
        for terrain, _ in self.terrains(order):
            if (verdict := verify(terrain, claimed)).right:
                return Witness(way, program, results, verdict)
        return None

    def terrains(self, order: int) -> Iterator[tuple[Terrain, str]]:
        """Functions whose gradient is this order, each with a description. One that accepts a gradient is enough."""
        point, memory = self.point, self.point.memory
        if order == 1:
            if "reference" not in memory:
                memory["reference"] = point.terrain(1, point.subject.evaluate, point.outputs, copy=True)
            yield memory["reference"], f"numeric derivative of {point.subject.truth}"
            return
        found = False
        for witness in self.at(order - 1):
            found = True
            key = "terrain", witness.way, order
            if key not in memory:
                memory[key] = point.terrain(order, witness.run, witness.results)
            yield memory[key], f"numeric derivative of the verified float64 order {order - 1} of the {witness.label}"
        if not found and order == 2:
            if "nested" not in memory:
                first, _ = next(self.terrains(1))
                weights = point.coordinates(1).pack(point.stage(2).wide[len(point.stage(1).arguments) :])
                memory["nested"] = nest(first, weights, point.coordinates(2).spans)
            if memory["nested"]:
                yield memory["nested"], f"second numeric derivative of {point.subject.truth}"
