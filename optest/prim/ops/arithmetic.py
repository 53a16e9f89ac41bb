"""Arithmetic on inputs that broadcast."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, binary, builtin, check_broadcast, require
from optest.prim.ops._pointwise import check_real_pair, promoting, unified
from optest.prim.tensor import Tensor

add = builtin("add", tensors=("x", "y"))
add.check(lambda x, y: check_broadcast("add", x=x, y=y))
add.kernel(promoting(np.add))
add.grad.kernel(lambda out_grad, wanted: {name: out_grad.copy() for name in wanted})
add.grad.composite(lambda out_grad: {"x": out_grad, "y": out_grad})
add.grad.grad.composite(lambda x_grad_grad, y_grad_grad: {"x": None, "y": None, "out_grad": x_grad_grad + y_grad_grad})


@add.grad.grad.grad.composite
def _(out_grad_double_grad_grad: Tensor) -> Gradients:
    passed_on = dict.fromkeys(("x_grad_grad", "y_grad_grad"), out_grad_double_grad_grad)
    return {"x": None, "y": None, "out_grad": None, **passed_on}


subtract = builtin("subtract", tensors=("x", "y"))
subtract.check(lambda x, y: check_broadcast("subtract", x=x, y=y))
subtract.kernel(promoting(np.subtract))
subtract.grad.kernel(lambda out_grad: {"x": out_grad.copy(), "y": np.negative(out_grad)})
subtract.grad.composite(lambda out_grad: {"x": out_grad, "y": -out_grad})
subtract.grad.grad.composite(
    lambda x_grad_grad, y_grad_grad: {"x": None, "y": None, "out_grad": x_grad_grad - y_grad_grad}
)

multiply = binary("multiply", promoting(np.multiply), (lambda y: y, lambda x: x), (lambda y: y, lambda x: x))


@multiply.grad.grad.composite
def _(x: Tensor, y: Tensor, out_grad: Tensor, x_grad_grad: Tensor, y_grad_grad: Tensor) -> Gradients:
    return {
        "x": out_grad * p.conj(y_grad_grad),
        "y": out_grad * p.conj(x_grad_grad),
        "out_grad": x_grad_grad * y + y_grad_grad * x,
    }


# Never y², which leaves the dtype's range long before the gradient does.
binary(
    "divide",
    promoting(np.divide),
    (lambda y: 1 / y, lambda x, y: -x / y / y),
    (lambda y: 1 / y, lambda y, out: -out / y),
)

elementwise_pow = builtin("elementwise_pow", tensors=("x", "y"))
elementwise_pow.kernel(promoting(np.power))
elementwise_pow.lowering(lambda x, y: x**y)


@elementwise_pow.check
def _(x: Tensor, y: Tensor) -> None:
    check_broadcast("elementwise_pow", x=x, y=y)
    if x.dtype.kind in "iu" and y.dtype.kind == "i":
        lowest = np.asarray(y).min(initial=0)
        require(lowest >= 0, "elementwise_pow", f"y holds {lowest}, and an integer has no negative power")


@elementwise_pow.grad.kernel
def _(x: Array, y: Array, out: Array, out_grad: Array) -> Gradients:
    x, y = unified(x, y)
    # At x = 0 the slope in y is 0, and so is the slope in x of x⁰.
    by_x, by_y = np.where(y == 0, 0, y * x ** (y - 1)), np.where(x == 0, 0, out * np.log(x))
    return {"x": out_grad * by_x.conj(), "y": out_grad * by_y.conj()}


@elementwise_pow.grad.composite
def _(x: Tensor, y: Tensor, out: Tensor, out_grad: Tensor) -> Gradients:
    x = p.cast(x, out.dtype)
    by_x, by_y = y * p.where((x == 0) & (y == 0), 1, x) ** (y - 1), out * p.log(p.where(x == 0, 1, x))
    return {"x": out_grad * p.conj(by_x), "y": out_grad * p.conj(by_y)}


atan2 = builtin("atan2", tensors=("x", "y"))
atan2.check(lambda x, y: check_real_pair("atan2", x, y))
atan2.kernel(promoting(np.arctan2))


@atan2.grad.kernel
def _(x: Array, y: Array, out_grad: Array) -> Gradients:
    radius = np.hypot(x, y)
    radius = np.where(radius == 0, 1, radius)
    return {"x": out_grad * (y / radius / radius), "y": out_grad * (-x / radius / radius)}


@atan2.grad.composite
def _(x: Tensor, y: Tensor, out_grad: Tensor) -> Gradients:
    # Scaled, because the squares overflow long before the gradient does.
    origin = (x == 0) & (y == 0)
    scale = p.stop_gradient(p.where(origin, 1, p.maximum(p.abs(x), p.abs(y))))
    x, y = x / scale, y / scale
    weight = p.where(origin, 0, out_grad) / p.where(origin, 1, x * x + y * y) / scale
    return {"x": weight * y, "y": -weight * x}


add_n = builtin("add_n")


@add_n.check
def _(inputs: Any) -> None:
    if not (isinstance(inputs, (list, tuple)) and inputs):
        require(False, "add_n", f"inputs={inputs!r:.80} is not a list of tensors")
    for position, x in enumerate(inputs):
        message = f"inputs[{position}] has shape {np.shape(x)}, but inputs[0] has shape {np.shape(inputs[0])}"
        require(np.shape(x) == np.shape(inputs[0]), "add_n", message)


@add_n.kernel
def _(inputs: list[Array]) -> Array:
    stacked = np.stack(unified(*inputs))
    return stacked.sum(0, dtype=stacked.dtype)


add_n.composite(lambda inputs: reduce(p.add, inputs))
add_n.grad.kernel(lambda inputs, out_grad: {"inputs": [out_grad.copy() for _ in inputs]})
add_n.grad.composite(lambda inputs, out_grad: {"inputs": [out_grad] * len(inputs)})

lerp = builtin("lerp", tensors=("x", "y", "weight"))
lerp.check(lambda x, y, weight: check_broadcast("lerp", x=x, y=y, weight=weight))


@lerp.kernel
def _(x: Array, y: Array, weight: Array) -> Array:
    x, y, weight = unified(x, y, weight)
    # Starting from the nearer end gives that end exactly, but there is no way back from an infinite one.
    return np.where((weight.real < 0.5) | np.isinf(y), x + weight * (y - x), y - (1 - weight) * (y - x))


@lerp.composite
def _(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    from_y = (p.real(weight) >= 0.5) & p.isfinite(y)
    return p.where(from_y, y, x) + p.where(from_y, weight - 1, weight) * (y - x)


@lerp.grad.kernel
def _(x: Array, y: Array, weight: Array, out_grad: Array) -> Gradients:
    return {"x": out_grad * np.conj(1 - weight), "y": out_grad * weight.conj(), "weight": out_grad * np.conj(y - x)}


@lerp.grad.composite
def _(x: Tensor, y: Tensor, weight: Tensor, out_grad: Tensor) -> Gradients:
    share = out_grad * p.conj(weight)
    return {"x": out_grad - share, "y": share, "weight": out_grad * p.conj(y - x)}
