"""Faults that need a special value: an exact zero, a tie, a bound or a threshold."""

from dataclasses import replace

import numpy as np

from benchmarks.detection.common import X, length, maximum, norm, over, peak, relu, row_max, softplus, sort, total
from benchmarks.detection.faults.formulas import inf_norm
from benchmarks.detection.kernel import Kernel
from optest import Float


def product_of_others(x):
    return np.where(np.eye(x.shape[-1], dtype=bool), 1, x[:, None, :]).prod(-1)


def one_zero_at_most(x, dy):
    rest = np.where(x == 0, 1, x).prod(-1, keepdims=True)
    return dy * np.where(x == 0, rest, over(x.prod(-1, keepdims=True), x))


prod = Kernel("prod", X, lambda x: x.prod(-1, keepdims=True), lambda x, dy: dy * product_of_others(x))
absolute = Kernel("abs", X, np.abs, lambda x, dy: dy * np.sign(x))
cube = Kernel("cube", X, lambda x: x**3, lambda x, dy: 3 * dy * x * x)
safe_log = Kernel(
    "log(max(x, 0.5))", X, lambda x: np.log(np.maximum(x, 0.5)), lambda x, dy: dy * (x > 0.5) / np.maximum(x, 0.5)
)

ZEROS = [
    prod.fault("out / x is 0 / 0", backward=lambda x, dy, out: dy * out / x),
    prod.fault("a zero gets no gradient", backward=lambda x, dy, out: dy * over(out, x)),
    prod.fault("two zeros are treated like one", backward=one_zero_at_most),
    absolute.fault("the sign is x / abs(x)", backward=lambda x, dy: dy * x / np.abs(x)),
    cube.at("float32").fault("the slope is 3 * out / x", backward=lambda x, dy, out: 3 * dy * out / x),
    norm.fault("a zero row gives NaN", backward=lambda x, dy: dy * x / length(x)),
    safe_log.fault("the masked branch gives 0 * inf", backward=lambda x, dy: (x > 0.5) * (dy / x)),
    relu.fault("a zero dy leaves NaN", backward=lambda x, dy: np.sign(dy) * (dy * dy / np.abs(dy)) * (x > 0)),
]


def split_among_all_rows(x, dy):
    ties = x == peak(x)
    return dy * ties * len(x) / max(ties.sum(), 1)


def two_way_ties(x, dy):
    ties = x == peak(x)
    return dy * ties / np.minimum(total(ties), 2)


def ranked_by_counting(x, dy):
    return np.take_along_axis(dy, (x[:, None, :] < x[:, :, None]).sum(-1), -1)


def split_by_signed_value(x, dy):
    return dy * np.sign(x) * (np.abs(x) == peak(np.abs(x))) / (x[:, None, :] == x[:, :, None]).sum(-1)


def overwritten_x_counted(x, value, dy):
    ties = value == peak(value)
    return np.zeros_like(x), dy * ties / (total(ties) + (x == peak(value)))


amax_without_self = Kernel(
    "scatter amax without self",
    {"x": Float((3, 1)), "value": Float((3, 5))},
    lambda x, value: peak(value),
    lambda x, value, dy: (np.zeros_like(x), row_max.backward(value, dy)),
)

TIES = [
    row_max.fault("every tied maximum gets all of dy", backward=lambda x, dy: dy * (x == peak(x))),
    row_max.at("float16").fault("every tied maximum gets all of dy", backward=lambda x, dy: dy * (x == peak(x))),
    row_max.fault("ties are counted over all rows", backward=split_among_all_rows),
    row_max.fault("a tie is taken to be of two", backward=two_way_ties),
    inf_norm.fault("x and -x are not counted as tied", backward=split_by_signed_value),
    sort.fault("tied values get the same rank", backward=ranked_by_counting),
    maximum.fault("both of a tie get dy", backward=lambda x, y, dy: (dy * (x >= y), dy * (y >= x))),
    maximum.at("float32").fault("neither of a tie gets dy", backward=lambda x, y, dy: (dy * (x > y), dy * (y > x))),
    amax_without_self.fault("the overwritten x counts as a tie", backward=overwritten_x_counted),
]


def huber_forward(x):
    return np.where(np.abs(x) < 1, x * x / 2, np.abs(x) - 0.5)


def hardswish_backward(x, dy):
    return dy * np.where(x < -3, 0, np.where(x > 3, 1, x / 3 + 0.5))


def interpolated(x):
    """A table of squares, looked up linearly on [0, 4]."""
    cell = np.minimum(x.astype(int), 3)
    return SQUARES[cell] + (x - cell) * np.diff(SQUARES)[cell]


SQUARES = np.arange(5.0) ** 2
huber = Kernel("huber", X, huber_forward, lambda x, dy: dy * np.clip(x, -1, 1))
hardswish = Kernel("hardswish", X, lambda x: x * np.clip(x + 3, 0, 6) / 6, hardswish_backward)
relu6 = Kernel("relu6", X, lambda x: np.clip(x, 0, 6), lambda x, dy: dy * ((x > 0) & (x < 6)))
power = Kernel("x**2.5", {"x": Float((3, 5), 0, 2)}, lambda x: x**2.5, lambda x, dy: 2.5 * dy * x**1.5)
lookup = Kernel(
    "linear lookup",
    {"x": Float((3, 5), 0, 4)},
    interpolated,
    lambda x, dy: dy * np.diff(SQUARES)[np.minimum(x.astype(int), 3)],
)
roughly_referenced = replace(
    softplus, name="softplus against an inexact reference", reference=lambda x: -np.log(1 - 1 / (1 + np.exp(-x)))
)

BOUNDS = [
    huber.fault(
        "neither branch takes the threshold",
        backward=lambda x, dy: dy * (x * (np.abs(x) < 1) + np.sign(x) * (np.abs(x) > 1)),
    ),
    hardswish.fault(
        "both branches take the threshold",
        backward=lambda x, dy: dy * ((x / 3 + 0.5) * (np.abs(x) <= 3) + (x >= 3)),
    ),
    relu6.fault("the backward forgets the cap", backward=relu.backward),
    roughly_referenced.fault(
        "the linear branch past 10 has no gradient", backward=lambda x, dy: softplus.backward(x, dy) * (x < 10)
    ),
    power.fault("the slope is NaN at the lower bound", backward=lambda x, dy, out: 2.5 * dy * out / x),
    lookup.fault(
        "the upper bound reads past the table",
        backward=lambda x, dy: dy * np.append(np.diff(SQUARES), -16)[x.astype(int)],
    ),
]
