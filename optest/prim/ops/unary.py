"""Elementary functions of one input."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from optest.errors import UsageError
from optest.prim import primitives as p
from optest.prim.authoring import Array, Function, builtin, unary
from optest.prim.errors import OpError
from optest.prim.kinds import FLOATING, as_dtype
from optest.prim.ops._pointwise import check_numbers, each, real_unary
from optest.prim.tensor import Tensor

unary("sin", np.sin, lambda x: np.cos(x), lambda x: p.cos(x), curvature=lambda out: -out)
unary("cos", np.cos, lambda x: -np.sin(x), lambda x: -p.sin(x), curvature=lambda out: -out)
unary("exp", np.exp, lambda x: np.exp(x), lambda out: out, curvature=lambda out: out)
# Not out + 1, which cancels to nothing for negative x.
unary("expm1", np.expm1, lambda x: np.exp(x), lambda x: p.exp(x))
unary("log", np.log, lambda x: 1 / x, lambda x: x**-1, curvature=lambda x: -((1 / x) ** 2))
unary("sqrt", np.sqrt, lambda out: 0.5 / out, lambda x: 0.5 * x**-0.5)
unary("square", np.square, lambda x: x + x, lambda x: 2 * x, composite=lambda x: x * x)
unary("reciprocal", lambda x: 1 / x, lambda x: -1 / x / x, lambda out: -out * out, composite=lambda x: x**-1)
unary("atan", np.arctan, lambda x: 1 / (x - 1j) / (x + 1j), lambda x: 1 / (1 + x * x))
unary(
    "acos",
    np.arccos,
    lambda x: -1 / (np.sqrt(1 - x) * np.sqrt(1 + x)),
    lambda x: -(((1 - x) * (1 + x)) ** -0.5),
    curvature=lambda x: -x * ((1 - x) * (1 + x)) ** -1.5,
)

rsqrt = unary("rsqrt", lambda x: 1 / np.sqrt(x), lambda out: -0.5 * out**3, lambda x, out: -0.5 * out / x)
rsqrt.lowering(lambda x: x**-0.5)

real_unary(
    unary(
        "erf",
        lambda x: each(math.erf, x),
        lambda x: np.exp(-np.square(x)) / math.gamma(1.5),
        lambda x: 2 / math.sqrt(math.pi) * p.exp(-x * x),
    )
)


def _rounding(name: str, function: Function) -> None:
    op = real_unary(builtin(name, tensors=("x",)))
    op.kernel(lambda x: function(x) if x.dtype in FLOATING else x.copy())
    op.grad.kernel(lambda x: {"x": np.zeros_like(x)})
    op.grad.composite(lambda: {"x": None})


_rounding("ceil", np.ceil)
_rounding("floor", np.floor)
_rounding("trunc", np.trunc)


scale = builtin("scale", tensors=("x",))
scale.check(lambda scale, bias: check_numbers("scale", scale=scale, bias=bias))
scale.grad.kernel(lambda out_grad, scale: {"x": np.multiply(out_grad, scale)})
scale.grad.composite(lambda out_grad, scale: {"x": out_grad * scale})


@scale.kernel
def _(x: Array, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Array:
    return (x * scale + bias if bias_after_scale else (x + bias) * scale).astype(x.dtype)


@scale.lowering
def _(x: Tensor, scale: float, bias: float, bias_after_scale: bool) -> Tensor:
    return p.cast(x * scale + bias if bias_after_scale else (x + bias) * scale, x.dtype)


assign = builtin("assign", tensors=("x",), widens=False)
assign.kernel(lambda x: x.copy())
assign.lowering(lambda x: x)
assign.grad.kernel(lambda out_grad: {"x": out_grad.copy()})
assign.grad.composite(lambda out_grad: {"x": out_grad})

cast = builtin("cast", tensors=("x",), widens=False)


@cast.check
def _(dtype: Any) -> None:
    try:
        as_dtype(dtype)
    except UsageError as error:
        raise OpError(f"cast: dtype={dtype!r} is not usable: {error}") from None


def _converted(x: Array, dtype: Any) -> Array:
    target = as_dtype(dtype)
    return (x if target.kind in "cb" or x.dtype.kind != "c" else x.real).astype(target)


cast.kernel(_converted)
cast.grad.kernel(lambda x, out_grad: {"x": _converted(out_grad, x.dtype)})
cast.grad.composite(lambda x, out_grad: {"x": p.cast(out_grad, x.dtype)})
