"""One source's derivative at a point, in either mode. It counts as the truth only where finite differences confirm it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, magnitudes, quantile, thin
from optest.judge import Comparison, Expected, compare
from optest.judge.expected import KINK, OVERFLOW, SINGULAR, UNRESOLVED
from optest.results.tolerance import Standard
from optest.samples.point import LEAST_COTANGENT
from optest.truth import kinks, limits
from optest.truth.allowance import Allowances
from optest.truth.bisection import Claim, Search
from optest.truth.differences import Slopes, slopes
from optest.truth.perturb import Perturbed
from optest.truth.pieces import Neighbours
from optest.truth.sources import Source
from optest.truth.surface import Coordinates, Surface


class Derivative:
    """`surface(thorough)` gives the function of the order below. Only a thorough one knows its own error."""

    def __init__(
        self, source: Source, coordinates: Coordinates, surface: Callable[[bool], Surface], lower: Derivative | None
    ) -> None:
        self.source, self.coordinates, self.surface, self.lower = source, coordinates, surface, lower
        point, order, results = coordinates.point, coordinates.order, coordinates.results
        self.program = source.build(False)
        self.values = [dtypes.widen(result) for result in self.program.run(point.stage(order).wide).results]
        if [(x.shape, x.dtype.kind) for x in self.values] != [
            (s, "fc"[c]) for s, c in zip(results.shapes, results.complex, strict=True)
        ]:
            raise ValueError("the derivative has another shape or dtype than it should")
        self.perturbed = Perturbed(self.program, point, order, self.values)
        self.allowances = Allowances(self.perturbed)
        # A cast that the function means makes a staircase, which has the slope of the function without it.
        self.smooth = source.build(True) if self.program.rounds_to else self.program
        self.oracle = f"{source.label}, verified by numeric slopes"
        # Set by `confirm`: whether the point itself showed no kink, and what the search of a gradient learnt.
        self.is_smooth = False
        self._search: Search | None = None

    def confirm(self, rtol: float, roughness: Callable[[], float], is_trusted: bool) -> bool:
        """Whether no slope contradicts it. `roughness()` is the best that an inexact reference can resolve.

        One that `is_trusted` was confirmed on inputs like these.
        """
        coordinates, source, raw = self.coordinates, self.source, self.coordinates.results.pack(self.values)
        if not self.program.rounds_to and coordinates.is_tangent:
            self.is_smooth = any(
                _verdicts(raw, each, self.surface(False))[0].all()
                for each in islice(along_tangents(coordinates, self.surface(False)), 2)
            )
        elif not self.program.rounds_to and np.isfinite(raw).all():
            search = Search(self.surface(False), self._claim(raw, rtol))
            self.is_smooth = search.agrees_at_once(
                in_bands=not source.independent or (raw.size <= limits.LARGE and not source.traced)
            )
            self._search = search if self.is_smooth and not source.independent else None
        # The rules of a trace are tested on their own, and it was seen to reproduce the reference.
        is_spared = source.traced and (
            self.program.rounds_to or not coordinates.point.sample.is_base or self.kinks.found
        )
        if self.is_smooth or is_spared or (is_trusted and source.independent):
            return True
        aside = self.surface(True).moved_to(self.surface(True).aside(limits.ASIDE))
        there = Perturbed(self.smooth, coordinates.point, coordinates.order, self.values).run(
            coordinates.arguments(aside.point, coordinates.order)
        )
        if there is None:
            return False
        claimed, own_error = coordinates.results.pack(there), coordinates.results.spread(self.perturbed.own_error)
        if coordinates.is_tangent:
            *_, best = (each for each in along_tangents(coordinates, aside) if each.is_firm or each.singular is True)
            right, wrong = _verdicts(
                claimed, best._replace(error=best.error + own_error + roughness() * np.abs(claimed)), aside
            )
            # One that shares its rules with the op under test has only the slopes to speak for it.
            return not wrong.any() and (
                source.independent or not coordinates.point.sample.is_base or 2 * right.sum() >= right.size
            )
        claim = self._claim(claimed, max(rtol, roughness()))
        search = Search(aside, replace(claim, allowed=claim.allowed + own_error))
        search.measure(limits.SOURCE_GROUPS)
        self._search = None if source.traced else search
        return not search.is_refuted

    def _claim(self, values: np.ndarray, rtol: float) -> Claim:
        size = magnitudes(values) + self.coordinates.repeated(self.perturbed.ordinary)
        if not self.source.independent:
            return Claim(self.coordinates.given, values, size * rtol, size, limits.ONLY_EVIDENCE, residue=rtol)
        # Errors of truncation have one sign, so they add up over the coordinates.
        share = max(rtol, limits.SHARP * values.size**0.5)
        return Claim(self.coordinates.given, values, size * share, size, limits.SECOND_OPINION, residue=rtol)

    def expected(self, standard: Standard, effort: int) -> Expected:
        expected = self.without_kinks(standard, effort)
        return expected if self.is_smooth else self._at(self.kinks, expected)

    def without_kinks(self, standard: Standard, effort: int) -> Expected:
        coordinates, order = self.coordinates, self.coordinates.order
        arrays = self.allowances.arrays(standard, effort)
        expected = Expected(
            arrays, order, LEAST_COTANGENT**order, oracle=self.oracle, by_slopes=not self.source.independent
        )
        pairs = zip(self.perturbed.sizes, arrays, strict=True)
        expected = expected.excusing(OVERFLOW, [sizes > dtypes.limits(x.dtype).largest / 2 for sizes, x in pairs])
        if coordinates.is_tangent:
            outputs = (coordinates.point.outputs[at] for at in coordinates.point.stage(0).differentiable)
            return expected.excusing(SINGULAR, [~np.isfinite(output).ravel() for output in outputs])
        if (search := self._search) is None:
            return expected
        expected = expected.excusing(SINGULAR, coordinates.gathered(search.singular))
        expected = expected.excusing(UNRESOLVED, coordinates.gathered(search.unresolved))
        if self.source.independent:
            return expected
        # An error that the source shares with the op under test shows only in the slopes, from this size.
        unseen = coordinates.gathered(np.where(search.singular | search.unresolved, 0.0, search.bound))
        shares = (
            thin(x) / np.maximum(thin(sizes), y.ordinary)
            for x, sizes, y in zip(unseen, self.perturbed.sizes, arrays, strict=True)
        )
        pairs = zip(expected.arrays, shares, strict=True)
        return replace(
            expected, arrays=[replace(x, resolution=max(x.resolution, quantile(y, 3 / 4))) for x, y in pairs]
        )

    def _at(self, found: kinks.Kinks, expected: Expected) -> Expected:
        expected = found.apply(expected)
        if (lower := self.lower) is None or not lower.kinks.found:
            return expected
        if self.coordinates.is_tangent:
            return expected.excusing(KINK, self.coordinates.results.gathered(lower.kinks.kinked | lower.kinks.singular))
        return expected.excusing(SINGULAR, self._derived_from(lower.coordinates.gathered(lower.kinks.singular)))

    def appeal(self, comparison: Comparison, standard: Standard, effort: int) -> Comparison:
        """Look for kinks more closely, where the results are wrong."""
        coordinates, beside = self.coordinates, self._beside()
        if coordinates.is_tangent:
            closer = self._thorough_kinks
        else:
            focus = coordinates.spread(comparison.wrong)
            if self.is_smooth and not beside.differ(
                beside.around([beside.at_random() * (focus[: beside.count] + 1 / limits.FARTHER)])
            ):
                closer = None
            else:
                closer = self._of_gradient(focus)
        if closer is None:
            return (
                compare(comparison.actual, self._at(self._no_kinks(), comparison.expected))
                if self.lower
                else comparison
            )
        comparison = compare(comparison.actual, self._at(closer, self.without_kinks(standard, effort)))
        if comparison.passes or coordinates.is_tangent or not closer.found:
            return comparison
        return compare(comparison.actual, closer.appeal(comparison, self.surface(False)))

    def _no_kinks(self) -> kinks.Kinks:
        none = np.zeros(self.coordinates.results.size, bool)
        return kinks.Kinks(self.coordinates, none * 0.0, none * 0.0, none, none, none)

    def _beside(self) -> Neighbours:
        return Neighbours(self.perturbed, self.coordinates, self.surface(False))

    @cached_property
    def kinks(self) -> kinks.Kinks:
        if self.coordinates.is_tangent:
            return kinks.of_tangent(self._beside(), self.coordinates, self.surface(False), is_thorough=False)
        return self._of_gradient(None)

    @cached_property
    def _thorough_kinks(self) -> kinks.Kinks:
        return kinks.of_tangent(self._beside(), self.coordinates, self.surface(False), is_thorough=True)

    def _of_gradient(self, focus: np.ndarray | None) -> kinks.Kinks:
        found = kinks.of_gradient(
            self._beside(), self.coordinates, self.surface(False).point, self.source.traced, focus
        )
        return replace(found, singular=found.singular | self._at_poles) if self.coordinates.order == 1 else found

    @cached_property
    def _at_poles(self) -> np.ndarray:
        """Where an output is undefined, or infinite at this point alone. Its cotangent of zero hides that slope."""
        coordinates, point = self.coordinates, self.coordinates.point
        outputs, count = [point.outputs[at] for at in point.stage(0).differentiable], len(point.sample.arrays)

        def gradient(arguments: Arrays, is_odd: np.ufunc) -> np.ndarray:
            weights = [np.array(is_odd(output), x.dtype) for output, x in zip(outputs, arguments[count:], strict=True)]
            results = self.perturbed.run([*arguments[:count], *weights]) if any(map(np.any, weights)) else None
            return np.zeros(coordinates.size) if results is None else coordinates.pack(results)

        if (poles := ~np.isfinite(gradient(point.stage(1).wide, np.isinf))).any():
            beside = gradient(coordinates.arguments(self.surface(False).aside(limits.ASIDE), 1), np.isinf)
            poles &= np.isfinite(beside) & (beside != 0)
        return poles | ~np.isfinite(gradient(point.stage(1).wide, np.isnan))

    def _derived_from(self, masks: Arrays) -> list[np.ndarray]:
        """The elements that depend on these elements of the order below, beside the point as well as on it."""
        arguments = self.coordinates.arguments(self.surface(False).aside(limits.ASIDE), self.coordinates.order)
        kept = len(arguments) - len(masks)
        unweighted = [x * ~mask.reshape(x.shape) for x, mask in zip(arguments[kept:], masks, strict=True)]
        runs = (
            any(map(np.any, masks)) and self.perturbed.run(x) for x in (arguments, [*arguments[:kept], *unweighted])
        )
        return [
            (one != other).ravel() for one, other in zip(*(run or self.perturbed.sizes for run in runs), strict=True)
        ]


def along_tangents(coordinates: Coordinates, surface: Surface, tangents: np.ndarray | None = None) -> Iterator[Slopes]:
    """Tangents point out of the bounds as well as in, so steps along them ignore the bounds."""
    direction, unit = scaled_to_reach(surface, coordinates.given if tangents is None else tangents)
    for each in slopes(replace(surface, bounds=None), direction):
        yield each._replace(slope=each.slope / unit, error=each.error / unit, gap=each.gap / unit)


def scaled_to_reach(surface: Surface, tangents: np.ndarray) -> tuple[np.ndarray, float]:
    unit = 2.0 ** np.floor(np.log2(quantile(surface.reach[surface.reach > 0], 1 / 2) or 1.0))
    return tangents * unit * (surface.reach > 0), unit


def size_of(measured: Slopes) -> np.ndarray:
    """What the error of each slope is held against."""
    sizes = magnitudes(measured.slope * (np.abs(measured.slope) > limits.MARGIN * measured.error))
    return sizes + min(float(thin(sizes).mean()) if sizes.any() else 1.0, 1.0)


def _verdicts(claimed: np.ndarray, measured: Slopes, surface: Surface) -> tuple[np.ndarray, np.ndarray]:
    """Where sharp slopes confirm a tangent, and where they contradict it."""
    size, error = size_of(measured), limits.MARGIN * measured.error + measured.gap
    is_sharp = (error <= limits.SECOND_OPINION**2 * size) & np.logical_not(measured.singular) & ~surface.ignored
    is_near = np.abs(claimed - measured.slope) <= error + limits.SHARP * size
    return (is_sharp & is_near) | surface.ignored, is_sharp & ~is_near
