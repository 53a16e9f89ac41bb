"""Primitives that make, move and repeat elements. Every size that they take may be unknown."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from optest.prim.errors import OpError
from optest.prim.kinds import FLOAT64, INT64, as_dtype, promote
from optest.prim.primitives.define import all_axes, define, one_axis
from optest.prim.primitives.elementwise import cast, where
from optest.prim.sizes import Shape, Size, derived, differ, is_known, same, same_shape
from optest.prim.tensor import Primitive, Tensor, lift


def as_shape(shape: Any) -> Shape:
    sizes = shape if isinstance(shape, (tuple, list)) else (shape,)
    if not all(isinstance(size, (int, np.integer, Size)) for size in sizes):
        raise OpError(f"shape={shape!r} must hold integers or the sizes of tensors")
    return tuple([size if type(size) is Size else int(size) for size in sizes])


def stretches(small: Shape, large: Shape) -> bool:
    """Whether one shape can broadcast to the other, as far as is known."""
    pairs = zip(small[::-1], large[::-1], strict=False)
    return len(small) <= len(large) and not any(differ(size, 1) and differ(size, other) for size, other in pairs)


def unbroadcast(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Sum an array over the axes along which `shape` was broadcast. Any other shape is left as it is, to be seen."""
    if x.shape == shape or not stretches(shape, x.shape):
        return x
    extra = x.ndim - len(shape)
    axes = (*range(extra), *[extra + axis for axis, size in enumerate(shape) if size == 1])
    return np.add.reduce(x, axes, keepdims=True).reshape(shape)


