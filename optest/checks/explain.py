"""What a person needs beside the wrong value to act on a failure."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from optest import settings
from optest.checks.bench import aid
from optest.checks.point import Point
from optest.checks.subject import Subject
from optest.checks.trial import Trial
from optest.results.records import Record
from optest.samples.sampler import Sample


def command(subject: Subject, test: str, probe: str) -> str:
    """The command that reruns one probe of one check."""
    if subject.file is None:
        return ""
    path = subject.file
    if path.is_relative_to(os.getcwd()):
        path = path.relative_to(os.getcwd())
    options = settings.current
    node = "::".join(filter(None, (str(path), subject.class_name.replace(".", "::"), test)))
    words = [
        "optest",
        "run",
        f"./{node}" if node.startswith("-") else node,
        "--seed",
        str(options.seed),
        "--probe",
        probe,
    ]
    if options.device != "cpu":
        words += ["--device", options.device]
    if options.max_elements:
        words += ["--max-elements", str(options.max_elements)]
    return shlex.join([*words, *options.rerun_options])


def inputs(trial: Trial, point: Point, sample: Sample) -> str:
    forward = point.stage(0)
    shapes = ", ".join(
        f"{name} {array.shape}" for name, array in zip(forward.argument_names, forward.arguments, strict=True)
    )
    text = f"Inputs: {shapes}"
    if sample.layout:
        several = {"all": "all arguments", "cotangents": "the cotangents"}
        which = several.get(str(sample.layout_of)) or forward.argument_names[int(sample.layout_of)]
        text += f", with {which} {sample.layout}"
    if trial.way.shapes:
        patterns = (
            ", ".join(str(size) if isinstance(size, int) else "?" for size in shape) for shape in trial.way.shapes
        )
        text += f"; built for {', '.join(f'({pattern})' for pattern in patterns)}"
    return text + "."


def other_route(trial: Trial, point: Point, sample: Sample, probe: str) -> str:
    """Say whether the other route is right on the same inputs."""
    way = trial.way
    if not trial.bench.subject.check_prim:
        return ""
    route = "kernel" if way.route == "composite" else "composite"
    arguments = trial.arguments(point, sample)
    with aid(f"a look at the {route} route") as allowed:
        others = trial.bench.ways(way.backend, route, trial.order) if allowed else []
        statuses = {replace(trial, way=other).judge(point, arguments, probe).status for other in others}
    if "failed" in statuses:
        verdict = "is right in one of its variants" if "passed" in statuses else "is wrong too"
        return f"The {route} route {verdict} on these inputs."
    return f"The {route} route is right on these inputs." if "passed" in statuses else ""


def failure_text(records: Sequence[Record]) -> str:
    """The first failure in full, each other kind of failure in a line, and the probes that repeat one by name."""
    first = records[0]
    lines = [f"{first.op}: {_where(first)}, probe {first.probe}", first.message]
    if first.command:
        lines.append(f"Rerun: {first.command}")
    kinds: dict[tuple[object, ...], list[Record]] = {}
    for record in records:
        # Exceptions name no result, so their text tells them apart.
        about = record.worst["name"] if record.worst else record.message.splitlines()[0]
        kinds.setdefault((_where(record), record.symptom, about), []).append(record)
    for leader, *repeats in kinds.values():
        if leader is not first:
            lines.append(f"Also failed: {_where(leader)}, probe {leader.probe}: {leader.message.splitlines()[0]}")
        if repeats:
            lines.append(f"  Likewise on: {', '.join(record.probe for record in repeats)}")
    return "\n".join(lines)


def _where(record: Record) -> str:
    route = f"{record.route} route" + (f" ({record.variant})" if record.variant else "")
    return ", ".join(
        [record.backend, route, record.dtype, f"order {record.order}", *["unknown sizes"] * record.dynamic]
    )
