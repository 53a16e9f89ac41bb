"""The last resort, where no source can be confirmed: finite differences alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, magnitudes, quantile, thin, typical
from optest.backends import Outcome, Program
from optest.judge import Comparison, Expected, ExpectedArray, compare
from optest.judge.expected import KINK, OVERFLOW, SINGULAR, UNRESOLVED
from optest.results.tolerance import Standard
from optest.truth import limits
from optest.truth.allowance import unmeasured
from optest.truth.bisection import Claim, Search
from optest.truth.derivative import Derivative, along_tangents, scaled_to_reach, size_of
from optest.truth.differences import stencil
from optest.truth.sources import Source
from optest.truth.surface import Coordinates, Surface

SLOPES = "numeric slope"


def gradient(
    coordinates: Coordinates,
    surface: Surface,
    actual: Arrays,
    standard: Standard,
    most: int = 0,
    weights: np.ndarray | None = None,
) -> Expected:
    """Measure the op's own gradient, in as many groups as can be afforded. `weights` replace the cotangents."""
    point, held, policy = coordinates.point, dtypes.limits(standard.precision), unmeasured(standard)
    values, ordinary = coordinates.pack(actual), [typical(magnitudes(result)) for result in actual]
    # Nothing tells what size the gradient has as a rule, so a probe's is taken to have vanished from 1.
    floor = policy.floor * (not point.sample.is_declared) + held.smallest_normal
    allowed = policy.rtol * magnitudes(values) + policy.scale * coordinates.repeated(ordinary) + floor
    context = min(1.0, max(float(magnitudes(array).max(initial=0.0)) for array in (*point.outputs, *actual)) or 1.0)
    size, of_terms = (
        magnitudes(values) + coordinates.repeated(ordinary) + floor,
        limits.UNMEASURED * policy.conditioning * held.eps,
    )
    search = Search(
        surface,
        Claim(
            coordinates.given if weights is None else weights,
            values,
            allowed,
            size,
            limits.ONLY_EVIDENCE,
            of_terms,
            policy.scale * context,
        ),
    )
    most = most or (limits.DECLARED_GROUPS if point.sample.is_base else limits.PROBE_GROUPS)
    search.measure(most, pieces=1 if standard.precision == "float64" else most)
    if search.is_refuted and values.size <= 2 * most:
        search.survey()
    arrays, too_large = [], np.isfinite(search.values) & (np.abs(search.values) > held.largest / 2)
    parts = map(coordinates.gathered, (search.bound, search.unresolved, search.singular, too_large, search.kinked))
    for name, array, claimed, bound, unresolved, singular, overflow, kinked in zip(
        point.stage(coordinates.order).names, coordinates.unpack(search.values), ordinary, *parts, strict=True
    ):
        own, smooth = typical(magnitudes(array)) or claimed or 1.0, ~(singular | unresolved | kinked)
        resolution = quantile(thin(bound[smooth]) / np.maximum(thin(magnitudes(array)[smooth]), own), 3 / 4)
        found = ExpectedArray(
            name, array, bound, own, resolution, ranged={KINK: kinked} if kinked.any() else {}, dtype=standard.precision
        )
        arrays.append(found.excusing(SINGULAR, singular).excusing(UNRESOLVED, unresolved).excusing(OVERFLOW, overflow))
    return Expected(arrays, coordinates.order, by_slopes=True)


class Differenced(Program):
    """Forward mode by finite differences. `below` gives the outputs to differentiate, from the order below's arguments."""

    def __init__(self, coordinates: Coordinates, surface: Surface, below: Callable[[Arrays], Arrays]) -> None:
        self._coordinates, self._surface, self._below = coordinates, replace(surface, bounds=None), below
        self._lower = coordinates.point.stage(coordinates.order - 1)

    def run(self, arrays: Arrays, audit: bool = False) -> Outcome:
        coordinates, lower, count = self._coordinates, self._lower, len(self._lower.arguments)

        def function(x: np.ndarray) -> np.ndarray:
            moved = dict(zip(lower.wrt, coordinates.unpack(x), strict=True))
            results = self._below([moved.get(at, argument) for at, argument in enumerate(arrays[:count])])
            return coordinates.outputs.pack([dtypes.widen(results[at]) for at in lower.differentiable])

        surface = replace(self._surface, function=function).moved_to(coordinates.pack([arrays[at] for at in lower.wrt]))
        direction, unit = scaled_to_reach(self._surface, coordinates.pack(arrays[count:]))
        found = stencil(surface, direction, limits.FIRST_STEP)
        assert found is not None, "there are no bounds"
        return Outcome(coordinates.outputs.unpack(found.slope / unit))


