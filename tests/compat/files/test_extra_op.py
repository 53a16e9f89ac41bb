import numpy as np
import paddle
from op_test import OpTest


class Cube(paddle.autograd.PyLayer):
    """The gradient is right, but half of it is hidden from the next order."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, out_grad):
        (x,) = ctx.saved_tensor()
        return out_grad * 3 * x * x.detach()


class TestCube(OpTest):
    op_type = "pow"
    prim_op_type = "prim"
    python_api = public_python_api = staticmethod(paddle.pow)

    def setUp(self):
        x = np.random.uniform(0.5, 2, (3, 4))
        self.inputs, self.attrs, self.outputs = {"X": x}, {"factor": 3.0}, {"Out": x**3}

    def test_check_output(self):
        self.check_output()

    def test_check_grad(self):
        self.check_grad(["X"], "Out", check_prim_pir=True)


class TestSecondOrder(TestCube):
    python_api = staticmethod(lambda x: Cube.apply(x))


class TestSizeBakedIn(TestCube):
    python_api = staticmethod(lambda x: x**3 * (x.shape[0] / abs(x.shape[0])))
