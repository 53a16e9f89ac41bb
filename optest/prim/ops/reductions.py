"""Ops that combine the elements along some axes into one. `axis=None` means every axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from optest.dtypes import is_floating, wide, widen
from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, require
from optest.prim.kinds import FLOATING
from optest.prim.op import Op
from optest.prim.primitives.layout import stretches
from optest.prim.tensor import Tensor


def require_real(op: str, **inputs: Array | Tensor | None) -> None:
    for name, x in inputs.items():
        if x is not None and (x.dtype.kind == "c" or x.dtype not in FLOATING):
            require(False, op, f"{name} has dtype {x.dtype}, not a real floating one")


def accumulated(function: Callable[..., Any], x: Array, *arguments: Any, **options: Any) -> Array:
    """Call a numpy sum or product in double precision, and round once."""
    if not is_floating(x):
        return function(x, *arguments, **options)
    return np.asarray(function(widen(x), *arguments, **options)).astype(x.dtype, copy=False)


def in_double(x: Tensor) -> Tensor:
    """In double precision, no sum of single-precision numbers or of their squares overflows."""
    return p.cast(x, wide(x.dtype.name))


def shifted_down(x: Tensor, axis: Any) -> tuple[Tensor, Tensor]:
    """x less its largest element, so that no exponential of it overflows, and that element as a constant."""
    peak = p.stop_gradient(p.max(x, axis, True))
    peak = p.where(p.isfinite(peak), peak, 0)
    return x - peak, peak


def _axes(x: Array | Tensor, axis: Any) -> tuple[int, ...]:
    return p.all_axes(axis, x.ndim)


def _kept(reduced: Any, x: Array | Tensor, axis: Any) -> Any:
    """A result or its cotangent, with the reduced axes put back."""
    return reduced.reshape(p.kept_shape(x.shape, axis))


def _reduction(name: str, real: bool = False) -> Op:
    op = builtin(name, tensors=("x",))

    @op.check
    def _(x: Tensor, axis: Any) -> None:
        p.all_axes(axis, x.ndim, name)
        if real:
            require_real(name, x=x)

    return op


sum_ = _reduction("sum")


@sum_.kernel
def _(x: Array, axis: Any = None, keepdim: bool = False) -> Array:
    return accumulated(np.add.reduce, x, _axes(x, axis), keepdims=keepdim)


@sum_.grad.kernel
@sum_.grad.composite
def _(x: Any, out_grad: Any, axis: Any) -> Gradients:
    return {"x": _kept(out_grad, x, axis)}


mean = _reduction("mean")


@mean.kernel
def _(x: Array, axis: Any = None, keepdim: bool = False) -> Array:
    result = widen(x).sum(_axes(x, axis), keepdims=keepdim) / np.float64(p.count(x, axis))
    return np.asarray(result, x.dtype if is_floating(x) else np.float64)


@mean.composite
def _(x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    average = p.mean(in_double(x), axis, keepdim)
    return p.cast(average, x.dtype) if x.dtype in FLOATING else average


@mean.grad.kernel
def _(x: Array, out_grad: Array, axis: Any) -> Gradients:
    return {"x": _kept(out_grad, x, axis) * (out_grad.size / max(x.size, 1))}


@mean.grad.composite
def _(x: Tensor, out_grad: Tensor, axis: Any) -> Gradients:
    return {"x": p.broadcast_to(_kept(out_grad, x, axis), x.shape) / p.count(x, axis)}


mean_all = builtin("mean_all", tensors=("x",))
mean_all.kernel(lambda x: mean.rules["kernel"].function(x))
mean_all.composite(lambda x: mean.rules["composite"].function(x, None, False))
mean_all.grad.kernel(lambda x, out_grad: {"x": out_grad / max(x.size, 1)})


prod = _reduction("prod")


@prod.kernel
def _(x: Array, axis: Any = None, keepdim: bool = False) -> Array:
    return accumulated(np.multiply.reduce, x, _axes(x, axis), keepdims=keepdim)


def _others(rows: Array) -> Array:
    """The product of the other elements in each row: a partner's value times the product of the other pairs."""
    length = rows.shape[-1]
    if length <= 1:
        return np.ones_like(rows)
    if length % 2:
        rows = np.concatenate([rows, np.ones_like(rows[..., :1])], -1)
    left, right = np.split(rows, 2, -1)
    rest = _others(left * right)
    return np.concatenate([rest * right, rest * left], -1)[..., :length]


