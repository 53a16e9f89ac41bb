"""Formulas that are right on paper and overflow, underflow or cancel."""

import numpy as np

from benchmarks.detection.common import (
    X,
    length,
    logistic,
    norm,
    peak,
    probabilities,
    rms_norm,
    row_max,
    sigmoid,
    softmax,
    softplus,
    total,
)
from benchmarks.detection.kernel import Kernel
from optest import Float

REAL = ("float64", "float32", "float16", "bfloat16")
BELOW_THE_FLOOR = "the error is below the tolerance's floor"

silu = Kernel("silu", X, lambda x: x * logistic(x), lambda x, dy: dy * logistic(x) * (1 + x * logistic(-x)))
tanh = Kernel("tanh", X, np.tanh, lambda x, dy: dy / np.cosh(x) ** 2)
logsumexp = Kernel(
    "logsumexp", X, lambda x: peak(x) + np.log(total(np.exp(x - peak(x)))), lambda x, dy: dy * probabilities(x)
)


def silu_by_exp(x, dy):
    decay = np.exp(-x)
    return dy * (1 + x * decay / (1 + decay)) / (1 + decay)


def shifted_by_zero_at_least(x):
    shift = np.maximum(peak(x), 0)
    return shift + np.log(total(np.exp(x - shift)))


def shifted_by_overall_maximum(x):
    powers = np.exp(x - x.max(initial=-np.inf))
    return powers / total(powers)


OVERFLOW = [
    *(
        softmax.at(dtype).fault("the maximum is not subtracted", forward=lambda x: np.exp(x) / total(np.exp(x)))
        for dtype in REAL
    ),
    silu.at("float32").fault("exp(-x) overflows in the backward", backward=silu_by_exp),
    softplus.fault("the slope is exp(x) / (1 + exp(x))", backward=lambda x, dy: dy * np.exp(x) / (1 + np.exp(x))),
    sigmoid.at("float32").fault(
        "the slope is exp(-x) / (1 + exp(-x))**2", backward=lambda x, dy: dy * np.exp(-x) / (1 + np.exp(-x)) ** 2
    ),
    tanh.at("float32").fault("it is sinh / cosh", forward=lambda x: np.sinh(x) / np.cosh(x)),
    norm.at("float16").fault("the squares are float16", widens=False),
    rms_norm.at("float16").fault("the squares are float16", widens=False),
]


def sinc_slope(x):
    angle = np.pi * x
    series = angle * np.polyval([1 / 3991680, -1 / 45360, 1 / 840, -1 / 30, 1 / 3], angle**2)
    return np.pi * np.where(np.abs(angle) < 0.1, -series, (np.cos(angle) - np.sinc(x)) / angle)


def sinc_by_quotient_rule(x, dy):
    angle = np.pi * x
    return dy * np.where(x == 0, 0, np.cos(angle) / x - np.pi * np.sin(angle) / angle**2)


def close_to_maximum(x, dy):
    ties = np.isclose(x, peak(x))
    return dy * ties / total(ties)


def norm_in_half(x):
    """Scaled so that the squares cannot overflow, but not so that they cannot vanish."""
    scale = np.maximum(np.abs(x).max(-1, keepdims=True, initial=0), 1)
    return scale * np.sqrt(total(((x / scale) ** 2).astype(np.float16).astype(x.dtype)))


sinc = Kernel("sinc", X, np.sinc, lambda x, dy: dy * sinc_slope(x))
expm1 = Kernel("expm1", X, np.expm1, lambda x, dy: dy * np.exp(x))
log1p = Kernel("log1p", {"x": Float((3, 5), low=-0.5)}, np.log1p, lambda x, dy: dy / (1 + x))

UNDERFLOW = [
    *(logsumexp.at(dtype).fault("the running maximum starts at 0", forward=shifted_by_zero_at_least) for dtype in REAL),
    softmax.at("float32").fault("one maximum serves all rows", forward=shifted_by_overall_maximum),
    norm.at("float16").fault(
        "small squares vanish", backward=lambda x, dy: dy * np.where(x == 0, 0, x / norm_in_half(x))
    ),
    norm.fault("1e-12 is added to the divisor", backward=lambda x, dy: dy * x / (length(x) + 1e-12)),
    norm.at("float32").fault(
        "the divisor is at least 1e-6", backward=lambda x, dy: dy * x / np.maximum(length(x), 1e-6)
    ),
    sinc.fault("the quotient rule cancels", backward=sinc_by_quotient_rule),
    row_max.fault("ties are found with isclose", backward=close_to_maximum),
    expm1.fault("it is exp(x) - 1", forward=lambda x: np.exp(x) - 1, limit=BELOW_THE_FLOOR),
    log1p.at("float32").fault("it is log(1 + x)", forward=lambda x: np.log(1 + x), limit=BELOW_THE_FLOOR),
]
