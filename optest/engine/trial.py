"""Run the code under test on one sample, and have everything about the run judged."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from optest import dtypes
from optest.arrays import Arrays, count
from optest.backends import Program
from optest.backends.base import AUTOCAST, CHECKPOINTED, RECORDED
from optest.backends.conditions import Conditions, Watch, imposed
from optest.backends.forward import JVP, JVP_OF_JVP
from optest.backends.framework import first_line
from optest.backends.guards import Poison
from optest.backends.moved import moved
from optest.backends.resident import Resident, forms, placed, widened
from optest.engine import continuity, crashes, form, memory, repeat, strength, values
from optest.engine.batching import EMPTY, Batched
from optest.engine.cache import Mode, Part
from optest.engine.refusal import refusal
from optest.errors import CaseError, Died, Refusal, RouteNotTaken, ToolMissing, Unsupported, is_machine_error, tried
from optest.explain import messages
from optest.explain.raised import raised
from optest.explain.shrink import Attempt
from optest.judge import Verdict
from optest.judge.expected import AT_TIES
from optest.judge.verdict import failure
from optest.prim.tensor import PlainNumpy
from optest.results.records import Check
from optest.results.tolerance import Standard, Tolerance
from optest.samples import calls
from optest.samples.composed import composition, untied
from optest.samples.point import Point, Transform
from optest.samples.sampler import Sample
from optest.truth.expect import Truth

# The calls before a late one take no longer than this.
_SECONDS_OF_CALLS = 5


class _Run(NamedTuple):
    """What a run of the code under test gave."""

    program: Program
    # They may share memory with the op, which may write to it when it is called again.
    results: Arrays
    standard: Standard
    # The failure, if it wrote to an argument that it must leave alone.
    overwritten: Verdict | None


class _Passed(NamedTuple):
    """What the declared inputs gave. The same bits from another layout or path need no judging."""

    sample: Sample | None = None
    about: tuple[int, Standard] | None = None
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
    # What was seen during the latest run, and the autotuners that any run has reached, with their configs.
    watch: Watch = field(default_factory=Watch)
    tuners: dict[str, set[int]] = field(default_factory=dict)
    _breaks_ties: bool = False
    _passed: _Passed = field(default_factory=_Passed)

    def attempt(self, sample: Sample, probe: str, cotangents: Sequence[Arrays] | None = None) -> Attempt | None:
        """None if the sample has nothing to show here."""
        part, check = self.part, self.check
        if not sample.orders[0] <= check.order <= sample.orders[1] or not self.mode.fits(sample.shapes):
            return None
        part.case.budget.require()
        outputs = part.outputs(check.backend, check.dtype, check.order or self.mode.route == "jvp")
        tangents = self._nesting in (JVP, JVP_OF_JVP)
        with part.truth(part.sampler(check.dtype), sample, outputs, cotangents, tangents, self.trusted) as truth:
            forward = truth.point.stage(0)
            if check.order and not (forward.wrt and forward.differentiable):
                if not truth.point.sample.is_base:
                    return None
                missing = "output" if forward.wrt else "input"
                verdict = Verdict("unsupported", f"there is no floating {missing} to differentiate; set grad_order = 0")
            else:
                arguments = truth.point.arguments(check.order, sample)
                if arguments is None or (conditions := self._conditions(truth.point, sample)) is None:
                    return None
                shortcut = self._by_continuity(truth, sample, probe)
                verdict = shortcut or self._verdict(truth, arguments, sample, probe, conditions)
                verdict = self._with_ties_broken(verdict, truth.point, sample, probe) or verdict
            batch = self.program_for(truth.point, sample) if self.mode.route == "vmap" else None
            return Attempt(truth.point, sample, verdict, batch, self.watch.conditions, tuple(self.watch.launches))

    def _by_continuity(self, truth: Truth, sample: Sample, probe: str) -> Verdict | None:
        """For a call of another checker, which wants no forward and comes by the hundred."""
        point, order = truth.point, self.check.order
        is_special = not (sample.is_declared or sample.twin or sample.layout or probe in ("unchanged", "repeatable"))
        is_fine = point.precision in ("float64", "float32")
        if not (point.case.is_adopted and is_special and is_fine and truth.sources.composition(point)):
            return None
        reference = truth.sources.forward(point.stage(0).wide, sample)
        if reference.rounds_to:
            return None
        precision = "float32" if reference.lifted else point.precision
        with imposed(Conditions(is_bare=True)):
            return continuity.verdict(lambda x: self.program_for(point, sample).run(x).results, point, order, precision)

    def _with_ties_broken(self, verdict: Verdict, point: Point, sample: Sample, probe: str) -> Verdict | None:
        """Where several maxima or minima meet, the chain rule gives no subgradient, and no author can mend that."""
        is_wrong = {each.symptom for each in (verdict, *verdict.others)} == {"value"}
        is_open = verdict.status == "inconclusive" and point.sample.is_base
        if not ((is_wrong or is_open) and self.check.order and point.case.examples) or self._breaks_ties:
            return None
        found = composition(point.case, point.sampler, self.part.backend(self.check.backend))
        if not (found and found.has_ties) or not (other := untied(point.sampler, sample)):
            return None
        attempt = replace(self, _breaks_ties=True).attempt(other, probe, cotangents=())
        if not attempt or attempt.verdict.status != "passed":
            return None
        note = f"{AT_TIES}: {verdict.message.partition('; ')[0].splitlines()[0]}"
        return replace(attempt.verdict, notes=[*attempt.verdict.notes, note])

    def _conditions(self, point: Point, sample: Sample) -> Conditions | None:
        if not sample.is_updated:
            return sample.conditions
        if not (earlier := calls.earlier(point.sampler, sample)):
            return None
        arguments = Point(point.case, point.sampler, earlier, point.form).stage(self.check.order).arguments
        return sample.conditions._replace(earlier=arguments)

    def rerun(self, attempt: Attempt, poison: Poison) -> tuple[Arrays | None, Watch]:
        """Copies of the results with another poison, or None if the op raises."""
        arguments = attempt.point.arguments(self.check.order, attempt.sample) or ()
        with imposed(attempt.conditions._replace(poison=poison)) as watch:
            outcome = tried(lambda: self.program_for(attempt.point, attempt.sample).run(arguments))
        return form.kept(outcome.results) if outcome else None, watch

    def lines_run(self, sample: Sample) -> int:
        """How much Python the op runs on a sample."""
        part, check = self.part, self.check
        point = Point(
            part.case, part.sampler(check.dtype), sample, part.outputs(check.backend, check.dtype, check.order)
        )
        program = tried(partial(self.program_for, point, sample))
        return program.lines_run(point.stage(check.order).arguments) if program else 0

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

    def _verdict(self, truth: Truth, arguments: Arrays, sample: Sample, probe: str, conditions: Conditions) -> Verdict:
        try:
            if isinstance(run := self._run(truth.point, arguments, sample, probe, conditions), Verdict):
                return run
            if probe == "repeatable" and not run.overwritten:
                return repeat.judge_repeat(self.part, self.mode, truth.point, self.check.order, *run[:3])
        except Exception as error:
            stray = None if is_machine_error(error) else self._stray_write(truth.point)
            forward = partial(self._forward_runs, truth.point, arguments, sample)
            return stray or refusal(error, truth.point, sample, forward) or self._of_error(error, sample, probe)
        if verdict := self._as_its_twin(run, sample):
            return verdict
        if probe in ("unchanged", "repeatable"):
            judged, oracle = sum(map(count, placed(arguments))), "the arguments, read back after the call"
            return run.overwritten or Verdict("passed", oracle=oracle, judged=judged, resolution=0.0)
        return self._of_values(truth, run, sample, probe)

    def _run(
        self, point: Point, arguments: Arrays, sample: Sample, probe: str, conditions: Conditions
    ) -> _Run | Verdict:
        """A verdict, if the form of the results settles it."""
        deadline = time.monotonic() + _SECONDS_OF_CALLS
        for _ in range(sample.calls_before):
            if time.monotonic() < deadline:
                self.program_for(point, sample).run(point.sampler.ordinary.arrays)
        with imposed(conditions) as self.watch:
            stage, program = point.stage(self.check.order), self.program_for(point, sample)
            if sample.is_base or probe != "base":
                self.program = program
            run = partial(program.run, arguments, audit="unchanged" not in self.part.case.skipped_probes)
            if sample.is_beyond:
                self.part.options.observer.doing(words := f"on {messages.circumstances(point, sample)}")
                run = partial(crashes.named, words, run)
            outcome = run()
        for launch in self.watch.launches:
            self.tuners.setdefault(launch.kernel, set()).update(launch.choices)
        # Under autocast, the op chooses the dtypes of its outputs.
        if wrong := self._stray_write(point) or form.misshapen(outcome.results, stage, point, sample.path == AUTOCAST):
            return wrong
        if (self.mode.route, self.mode.variant) == ("vmap", EMPTY):
            return values.by_form("the batch is empty")
        overwritten = form.overwritten(arguments, outcome.arguments, stage, self._may_write)
        return _Run(program, outcome.results, self._standard(point, sample, probe, outcome.results), overwritten)

    def _standard(self, point: Point, sample: Sample, probe: str, results: Arrays) -> Standard:
        names, precision = [name for name, _ in forms(results)], point.precision
        if point.sampler.dtype not in dtypes.FLOATING:
            # Integer inputs give floating outputs in whichever precision the framework prefers.
            precision = dtypes.coarsest([precision, *names])
        standard = Standard.of(precision, names, self.overrides(probe))
        return standard.under_autocast() if sample.path == AUTOCAST else standard

    def _stray_write(self, point: Point) -> Verdict | None:
        return memory.stray_write(self.watch.memory, point.stage(self.check.order).argument_names)

    def _forward_runs(self, point: Point, arguments: Arrays, sample: Sample) -> bool:
        """After an error: whether the forward alone gives a result, under the same conditions."""
        if not self.check.order:
            return False
        inputs, earlier = arguments[: len(sample.arrays)], self.watch.conditions.earlier
        mode = self.mode if self.mode.route == "kernel" else Mode(self.mode.backend)
        path = sample.path if sample.path in (AUTOCAST, CHECKPOINTED) else RECORDED
        transform = point.transform(0, path if path in self.part.backend(mode.backend).paths else "")
        with imposed(self.watch.conditions._replace(earlier=earlier and earlier[: len(inputs)])):
            return bool(tried(lambda: self.part.program(mode, transform, inputs).run(inputs)))

    def _of_error(self, error: Exception, sample: Sample, probe: str) -> Verdict:
        if is_machine_error(error):
            return raised(error)
        if isinstance(error, Died):
            return failure("crash", str(error))
        if isinstance(error, PlainNumpy) and self.part.case.examples and self.check.order:
            raise CaseError("a plain numpy function has no gradient; pass order=0, or make it the kernel of a prim.Op")
        if isinstance(error, Refusal) and self.proven and probe != "base":
            return raised(error.__cause__ or error)
        if isinstance(error, Unsupported):
            return Verdict("unsupported", str(error))
        if isinstance(error, ToolMissing):
            return Verdict("skipped", str(error))
        if isinstance(error, RouteNotTaken):
            return failure("fallback", str(error))
        if reason := moved(error):
            return Verdict("unsupported", reason)
        if self.part.case.is_adopted and probe == "base":
            return Verdict(
                "unsupported", f"it ran for the other checker, but not as optest calls it: {first_line(error)}"
            )
        # The check of the gradient meets the same error.
        return Verdict("unsupported", "") if sample.path == RECORDED else raised(error)

    def _as_its_twin(self, run: _Run, sample: Sample) -> Verdict | None:
        twin = self._passed
        standard = twin.about[1] if twin.about and sample.path == AUTOCAST else run.standard
        is_alike = sample.twin is twin.sample and twin.about == (self.check.order, standard) and not run.overwritten
        return twin.verdict if is_alike and form.same_bits(twin.results, run.results) else None

    def _of_values(self, truth: Truth, run: _Run, sample: Sample, probe: str) -> Verdict:
        order, is_main = self.check.order, probe == "base" and sample.is_base
        results = form.kept(run.results)
        actual = results.arrays if isinstance(results, Resident) else widened(results)
        judged = partial(values.judged, truth, self.check, standard=run.standard, is_reverse=not self._nesting)
        verdict = judged(actual, is_declared=probe == "base" and truth.point.sample.is_base)
        if run.overwritten:
            wrong = [verdict, *verdict.others] if verdict.failed else []
            return replace(run.overwritten, others=[*run.overwritten.others, *wrong])
        if is_main and verdict.status == "passed":
            self._passed = _Passed(sample, (order, run.standard), results, verdict)
            if self.part.options.strength:
                seen = strength.measure(
                    [*widened(results)],
                    truth.point.stage(order),
                    run.standard.policy(),
                    lambda x: judged(x, is_declared=True).failed,
                )
                return replace(verdict, strength=seen)
        return verdict
