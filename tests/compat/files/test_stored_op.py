"""Stored outputs and gradients: each class whose name starts with TestWrong has a fault."""

import numpy as np
import paddle
from op_test import OpTest, convert_float_to_uint16


def with_backward(forward, backward):
    class Layer(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, out_grad):
            return backward(ctx.saved_tensor()[0], out_grad)

    return staticmethod(lambda x: Layer.apply(x))


class Unary(OpTest):
    __test__ = False
    op_type = "sin"
    python_api = staticmethod(paddle.sin)
    options = {}

    def __init_subclass__(cls):
        cls.__test__ = True

    def setUp(self):
        self.x = np.random.uniform(0.1, 1, (4, 5))
        self.inputs, self.outputs = ({name: array} for name, array in zip(("X", "Out"), self.arrays(), strict=True))

    def arrays(self):
        return self.x, np.sin(self.x)


class Output(Unary):
    def test(self):
        self.check_output(**self.options)


class Gradient(Unary):
    def test(self):
        self.check_grad(["X"], "Out", **self.options)


class TestWrongBySevenDigits(Output):
    python_api = staticmethod(lambda x: paddle.sin(x) + x / 5e6)


class TestStoredWithEpsilon(Output):
    def arrays(self):
        return self.x, np.sin(self.x) / (1 + 1e-8)


class TestWrongInFloat64DespiteTolerance(Output):
    python_api = staticmethod(lambda x: paddle.sin(x) + 1e-4)
    options = {"atol": 1e-3}


class TestWrongInSubtest(Unary):
    def test(self):
        for api in (paddle.cos, paddle.sin):
            with self.subTest(api=api.__name__):
                self.python_api = api
                self.check_output()


class TestExpectedError(Unary):
    python_api = staticmethod(lambda x: paddle.matmul(x, x))

    def test(self):
        self.assertRaises(ValueError, self.check_output)


class TestOneTriangle(Unary):
    op_type = "eigvalsh"
    python_api = staticmethod(paddle.linalg.eigvalsh)
    attrs = {"UPLO": "U", "is_test": False}

    def test(self):
        self.inputs, self.outputs = {"X": self.x[:, :4]}, {"Eigenvalues": np.linalg.eigvalsh(self.x[:, :4], "U")}
        self.check_output()
        self.check_grad(["X"], "Eigenvalues")


class TestOptimizer(Unary):
    op_type = "sgd"

    @staticmethod
    def python_api(param, learning_rate, grad):
        paddle._C_ops.sgd_(param, learning_rate, grad, None, False)

    def test(self):
        self.inputs = {"Param": self.x, "Grad": self.x**2, "LearningRate": np.array([0.5])}
        self.outputs = {"ParamOut": self.x - self.x**2 / 2}
        self.check_output(check_pir=True)


class TestAttributeOutOfPlace(Output):
    op_type = "cumsum"
    python_api = staticmethod(lambda x, axis, reverse=False: paddle._C_ops.cumsum(x, axis, False, False, reverse))
    attrs = {"axis": 0, "reverse": True}

    def arrays(self):
        return self.x, self.x[::-1].cumsum(0)[::-1]


class TestWrongThoughTiny(Output):
    python_api = staticmethod(lambda x: paddle.sin(x) * 2)

    def arrays(self):
        return np.float32(self.x / 1e7), np.float32(self.x / 1e7)


class TestWrongShape(Output):
    python_api = staticmethod(lambda x: paddle.sin(x).unsqueeze(0))


class TestWrongDtype(Output):
    python_api = staticmethod(lambda x: paddle.sin(x).astype("float32"))


class TestWrongByRaising(Output):
    python_api = staticmethod(lambda x: paddle.matmul(x, x))


class TestWrongInStaticMode(Output):
    python_api = staticmethod(lambda x: paddle.sin(x) if paddle.in_dynamic_mode() else paddle.cos(x))
    options = {"check_pir": True}


class TestWrongByOverwriting(Output):
    python_api = staticmethod(lambda x: (paddle.sin(x), x.zero_())[0])


class TestInPlace(Output):
    python_api = staticmethod(lambda x: x.sin_())


class TestStoredInFloat32(Output):
    def arrays(self):
        return self.x, np.sin(np.float32(self.x)).astype(np.float64)


class TestStoredRoughly(Output):
    options = {"atol": 1e-3}

    def arrays(self):
        return np.float32(self.x), np.sin(self.x).round(3)


class TestWrongBeyondItsTolerance(TestStoredRoughly):
    python_api = staticmethod(lambda x: paddle.sin(x) + 0.01)


