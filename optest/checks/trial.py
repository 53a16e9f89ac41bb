"""Run the code under test once, at one point, and judge everything about what it returns."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from optest import dtypes, tolerance
from optest.backends import Outcome, Program
from optest.checks.bench import Bench, Way
from optest.checks.derivative import Derivative
from optest.checks.elementwise import compare_with, judge_forward
from optest.checks.judgement import Judgement, describe, failure, show
from optest.checks.point import Point, Stage
from optest.checks.witness import GOOD_ENOUGH, Witnesses
from optest.errors import RouteNotTaken, Unsupported
from optest.oracle import compare
from optest.probes import layouts
from optest.probes.sampler import Sample
from optest.tolerance import Tolerance

_KINDS = {"f": "floating", "c": "complex", "i": "integer", "u": "integer", "b": "bool"}
_PACKAGE = Path(__file__).parents[1]


@dataclass
class Trial:
    """One order on one way, ready to be tried at any point."""

    bench: Bench
    way: Way
    order: int
    overrides: Sequence[Tolerance] = ()
    # The largest magnitude of each result on the declared inputs, once those have run.
    usual: list[float] = field(default_factory=list)
    # The program and the results of the latest run.
    program: Program | None = None
    results: Sequence[np.ndarray] = ()

    def arguments(self, point: Point, sample: Sample) -> list[np.ndarray] | None:
        """The arguments in the sample's layout, or None if it makes no difference at this order."""
        stage = point.stage(self.order)
        if not sample.layout:
            return stage.arguments if self.order or sample.cotangents == "random" else None
        count = len(stage.arguments)
        first = len(point.stage(self.order - 1).arguments) if self.order else count - 1
        if sample.layout_of == "last" and (count == 1 or not (self.order or sample.cotangents == "random")):
            return None
        return layouts.arrange(stage.arguments, sample.layout, range(0 if sample.layout_of == "all" else first, count))

    def judge(self, point: Point, arguments: Sequence[np.ndarray] | None = None, probe: str = "") -> Judgement:
        stage, forward = point.stage(self.order), point.stage(0)
        if self.order and not (forward.wrt and forward.differentiable):
            missing = "output" if forward.wrt else "input"
            return Judgement("unsupported", f"there is no floating {missing} to differentiate; set grad_order = 0")
        arguments = stage.arguments if arguments is None else arguments
        outcome = self._run(point, arguments)
        if isinstance(outcome, Judgement):
            return outcome
        self.results = outcome.results
        if wrong := _form(outcome.results, stage, point) or _mutation(outcome, arguments, stage):
            return wrong
        actual = [dtypes.widen(result) for result in outcome.results]
        precision = self._precision(point)
        policy = tolerance.resolve(precision, self.overrides)
        usual = self._usual(point, actual)
        if probe == "unchanged":
            return Judgement("passed", oracle="the arguments, read back after the call")
        if probe == "repeatable":
            return self._repeat(point, arguments, actual, policy, precision)
        if not self.order:
            return judge_forward(actual, point, policy, precision, usual)
        witnesses = Witnesses(self.bench, point, self.way.backend, policy if precision == "float64" else GOOD_ENOUGH)
        return Derivative(actual, point, self.order, policy, usual, witnesses).judge()

    def _run(self, point: Point, arguments: Sequence[np.ndarray]) -> Outcome | Judgement:
        try:
            self.program = self.bench.program(self.way, self.order, point, point.stage(self.order).arguments)
            return self.program.run(arguments, audit="unchanged" not in self.bench.subject.skipped_probes)
        except Unsupported as refusal:
            return Judgement("unsupported", str(refusal))
        except RouteNotTaken as fallback:
            return failure("fallback", str(fallback))
        except Exception as error:
            return failure("error", _describe_error(error))

    def _precision(self, point: Point) -> str:
        """Integer inputs give floating outputs in whichever precision the framework prefers."""
        if point.sampler.dtype in dtypes.FLOATING:
            return point.precision
        names = [dtypes.real_part(dtypes.name_of(result)) for result in self.results if dtypes.is_floating(result)]
        return max([point.precision, *names], key=lambda name: dtypes.limits(name).eps)

    def _usual(self, point: Point, actual: Sequence[np.ndarray]) -> list[float]:
        if point.sample is point.sampler.base:
            self.usual = [
                float(compare.magnitudes(result).max(initial=0.0)) if result.dtype.kind in "fc" else 0.0
                for result in actual
            ]
            return [0.0] * len(actual)
        return self.usual if len(self.usual) == len(actual) else [max(self.usual, default=0.0)] * len(actual)

    def _repeat(
        self,
        point: Point,
        arguments: Sequence[np.ndarray],
        first: Sequence[np.ndarray],
        policy: tolerance.Policy,
        precision: str,
    ) -> Judgement:
        first = [result.copy() for result in first]
        outcome = self._run(point, arguments)
        if isinstance(outcome, Judgement):
            return outcome
        stage = point.stage(self.order)
        if wrong := _form(outcome.results, stage, point):
            return wrong
        second = [dtypes.widen(result) for result in outcome.results]
        judgement = Judgement("passed", used=0.0, oracle="a second run")
        if all(one.tobytes() == other.tobytes() for one, other in zip(first, second, strict=True)):
            return judgement
        comparison = compare_with(first, None, second, point, self.order, policy, precision, [0.0] * len(first))
        for name, shares, one, other in zip(stage.names, comparison.shares, first, second, strict=True):
            if shares.max(initial=0.0) > 1:
                values = f"{show(one.flat[shares.argmax()])} and then {show(other.flat[shares.argmax()])}"
                return failure("unrepeatable", f"{describe(name, self.order)} was {values} on the same inputs", name)
        judgement.used = comparison.used
        judgement.notes.append("two runs differ in their rounding")
        return judgement


