"""Softmax and its logarithm."""

from __future__ import annotations

import math

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin
from optest.prim.op import Op
from optest.prim.ops.reductions import accumulated, require_real, shifted_down
from optest.prim.tensor import Tensor


def _along_one_axis(name: str) -> Op:
    op = builtin(name, tensors=("x",))

    @op.check
    def _(x: Tensor, axis: int) -> None:
        p.one_axis(axis, max(x.ndim, 1), name)
        require_real(name, x=x)

    return op


def _total(x: Array, axis: int) -> Array:
    return accumulated(np.add.reduce, np.asarray(x), p.all_axes(axis, x.ndim), keepdims=True)


def _below_peak(x: Array, axis: int) -> Array:
    return x - np.maximum.reduce(x, p.all_axes(axis, x.ndim), keepdims=True, initial=-math.inf)


def _log_shares(x: Tensor, axis: int) -> Tensor:
    lowered = shifted_down(x, axis)[0]
    return lowered - p.log(p.sum(p.exp(lowered), axis, True))


softmax = _along_one_axis("softmax")


@softmax.kernel
def _(x: Array, axis: int = -1) -> Array:
    weights = np.exp(_below_peak(x, axis))
    return weights / _total(weights, axis)


@softmax.composite
def _(x: Tensor, axis: int) -> Tensor:
    return p.exp(_log_shares(x, axis))


@softmax.grad.kernel
def _(out: Array, out_grad: Array, axis: int) -> Gradients:
    return {"x": out * (out_grad - _total(out * out_grad, axis))}


@softmax.grad.composite
def _(out: Tensor, out_grad: Tensor, axis: int) -> Gradients:
    weighted = out * out_grad
    return {"x": weighted - out * p.sum(weighted, axis, True)}


log_softmax = _along_one_axis("log_softmax")
log_softmax.composite(_log_shares)


@log_softmax.kernel
def _(x: Array, axis: int = -1) -> Array:
    lowered = np.asarray(_below_peak(x, axis))
    return lowered - accumulated(np.logaddexp.reduce, lowered, p.all_axes(axis, x.ndim), keepdims=True)


@log_softmax.grad.kernel
def _(out: Array, out_grad: Array, axis: int) -> Gradients:
    return {"x": out_grad - np.exp(out) * _total(out_grad, axis)}
