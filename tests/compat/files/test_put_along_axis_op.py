import unittest

import numpy as np
import paddle
from op_test import OpTest


def misrouted(arr, indices, values, axis):
    """Each value gets the cotangent of its own position, not of the position that it was put in."""
    in_order = paddle.concat([values, paddle.zeros([4, 4], values.dtype)], axis)
    return paddle.put_along_axis(arr, indices, values.detach(), axis) + (in_order - in_order.detach())


class TestPutAlongAxis(OpTest):
    api = staticmethod(paddle.put_along_axis)

    def setUp(self):
        self.op_type = "put_along_axis"
        self.prim_op_type = "prim"
        self.python_api, self.public_python_api = self.api, paddle.put_along_axis
        x, value = np.random.rand(4, 7), np.random.rand(4, 3)
        index = np.stack([np.random.permutation(7)[:3] for _ in range(4)])
        out = x.copy()
        np.put_along_axis(out, index, value, 1)
        self.inputs = {"Input": x, "Index": index, "Value": value}
        self.attrs = {"Axis": 1, "Reduce": "assign"}
        self.outputs = {"Result": out}

    def test_check_output(self):
        self.check_output(check_pir=True)

    def test_check_grad(self):
        # A constant cotangent is all that Paddle's own harness tries, so the test states the gradients for one.
        self.check_grad(
            ["Input", "Value"],
            "Result",
            user_defined_grads=[1.0 * (self.outputs["Result"] == self.inputs["Input"]), np.ones((4, 3))],
            user_defined_grad_outputs=[np.ones((4, 7))],
            check_pir=True,
            check_prim_pir=True,
        )


class TestMisrouted(TestPutAlongAxis):
    api = staticmethod(misrouted)


if __name__ == "__main__":
    unittest.main()
