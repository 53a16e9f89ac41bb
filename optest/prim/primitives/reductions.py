"""Primitives that combine elements: reductions, running totals and the matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from optest.prim.errors import OpError
from optest.prim.kinds import BOOL, FLOATING, INT64
from optest.prim.primitives.define import all_axes, define, one_axis
from optest.prim.primitives.elementwise import cast, conj, unify, where
from optest.prim.primitives.layout import broadcast_to, flip, moveaxis, reshape, shift, transpose
from optest.prim.sizes import Shape, broadcast_shapes, differ
from optest.prim.tensor import Tensor, lift


def kept_shape(shape: Shape, axis: Any) -> Shape:
    """The shape that a reduction leaves with keepdim."""
    axes = all_axes(axis, len(shape))
    return tuple([1 if position in axes else size for position, size in enumerate(shape)])


def count(x: Any, axis: Any = None) -> Any:
    """How many elements each result of a reduction combines. It may be an unknown size."""
    return math.prod(x.shape[position] for position in all_axes(axis, x.ndim))


def _countable(x: Any) -> Tensor:
    x = lift(x)
    return x if x.dtype in FLOATING or x.dtype == np.uint64 else cast(x, INT64)


def _reduction(
    name: str, evaluate: Callable[..., Any], vjp: Callable[..., Any], prepare: Callable[[Any], Tensor] = lift
) -> Callable[..., Tensor]:
    """Define a reduction from `vjp(cotangent, out, x, axes)`, whose first two keep the reduced axes."""

    def infer(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> tuple[Shape, Any]:
        dropped = tuple([size for position, size in enumerate(x.shape) if position not in axes])
        return kept_shape(x.shape, axes) if keepdim else dropped, x.dtype

    def pull(g: Tensor, out: Tensor, position: int, x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
        kept = kept_shape(x.shape, axes)
        return vjp(reshape(g, kept), reshape(out, kept), x, axes)

    primitive = define(name, evaluate, infer, pull, widens=True)

    def function(x: Any, axis: Any = None, keepdim: bool = False, *, keepdims: bool = False) -> Tensor:
        x = prepare(x)
        axes = all_axes(axis, x.ndim, name)
        return primitive(x, axes=axes, keepdim=bool(keepdim or keepdims)) if axes else x

    function.__name__ = function.__qualname__ = name
    return function


def _extreme(function: np.ufunc, empty: float) -> Callable[..., np.ndarray]:
    def evaluate(x: np.ndarray, axes: tuple[int, ...], keepdim: bool) -> np.ndarray:
        if x.dtype.kind == "f":
            return function.reduce(x, axes, keepdims=keepdim, initial=empty)
        return function.reduce(x, axes, keepdims=keepdim)

    return evaluate


def _share_among_ties(g: Tensor, out: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    winners = x == out
    ties = sum(winners, axes, True)
    return where(winners, g / where(ties == 0, 1, ties), 0)


sum = _reduction(
    "sum",
    lambda x, axes, keepdim: np.add.reduce(x, axes, keepdims=keepdim),
    lambda g, out, x, axes: broadcast_to(g, x.shape),
    _countable,
)
prod = _reduction(
    "prod",
    lambda x, axes, keepdim: np.multiply.reduce(x, axes, keepdims=keepdim),
    lambda g, out, x, axes: g * conj(product_of_others(x, axes)),
    _countable,
)
max = _reduction("max", _extreme(np.maximum, -math.inf), _share_among_ties)
min = _reduction("min", _extreme(np.minimum, math.inf), _share_among_ties)


def mean(x: Any, axis: Any = None, keepdim: bool = False, *, keepdims: bool = False) -> Tensor:
    return sum(x, axis, keepdim or keepdims) / count(lift(x), axis)


def any(x: Any, axis: Any = None, keepdim: bool = False, *, keepdims: bool = False) -> Tensor:
    return sum(cast(x, BOOL), axis, keepdim or keepdims) > 0


def all(x: Any, axis: Any = None, keepdim: bool = False, *, keepdims: bool = False) -> Tensor:
    return ~any(~cast(x, BOOL), axis, keepdim or keepdims)


def _solve(factor: np.ndarray, term: np.ndarray, axis: int) -> np.ndarray:
    # Each round doubles the reach of every element, so a long axis costs few numpy calls.
    factor, total = factor.swapaxes(0, axis).copy(), term.swapaxes(0, axis).copy()
    factor[:1] = 0
    reach = 1
    while reach < len(total) and factor.any():
        total[reach:] += _times(factor[reach:], total[:-reach])
        factor[reach:] = _times(factor[reach:], factor[:-reach])
        reach *= 2
    return total.swapaxes(0, axis)


def _times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    # A zero cuts the chain, even where what lies beyond it has overflowed.
    product = left * right
    return product if np.isfinite(product).all() else np.where((left == 0) | (right == 0), 0, product)


def _carried_back(g: Tensor, factor: Tensor, axis: int) -> Tensor:
    return recurrence(conj(shift(factor, axis, -1)), g, axis, reverse=True)


def _recurrence_vjp(g: Tensor, out: Tensor, position: int, factor: Tensor, term: Tensor, axis: int) -> Tensor:
    carried = _carried_back(g, factor, axis)
    return carried if position == 1 else carried * conj(shift(out, axis))


def _unchanged(x: Tensor, *others: Tensor, axis: int) -> tuple[Shape, Any]:
    return x.shape, x.dtype


_recurrence = define("recurrence", _solve, _unchanged, _recurrence_vjp, widens=True)
_cumsum = define(
    "cumsum",
    lambda x, axis: x.cumsum(axis),
    _unchanged,
    lambda g, out, _, x, axis: cumsum(g, axis, reverse=True),
    widens=True,
)
_cumprod = define(
    "cumprod",
    lambda x, axis: x.cumprod(axis),
    _unchanged,
    lambda g, out, _, x, axis: _carried_back(g, x, axis) * conj(shift(out, axis, 1, 1)),
    widens=True,
)


def recurrence(factor: Any, term: Any, axis: int, reverse: bool = False) -> Tensor:
    """out[i] = factor[i] * out[i - 1] + term[i] along an axis, from out[-1] = 0; with `reverse`, from the other end.

    Its VJP is another recurrence, so products built on it have exact derivatives at zeros, to any order.
    """
    if reverse:
        factor, term = _aligned(factor, term)
        return flip(recurrence(flip(factor, axis), flip(term, axis), axis), axis)
    factor, term = _aligned(factor, term)
    return _recurrence(factor, term, axis=one_axis(axis, term.ndim, "recurrence"))


def _aligned(*values: Any) -> list[Tensor]:
    tensors, _ = unify(*values, floating=True)
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return [broadcast_to(x, shape) for x in tensors]


def _running(name: str, primitive: Callable[..., Tensor], identity: int) -> Callable[..., Tensor]:
    def function(x: Any, axis: int | None = None, exclusive: bool = False, reverse: bool = False) -> Tensor:
        x = _countable(x)
        if axis is None:
            x, axis = reshape(x, x.size), 0
        if not x.shape:
            return reshape(function(reshape(x, 1), axis, exclusive), ())
        axis = one_axis(axis, x.ndim, name)
        x = flip(x, axis) if reverse else x
        out = primitive(shift(x, axis, 1, identity) if exclusive else x, axis=axis)
        return flip(out, axis) if reverse else out

    function.__name__ = function.__qualname__ = name
    return function


cumsum: Callable[..., Tensor] = _running("cumsum", _cumsum, 0)
cumprod = _running("cumprod", _cumprod, 1)


def product_of_others(x: Any, axis: Any = None) -> Tensor:
    """For each element, the product of the others along the axes. It never divides, so zeros are exact."""
    x = lift(x)
    axes = all_axes(axis, x.ndim)
    perm = [*(position for position in range(x.ndim) if position not in axes), *axes]
    moved = transpose(x, perm)
    rows = reshape(moved, (*moved.shape[: x.ndim - len(axes)], count(x, axes)))
    others = cumprod(rows, -1, exclusive=True) * cumprod(rows, -1, exclusive=True, reverse=True)
    return transpose(reshape(others, moved.shape), [perm.index(position) for position in range(x.ndim)])


def adjoint(x: Any) -> Tensor:
    """The conjugate transpose of the last two axes."""
    return conj(moveaxis(x, -1, -2))


_matmul = define(
    "matmul",
    np.matmul,
    lambda x, y: ((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]), x.dtype),
    lambda g, out, position, x, y: matmul(adjoint(x), g) if position else matmul(g, adjoint(y)),
    widens=True,
)


def matmul(x: Any, y: Any) -> Tensor:
    """numpy's matmul: leading axes broadcast, and a vector counts as a row on the left or a column on the right."""
    (x, y), _ = unify(x, y)
    if not x.shape or not y.shape or differ(x.shape[-1], y.shape[-2 if y.ndim > 1 else 0]):
        raise OpError(f"matmul: x of shape {x.shape} and y of shape {y.shape} have no inner size in common")
    out = _matmul(x if x.ndim > 1 else reshape(x, (1, *x.shape)), y if y.ndim > 1 else reshape(y, (*y.shape, 1)))
    return reshape(out, (*out.shape[:-2], *x.shape[-2:-1], *(y.shape[-1:] if y.ndim > 1 else ())))
