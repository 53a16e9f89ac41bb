"""Each op is inexact in a way that one of the four numbers allows for."""

import numpy as np

from optest import Float, OpTest, Tolerance


class Doubling(OpTest, abstract=True):
    inputs = {"x": Float((8,), low=-1.0, high=1.0)}
    dtypes = ("float64",)
    grad_order = 0

    def reference(self, x):
        return x + x


class TestRtol(Doubling):
    op_type = "relative_error"
    python_api = {"numpy": lambda x: x * 2.000002}
    inputs = {"x": np.array([1e-3, 0.1, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 1e4])}
    tolerance = Tolerance(rtol=2e-6, reason="the factor has six decimals")


class TestScale(Doubling):
    op_type = "shared_error"
    python_api = {"numpy": lambda x: 2 * x + 1e-7 * np.abs(x).max(initial=0)}
    tolerance = [
        Tolerance(scale=1e-7, dtype="float64", backend="numpy", route="kernel", order=[0], reason="one shared exponent")
    ]


class TestFloor(Doubling):
    """Only inputs near zero show the error."""

    op_type = "absolute_error"
    python_api = {"numpy": lambda x: 2 * x + 2e-12}
    tolerance = Tolerance(floor=1e-11, op="absolute_error", reason="the result is a difference of ordinary terms")


class TestConditioning(Doubling):
    op_type = "argument_error"
    python_api = {"numpy": lambda x: np.sin(x * (1 + 2.0**-42))}
    inputs = {"x": Float((8,), low=1e6, high=2e6)}
    tolerance = Tolerance(conditioning=8192, reason="the argument loses ten bits")

    def reference(self, x):
        return np.sin(x)


class TestProjectTolerance(Doubling):
    """Its override is in pyproject.toml."""

    op_type = "coarse_double"
    python_api = {"numpy": lambda x: x * 2.0002}
