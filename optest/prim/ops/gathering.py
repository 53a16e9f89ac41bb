"""Ops that read the elements that an index or a mask names. Indices may be negative and may repeat."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, check_broadcast, check_index, require
from optest.prim.ops._moving import ranks, routed_back, spread, take
from optest.prim.primitives.indexing import add_at
from optest.prim.sizes import broadcast_shapes
from optest.prim.tensor import Tensor

gather, index_select, index_sample = (
    builtin(name, tensors=("x", "index")) for name in ("gather", "index_select", "index_sample")
)
embedding = builtin("embedding", tensors=("x", "weight"))
masked_select = builtin("masked_select", tensors=("x", "mask"), sized_by_values=True)


def _checking(op: str) -> Callable[..., None]:
    def check(x: Tensor, index: Tensor, axis: int) -> None:
        axis = p.one_axis(axis, x.ndim, op)
        require(op == "gather" or index.ndim == 1, op, f"index has shape {index.shape}; it must be a vector")
        check_index(op, "index", index, x.shape[axis], axis)

    return check


def _take(x: Array, index: Array, axis: int = 0) -> Array:
    return x[(slice(None),) * (axis % x.ndim) + (index,)]


for _op in (gather, index_select):
    _op.check(_checking(_op.name))
    _op.kernel(_take)
    _op.grad.kernel(lambda x, index, axis, out_grad: {"x": routed_back(x, out_grad, lambda at: _take(at, index, axis))})
    _op.grad.composite(lambda x, index, axis, out_grad: {"x": spread(out_grad, index, axis, x)})
gather.lowering(take)
index_select.composite(take)


@index_sample.check
def _(x: Tensor, index: Tensor) -> None:
    problem = f"x has shape {x.shape} and index has shape {index.shape}; they must be matrices with equally many rows"
    require(x.ndim == index.ndim == 2 and x.shape[0] == index.shape[0], "index_sample", problem)
    check_index("index_sample", "index", index, x.shape[1], 1)


@index_sample.kernel
def _(x: Array, index: Array) -> Array:
    return np.take_along_axis(x, index, 1)


@index_sample.grad.kernel
def _(x: Array, index: Array, out_grad: Array) -> Gradients:
    return {"x": routed_back(x, out_grad, lambda at: np.take_along_axis(at, index, 1))}


@index_sample.composite
def _(x: Tensor, index: Tensor) -> Tensor:
    return p.gather_at(x, [p.iota(index.shape[0], 0, 2), index])


@index_sample.grad.composite
def _(x: Tensor, index: Tensor, out_grad: Tensor) -> Gradients:
    return {"x": p.scatter_add(out_grad, [p.iota(index.shape[0], 0, 2), index], x.shape)}


@embedding.check
def _(x: Tensor, weight: Tensor, padding_idx: int | None) -> None:
    require(weight.ndim == 2, "embedding", f"weight has shape {weight.shape}; it must be a matrix")
    rows = weight.shape[0]
    is_row = padding_idx is None or (isinstance(padding_idx, (int, np.integer)) and -rows <= padding_idx < rows)
    require(is_row, "embedding", f"padding_idx={padding_idx!r} is not one of the {rows} rows of weight")
    check_index("embedding", "x", x, rows, 0)


def _without_row(table: Array, row: int | None) -> Array:
    if row is not None:
        table = table.copy()
        table[row] = 0
    return table


@embedding.kernel
def _(x: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """The rows of weight that x names. The row `padding_idx` reads as zeros."""
    return _without_row(weight, padding_idx)[x]


@embedding.grad.kernel
def _(x: Array, weight: Array, padding_idx: int | None, out_grad: Array) -> Gradients:
    return {"weight": _without_row(add_at(out_grad, [x], weight.shape), padding_idx)}


def _unpadded(rows: Tensor, x: Tensor, weight: Tensor, padding_idx: int | None) -> Tensor:
    if padding_idx is None:
        return rows
    padding = (p.cast(x, "int64") - padding_idx) % weight.shape[0] == 0
    return p.where(p.expand_dims(padding, -1), p.zeros_like(rows), rows)


@embedding.composite
def _(x: Tensor, weight: Tensor, padding_idx: int | None) -> Tensor:
    return _unpadded(p.gather_at(weight, [x]), x, weight, padding_idx)


@embedding.grad.composite
def _(x: Tensor, weight: Tensor, padding_idx: int | None, out_grad: Tensor) -> Gradients:
    return {"weight": p.scatter_add(_unpadded(out_grad, x, weight, padding_idx), [x], weight.shape)}


@masked_select.check
def _(x: Tensor, mask: Tensor) -> None:
    require(mask.dtype == bool, "masked_select", f"mask has dtype {mask.dtype}, not bool")
    check_broadcast("masked_select", x=x, mask=mask)


def _selected(x: Array, mask: Array) -> Array:
    """No primitive's result is sized by values, so this stays a kernel in decomposed programs."""
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask]


masked_select.kernel(_selected)
masked_select.grad.kernel(lambda x, mask, out_grad: {"x": routed_back(x, out_grad, lambda at: _selected(at, mask))})


@masked_select.grad.composite
def _(x: Tensor, mask: Tensor, out_grad: Tensor) -> Gradients:
    chosen = p.broadcast_to(mask, broadcast_shapes(x.shape, mask.shape))
    return {"x": p.gather_at(p.pad_constant(out_grad, [(1, 0)]), [ranks(chosen)])}
