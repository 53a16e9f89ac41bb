"""Run the code under test once, at one point, and judge everything about what it returns."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from optest import dtypes
from optest.backends import Outcome, Program
from optest.checks.bench import Bench, Way
from optest.checks.derivative import Derivative
from optest.checks.elementwise import judge_forward, reference_error
from optest.checks.judgement import Judgement, describe, distance, failure
from optest.checks.point import Point, Stage
from optest.checks.repeat import judge_repeat
from optest.checks.witness import GOOD_ENOUGH, Witnesses
from optest.errors import RouteNotTaken, Unsupported
from optest.oracle import compare
from optest.results import tolerance
from optest.results.tolerance import Policy, Tolerance
from optest.samples import layouts
from optest.samples.sampler import Sample
from optest.samples.signature import element_count

_KINDS = {"f": "floating", "c": "complex", "i": "integer", "u": "integer", "b": "bool"}
_REMEMBERED = 4096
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
    # The program of the latest run.
    program: Program | None = None

    def arguments(self, point: Point, sample: Sample) -> list[np.ndarray] | None:
        """The arguments in the sample's layout, or None if the sample has nothing to show at this order."""
        if self.order > sample.highest_order or (not self.order and sample.cotangents != "random"):
            return None
        arguments, inputs = point.stage(self.order).arguments, len(sample.arrays)
        if not sample.layout:
            return arguments
        if sample.layout_of == "all":
            return layouts.arrange(arguments, sample.layout, range(len(arguments)))
        positions = range(inputs, len(arguments)) if sample.layout_of == "cotangents" else [int(sample.layout_of)]
        return layouts.arrange(arguments, sample.layout, positions) if len(arguments) > 1 else None

    def judge(self, point: Point, arguments: Sequence[np.ndarray] | None = None, probe: str = "") -> Judgement:
        stage, forward = point.stage(self.order), point.stage(0)
        if self.order and not (forward.wrt and forward.differentiable):
            missing = "output" if forward.wrt else "input"
            return Judgement("unsupported", f"there is no floating {missing} to differentiate; set grad_order = 0")
        arguments = stage.arguments if arguments is None else arguments
        try:
            program = self.program = self.bench.program(self.way, self.order, point, stage.arguments)
            outcome = program.run(arguments, audit="unchanged" not in self.bench.subject.skipped_probes)
            if wrong := _form(outcome.results, stage, point) or _mutation(outcome, arguments, stage):
                return wrong
            precision = self._precision(point, outcome.results)
            policy = tolerance.resolve(precision, self.overrides)
            if probe == "repeatable":
                results = outcome.results
                return judge_repeat(self.bench, self.way, self.order, point, program, results, policy, precision)
        except Unsupported as refusal:
            return Judgement("unsupported", str(refusal))
        except RouteNotTaken as fallback:
            return failure("fallback", str(fallback))
        except Exception as error:
            return failure("error", _describe_error(error))
        # Copies, since judging calls the op again and it may reuse its memory.
        actual = [dtypes.widen(result.copy() if result.itemsize >= 8 else result) for result in outcome.results]
        del outcome
        usual = self._usual(point, actual)
        if probe == "unchanged":
            return Judgement("passed", oracle="the arguments, read back after the call")
        if sum(result.size for result in actual) > _REMEMBERED:
            return self._values(actual, point, policy, precision, usual)
        # Another route, layout or program often gives the very same numbers.
        key = self.way.backend, self.order, policy, precision, *usual, *(result.tobytes() for result in actual)
        if key not in point.memory:
            point.memory[key] = self._values(actual, point, policy, precision, usual)
        return point.memory[key]

    def _values(
        self, actual: list[np.ndarray], point: Point, policy: Policy, precision: str, usual: Sequence[float]
    ) -> Judgement:
        if point.subject.referee and point.sample is point.sampler.base:
            return point.subject.referee(actual, point, policy, precision)
        if not self.order:
            judgement = judge_forward(actual, point, policy, precision, usual)
        else:
            strictness = policy if precision == "float64" else GOOD_ENOUGH
            witnesses = Witnesses(self.bench, point, self.way.backend, strictness)
            judgement = Derivative(actual, point, self.order, policy, usual, witnesses).judge()
        if judgement.status == "inconclusive" or judgement.symptom == "value":
            worst = judgement.worst
            miss = distance(worst["expected"], worst["actual"]) if worst else 1e-6
            # A numeric slope divides the reference's error by its step.
            if miss < reference_error(point) * (4e4 if self.order else 10):
                return Judgement("undefined", "the reference itself loses too many digits on these inputs")
        return judgement

    def _precision(self, point: Point, results: Sequence[np.ndarray]) -> str:
        """Integer inputs give floating outputs in whichever precision the framework prefers."""
        if point.sampler.dtype in dtypes.FLOATING:
            return point.precision
        names = [dtypes.real_part(dtypes.name_of(result)) for result in results if dtypes.is_floating(result)]
        return max([point.precision, *names], key=lambda name: dtypes.limits(name).eps)

    def _usual(self, point: Point, actual: Sequence[np.ndarray]) -> list[float]:
        if point.sample is point.sampler.base:
            self.usual = [
                float(compare.magnitudes(result).max(initial=0.0)) if result.dtype.kind in "fc" else 0.0
                for result in actual
            ]
            return [0.0] * len(actual)
        # Results that are shared among more elements, as a softmax's are, shrink without vanishing.
        share = min(1.0, element_count(point.sampler.ordinary.shapes) / max(element_count(point.sample.shapes), 1))
        usual = self.usual if len(self.usual) == len(actual) else [max(self.usual, default=0.0)] * len(actual)
        return [share * each for each in usual]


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
            hint = "" if stage.order or point.subject.out_dtypes else "; if that is meant, declare it in out_dtypes"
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
