"""Wrong ops. known_faults.toml holds the fault of one, and faults/ that of the other."""

import numpy as np

from optest import Float, OpTest, prim

square = prim.Op("bad_square")
square.kernel(lambda x: x * x)
square.grad.kernel(lambda x, out_grad: {"x": 3 * x * out_grad})


class Squaring(OpTest, abstract=True):
    inputs = {"x": Float((3,), low=0.5, high=2.0)}
    dtypes = ("float64",)

    def reference(self, x):
        return np.power(x, 2)


class TestWrongGradient(Squaring):
    op_type = "bad_square"
    python_api = {"numpy": square}


class TestWrongDtype(Squaring):
    op_type = "narrow_square"
    python_api = {"numpy": lambda x: (x * x).astype(np.float32)}
    grad_order = 0