@prod.grad.kernel
def _(x: Array, out_grad: Array, axis: Any) -> Gradients:
    axes = _axes(x, axis)
    last = range(x.ndim - len(axes), x.ndim)
    moved = np.moveaxis(widen(x), axes, last)
    others = _others(moved.reshape(*moved.shape[: last.start], p.count(x, axes))).reshape(moved.shape)
    return {"x": np.moveaxis(others, last, axes).conj() * _kept(out_grad, x, axis)}


@prod.grad.composite
def _(x: Tensor, out_grad: Tensor, axis: Any) -> Gradients:
    return {"x": _kept(out_grad, x, axis) * p.conj(p.product_of_others(x, axis))}


def _extreme(name: str, choose: np.ufunc, lowering: Callable[..., Tensor]) -> None:
    """Ties share the gradient evenly."""
    op = builtin(name, tensors=("x",))

    @op.check
    def _(x: Tensor, axis: Any) -> None:
        axes = p.all_axes(axis, x.ndim, name)
        require(x.dtype.kind != "c", name, f"x has dtype {x.dtype}, which has no order")
        if p.count(x, axes) == 0:
            require(False, name, f"x of shape {x.shape} has no element along axis={axis!r}")

    @op.kernel
    def _(x: Array, axis: Any = None, keepdim: bool = False) -> Array:
        return choose.reduce(x, _axes(x, axis), keepdims=keepdim)

    op.lowering(lambda x, axis, keepdim: lowering(x, axis, keepdim))

    @op.grad.kernel
    def _(x: Array, out_grad: Array, axis: Any) -> Gradients:
        axes = _axes(x, axis)
        winners = x == choose.reduce(x, axes, keepdims=True)
        return {"x": winners / np.add.reduce(winners, axes, keepdims=True) * _kept(out_grad, x, axis)}

    @op.grad.composite
    def _(x: Tensor, out: Tensor, out_grad: Tensor, axis: Any) -> Gradients:
        winners = x == _kept(out, x, axis)
        return {"x": p.where(winners, _kept(out_grad, x, axis) / p.maximum(p.sum(winners, axis, True), 1), 0)}


_extreme("max", np.maximum, p.max)
_extreme("amax", np.maximum, p.max)
_extreme("amin", np.minimum, p.min)


any_ = _reduction("any")


@any_.kernel
def _(x: Array, axis: Any = None, keepdim: bool = False) -> Array:
    return np.any(x, _axes(x, axis), keepdims=keepdim)


