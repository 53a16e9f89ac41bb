"""A test has no reference function, so Paddle's own forward stands in: on the CPU, as precisely as it will run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from optest import dtypes
from optest.compat.paddle.forward import Forward, first_line, run_once
from optest.oracle.compare import magnitudes

_SINGLE = float(np.finfo(np.float32).eps)
# A step that moves a float32 number by a rounding or two, and over which a smooth function is a cubic to 1e-25.
_STEP = 1.3 * _SINGLE


@dataclass(frozen=True)
class Reference:
    evaluate: Callable[..., list[np.ndarray]]
    name: str = "Paddle's own float64 forward"
    # Its error as a share of the outputs' size, if it is computed in single precision.
    noise: float = 0.0
    # Why the op gives no reference. The checks then learn only shapes from it.
    missing: str = ""

    @property
    def exact(self) -> bool:
        return not self.noise and not self.missing


def constant(tried: Forward, names: Sequence[str], reason: str) -> Reference:
    outputs = [dtypes.widen(tried.results[name]) for name in names]
    return Reference(lambda **_: outputs, missing=reason)


def find(tried: Forward, names: Sequence[str], wrt: Collection[str]) -> Reference:
    """`wrt` names the inputs that it will be differentiated by."""
    binding, inputs = tried.binding, tried.binding.inputs.arrays
    wide = {name: dtypes.widen(array) for name, array in inputs.items()}
    double = tried.function(names, binding.widened())
    # Some operators insist on float32 for what is no operand, such as a scale given as a tensor.
    kept = {name: inputs[name].dtype for name in inputs.keys() - binding.operands - set(wrt)}
    single = {name: np.dtype(np.float32) for name, array in wide.items() if array.dtype.kind == "f"}
    error: Exception | None = None
    for function, narrowed in ((double, {}), (double, kept), (tried.function(names), single)):
        evaluate = _evaluator(binding.op, function, narrowed)
        try:
            outputs = evaluate(**wide)
        except Exception as raised:
            error = error or raised
            continue
        noise = _noise(evaluate, wide, wrt, outputs)
        if narrowed is single:
            return Reference(evaluate, "Paddle's own float32 forward, for want of float64", max(noise, _SINGLE))
        if noise:
            return Reference(evaluate, "Paddle's own float64 forward, which is only as exact as float32", noise)
        return Reference(evaluate)
    return constant(tried, names, f"the op runs in neither float64 nor float32 on the CPU: {first_line(error)}")


def _evaluator(
    op: str, function: Callable[..., object], narrowed: Mapping[str, np.dtype]
) -> Callable[..., list[np.ndarray]]:
    def evaluate(**arrays: np.ndarray) -> list[np.ndarray]:
        arrays |= {name: arrays[name].astype(dtype) for name, dtype in narrowed.items()}
        return [dtypes.widen(output) for output in run_once(op, function, arrays, "cpu")]

    return evaluate


def _noise(
    evaluate: Callable[..., list[np.ndarray]],
    arrays: Mapping[str, np.ndarray],
    wrt: Collection[str],
    outputs: Sequence[np.ndarray],
) -> float:
    """Some float64 kernels round to float32 inside, which a fourth difference shows.

    All inputs are scaled alike, so that ties stay ties and zeros stay zeros.
    """
    if not wrt:
        return 0.0
    differences = [6 * output for output in outputs]
    for steps, weight in ((-2, 1), (-1, -4), (1, -4), (2, 1)):
        try:
            moved = evaluate(**{**arrays, **{name: arrays[name] * (1 + steps * _STEP) for name in wrt}})
            differences = [total + weight * output for total, output in zip(differences, moved, strict=True)]
        except Exception:
            return 0.0
    noise = 0.0
    for difference, output in zip(differences, outputs, strict=True):
        size = magnitudes(output)
        if size.any() and difference.shape == output.shape:
            # A kink or a jump on the point itself shows too, but in a few elements only.
            typical = float(np.median((magnitudes(difference) / (size + size.mean()))[size > 0]))
            noise = max(noise, typical if 1e-10 < typical < 1e-4 else 0.0)
    return noise and max(noise, _SINGLE)
