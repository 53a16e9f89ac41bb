"""Hold what a custom op declares to its framework, such as a schema and a fake kernel, to what its kernel does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from optest.backends.framework import EAGER_ONLY
from optest.engine.trial import Trial
from optest.errors import tolerating
from optest.judge.verdict import Verdict, failure
from optest.samples.point import Point
from optest.samples.sampler import Sample


def judge_registration(trial: Trial) -> Verdict | None:
    """None if no custom op is called. A compiler relies on the fake kernel in any layout and at any size."""
    part, check = trial.part, trial.check
    sampler = part.sampler(check.dtype)
    form = part.outputs(check.backend, check.dtype, check.order)
    found: dict[str, str] = {}

    def samples() -> Iterator[Sample]:
        yield sampler.ordinary
        for layout in ("transposed", "channels_last"):
            if found and layout not in part.case.skipped_probes:
                yield replace(sampler.ordinary, layout=layout)
        if found and "past_block" not in part.case.skipped_probes:
            yield from {x.varied: x for x in part.probe(check.dtype, "past_block").samples if x.varied}.values()

    for sample in samples():
        point, layout = Point(part.case, sampler, replace(sample, orders=(0, 1)), form), sample.layout
        request = part.request(trial.mode, point.transform(check.order))
        arguments = point.arguments(check.order, point.sample)
        # The probe of that layout or size reports an op that raises.
        with tolerating():
            found |= part.backend(check.backend).misregistered(request, arguments) if arguments else {}
        where = layout and f", on {layout} arguments"
        if wrong := [f"{op}{where}: {fault}" for op, fault in found.items() if fault not in ("", EAGER_ONLY)]:
            return failure("registration", "\n".join(wrong))
    oracle = f"the kernel of {', '.join(found)}"
    notes = [f"{op}: {limit}" for op, limit in found.items() if limit]
    return Verdict("passed", oracle=oracle, judged=len(found), resolution=0.0, notes=notes) if found else None