def _stretch(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if x.shape == shape:
        return x
    if math.prod(shape) > 4096 or x.ndim > len(shape):
        return np.broadcast_to(x, shape)
    # Copying a small array is several times quicker than making a view of it.
    out = np.empty(shape, x.dtype)
    out[...] = x
    return out


def _key(bounds: Sequence[tuple[Any, Any, Any]]) -> tuple[slice, ...]:
    return tuple([slice(*bound) for bound in bounds])


def _embed(x: np.ndarray, bounds: Sequence[tuple[Any, Any, Any]], shape: tuple[int, ...]) -> np.ndarray:
    out = np.zeros(shape, x.dtype)
    out[_key(bounds)] = x
    return out


def _sliced_length(size: int, start: int | None, stop: int | None, step: int | None) -> int:
    return len(range(size)[start:stop:step])


def _sliced_shape(x: Tensor, bounds: Sequence[tuple[Any, Any, Any]]) -> tuple[Shape, Any]:
    return tuple(
        size
        if start is None and stop is None and (step is None or same(step, 1) or same(step, -1))
        else derived("sliced", _sliced_length, size, start, stop, step)
        for size, (start, stop, step) in zip(x.shape, bounds, strict=True)
    ), x.dtype


def _joined_shape(*parts: Tensor, axis: int) -> tuple[Shape, Any]:
    shape = []
    for position in range(parts[0].ndim):
        sizes = [part.shape[position] for part in parts if part.ndim == parts[0].ndim]
        size = next((size for size in sizes if not isinstance(size, Size)), sizes[0])
        if len(sizes) < len(parts) or (position != axis and any(differ(size, other) for other in sizes)):
            raise OpError(f"concat: x has shapes {[part.shape for part in parts]}, which differ beside axis={axis}")
        shape.append(sum(sizes) if position == axis else size)
    return tuple(shape), parts[0].dtype


def _joined_part(g: Tensor, out: Tensor, position: int, *parts: Tensor, axis: int) -> Tensor:
    start = sum(part.shape[axis] for part in parts[:position])
    return narrow(g, axis, start, parts[position].shape[axis])


def _to_shape(x: Tensor, shape: Shape, **_: Any) -> tuple[Shape, Any]:
    return shape, x.dtype


_reshape = define(
    "reshape", lambda x, shape: x.reshape(shape), _to_shape, lambda g, o, _, x, shape: reshape(g, x.shape)
)
# Gradients are summed over broadcast axes centrally, which is all that this VJP needs.
_broadcast = define("broadcast", _stretch, _to_shape, lambda g, *_, shape: g)
_sum_to = define("sum_to", unbroadcast, _to_shape, lambda g, o, _, x, shape: broadcast_to(g, x.shape), widens=True)
_transpose = define(
    "transpose",
    lambda x, perm: x.transpose(perm),
    lambda x, perm: (tuple(x.shape[axis] for axis in perm), x.dtype),
    lambda g, out, _, x, perm: transpose(g, [perm.index(axis) for axis in range(len(perm))]),
)
_slice = define(
    "slice",
    lambda x, bounds: x[_key(bounds)],
    _sliced_shape,
    lambda g, out, _, x, bounds: _unslice(g, bounds=bounds, shape=x.shape),
)
_unslice: Primitive = define("unslice", _embed, _to_shape, lambda g, out, _, x, bounds, shape: _slice(g, bounds=bounds))
_concat = define("concat", lambda *parts, axis: np.concatenate(parts, axis), _joined_shape, _joined_part)
_iota = define("iota", lambda length: np.arange(length, dtype=INT64), lambda length: ((length,), INT64))
_uniform = define(
    "uniform", lambda shape, seed: np.random.default_rng(seed).random(shape), lambda shape, seed: (shape, FLOAT64)
)


def _inferred(total: int, rest: int) -> int:
    if rest == 0 or total % rest:
        raise OpError(f"reshape: no size for -1 in shape makes {total} elements with the other sizes' {rest}")
    return total // rest


def reshape(x: Any, shape: Any) -> Tensor:
    """One size may be -1. Prefer to spell it out: it is ambiguous when another size is 0."""
    x, shape = lift(x), as_shape(shape)
    given = [size for size in shape if not same(size, -1)]
    if len(given) < len(shape) - 1 or any(isinstance(size, int) and size < 0 for size in given):
        raise OpError(f"reshape: shape={shape} may hold one -1 and no other negative size")
    if len(given) < len(shape):
        left, rest = list(x.shape), []
        # Sizes on both sides cancel, which keeps the result known, and right for an empty x.
        for size in given:
            match = next((position for position, other in enumerate(left) if same(size, other)), None)
            if match is None:
                rest.append(size)
            else:
                del left[match]
        missing = derived("divide", _inferred, math.prod(left), math.prod(rest)) if rest else math.prod(left)
        shape = tuple(missing if same(size, -1) else size for size in shape)
    if is_known(shape) and is_known(x.shape) and math.prod(shape) != x.size:
        raise OpError(f"reshape: shape={shape} does not hold the {x.size} elements of x, of shape {x.shape}")
    return x if same_shape(x.shape, shape) else _reshape(x, shape=shape)


def broadcast_to(x: Any, shape: Any) -> Tensor:
    x, shape = lift(x), as_shape(shape)
    if same_shape(x.shape, shape):
        return x
    if not stretches(x.shape, shape):
        raise OpError(f"broadcast_to: x of shape {x.shape} does not broadcast to shape={shape}")
    return _broadcast(x, shape=shape)


def sum_to(x: Any, shape: Any) -> Tensor:
    """Undo broadcasting from `shape`, also where an unknown size turns out to be 1."""
    x, shape = lift(x), as_shape(shape)
    if same_shape(x.shape, shape):
        return x
    if not stretches(shape, x.shape):
        raise OpError(f"sum_to: shape={shape} does not broadcast to that of x, {x.shape}")
    return _sum_to(x, shape=shape)


def transpose(x: Any, perm: Sequence[int] | None = None) -> Tensor:
    x, unmoved = lift(x), tuple(range(lift(x).ndim))
    axes = unmoved[::-1] if perm is None else tuple(one_axis(axis, x.ndim, "transpose", "perm") for axis in perm)
    if tuple(sorted(axes)) != unmoved:
        raise OpError(f"transpose: perm={perm!r} must name each of the {x.ndim} axes once")
    return x if axes == unmoved else _transpose(x, perm=axes)


def moveaxis(x: Any, source: int, destination: int) -> Tensor:
    perm = list(range(lift(x).ndim))
    moved = perm.pop(one_axis(source, len(perm), "moveaxis", "source"))
    perm.insert(one_axis(destination, len(perm) + 1, "moveaxis", "destination"), moved)
    return transpose(x, perm)


def expand_dims(x: Any, axis: Any) -> Tensor:
    """Insert axes of size 1, at these positions in the result."""
    x = lift(x)
    rank = x.ndim + (len(axis) if isinstance(axis, (tuple, list, range)) else 1)
    axes, sizes = all_axes(axis, rank, "expand_dims"), iter(x.shape)
    return reshape(x, [1 if position in axes else next(sizes) for position in range(rank)])


def _bounds(slices: Sequence[slice], rank: int) -> tuple[tuple[Any, Any, Any], ...]:
    return tuple((item.start, item.stop, item.step) for item in (*slices, *[slice(None)] * (rank - len(slices))))


def sliced(x: Any, slices: Sequence[slice]) -> Tensor:
    """x[slices], with Python's rules for each leading axis."""
    x = lift(x)
    bounds = _bounds(slices, x.ndim)
    return x if all(item is None for bound in bounds for item in bound) else _slice(x, bounds=bounds)


def unslice(x: Any, slices: Sequence[slice], shape: Any) -> Tensor:
    """Zeros of this shape, with x at [slices]."""
    return _unslice(lift(x), bounds=_bounds(slices, lift(x).ndim), shape=as_shape(shape))


def narrow(x: Any, axis: int, start: Any, length: Any) -> Tensor:
    """`length` elements along an axis, from a start that is not negative."""
    x = lift(x)
    axis = one_axis(axis, x.ndim, "narrow")
    out = sliced(x, [*[slice(None)] * axis, slice(start, start + length)])
    if isinstance(out.shape[axis], Size):
        return reshape(out, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    return out


def flip(x: Any, axis: Any = None) -> Tensor:
    axes = all_axes(axis, lift(x).ndim, "flip")
    return sliced(x, [slice(None, None, -1 if position in axes else None) for position in range(lift(x).ndim)])


def _filled(x: Tensor, slices: Sequence[slice], shape: Shape, value: Any) -> Tensor:
    out = unslice(x, slices, shape)
    if isinstance(value, (int, float)) and value == 0:
        return out
    return cast(where(unslice(full(x.shape, True), slices, shape), out, value), x.dtype)


def pad_constant(x: Any, widths: Sequence[tuple[Any, Any]], value: Any = 0) -> Tensor:
    """Add (before, after) elements to each axis."""
    x = lift(x)
    edges = list(zip(widths, x.shape, strict=True))
    shape = tuple(before + size + after for (before, after), size in edges)
    return _filled(x, [slice(before, before + size) for (before, _), size in edges], shape, value)


def shift(x: Any, axis: int, by: int = 1, fill: Any = 0) -> Tensor:
    """Move elements `by` places up an axis (down if negative), and put `fill` in the places left empty."""
    x = lift(x)
    if by == 0:
        return x
    before = [slice(None)] * one_axis(axis, x.ndim, "shift")
    source, target = (slice(None, -by), slice(by, None)) if by > 0 else (slice(-by, None), slice(None, by))
    return _filled(sliced(x, [*before, source]), [*before, target], x.shape, fill)


def concat(x: Sequence[Any], axis: int = 0) -> Tensor:
    parts = [lift(part) for part in x]
    if not parts:
        raise OpError("concat: x=[] holds no tensor")
    dtype = promote(tuple(part.dtype for part in parts))
    return _concat(*(cast(part, dtype) for part in parts), axis=one_axis(axis, parts[0].ndim, "concat"))


def iota(length: Any, axis: int = 0, rank: int = 1) -> Tensor:
    """0, 1, ..., length - 1 as int64, along one axis of a tensor whose other sizes are 1."""
    axis = one_axis(axis, rank, "iota")
    return reshape(_iota(length=length), [length if position == axis else 1 for position in range(rank)])


def uniform(shape: Any, seed: int) -> Tensor:
    """The float64 values of `numpy.random.default_rng(seed).random(shape)`."""
    return _uniform(shape=as_shape(shape), seed=seed)


def full(shape: Any, value: Any, dtype: Any = None) -> Tensor:
    return broadcast_to(cast(value, lift(value).dtype if dtype is None else as_dtype(dtype)), shape)


def zeros_like(x: Any) -> Tensor:
    return full(lift(x).shape, 0, lift(x).dtype)


def ones_like(x: Any) -> Tensor:
    return full(lift(x).shape, 1, lift(x).dtype)


def shape(x: Any) -> Shape:
    """The sizes of x. An unknown one is read from the running program's arrays."""
    return lift(x).shape
