"""The inner product over the last axis, with no conjugate."""

from __future__ import annotations

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin
from optest.prim.errors import OpError
from optest.prim.tensor import Tensor

dot = builtin("dot", tensors=("x", "y"))


@dot.check
def _(x: Tensor, y: Tensor) -> None:
    if not x.shape or x.ndim != y.ndim or x.shape != y.shape:
        raise OpError(f"dot: x has shape {x.shape} and y has shape {y.shape}; they must be equal, of rank 1 or more")


@dot.kernel
def _(x: Array, y: Array) -> Array:
    return np.matmul(x[..., None, :], y[..., None])[..., 0, 0]


@dot.lowering
def _(x: Tensor, y: Tensor) -> Tensor:
    product = x * y
    return p.cast(p.sum(product, -1), product.dtype)


@dot.grad.kernel
def _(x: Array, y: Array, out_grad: Array, wanted: frozenset[str]) -> Gradients:
    others = {"x": y, "y": x}
    return {name: np.einsum("...,...i->...i", out_grad, others[name].conj()) for name in wanted}


@dot.grad.composite
def _(x: Tensor, y: Tensor, out_grad: Tensor) -> Gradients:
    column = p.expand_dims(out_grad, -1)
    return {"x": column * p.conj(y), "y": column * p.conj(x)}
