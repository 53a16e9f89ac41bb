"""Mistakes in a formula, which any input shows, given a cotangent that is random and signed."""

import numpy as np

from benchmarks.detection.common import X, length, multiply, rms_norm, rms_norm_backward, sin, softmax, sort, total
from benchmarks.detection.kernel import Kernel
from optest import Float

variance = Kernel(
    "variance",
    X,
    lambda x: total((x - total(x) / x.shape[-1]) ** 2) / (x.shape[-1] - 1),
    lambda x, dy: dy * 2 * (x - total(x) / x.shape[-1]) / (x.shape[-1] - 1),
)
inf_norm = Kernel(
    "inf_norm",
    X,
    lambda x: np.abs(x).max(-1, keepdims=True),
    lambda x, dy: dy * np.sign(x) * (np.arange(x.shape[-1]) == np.abs(x).argmax(-1)[:, None]),
)
overall_mean = Kernel(
    "mean", {"x": Float((30, 40))}, lambda x: x.mean(), lambda x, dy: dy * np.ones_like(x) / x.size, dtype="float32"
)


def variance_over_n(x, dy):
    return variance.backward(x, dy) * (x.shape[-1] - 1) / x.shape[-1]


def constant_rstd(x, weight, dy):
    return dy * weight / np.sqrt(length(x) ** 2 / x.shape[-1] + 1e-5), rms_norm_backward(x, weight, dy)[1]


SIGNS_AND_SCALE = [
    sin.fault("the gradient is negated", backward=lambda x, dy: -dy * np.cos(x)),
    sin.fault("abs(dy) stands for dy", backward=lambda x, dy: np.abs(dy) * np.cos(x)),
    sin.fault("dy is left out", backward=lambda x, dy: np.cos(x)),
    sin.fault("dy is clipped to [-1, 1]", backward=lambda x, dy: np.clip(dy, -1, 1) * np.cos(x)),
    overall_mean.fault("negated, at 1,200 elements", backward=lambda x, dy: -overall_mean.backward(x, dy)),
    overall_mean.fault("divided by n - 1", backward=lambda x, dy: dy * np.ones_like(x) / (x.size - 1)),
    inf_norm.fault("the forward forgets abs", forward=lambda x: x.max(-1, keepdims=True)),
    inf_norm.fault("the backward forgets the sign", backward=lambda x, dy: inf_norm.backward(np.abs(x), dy)),
    softmax.fault("the gradient is zero", backward=lambda x, dy: np.zeros_like(x)),
    softmax.fault("only the Jacobian's diagonal", backward=lambda x, dy, out: dy * out * (1 - out)),
    variance.fault("the backward divides by n, not n - 1", backward=variance_over_n),
    variance.at("bfloat16").fault("the backward divides by n, not n - 1", backward=variance_over_n),
    rms_norm.at("float16").fault("rstd is taken for a constant", backward=constant_rstd),
]

roll = Kernel("roll", X, lambda x: np.roll(x, 1, -1), lambda x, dy: np.roll(dy, -1, -1))
flip = Kernel("flip", X, lambda x: x[:, ::-1].copy(), lambda x, dy: dy[:, ::-1].copy())
cumsum = Kernel("cumsum", X, lambda x: x.cumsum(-1), lambda x, dy: dy[:, ::-1].cumsum(-1)[:, ::-1])
transpose = Kernel(
    "transpose", {"x": Float((2, 3, 4))}, lambda x: x.transpose(1, 2, 0).copy(), lambda x, dy: dy.transpose(2, 0, 1)
)

MISROUTED = [
    roll.fault("dy is rolled the same way", backward=lambda x, dy: np.roll(dy, 1, -1)),
    flip.fault("dy is not flipped back", backward=lambda x, dy: dy.copy()),
    cumsum.fault("dy is summed forwards and flipped", backward=lambda x, dy: dy.cumsum(-1)[:, ::-1]),
    transpose.fault("dy is reshaped, not transposed", backward=lambda x, dy: dy.reshape(x.shape).copy()),
    sort.fault("the permutation is not inverted", backward=lambda x, dy: np.take_along_axis(dy, x.argsort(), -1)),
    multiply.fault("the two gradients are swapped", backward=lambda x, y, dy: (dy * x, dy * y)),
]
