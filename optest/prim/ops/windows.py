"""Ops that cut a part out of a tensor, put it into a larger one, or shift it round."""

from __future__ import annotations

from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, check_choice, require
from optest.prim.ops._moving import integers, routed_back, spread, take
from optest.prim.sizes import derived
from optest.prim.tensor import Tensor

slice_, roll, pad, diag = (builtin(name, tensors=("x",)) for name in ("slice", "roll", "pad", "diag"))


@slice_.check
def _window(x: Array | Tensor, axes: Any, starts: Any, ends: Any) -> tuple[slice, ...]:
    named = [p.one_axis(axis, x.ndim, "slice", "axes") for axis in integers("slice", "axes", axes)]
    p.all_axes(axes, x.ndim, "slice", "axes")
    firsts, stops = integers("slice", "starts", starts), integers("slice", "ends", ends)
    matched = len(named) == len(firsts) == len(stops)
    require(matched, "slice", f"axes={axes!r}, starts={starts!r} and ends={ends!r} must be equally long")
    bounds = dict(zip(named, map(slice, firsts, stops), strict=True))
    return tuple(bounds.get(axis, slice(None)) for axis in range(x.ndim))


@slice_.kernel
def _(x: Array, axes: Any, starts: Any, ends: Any) -> Array:
    """Bounds follow Python's rules: negative ones count from the end, and those beyond an end are cut to it."""
    return x[_window(x, axes, starts, ends)]


@slice_.grad.kernel
def _(x: Array, axes: Any, starts: Any, ends: Any, out_grad: Array) -> Gradients:
    return {"x": routed_back(x, out_grad, lambda at: at[_window(x, axes, starts, ends)])}


@slice_.lowering
def _(x: Tensor, axes: Any, starts: Any, ends: Any) -> Tensor:
    return p.sliced(x, _window(x, axes, starts, ends))


@slice_.grad.composite
def _(x: Tensor, axes: Any, starts: Any, ends: Any, out_grad: Tensor) -> Gradients:
    return {"x": p.unslice(out_grad, _window(x, axes, starts, ends), x.shape)}


@roll.check
def _turns(x: Array | Tensor, shifts: Any, axis: Any) -> list[tuple[Any, int]]:
    steps = integers("roll", "shifts", shifts)
    axes = [0] if axis is None else [p.one_axis(at, x.ndim, "roll") for at in integers("roll", "axis", axis)]
    require(len(steps) == len(axes), "roll", f"shifts={shifts!r} must hold one shift for each of axis={axis!r}")
    return list(zip(steps, axes, strict=True))


@roll.kernel
def _(x: Array, shifts: Any, axis: Any = None) -> Array:
    """Without an axis, the elements are rolled in row-major order."""
    return np.roll(x, shifts, axis)


@roll.grad.kernel
def _(shifts: Any, axis: Any, out_grad: Array) -> Gradients:
    return {"x": np.roll(out_grad, np.negative(shifts), axis)}


def _wrapped(position: int, size: int) -> int:
    return position % size if size else 0


def _rolled(x: Tensor, shifts: Any, axis: Any, direction: int) -> Tensor:
    out = p.reshape(x, x.size) if axis is None else x
    for step, at in _turns(x, shifts, axis):
        size = out.shape[at]
        cut = derived("wrapped", _wrapped, -direction * step, size)
        out = p.reshape(p.concat([p.narrow(out, at, cut, size - cut), p.narrow(out, at, 0, cut)], at), out.shape)
    return p.reshape(out, x.shape)


roll.lowering(lambda x, shifts, axis: _rolled(x, shifts, axis, 1))
roll.grad.composite(lambda out_grad, shifts, axis: {"x": _rolled(out_grad, shifts, axis, -1)})


_NUMPY_MODES: dict[str, Any] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _widths(x: Array | Tensor, paddings: Any) -> list[tuple[Any, Any]]:
    flat = integers("pad", "paddings", paddings)
    require(len(flat) == 2 * x.ndim, "pad", f"paddings={paddings!r} must hold two widths for each of {x.ndim} axes")
    return list(zip(flat[::2], flat[1::2], strict=True))


