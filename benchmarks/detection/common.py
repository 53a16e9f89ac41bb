"""Correct kernels and helpers that several kinds of fault share."""

import math

import numpy as np

from benchmarks.detection.kernel import Kernel
from optest import Float, Index

X = {"x": Float((3, 5))}
XY = {"x": Float((3, 5)), "y": Float((3, 5))}


def total(x):
    return x.sum(-1, keepdims=True)


def mean(x):
    return total(x) / x.shape[-1]


def peak(x):
    return x.max(-1, keepdims=True, initial=-np.inf)


def length(x):
    return np.sqrt(total(x * x))


def over(x, divisor):
    """The quotient, or 0 where the divisor is."""
    return x / np.where(divisor == 0, np.inf, divisor)


def erf(x):
    return np.array([math.erf(value) for value in x.ravel().tolist()], x.dtype).reshape(x.shape)


def logistic(x):
    return np.exp(-np.logaddexp(0, -x))


def probabilities(x):
    powers = np.exp(x - peak(x))
    return powers / total(powers)


def scattered(x, index, values):
    result = np.zeros_like(x)
    np.add.at(result, index, values)
    return result


def one_hot(x, position):
    return np.arange(x.shape[-1]) == position[..., None]


def shared_by_maxima(x, dy):
    ties = (x == peak(x)).astype(x.dtype)
    return dy * ties / total(ties)


def unsorted(order, dy):
    dx = np.empty_like(dy)
    np.put_along_axis(dx, order, dy, -1)
    return dx


def rms_norm_forward(x, weight, eps=1e-5):
    return x / np.sqrt(mean(x * x) + eps) * weight


def rms_norm_backward(x, weight, dy, eps=1e-5):
    rstd = 1 / np.sqrt(mean(x * x) + eps)
    unit, scaled = x * rstd, dy * weight
    return rstd * (scaled - unit * mean(scaled * unit)), (dy * unit).sum(0)


multiply = Kernel("multiply", XY, lambda x, y: x * y, lambda x, y, dy: (dy * y, dy * x))
sin = Kernel("sin", X, np.sin, lambda x, dy: dy * np.cos(x))
exp = Kernel("exp", X, np.exp, lambda x, dy, out: dy * out)
relu = Kernel("relu", X, lambda x: np.maximum(x, 0), lambda x, dy: dy * (x > 0))
sigmoid = Kernel("sigmoid", X, logistic, lambda x, dy: dy * logistic(x) * logistic(-x))
softplus = Kernel("softplus", X, lambda x: np.logaddexp(0, x), lambda x, dy: dy * logistic(x))
softmax = Kernel("softmax", X, probabilities, lambda x, dy, out: out * (dy - total(dy * out)))
row_sum = Kernel("sum", X, total, lambda x, dy: dy * np.ones_like(x))
row_max = Kernel("max", X, peak, shared_by_maxima)
norm = Kernel("norm", X, length, lambda x, dy: dy * over(x, length(x)))
sort = Kernel("sort", X, np.sort, lambda x, dy: unsorted(x.argsort(kind="stable"), dy))
maximum = Kernel("maximum", XY, np.maximum, lambda x, y, dy: (dy * (x >= y), dy * (x < y)))
rms_norm = Kernel("rms_norm", {**X, "weight": Float((5,))}, rms_norm_forward, rms_norm_backward)
gather = Kernel(
    "gather",
    {"x": Float((40,)), "index": Index((4,), into="x")},
    lambda x, index: x[index],
    lambda x, index, dy: scattered(x, index, dy),
)
