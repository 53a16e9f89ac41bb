"""Errors that are small: in absolute terms, in their share of the elements, or in relative terms."""

import math

import numpy as np

from benchmarks.detection.common import XY, X, erf, rms_norm, rms_norm_backward, row_max, sigmoid, total
from benchmarks.detection.faults.formulas import variance
from benchmarks.detection.kernel import Kernel
from optest import Float

faint = Kernel("1e-6 * sin", X, lambda x: 1e-6 * np.sin(x), lambda x, dy: 1e-6 * dy * np.cos(x))
penalised = Kernel("x + 1e-6 * y**2", XY, lambda x, y: x + 1e-6 * y * y, lambda x, y, dy: (dy.copy(), 2e-6 * dy * y))

SMALL_GRADIENTS = [
    faint.fault("the gradient is zero", backward=lambda x, dy: np.zeros_like(x)),
    faint.at("float32").fault("the gradient is negated", backward=lambda x, dy: -faint.backward(x, dy)),
    penalised.fault("the factor 2 is missing", backward=lambda x, y, dy: (dy.copy(), 1e-6 * dy * y)),
    penalised.at("float32").fault("the factor 2 is missing", backward=lambda x, y, dy: (dy.copy(), 1e-6 * dy * y)),
    sigmoid.fault("the tails past 15 get none", backward=lambda x, dy: sigmoid.backward(x, dy) * (np.abs(x) < 15)),
]

squares = Kernel("sum of squares", {"x": Float((2000,), low=0.5)}, lambda x: x @ x, lambda x, dy: 2 * dy * x)


def one_scaled(share, factor):
    def backward(x, dy):
        dx = squares.backward(x, dy)
        dx[int(share * (x.size - 1)) :][:1] *= factor
        return dx

    return backward


ONE_ELEMENT = [
    squares.fault("the last element is never written", backward=one_scaled(1, 0)),
    squares.fault("one element is off by 1e-2", backward=one_scaled(0.3, 1 + 1e-2)),
    squares.fault("one element is off by 1e-5", backward=one_scaled(0.7, 1 + 1e-5)),
    squares.fault("one element is NaN", backward=one_scaled(0.6, np.nan)),
    squares.at("float32").fault("one element is off by 1e-3", backward=one_scaled(0.4, 1 + 1e-3)),
    squares.at("bfloat16").fault("one element is added twice", backward=one_scaled(0.5, 2)),
]


def single(value):
    """What a C `float` keeps of a number."""
    return float(np.float32(value))


def elu_forward(x, alpha=0.1):
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def elu_backward(x, dy, alpha=0.1):
    return dy * np.where(x > 0, 1, alpha * np.exp(np.minimum(x, 0)))


def gelu_backward(x, dy, density=(2 * math.pi) ** -0.5):
    return dy * ((1 + erf(x * 0.5**0.5)) / 2 + x * density * np.exp(-x * x / 2))


def tanh_gelu_backward(x, dy):
    inner = np.tanh(0.7978845608028654 * (x + 0.044715 * x**3))
    return dy * (1 + inner + x * (1 - inner**2) * 0.7978845608028654 * (1 + 0.134145 * x * x)) / 2


def running_total(x):
    return x.cumsum(-1, dtype=x.dtype)[:, -1:] if x.size else total(x)


def variance_in_one_pass(x):
    return (total(x * x) - total(x) ** 2 / x.shape[-1]) / (x.shape[-1] - 1)


elu = Kernel("elu", X, elu_forward, elu_backward)
gelu = Kernel("gelu", X, lambda x: x * (1 + erf(x * 0.5**0.5)) / 2, gelu_backward)
long_sum = Kernel("long sum", {"x": Float((1, 600), 0, 1)}, total, lambda x, dy: dy * np.ones_like(x))

LOST_PRECISION = [
    elu.fault(
        "alpha passes through float32",
        forward=lambda x: elu_forward(x, single(0.1)),
        backward=lambda x, dy: elu_backward(x, dy, single(0.1)),
    ),
    elu.fault("x is saved in float32", backward=lambda x, dy: elu_backward(x.astype("f4").astype(x.dtype), dy)),
    rms_norm.fault(
        "eps passes through float32", backward=lambda x, weight, dy: rms_norm_backward(x, weight, dy, single(1e-5))
    ),
    rms_norm.at("float32").fault(
        "the backward has another eps", backward=lambda x, weight, dy: rms_norm_backward(x, weight, dy, 1e-6)
    ),
    gelu.fault("a constant has seven digits", backward=lambda x, dy: gelu_backward(x, dy, 0.3989423)),
    gelu.at("float32").fault("the backward is of the tanh approximation", backward=tanh_gelu_backward),
    long_sum.at("bfloat16").fault("the accumulator is bfloat16", forward=running_total, widens=False),
    variance.at("float32").fault("it is a difference of means", forward=variance_in_one_pass),
    row_max.fault(
        "the largest is found in float32",
        forward=lambda x: np.take_along_axis(x, x.astype("f4").argmax(-1)[:, None], -1),
    ),
]
