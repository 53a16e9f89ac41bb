"""One source's derivative at a point, in either mode. It is the truth only where finite differences confirm it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from optest import dtypes
from optest.arrays import (
    Arrays,
    flat,
    is_finite,
    is_floating,
    largest,
    magnitudes,
    namespace,
    number_set,
    on_host,
    peak,
    quantile,
    thin,
)
from optest.backends import Program
from optest.backends.resident import placed
from optest.errors import tried
from optest.judge import Comparison, Expected, compare
from optest.judge.expected import OVERFLOW, SINGULAR, UNRESOLVED
from optest.results.tolerance import Standard
from optest.samples.point import LEAST_COTANGENT
from optest.truth import close_calls, limits
from optest.truth.allowance import Allowances
from optest.truth.bisection import Claim, Search
from optest.truth.differences import Slopes, along_tangents
from optest.truth.directional import Directions
from optest.truth.kinks import Kinks, Neighbours, of_gradient, of_tangent
from optest.truth.perturb import Perturbed
from optest.truth.sources import Source
from optest.truth.surface import Coordinates, Packing, Surface


class Derivative:
    """`surface(thorough)` gives the function of the order below, which is `below` without its casts.

    Only a thorough one knows its own error.
    """

    def __init__(
        self,
        source: Source,
        coordinates: Coordinates,
        surface: Callable[[bool], Surface],
        lower: Derivative | None,
        below: Perturbed,
    ) -> None:
        self.source, self.coordinates, self.surface, self.lower = source, coordinates, surface, lower
        self.point, self.order, self.program = coordinates.point, coordinates.order, source.build(False)
        self.values = list(map(dtypes.widen, placed(self.program.run(self.point.stage(self.order).wide).results)))
        if Packing(self.values).forms != coordinates.results.forms or not all(map(is_floating, self.values)):
            raise ValueError("the derivative has another shape or dtype than it should")
        self.perturbed = Perturbed(self.program, self.point, self.order, self.values)
        self.allowances = Allowances(self.perturbed)
        # Set by `confirm`: whether its own values can stand at every kink, and what the search of a gradient learnt.
        self.is_smooth = self._was_tried = False
        self._search: Search | None = None
        # The rules of a composition are verified on the declared inputs.
        self.is_composed = source.composition is not None and not self.point.sample.is_base
        is_real = max(*coordinates.widths, *coordinates.outputs.widths) == 1 and not coordinates.is_tangent
        is_large = is_real and source.independent and max(coordinates.size, coordinates.outputs.size) > limits.LARGE
        self._directions = Directions(self.perturbed, below) if is_large else None

    @cached_property
    def smooth(self) -> Program:
        """A cast that the function means makes a staircase, which has the slope of the function without it."""
        return self.source.build(True) if self.program.rounds_to or self.source.meant else self.program

    def agrees_at_once(self, rtol: float) -> bool:
        """Whether the first and cheapest slopes confirm it."""
        if self.source.is_definition:
            self.is_smooth = bool(self._directions and self._directions.hull)
        elif not (self._was_tried or self.program.rounds_to):
            self._was_tried, self.is_smooth = True, self._agrees_here(rtol)
        return self.is_smooth or self.source.is_definition

    def confirm(self, rtol: float, roughness: Callable[[], float], is_trusted: bool) -> bool:
        """Whether no slope contradicts it. One that `is_trusted` was confirmed on inputs like these."""
        if self.agrees_at_once(rtol):
            return True
        if self.source.meant and not self.program.rounds_to and not tried(self._is_as_meant):
            return False
        if self._directions and self._directions.hull:
            smooth = Perturbed(self.smooth, self.point, self.order, self.values)
            self.is_smooth = is_trusted or self._directions.agrees_aside(smooth.run, rtol)
        if self.is_smooth or (is_trusted and self.source.independent):
            return True
        # The rules of a trace are tested on their own, and it was seen to reproduce the reference.
        if self.source.traced and (self.program.rounds_to or not self.point.sample.is_base or self.kinks.found):
            return True
        # On special values, such a function may have kinks that lie closer together than any slope can resolve.
        if self.is_composed and not self._stays_undefined():
            return True
        return self._agrees_aside(max(rtol, limits.ROUGH * bool(roughness())))

    def _stays_undefined(self) -> bool:
        """Whether it is NaN beside the point too, though the order below is finite. Only slopes can judge that."""
        surface, pack = self.surface(False), self.coordinates.results.pack
        if not (np.isnan(pack(self.values)).any() and np.isfinite(surface.results).all()):
            return False
        there = self.perturbed.run(self.coordinates.arguments(surface.aside(limits.ASIDE), self.order))
        return there is not None and bool(np.isnan(pack(there)).any())

    def _is_as_meant(self) -> bool:
        """Whether it is the derivative of the function that it is meant for, and so symmetric where an input is."""
        own, meant = map(
            self.coordinates.results.pack, (self.values, self.smooth.run(self.point.stage(self.order).wide).results)
        )
        return np.allclose(own, meant, limits.SAME, limits.SAME * peak(own), equal_nan=True)

    def _agrees_here(self, rtol: float) -> bool:
        """The first and cheapest slopes, which are enough where the function is smooth."""
        if self._directions:
            return self._directions.agrees_here(rtol)
        source, surface, claimed = self.source, self.surface(False), self.coordinates.results.pack(self.values)
        if self.coordinates.is_tangent:
            estimates = islice(along_tangents(surface, self.coordinates.given), 2)
            return any(_verdicts(claimed, each, surface, 0.0)[0].all() for each in estimates)
        search = Search(surface, self._claim(claimed, rtol))
        agrees = bool(np.isfinite(claimed).all()) and search.agrees_at_once(in_bands=not source.traced)
        self._search = search if agrees and not source.independent else None
        return agrees

    def _agrees_aside(self, rtol: float) -> bool:
        """The best slopes, a little way off, where the point's ties and zeros are gone."""
        coordinates, aside = self.coordinates, self.surface(True).moved_to(self.surface(True).aside(limits.ASIDE))
        smooth = Perturbed(self.smooth, self.point, self.order, self.values)
        if (there := smooth.run(coordinates.arguments(aside.point, self.order))) is None:
            return False
        claimed, own_error = coordinates.results.pack(there), coordinates.results.spread(self.perturbed.own_error)
        if coordinates.is_tangent:
            *_, best = (each for each in along_tangents(aside, coordinates.given) if each.is_firm)
            right, wrong = _verdicts(claimed, best, aside, own_error + rtol * np.abs(claimed))
            # One that shares its rules with the op under test has only the slopes to speak for it.
            needed = 0 if self.source.independent or not self.point.sample.is_base else right.size / 2
            return not wrong.any() and right.sum() >= needed
        claim = self._claim(claimed, rtol)
        search = Search(aside, replace(claim, allowed=claim.allowed + own_error))
        search.measure(limits.SOURCE_GROUPS)
        if self.source.independent:
            # Where the reference loses its own digits no slope is sharp, and its allowance says so already.
            search.unresolved &= own_error <= limits.SECOND_OPINION**2 * claim.size
        self._search = None if self.source.traced else search
        return not search.is_refuted

    def _claim(self, values: np.ndarray, rtol: float) -> Claim:
        size = magnitudes(values) + self.coordinates.repeated(self.perturbed.ordinary)
        if not self.source.independent:
            return Claim(values, size * rtol, size, limits.ONLY_EVIDENCE, residue=rtol)
        # Errors of truncation have one sign, so they add up over the coordinates.
        share = max(rtol, limits.SHARP * values.size**0.5)
        return Claim(values, size * share, size, limits.SECOND_OPINION, residue=rtol)

    def expected(self, standard: Standard, effort: int) -> Expected:
        expected = self.without_kinks(standard, effort)
        return expected if self.is_smooth else self.kinks.apply(expected)

    def without_kinks(self, standard: Standard, effort: int) -> Expected:
        arrays, gathered = self.allowances.arrays(standard, effort), self.coordinates.gathered
        how = "trusted to define the gradient" if self.source.is_definition else "verified by numeric slopes"
        how += " on the declared inputs" * (self.is_composed and not self.is_smooth)
        oracle, by_slopes = f"{self.source.label}, {how}", not self.source.independent
        if (search := self._search) and by_slopes:
            # An error that the source shares with the op under test shows only in the slopes, from this size.
            unseen = gathered(np.where(search.singular | search.unresolved, 0.0, search.bound))
            for which, array in enumerate(arrays):
                sizes = on_host(magnitudes(thin(flat(array.values))))
                share = quantile(
                    thin(unseen[which]) / np.maximum(sizes, max(array.ordinary, self.perturbed.ordinary[which])), 3 / 4
                )
                arrays[which] = replace(array, resolution=max(array.resolution, share))
        expected = Expected(arrays, self.order, LEAST_COTANGENT**self.order, oracle=oracle, by_slopes=by_slopes)
        for which, (array, size) in enumerate(zip(arrays, self.perturbed.peaks, strict=True)):
            if size > (most := dtypes.limits(array.dtype).largest / 2):
                expected = expected.replacing(which, array.excusing(OVERFLOW, magnitudes(array.values) > most))
        if self.coordinates.is_tangent:
            outputs = (self.point.outputs[at] for at in self.point.stage(0).differentiable)
            return expected.excusing(SINGULAR, [~np.isfinite(output).ravel() for output in outputs])
        if search is None:
            return expected
        expected = search.doubting(expected)
        return expected.excusing(SINGULAR, gathered(search.singular)).excusing(UNRESOLVED, gathered(search.unresolved))

    def appeal(self, standard: Standard, comparison: Comparison, effort: int) -> Comparison:
        """Look more closely where the results are wrong: for kinks, an overflow of the order below, and close calls."""
        within, closer = self._within_hull(comparison), None
        if within:
            comparison, expected = within, within.expected
        else:
            closer, comparison = self._kinks(self.coordinates.results.spread(comparison.wrong)), comparison.on_host()
            expected = closer.apply(self.without_kinks(standard, effort).on_host())
        # What is computed from a number that overflows is none: the order below, or a probe's own rounding.
        sizes = [] if self.point.sample.is_declared else [largest(array.allowed) for array in expected.arrays]
        if (
            max([0.0, *sizes, *(self.lower.perturbed.peaks if self.lower else ())])
            > dtypes.limits(standard.precision).largest / 2
        ):
            expected = expected.excusing(OVERFLOW, [~namespace(x).isfinite(flat(x)) for x in comparison.actual])
        comparison = comparison if expected is comparison.expected else compare(comparison.actual, expected)
        if closer and not comparison.passes and closer.found and not self.coordinates.is_tangent:
            comparison = compare(comparison.actual, closer.appeal(comparison, self.surface(False)))
        return close_calls.appeal(comparison, self.allowances, standard)

    def _within_hull(self, first: Comparison) -> Comparison | None:
        """For a large gradient. None if all that is still wrong may be at kinks, which the host must then search."""
        has_no_pole = all(is_finite(output) for output in placed(self.point.outputs))
        hull = self._directions.hull if self._directions and self.is_smooth and has_no_pole else None
        while hull:
            found = (
                compare(first.actual, hull.apply(first.expected)) if hull.positions.size and self.order == 1 else first
            )
            if found.passes or not hull.positions.size or hull.is_complete:
                return found
            suspects = hull.suspects(found)
            if not any(map(number_set, suspects)) and found.by_sum <= 1:
                return found
            if sum(map(number_set, suspects)) < sum(map(number_set, found.wrong)):
                return compare(first.actual, found.expected.excusing(UNRESOLVED, suspects))
            hull = hull if self.order == 1 and hull.grow() else None
        return None

    @cached_property
    def kinks(self) -> Kinks:
        return self._kinks(None)

    def _kinks(self, focus: np.ndarray | None) -> Kinks:
        """A `focus` on some of the results' coordinates makes the search thorough."""
        beside = Neighbours(self.perturbed, self.coordinates, self.surface(False))
        found = self._of_tangent(beside, focus) if self.coordinates.is_tangent else self._of_gradient(beside, focus)
        has_ties = self.source.composition and self.source.composition.has_ties
        return found.accepting(beside.raw, beside.ordinary) if has_ties else found

    def _of_tangent(self, beside: Neighbours, focus: np.ndarray | None) -> Kinks:
        found, below = of_tangent(beside, is_thorough=focus is not None), self.lower and self.lower.kinks
        return replace(found, suspect=found.suspect | below.kinked | below.singular) if below else found

    def _of_gradient(self, beside: Neighbours, focus: np.ndarray | None) -> Kinks:
        found = of_gradient(beside, self.source.traced or self.source.is_definition, focus)
        # NaN is right at a jump if an output or the reference's gradient is not finite. A trace's rules are no witness.
        is_guarded = self.order == 1 and all(np.isfinite(output).all() for output in self.point.outputs)
        # Nobody gave eigenvectors a value at their jump, as a guard does.
        is_guarded &= not (self.source.composition and self.source.composition.has_vectors)
        is_witnessed = (np.isfinite(beside.raw) | (not self.source.independent)) & (not self.source.traced)
        jumps = found.jumps & is_guarded & is_witnessed
        singular = found.singular | self._at_poles if self.order == 1 else found.singular
        return replace(found, values=np.where(jumps, 0.0, found.values), singular=singular, jumps=jumps)

    @cached_property
    def _at_poles(self) -> np.ndarray:
        """Where an output is undefined, or infinite at this point alone. Its cotangent of zero hides that slope."""
        coordinates, point = self.coordinates, self.point
        outputs, count = [point.outputs[at] for at in point.stage(0).differentiable], len(point.sample.arrays)

        def gradient(arguments: Arrays, is_odd: np.ufunc) -> np.ndarray:
            weights = [np.array(is_odd(output), output.dtype) for output in outputs]
            results = self.perturbed.run([*arguments[:count], *weights]) if any(map(np.any, weights)) else None
            return np.zeros(coordinates.size) if results is None else coordinates.pack(results)

        if (poles := ~np.isfinite(gradient(point.stage(1).wide, np.isinf))).any():
            beside = gradient(coordinates.arguments(self.surface(False).aside(limits.ASIDE), 1), np.isinf)
            poles &= np.isfinite(beside) & (beside != 0)
        return poles | ~np.isfinite(gradient(point.stage(1).wide, np.isnan))


def _verdicts(claimed: np.ndarray, measured: Slopes, surface: Surface, allowed: np.ndarray | float) -> Arrays:
    """Where sharp slopes confirm a tangent, and where they contradict it."""
    size, error = measured.size, measured.cost
    is_sharp = (error <= limits.SECOND_OPINION**2 * size) & np.logical_not(measured.singular) & ~surface.ignored
    is_near = np.abs(claimed - measured.slope) <= error + limits.SHARP * size + limits.MARGIN * allowed
    return (is_sharp & is_near) | surface.ignored, is_sharp & ~is_near