@any_.composite
def _(x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    return p.any(x, axis, keepdim)


reduce_as = builtin("reduce_as", tensors=("x", "target"))


@reduce_as.check
def _(x: Tensor, target: Tensor) -> None:
    pairs = zip(target.shape[::-1], x.shape[::-1], strict=False)
    if not stretches(target.shape, x.shape) or not all(small == large or small == 1 for small, large in pairs):
        require(False, "reduce_as", f"target of shape {target.shape} does not broadcast to that of x, {x.shape}")


@reduce_as.kernel
def _(x: Array, target: Array) -> Array:
    padded = (1,) * (x.ndim - target.ndim) + target.shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return accumulated(np.add.reduce, x, axes).reshape(target.shape)


@reduce_as.lowering
def _(x: Tensor, target: Tensor) -> Tensor:
    # A sum over no axis makes integers and bool wide enough to add up.
    return p.sum_to(p.sum(x, ()), target.shape)


@reduce_as.grad.kernel
@reduce_as.grad.composite
def _(out_grad: Any) -> Gradients:
    return {"x": out_grad, "target": None}


var = builtin("var", tensors=("x",))


@var.check
def _(x: Tensor, axis: Any, correction: float) -> None:
    p.all_axes(axis, x.ndim, "var")
    require(x.dtype in FLOATING, "var", f"x has dtype {x.dtype}, not a floating one")
    require(isinstance(correction, Real), "var", f"correction={correction!r} is not a real number")


def _deviations(x: Array, axis: Any, correction: float) -> tuple[Array, Any]:
    """The distances from the mean in double precision, and the degrees of freedom."""
    values, count = widen(x), np.float64(p.count(x, axis))
    return values - np.add.reduce(values, _axes(x, axis), keepdims=True) / count, np.maximum(count - correction, 0)


@var.kernel
def _(x: Array, axis: Any = None, keepdim: bool = False, correction: float = 1) -> Array:
    deviations, freedom = _deviations(x, axis, correction)
    return np.asarray(np.sum(np.abs(deviations) ** 2, _axes(x, axis), keepdims=keepdim) / freedom, x.real.dtype)


@var.lowering
def _(x: Tensor, axis: Any, keepdim: bool, correction: float) -> Tensor:
    centred = x - p.mean(x, axis, True)
    return p.sum(p.real(centred * p.conj(centred)), axis, keepdim) / p.maximum(p.count(x, axis) - correction, 0)


@var.grad.kernel
def _(x: Array, out_grad: Array, axis: Any, correction: float) -> Gradients:
    deviations, freedom = _deviations(x, axis, correction)
    return {"x": deviations * (2 / freedom) * _kept(out_grad, x, axis)}


@var.grad.composite
def _(x: Tensor, out_grad: Tensor, axis: Any, correction: float) -> Gradients:
    weighted = (x - p.mean(x, axis, True)) * _kept(out_grad, x, axis)
    return {"x": (weighted + weighted) / p.maximum(p.count(x, axis) - correction, 0)}


logsumexp = _reduction("logsumexp", real=True)


def _log_total(x: Array, axis: Any) -> tuple[Array, Array]:
    """The largest element, and the rest of the result. Apart, a large first term cannot round the second away."""
    axes = _axes(x, axis)
    peak = np.maximum.reduce(widen(x), axes, keepdims=True, initial=-math.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    rest = x - peak
    for each in axes:
        rest = np.logaddexp.reduce(rest, each, keepdims=True)
    return peak, rest


@logsumexp.kernel
def _(x: Array, axis: Any = None, keepdim: bool = False) -> Array:
    total = np.asarray(np.add(*_log_total(x, axis)), x.dtype)
    return total if keepdim else total.squeeze(_axes(x, axis))


@logsumexp.lowering
def _(x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    lowered, peak = shifted_down(x, axis)
    total = p.log(p.sum(p.exp(lowered), axis, keepdim))
    return total + p.reshape(peak, total.shape)


@logsumexp.grad.kernel
def _(x: Array, out_grad: Array, axis: Any) -> Gradients:
    peak, rest = _log_total(x, axis)
    return {"x": np.exp(x - peak - rest) * _kept(out_grad, x, axis)}


@logsumexp.grad.composite
def _(x: Tensor, out_grad: Tensor, axis: Any) -> Gradients:
    weights = p.exp(shifted_down(x, axis)[0])
    return {"x": weights * (_kept(out_grad, x, axis) / p.sum(weights, axis, True))}


squared_l2_norm = builtin("squared_l2_norm", tensors=("x",))
squared_l2_norm.check(lambda x: require_real("squared_l2_norm", x=x))
squared_l2_norm.kernel(lambda x: accumulated(lambda values: np.vdot(values, values), x))
squared_l2_norm.composite(lambda x: p.sum(x * x))
squared_l2_norm.grad.kernel(lambda x, out_grad: {"x": 2 * out_grad * x})
