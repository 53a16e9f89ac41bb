"""abs and angle, the two unary ops that are not holomorphic. Every derivative at 0 is taken to be 0."""

from __future__ import annotations

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin
from optest.prim.tensor import Tensor


def _over_radius(value: Tensor, x: Tensor) -> Tensor:
    return value / p.where(x == 0, 1, p.abs(x))


def _components(value: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The parts of a complex value along x and across it."""
    turned = value * p.conj(p.sign(x))
    return p.real(turned), p.imag(turned)


abs = builtin("abs", tensors=("x",))
abs.kernel(np.abs)


@abs.grad.kernel
def _(x: Array, out: Array, out_grad: Array) -> Gradients:
    return {"x": np.where(x == 0, 0, out_grad * (x / out if x.dtype.kind == "c" else np.copysign(1, x)))}


@abs.grad.composite
def _(x: Tensor, out_grad: Tensor) -> Gradients:
    return {"x": out_grad * p.sign(x)}


@abs.grad.grad.composite
def _(x: Tensor, out_grad: Tensor, x_grad_grad: Tensor) -> Gradients:
    if x.dtype.kind != "c":
        return {"x": None, "out_grad": x_grad_grad * p.sign(x)}
    along, across = _components(x_grad_grad, x)
    return {"x": 1j * p.sign(x) * _over_radius(out_grad * across, x), "out_grad": along}


@abs.grad.grad.grad.composite
def _(
    x: Tensor, out_grad: Tensor, x_grad_grad: Tensor, x_double_grad_grad: Tensor, out_grad_double_grad_grad: Tensor
) -> Gradients:
    unit, weight = p.sign(x), out_grad_double_grad_grad
    if x.dtype.kind != "c":
        return {"x": None, "out_grad": None, "x_grad_grad": weight * unit}
    along, across = _components(x_grad_grad, x)
    outer_along, outer_across = (_over_radius(part, x) for part in _components(x_double_grad_grad, x))
    by_radius = -out_grad * outer_across * across
    by_angle = weight * across - out_grad * (outer_along * across + outer_across * along)
    return {
        "x": unit * _over_radius(by_radius + 1j * by_angle, x),
        "out_grad": outer_across * across,
        "x_grad_grad": unit * (weight + 1j * out_grad * outer_across),
    }


angle = builtin("angle", tensors=("x",))
angle.kernel(lambda x: np.angle(x))
angle.lowering(lambda x: p.atan2(p.imag(x), p.real(x)))


@angle.grad.kernel
def _(x: Array, out_grad: Array) -> Gradients:
    return {"x": np.where(x == 0, 0, 1j * out_grad / x.conj()) if x.dtype.kind == "c" else None}


@angle.grad.composite
def _(x: Tensor, out_grad: Tensor) -> Gradients:
    return {"x": 1j * p.sign(x) * _over_radius(out_grad, x) if x.dtype.kind == "c" else None}
