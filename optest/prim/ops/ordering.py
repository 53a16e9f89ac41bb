"""Ops that pick elements by rank. Each returns the values and their positions; equal values keep their order."""

from __future__ import annotations

from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, require
from optest.prim.op import Op
from optest.prim.tensor import Tensor


def _lines(x: Any) -> Any:
    """A 0-d input is one line of one element."""
    return x if x.ndim else x.reshape(1)


def _picked(x: Array, axis: int, descending: bool, ranks: slice) -> tuple[Array, Array]:
    lines = _lines(x)
    # Counting distinct values from the top reverses the order in every dtype, where negation would overflow.
    keys = -np.unique(lines, return_inverse=True)[1].reshape(lines.shape) if descending else lines
    positions = keys.argsort(axis, kind="stable").swapaxes(0, axis)[ranks].swapaxes(0, axis).astype(np.int64)
    return np.take_along_axis(lines, positions, axis), positions


def _picked_by_primitives(x: Tensor, axis: int, descending: bool, start: int, count: Any) -> tuple[Tensor, Tensor]:
    lines = _lines(x)
    if descending:
        order = lines.shape[axis] - 1 - p.flip(p.sort_order(p.flip(lines, axis), axis), axis)
    else:
        order = p.sort_order(lines, axis)
    positions = order if count is None else p.narrow(order, axis, start, count)
    return p.gather_at(lines, p.along_axis(positions, axis, lines.shape)), positions


def _shaped(results: tuple[Any, Any], x: Array | Tensor, axis: int, keepdim: bool = True) -> tuple[Any, ...]:
    if keepdim and x.ndim:
        return results
    axis %= results[0].ndim
    return tuple(result.reshape(result.shape[:axis] + result.shape[axis + 1 :]) for result in results)


def _with_axis(result: Any, x: Array | Tensor, axis: int) -> Any:
    return result if x.ndim and result.ndim == x.ndim else result.reshape(p.kept_shape(_lines(x).shape, axis))


def _ordering(name: str, least_k: int = 0) -> Op:
    op = builtin(name, tensors=("x",))

    @op.check
    def _(x: Tensor, axis: int, k: Any = 0) -> None:
        size = (x.shape or (1,))[p.one_axis(axis, max(x.ndim, 1), name)]
        require(x.dtype.kind != "c", name, f"x has dtype {x.dtype}, which has no order")
        if not isinstance(k, (int, np.integer)) or not least_k <= k <= size:
            require(False, name, f"k={k!r} must be a whole number from {least_k} to {size}, the size of axis {axis}")

    @op.grad.kernel
    def _(x: Array, out: Any, out_grad: Any, axis: int) -> Gradients:
        gradient = np.zeros_like(_lines(x))
        np.put_along_axis(gradient, _with_axis(out[1], x, axis), _with_axis(out_grad[0], x, axis), axis)
        return {"x": gradient.reshape(x.shape)}

    @op.grad.composite
    def _(x: Tensor, out: Any, out_grad: Any, axis: int) -> Gradients:
        shape = _lines(x).shape
        places = p.along_axis(_with_axis(out[1], x, axis), axis, shape)
        return {"x": p.reshape(p.scatter_add(_with_axis(out_grad[0], x, axis), places, shape), x.shape)}

    return op


argsort = _ordering("argsort")


@argsort.kernel
def _(x: Array, axis: int = -1, descending: bool = False) -> tuple[Array, ...]:
    return _shaped(_picked(x, axis, descending, slice(None)), x, axis)


@argsort.lowering
def _(x: Tensor, axis: int, descending: bool) -> tuple[Tensor, ...]:
    return _shaped(_picked_by_primitives(x, axis, descending, 0, None), x, axis)


topk = _ordering("topk")


@topk.kernel
def _(x: Array, k: int, axis: int = -1, largest: bool = True) -> tuple[Array, ...]:
    return _shaped(_picked(x, axis, largest, slice(k)), x, axis)


@topk.lowering
def _(x: Tensor, k: int, axis: int, largest: bool) -> tuple[Tensor, ...]:
    return _shaped(_picked_by_primitives(x, axis, largest, 0, k), x, axis)


kthvalue = _ordering("kthvalue", least_k=1)


@kthvalue.kernel
def _(x: Array, k: int, axis: int = -1, keepdim: bool = False) -> tuple[Array, ...]:
    return _shaped(_picked(x, axis, False, slice(k - 1, k)), x, axis, keepdim)


@kthvalue.lowering
def _(x: Tensor, k: int, axis: int, keepdim: bool) -> tuple[Tensor, ...]:
    return _shaped(_picked_by_primitives(x, axis, False, k - 1, 1), x, axis, keepdim)
