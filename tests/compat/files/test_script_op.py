"""Each class is wrong by its `FAULT`, and reaches `python_api` in another way."""

from functools import partial

import numpy as np
import paddle
from op_test import OpTest

FAULT = 0.125


def tilted(x):
    """The values of x, with a gradient that is too large."""
    return x + FAULT * (x - x.detach())


def top(x, k, axis):
    values, indices = paddle.topk(x, k, axis)
    return indices, None, tilted(values)


def joined(parts, axis, scale):
    return tilted(paddle.concat(parts, axis)) * scale


class TestLegacyAxis(OpTest):
    def setUp(self):
        gain = 1.0

        def wrapper(x, y):
            return paddle.add(x, tilted(y) * gain)

        self.op_type, self.python_api, self.attrs = "elementwise_add", wrapper, {"axis": 0}
        self.inputs = {"X": np.random.rand(9, 12), "Y": np.random.rand(9)}

    def test(self):
        self.check_grad(["Y"], "Out")


class TestLaterOutput(OpTest):
    def test(self):
        self.op_type, self.python_api, self.python_out_sig = "my_top", top, ["Indices", "Absent", "Out"]
        self.inputs, self.attrs = {"X": np.random.rand(6, 7)}, {"k": 2, "axis": 1}
        self.check_grad(["X"], "Out")


class TestList(OpTest):
    def test(self):
        self.op_type, self.python_api, self.attrs = "concat", partial(joined, scale=2.0), {"axis": 0}
        self.inputs = {"X": [("x0", np.random.rand(3, 5)), ("x@1", np.random.rand(4, 5))]}
        self.check_grad(["x@1"], "Out")


class TestDtypeAttribute(OpTest):
    def test(self):
        self.op_type, self.attrs = "my_cast", {"to": paddle.base.core.VarDesc.VarType.FP64}
        self.python_api = lambda x, to: paddle.cast(x, to) + FAULT
        self.inputs, self.outputs = {"X": np.float32([1, 2])}, {"Out": np.float64([1, 2])}
        self.check_output(check_pir=True)


class TestRandomMask(OpTest):
    def test(self):
        self.op_type, self.inputs = "my_dropout", {"X": np.random.rand(4, 5)}
        self.python_api = lambda x: paddle.nn.functional.dropout(tilted(x), 0.5)
        self.check_grad(["X"], "Out")
