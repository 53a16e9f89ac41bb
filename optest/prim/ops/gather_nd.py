"""Read x at coordinates held in the last axis of an index."""

from __future__ import annotations

from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, check_index
from optest.prim.errors import OpError
from optest.prim.primitives.indexing import add_at
from optest.prim.sizes import Size
from optest.prim.tensor import Tensor

gather_nd = builtin("gather_nd", tensors=("x", "index"))


@gather_nd.check
def _(x: Tensor, index: Tensor) -> None:
    if not index.shape or index.shape[-1] > x.ndim:
        raise OpError(
            f"gather_nd: index has shape {index.shape}; its last axis must hold at most {x.ndim} coordinates, "
            f"as x has shape {x.shape}"
        )
    if index.dtype.kind not in "iu":
        raise OpError(f"gather_nd: index has dtype {index.dtype}, not an integer one")
    coordinates: Array = np.asarray(index)
    for axis in range(index.shape[-1]):
        check_index("gather_nd", "index", coordinates[..., axis], x.shape[axis], axis)


def _columns(index: Array) -> tuple[Array, ...]:
    return tuple([index[..., axis] for axis in range(index.shape[-1])])


@gather_nd.kernel
def _(x: Array, index: Array) -> Array:
    if index.shape[-1] == 0:
        return np.broadcast_to(x, index.shape[:-1] + x.shape).copy()
    return x[_columns(index)]


@gather_nd.grad.kernel
def _(x: Array, index: Array, out_grad: Array) -> Gradients:
    return {"x": add_at(out_grad, _columns(index), x.shape) if index.shape[-1] else out_grad}


def _rows(x: Tensor, index: Tensor, depth: int) -> tuple[Tensor, tuple[Any, ...]]:
    """The row that each coordinate names, once the indexed axes of x are merged into one, and that merged shape."""
    row, count = p.full(index.shape[:-1], 0), 1
    for axis in range(depth):
        coordinate, size = p.cast(index[..., axis], "int64"), x.shape[axis]
        coordinate = p.where(coordinate < 0, coordinate + size, coordinate)
        row, count = row * size + coordinate if axis else coordinate, count * size
    return row, (count, *x.shape[depth:])


def _depth(x: Tensor, index: Tensor, out: Tensor) -> int:
    """How many coordinates there are. The ranks tell, even where the index's last size is unknown."""
    return x.ndim + index.ndim - 1 - out.ndim


def _gathered(x: Tensor, index: Tensor, depth: int) -> Tensor:
    row, merged = _rows(x, index, depth)
    return p.gather_at(p.reshape(x, merged), [row])


@gather_nd.lowering
def _(x: Tensor, index: Tensor) -> Tensor:
    depth = index.shape[-1]
    # The result's rank depends on this size, so a program is bound to the value that it had when traced.
    return gather_nd(x, index) if isinstance(depth, Size) else _gathered(x, index, depth)


@gather_nd.grad.composite
def _(x: Tensor, index: Tensor, out_grad: Tensor) -> Gradients:
    row, merged = _rows(x, index, _depth(x, index, out_grad))
    return {"x": p.reshape(p.scatter_add(out_grad, [row], merged), x.shape)}


@gather_nd.grad.grad.composite
def _(x: Tensor, index: Tensor, out_grad: Tensor, x_grad_grad: Tensor) -> Gradients:
    return {"x": None, "out_grad": _gathered(x_grad_grad, index, _depth(x, index, out_grad))}
