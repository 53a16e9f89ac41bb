"""What the ops that only move elements share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array
from optest.prim.errors import OpError
from optest.prim.primitives.indexing import add_at
from optest.prim.sizes import Size
from optest.prim.tensor import Tensor


def integers(op: str, argument: str, value: Any) -> tuple[Any, ...]:
    """One integer or a sequence of them, as a tuple. Unknown sizes count as integers."""
    items = value if isinstance(value, (list, tuple, range)) else (value,)
    if not all(isinstance(item, (int, np.integer, Size)) and not isinstance(item, bool) for item in items):
        raise OpError(f"{op}: {argument}={value!r} must be an integer or a list of integers")
    return tuple(item if isinstance(item, Size) else int(item) for item in items)


def routed_back(x: Array, out_grad: Array, move: Callable[[Array], Array]) -> Array:
    """The gradient of an op that copies elements of x: number them, and see where `move` takes each number.

    The numbers start at 1, so that an element that `move` fills with 0 comes from nowhere.
    """
    origins = move(np.arange(1, x.size + 1).reshape(x.shape))
    return add_at(out_grad.ravel(), [origins.ravel()], (x.size + 1,))[1:].reshape(x.shape)


def _axis_first(axis: int, count: int, rank: int) -> list[int]:
    return [*range(axis, axis + count), *range(axis), *range(axis + count, rank)]


def take(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """The slices of x at these positions. The index's axes take the place of that one."""
    axis = p.one_axis(axis, x.ndim)
    taken = p.gather_at(p.moveaxis(x, axis, 0), [index])
    return p.transpose(taken, np.argsort(_axis_first(axis, index.ndim, taken.ndim)).tolist())


def spread(slices: Tensor, index: Tensor, axis: int, like: Tensor) -> Tensor:
    """The adjoint of `take`: zeros like that tensor, with the slices added at these positions."""
    axis = p.one_axis(axis, like.ndim)
    leading = p.transpose(slices, _axis_first(axis, index.ndim, slices.ndim))
    return p.moveaxis(p.scatter_add(leading, [index], p.moveaxis(like, axis, 0).shape), 0, axis)


def ranks(mask: Tensor) -> Tensor:
    """Number the true elements from 1 in row-major order, and give 0 to the others."""
    return p.where(mask, p.reshape(p.cumsum(mask), mask.shape), 0)