class Tangent(Derivative):
    """Each output's best slope along the tangents. One fixed step is enough to show how far rounding moves them."""

    def __init__(
        self,
        label: str,
        coordinates: Coordinates,
        surface: Callable[[bool], Surface],
        lower: Derivative | None,
        below: Callable[[Arrays], Arrays],
    ) -> None:
        program = Differenced(coordinates, surface(False), below)
        super().__init__(Source(label, lambda _: program), coordinates, surface, lower)
        *_, self._best = (each for each in along_tangents(coordinates, surface(True)) if each.is_firm)
        self.oracle, self.is_smooth = f"numeric slopes of {label}", True
        self.error = np.nan_to_num(limits.MARGIN * self._best.error + self._best.gap, nan=np.inf, posinf=np.inf)
        self.is_vague = ~(self.error < limits.SECOND_OPINION * size_of(self._best)) | self._best.singular

    def expected(self, standard: Standard, effort: int) -> Expected:
        expected, results = self.without_kinks(standard, effort), self.coordinates.results
        parts = map(results.gathered, (self.error, np.where(self.is_vague, 0.0, self.error / size_of(self._best))))
        arrays = [
            replace(
                x.widened(SLOPES, error),
                values=values,
                resolution=x.resolution + quantile(share, 3 / 4),
                statistics=None,
            )
            for x, values, error, share in zip(expected.arrays, results.unpack(self._best.slope), *parts, strict=True)
        ]
        is_kink = (self._best.gap > 0) | (self.lower.is_vague if isinstance(self.lower, Tangent) else False)
        expected = replace(expected, arrays=arrays).excusing(KINK, results.gathered(self.is_vague & is_kink))
        return expected.excusing(
            UNRESOLVED if self.coordinates.point.sample.is_base else KINK, results.gathered(self.is_vague & ~is_kink)
        )

    def appeal(self, comparison: Comparison, standard: Standard, effort: int) -> Comparison:
        """A slope that takes other values nearby has a kink, which need not show along the tangents."""
        surface, coordinates, rng = self.surface(False), self.coordinates, np.random.default_rng(0)
        jumps = np.zeros(self.error.size, bool)
        for _ in range(limits.ORDERS):
            beside = surface.moved_to(
                surface.point + limits.ASIDE**2 * surface.reach * rng.uniform(-1, 1, surface.point.size)
            )
            *_, there = (each for each in along_tangents(coordinates, beside) if each.is_firm)
            jumps |= ~(np.abs(there.slope - self._best.slope) <= limits.SECOND_OPINION * size_of(self._best))
        return compare(comparison.actual, comparison.expected.excusing(KINK, coordinates.results.gathered(jumps)))


def second_differences(first: Coordinates, second: Coordinates, surface: Surface) -> Surface | None:
    """The surface whose gradient is order 2, from that of order 1.

    Its weighted gradient is its slope along the weights, which takes one stencil however many coordinates there are.
    """
    direction, unit = scaled_to_reach(surface, second.given)
    step, free = limits.FIRST_STEP * limits.STEP_RATIO, replace(surface, bounds=None)

    def terms(x: np.ndarray) -> np.ndarray:
        found = stencil(free.moved_to(x[: first.size]), direction, step)
        assert found is not None, "there are no bounds"
        is_smooth = found.gap <= limits.SAME * size_of(found) + limits.MARGIN**3 * found.error
        return np.where(is_smooth, found.slope * x[first.size :] / unit, np.nan)

    point, here = np.concatenate([surface.point, first.given]), stencil(free, direction, step)
    if here is None or np.ndim(surface.error) or not np.isfinite(value := terms(point)).all():
        return None
    return Surface(
        terms, point, value, np.zeros(value.size, bool), second.spans, None, here.error * np.abs(first.given) / unit
    )
