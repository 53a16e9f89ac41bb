"""The vector p-norm. Elements are scaled before they are raised, so nothing overflows unless the norm does."""

from __future__ import annotations

import math
from numbers import Real

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, require
from optest.prim.kinds import FLOATING
from optest.prim.tensor import Tensor

p_norm = builtin("p_norm", tensors=("x",))


def _axes(x: Array | Tensor, axis: int, asvector: bool) -> tuple[int, ...]:
    return p.all_axes(None if asvector else axis, x.ndim, "p_norm")


@p_norm.check
def _(x: Tensor, porder: float, axis: int, asvector: bool) -> None:
    require(isinstance(porder, Real) and not math.isnan(porder), "p_norm", f"porder={porder!r} is not a real number")
    if x.dtype not in FLOATING:
        require(False, "p_norm", f"x has dtype {x.dtype}, not a floating one")
    _axes(x, axis, asvector)


def _extreme(magnitude: Array, porder: float, axes: tuple[int, ...]) -> Array:
    if porder > 0:
        return np.maximum.reduce(magnitude, axes, keepdims=True, initial=0)
    return np.minimum.reduce(magnitude, axes, keepdims=True, initial=np.inf)


def _scaled_powers(x: Array, porder: float, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """The magnitudes in units of the dominant one, the sum of their powers, and that unit, in double precision."""
    magnitude = np.abs(x).astype(np.float64)
    unit = _extreme(magnitude, porder, axes)
    scaled = magnitude / np.where((unit > 0) & (unit < np.inf), unit, 1)
    return scaled, np.add.reduce(scaled**porder, axes, keepdims=True), unit


@p_norm.kernel
def _(x: Array, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False) -> Array:
    axes = _axes(x, axis, asvector)
    if porder == 0:
        norm = np.add.reduce(x != 0, axes, keepdims=True)
    elif math.isinf(porder):
        norm = _extreme(np.abs(x), porder, axes)
    else:
        _, total, unit = _scaled_powers(x, porder, axes)
        norm = np.where((unit > 0) & (unit < np.inf), unit * total ** (1 / porder), unit)
    norm = np.asarray(norm, x.real.dtype)
    return norm if keepdim else norm.squeeze(axes)


@p_norm.grad.kernel
def _(x: Array, out_grad: Array, porder: float, axis: int, asvector: bool) -> Gradients:
    if porder == 0:
        return {"x": None}
    axes = _axes(x, axis, asvector)
    if math.isinf(porder):
        winners = np.abs(x) == _extreme(np.abs(x), porder, axes)
        weight = winners / np.add.reduce(winners, axes, keepdims=True)
    else:
        scaled, total, unit = _scaled_powers(x, porder, axes)
        weight = np.where((x == 0) | (unit == 0), 0, (scaled / total ** (1 / porder)) ** (porder - 1))
    return {"x": np.sign(x) * weight * out_grad.reshape(p.kept_shape(x.shape, axes))}


@p_norm.composite
def _(x: Tensor, porder: float, axis: int, keepdim: bool, asvector: bool) -> Tensor:
    axes, magnitude = _axes(x, axis, asvector), p.abs(x)
    if porder == 0:
        return p.cast(p.sum(x != 0, axes, keepdim), magnitude.dtype)
    if porder == 1:
        return p.sum(magnitude, axes, keepdim)
    if math.isinf(porder):
        # The largest of no magnitudes is 0.
        largest = p.max(magnitude, axes, keepdim)
        return p.where(largest < 0, 0, largest) if porder > 0 else p.min(magnitude, axes, keepdim)
    unit = p.stop_gradient((p.max if porder > 0 else p.min)(magnitude, axes, True))
    unit = p.where((unit > 0) & (unit < math.inf), unit, 1)
    total = p.sum((magnitude / unit) ** porder, axes, keepdim)
    return total ** (1 / porder) * p.reshape(unit, total.shape)


@p_norm.grad.composite
def _(x: Tensor, out_grad: Tensor, porder: float, axis: int, asvector: bool) -> Gradients:
    if porder == 0:
        return {"x": None}
    axes = _axes(x, axis, asvector)
    if len(axes) == 1:
        slopes = _slopes(x, porder, axes[0])
    else:
        slopes = p.reshape(_slopes(p.reshape(x, x.size), porder, 0), x.shape)
    return {"x": slopes * p.reshape(out_grad, p.kept_shape(x.shape, axes))}


def _slopes(x: Tensor, porder: float, axis: int) -> Tensor:
    """The norm's derivatives, written so that their own derivatives neither cancel, overflow, nor break at zeros."""
    if porder == 1:
        return p.sign(x)
    magnitude = p.abs(x)
    extreme = (p.max if porder > 0 else p.min)(magnitude, axis, True)
    winners, vanishes = magnitude == extreme, extreme == 0
    if math.isinf(porder):
        return p.where(winners, p.sign(x), 0) / p.maximum(p.sum(winners, axis, True), 1)
    # The slopes depend only on ratios to one dominant element. Its own ratio is the constant 1, so where it is
    # nearly all of the norm, its curvature is not the difference of two nearly equal terms.
    dominant = winners & (p.cumsum(winners, axis) == 1)
    unit = p.where(vanishes, 1, p.sum(p.where(dominant, magnitude, 0), axis, True))
    ratio = p.where(dominant, p.sign(x), x / unit)
    # Masking before a power as well as after it keeps an infinite slope out of every higher derivative.
    flat = (x == 0) | vanishes
    base = p.where(flat, 1, p.abs(ratio))

    def raised(exponent: float) -> Tensor:
        if porder > 2:
            return p.where(flat, 0, base**exponent)
        # Lower powers of a tiny ratio overflow. `change` equals 1, and its derivatives divide by x step by step.
        change = _over_itself(p.where(flat, 1, magnitude)) ** exponent * _over_itself(unit) ** -exponent
        return p.where(flat, 0, p.stop_gradient(base) ** exponent * p.where(dominant, 1, change))

    # A polynomial keeps its slope at an exact zero, which sign(x)·|x| would lose.
    polynomial = porder == 2 or (porder > 0 and porder % 2 == 0 and x.dtype.kind != "c")
    powered = ratio ** (porder - 1) if polynomial else p.sign(x) * raised(porder - 1)
    total = p.sum(raised(porder) if porder < 1 else p.real(powered * ratio.conj()), axis, True)
    return powered * p.where(vanishes, 0, p.where(vanishes, 1, total) ** (1 / porder - 1))


def _over_itself(x: Tensor) -> Tensor:
    return x / p.stop_gradient(x)
