"""Make the calls that must raise, and tell no error, another type and another message apart."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from optest.backends.base import RAISING
from optest.backends.forward import JVP
from optest.backends.framework import first_line
from optest.engine import batching
from optest.engine.cache import Mode, Part
from optest.errors import Refusal, RouteNotTaken, Unsupported, is_machine_error
from optest.explain.raised import causes
from optest.judge.verdict import Verdict, failure
from optest.samples.errors import BadCall
from optest.samples.point import Transform
from optest.truth.sources import route_request


def judge_errors(part: Part, mode: Mode, dtype: str) -> Verdict:
    verdicts = [_judge(part, mode, dtype, call) for call in part.case.errors]
    if wrong := [verdict for verdict in verdicts if verdict.failed]:
        return replace(wrong[0], others=wrong[1:])
    left = [verdict for verdict in verdicts if verdict.status != "passed"]
    if len(left) == len(verdicts):
        return left[0]
    notes = [f"a call was left out: {verdict.message}" for verdict in left]
    return Verdict(
        "passed", oracle="the declared errors", judged=len(verdicts) - len(left), resolution=0.0, notes=notes
    )


def _judge(part: Part, mode: Mode, dtype: str, call: BadCall) -> Verdict:
    case, sampler = part.case, part.sampler(dtype)
    declared = dict(zip(case.signature.slots, sampler.base.arrays, strict=True))
    signature = call.signature.with_more({slot.name: slot.source for slot in declared if slot.name in case.parameters})
    kept = {slot.name: array for slot, array in declared.items() if slot.input not in call.replaced}
    drawn = signature.draw(sampler.rng("errors"), dtype, signature.shapes, declared=True)
    arrays = [kept.get(slot.name, array) for slot, array in zip(signature.slots, drawn, strict=True)]
    shapes = [
        f"{slot.name} {x.shape}" for slot, x in zip(signature.slots, arrays, strict=True) if slot.name not in kept
    ]
    what = f"with {', '.join([*shapes, *call.changes])}"
    part.options.observer.doing(f"in errors[{case.errors.index(call)}], {what}")

    bad = replace(case, signature=signature, template=call.template, mutates=(), written=())
    transform, fields = Transform(0, (), (), path=RAISING * (mode.route == "compiled")), {}
    if mode.route == "jvp":
        wanted = {case.signature.slots[at].name for at in sampler.differentiated}
        wrt = tuple(
            at for at, slot in enumerate(signature.slots) if slot.name in wanted and arrays[at].dtype.kind not in "iub"
        )
        transform, arrays = Transform(1, wrt, (0,), nesting=JVP), [*arrays, *(np.ones_like(arrays[at]) for at in wrt)]
    elif mode.route == "vmap":
        arrays, fields = [x[None] for x in arrays], {"axes": batching.axes(bad, mode.variant, len(arrays))}
    request = route_request(bad, mode.backend, mode.route, mode.variant, transform, **fields)
    wanted_type = " or ".join(each.__name__ for each in call.types)
    try:
        part.backend(mode.backend).build(request, arrays).run(arrays)
    except Exception as error:
        if is_machine_error(error):
            raise
        if isinstance(error, Unsupported | RouteNotTaken) and not isinstance(error, Refusal):
            return Verdict("unsupported", f"{what}: {error}")
        own = error.__cause__ or error if isinstance(error, Refusal) else error
        # A compiler or a tracer wraps what the function raised in an error of its own.
        chain = [own] if mode.route == "kernel" else [own, *causes(own)]
        quoted = mode.route == "compiled" and any(f"{each.__name__}(" in str(own) for each in call.types)
        if not (fitting := [each for each in chain if isinstance(each, call.types) or quoted]):
            if isinstance(error, Refusal):
                return Verdict("unsupported", f"{what}: {error}")
            return failure(
                "error_type", f"{what}, it raised {type(own).__name__}, not {wanted_type}: {first_line(own)}"
            )
        if not any(re.search(call.match, str(each)) for each in fitting):
            text = f"{what}, it raised {wanted_type}, but its message lacks {call.match!r}: {first_line(fitting[0])}"
            return failure("error_message", text)
        return Verdict("passed")
    return failure("no_error", f"{what}, it returned a result where it must raise {wanted_type}")
