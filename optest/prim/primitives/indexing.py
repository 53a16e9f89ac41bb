"""Primitives that read and write at positions held in integer tensors. Positions may be negative and may repeat."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from optest.prim.errors import IndexRangeError, OpError
from optest.prim.kinds import FLOATING, INT64
from optest.prim.primitives.define import define, one_axis
from optest.prim.primitives.elementwise import where
from optest.prim.primitives.layout import as_shape, broadcast_to, iota, reshape, sliced, transpose
from optest.prim.sizes import Shape, Size, broadcast_shapes, same
from optest.prim.tensor import Tensor, lift

Arrays = Sequence[np.ndarray]


def add_at(updates: np.ndarray, indices: Arrays, shape: tuple[int, ...]) -> np.ndarray:
    """Zeros of this shape with `updates` added at [indices]. Floating sums are kept in double precision."""
    wide = np.promote_types(updates.dtype, np.float64) if updates.dtype in FLOATING else updates.dtype
    if updates.size < 512 or wide != np.float64:
        out = np.zeros(shape, wide)
        np.add.at(out, tuple(indices), updates.astype(wide, copy=False))
        return out.astype(updates.dtype, copy=False)
    leading, width = shape[: len(indices)], math.prod(shape[len(indices) :])
    flat: Any = np.zeros((), INT64)
    for index, size in zip(indices, leading, strict=True):
        index = index.astype(INT64)
        low, high = index.min(), index.max()
        if low < -size or high >= size:
            raise IndexRangeError(f"index {high if high >= size else low} is out of range for size {size}")
        flat = flat * size + (index + size * (index < 0) if low < 0 else index)
    weights = np.broadcast_to(updates, flat.shape + shape[len(indices) :]).ravel()
    if width != 1:
        flat = flat[..., None] * width + np.arange(width)
    return np.bincount(flat.ravel(), weights, math.prod(shape)).astype(updates.dtype).reshape(shape)


def _max_at(updates: np.ndarray, *indices: np.ndarray, shape: tuple[int, ...], initial: float) -> np.ndarray:
    out = np.full(shape, initial, updates.dtype)
    np.maximum.at(out, indices, updates)
    return out


def _selected_shape(indices: Sequence[Tensor], shape: Shape) -> Shape:
    return (*broadcast_shapes(*(index.shape for index in indices)), *shape[len(indices) :])


def _max_at_vjp(g: Tensor, out: Tensor, _: int, updates: Tensor, *indices: Tensor, shape: Shape, initial: float) -> Any:
    winners = updates == gather_at(out, indices)
    ties = scatter_add(where(winners, 1, 0), indices, shape)
    return where(winners, gather_at(g / where(ties == 0, 1, ties), indices), 0)


_gather = define(
    "gather",
    lambda x, *indices: x[indices],
    lambda x, *indices: (_selected_shape(indices, x.shape), x.dtype),
    lambda g, out, _, x, *indices: scatter_add(g, indices, x.shape),
)
_scatter_add = define(
    "scatter_add",
    lambda updates, *indices, shape: add_at(updates, indices, shape),
    lambda updates, *indices, shape: (shape, updates.dtype),
    lambda g, out, _, updates, *indices, shape: gather_at(g, indices),
    widens=True,
)
_scatter_max = define(
    "scatter_max", _max_at, lambda updates, *indices, shape, initial: (shape, updates.dtype), _max_at_vjp, widens=True
)
_argsort = define(
    "argsort",
    lambda x, axis: x.argsort(axis, kind="stable").astype(INT64, copy=False),
    lambda x, axis: (x.shape, INT64),
    widens=True,
)


def _indices(name: str, indices: Sequence[Any], rank: int) -> list[Tensor]:
    if not isinstance(indices, (tuple, list)) or not 0 < len(indices) <= rank:
        raise OpError(
            f"{name}: indices={indices!r} must be a list of 1 to {rank} integer tensors, one per leading axis"
        )
    tensors = [lift(index) for index in indices]
    for index in tensors:
        if index.dtype.kind not in "iu":
            raise OpError(f"{name}: an index has dtype {index.dtype}, not an integer one")
    return tensors


def gather_at(x: Any, indices: Sequence[Any]) -> Tensor:
    """x[indices]: one integer tensor for each leading axis, broadcast together."""
    return _gather(lift(x), *_indices("gather_at", indices, lift(x).ndim))


def scatter_add(updates: Any, indices: Sequence[Any], shape: Any) -> Tensor:
    """Zeros of this shape, with `updates` added at [indices]."""
    shape = as_shape(shape)
    tensors = _indices("scatter_add", indices, len(shape))
    return _scatter_add(broadcast_to(updates, _selected_shape(tensors, shape)), *tensors, shape=shape)


def scatter_max(updates: Any, indices: Sequence[Any], shape: Any, initial: float = -math.inf) -> Tensor:
    """The largest of `initial` and the updates at each position."""
    shape = as_shape(shape)
    tensors = _indices("scatter_max", indices, len(shape))
    return _scatter_max(broadcast_to(updates, _selected_shape(tensors, shape)), *tensors, shape=shape, initial=initial)


def last_writes(indices: Sequence[Any], shape: Any) -> Tensor:
    """For each position in the broadcast indices, whether no later one (in row-major order) names the same place."""
    written = broadcast_shapes(*(lift(index).shape for index in indices))
    turn = reshape(iota(math.prod(written)), written)
    return gather_at(scatter_max(turn, indices, as_shape(shape)[: len(indices)], -1), indices) == turn


def along_axis(index: Any, axis: int, shape: Shape) -> list[Tensor]:
    """The indices that take `index` along one axis of a tensor of this shape, and stay in place along the others."""
    axis = one_axis(axis, len(shape))
    return [lift(index) if at == axis else iota(size, at, len(shape)) for at, size in enumerate(shape)]


def sort_order(x: Any, axis: int = -1) -> Tensor:
    """The positions that sort x upwards, with ties in their first order."""
    return _argsort(lift(x), axis=one_axis(axis, lift(x).ndim, "sort_order"))


def subscript(x: Tensor, key: Any) -> Tensor:
    """x[key] as in numpy, for slices, integers, None, `...` and integer tensors."""
    items = list(key) if isinstance(key, tuple) else [key]
    used = sum(item is not None and item is not Ellipsis for item in items)
    if used > x.ndim:
        raise OpError(f"{used} indices are too many for shape {x.shape}")
    chosen = [at for at, item in enumerate(items) if not (item is None or item is Ellipsis or isinstance(item, slice))]
    adjacent = not chosen or chosen[-1] - chosen[0] == len(chosen) - 1
    gap = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
    items[gap : gap + 1] = [slice(None)] * (x.ndim - used)
    x = sliced(x, [item if isinstance(item, slice) else slice(None) for item in items if item is not None])
    sizes = iter(x.shape)
    x = reshape(x, [1 if item is None else next(sizes) for item in items])
    axes = [at for at, item in enumerate(items) if item is not None and not isinstance(item, slice)]
    if not axes:
        return x
    if all(type(items[at]) is int and not isinstance(x.shape[at], Size) for at in axes):
        # Known positions need only a slice, whose gradient is far cheaper than a scatter.
        slices = [slice(item, item + 1 or None) if type(item) is int else slice(None) for item in items]
        out = sliced(x, slices)
        if not all(same(out.shape[at], 1) for at in axes):
            raise IndexRangeError(f"index {key!r} is out of range for shape {x.shape}")
        return reshape(out, [size for at, size in enumerate(out.shape) if at not in axes])
    others = [at for at in range(x.ndim) if at not in axes]
    out = gather_at(transpose(x, axes + others), [items[at] for at in axes])
    new, before = out.ndim - len(others), axes[0] if adjacent else 0
    return transpose(out, [*range(new, new + before), *range(new), *range(new + before, out.ndim)])
