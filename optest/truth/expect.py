"""What an op should return at one point, at every order: the only entry to the truth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, count, magnitudes, namespace, on_host
from optest.backends.resident import placed
from optest.errors import tried
from optest.judge import Comparison, Expected, compare
from optest.results.tolerance import POLICIES, Standard
from optest.samples.point import Point
from optest.truth import close_calls, inexact, kinks, limits, measured, wholesale
from optest.truth.allowance import Allowances
from optest.truth.derivative import Derivative
from optest.truth.extremes import Extremes
from optest.truth.levels import STRICTER
from optest.truth.limits import EFFORTS
from optest.truth.perturb import Perturbed
from optest.truth.sources import Source, Sources
from optest.truth.surface import Coordinates, Surface

Kept = TypeVar("Kept")
# Each takes an effort.
Expect = Callable[[int], Expected]
Appeal = Callable[[Comparison, int], Comparison]


class NoTruth(Exception):
    """There is nothing to judge by at this point."""


class Truth:
    """Everything is worked out when it is first needed, and kept."""

    def __init__(self, sources: Sources, point: Point, trusted: str = "") -> None:
        """While a failure is shrunk, `trusted` is its oracle, which needs no confirming again."""
        self.sources, self.point, self._trusted = sources, point, trusted
        # Finite differences have contradicted the autodiff of a reference that is not the op itself.
        self.is_refuted = False
        self._kept: dict[Any, Any] = {}
        self._is_small = sum(map(count, (*placed(point.outputs), *placed(point.sample.arrays)))) <= 2 * limits.LARGE

    def _once(self, key: Any, make: Callable[[], Kept], is_worth_keeping: bool = True) -> Kept:
        if key not in self._kept and is_worth_keeping:
            self._kept[key] = make()
        return self._kept[key] if is_worth_keeping else make()

    def clear(self) -> None:
        self._kept.clear()
        vars(self).pop("forward", None)

    def compared(self, order: int, backend: str, actual: Arrays, standard: Standard, is_reverse: bool) -> Comparison:
        """Hold results to the truth. Unless they come from reverse mode alone, they may choose another subgradient."""
        compared = partial(self._of_derivative, order, backend, is_reverse) if order else self.widening
        comparison, casts_itself = compared(actual, standard), self._casts_itself(standard)
        has_short_constants = standard.precision == "float64" and self.forward.perturbed.program.short_constants
        if not comparison.passes and (casts_itself or has_short_constants):
            comparison = compared(actual, standard.no_finer_than("float32"))
            oracle = f"{comparison.expected.oracle}, at the tolerance of the float32 that it casts to"
            return comparison.saying(oracle=oracle) if casts_itself else comparison.saying(doubt=inexact.CONSTANTS)
        if comparison.passes and self.point.sample.is_base and comparison.expected.resolution >= 1:
            # Rounding could hide a wrong result here. One that meets a stricter standard is measured to be right.
            standards = [replace(standard, overrides=())] * bool(self.point.case.is_adopted and standard.overrides)
            stricter = (compared(actual, x) for x in (*standards, *(standard.overriding(**x) for x in STRICTER)))
            return next((each for each in stricter if each.passes and each.expected.resolution < 1), comparison)
        return comparison

    def _casts_itself(self, standard: Standard) -> bool:
        return standard.precision == "float64" and self.sources.reference.own and self.forward.perturbed.program.lifted

    def _widening(
        self, actual: Arrays, standard: Standard, allowances: Allowances, expect: Expect, appeal: Appeal | None
    ) -> Comparison:
        """Spend more effort until the results pass or cannot. Only then look closer at the elements that are wrong."""
        is_cheap = standard.precision != "float64" and self._is_small
        wants_resolution = self.point.sample.is_base and not self.point.case.is_adopted
        first = (limits.STEADY_EFFORT if is_cheap else 1) if wants_resolution else 0

        def settled(effort: int, narrow: Callable[[Comparison], None]) -> Comparison | None:
            narrow(found := compare(actual, expect(effort)))
            is_clear = found.passes and found.expected.resolution < 1
            if self.point.sample.is_base and not (effort or is_clear):
                # Only a draw shows the size of the terms that cancel in a result which is zero.
                return None
            if found.used > limits.ROUNDS_ITSELF and self._casts_itself(standard):
                return found
            may_end = effort == limits.WHOLESALE_EFFORT and self.point.sample.is_declared and wholesale.is_wrong(found)
            if appeal and (may_end or found.used > EFFORTS[effort].hopeless):
                found = appeal(found, effort)
            if may_end and wholesale.is_wrong(found):
                return wholesale.reported(found)
            return None if 1 < found.used <= EFFORTS[effort].hopeless else found.saying(is_measured=effort > 0)

        with allowances.narrowing() as narrow:
            return next(filter(None, (settled(effort, narrow) for effort in range(first, len(EFFORTS)))))

    @cached_property
    def forward(self) -> Allowances:
        program = self.sources.forward(self.point.stage(0).wide, self.point.sample)
        return Allowances(Perturbed(program, self.point, 0, self.point.outputs))

    def expected_forward(self, standard: Standard, effort: int) -> Expected:
        def expect() -> Expected:
            outputs, extreme = placed(self.point.outputs), self.point.sample.extreme
            is_nan = (
                not peak and bool(namespace(x).all(x != x))
                for x, peak in zip(outputs, self.forward.perturbed.peaks, strict=True)
            )
            if extreme != "nan" and any(map(count, outputs)) and all(is_nan):
                raise NoTruth("the reference gives nothing but NaN; declare bounds that keep the inputs in its domain")
            found = Expected(self.forward.arrays(standard, effort), oracle=self.sources.reference.label)
            return self._once(Extremes, partial(Extremes, self.forward.perturbed)).apply(found) if extreme else found

        return self._once((standard, effort), expect, self._is_small)

    def widening(self, actual: Arrays, standard: Standard, expect: Expect | None = None) -> Comparison:
        """For a forward. `expect` may stand in for `expected_forward`."""

        def appeal(comparison: Comparison, _: int) -> Comparison:
            expected = close_calls.with_tied_indices(comparison.expected, self.forward.perturbed)
            expected = inexact.allowing(expected, self._errors, bool(self.roughness))
            return close_calls.appeal(compare(actual, expected), self.forward, standard)

        return self._widening(
            actual, standard, self.forward, expect or partial(self.expected_forward, standard), appeal
        )

    @cached_property
    def roughness(self) -> float:
        """The reference's error as a share of its outputs, if it is only as exact as float32."""
        inputs, slots, forward = self.point.stage(0).wide, self.point.case.signature.slots, self.forward.perturbed
        moved = [at for at, x in enumerate(placed(inputs)) if dtypes.is_floating(x)]
        least = dtypes.limits("float32").eps * all(slots[at].name in self.sources.reference.narrowed for at in moved)
        evaluate = partial(self.sources.evaluate, sample=self.point.sample)
        return max(least, inexact.roughness(evaluate, inputs, moved, forward.values, forward.own_error))

    @cached_property
    def _errors(self) -> Arrays | None:
        """The reference's own error in each output."""
        point, perturbed = self.point, self.forward.perturbed
        lost: Arrays | None = [error / POLICIES["float64"].conditioning for error in perturbed.own_error]
        if self.sources.reference.backend == "numpy" and not perturbed.sees_steps:
            function = point.transform(0).sharing(self.sources.function)
            lost = inexact.lost_digits(function, point.stage(0).wide, point.outputs) or lost
        return inexact.errors(self.roughness, placed(point.outputs), lost)

    def _of_derivative(
        self, order: int, backend: str, is_reverse: bool, actual: Arrays, standard: Standard
    ) -> Comparison:
        if self.point.sample.cotangents == "everywhere":
            return self._widening(actual, standard, *self._at_infinite_outputs(backend, standard), None)
        if (derivative := self._derivative(order, backend, _exactness(standard))) is None:
            return self._doubted(compare(actual, self._by_slopes(order, backend, actual, standard)), standard)

        def expect(effort: int) -> Expected:
            key = derivative, standard, effort
            return self._once(key, partial(derivative.expected, standard, effort), self._is_small)

        comparison = self._widening(
            actual, standard, derivative.allowances, expect, partial(derivative.appeal, standard)
        )
        if order == 2 and is_reverse and comparison.passes:
            comparison = kinks.held_to_choice(comparison, self.sources, self.point, backend, standard)
        source, casts = derivative.source, derivative.program.rounds_to == "float32"
        is_exact = not casts and (
            source.traced or source.is_definition or derivative.is_composed or derivative.is_smooth
        )
        return comparison if is_exact else self._doubted(comparison, standard, casts)

    def _doubted(self, comparison: Comparison, standard: Standard, casts: bool = False) -> Comparison:
        """Slopes of a reference that rounds to float32 can show a gross fault, but cannot confirm a finer result."""
        is_fine = standard.policy().rtol < limits.ROUGH and standard.precision in ("float32", "float64")
        return comparison.saying(doubt=inexact.COARSE) if is_fine and (casts or self.roughness) else comparison

    def coordinates(self, order: int) -> Coordinates:
        return self._once((Coordinates, order), partial(Coordinates, self.point, order))

    def _derivative(self, order: int, backend: str, rtol: float) -> Derivative | None:
        """That of the first source which finite differences confirm."""
        lower, coordinates = self._derivative(order - 1, backend, rtol) if order > 1 else None, self.coordinates(order)

        def make(source: Source) -> Derivative:
            below = self._below(lower, source)
            return Derivative(source, coordinates, partial(self.surface, order, lower, below=below), lower, below)

        def made(source: Source) -> Derivative | None:
            # A reference may not be traceable, and a kernel may lack float64. Its own check reports a kernel's error.
            return self._once((order, source.label, rtol, lower), partial(tried, partial(make, source)))

        def first_confirmed() -> Derivative | None:
            # Where each program must be compiled, a probe tries what the reference may mean only as a last resort.
            most = 1 if self.sources.backend.compiles and not self.point.sample.is_base else None
            for found in filter(None, map(made, islice(self.sources.autodiff(self.point, order), most))):
                if found.agrees_at_once(rtol):
                    return found
            for found in filter(None, map(made, chain(self.sources.autodiff(self.point, order), others))):
                if found.confirm(rtol, lambda: self.roughness, self._trusted.startswith(found.source.label)):
                    self.is_refuted &= not found.source.independent
                    return found
                self.is_refuted |= found.source.independent and not found.source.traced and not coordinates.is_tangent
            return None

        others = () if self.sources.is_trusted else self.sources.others(self.point, order, backend)
        return self._once((Derivative, order, backend, rtol), first_confirmed) if lower or order == 1 else None

    def _below(self, lower: Derivative | None, source: Source | None = None) -> Perturbed:
        """The function whose derivative the next order is meant to be, without casts that make it a staircase."""
        perturbed, inputs = (lower or self.forward).perturbed, self.point.stage(lower.order if lower else 0).wide
        key: object
        if lower:
            key, smooth = lower, lower.smooth
        elif source and source.meant:
            key, smooth = source.label, source.meant()
        else:
            is_lifted = bool(perturbed.program.rounds_to) and self.sources.reference.backend != "numpy"
            key, smooth = None, self.sources.forward(inputs, self.point.sample, is_lifted)
        make = partial(Perturbed, smooth, self.point, perturbed.order)
        return (
            perturbed
            if smooth is perturbed.program
            else self._once((Perturbed, key), lambda: make(smooth.run(inputs).results))
        )

    def surface(self, order: int, lower: Derivative | None, thorough: bool, below: Perturbed | None = None) -> Surface:
        below = below or self._below(lower)

        def make() -> Surface:
            is_exact = not thorough or (lower.source.traced if lower else below is not self.forward.perturbed)
            errors = None if is_exact else inexact.errors(self.roughness, below.values) if lower else self._errors
            return self.coordinates(order).surface(lambda x: below.program.run(x).results, below.values, errors)

        return self._once((Surface, order, below, thorough), make)

    def _by_slopes(self, order: int, backend: str, actual: Arrays, standard: Standard) -> Expected:
        if self.sources.is_trusted:
            raise NoTruth(
                "trust_gradient takes the reference's autodiff as the gradient, and it has none at this order"
            )
        coordinates, label = self.coordinates(order), self.sources.reference.label
        actual = [dtypes.widen(on_host(result)) for result in actual]
        lower = self._derivative(order - 1, backend, _exactness(standard)) if order > 1 else None
        surface = self.surface(order, lower, True) if lower or order == 1 else None
        oracle = f"numeric slopes of {lower.source.label if lower else label}"
        if order == 2 and not lower:
            surface = measured.first_order(self.coordinates(1), coordinates, self.surface(1, None, True))
            oracle = f"second {oracle}"
        if surface is None:
            raise NoTruth(f"no float64 gradient of order {order - 1} could be verified")
        measure = measured.tangent if coordinates.is_tangent else measured.gradient
        return replace(measure(coordinates, surface, actual, standard), oracle=oracle)

    def _at_infinite_outputs(self, backend: str, standard: Standard) -> tuple[Allowances, Expect]:
        """No slope shows where the cotangent of an infinite output goes: it may follow the reference, or be dropped."""
        dropped = Truth(self.sources, self.point.plain())._derivative(1, backend, limits.GOOD_ENOUGH)
        if dropped is None or not dropped.source.independent:
            raise NoTruth("without the reference's own gradient, cotangents of infinite outputs cannot be judged")
        coordinates, found = dropped.coordinates, dropped.kinks
        followed = coordinates.pack(dropped.perturbed.run(self.point.stage(1).wide) or dropped.values)
        middle, slack = (followed + (other := coordinates.pack(dropped.values))) / 2, magnitudes(followed - other) / 2
        unsure = found.suspect | found.singular | ~np.isfinite(middle)
        either = kinks.Kinks(coordinates, middle, slack, slack > 0, unsure, unsure)
        return dropped.allowances, lambda effort: either.apply(dropped.without_kinks(standard, effort))


def _exactness(standard: Standard) -> float:
    """How exact a derivative must be to serve as the truth."""
    rtol, is_double = standard.policy().rtol, standard.precision == "float64"
    return max(rtol, standard.policy().scale) if is_double else max(limits.GOOD_ENOUGH, limits.SECOND_OPINION**2 * rtol)
