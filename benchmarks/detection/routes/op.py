"""An op with the options of `optest.check` that reach its fault."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import optest
from benchmarks.detection.kernel import Fault
from optest.results.records import Record


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    backend: str
    function: Callable[..., Any]
    # In numpy.
    reference: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]
    options: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    limit: str = ""

    @property
    def title(self) -> str:
        return f"{self.name}, {self.backend}"

    def fault(self, mistake: str, function: Callable[..., Any], raises: bool = False) -> Fault:
        return Fault(mistake, replace(self, function=function), self, raises)


def check(op: Op, seed: int = 0, probes: bool = True) -> list[Record]:
    specs = [optest.Float(shape, dtype=op.dtype) for shape in op.shapes]
    options = {**op.options, **({} if probes else {"probes": False})}
    try:
        return optest.check(
            op.function,
            specs,
            reference=op.reference,
            reference_backend="numpy",
            backend=op.backend,
            seed=seed,
            name=op.name,
            **options,
        )
    except optest.CheckError as error:
        return list(error.records)
