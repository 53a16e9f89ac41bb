"""The same inputs must give the same result, whatever else the op is called on in between."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends import Program
from optest.checks.bench import Bench, Way
from optest.checks.elementwise import compare_with
from optest.checks.judgement import Judgement, describe, failure, show
from optest.checks.point import Point
from optest.results.tolerance import Policy

Arrays = Sequence[np.ndarray]

SECOND_RUN = "a second run"


def judge_repeat(
    bench: Bench, way: Way, order: int, point: Point, program: Program, results: Arrays, policy: Policy, precision: str
) -> Judgement:
    """`results` came from the program just now, and may still share memory with the code under test."""
    stage = point.stage(order)
    first = [np.array(dtypes.widen(result)) for result in results]
    judgement = Judgement("passed", used=0.0, oracle=SECOND_RUN)

    def differs(later: Arrays, when: str, oracle: str = "") -> Judgement | None:
        later = [dtypes.widen(result) for result in later]
        if [result.shape for result in later] != stage.shapes:
            return failure("unrepeatable", f"the results had other shapes {when}")
        if all(one.tobytes() == other.tobytes() for one, other in zip(first, later, strict=True)):
            return None
        comparison = compare_with(first, None, later, point, order, policy, precision, [0.0] * len(first))
        for name, shares, one, other in zip(stage.names, comparison.shares, first, later, strict=True):
            if shares.max(initial=0.0) > 1:
                values = f"was {show(one.flat[shares.argmax()])} and became {show(other.flat[shares.argmax()])}"
                return replace(failure("unrepeatable", f"{describe(name, order)} {values} {when}", name), oracle=oracle)
        judgement.used, judgement.notes = comparison.used, ["two runs differ in their rounding"]
        return None

    if wrong := differs(program.run(stage.arguments).results, "in a second run on the same inputs", SECOND_RUN):
        return wrong
    other = _other_arguments(point, order)
    if other is None:
        return judgement
    program.run(other)
    wrong = differs(results, "when the op was called on other inputs: it hands out memory that it reuses")
    if not wrong and order == 1 and way.route == "kernel" and way.shapes is None:
        when = "with another forward call before the backward: the op keeps what it saves outside the call"
        wrong = differs(_with_a_call_between(bench, way, point, other), when)
    return wrong or judgement


def _other_arguments(point: Point, order: int) -> Arrays | None:
    if "other" not in point.memory:
        sample = point.sampler.resized(point.sample.shapes, "other")
        alike = sample and [output.shape for output in sample.outputs] == point.stage(0).shapes
        point.memory["other"] = Point(point.subject, point.sampler, sample) if sample and alike else None
    return point.memory["other"] and point.memory["other"].stage(order).arguments


def _with_a_call_between(bench: Bench, way: Way, point: Point, other: Arrays) -> Arrays:
    """The gradient at the point, as in a model that uses the op twice."""
    request, arguments = bench.request(way, 1, point), point.stage(1).arguments
    arity = request.arity

    def twice(*inputs: Any) -> Sequence[Any]:
        outputs = request.function(*inputs[:arity])
        request.function(*inputs[arity:])
        return outputs

    arguments = [*arguments[:arity], *other[:arity], *arguments[arity:]]
    program = bench.backend(way.backend).build(replace(request, function=twice, arity=2 * arity), arguments)
    return program.run(arguments).results
