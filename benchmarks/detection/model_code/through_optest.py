"""An op through `optest.check` with its defaults."""

from __future__ import annotations

import optest
from benchmarks.detection.model_code.op import Op
from optest.results.records import Record


def check(op: Op, seed: int = 0, probes: bool | list[str] = True) -> list[Record]:
    try:
        return optest.check(
            op.function, op.inputs(seed), reference=op.reference, order=op.order, probes=probes, seed=seed, name=op.name
        )
    except optest.CheckError as error:
        return list(error.records)