class TestWrongInFloat32Only(TestStoredRoughly):
    python_api = staticmethod(lambda x: paddle.sin(x) + 2e-4 * (x.dtype == paddle.float32))


class TestStoredBeforeTruncation(Output):
    """Truncating 20x moves its sine by far more than the tolerance of bfloat16."""

    python_api = staticmethod(lambda x: paddle.sin(x.astype("float32")).astype(x.dtype))

    def arrays(self):
        return convert_float_to_uint16(20 * self.x), convert_float_to_uint16(np.sin(20 * self.x))


class TestWrongInBfloat16(TestStoredBeforeTruncation):
    python_api = staticmethod(lambda x: paddle.cos(x.astype("float32")).astype(x.dtype))


class TestFloat32Attribute(Output):
    op_type = "stanh"
    python_api = staticmethod(paddle.stanh)
    attrs = {"scale_a": 0.3, "scale_b": 1.7}

    def arrays(self):
        return self.x, 1.7 * np.tanh(0.3 * self.x)


class TestWrongGradient(Gradient):
    python_api = with_backward(paddle.sin, lambda x, out_grad: out_grad * (paddle.cos(x) + x / 1e8))
    options = {"max_relative_error": 0.5}


def single_sine(x):
    return paddle.to_tensor(np.sin(x.numpy().astype("float32")).astype(x.numpy().dtype))


class TestWrongBySinglePrecisionInside(Output):
    python_api = staticmethod(lambda x: single_sine(20 * x) * (x > 0.2).astype(x.dtype))

    def arrays(self):
        return self.x, np.sin(20 * self.x) * (self.x > 0.2)


class TestIntegersStoredRoughly(Output):
    python_api = staticmethod(lambda x: x + 1)
    options = {"atol": 1}

    def arrays(self):
        return np.arange(5), np.arange(5)


class TestWrongIntegers(TestIntegersStoredRoughly):
    python_api = staticmethod(lambda x: x + 2)


class TestWrongInEagerModeOnly(Gradient):
    python_api = staticmethod(lambda x: paddle.matmul(x, x) if paddle.in_dynamic_mode() else paddle.sin(x))
    options = {"check_pir": True}


class TestCastInside(Gradient):
    python_api = staticmethod(lambda x: paddle.sin(x.astype("float32")).astype(x.dtype))


class TestSinglePrecisionInside(Gradient):
    python_api = with_backward(single_sine, lambda x, g: g * x.cos())


class TestWrongWithSinglePrecisionInside(Gradient):
    python_api = with_backward(single_sine, lambda x, g: g * x.sin())


class TestBrokenInFloat64(Gradient):
    python_api = with_backward(lambda x: x.sin() if x.dtype == paddle.float32 else x + 7, lambda x, g: g * x.cos())

    def arrays(self):
        return np.float32(self.x), np.float32(np.sin(self.x))


class TestWrongBesideBrokenFloat64(TestBrokenInFloat64):
    python_api = with_backward(lambda x: x.sin() if x.dtype == paddle.float32 else x + 7, lambda x, g: g * 1)


class TestUserGradient(Unary):
    def test(self):
        self.check_grad(["X"], "Out", user_defined_grads=[np.cos(self.x) / self.x.size])


class TestWrongBehindUserGradient(TestUserGradient):
    python_api = with_backward(paddle.sin, lambda x, out_grad: out_grad.abs() * paddle.cos(x))


class TestWrongUserGradient(Unary):
    def test(self):
        self.check_grad(["X"], "Out", user_defined_grads=[np.cos(self.x)])


class TestUserCotangent(Unary):
    def test(self):
        out_grad = np.random.randn(4, 5)
        grads = [out_grad * np.cos(self.x)]
        self.check_grad(["X"], "Out", user_defined_grads=grads, user_defined_grad_outputs=[out_grad])


class TestStraightThrough(Unary):
    python_api = with_backward(paddle.round, lambda x, out_grad: out_grad)

    def test(self):
        self.check_grad(["X"], "Out", user_defined_grads=[np.full((4, 5), 1 / 20)])


class TestWrongStraightThrough(TestStraightThrough):
    python_api = with_backward(paddle.round, lambda x, out_grad: 2 * out_grad)


class TestRandom(Gradient):
    op_type = "my_dropout"
    python_api = staticmethod(lambda x: paddle.nn.functional.dropout(x, 0.5))


class TestCustomized(Unary):
    def test(self):
        self.check_output_customized(lambda outs: np.testing.assert_allclose(outs[0], np.sin(self.x)), check_pir=True)


class TestWrongCustomized(TestCustomized):
    python_api = staticmethod(paddle.cos)
