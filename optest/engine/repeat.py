"""The same inputs must give the same result, whatever else the op is called on in between."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, magnitudes, typical
from optest.backends import Program
from optest.engine import form
from optest.engine.cache import Mode, Part
from optest.explain.reproduce import SECOND_RUN
from optest.judge import Expected, ExpectedArray, Verdict, judge
from optest.judge.verdict import describe, failure, show
from optest.results.tolerance import Policy, Standard
from optest.samples.point import Point
from optest.truth.allowance import unmeasured


def judge_repeat(
    part: Part, mode: Mode, point: Point, order: int, program: Program, results: Arrays, standard: Standard
) -> Verdict:
    """`results` came from the program just now, and may still share memory with it."""
    stage, first, policy = point.stage(order), [*map(dtypes.widen, form.kept([*results]))], unmeasured(standard)
    verdict = Verdict(
        "passed", used=0.0, oracle=SECOND_RUN, judged=sum(x.size for x in first), resolution=policy.rtol + policy.scale
    )

    def differs(later: Arrays, when: str, oracle: str = "") -> Verdict | None:
        nonlocal verdict
        later = [dtypes.widen(result) for result in later]
        if [result.shape for result in later] != stage.shapes:
            return failure("unrepeatable", f"the results had other shapes {when}")
        if all(np.array_equal(one, other) for one, other in zip(first, later, strict=True)):
            return None
        found = judge(later, Expected([_again(*pair, policy) for pair in zip(stage.names, first, strict=True)], order))
        if found.worst:
            at = stage.names.index(found.name), tuple(found.worst["index"])
            values = f"was {show(first[at[0]][at[1]])} and became {show(later[at[0]][at[1]])}"
            return replace(
                failure("unrepeatable", f"{describe(found.name, order)} {values} {when}", found.name), oracle=oracle
            )
        if found.used:
            verdict = replace(verdict, used=found.used, notes=["two runs differ in their rounding"])
        return None

    if wrong := differs(program.run(stage.arguments).results, "in a second run on the same inputs", SECOND_RUN):
        return wrong
    other = _other_arguments(point, order)
    if other is None:
        return verdict
    program.run(other)
    wrong = differs(results, "when the op was called on other inputs: it hands out memory that it reuses")
    if not wrong and order == 1 and mode.route == "kernel" and mode.shapes is None:
        when = "with another forward call before the backward: the op keeps what it saves outside the call"
        wrong = differs(_with_a_call_between(part, mode, point, other), when)
    return wrong or verdict


def _again(name: str, values: np.ndarray, policy: Policy) -> ExpectedArray:
    """Sums in another order, as atomic additions give, differ by their rounding."""
    sizes = magnitudes(values)
    return ExpectedArray(name, values, policy.rtol * sizes + 2 * policy.scale * typical(sizes) + np.finfo(float).tiny)


def _other_arguments(point: Point, order: int) -> Arrays | None:
    sample = point.sampler.other
    return Point(point.case, point.sampler, sample, point.form).stage(order).arguments if sample else None


def _with_a_call_between(part: Part, mode: Mode, point: Point, other: Arrays) -> Arrays:
    """The gradient at the point, as in a model that uses the op twice."""
    arguments, arity = point.stage(1).arguments, len(point.case.signature.slots)
    arguments = [*arguments[:arity], *other[:arity], *arguments[arity:]]
    return part.program(mode, point.transform(1)._replace(is_interrupted=True), arguments).run(arguments).results
