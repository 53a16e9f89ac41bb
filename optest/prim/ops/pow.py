"""x to the power of a scalar, which keeps float64 precision whatever the dtype of x."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from optest.dtypes import is_floating, widen
from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin
from optest.prim.errors import OpError
from optest.prim.tensor import Tensor

pow = builtin("pow", tensors=("x",))


@pow.check
def _(y: float) -> None:
    if not isinstance(y, Real):
        raise OpError(f"pow: y={y!r} is not a real scalar; elementwise_pow takes a tensor as the exponent")


@pow.kernel
def _(x: Array, y: float) -> Array:
    if is_floating(x):
        return np.power(widen(x), y).astype(x.dtype)
    return np.power(x, y if y >= 0 else float(y))


def _monomial(factor: float, x: Array, exponent: float) -> Any:
    """factor · x^exponent, where a zero factor wins over an infinite power."""
    return factor * np.power(widen(x), exponent) if factor else np.zeros(x.shape)


@pow.grad.kernel
def _(x: Array, out_grad: Array, y: float) -> Gradients:
    return {"x": out_grad * np.conj(_monomial(y, x, y - 1))}


@pow.grad.grad.kernel
def _(x: Array, out_grad: Array, x_grad_grad: Array, y: float) -> Gradients:
    return {
        "x": np.conj(_monomial(y * (y - 1), x, y - 2) * x_grad_grad) * out_grad,
        "out_grad": _monomial(y, x, y - 1) * x_grad_grad,
    }


@pow.grad.composite
def _(x: Tensor, out_grad: Tensor, y: float) -> Gradients:
    return {"x": None if y == 0 else p.conj(x ** (y - 1)) * (out_grad * y)}


@pow.grad.grad.composite
def _(x: Tensor, out_grad: Tensor, x_grad_grad: Tensor, y: float) -> Gradients:
    scaled = x_grad_grad * y
    return {
        "x": None if y in (0, 1) else p.conj(x ** (y - 2) * scaled) * (out_grad * (y - 1)),
        "out_grad": None if y == 0 else x ** (y - 1) * scaled,
    }
