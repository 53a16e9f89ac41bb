"""Hold what a custom op declares to its framework, such as a schema and a fake kernel, to what its kernel does."""

from __future__ import annotations

from dataclasses import replace

from optest.engine.trial import Trial
from optest.judge.verdict import Verdict, failure
from optest.samples.point import Point


def judge_registration(trial: Trial) -> Verdict | None:
    """None if no custom op is called. A compiler relies on the fake kernel in any layout, so its route tries two."""
    part, check = trial.part, trial.check
    sampler = part.sampler(check.dtype)
    point = Point(part.case, sampler, sampler.ordinary, part.outputs(check.backend, check.dtype, check.order))
    request = part.request(trial.mode._replace(route="kernel"), point.transform(check.order))
    found: dict[str, str] = {}
    for layout in ("", "transposed")[: 1 + (trial.mode.route == "compiled")]:
        arguments = point.arguments(check.order, replace(sampler.ordinary, layout=layout))
        try:
            found |= part.backend(check.backend).misregistered(request, arguments) if arguments else {}
        except Exception:
            # The probe of that layout reports an op that raises.
            continue
        if wrong := [f"{op}{layout and f', on {layout} arguments'}: {fault}" for op, fault in found.items() if fault]:
            return failure("registration", "\n".join(wrong))
    oracle = f"the kernel of {', '.join(found)}"
    return Verdict("passed", oracle=oracle, judged=len(found), resolution=0.0) if found else None
