"""Ops whose result is, element by element, one of their inputs. Ties share the gradient evenly."""

from __future__ import annotations

from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Function, Gradients, builtin, check_broadcast, require
from optest.prim.op import Op
from optest.prim.ops._pointwise import check_real_pair, promoting, unified
from optest.prim.tensor import Tensor


def _extreme(name: str, kernel: Function, beats: Function) -> Op:
    """`beats(a, b)` says where a is chosen and b is not."""
    op = builtin(name, tensors=("x", "y"))
    op.check(lambda x, y: check_real_pair(name, x, y))
    op.kernel(promoting(kernel))

    def chosen(x: Tensor, y: Tensor, of_x: Any, of_y: Any) -> Tensor:
        return p.where(beats(x, y), of_x, p.where(beats(y, x), of_y, 0.5 * (of_x + of_y)))

    @op.grad.kernel
    def _(x: Array, y: Array, out: Array, out_grad: Array) -> Gradients:
        from_x, from_y = ((out == side) | (np.isnan(out) & np.isnan(side)) for side in (x, y))
        share = np.where(from_x & from_y, out_grad / 2, out_grad)
        return {"x": np.where(from_x, share, 0), "y": np.where(from_y, share, 0)}

    @op.grad.composite
    def _(x: Tensor, y: Tensor, out_grad: Tensor) -> Gradients:
        return {"x": chosen(x, y, out_grad, 0), "y": chosen(x, y, 0, out_grad)}

    @op.grad.grad.composite
    def _(x: Tensor, y: Tensor, x_grad_grad: Tensor, y_grad_grad: Tensor) -> Gradients:
        return {"x": None, "y": None, "out_grad": chosen(x, y, x_grad_grad, y_grad_grad)}

    return op


def _only_nan(a: Tensor, b: Tensor) -> Tensor:
    return p.isnan(a) & ~p.isnan(b)


def _ordering_zeros(choose: np.ufunc) -> Function:
    """With -0 below 0. Which of the two numpy picks depends on the CPU and on the element's place."""

    def kernel(x: Array, y: Array) -> Array:
        out = choose(x, y)
        if out.dtype.kind in "biu":
            return out
        sign = choose(np.copysign(np.ones_like(x), x), np.copysign(np.ones_like(y), y))
        return np.where(x == y, np.copysign(out, sign), out)

    return kernel


_extreme("maximum", _ordering_zeros(np.maximum), lambda a, b: (a > b) | _only_nan(a, b))
_extreme("minimum", _ordering_zeros(np.minimum), lambda a, b: (a < b) | _only_nan(a, b))
fmax = _extreme("fmax", _ordering_zeros(np.fmax), lambda a, b: (a > b) | _only_nan(b, a))
fmin = _extreme("fmin", _ordering_zeros(np.fmin), lambda a, b: (a < b) | _only_nan(b, a))
fmax.lowering(lambda x, y: p.where(p.isnan(x), y, p.where(p.isnan(y), x, p.maximum(x, y))))
fmin.lowering(lambda x, y: p.where(p.isnan(x), y, p.where(p.isnan(y), x, p.minimum(x, y))))

heaviside = builtin("heaviside", tensors=("x", "y"))
heaviside.check(lambda x, y: check_real_pair("heaviside", x, y))
heaviside.kernel(promoting(lambda x, y: np.heaviside(x, y).astype(x.dtype)))
heaviside.composite(lambda x, y: p.where(x == 0, y, p.maximum(p.sign(x), 0)))
heaviside.grad.kernel(lambda x, out_grad: {"x": None, "y": np.where(x, 0, out_grad)})
heaviside.grad.composite(lambda x, out_grad: {"x": None, "y": p.where(x == 0, out_grad, 0)})


def _check_mask(op: str, argument: str, mask: Any, **values: Tensor) -> None:
    mask = mask if isinstance(mask, Tensor) else np.asarray(mask)
    require(mask.dtype.kind == "b", op, f"{argument} has dtype {mask.dtype}, not bool")
    check_broadcast(op, **{argument: mask}, **values)


where = builtin("where", tensors=("x", "y"))
where.check(lambda condition, x, y: _check_mask("where", "condition", condition, x=x, y=y))
where.kernel(lambda condition, x, y: np.where(condition, *unified(x, y)))


@where.grad.kernel
def _(condition: Array, out_grad: Array) -> Gradients:
    return {"x": np.where(condition, out_grad, 0), "y": np.where(condition, 0, out_grad)}


@where.grad.composite
def _(condition: Tensor, out_grad: Tensor) -> Gradients:
    return {"x": p.where(condition, out_grad, 0), "y": p.where(condition, 0, out_grad)}


@where.grad.grad.composite
def _(condition: Tensor, x_grad_grad: Tensor, y_grad_grad: Tensor) -> Gradients:
    return {"x": None, "y": None, "out_grad": p.where(condition, x_grad_grad, y_grad_grad)}


masked_fill = builtin("masked_fill", tensors=("x", "value"))
masked_fill.check(lambda x, mask, value: _check_mask("masked_fill", "mask", mask, x=x, value=value))
masked_fill.composite(lambda x, mask, value: p.where(mask, p.cast(value, x.dtype), x))


@masked_fill.kernel
def _(x: Array, mask: Array, value: Array) -> Array:
    out = np.broadcast_arrays(x, mask, value)[0].copy()
    np.copyto(out, value, casting="unsafe", where=mask)
    return out


@masked_fill.grad.kernel
def _(mask: Array, out_grad: Array) -> Gradients:
    return {"x": np.where(mask, 0, out_grad), "value": np.where(mask, out_grad, 0)}


@masked_fill.grad.composite
def _(mask: Tensor, out_grad: Tensor) -> Gradients:
    return {"x": p.where(mask, 0, out_grad), "value": p.where(mask, out_grad, 0)}


@masked_fill.grad.grad.composite
def _(mask: Tensor, x_grad_grad: Tensor, value_grad_grad: Tensor) -> Gradients:
    return {"x": None, "value": None, "out_grad": p.where(mask, value_grad_grad, x_grad_grad)}
