"""Ops that write to, or add to, the elements that an index names. Of several writes to one place, the last wins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, check_broadcast, check_index, require
from optest.prim.ops._moving import ranks, spread, take
from optest.prim.primitives.indexing import add_at
from optest.prim.primitives.layout import stretches
from optest.prim.sizes import Shape, broadcast_shapes
from optest.prim.tensor import Tensor

scatter, scatter_nd_add = (builtin(name, tensors=("x", "index", "updates")) for name in ("scatter", "scatter_nd_add"))
index_add = builtin("index_add", tensors=("x", "index", "value"))
index_put = builtin("index_put", tensors=("x", "value"))

Tensors = Sequence[Tensor]


def _check_shape(op: str, argument: str, given: Tensor, shape: Shape) -> None:
    require(given.shape == shape, op, f"{argument} has shape {given.shape}, but x and index call for {shape}")


# The kernels work on flat positions in x.


def _positions(x: Array, key: tuple[Any, ...]) -> Array:
    return np.asarray(np.arange(x.size).reshape(x.shape)[key])


def _added(x: Array, key: tuple[Any, ...], updates: Array) -> Array:
    positions = _positions(x, key)
    totals = add_at(np.broadcast_to(updates, positions.shape).astype(x.dtype).ravel(), [positions.ravel()], (x.size,))
    return x + totals.reshape(x.shape)


def _survivors(positions: Array) -> Array:
    """Which writes no later one replaces, as flat places among the writes."""
    return positions.size - 1 - np.unique(positions.ravel()[::-1], return_index=True)[1]


def _assigned(x: Array, key: tuple[Any, ...], updates: Array) -> Array:
    positions, out = _positions(x, key), x.flatten()
    last = _survivors(positions)
    out[positions.ravel()[last]] = np.broadcast_to(updates, positions.shape).ravel()[last]
    return out.reshape(x.shape)


def _cleared(x: Array, key: tuple[Any, ...]) -> Array:
    out = x.copy()
    out[key] = 0
    return out


def _surviving_part(out_grad: Array, key: tuple[Any, ...]) -> Array:
    positions = _positions(out_grad, key)
    part, last = np.zeros(positions.size, out_grad.dtype), _survivors(positions)
    part[last] = out_grad.ravel()[positions.ravel()[last]]
    return part.reshape(positions.shape)


# The composites gather and scatter by coordinates.


def _outside(x: Tensor, indices: Tensors) -> Tensor:
    """x, with zeros in the places that the indices name."""
    untouched = p.scatter_add(1, indices, x.shape[: len(indices)]) == 0
    return _where_leading(untouched, x)


def _latest(writes: Tensor, indices: Tensors, shape: Shape) -> Tensor:
    """The writes, with zeros for those that a later one replaces."""
    return _where_leading(p.last_writes(indices, shape), writes)


def _where_leading(condition: Tensor, x: Tensor) -> Tensor:
    return p.where(p.expand_dims(condition, range(condition.ndim, x.ndim)), x, p.cast(0, x.dtype))


def _put(x: Tensor, indices: Tensors, value: Tensor, replace: bool, add: bool) -> Tensor:
    """`replace` drops the old value of a place that is written, and `add` keeps every write to it."""
    writes = p.broadcast_to(p.cast(value, x.dtype), p.gather_at(x, indices).shape)
    total = p.scatter_add(writes if add else _latest(writes, indices, x.shape), indices, x.shape)
    return (_outside(x, indices) if replace else x) + total


def _put_gradients(out_grad: Tensor, indices: Tensors, replace: bool, add: bool) -> tuple[Tensor, Tensor]:
    reads = p.gather_at(out_grad, indices)
    x_grad = _outside(out_grad, indices) if replace else out_grad
    return x_grad, reads if add else _latest(reads, indices, out_grad.shape)


@scatter.check
def _(x: Tensor, index: Tensor, updates: Tensor) -> None:
    require(x.ndim > 0, "scatter", "x has shape (), and so no rows")
    require(index.ndim <= 1, "scatter", f"index has shape {index.shape}; it must be a vector or a single position")
    _check_shape("scatter", "updates", updates, index.shape + x.shape[1:])
    check_index("scatter", "index", index, x.shape[0], 0)


@scatter.kernel
def _(x: Array, index: Array, updates: Array, overwrite: bool = True) -> Array:
    """Replace rows of x. Without `overwrite`, a row that is named becomes the sum of its updates."""
    return _assigned(x, (index,), updates) if overwrite else _added(_cleared(x, (index,)), (index,), updates)


@scatter.grad.kernel
def _(index: Array, overwrite: bool, out_grad: Array) -> Gradients:
    updates = _surviving_part(out_grad, (index,)) if overwrite else out_grad[index]
    return {"x": _cleared(out_grad, (index,)), "updates": updates}


scatter.lowering(lambda x, index, updates, overwrite: _put(x, [index], updates, replace=True, add=not overwrite))


@scatter.grad.composite
def _(index: Tensor, overwrite: bool, out_grad: Tensor) -> Gradients:
    x_grad, updates_grad = _put_gradients(out_grad, [index], replace=True, add=not overwrite)
    return {"x": x_grad, "updates": updates_grad}


@scatter_nd_add.check
def _(x: Tensor, index: Tensor, updates: Tensor) -> None:
    problem = f"index has shape {index.shape}; its last axis must hold at most {x.ndim} coordinates"
    require(index.ndim > 0 and index.shape[-1] <= x.ndim, "scatter_nd_add", problem)
    _check_shape("scatter_nd_add", "updates", updates, index.shape[:-1] + x.shape[index.shape[-1] :])
    require(index.dtype.kind in "iu", "scatter_nd_add", f"index has dtype {index.dtype}, not an integer one")
    for axis in range(index.shape[-1]):
        check_index("scatter_nd_add", "index", np.asarray(index)[..., axis], x.shape[axis], axis)


def _key(index: Array) -> tuple[Array, ...]:
    """Coordinates into x with a new leading axis, so that there is one even where the index holds none."""
    return np.zeros(index.shape[:-1], np.intp), *np.moveaxis(index, -1, 0)


@scatter_nd_add.kernel
def _(x: Array, index: Array, updates: Array) -> Array:
    return _added(x[None], _key(index), updates)[0]


scatter_nd_add.grad.kernel(lambda index, out_grad: {"x": out_grad, "updates": out_grad[None][_key(index)]})


def _coordinates(x: Tensor, index: Tensor, updates: Tensor) -> list[Tensor]:
    # The ranks tell how many there are, even where the index's last size is unknown.
    depth = x.ndim + index.ndim - 1 - updates.ndim
    return [p.full(index.shape[:-1], 0), *(index[..., axis] for axis in range(depth))]


@scatter_nd_add.lowering
def _(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return x + p.scatter_add(p.cast(updates, x.dtype), _coordinates(x, index, updates), (1, *x.shape))[0]


@scatter_nd_add.grad.composite
def _(x: Tensor, index: Tensor, updates: Tensor, out_grad: Tensor) -> Gradients:
    return {"x": out_grad, "updates": p.gather_at(out_grad[None], _coordinates(x, index, updates))}


@index_add.check
def _(x: Tensor, index: Tensor, axis: int, value: Tensor) -> None:
    axis = p.one_axis(axis, x.ndim, "index_add")
    require(index.ndim == 1, "index_add", f"index has shape {index.shape}; it must be a vector")
    _check_shape("index_add", "value", value, x.shape[:axis] + index.shape + x.shape[axis + 1 :])
    check_index("index_add", "index", index, x.shape[axis], axis)


@index_add.kernel
def _(x: Array, index: Array, axis: int, value: Array) -> Array:
    return _added(x, (slice(None),) * (axis % x.ndim) + (index,), value)


index_add.lowering(lambda x, index, axis, value: x + spread(p.cast(value, x.dtype), index, axis, x))
index_add.grad.kernel(lambda index, axis, out_grad: {"x": out_grad, "value": out_grad.take(index.astype(int), axis)})
index_add.grad.composite(lambda index, axis, out_grad: {"x": out_grad, "value": take(out_grad, index, axis)})


@index_add.grad.grad.composite
def _(index: Tensor, axis: int, x_grad_grad: Tensor, value_grad_grad: Tensor) -> Gradients:
    return {"x": None, "value": None, "out_grad": index_add(x_grad_grad, index, axis, value_grad_grad)}


@index_put.check
def _(x: Tensor, indices: Tensors, value: Tensor) -> None:
    listed = isinstance(indices, (list, tuple)) and all(hasattr(index, "dtype") for index in indices)
    if not (listed and 0 < len(indices) <= x.ndim):
        problem = f"indices={indices!r:.80} must be a list of one mask, or of 1 to {x.ndim} integer tensors"
        require(False, "index_put", problem)
    if _is_mask(indices):
        mask = indices[0]
        fits = mask.ndim > 0 and mask.shape == x.shape[: mask.ndim]
        require(fits, "index_put", f"indices holds a mask of shape {mask.shape}, which does not lead x's {x.shape}")
        written = (int(np.count_nonzero(mask)), *x.shape[mask.ndim :])
    else:
        check_broadcast("index_put", **{f"indices[{axis}]": index for axis, index in enumerate(indices)})
        written = broadcast_shapes(*(index.shape for index in indices)) + x.shape[len(indices) :]
    problem = f"value has shape {value.shape}, which does not broadcast to that of x[indices], {written}"
    require(stretches(value.shape, written), "index_put", problem)
    for axis, index in enumerate(() if _is_mask(indices) else indices):
        check_index("index_put", f"indices[{axis}]", index, x.shape[axis], axis)


def _is_mask(indices: Tensors) -> bool:
    return len(indices) == 1 and indices[0].dtype == bool


@index_put.kernel
def _(x: Array, indices: Sequence[Array], value: Array, accumulate: bool = False) -> Array:
    """x[indices] = value, or += with `accumulate`. The indices are integer tensors for leading axes, or one mask."""
    return (_added if accumulate else _assigned)(x, tuple(indices), value)


@index_put.grad.kernel
def _(indices: Sequence[Array], accumulate: bool, out_grad: Array) -> Gradients:
    key = tuple(indices)
    if accumulate:
        return {"x": out_grad, "value": out_grad[key]}
    return {"x": _cleared(out_grad, key), "value": _surviving_part(out_grad, key)}


def _rows_for(x: Tensor, mask: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """The value as rows behind a row of zeros, and the row that goes to each place of the mask."""
    rest = x.shape[mask.ndim :]
    count = value.shape[0] if value.ndim > len(rest) else 1
    rows = p.pad_constant(p.broadcast_to(value, (count, *rest)), [(1, 0)] + [(0, 0)] * len(rest))
    return rows, p.minimum(ranks(mask), count)


@index_put.lowering
def _(x: Tensor, indices: Tensors, value: Tensor, accumulate: bool) -> Tensor:
    if not _is_mask(indices):
        return _put(x, indices, value, replace=not accumulate, add=accumulate)
    rows, row = _rows_for(x, indices[0], p.cast(value, x.dtype))
    return (x if accumulate else _where_leading(~indices[0], x)) + p.gather_at(rows, [row])


@index_put.grad.composite
def _(x: Tensor, indices: Tensors, value: Tensor, accumulate: bool, out_grad: Tensor) -> Gradients:
    if _is_mask(indices):
        rows, row = _rows_for(x, indices[0], value)
        x_grad = out_grad if accumulate else _where_leading(~indices[0], out_grad)
        value_grad = p.scatter_add(out_grad, [row], rows.shape)[1:]
    else:
        x_grad, value_grad = _put_gradients(out_grad, indices, replace=not accumulate, add=accumulate)
    return {"x": x_grad, "value": value_grad}


@index_put.grad.grad.composite
def _(indices: Tensors, accumulate: bool, x_grad_grad: Tensor, value_grad_grad: Tensor) -> Gradients:
    return {"x": None, "value": None, "out_grad": index_put(x_grad_grad, indices, value_grad_grad, accumulate)}
