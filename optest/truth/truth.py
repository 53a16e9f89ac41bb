"""What an op should return at one point, at every order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from optest import dtypes
from optest.judge import Expected
from optest.judge.expected import INEXACT, KINK, OVERFLOW, SINGULAR
from optest.results.tolerance import POLICIES, Policy, at_least
from optest.samples.point import Point
from optest.truth import close_calls, extremes, inexact, slopes_alone
from optest.truth.coordinates import Coordinates
from optest.truth.glance import glance, suits_a_glance, usual_resolution
from optest.truth.gradient import Gradient
from optest.truth.numeric.nested import nest
from optest.truth.numeric.surface import Surface
from optest.truth.own_choice import held_to_choice
from optest.truth.rounding import Rounding, efforts, rounding_noise
from optest.truth.sizes import magnitudes
from optest.truth.sources import Source, Sources
from optest.truth.tied_indices import with_choices
from optest.truth.updates import held_to_update

Arrays = Sequence[np.ndarray]

# A gradient that is the truth for a narrower dtype need only be far better than that dtype.
_GOOD_ENOUGH, _FAR_BETTER = 1e-7, 1e-4
# Differences of float32 numbers resolve no finer a tolerance than this.
ROUGH = 1e-3
# A measured error times this bounds it.
_MARGIN = 10
# Up to this many elements, the declared inputs are worth the runs that make their resolution a steady figure.
_SMALL = 2**16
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


def _rtol(policy: Policy, precision: str) -> float:
    """How exact a gradient must be to serve as the truth."""
    return max(policy.rtol, policy.scale) if precision == "float64" else max(_GOOD_ENOUGH, _FAR_BETTER * policy.rtol)


class Truth:
    """Everything is worked out when it is first needed, and depends on nothing that was asked before."""

    def __init__(self, sources: Sources, point: Point) -> None:
        self.sources, self.point = sources, point
        # While a failure is shrunk: how the truth was found for it.
        self.trusted = ""
        # Numeric slopes have contradicted the autodiff of a reference that is not the op itself.
        self.refuted = False
        self._coordinates: dict[int, Coordinates] = {}
        self._gradients: dict[tuple[int, str, float], Gradient | None] = {}
        self._surfaces: dict[tuple[int, str, bool], Surface | None] = {}
        self._forwards: dict[tuple[Policy, str, int], Expected] = {}

    def at_a_glance(self, order: int, backend: str, actual: Arrays, policy: Policy, precision: str) -> Expected | None:
        """For large results, probes and float64, a look that is far cheaper than `expectations`, or None."""
        point, is_large = self.point, sum(array.size for array in self.point.stage(order).arguments) > _SMALL
        # Rounding moves few float64 results by more than `rtol`. On the declared inputs a sharp slope must show that.
        exact = precision == "float64" and policy.rtol >= POLICIES[precision].rtol
        exact &= order > 0 or not point.is_declared
        if not (exact or is_large or not point.is_declared) or not suits_a_glance(point, order):
            return None
        resolution: float | None = policy.rtol + policy.scale
        if not exact:
            resolution = usual_resolution(self.sources, point, order, actual, policy, precision)
        if resolution is None and not is_large:
            return None
        rounding, oracle, unseen = self.rounding, self.sources.reference.label, [0.0]
        for each in range(1, order + 1):
            gradient = self.verified(each, backend, _rtol(policy, precision))
            if not (gradient and gradient.is_smooth):
                return None
            rounding, oracle = gradient.rounding, gradient.oracle
            unseen = [*map(gradient.unseen, range(len(gradient.values)))]
        if resolution is None:
            resolution = max(array.resolution for array in rounding.arrays(policy, precision, 0))
        resolution = max(resolution, *unseen)
        allowed = glance(rounding, actual, policy, precision, resolution, exact or is_large) if resolution < 1 else None
        return Expected(allowed, order, oracle=oracle) if allowed else None

    def expectations(
        self, order: int, backend: str, actual: Arrays, policy: Policy, precision: str, reverse: bool = True
    ) -> Iterator[Expected]:
        """Ever closer looks, each costlier and no narrower than the last. Results that meet one need no further one.

        Only where to look depends on `actual`. Unless it comes from `reverse` mode alone, it may choose another
        subgradient than that does.
        """
        yield from self._expectations(order, backend, actual, policy, precision, reverse)
        program = self.sources.forward(self.point.stage(0).wide, self.point.sample.shared)
        casts_itself = self.sources.reference.own and program.lifted
        if precision == "float64" and (casts_itself or program.short_constants):
            for expected in self._expectations(order, backend, actual, at_least(policy, "float32"), "float32", reverse):
                oracle = f"{expected.oracle}, at the tolerance of the float32 that it casts to"
                yield replace(expected, oracle=oracle) if casts_itself else replace(expected, doubt=_SHORT_CONSTANTS)

    def _expectations(
        self, order: int, backend: str, actual: Arrays, policy: Policy, precision: str, reverse: bool
    ) -> Iterator[Expected]:
        stage = self.point.stage(order)
        # In float64, `rtol` sets the resolution.
        is_small = sum(array.size for array in stage.arguments) <= _SMALL
        first = int(self.point.is_declared and is_small and precision != "float64")
        if not order and self.point.sample.extreme:
            noise = rounding_noise(policy, precision)
            looks = self.forward(actual, policy, precision, first)
            return (extremes.adjusted(expected, self.point, self.evaluate, noise) for expected in looks)
        if not order:
            return self.forward(actual, policy, precision, first)
        if self.point.sample.cotangents == "everywhere":
            return efforts(1, actual, self._at_infinite_outputs(backend, policy, precision))
        looks = self._gradient(order, actual, policy, precision, first, backend, reverse)
        return looks if self.point.is_declared else _past_overflow(looks, actual, precision)

    def clear(self) -> None:
        for kept in (self._gradients, self._surfaces, self._forwards):
            kept.clear()

    # The forward

    def evaluate(self, inputs: Arrays, smooth: bool = False) -> Arrays:
        return self.sources.evaluate(inputs, self.point.sample.shared, smooth)

    @property
    def is_staircase(self) -> bool:
        """Whether the reference has casts to a narrower format, which its slopes are measured without."""
        program = self.sources.forward(self.point.stage(0).wide, self.point.sample.shared)
        return self.sources.reference.backend != "numpy" and bool(program.rounds_to)

    @cached_property
    def rounding(self) -> Rounding:
        point = self.point
        return Rounding(self.sources.forward(point.stage(0).wide, point.sample.shared), point, 0, point.outputs)

    @cached_property
    def noise(self) -> float:
        """The reference's error as a share of its outputs, if it is only as exact as float32."""
        inputs = self.point.stage(0).wide
        moved = [at for at, x in enumerate(inputs) if dtypes.is_floating(x)]
        least = dtypes.limits("float32").eps * all(
            self.point.case.signature.slots[at].name in self.sources.reference.narrowed for at in moved
        )
        return max(least, inexact.noise(self.evaluate, inputs, moved, self.point.outputs))

    @cached_property
    def _errors(self) -> list[np.ndarray]:
        point = self.point
        errors = inexact.spread(self.noise, point.outputs)
        if self.sources.reference.backend == "numpy" and inexact.HAS_EXTENDED:
            function = point.transform(0).sharing(self.sources.function)
            lost = inexact.lost_digits(function, point.stage(0).wide, point.outputs)
        else:
            lost = inexact.cancelled_digits(self.rounding.own_error(4), point.outputs)
        return [np.maximum(*pair) for pair in zip(errors, lost, strict=True)]

    def _forward(self, policy: Policy, precision: str, effort: int) -> Expected:
        if (key := (policy, precision, effort)) not in self._forwards:
            arrays, largest = self.rounding.arrays(policy, precision, effort), dtypes.limits(precision).largest
            arrays = held_to_update(arrays, self.point, policy, precision)
            self._forwards[key] = Expected(arrays, 0, largest, oracle=self.sources.reference.label)
        return self._forwards[key]

    def forward(self, actual: Arrays, policy: Policy, precision: str, first: int = 0) -> Iterator[Expected]:
        outputs = self.point.outputs
        undefined = all(x.dtype.kind in "fc" and np.isnan(x).all() for x in outputs)
        if undefined and any(x.size for x in outputs) and self.point.sample.extreme != "nan":
            raise NoTruth("the reference gives nothing but NaN; declare bounds that keep the inputs in its domain")
        for expected in efforts(first, actual, partial(self._forward, policy, precision)):
            yield expected
        arrays = list(expected.arrays)
        if any(output.dtype.kind not in "fc" for output in outputs):
            arrays = with_choices(arrays, self.evaluate, self.point.stage(0).wide, rounding_noise(policy, precision))
        for which, (array, error) in enumerate(zip(arrays, self._errors, strict=True)):
            if array.values.dtype.kind in "fc" and (blurred := _MARGIN * error > array.allowed).any():
                arrays[which] = replace(
                    array, allowed=array.allowed + _MARGIN * error, ranged={INEXACT: blurred}, bias=None
                )
        doubt = _COARSE if self.noise and any(INEXACT in array.ranged for array in arrays) else ""
        yield (expected := replace(expected, arrays=arrays, doubt=doubt))
        yield from close_calls.allowing(expected, actual, self.rounding.program, self.point, policy, precision)

    # Gradients

    def coordinates(self, order: int) -> Coordinates:
        if order not in self._coordinates:
            self._coordinates[order] = Coordinates(self.point, order)
        return self._coordinates[order]

    def _gradient(
        self, order: int, actual: Arrays, policy: Policy, precision: str, first: int, backend: str, reverse: bool
    ) -> Iterator[Expected]:
        rtol = _rtol(policy, precision)
        lower = self.verified(order - 1, backend, rtol) if order > 1 else None
        if gradient := self.verified(order, backend, rtol):
            coarse = gradient.program.rounds_to == "float32" or (gradient.blurred and bool(self.noise))
            expectations = gradient.expectations(actual, policy, precision, first)
        elif surface := self.surface(order, backend, rtol, True):
            coarse = bool(self.noise)
            of = lower.source.label if lower else self.sources.reference.label
            oracle = f"{'second ' * (order > 1 and not lower)}numeric slopes of {of}"
            expectations = iter(
                [slopes_alone.expected(self.coordinates(order), surface, actual, policy, precision, oracle)]
            )
        else:
            raise NoTruth(f"no float64 gradient of order {order - 1} could be verified")
        for expected in expectations:
            if order == 2 and reverse and gradient and any(KINK in array.excused for array in expected.arrays):
                kernels = [*self.sources.kernels(self.point, 1, backend)]
                kernels += self.sources.kernels(self.point, 1, backend, narrow=True) if precision != "float64" else ()
                # The kernel of a narrower dtype need not choose as that of float64 does.
                raw = None if precision == "float64" else gradient.values
                expected = held_to_choice(expected, actual, self.point, raw, kernels)
            yield (expected := self.doubted(expected, policy) if coarse else expected)
        if lower:
            if max(magnitudes(x).max(initial=0.0) for x in lower.values) > dtypes.limits(precision).largest / 2:
                # The order below overflows the dtype, and what is computed from that is no number.
                expected = expected.excusing(OVERFLOW, [~np.isfinite(result).ravel() for result in actual])
            if gradient and lower.kinks.singular.any():
                singular = lower.kinks.coordinates.gathered(lower.kinks.singular)
                expected = expected.excusing(SINGULAR, gradient.derived_from(singular))
            elif order == 2 and not gradient:
                expected = expected.excusing(SINGULAR, self._along_undefined_cotangents(actual))
            yield expected
        if gradient:
            yield from close_calls.allowing(expected, actual, gradient.program, self.point, policy, precision)

    def _along_undefined_cotangents(self, actual: Arrays) -> list[np.ndarray]:
        """Order 2 ends with the gradients of the cotangents, which are the outputs' slopes. A NaN has none."""
        undefined = [np.isnan(self.point.outputs[at]).ravel() for at in self.point.stage(0).differentiable]
        return [np.zeros(result.size, bool) for result in actual[: len(actual) - len(undefined)]] + undefined

    @staticmethod
    def doubted(expected: Expected, policy: Policy) -> Expected:
        """For a derivative of a reference that rounds to float32."""
        return replace(expected, doubt=_COARSE) if policy.rtol < ROUGH else expected

    def verified(self, order: int, backend: str, rtol: float) -> Gradient | None:
        """The first source's gradient that numeric slopes do not contradict."""
        if order > 1 and not self.verified(order - 1, backend, rtol):
            return None
        for source in self.sources.gradients(self.point, order, backend):
            if (key := (order, source.label, rtol)) not in self._gradients:
                self._gradients[key] = self._verify(source, order, backend, rtol)
            if self._gradients[key]:
                return self._gradients[key]
        return None

    def _verify(self, source: Source, order: int, backend: str, rtol: float) -> Gradient | None:
        def surface(thorough: bool) -> Surface:
            found = self.surface(order, backend, rtol, thorough)
            assert found is not None
            return found

        try:
            gradient = Gradient(source, self.coordinates(order), surface)
        except Exception:
            # A reference that cannot be traced, or a kernel without float64. Its own check reports a kernel's error.
            return None
        if gradient.verify(rtol, lambda: ROUGH * bool(self.noise), self.trusted.startswith(source.label)):
            return gradient
        self.refuted |= source.independent and not source.traced
        return None

    def surface(self, order: int, backend: str, rtol: float, thorough: bool) -> Surface | None:
        """The function whose gradient is this order."""
        lower = self.verified(order - 1, backend, rtol) if order > 1 else None
        key = order, lower.source.label if lower else "", thorough
        if key not in self._surfaces:
            self._surfaces[key] = self._make_surface(order, lower, thorough)
        return self._surfaces[key]

    def _make_surface(self, order: int, lower: Gradient | None, thorough: bool) -> Surface | None:
        point, coordinates = self.point, self.coordinates(order)
        if lower:
            values = lower.smooth.run(point.stage(order - 1).wide).results if lower.program.rounds_to else lower.values
            errors = inexact.spread(self.noise, values) if thorough and not lower.source.traced and self.noise else None
            return coordinates.surface(lambda arguments: lower.smooth.run(arguments).results, values, errors)
        if order == 1:
            inputs, smooth = point.stage(0).wide, self.is_staircase
            errors = self._errors if thorough and not smooth and any(map(np.any, self._errors)) else None
            outputs = self.evaluate(inputs, smooth) if smooth else point.outputs
            return coordinates.surface(partial(self.evaluate, smooth=smooth), outputs, errors)
        first = self._make_surface(1, None, thorough) if order == 2 else None
        weights = self.coordinates(1).pack(point.stage(2).wide[len(point.stage(1).arguments) :])
        return first and nest(first, weights, coordinates.spans)

    def _at_infinite_outputs(self, backend: str, policy: Policy, precision: str) -> Callable[[int], Expected]:
        """No slope shows where the cotangent of an infinite output goes: it may follow the reference, or be dropped."""
        dropped = Truth(self.sources, self.point.plain()).verified(1, backend, _GOOD_ENOUGH)
        if dropped is None or not dropped.source.independent:
            raise NoTruth("without the reference's own gradient, cotangents of infinite outputs cannot be judged")
        followed = Gradient(dropped.source, self.coordinates(1), lambda _: dropped.kinks.surface)

        def expect(effort: int) -> Expected:
            one, other = (each.expected(policy, precision, effort, False) for each in (followed, dropped))
            arrays = []
            unsure = self.coordinates(1).gathered(dropped.kinks.suspect | dropped.kinks.singular)
            for this, that, odd in zip(one.arrays, other.arrays, unsure, strict=True):
                allowed = np.maximum(this.allowed, that.allowed) + magnitudes(this.values - that.values) / 2
                excused = {**that.excused, SINGULAR: odd | ~np.isfinite(this.values + that.values).ravel()}
                arrays.append(replace(that, values=(this.values + that.values) / 2, allowed=allowed, excused=excused))
            return replace(one, arrays=arrays)

        return expect


def _past_overflow(looks: Iterator[Expected], actual: Arrays, precision: str) -> Iterator[Expected]:
    """A probe may be so ill-conditioned that rounding alone overflows the dtype, and that spreads as NaN."""
    for expected in looks:
        yield expected
    largest = dtypes.limits(precision).largest
    limits = ((x.allowed, np.maximum(magnitudes(x.values).ravel(), largest)) for x in expected.arrays)
    if any((np.isfinite(allowed) & (allowed > limit)).any() for allowed, limit in limits):
        yield expected.excusing(OVERFLOW, [~np.isfinite(result).ravel() for result in actual])
