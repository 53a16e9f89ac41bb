"""Functions made of pieces. On a corner the gradient is that of the flat or left piece, but clip passes it on."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, require, unary
from optest.prim.ops._pointwise import check_numbers, check_real, real_unary
from optest.prim.tensor import Tensor


def _clamp(x: Tensor, low: float, high: float) -> Tensor:
    return p.where(x < low, low, p.where(x > high, high, x))


# A flat piece selects 0 and does not multiply by it, so that it also stops an infinite cotangent.
relu = real_unary(builtin("relu", tensors=("x",)))
relu.kernel(lambda x: np.maximum(x, 0))
relu.composite(lambda x: p.where(x <= 0, 0, x))
relu.grad.kernel(lambda x, out_grad: {"x": np.where(x <= 0, 0, out_grad)})
relu.grad.composite(lambda out, out_grad: {"x": p.where(out == 0, 0, out_grad)})

relu6 = real_unary(builtin("relu6", tensors=("x",)))
relu6.kernel(lambda x: np.clip(x, 0, 6))
relu6.composite(lambda x: _clamp(x, 0, 6))
relu6.grad.kernel(lambda x, out_grad: {"x": np.where((x <= 0) | (x >= 6), 0, out_grad)})
relu6.grad.composite(lambda out, out_grad: {"x": p.where((out == 0) | (out == 6), 0, out_grad)})

hardsigmoid = real_unary(builtin("hardsigmoid", tensors=("x",)))
hardsigmoid.kernel(lambda x, slope=1 / 6, offset=0.5: np.clip(x * float(slope) + float(offset), 0, 1))
hardsigmoid.composite(lambda x, slope, offset: _clamp(x * float(slope) + offset, 0, 1))
hardsigmoid.grad.kernel(lambda out, out_grad, slope: {"x": np.where(np.isin(out, (0, 1)), 0, out_grad * slope)})
hardsigmoid.grad.composite(lambda out, out_grad, slope: {"x": p.where((out <= 0) | (out >= 1), 0, out_grad * slope)})

real_unary(
    unary(
        "hardswish",
        lambda x: x * (np.clip(x + 3, 0, 6) / 6),
        lambda x: np.select([x <= -3, x >= 3], [0, 1], (2 * x + 3) / 6),
        lambda x: p.where(x <= -3, 0, p.where(x >= 3, 1, x / 3 + 0.5)),
        lambda x: p.where(x <= -3, 0, p.where(x >= 3, x, x * (x + 3) / 6)),
    )
)

leaky_relu = real_unary(builtin("leaky_relu", tensors=("x",)))
leaky_relu.kernel(lambda x, negative_slope=0.01: np.where(x > 0, x, float(negative_slope) * x))
leaky_relu.composite(lambda x, negative_slope: p.where(x > 0, x, x * float(negative_slope)))
leaky_relu.grad.kernel(lambda x, out_grad, negative_slope: {"x": out_grad * np.where(x > 0, 1, negative_slope)})
leaky_relu.grad.composite(
    lambda x, out_grad, negative_slope: {"x": p.where(x > 0, out_grad, out_grad * negative_slope)}
)

# The exponential's argument is masked too, or its overflow would turn the next derivative into NaN.
real_unary(
    unary(
        "elu",
        lambda x, alpha=1.0: np.where(x > 0, x, float(alpha) * np.expm1(np.where(x > 0, 0, x))),
        lambda x, alpha: np.where(x > 0, 1, alpha * np.exp(x)),
        lambda x, alpha: p.where(x > 0, 1, alpha * p.exp(p.where(x > 0, 0, x))),
        lambda x, alpha: p.where(x > 0, x, alpha * p.expm1(p.where(x > 0, 0, x))),
    )
)

clip = builtin("clip", tensors=("x",))


def _ends(min: Any, max: Any) -> tuple[Any, Any]:
    return -math.inf if min is None else min, math.inf if max is None else max


@clip.check
def _(x: Tensor, min: float | None, max: float | None) -> None:
    low, high = _ends(min, max)
    check_real("clip", x=x)
    check_numbers("clip", min=low, max=high)
    require(low <= high, "clip", f"min={min!r} is above max={max!r}")


@clip.kernel
def _(x: Array, min: float | None = None, max: float | None = None) -> Array:
    return x.copy() if min is None and max is None else np.clip(x, min, max).astype(x.dtype)


@clip.composite
def _(x: Tensor, min: float | None, max: float | None) -> Tensor:
    raised = x if min is None else p.where(x < min, min, x)
    return p.cast(raised if max is None else p.where(x > max, max, raised), x.dtype)


@clip.grad.kernel
def _(x: Array, out: Array, out_grad: Array, min: float | None, max: float | None) -> Gradients:
    # Clipping to a single value is a constant, even on that value.
    return {"x": None if min is not None and min == max else np.where(out == x, out_grad, 0)}


@clip.grad.composite
def _(x: Tensor, out_grad: Tensor, min: float | None, max: float | None) -> Gradients:
    low, high = _ends(min, max)
    return {"x": None if low == high else p.where((x >= low) & (x <= high), out_grad, 0)}
