"""Run the code under test on one sample, and have everything about the run judged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from optest import dtypes
from optest.backends import Program
from optest.backends.base import RECORDED
from optest.backends.forward import JVP, JVP_OF_JVP
from optest.backends.moved import moved
from optest.engine import form, repeat, strength
from optest.engine.batching import EMPTY, Batched
from optest.engine.cache import Mode, Part
from optest.errors import Refusal, RouteNotTaken, ToolMissing, Unsupported
from optest.explain.raised import raised
from optest.explain.shrink import Attempt
from optest.judge import Expected, Verdict, judge
from optest.judge.expected import UNRESOLVED
from optest.judge.verdict import describe, failure
from optest.results import tolerance
from optest.results.records import NOT_APPLICABLE, Check
from optest.results.tolerance import Policy, Tolerance
from optest.samples.point import Point, Transform
from optest.samples.sampler import Sample
from optest.truth.truth import NoTruth, Truth

Arrays = Sequence[np.ndarray]

_REMEDY = (
    "a reference in plain numpy calls or in a framework (reference_backend) gives an exact gradient, and so does a "
    "kernel that also runs in float64"
)

_OVERRULED = (
    "The reference's own gradient is not the slope of its forward either, so the slope was taken. A gradient that is "
    "stopped or passed straight through on purpose cannot be checked; want none for that input."
)


class _Passed(NamedTuple):
    """What the declared inputs gave. The same bits from another layout or path need no judging."""

    sample: Sample | None = None
    about: tuple[int, Policy] | None = None
    results: Arrays = ()
    verdict: Verdict | None = None


@dataclass
class Trial:
    """One check in one mode, ready to be tried on any sample."""

    part: Part
    check: Check
    mode: Mode
    # Given a probe.
    overrides: Callable[[str], Sequence[Tolerance]]
    # The declared inputs have run in this mode, so the framework does offer this dtype and this route.
    proven: bool = True
    # While a failure is shrunk: its oracle, which needs no verifying again.
    trusted: str = ""
    # The program of the latest run on the plain path.
    program: Program | None = None
    _passed: _Passed = field(default_factory=_Passed)

    def attempt(self, sample: Sample, probe: str, cotangents: Sequence[Arrays] | None = None) -> Attempt | None:
        """None if the sample has nothing to show here."""
        part, check = self.part, self.check
        if not sample.orders[0] <= check.order <= sample.orders[1] or not self.mode.fits(sample.shapes):
            return None
        outputs = part.outputs(check.backend, check.dtype, check.order or self.mode.route == "jvp")
        tangents = self._nesting in (JVP, JVP_OF_JVP)
        with part.truth(part.sampler(check.dtype), sample, outputs, cotangents, tangents) as truth:
            forward, truth.trusted = truth.point.stage(0), self.trusted
            if check.order and not (forward.wrt and forward.differentiable):
                if not truth.point.is_declared:
                    return None
                missing = "output" if forward.wrt else "input"
                verdict = Verdict("unsupported", f"there is no floating {missing} to differentiate; set grad_order = 0")
            elif (arguments := truth.point.arguments(check.order, sample)) is None:
                return None
            else:
                verdict = self._run(truth, arguments, sample, probe)
            batch = self.program_for(truth.point, sample) if self.mode.route == "vmap" else None
            return Attempt(truth.point, sample, verdict, batch)

    @property
    def _nesting(self) -> str:
        return (self.mode.variant or JVP) if self.mode.route == "jvp" and self.check.order else ""

    def _may_write(self, position: int) -> bool:
        """A tangent changes with its input."""
        case = self.part.case
        return case.may_write(position) or bool(
            self._nesting and case.mutates and position >= len(case.signature.slots)
        )

    def transform(self, point: Point, sample: Sample) -> Transform:
        if self.mode.route == "jvp" and not self.check.order:
            # The outputs that forward mode returns beside their tangents.
            return point.transform(1)._replace(order=0)
        return point.transform(self.check.order, sample.path)._replace(nesting=self._nesting)

    def program_for(self, point: Point, sample: Sample) -> Program:
        build = partial(self.part.program, self.mode, self.transform(point, sample))
        if self.mode.route == "vmap":
            return Batched(build, self.part.case, point.sampler, sample, self.mode.variant)
        return build(point.stage(self.check.order).arguments)

    def _run(self, truth: Truth, arguments: Arrays, sample: Sample, probe: str) -> Verdict:
        point, order, case = truth.point, self.check.order, self.part.case
        stage = point.stage(order)
        try:
            program = self.program_for(point, sample)
            self.program = program if sample is point.sampler.base or probe != "base" else self.program
            outcome = program.run(arguments, audit="unchanged" not in case.skipped_probes)
            if wrong := form.misshapen(outcome.results, stage, point):
                return wrong
            if (self.mode.route, self.mode.variant) == ("vmap", EMPTY):
                return _by_form("the batch is empty")
            overwritten = form.overwritten(arguments, outcome.arguments, stage, self._may_write)
            precision = self._precision(point, outcome.results)
            policy = tolerance.resolve(precision, self.overrides(probe))
            twin = self._passed if sample.twin is self._passed.sample and not overwritten else _Passed()
            if (
                twin.verdict
                and twin.about == (order, policy)
                and probe != "repeatable"
                and form.same_bits(twin.results, outcome.results)
            ):
                return twin.verdict
            results = [x.copy() for x in outcome.results] if probe == "base" and sample is point.sampler.base else None
            # Copies, since judging may call the op again and it may reuse its memory.
            actual = [
                dtypes.widen(x.copy() if x.itemsize >= 8 or not dtypes.is_floating(x) else x) for x in outcome.results
            ]
            if probe == "repeatable" and not overwritten:
                return repeat.judge_repeat(
                    self.part, self.mode, truth, order, program, outcome.results, actual, policy, precision
                )
        except Refusal as refusal:
            if self.proven and probe != "base":
                return raised(refusal.__cause__ or refusal)
            return Verdict("unsupported", str(refusal))
        except Unsupported as refusal:
            return Verdict("unsupported", str(refusal))
        except ToolMissing as missing:
            return Verdict("skipped", str(missing))
        except RouteNotTaken as fallback:
            return failure("fallback", str(fallback))
        except Exception as error:
            if reason := moved(error):
                return Verdict("unsupported", reason)
            # The check of the gradient meets the same error.
            return Verdict("unsupported", "") if sample.path == RECORDED else raised(error)
        del outcome
        if probe in ("unchanged", "repeatable"):
            judged = sum(argument.size for argument in arguments)
            oracle = "the arguments, read back after the call"
            return overwritten or Verdict("passed", oracle=oracle, judged=judged, resolution=0.0)
        verdict = self._values(truth, actual, policy, precision, probe == "base" and point.is_declared)
        if results and verdict.status == "passed":
            self._passed = _Passed(sample, (order, policy), results, verdict)
        if overwritten:
            return replace(overwritten, others=[verdict, *verdict.others] * verdict.failed)
        if (
            self.part.options.strength
            and probe == "base"
            and sample is point.sampler.base
            and verdict.status == "passed"
        ):
            seen = strength.measure(
                actual, stage, policy, lambda x: self._values(truth, x, policy, precision, True).failed
            )
            return replace(verdict, strength=seen)
        return verdict

    def _values(self, truth: Truth, actual: Arrays, policy: Policy, precision: str, declared: bool) -> Verdict:
        point, order = truth.point, self.check.order
        if point.case.referee and point.is_declared:
            return point.case.referee(actual, truth, policy, precision)
        if not any(result.size for result in actual) or (
            order and not any(point.outputs[at].size for at in point.stage(0).differentiable)
        ):
            if all(array.size for array in point.sample.arrays) and not point.case.member_of:
                return _unjudged(declared, "the outputs are empty, so there is nothing to compare")
            if not any(result.size for result in actual):
                return _by_form("the results are empty")
        try:
            verdict, expected = closest_look(
                truth, order, self.check.backend, actual, policy, precision, not self._nesting
            )
        except NoTruth as reason:
            return _unjudged(declared and not point.case.member_of, str(reason))
        if verdict.failed and order and truth.refuted:
            return replace(verdict, message=f"{verdict.message}\n{_OVERRULED}")
        if verdict.status == "inconclusive" and not expected.doubt and UNRESOLVED not in verdict.excused:
            return _unjudged(declared, verdict.message)
        if (
            not verdict.failed
            and not expected.doubt
            and (declared or not verdict.judged)
            and (blind := _blind_spot(verdict, expected))
        ):
            return replace(verdict, status="inconclusive", message=blind)
        return verdict

    def _precision(self, point: Point, results: Arrays) -> str:
        """Integer inputs give floating outputs in whichever precision the framework prefers."""
        if point.sampler.dtype in dtypes.FLOATING:
            return point.precision
        return dtypes.coarsest([point.precision, *map(dtypes.name_of, results)])


def closest_look(
    truth: Truth, order: int, backend: str, actual: Arrays, policy: Policy, precision: str, reverse: bool = True
) -> tuple[Verdict, Expected]:
    """Results are wrong only if the closest look finds them so."""
    glanced = truth.at_a_glance(order, backend, actual, policy, precision)
    if glanced and (verdict := judge(actual, glanced)).status == "passed":
        return verdict, glanced
    for number, expected in enumerate(truth.expectations(order, backend, actual, policy, precision, reverse)):
        verdict = judge(actual, expected)
        # A lone result may be small by chance, which the first look at large inputs does not know.
        if not verdict.failed and (number or not truth.point.is_declared or (verdict.resolution or 0) < 1):
            break
    return verdict, expected


def _by_form(reason: str) -> Verdict:
    return Verdict("passed", used=0.0, oracle=f"shapes and dtypes alone: {reason}", judged=0, resolution=0.0)


def _unjudged(declared: bool, reason: str) -> Verdict:
    return Verdict("inconclusive", reason) if declared else Verdict("skipped", NOT_APPLICABLE + reason)


def _blind_spot(verdict: Verdict, expected: Expected) -> str:
    """Why an ordinary element that is set to zero might not have been seen, and what would help."""
    if count := verdict.excused.get(UNRESOLVED):
        return f"numeric slopes are too uncertain to judge {count} of the gradient's elements; {_REMEDY}"
    array = max(expected.arrays, key=lambda array: array.resolution)
    if array.resolution < 1:
        return ""
    cause = f"numeric slopes cannot tell; {_REMEDY}"
    if not expected.by_slopes:
        cause = "rounding alone could do that; check it on inputs where less cancels, or in a wider dtype"
    return f"an ordinary element of {describe(array.name, expected.order)} could be zero unnoticed, since {cause}"
