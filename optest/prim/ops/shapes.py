"""Ops that give the same elements another shape, or repeat them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, require
from optest.prim.ops._moving import integers, routed_back
from optest.prim.primitives.layout import stretches
from optest.prim.sizes import Shape, differ, same
from optest.prim.tensor import Tensor

reshape, flatten, squeeze, unsqueeze, transpose, expand, tile = (
    builtin(name, tensors=("x",))
    for name in ("reshape", "flatten", "squeeze", "unsqueeze", "transpose", "expand", "tile")
)

for _op in (reshape, flatten, squeeze, unsqueeze):
    _op.grad.kernel(lambda x, out_grad: {"x": out_grad.reshape(x.shape)})
    _op.grad.composite(lambda x, out_grad: {"x": p.reshape(out_grad, x.shape)})


def _reshaped(x: Array | Tensor, shape: Any) -> Shape:
    """The shape with its -1 worked out. Sizes on both sides cancel first, which settles it for an empty x too."""
    sizes = integers("reshape", "shape", shape)
    given = [size for size in sizes if size != -1]
    fine = len(given) >= len(sizes) - 1 and all(size >= 0 for size in given)
    require(fine, "reshape", f"shape={shape!r} may hold one -1 and no other negative size")
    if len(given) < len(sizes):
        left, rest = list(x.shape), 1
        for size in given:
            if size in left:
                left.remove(size)
            else:
                rest *= size
        require(rest != 0, "reshape", f"shape={shape!r} leaves its -1 open for x of shape {x.shape}")
        sizes = tuple(math.prod(left) // rest if size == -1 else size for size in sizes)
    require(math.prod(sizes) == x.size, "reshape", f"shape={shape!r} does not hold the elements of x, {x.shape}")
    return sizes


reshape.check(_reshaped)


@reshape.kernel
def _(x: Array, shape: Any) -> Array:
    return x.reshape(_reshaped(x, shape))


@reshape.grad.grad.composite
def _(out_grad: Tensor, x_grad_grad: Tensor) -> Gradients:
    return {"x": None, "out_grad": p.reshape(x_grad_grad, out_grad.shape)}


@flatten.check
def _span(x: Array | Tensor, start_axis: int, stop_axis: int) -> tuple[int, int]:
    first = p.one_axis(start_axis, max(x.ndim, 1), "flatten", "start_axis")
    last = p.one_axis(stop_axis, max(x.ndim, 1), "flatten", "stop_axis")
    require(first <= last, "flatten", f"start_axis={start_axis} comes after stop_axis={stop_axis}")
    return first, last + 1


@flatten.kernel
def _(x: Array, start_axis: int = 0, stop_axis: int = -1) -> Array:
    first, end = _span(x, start_axis, stop_axis)
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:])


@flatten.composite
def _(x: Tensor, start_axis: int, stop_axis: int) -> Tensor:
    first, end = _span(x, start_axis, stop_axis)
    return p.reshape(x, (*x.shape[:first], -1, *x.shape[end:]))


squeeze.check(lambda x, axis: p.all_axes(axis, x.ndim, "squeeze"))


@squeeze.kernel
def _(x: Array, axis: Any = None) -> Array:
    """A named axis of another size than 1 stays."""
    return x.squeeze(tuple(at for at in p.all_axes(axis, x.ndim) if x.shape[at] == 1))


@squeeze.composite
def _(x: Tensor, axis: Any) -> Tensor:
    if axis is None:
        return p.reshape(x, [size for size in x.shape if size != 1])
    # A program has one rank, so an unknown size that is named has to turn out to be 1.
    named = p.all_axes(axis, x.ndim)
    return p.reshape(x, [size for at, size in enumerate(x.shape) if at not in named or differ(size, 1)])


@unsqueeze.check
def _(x: Tensor, axis: Any) -> None:
    for added, position in enumerate(integers("unsqueeze", "axis", axis), 1):
        p.one_axis(position, x.ndim + added, "unsqueeze")


@unsqueeze.kernel
def _(x: Array, axis: Any) -> Array:
    """Several axes are inserted one after another, each counted in the result so far."""
    for position in integers("unsqueeze", "axis", axis):
        x = np.expand_dims(x, position)
    return x


@unsqueeze.composite
def _(x: Tensor, axis: Any) -> Tensor:
    shape = list(x.shape)
    for position in integers("unsqueeze", "axis", axis):
        shape.insert(position % (len(shape) + 1), 1)
    return p.reshape(x, shape)


@transpose.check
def _order(x: Array | Tensor, perm: Any) -> list[int]:
    if perm is None:
        return list(range(x.ndim))[::-1]
    axes = [p.one_axis(axis, x.ndim, "transpose", "perm") for axis in integers("transpose", "perm", perm)]
    require(sorted(axes) == list(range(x.ndim)), "transpose", f"perm={perm!r} must name each of the {x.ndim} axes once")
    return axes


@transpose.kernel
def _(x: Array, perm: Any = None) -> Array:
    return x.transpose(perm)


@transpose.grad.kernel
def _(x: Array, perm: Any, out_grad: Array) -> Gradients:
    gradient = np.empty(x.shape, out_grad.dtype)
    gradient.transpose(perm)[...] = out_grad
    return {"x": gradient}


@transpose.grad.composite
def _(x: Tensor, perm: Any, out_grad: Tensor) -> Gradients:
    return {"x": p.transpose(out_grad, sorted(range(x.ndim), key=_order(x, perm).__getitem__))}


@expand.check
def _expanded(x: Array | Tensor, shape: Any) -> Shape:
    sizes = integers("expand", "shape", shape)
    new = len(sizes) - x.ndim
    sizes = tuple(x.shape[at - new] if same(size, -1) and 0 <= new <= at else size for at, size in enumerate(sizes))
    fits = stretches(x.shape, sizes) and not any(isinstance(size, int) and size < 0 for size in sizes)
    require(fits, "expand", f"x of shape {x.shape} does not broadcast to shape={shape!r}")
    return sizes


@expand.kernel
def _(x: Array, shape: Any) -> Array:
    """A size of -1 keeps that of x."""
    return np.broadcast_to(x, _expanded(x, shape)).copy()


expand.lowering(lambda x, shape: p.broadcast_to(x, _expanded(x, shape)))
expand.grad.kernel(lambda x, out_grad: {"x": routed_back(x, out_grad, lambda at: np.broadcast_to(at, out_grad.shape))})
expand.grad.composite(lambda x, out_grad: {"x": p.sum_to(out_grad, x.shape)})


@tile.check
def _(repeat_times: Any) -> None:
    counts = integers("tile", "repeat_times", repeat_times)
    require(all(count >= 0 for count in counts), "tile", f"repeat_times={repeat_times!r} holds a negative count")


@tile.kernel
def _(x: Array, repeat_times: Any) -> Array:
    return np.tile(x, repeat_times)


@tile.grad.kernel
def _(x: Array, repeat_times: Any, out_grad: Array) -> Gradients:
    return {"x": routed_back(x, out_grad, lambda at: np.tile(at, repeat_times))}


def _copies(x: Tensor, repeat_times: Any) -> tuple[list[Any], list[Any]]:
    """The shapes of x and of its tiling, with an axis that counts the copies in front of each of x's."""
    counts = integers("tile", "repeat_times", repeat_times)
    extra = len(counts) - x.ndim
    pairs = list(zip((1,) * -extra + counts, (1,) * extra + x.shape, strict=True))
    return [each for _, size in pairs for each in (1, size)], [each for pair in pairs for each in pair]


@tile.lowering
def _(x: Tensor, repeat_times: Any) -> Tensor:
    single, many = _copies(x, repeat_times)
    merged = [count * size for count, size in zip(many[::2], many[1::2], strict=True)]
    return p.reshape(p.broadcast_to(p.reshape(x, single), many), merged)


@tile.grad.composite
def _(x: Tensor, repeat_times: Any, out_grad: Tensor) -> Gradients:
    single, many = _copies(x, repeat_times)
    return {"x": p.reshape(p.sum_to(p.reshape(out_grad, many), single), x.shape)}
