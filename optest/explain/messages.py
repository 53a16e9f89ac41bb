"""The words around a wrong value: which run gave it, and how to run that again."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

from optest.backends.base import AUTOCAST, CHECKPOINTED, INFERENCE, RECORDED, TWICE
from optest.explain import shell
from optest.explain.shrink import Attempt
from optest.results.options import Options
from optest.results.records import Record
from optest.samples.case import Origin
from optest.samples.point import Point
from optest.samples.sampler import Sample

_PATHS = {
    RECORDED: "with gradients recorded, as in training",
    INFERENCE: "with gradients turned off, as in inference",
    TWICE: "in the second of two backward passes",
    CHECKPOINTED: "under activation checkpointing",
    AUTOCAST: "with the forward under autocast to bfloat16",
}
_MOST_SHOWN = 16
_LAYOUTS = {
    "padded": "padded after each row",
    "padded_matrices": "padded after each matrix",
    "swapped": "swapped in memory along the two axes before the last",
    "swapped_first": "swapped in memory along the first two axes",
    "far_apart": "spread out, so that the offset of the last row passes 2**31",
}
_COTANGENTS = {
    "ones": "with a cotangent of ones",
    "few": "with a cotangent that is faint but for a few rows",
    "negative": "with a negative cotangent",
    "everywhere": "with a cotangent on the infinite outputs too",
}


def command(origin: Origin, options: Options, test: str, probe: str, route: str) -> str:
    """The command that reruns one probe of one check."""
    if origin.file is None or not (origin.class_name or origin.test):
        return ""
    path = origin.file.relative_to(os.getcwd()) if origin.file.is_relative_to(os.getcwd()) else origin.file
    node = "::".join(filter(None, (str(path), origin.class_name.replace(".", "::"), test)))
    words = ["optest", "run", f"./{node}" if node.startswith("-") else node]
    words += ["--seed", str(options.seed - origin.own_seed), "--probe", probe]
    if route in options.routes:
        words += ["--route", route]
    if options.device != "cpu" and origin.class_name:
        words += ["--device", options.device]
    if options.max_elements:
        words += ["--max-elements", str(options.max_elements)]
    return shell.join([*words, *options.rerun_options])


def inputs(attempt: Attempt, order: int, unknown: Sequence[Sequence[Any]] | None) -> str:
    text = f"Inputs: {circumstances(attempt.point, attempt.sample, order)}"
    if unknown:
        patterns = (", ".join(str(size) if isinstance(size, int) else "?" for size in shape) for shape in unknown)
        text += f"; built for {', '.join(f'({pattern})' for pattern in patterns)}"
    forced = dict(attempt.conditions.configs)
    launches = [x for x in attempt.launches if x.kernel in forced] or attempt.launches
    return text + "." + "".join(dict.fromkeys(f"\nThe autotuner ran {launch}." for launch in launches))


def circumstances(point: Point, sample: Sample, order: int = 0) -> str:
    """The shapes of the inputs, and all that sets this run apart from a plain one."""
    forward = point.stage(0)
    names = forward.argument_names
    parts = [", ".join(f"{name} {shape}" for name, (_, shape) in zip(names, forward.forms, strict=True))]
    for at, (dtype, shape) in enumerate(forward.forms):
        if sample.is_beyond and "int" in dtype and math.prod(shape) <= _MOST_SHOWN:
            array, usual = forward.arguments[at], point.sampler.ordinary.arrays[at]
            parts += [f"with {names[at]} = {array.tolist()}"] * (shape == usual.shape and bool((array != usual).any()))
    if sample.layout:
        several = {"all": "all arguments", "cotangents": "the cotangents"}
        which = several.get(str(sample.layout_of)) or names[int(sample.layout_of)]
        parts.append(f"with {which} {_LAYOUTS.get(sample.layout, sample.layout)}")
    if sample.shared:
        parts.append(f"with one tensor as both {names[sample.shared[0]]} and {names[sample.shared[1]]}")
    elif sample.frozen:
        parts.append(f"with no gradient wanted for {', '.join(names[at] for at in sorted(sample.frozen))}")
    if left_out := sample.unused or sample.unweighted:
        used = [forward.names[at] for at in forward.differentiable if at not in left_out]
        parts.append(f"with a cotangent on {', '.join(used)} alone")
    parts += filter(None, (_PATHS.get(sample.path), _COTANGENTS.get(sample.cotangents) if order else ""))
    parts += ["after a call on the same tensors, which were then updated in place"] * sample.is_updated
    parts += ["after many other calls"] * bool(sample.calls_before)
    parts += ["on a side stream that was still busy"] * sample.conditions.side_stream
    return ", ".join(parts)


def failure_text(records: Sequence[Record]) -> str:
    """The first failure in full, each other kind of failure in a line, and the probes that repeat one by name."""
    # A wrong value matters most, since nothing else would have shown it.
    records = sorted(records, key=lambda record: record.symptom not in ("value", "nonfinite", "stray_write"))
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