@pad.check
def _(x: Tensor, paddings: Any, mode: str) -> None:
    check_choice("pad", "mode", mode, tuple(_NUMPY_MODES))
    for axis, (before, after) in enumerate(_widths(x, paddings)):
        require(before >= 0 and after >= 0, "pad", f"paddings={paddings!r} holds a negative width")
        has_source = mode == "constant" or before + after == 0 or x.shape[axis] != 0
        require(has_source, "pad", f"mode={mode!r} has nothing to copy along axis {axis} of x, of shape {x.shape}")


def _padded(x: Array, paddings: Any, pad_value: Any, mode: str) -> Array:
    options = {"constant_values": pad_value} if mode == "constant" else {}
    return np.pad(x, _widths(x, paddings), _NUMPY_MODES[mode], **options) if x.ndim else x


@pad.kernel
def _(x: Array, paddings: Any, pad_value: Any = 0, mode: str = "constant") -> Array:
    """`paddings` holds the widths before and after the first axis, then those of the second, and so on."""
    return _padded(x, paddings, pad_value, mode)


@pad.grad.kernel
def _(x: Array, paddings: Any, mode: str, out_grad: Array) -> Gradients:
    return {"x": routed_back(x, out_grad, lambda at: _padded(at, paddings, 0, mode))}


def _sources(size: Any, before: Any, after: Any, mode: str) -> Tensor:
    """For each position of a padded axis, the one that it copies."""
    position = p.iota(before + size + after) - before
    if mode == "replicate":
        return p.minimum(p.maximum(position, 0), size - 1)
    if mode == "circular":
        return position % p.maximum(size, 1)
    period = p.maximum(2 * size - 2, 1)
    return p.minimum(position % period, -position % period)


@pad.lowering
def _(x: Tensor, paddings: Any, pad_value: Any, mode: str) -> Tensor:
    if mode == "constant":
        return p.pad_constant(x, _widths(x, paddings), pad_value)
    for axis, (before, after) in enumerate(_widths(x, paddings)):
        x = take(x, _sources(x.shape[axis], before, after, mode), axis)
    return x


@pad.grad.composite
def _(x: Tensor, paddings: Any, mode: str, out_grad: Tensor) -> Gradients:
    for axis, (before, after) in enumerate(_widths(x, paddings)):
        inner = p.narrow(out_grad, axis, before, x.shape[axis])
        sources = _sources(x.shape[axis], before, after, mode)
        out_grad = inner if mode == "constant" else spread(out_grad, sources, axis, inner)
    return {"x": out_grad}


@diag.check
def _(x: Tensor, offset: int) -> None:
    require(x.ndim in (1, 2), "diag", f"x has shape {x.shape}; it must be a vector or a matrix")
    require(isinstance(offset, (int, np.integer)), "diag", f"offset={offset!r} must be an integer")


@diag.kernel
def _(x: Array, offset: int = 0, padding_value: Any = 0) -> Array:
    """A matrix with the vector x on a diagonal and `padding_value` elsewhere, or that diagonal of the matrix x."""
    if x.ndim == 2:
        return x.diagonal(offset).copy()
    return np.where(np.diag(np.ones(x.size, bool), offset), np.diag(x, offset), np.array(padding_value, x.dtype))


diag.grad.kernel(lambda x, offset, out_grad: {"x": routed_back(x, out_grad, lambda at: np.diag(at, offset))})


def _diagonal_length(rows: int, columns: int, offset: int) -> int:
    return max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)


def _diagonal(length: Any, offset: int) -> list[Tensor]:
    return [p.iota(length) + max(-offset, 0), p.iota(length) + max(offset, 0)]


@diag.composite
def _(x: Tensor, offset: int, padding_value: Any) -> Tensor:
    if x.ndim == 2:
        return p.gather_at(x, _diagonal(derived("diagonal", _diagonal_length, *x.shape, offset), offset))
    row = p.pad_constant(x, [(max(offset, 0), max(-offset, 0))])
    on_diagonal = p.iota(row.shape[0], 0, 2) + offset == p.iota(row.shape[0])
    return p.where(on_diagonal, row, p.cast(padding_value, x.dtype))


@diag.grad.composite
def _(x: Tensor, offset: int, out_grad: Tensor) -> Gradients:
    if x.ndim == 1:
        return {"x": p.gather_at(out_grad, _diagonal(x.shape[0], offset))}
    return {"x": p.scatter_add(out_grad, _diagonal(out_grad.shape[0], offset), x.shape)}