def _form(results: Sequence[np.ndarray], stage: Stage, point: Point) -> Judgement | None:
    if len(results) != len(stage.shapes):
        return failure(
            "shape", f"the op returned {len(results)} outputs, but the reference returns {len(stage.shapes)}"
        )
    for position, (result, name) in enumerate(zip(results, stage.names, strict=True)):
        shape, dtype, found = stage.shapes[position], stage.dtypes[position], dtypes.name_of(result)
        if result.shape != shape:
            return failure("shape", f"{describe(name, stage.order)} has shape {result.shape}, not {shape}", name)
        if dtype is None:
            kind = _KINDS[point.outputs[position].dtype.kind]
            if kind != _KINDS.get("f" if found == "bfloat16" else result.dtype.kind):
                return failure("dtype", f"{name} has dtype {found}, but the reference's is {kind}", name)
        elif found != dtype:
            hint = "" if stage.order else "; if that is meant, declare it in out_dtypes"
            return failure("dtype", f"{describe(name, stage.order)} has dtype {found}, not {dtype}{hint}", name)
    return None


def _mutation(outcome: Outcome, arguments: Sequence[np.ndarray], stage: Stage) -> Judgement | None:
    for name, before, after in zip(stage.argument_names, arguments, outcome.arguments or (), strict=False):
        if after.shape != before.shape or not _same_bits(before, after):
            return failure("mutation", f"the call overwrote its argument {name}", name)
    return None


def _same_bits(before: np.ndarray, after: np.ndarray) -> bool:
    if before.size > 4096 and np.array_equal(before, after):
        return True
    return before.tobytes() == after.tobytes()


def _describe_error(error: Exception) -> str:
    """The error and the innermost lines outside optest and the frameworks, which are the user's own."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if "site-packages" not in frame.filename and not Path(frame.filename).is_relative_to(_PACKAGE)
    ]
    lines = [f"  {Path(frame.filename).name}:{frame.lineno}: {frame.line}" for frame in frames[-3:]]
    return "\n".join([f"raised {type(error).__name__}: {str(error).strip():.1500}", *lines])
