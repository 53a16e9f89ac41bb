"""Ops that make one tensor of several, or several of one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, check_choice, require
from optest.prim.kinds import promote
from optest.prim.ops._moving import integers
from optest.prim.sizes import Shape, same
from optest.prim.tensor import Tensor

concat, stack, meshgrid = map(builtin, ("concat", "stack", "meshgrid"))
split, unbind, unstack = (builtin(name, tensors=("x",)) for name in ("split", "unbind", "unstack"))

Arrays = Sequence[Array]
Tensors = Sequence[Tensor]


def _shapes(op: str, x: Any) -> list[Shape]:
    if not (isinstance(x, (list, tuple)) and x):
        require(False, op, f"x must be a list of one or more tensors, not {x!r:.80}")
    return [np.shape(part) for part in x]


def _alike(x: Arrays) -> list[Array]:
    """The parts in their common dtype. numpy would let an integer part widen a floating one."""
    parts = [np.asarray(part) for part in x]
    dtype = promote(tuple(part.dtype for part in parts))
    return [part.astype(dtype, copy=False) for part in parts]


def _pieces(x: Tensor, lengths: Sequence[Any], axis: int) -> tuple[Tensor, ...]:
    starts = accumulate(lengths, initial=0)
    return tuple(p.narrow(x, axis, start, length) for start, length in zip(starts, lengths, strict=False))


def _layers(x: Tensor, count: int, axis: int) -> tuple[Tensor, ...]:
    axis = p.one_axis(axis, x.ndim)
    return tuple(p.reshape(piece, x.shape[:axis] + x.shape[axis + 1 :]) for piece in _pieces(x, [1] * count, axis))


def _stacked(x: Tensors, axis: int) -> Tensor:
    return p.concat([p.expand_dims(part, axis) for part in x], axis)


@concat.check
def _(x: Tensors, axis: int) -> None:
    shapes = _shapes("concat", x)
    at = p.one_axis(axis, len(shapes[0]), "concat")
    others = [(len(shape), *shape[:at], *shape[at + 1 :]) for shape in shapes]
    matched = all(other == others[0] for other in others)
    require(matched, "concat", f"x has shapes {shapes}, which differ beside axis={axis}")


@concat.kernel
def _(x: Arrays, axis: int = 0) -> Array:
    return np.concatenate(_alike(x), axis)


@concat.grad.kernel
def _(x: Arrays, axis: int, out_grad: Array) -> Gradients:
    return {"x": np.split(out_grad, list(accumulate(part.shape[axis] for part in x[:-1])), axis)}


@concat.grad.composite
def _(x: Tensors, axis: int, out_grad: Tensor) -> Gradients:
    return {"x": _pieces(out_grad, [part.shape[axis] for part in x], axis)}


@stack.check
def _(x: Tensors, axis: int) -> None:
    shapes = _shapes("stack", x)
    p.one_axis(axis, len(shapes[0]) + 1, "stack")
    require(all(shape == shapes[0] for shape in shapes), "stack", f"x has shapes {shapes}, which must be equal")


@stack.kernel
def _(x: Arrays, axis: int = 0) -> Array:
    return np.stack(_alike(x), axis)


stack.composite(_stacked)
stack.grad.kernel(lambda axis, out_grad: {"x": list(np.moveaxis(out_grad, axis, 0))})
stack.grad.composite(lambda x, axis, out_grad: {"x": _layers(out_grad, len(x), axis)})


def _lengths(size: Any, num_or_sections: Any) -> list[Any]:
    if not isinstance(num_or_sections, (list, tuple)):
        return [size // num_or_sections] * num_or_sections
    rest = size - sum(length for length in num_or_sections if not same(length, -1))
    return [rest if same(length, -1) else length for length in num_or_sections]


@split.check
def _(x: Tensor, num_or_sections: Any, axis: int) -> None:
    size, given = x.shape[p.one_axis(axis, x.ndim, "split")], integers("split", "num_or_sections", num_or_sections)
    problem = f"num_or_sections={num_or_sections!r} does not divide up axis {axis} of size {size}"
    listed = isinstance(num_or_sections, (list, tuple))
    require(len(given) > 0 and given.count(-1) <= 1 if listed else given[0] > 0, "split", problem)
    lengths = _lengths(size, num_or_sections)
    require(sum(lengths) == size and min(lengths) >= 0, "split", problem)


@split.kernel
def _(x: Array, num_or_sections: Any, axis: int = 0) -> tuple[Array, ...]:
    """Into that many equal parts, or parts of those lengths, of which one may be -1 for what is left."""
    return tuple(np.split(x, np.cumsum(_lengths(x.shape[axis], num_or_sections))[:-1], axis))


split.lowering(lambda x, num_or_sections, axis: _pieces(x, _lengths(x.shape[axis], num_or_sections), axis))
split.grad.kernel(lambda axis, out_grad: {"x": np.concatenate(out_grad, axis)})
split.grad.composite(lambda x, axis, out_grad: {"x": p.reshape(p.concat(out_grad, axis), x.shape)})


@unbind.check
def _(x: Tensor, axis: int) -> None:
    p.one_axis(axis, x.ndim, "unbind")


@unstack.check
def _(x: Tensor, axis: int, num: int | None) -> None:
    size = x.shape[p.one_axis(axis, x.ndim, "unstack")]
    require(num is None or num == size, "unstack", f"num={num!r} is not the size of axis {axis}, {size}")


@unbind.kernel
def _(x: Array, axis: int = 0) -> tuple[Array, ...]:
    return tuple(np.moveaxis(x, axis, 0))


@unstack.kernel
def _(x: Array, axis: int = 0, num: int | None = None) -> tuple[Array, ...]:
    """`num` gives the number of results where the size of that axis is unknown."""
    return tuple(np.moveaxis(x, axis, 0))


unbind.composite(lambda x, axis: _layers(x, int(x.shape[axis]), axis))
unstack.composite(lambda x, axis, num: _layers(x, int(x.shape[axis]) if num is None else num, axis))
for _op in (unbind, unstack):
    _op.grad.kernel(lambda axis, out_grad: {"x": np.stack(out_grad, axis)})
    _op.grad.composite(lambda x, axis, out_grad: {"x": p.reshape(_stacked(out_grad, axis), x.shape)})


@meshgrid.check
def _(x: Tensors, indexing: str) -> None:
    check_choice("meshgrid", "indexing", indexing, ("ij", "xy"))
    shapes = _shapes("meshgrid", x)
    require(all(len(shape) <= 1 for shape in shapes), "meshgrid", f"x has shapes {shapes}; each must be a vector")


@meshgrid.kernel
def _(x: Arrays, indexing: Any = "ij") -> tuple[Array, ...]:
    return tuple(np.meshgrid(*x, indexing=indexing))


def _grid_axes(count: int, indexing: str) -> list[int]:
    """The axis along which each input runs. The order is its own inverse."""
    return [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else list(range(count))


@meshgrid.grad.kernel
def _(x: Arrays, indexing: str, out_grad: Arrays) -> Gradients:
    grids = zip(x, out_grad, _grid_axes(len(x), indexing), strict=True)
    return {"x": [np.einsum(grid, list(range(len(x))), [axis]).reshape(part.shape) for part, grid, axis in grids]}


def _lines(x: Tensors, indexing: str) -> list[list[Any]]:
    """Each input's shape as a line through the grid."""
    axes = _grid_axes(len(x), indexing)
    return [[part.size if at == axis else 1 for at in range(len(x))] for part, axis in zip(x, axes, strict=True)]


@meshgrid.composite
def _(x: Tensors, indexing: str) -> tuple[Tensor, ...]:
    grid = [x[axis].size for axis in _grid_axes(len(x), indexing)]
    return tuple(p.broadcast_to(p.reshape(part, line), grid) for part, line in zip(x, _lines(x, indexing), strict=True))


@meshgrid.grad.composite
def _(x: Tensors, indexing: str, out_grad: Tensors) -> Gradients:
    grids = zip(x, out_grad, _lines(x, indexing), strict=True)
    return {"x": [p.reshape(p.sum_to(grid, line), part.shape) for part, grid, line in grids]}
