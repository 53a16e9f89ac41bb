"""A test has no reference function, so Paddle's own forward stands in: on the CPU, as precisely as it will run."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from optest import dtypes
from optest.backends.framework import first_line
from optest.compat.paddle.forward import Arrays, Forward
from optest.errors import tried as tried_on
from optest.results.options import Options
from optest.samples.case import Case, Reference
from optest.truth import inexact
from optest.truth.sources import Sources


@dataclass(frozen=True)
class Substitute:
    reference: Reference
    # It is only as exact as float32.
    coarse: bool = False
    # Why the op gives no reference. The checks then learn only shapes from it.
    missing: str = ""

    @property
    def exact(self) -> bool:
        return not self.coarse and not self.missing


def constant(arrays: Arrays, names: Sequence[str], reason: str) -> Substitute:
    outputs = [dtypes.widen(arrays[name]) for name in names]
    return Substitute(Reference(lambda **_: outputs), missing=reason)


def find(case: Case, tried: Forward, names: Sequence[str], wrt: Collection[str]) -> Substitute:
    """`wrt` names the inputs that it will be differentiated by."""
    binding, inputs = tried.binding, tried.binding.inputs.arrays
    wide = [dtypes.widen(array) for array in inputs.values()]
    real = {name: dtypes.name_of(array) for name, array in inputs.items() if dtypes.name_of(array) in dtypes.REAL}
    double = Reference(tried.function(names, binding.widened()), "paddle", True, "Paddle's own float64 forward", "cpu")
    # Some operators insist on float32 for what is no operand, such as a scale given as a tensor.
    kept = replace(double, narrowed={name: real[name] for name in real.keys() - binding.operands - set(wrt)})
    label = "Paddle's own float32 forward, for want of float64"
    single = replace(double, function=tried.function(names), label=label, narrowed=dict.fromkeys(real, "float32"))
    errors: list[Exception] = []
    for reference in (double, kept, single):
        evaluate = Sources(replace(case, reference=reference), Options()).evaluate
        if (outputs := tried_on(partial(evaluate, wide), errors.append)) is None:
            continue
        if reference is single:
            return Substitute(reference, coarse=True)
        if tried.refutes(names, outputs):
            continue
        if inexact.roughness(evaluate, wide, [at for at, name in enumerate(inputs) if name in wrt], outputs):
            return Substitute(replace(reference, label=f"{reference.label}, which is only as exact as float32"), True)
        return Substitute(reference)
    reason = first_line(errors[0]) if errors else ""
    return constant(tried.results, names, f"the op runs in neither float64 nor float32 on the CPU: {reason}")
