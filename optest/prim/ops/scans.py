"""Running totals along an axis. `axis=None` runs over the flattened input."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from optest.dtypes import widen
from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin
from optest.prim.op import Op
from optest.prim.ops.reductions import accumulated, require_real
from optest.prim.tensor import Tensor


def _scan(name: str, real: bool = False) -> Op:
    op = builtin(name, tensors=("x",))

    @op.check
    def _(x: Tensor, axis: int | None) -> None:
        if axis is not None:
            p.one_axis(axis, max(x.ndim, 1), name)
        if real:
            require_real(name, x=x)

    return op


def _steps(x: Array, axis: int | None, reverse: bool) -> Array:
    """x with the scan running forwards along its first axis."""
    steps = x.reshape(-1) if axis is None or not x.ndim else x.swapaxes(0, axis)
    return steps[::-1] if reverse else steps


def _restored(steps: Array, like: Array, axis: int | None, reverse: bool) -> Array:
    steps = steps[::-1] if reverse else steps
    return steps.reshape(like.shape) if axis is None or not like.ndim else steps.swapaxes(0, axis)


def _delayed(steps: Array, first: float) -> Array:
    return np.concatenate([np.full_like(steps[:1], first), steps[:-1]])


def _running(function: np.ufunc, x: Array, axis: int | None, exclusive: bool, reverse: bool) -> Array:
    steps = _steps(x, axis, reverse)
    totals = accumulated(function.accumulate, _delayed(steps, function.identity) if exclusive else steps)
    return _restored(totals, x if axis is not None else totals, axis, reverse)


def _lined_up(axis: int | None, *tensors: Tensor) -> tuple[Any, ...]:
    """A real axis, and the tensors flattened if it had to be made."""
    if axis is None or not tensors[0].ndim:
        return 0, *(p.reshape(x, tensors[0].size) for x in tensors)
    return axis, *tensors


cumsum = _scan("cumsum")


@cumsum.kernel
def _(x: Array, axis: int | None = None, exclusive: bool = False, reverse: bool = False) -> Array:
    return _running(np.add, x, axis, exclusive, reverse)


@cumsum.grad.kernel
def _(x: Array, out_grad: Array, axis: int | None, exclusive: bool, reverse: bool) -> Gradients:
    return {"x": _running(np.add, out_grad, axis, exclusive, not reverse).reshape(x.shape)}


@cumsum.grad.composite
def _(x: Tensor, out_grad: Tensor, axis: int | None, exclusive: bool, reverse: bool) -> Gradients:
    return {"x": p.reshape(p.cumsum(out_grad, axis, exclusive, not reverse), x.shape)}


cumprod = _scan("cumprod")


@cumprod.kernel
def _(x: Array, axis: int | None = None, exclusive: bool = False, reverse: bool = False) -> Array:
    return _running(np.multiply, x, axis, exclusive, reverse)


@cumprod.grad.kernel
def _(x: Array, out_grad: Array, axis: int | None, exclusive: bool, reverse: bool) -> Gradients:
    factors, weights = _steps(widen(x).conj(), axis, reverse), _steps(widen(out_grad), axis, reverse)
    later = _delayed(weights[::-1], 0)[::-1] if exclusive else weights.copy()
    # Horner's rule never divides, so zeros and products that underflow are exact.
    for step in range(len(factors) - 1, 0, -1):
        later[step - 1] += later[step] * factors[step]
    return {"x": _restored(np.cumprod(_delayed(factors, 1), 0) * later, x, axis, reverse)}


@cumprod.grad.composite
def _(x: Tensor, out_grad: Tensor, axis: int | None, exclusive: bool, reverse: bool) -> Gradients:
    along, factors, weights = _lined_up(axis, p.conj(x), out_grad)
    back = 1 if reverse else -1
    weights = p.shift(weights, along, back) if exclusive else weights
    later = p.recurrence(p.shift(factors, along, back), weights, along, reverse=not reverse)
    return {"x": p.reshape(p.cumprod(factors, along, True, reverse) * later, x.shape)}


logcumsumexp = _scan("logcumsumexp", real=True)


@logcumsumexp.kernel
def _(x: Array, axis: int | None = None, reverse: bool = False) -> Array:
    return _running(np.logaddexp, x, axis, False, reverse)


@logcumsumexp.grad.kernel
def _(x: Array, out_grad: Array, axis: int | None, reverse: bool) -> Gradients:
    steps, weights = _steps(widen(x), axis, reverse), _steps(widen(out_grad), axis, reverse)
    totals = np.logaddexp.accumulate(steps)

    def pulled(part: Array) -> Array:
        """The gradient for weights that are not negative, and so have logarithms."""
        terms = np.where(part > 0, np.log(part) - totals, -math.inf)
        return np.where(steps == -math.inf, 0, np.exp(steps + np.logaddexp.accumulate(terms[::-1])[::-1]))

    return {"x": _restored(pulled(weights) - pulled(-weights), x, axis, reverse)}


@logcumsumexp.grad.composite
def _(x: Tensor, out: Tensor, out_grad: Tensor, axis: int | None, reverse: bool) -> Gradients:
    along, terms, totals, weights = _lined_up(axis, x, out, out_grad)
    back = 1 if reverse else -1
    # Each total is shared between its new term and the total before it. Taking both shares from the gap between those
    # two keeps the smaller share accurate, where exp(term - total) would leave it to the rounding of a large total.
    gap = p.where(terms == -math.inf, -math.inf, terms - p.shift(totals, along, -back, -math.inf))
    lesser = p.exp(p.where(gap < 0, gap, -gap))
    new, old = p.where(gap < 0, lesser, 1) / (1 + lesser), p.where(gap < 0, 1, lesser) / (1 + lesser)
    later = p.recurrence(p.shift(old, along, back), weights, along, reverse=not reverse)
    return {"x": p.reshape(new * later, x.shape)}
