"""S-shaped activations and the gates made of them. All keep their relative accuracy where they saturate."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, check_choice, require, unary
from optest.prim.ops._pointwise import check_real, check_real_pair, each, real_unary, unified
from optest.prim.tensor import Tensor


def _inverse(x: Any) -> Array:
    # The inverse of a complex infinity is NaN in numpy.
    return np.where(np.isinf(x), 0, 1 / x)


def _logistic_kernel(x: Array) -> Array:
    return _inverse(1 + np.exp(-x))


def _bell_kernel(x: Array) -> Array:
    return _inverse(np.cosh(x / 2)) ** 2 / 4


def _decay(x: Tensor) -> Tensor:
    # Not abs, whose slope of 0 at 0 would spoil the next derivative.
    return p.exp(p.where(p.real(x) < 0, x, -x))


def _logistic(x: Tensor) -> Tensor:
    return p.where(p.real(x) < 0, _decay(x), 1) / (1 + _decay(x))


def _bell(x: Tensor) -> Tensor:
    """The slope of the logistic function."""
    return _decay(x) / (1 + _decay(x)) ** 2


unary("sigmoid", _logistic_kernel, _bell_kernel, _bell).lowering(_logistic)


def _tanh_slope(x: Tensor) -> Tensor:
    return 4 * _bell(2 * x)


tanh = unary(
    "tanh",
    np.tanh,
    lambda x: _inverse(np.cosh(x)) ** 2,
    _tanh_slope,
    curvature=lambda x, out: -2 * out * _tanh_slope(x),
)


@tanh.grad.grad.grad.composite
def _(
    x: Tensor,
    out: Tensor,
    out_grad: Tensor,
    x_grad_grad: Tensor,
    x_double_grad_grad: Tensor,
    out_grad_double_grad_grad: Tensor,
) -> Gradients:
    first = _tanh_slope(x)
    second, third = -2 * out * first, first * (4 - 6 * first)
    weight = p.conj(x_double_grad_grad) * out_grad
    return {
        "x": weight * p.conj(x_grad_grad * third) + out_grad_double_grad_grad * p.conj(x_grad_grad * second),
        "out_grad": x_double_grad_grad * x_grad_grad * second,
        "x_grad_grad": weight * p.conj(second) + out_grad_double_grad_grad * p.conj(first),
    }


def _silu_kernel(x: Array) -> Array:
    return x * _logistic_kernel(x)


def _silu_slope_kernel(x: Array) -> Array:
    return _logistic_kernel(x) * (1 + x * _logistic_kernel(-x))


def _silu(x: Tensor) -> Tensor:
    return x * _logistic(x)


def _silu_slope(x: Tensor) -> Tensor:
    return _logistic(x) + x * _bell(x)


unary("swish", _silu_kernel, _silu_slope_kernel, _silu_slope, _silu)
unary("silu", _silu_kernel, _silu_slope_kernel, _silu_slope, _silu, lambda x: _bell(x) * (2 - x * p.tanh(x / 2)))

real_unary(
    unary(
        "softsign",
        lambda x: x / (1 + np.abs(x)),
        lambda x: np.reciprocal(1 + np.abs(x)) ** 2,
        lambda x: (1 + p.abs(x)) ** -2,
        lambda x: x / p.where(x < 0, 1 - x, 1 + x),
    )
)


# The approximate gelu is x · logistic(_LINEAR · x + _CUBIC · x³).
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR
# Beyond this both forms of the gate are exactly 0 or 1 in float64, and x³ is kept from overflowing.
_SATURATED = 40


def _gelu_gate_kernel(x: Array, approximate: bool) -> tuple[Array, Array]:
    """What x is multiplied by, and its slope."""
    x = np.clip(x, -_SATURATED, _SATURATED)
    if approximate:
        inner = _LINEAR * x + _CUBIC * x**3
        return _logistic_kernel(inner), _bell_kernel(inner) * (_LINEAR + 3 * _CUBIC * x**2)
    tail = each(math.erfc, np.abs(x) * math.sqrt(0.5)) / 2
    return np.where(x < 0, tail, 1 - tail), np.exp(-(x**2) / 2) / math.sqrt(math.tau)


def _gelu_gate(x: Tensor, approximate: bool) -> tuple[Tensor, Tensor]:
    x = p.where(p.abs(x) > _SATURATED, _SATURATED * p.sign(x), x)
    if approximate:
        inner = x * (_LINEAR + _CUBIC * x * x)
        return _logistic(inner), _bell(inner) * (_LINEAR + 3 * _CUBIC * x * x)
    return 0.5 * p.erfc(x / -math.sqrt(2)), p.exp(-0.5 * x * x - 0.5 * math.log(math.tau))


def _gated_slope(x: Any, gate: Any, slope: Any) -> Any:
    return gate + x * slope


gelu = unary(
    "gelu",
    lambda x, approximate=False: x * _gelu_gate_kernel(x, approximate)[0],
    lambda x, approximate: _gated_slope(x, *_gelu_gate_kernel(x, approximate)),
    lambda x, approximate: _gated_slope(x, *_gelu_gate(x, approximate)),
    lambda x, approximate: x * _gelu_gate(x, approximate)[0],
)


@gelu.check
def _(x: Tensor, approximate: bool) -> None:
    check_real("gelu", x=x)
    check_choice("gelu", "approximate", approximate, (False, True))


swiglu = builtin("swiglu", tensors=("x", "y"))


@swiglu.check
def _(x: Tensor, y: Tensor | None) -> None:
    if y is not None:
        check_real_pair("swiglu", x, y)
    else:
        check_real("swiglu", x=x)
        even = x.ndim > 0 and x.shape[-1] % 2 == 0
        require(even, "swiglu", f"x has shape {x.shape}; without y, it needs a last axis of even size to split")


@swiglu.kernel
def _(x: Array, y: Array | None = None) -> Array:
    gate, value = np.split(x, 2, -1) if y is None else unified(x, y)
    return _silu_kernel(gate) * value


@swiglu.grad.kernel
def _(x: Array, y: Array | None, out_grad: Array) -> Gradients:
    gate, value = np.split(x, 2, -1) if y is None else (x, y)
    parts = out_grad * value * _silu_slope_kernel(gate), out_grad * _silu_kernel(gate)
    return {"x": np.concatenate(parts, -1)} if y is None else {"x": parts[0], "y": parts[1]}


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    half = x.shape[-1] // 2
    return x[..., :half], x[..., half:]


@swiglu.composite
def _(x: Tensor, y: Tensor | None) -> Tensor:
    gate, value = _halves(x) if y is None else (x, y)
    return _silu(gate) * value


@swiglu.grad.composite
def _(x: Tensor, y: Tensor | None, out_grad: Tensor) -> Gradients:
    gate, value = _halves(x) if y is None else (x, y)
    parts = [out_grad * value * _silu_slope(gate), out_grad * _silu(gate)]
    return {"x": p.concat(parts, -1)} if y is None else {"x": parts[0], "y": parts[1]}
