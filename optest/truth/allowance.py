"""How far a result may be from the truth: a sum of named terms for each element, and limits on all of them together.

The terms are measured, not bounded. Terms of the reference that cancel count in full, and those that never reach an
element do not count at all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from optest import arrays, dtypes
from optest.arrays import Array, at_least, at_most, largest, magnitudes, namespace, quantile, thin, times, zeroed
from optest.judge.expected import OVERFLOW, ExpectedArray
from optest.judge.statistics import Moments, Statistics, Weights, sample
from optest.results.tolerance import EACH_STEP, ONCE, POLICIES, Policy, Standard
from optest.truth import limits
from optest.truth.levels import Level, Model, model_for
from optest.truth.limits import EFFORTS
from optest.truth.perturb import Perturbed

# The terms, in the words that records use.
ROUNDING, UNDERFLOW, STEPS, FORMULA, OVERRIDE = "rounding", "underflow", "steps", "another formula", "override"


@dataclass(frozen=True)
class Evidence:
    """What the runs of one effort have shown of one result."""

    # For each element: the allowance that the steps call for, and its largest magnitude on ordinary inputs.
    steps: Array | None = None
    ordinary: Array | None = None
    # The typical magnitude on ordinary inputs.
    usual: float = 0.0
    # The moments of each draw of noise, and of real rounding.
    draws: tuple[Moments, ...] = ()
    unfused: Moments = Moments()


class Allowances:
    """For the results of a program at a point."""

    def __init__(self, perturbed: Perturbed) -> None:
        self.perturbed, self._point, self._order = perturbed, perturbed.point, perturbed.order
        self._evidence: dict[Model, list[list[Evidence]]] = {}
        self._weights: dict[tuple[int, str], Weights | None] = {}

    def model(self, standard: Standard, dtype: str) -> Model:
        outputs = [self._point.stage(0).dtypes[at] or "" for at in self._point.stage(0).differentiable]
        casts = bool(self.perturbed.program.rounds_to)
        return model_for(standard, dtype, self.perturbed.dtypes, outputs if self._order else (), casts)

    def arrays(self, standard: Standard, effort: int) -> list[ExpectedArray]:
        stage, found = self._point.stage(self._order), []
        for which, (name, values, dtype) in enumerate(
            zip(stage.names, self.perturbed.values, standard.dtypes, strict=True)
        ):
            if not arrays.is_floating(values) or not arrays.count(values):
                found.append(ExpectedArray(name, values, self.perturbed.sizes[which] * 0))
                continue
            model = self.model(standard, dtype)
            evidence = self._gathered(model, standard, effort)[which]
            found.append(
                _Terms(self.perturbed, which, standard, model, evidence, effort).array(name, self._weigh(which, dtype))
            )
        return found

    def _gathered(self, model: Model, standard: Standard, effort: int) -> list[Evidence]:
        efforts = self._evidence.setdefault(model, [[Evidence() for _ in self.perturbed.values]])
        while len(efforts) <= effort:
            weights = [self._weigh(*pair) for pair in enumerate(standard.dtypes)]
            efforts.append(self._further(efforts[-1], model, weights, *EFFORTS[len(efforts) - 1 :][:2]))
        return efforts[effort]

    def _further(
        self,
        known: list[Evidence],
        model: Model,
        weights: Sequence[Weights | None],
        done: limits.Effort,
        effort: limits.Effort,
    ) -> list[Evidence]:
        def with_run(changes: list[Array] | None, is_noise: bool) -> list[Evidence]:
            found = list(known)
            for which, (old, change, weight) in enumerate(zip(known, changes or (), weights, strict=False)):
                steps = _larger(old.steps, magnitudes(change) * (limits.OF_DRAWS if is_noise else limits.OF_UNFUSED))
                moments = weight.moments(sample(change)) if weight else Moments()
                more = {"draws": (*old.draws, moments)} if is_noise else {"unfused": moments}
                found[which] = replace(old, steps=steps, **more)  # type: ignore[arg-type]
            return found

        for draw in range(done.draws, effort.draws):
            known = with_run(self.perturbed.under_noise(model, draw), is_noise=True)
        if effort.unfused and not done.unfused:
            known = with_run(self.perturbed.unfused(model), is_noise=False)
        for number in range(done.ordinary, effort.ordinary):
            for which, sizes in enumerate(self.perturbed.on_ordinary_inputs(number) or ()):
                # Later stand-ins are smaller than ordinary inputs, to reach the slope of a saturated function.
                old, usual = known[which], arrays.typical(sizes) if number < 2 else 0.0
                new = replace(old, ordinary=_larger(old.ordinary, sizes), usual=max(old.usual, usual))
                known = [*known[:which], new, *known[which + 1 :]]
        return known

    def _weigh(self, which: int, dtype: str) -> Weights | None:
        """Statistics are taken on the declared inputs. Elements that need no rounding may only have been copied."""
        values = self.perturbed.values[which]
        if not self._point.sample.is_declared or not arrays.is_floating(values) or arrays.count(values) < limits.MANY:
            return None
        if (which, dtype) not in self._weights:
            values, xp = arrays.finite_or_zero(sample(values)), namespace(values)
            sizes, counted = xp.abs(values), values != arrays.rounded(values, dtype)
            counted = counted if sizes[counted].shape[0] >= limits.MANY else sizes > 0
            weights = zeroed(1 / (sizes + (quantile(sizes[counted], 3 / 4) or 1.0)), ~counted)
            count, scale = sizes[counted].shape[0], arrays.norm(values * weights)
            is_enough = count >= limits.MANY and 0 < scale < math.inf
            self._weights[which, dtype] = (
                Weights(weights / scale, values * weights / scale, count) if is_enough else None
            )
        return self._weights[which, dtype]


class _Terms:
    """The allowance of one floating result."""

    def __init__(
        self, perturbed: Perturbed, which: int, standard: Standard, model: Model, evidence: Evidence, effort: int
    ) -> None:
        self.perturbed, self.which, self.standard, self.model = perturbed, which, standard, model
        self.evidence, self.effort, self.order = evidence, EFFORTS[effort], perturbed.order
        self.dtype, self.sizes = standard.dtypes[which], perturbed.sizes[which]
        # The dtype whose policy it has: its own, unless it may have been computed in a coarser one.
        self.judged_in = dtypes.coarsest([self.dtype, standard.precision if model.level is Level.EACH_STEP else ""])
        self.policy, self.wide = standard.policy(self.judged_in), POLICIES[dtypes.accumulator(self.judged_in)]
        # The size of the terms that made its elements, and its own size unless they cancel.
        self.terms = 0.0 if evidence.steps is None else largest(evidence.steps) / dtypes.roundoff(self.judged_in)
        self.own = perturbed.typical[which] if perturbed.typical[which] > limits.VANISHED * self.terms else 0.0
        # Its size on ordinary inputs, if a probe has made it vanish.
        self.vanished = (
            evidence.usual if evidence.usual > max(2 * self.own, limits.VANISHED * min(self.terms, 1)) else 0.0
        )

    def array(self, name: str, weights: Weights | None) -> ExpectedArray:
        values, steps = self.perturbed.values[self.which], self.evidence.steps
        terms = {ROUNDING: self.sizes * self._relative(), UNDERFLOW: self._underflow(), OVERRIDE: self._override()}
        terms |= {} if steps is None else {STEPS: steps}
        terms |= {} if self.evidence.ordinary is None else {FORMULA: self._formula(self.evidence.ordinary)}
        allowed = terms[ROUNDING] + (terms[UNDERFLOW] + terms[OVERRIDE])
        allowed = sum((terms[term] for term in (STEPS, FORMULA) if term in terms), allowed)
        ordinary, level = (
            self.vanished or self.own or self.terms or 1.0,
            EACH_STEP if self.model.level is Level.EACH_STEP else ONCE,
        )
        statistics = weights and self.own and self._statistics(weights, terms.get(FORMULA))
        array = ExpectedArray(
            name, values, allowed, ordinary, self._resolution(ordinary), {}, {}, terms, self.dtype, level
        )
        array = replace(array, statistics=statistics or None)
        if self.dtype not in dtypes.FLOAT8:
            return array
        array = array.widened(ROUNDING, arrays.ulp(self.sizes + allowed, self.dtype) / 2)
        # Frameworks differ in whether that gives the largest number, infinity or NaN.
        return array.excusing(OVERFLOW, self.sizes > dtypes.limits(self.dtype).largest)

    def _relative(self) -> float:
        """The result's own rounding, and that of its accumulator."""
        own = dtypes.roundoff(dtypes.coarsest([self.dtype])) * (self.dtype not in dtypes.FLOAT8)
        # A backward may read an output as it was stored.
        stored = {*self.perturbed.point.stage(0).dtypes} & {*dtypes.FLOAT8} if self.order else ()
        relative = max(own + min(self.policy.rtol, self.wide.rtol), self.standard.given("rtol") or 0.0)
        return relative + sum(dtypes.roundoff(name) for name in stored if name)

    def _underflow(self) -> float:
        """Where ordinary inputs give an element nothing, a probe may still fill it with what underflows on the way."""
        lost = min(self.policy.floor, self.wide.floor) * self.model.finest * min(limits.FLOOR_REACH * self.vanished, 1)
        return max(flushed(self.judged_in), flushed(dtypes.coarsest([self.dtype]))) + lost

    def _override(self) -> float:
        """A `scale` or `floor` that a user gives holds for every element, in terms of its whole array."""
        scale, floor = self.standard.given("scale"), self.standard.given("floor") or 0.0
        return (scale * arrays.overall(self.sizes) if scale else 0.0) + floor * min(
            limits.FLOOR_REACH * self.vanished, 1
        )

    def _formula(self, ordinary: Array) -> Array:
        """A kernel may have another formula than the reference, with terms that cancel where the reference has none."""
        xp, policy, usual = namespace(ordinary), self.policy, self.evidence.usual or 1.0
        scale, floor = min(policy.scale, self.wide.scale), min(policy.floor, self.wide.floor)
        # An FFT or a parallel scan leaves its accumulator's rounding of the whole array in each element.
        some = thin(self.sizes)
        size = max(scale * quantile(some[some > limits.VANISHED * self.terms], 1 / 2), floor * self.vanished)
        allowed = at_most(ordinary * (limits.BY_DESIGN / usual), 1.0) * (limits.FLOOR_REACH * size)
        if self._may_cancel_in_half:
            ordinary = ordinary * max(self.order, 1)
            own = policy.scale * at_most(ordinary, min(limits.FLOOR_REACH * self.own, 1))
            allowed = allowed + xp.maximum(
                own, policy.floor * at_most(ordinary, min(limits.FLOOR_REACH * self.vanished, 1))
            )
        if not self.order and (self.own or self.perturbed.sees_steps):
            return allowed
        # Autodiff makes a true zero as a difference, in nearly any formula beyond order 1.
        context = (
            min(max(self.perturbed.typical) or self.terms or 1.0, 1.0) if self.own else min(self.terms or 1.0, 1.0)
        )
        of_zeros = limits.FLOOR_REACH * scale * max(largest(self.sizes), context)
        of_zeros += policy.scale * context * (self.order > 1 or not self.perturbed.sees_steps)
        is_zero = self.sizes <= limits.VANISHED * max(self.terms, context)
        return (
            allowed + times(is_zero & (ordinary <= limits.VANISHED * max(usual, context)), of_zeros) + self._collected()
        )

    @property
    def _may_cancel_in_half(self) -> bool:
        """A backward may compute from a rounded output, as that of a sigmoid does."""
        return self.model.level is Level.EACH_STEP and (self.order > 0 or not self.perturbed.sees_steps)

    def _collected(self) -> Array | float:
        """The rounding of a line's sum collects on its largest input, if a softmax subtracts that from the others."""
        point = self.perturbed.point
        if not self.order or point.stage(self.order).tangents or self.which >= len(point.stage(0).wrt):
            return 0.0
        inputs, xp = point.stage(0).wide[point.stage(0).wrt[self.which]], namespace(self.sizes)
        sizes, sums = xp.reshape(self.sizes, inputs.shape), self.sizes * 0
        for axis in (*range(inputs.ndim), None) if inputs.ndim and inputs.dtype == xp.float64 else ():
            is_largest = times(inputs == xp.max(inputs, axis=axis, keepdims=True), 1.0)
            sums = xp.maximum(sums, arrays.flat(is_largest * xp.sum(sizes, axis=axis, keepdims=True)))
        return at_most(sums, 1.0) * min(self.policy.scale, self.wide.scale)

    def _resolution(self, ordinary: float) -> float:
        """The allowance of an ordinary element at the last effort, as a share of its size."""
        finite = namespace(self.sizes).isfinite(thin(arrays.flat(self.perturbed.values[self.which])))
        sizes = at_least(thin(self.sizes), ordinary)
        allowed = sizes * self._relative() + (self._underflow() + self._override())
        if self.evidence.steps is not None:
            scale = self.policy.scale if self._may_cancel_in_half else min(self.policy.scale, self.wide.scale)
            allowed = allowed + thin(self.evidence.steps) * self.effort.to_come + scale * limits.FLOOR_REACH * ordinary
        allowed = allowed + arrays.ulp(sizes, self.dtype) / 2 if self.dtype in dtypes.FLOAT8 else allowed
        return quantile((allowed / sizes)[finite], 3 / 4)

    def _statistics(self, weights: Weights, formula: Array | None) -> Statistics:
        values, evidence = arrays.finite_or_zero(sample(self.perturbed.values[self.which])), self.evidence
        own = weights.moments(arrays.rounded(values, self.dtype) - values)
        of_noise, spread = _of_draws(evidence.draws)
        usual = max(own.rms, evidence.unfused.rms, limits.REAL_OVER_NOISE * of_noise)
        # What all elements may have in common, in any pattern.
        roundoff = dtypes.roundoff(dtypes.coarsest([self.dtype])) * (self.dtype not in dtypes.FLOAT8)
        floor = (
            self._underflow() + self._override() + self.policy.floor * min(self.vanished, 1) * self._may_cancel_in_half
        )
        floor += (
            limits.FLOOR_REACH
            * self.own
            * min(self.policy.scale, self.wide.scale)
            / limits.OF_DRAWS
            * (formula is not None)
        )
        common = self._relative() - roundoff + floor * arrays.norm(weights.weights)
        shared = dtypes.roundoff(self.judged_in) * (limits.SHARED if self.perturbed.sees_steps else 1)
        rms = limits.RMS_RATIO[min(self.order, 1)] * usual + limits.DEVIATIONS * spread.rms
        bias, offset = (
            shared
            + limits.OF_UNFUSED * max(abs(one), abs(other))
            + limits.DEVIATIONS * max(deviation, usual / math.sqrt(weights.count))
            for one, other, deviation in zip(own[1:], evidence.unfused[1:], spread[1:], strict=True)
        )
        model = (
            f"unfused {self.judged_in}" if self.model.level is Level.EACH_STEP else f"{self.dtype} that is rounded once"
        )
        return Statistics(weights, Moments(rms + common, bias + common, offset + common), usual, model)


