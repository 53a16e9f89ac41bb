"""Real formulas carried over to complex numbers. Gradients follow PyTorch's convention."""

import numpy as np

from benchmarks.detection.common import XY, X, over
from benchmarks.detection.kernel import Kernel


def sin_backward(x, dy):
    return dy * np.cos(x).conj()


def sin_double(x, dy, ddx):
    return -(ddx * np.sin(x)).conj() * dy, ddx * np.cos(x)


sin = Kernel("sin", X, np.sin, sin_backward, sin_double, dtype="complex128")
multiply = Kernel("multiply", XY, np.multiply, lambda x, y, dy: (dy * y.conj(), dy * x.conj()), dtype="complex64")
absolute = Kernel("abs", X, np.abs, lambda x, dy: dy * over(x, np.abs(x)), dtype="complex128")

CONJUGATES = [
    sin.fault("the slope is not conjugated", backward=lambda x, dy: dy * np.cos(x)),
    sin.fault("dy is conjugated too", backward=lambda x, dy: (dy * np.cos(x)).conj()),
    sin.fault("order 2 lacks a conjugate", double=lambda x, dy, ddx: (-ddx * np.sin(x).conj() * dy, ddx * np.cos(x))),
    multiply.fault("one of two conjugates is missing", backward=lambda x, y, dy: (dy * y.conj(), dy * x)),
    absolute.fault("the direction is conjugated", backward=lambda x, dy: dy * over(x.conj(), np.abs(x))),
    absolute.fault("zero gives NaN", backward=lambda x, dy: dy * x / np.abs(x)),
]
