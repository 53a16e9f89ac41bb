"""What an op should return at one point, at every order: the only entry to the truth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, magnitudes
from optest.errors import tried
from optest.judge import Comparison, Expected, compare
from optest.judge.expected import INEXACT, KINK, OVERFLOW, SINGULAR
from optest.results.tolerance import POLICIES, Standard
from optest.samples.point import Point
from optest.truth import close_calls, inexact, kinks, limits, measured
from optest.truth.allowance import Allowances
from optest.truth.derivative import Derivative
from optest.truth.extremes import Extremes
from optest.truth.levels import Level
from optest.truth.limits import EFFORTS
from optest.truth.perturb import Perturbed
from optest.truth.sources import Source, Sources
from optest.truth.surface import Coordinates, Surface
from optest.truth.tied_indices import with_choices

Kept = TypeVar("Kept")

_COARSE = (
    "the reference rounds to float32 inside, which is too coarse to verify this result; compute it in float64, or "
    "write it in a framework and name that in reference_backend, which lifts such casts"
)
_SHORT_CONSTANTS = (
    "the reference has constants that JAX rounded to float32, which is too coarse for a float64 result; cast to "
    "jnp.promote_types(x.dtype, jnp.float32) instead"
)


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

    def _once(self, key: Any, make: Callable[[], Kept]) -> Kept:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def clear(self) -> None:
        self._kept.clear()

    def compared(
        self, order: int, backend: str, actual: Arrays, standard: Standard, is_reverse: bool = True
    ) -> Comparison:
        """Hold results to the truth. Unless they come from reverse mode alone, they may choose another subgradient."""
        compared = partial(self._compared, order, backend, actual, is_reverse=is_reverse)
        comparison, program = compared(standard), self.forward.perturbed.program
        casts_itself = self.sources.reference.own and program.lifted
        if not comparison.passes and standard.precision == "float64" and (casts_itself or program.short_constants):
            comparison = compared(standard.no_finer_than("float32"))
            oracle = f"{comparison.expected.oracle}, at the tolerance of the float32 that it casts to"
            changes = {"oracle": oracle} if casts_itself else {"doubt": _SHORT_CONSTANTS}
            return replace(comparison, expected=replace(comparison.expected, **changes))  # type: ignore[arg-type]
        if comparison.passes and self.point.sample.is_base and comparison.expected.resolution >= 1:
            # Rounding could hide a wrong result here. One that meets a stricter level is measured to be right.
            stricter = (compared(standard.overriding(rounds=level.value)) for level in (Level.ONCE, Level.FUSED))
            exact = (compared(standard, most=0) for _ in range(1))
            return next(
                (x for each in (stricter, exact) for x in each if x.passes and x.expected.resolution < 1), comparison
            )
        return comparison

    def _compared(
        self,
        order: int,
        backend: str,
        actual: Arrays,
        standard: Standard,
        is_reverse: bool,
        most: int = len(EFFORTS) - 1,
    ) -> Comparison:
        if not order:
            return self.widening(actual, standard, partial(self.expected_forward, standard), most)
        if self.point.sample.cotangents == "everywhere":
            expect = self._at_infinite_outputs(backend, standard)
            return self._widening(actual, standard, expect, lambda comparison, _: comparison, most)
        derivative = self._derivative(order, backend, _exactness(standard))
        if derivative is None:
            return compare(actual, self._doubted(self._by_slopes(order, backend, actual, standard), standard))

        def adjusted(expected: Expected) -> Expected:
            if order == 2 and is_reverse and any(KINK in array.excused for array in expected.arrays):
                # The kernel of a narrower dtype need not choose as that of float64 does.
                is_narrow = standard.precision != "float64"
                kernels = [
                    x for narrow in {False, is_narrow} for x in self.sources.kernels(self.point, 1, backend, narrow)
                ]
                expected = kinks.held_to_choice(
                    expected, actual, self.point, derivative.values if is_narrow else None, kernels
                )
            is_coarse = derivative.program.rounds_to == "float32" or not (
                derivative.source.traced or derivative.is_smooth
            )
            return self._doubted(expected, standard, derivative) if is_coarse else expected

        def appeal(comparison: Comparison, effort: int) -> Comparison:
            expected = adjusted(derivative.appeal(comparison, standard, effort).expected)
            below = (
                max((magnitudes(x).max(initial=0.0) for x in derivative.lower.values), default=0)
                if derivative.lower
                else 0
            )
            if below > dtypes.limits(standard.precision).largest / 2:
                # The order below overflows the dtype, and what is computed from that is no number.
                expected = expected.excusing(OVERFLOW, [~np.isfinite(result).ravel() for result in actual])
            return _with_close_calls(compare(actual, expected), derivative.allowances, standard)

        expect = partial(self._small_once, derivative, partial(derivative.expected, standard), standard)
        return self._widening(actual, standard, lambda effort: adjusted(expect(effort)), appeal, most)

    def _widening(
        self,
        actual: Arrays,
        standard: Standard,
        expect: Callable[[int], Expected],
        appeal: Callable[[Comparison, int], Comparison],
        most: int,
    ) -> Comparison:
        """Spend more effort until the results pass or cannot. Only then look closer at the elements that are wrong."""
        is_cheap = standard.precision != "float64" and sum(array.size for array in actual) <= limits.LARGE
        first = (limits.STEADY_EFFORT if is_cheap else 1) if self.point.sample.is_base else 0
        for effort in range(min(first, most), most + 1):
            comparison = compare(actual, expect(effort))
            if not comparison.passes and (comparison.used > EFFORTS[effort].hopeless or effort == len(EFFORTS) - 1):
                comparison = appeal(comparison, effort)
            if comparison.passes or comparison.used > EFFORTS[effort].hopeless:
                break
        return replace(comparison, expected=replace(comparison.expected, is_measured=effort > 0 or not most))

    def _small_once(
        self, owner: object, expect: Callable[[int], Expected], standard: Standard, effort: int
    ) -> Expected:
        """Routes and backends share what is expected, unless it takes much memory."""
        is_small = sum(array.size for array in self.point.stage(0).arguments) <= limits.LARGE
        return self._once((owner, standard, effort), partial(expect, effort)) if is_small else expect(effort)

    # The forward

    @cached_property
    def forward(self) -> Allowances:
        point = self.point
        return Allowances(
            Perturbed(self.sources.forward(point.stage(0).wide, point.sample.shared), point, 0, point.outputs)
        )

    def expected_forward(self, standard: Standard, effort: int) -> Expected:
        def expect(effort: int) -> Expected:
            expected = Expected(self.forward.arrays(standard, effort), oracle=self.sources.reference.label)
            extremes = self.point.sample.extreme and self._once(Extremes, partial(Extremes, self.forward.perturbed))
            return extremes.apply(expected) if extremes else expected

        outputs = self.point.outputs
        if (
            self.point.sample.extreme != "nan"
            and any(x.size for x in outputs)
            and all(np.isnan(x).all() for x in outputs)
        ):
            raise NoTruth("the reference gives nothing but NaN; declare bounds that keep the inputs in its domain")
        return self._small_once(None, expect, standard, effort)

    def widening(
        self, actual: Arrays, standard: Standard, expect: Callable[[int], Expected], most: int = len(EFFORTS) - 1
    ) -> Comparison:
        """For a forward, with `expected_forward` or something made of it."""

        def appeal(comparison: Comparison, _: int) -> Comparison:
            expected = with_choices(comparison.expected, self.forward.perturbed)
            arrays = list(expected.arrays)
            for which, (array, error) in enumerate(zip(arrays, self._errors, strict=True)):
                if (
                    array.values.dtype.kind in "fc"
                    and (is_blurred := limits.INEXACT_MARGIN * error > array.allowed).any()
                ):
                    arrays[which] = array.widened(INEXACT, limits.INEXACT_MARGIN * error, is_blurred)
            doubt = _COARSE if any(INEXACT in array.ranged for array in arrays) and self.roughness else ""
            return _with_close_calls(
                compare(actual, replace(expected, arrays=arrays, doubt=doubt)), self.forward, standard
            )

        return self._widening(actual, standard, expect, appeal, most)

    def _evaluate(self, inputs: Arrays, smooth: bool = False) -> Arrays:
        return self.sources.evaluate(inputs, self.point.sample.shared, smooth)

    @cached_property
    def roughness(self) -> float:
        """The reference's error as a share of its outputs, if it is only as exact as float32."""
        inputs, slots = self.point.stage(0).wide, self.point.case.signature.slots
        moved = [at for at, x in enumerate(inputs) if dtypes.is_floating(x)]
        least = dtypes.limits("float32").eps * all(slots[at].name in self.sources.reference.narrowed for at in moved)
        return max(least, inexact.roughness(self._evaluate, inputs, moved, self.point.outputs))

    @cached_property
    def _errors(self) -> list[np.ndarray]:
        """The reference's own error in each output."""
        point, perturbed = self.point, self.forward.perturbed
        function = point.transform(0).sharing(self.sources.function)
        lost = self.sources.reference.backend == "numpy" and inexact.lost_digits(
            function, point.stage(0).wide, point.outputs
        )
        lost = lost or [error / POLICIES["float64"].conditioning for error in perturbed.own_error]
        lost = [error * (error > limits.EXACT * sizes) for error, sizes in zip(lost, perturbed.sizes, strict=True)]
        return list(map(np.maximum, inexact.spread(self.roughness, point.outputs), lost))

    # Derivatives

    def coordinates(self, order: int) -> Coordinates:
        return self._once((Coordinates, order), partial(Coordinates, self.point, order))

    def _derivative(self, order: int, backend: str, rtol: float) -> Derivative | None:
        """That of the first source which finite differences confirm. For a tangent they can stand in themselves."""
        lower, coordinates = self._derivative(order - 1, backend, rtol) if order > 1 else None, self.coordinates(order)
        if order > 1 and lower is None:
            return None
        surface = partial(self.surface, order, lower)

        def confirmed(source: Source) -> Derivative | None:
            # A reference may not be traceable, and a kernel may lack float64. Its own check reports a kernel's error.
            if (found := tried(partial(Derivative, source, coordinates, surface, lower))) is None:
                return None
            if found.confirm(rtol, lambda: limits.ROUGH * bool(self.roughness), self._trusted.startswith(source.label)):
                return found
            self.is_refuted |= source.independent and not source.traced and not coordinates.is_tangent
            return None

        for source in self.sources.derivatives(self.point, order, backend):
            if found := self._once((order, source.label, rtol, lower), partial(confirmed, source)):
                return found
        if not coordinates.is_tangent:
            return None
        tangent = partial(
            measured.Tangent, self.sources.reference.label, coordinates, surface, lower, self._below(lower)
        )
        return self._once((measured.Tangent, order, lower), tangent)

    def _below(self, lower: Derivative | None) -> Callable[[Arrays], Arrays]:
        """The function whose derivative is the order above `lower`, without the casts that make it a staircase."""
        if lower:
            return lambda arguments: lower.smooth.run(arguments).results
        return partial(
            self._evaluate,
            smooth=self.sources.reference.backend != "numpy" and bool(self.forward.perturbed.program.rounds_to),
        )

    def surface(self, order: int, lower: Derivative | None, thorough: bool) -> Surface:
        def make() -> Surface:
            function, perturbed = self._below(lower), lower.perturbed if lower else self.forward.perturbed
            is_lifted = bool(perturbed.program.rounds_to) and (bool(lower) or self.sources.reference.backend != "numpy")
            results = function(self.point.stage(order - 1).wide) if is_lifted else perturbed.values
            errors = None
            if isinstance(lower, measured.Tangent):
                errors = lower.coordinates.results.gathered(np.where(lower.is_vague, 0.0, lower.error + limits.EXACT))
            elif thorough and lower:
                errors = inexact.spread(self.roughness, results) if not lower.source.traced and self.roughness else None
            elif thorough and not is_lifted and any(map(np.any, self._errors)):
                errors = self._errors
            return self.coordinates(order).surface(function, results, errors)

        return self._once((Surface, order, lower, thorough), make)

    def _by_slopes(self, order: int, backend: str, actual: Arrays, standard: Standard) -> Expected:
        coordinates, label = self.coordinates(order), self.sources.reference.label
        lower = self._derivative(order - 1, backend, _exactness(standard)) if order > 1 else None
        if lower or order == 1:
            expected = measured.gradient(coordinates, self.surface(order, lower, True), actual, standard)
            expected = replace(expected, oracle=f"numeric slopes of {lower.source.label if lower else label}")
        elif order == 2 and (
            surface := measured.second_differences(self.coordinates(1), coordinates, self.surface(1, None, True))
        ):
            expected = measured.gradient(coordinates, surface, actual, standard, weights=np.ones(surface.value.size))
            expected = replace(expected, oracle=f"second numeric slopes of {label}")
        else:
            raise NoTruth(f"no float64 gradient of order {order - 1} could be verified")
        # Order 2 ends with the gradients of the cotangents, which are the outputs' slopes. A NaN has none.
        undefined = [np.isnan(self.point.outputs[at]).ravel() for at in self.point.stage(0).differentiable] * (
            order == 2
        )
        return expected.excusing(
            SINGULAR, [*(np.zeros(x.size, bool) for x in actual[: len(actual) - len(undefined)]), *undefined]
        )

    def _doubted(self, expected: Expected, standard: Standard, derivative: Derivative | None = None) -> Expected:
        """Slopes of a reference that rounds to float32 can show a gross fault, but cannot confirm a finer result."""
        casts = derivative is not None and derivative.program.rounds_to == "float32"
        if standard.policy().rtol >= limits.ROUGH or dtypes.accumulator(standard.precision) != standard.precision:
            return expected
        return replace(expected, doubt=_COARSE) if casts or self.roughness else expected

    def _at_infinite_outputs(self, backend: str, standard: Standard) -> Callable[[int], Expected]:
        """No slope shows where the cotangent of an infinite output goes: it may follow the reference, or be dropped."""
        dropped = Truth(self.sources, self.point.plain())._derivative(1, backend, limits.GOOD_ENOUGH)
        if dropped is None or not dropped.source.independent:
            raise NoTruth("without the reference's own gradient, cotangents of infinite outputs cannot be judged")
        followed = Derivative(dropped.source, self.coordinates(1), dropped.surface, None)
        unsure = self.coordinates(1).gathered(dropped.kinks.suspect | dropped.kinks.singular)

        def expect(effort: int) -> Expected:
            one, other = (each.without_kinks(standard, effort) for each in (followed, dropped))
            arrays = []
            for this, that, odd in zip(one.arrays, other.arrays, unsure, strict=True):
                either = that.widened(KINK, this.allowed + magnitudes(this.values - that.values) / 2)
                either = either.excusing(SINGULAR, odd | ~np.isfinite(this.values + that.values).ravel())
                arrays.append(replace(either, values=(this.values + that.values) / 2, statistics=None))
            return replace(one, arrays=arrays)

        return expect


def _exactness(standard: Standard) -> float:
    """How exact a derivative must be to serve as the truth."""
    policy = standard.policy()
    return (
        max(policy.rtol, policy.scale)
        if standard.precision == "float64"
        else max(limits.GOOD_ENOUGH, limits.SECOND_OPINION**2 * policy.rtol)
    )


def _with_close_calls(comparison: Comparison, allowances: Allowances, standard: Standard) -> Comparison:
    if comparison.by_element <= 1 and comparison.by_sum <= 1:
        return comparison
    return compare(
        comparison.actual, close_calls.allowing(comparison.expected, comparison.actual, allowances, standard)
    )