def _of_draws(draws: Sequence[Moments]) -> tuple[float, Moments]:
    """The mean RMS, and the standard deviation of each moment. Neither falls as draws are added."""
    mean, spread = 0.0, Moments()
    for count in {effort.draws for effort in EFFORTS if 0 < effort.draws <= len(draws)}:
        centre = sum(each.rms for each in draws[:count]) / count
        squares = [[(x.rms - centre) ** 2, x.bias**2, x.offset**2] for x in draws[:count]]
        deviations = (math.sqrt(sum(each) / max(count, limits.STEADY_DRAWS)) for each in zip(*squares, strict=True))
        mean, spread = max(mean, centre), Moments(*map(max, spread, deviations))
    return mean, spread


def _larger(known: Array | None, new: Array) -> Array:
    return new if known is None else namespace(new).maximum(known, new)


def flushed(dtype: str) -> float:
    """Hardware may flush subnormal numbers to zero, but those of float16 are too large to give away."""
    held = dtypes.limits(dtype)
    return limits.SUBNORMAL_STEPS * held.smallest if dtype == "float16" else held.smallest_normal


def unmeasured(standard: Standard, dtype: str = "") -> Policy:
    """The wider policy for a result whose allowance no run of the reference can measure."""
    name = dtypes.coarsest([standard.precision, dtype])
    policy, rtol = standard.policy(name), POLICIES[name].rtol * (1 if name == "float64" else limits.UNMEASURED)
    least = rtol if name == "float32" else 0.0
    widened = {"rtol": max(policy.rtol, rtol), "scale": max(policy.scale, least), "floor": max(policy.floor, least)}
    return replace(policy, **{field: value for field, value in widened.items() if standard.given(field) is None})
