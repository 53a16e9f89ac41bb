"""A kernel as a `prim.Op` with an ordinary case, checked on the numpy backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.detection.kernel import MEMORY, Kernel, floating
from optest import engine, prim
from optest.api import declaration
from optest.results.options import Observer, Options
from optest.results.records import Check, Record
from optest.samples.case import Case, Reference
from optest.samples.signature import Signature


@dataclass
class _Stopper(Observer):
    until_failure: bool
    done: bool = False

    def begin_probe(self, check: Check, variant: str, probe: str) -> bool:
        return not self.done

    def record(self, record: Record) -> None:
        self.done |= self.until_failure and record.status == "failed"


def check(
    kernel: Kernel, seed: int = 0, *, until_failure: bool = False, probes: Sequence[str] = (), tolerance: Any = ()
) -> list[Record]:
    """The records of every order."""
    options = Options(seed=seed, probes=tuple(probes), shrink=False, observer=_Stopper(until_failure))
    MEMORY.clear()
    return list(engine.run(_case(kernel, tolerance), options))


def declared_inputs(kernel: Kernel, seed: int = 0) -> list[np.ndarray]:
    """The arrays that optest draws for the declared specs, before any probe."""
    calls: list[list[np.ndarray]] = []

    def forward(*arrays: np.ndarray) -> Any:
        calls.append([array.copy() for array in arrays])
        return kernel.forward(*arrays)

    check(replace(kernel, forward=forward, reference=kernel.truth, widens=False), seed, probes=["base"])
    return calls[0]


def _case(kernel: Kernel, tolerance: Any) -> Case:
    signature = Signature(kernel.inputs)
    truth = kernel.truth
    return Case(
        name=f"through_optest.{kernel.name}",
        op=kernel.name,
        signature=signature,
        template=signature.by_keyword({}),
        reference=Reference(lambda **given: truth(*given.values())),
        python_api={"numpy": _op(kernel)},
        dtypes=(kernel.dtype,),
        grad_order=len(kernel.rules) - 1,
        tolerances=declaration.tolerances(tolerance),
    )


def _op(kernel: Kernel) -> prim.Op:
    op = prim.Op(kernel.name)
    op.kernel(lambda **given: kernel.call(0, [given[name] for name in kernel.inputs])[0])

    def gradient(order: int) -> Callable[..., dict[str, np.ndarray]]:
        def rule(**given: np.ndarray) -> dict[str, np.ndarray]:
            names, keys, lower = list(kernel.inputs), ["out"], op
            for _ in range(order):
                cotangents = [lower.cotangent_name(key) for key in keys]
                keys = [names[position] for position in floating([given[name] for name in names])]
                names, lower = names + cotangents, lower.grad
            return dict(zip(keys, kernel.call(order, [given[name] for name in names], given["out"]), strict=True))

        return rule

    higher = op
    for order in range(1, len(kernel.rules)):
        higher = higher.grad
        higher.kernel(gradient(order))
    return op
