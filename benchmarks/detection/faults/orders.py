"""Faults that leave the first gradient right."""

from dataclasses import replace

import numpy as np

from benchmarks.detection import common
from benchmarks.detection.common import X, scattered
from benchmarks.detection.kernel import Kernel


def smooth(name, function, first, second, third=None):
    """An elementwise kernel, from the derivatives of its function."""

    def double(x, dy, ddx):
        return ddx * dy * second(x), ddx * first(x)

    def triple(x, dy, ddx, for_x, for_dy):
        return (
            ddx * (for_x * dy * third(x) + for_dy * second(x)),
            for_x * ddx * second(x),
            for_x * dy * second(x) + for_dy * first(x),
        )

    return Kernel(name, X, function, lambda x, dy: dy * first(x), double, triple if third else None)


def rsqrt_family(third):
    """x / sqrt(x**2 + 1), as batch normalisation has it."""
    return smooth(
        "normalise to order 3",
        lambda x: x / np.sqrt(x * x + 1),
        lambda x: (x * x + 1) ** -1.5,
        lambda x: -3 * x * (x * x + 1) ** -2.5,
        third,
    )


def edited(rule, edit):
    return lambda *arguments: edit(*rule(*arguments))


sin = smooth("sin to order 2", np.sin, np.cos, lambda x: -np.sin(x))
identity = smooth("x**1 to order 2", lambda x: x**1, np.ones_like, np.zeros_like)
normalise = rsqrt_family(lambda x: -3 * (x * x + 1) ** -2.5 + 15 * x * x * (x * x + 1) ** -3.5)
multiply = replace(
    common.multiply,
    name="multiply to order 2",
    double=lambda x, y, dy, ddx, ddy: (dy * ddy, dy * ddx, ddx * y + ddy * x),
)
gather = replace(common.gather, name="gather to order 2", double=lambda x, index, dy, ddx: (0 * x, ddx[index]))

ORDERS = [
    sin.fault("the second derivative is negated", double=edited(sin.double, lambda x, dy: (-x, dy))),
    sin.fault("the backward is taken for a constant in x", double=edited(sin.double, lambda x, dy: (0 * x, dy))),
    sin.fault("dy gets no gradient", double=edited(sin.double, lambda x, dy: (x, 0 * dy))),
    sin.at("float32").fault("dy is left out of order 2", double=lambda x, dy, ddx: (-ddx * np.sin(x), ddx * np.cos(x))),
    identity.fault("0 * x**-1 is NaN at 0", double=lambda x, dy, ddx: (ddx * dy * 0 * x**-1, ddx.copy())),
    multiply.fault("the mixed terms are swapped", double=edited(multiply.double, lambda x, y, dy: (y, x, dy))),
    gather.fault(
        "order 2 averages over repeats",
        double=lambda x, index, dy, ddx: (0 * x, ddx[index] / scattered(x, index, 1)[index]),
    ),
    normalise.fault(
        "order 3 takes rstd for a constant", triple=rsqrt_family(lambda x: -3 * (x * x + 1) ** -2.5).triple
    ),
    normalise.fault(
        "order 3 forgets dy's gradient", triple=edited(normalise.triple, lambda x, dy, ddx: (x, 0 * dy, ddx))
    ),
]
