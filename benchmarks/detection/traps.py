"""Correct code that is easy to fail: low precision, kinks, cancellation, unusual choices and naive references."""

from dataclasses import replace

import numpy as np

from benchmarks.detection.common import (
    X,
    length,
    maximum,
    mean,
    norm,
    one_hot,
    over,
    relu,
    row_max,
    sigmoid,
    sin,
    softmax,
    softplus,
    sort,
    total,
    unsorted,
)
from benchmarks.detection.faults.magnitudes import logsumexp, tanh
from benchmarks.detection.faults.precision import running_total
from benchmarks.detection.faults.values import roughly_referenced
from benchmarks.detection.kernel import Kernel
from optest import Float


def standardised(x):
    centred = x - mean(x)
    rstd = 1 / np.sqrt(mean(centred * centred) + 1e-5)
    return centred * rstd, rstd


def layer_norm_backward(x, weight, dy):
    """The mean and rstd are saved in the dtype under test, as PyTorch does on the CPU."""
    wide, scaled = x.astype(np.promote_types(x.dtype, "f4")), dy.astype(np.promote_types(x.dtype, "f4")) * weight
    rstd = standardised(wide)[1].astype(x.dtype)
    unit = (wide - mean(wide).astype(x.dtype)) * rstd
    return rstd * (scaled - mean(scaled) - unit * mean(scaled * unit)), (dy * unit).sum(0)


layer_norm = Kernel(
    "layer_norm",
    {"x": Float((24, 8)), "weight": Float((8,))},
    lambda x, weight: standardised(x.astype(np.promote_types(x.dtype, "f4")))[0] * weight,
    layer_norm_backward,
    dtype="float16",
    widens=False,
)

LOW_PRECISION = [
    *(sin.at(dtype) for dtype in ("float32", "float16", "bfloat16")),
    layer_norm,
    replace(
        sigmoid, name="sigmoid from its output", backward=lambda x, dy, out: dy * out * (1 - out), dtype="bfloat16"
    ),
    replace(tanh, name="tanh from its output", backward=lambda x, dy, out: dy * (1 - out * out), dtype="float32"),
    replace(softmax, name="softmax in half arithmetic", dtype="float16", widens=False),
    Kernel(
        "sum from left to right",
        {"x": Float((1, 600))},
        running_total,
        lambda x, dy: dy * np.ones_like(x),
        reference=total,
        dtype="float32",
    ),
]

KINKS = [
    replace(relu, name="relu at 0", inputs={"x": np.array([-1.0, 0.0, 2.0])}),
    replace(row_max, name="max at a three-way tie", inputs={"x": np.array([[2.0, 2.0, -1.0, 2.0]])}),
    replace(sort, name="sort with a gap of 1e-7", inputs={"x": np.array([[1.0 + 1e-7, -2.0, 1.0, 3.0]])}),
    replace(relu, name="relu with slope 1 at 0", backward=lambda x, dy: dy * (x >= 0), dtype="float32"),
    replace(
        row_max, name="max to the last of a tie", backward=lambda x, dy: dy * one_hot(x, x[:, ::-1].argmax(-1))[:, ::-1]
    ),
    replace(
        maximum,
        name="maximum that halves a tie",
        backward=lambda x, y, dy: (dy * (1 + np.sign(x - y)) / 2, dy * (1 + np.sign(y - x)) / 2),
    ),
    replace(
        sort,
        name="sort that reverses ties",
        backward=lambda x, dy: unsorted((-x).argsort(kind="stable")[:, ::-1], dy),
    ),
    replace(
        norm,
        name="norm with a unit subgradient at 0",
        backward=lambda x, dy: dy * np.where(length(x) == 0, np.arange(x.shape[-1]) == 0, over(x, length(x))),
    ),
    Kernel("fractional part", X, lambda x: x - np.floor(x), lambda x, dy: dy.copy()),
    Kernel("sqrt from 0", {"x": Float((3, 5), low=0)}, np.sqrt, lambda x, dy, out: dy / (2 * out)),
]

CANCELLATION = [
    Kernel("x + 1e12", X, lambda x: x + 1e12, lambda x, dy: dy.copy()),
    Kernel("sin(1000 x)", X, lambda x: np.sin(1000 * x), lambda x, dy: 1000 * dy * np.cos(1000 * x)),
    Kernel("reciprocal", X, lambda x: 1 / x, lambda x, dy, out: -dy * out * out),
    Kernel("1 - cos", X, lambda x: 1 - np.cos(x), lambda x, dy: dy * np.sin(x), dtype="float32"),
]

NAIVE_REFERENCES = [
    replace(softplus, name="softplus against log(1 + exp)", reference=lambda x: np.log(1 + np.exp(x))),
    replace(logsumexp, name="logsumexp against log(sum(exp))", reference=lambda x: np.log(total(np.exp(x)))),
    replace(softmax, name="softmax against exp / sum(exp)", reference=lambda x: np.exp(x) / total(np.exp(x))),
    Kernel(
        "log_softmax against log(softmax)",
        X,
        lambda x: x - logsumexp.forward(x),
        lambda x, dy: dy - softmax.forward(x) * total(dy),
        reference=lambda x: np.log(softmax.forward(x)),
    ),
    roughly_referenced,
    Kernel(
        "variance against a difference of means",
        X,
        lambda x: mean((x - mean(x)) ** 2),
        lambda x, dy: 2 * dy * (x - mean(x)) / x.shape[-1],
        reference=lambda x: mean(x * x) - mean(x) ** 2,
    ),
]

TRAPS = {
    "low precision": LOW_PRECISION,
    "kinks and subgradients": KINKS,
    "cancellation and steep slopes": CANCELLATION,
    "naive references": NAIVE_REFERENCES,
}
