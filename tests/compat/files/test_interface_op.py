import unittest

import numpy as np
import op_test
import paddle
from op_test import OpTest, skip_check_grad_ci
from utils import dygraph_guard, static_guard

paddle.enable_static()


def test_helper(argument):
    raise AssertionError("unittest would not call this")


class TestAdd(OpTest):
    axis, y_shape = -1, (4,)

    def setUp(self):
        self.op_type = "elementwise_add"
        self.prim_op_type = "prim"
        self.python_api = self.public_python_api = paddle.add
        x, y = np.random.rand(2, 3, 4), np.random.rand(*self.y_shape)
        self.inputs = {"X": OpTest.np_dtype_to_base_dtype(x), "Y": y}
        self.attrs = {"axis": self.axis, "use_mkldnn": False}
        self.outputs = {"Out": x + (y if self.axis < 0 else y[:, None])}

    def test_check_output(self):
        self.check_output_with_place(paddle.CPUPlace(), check_dygraph=self.axis < 0)

    def test_check_grad(self):
        self.check_grad_with_place(paddle.CPUPlace(), ["Y"], "Out", no_grad_set=set("X"), check_prim_pir=True)


class TestAddLegacyAxis(TestAdd):
    axis, y_shape = 1, (3,)


class TestSoftmax(OpTest):
    def setUp(self):
        self.op_type = "softmax"
        self.prim_op_type = "comp"
        self.python_api = self.public_python_api = paddle.nn.functional.softmax
        x = np.random.rand(3, 4).astype("float32")
        self.inputs, self.attrs, self.outputs = {"X": x}, {"axis": 0}, {"Out": np.exp(x) / np.exp(x).sum(0)}

    def test_check_output(self):
        self.check_output(check_prim=True, check_cinn=True, check_pir_onednn=True, check_auto_parallel=True)

    def test_check_grad(self):
        self.check_grad(["X"], "Out", check_prim_pir=True, only_check_prim=True)

    def test_without_gpu(self):
        if paddle.is_compiled_with_cuda():
            self.check_output_with_place(paddle.CUDAPlace(0))

    def test_own_assertion(self):
        np.testing.assert_allclose(self.outputs["Out"].sum(0), 1, rtol=1e-5)

    def test_seed(self):
        self.assertEqual(self.inputs["X"][0, 0], np.float32(np.random.RandomState(123).rand()))


class TestConcat(op_test.OpTest):
    def setUp(self):
        self.op_type = "concat"
        self.python_api = paddle.concat
        first, second = np.random.rand(2, 3), np.random.rand(2, 1)
        self.inputs = {"X": [("x0", first), ("x1", second)], "AxisTensor": np.array([1], "int32")}
        self.outputs = {"Out": np.concatenate([first, second], 1)}

    def test_check_output(self):
        self.check_output(check_pir=True)

    def test_check_grad(self):
        self.check_grad(["x1"], "Out", check_pir=True)


class TestSplit(OpTest):
    def setUp(self):
        self.op_type = "split"
        self.python_api = paddle.split
        x = np.random.rand(2, 5)
        self.inputs, self.attrs = {"X": x}, {"axis": 1, "sections": [2, 3]}
        self.outputs = {"Out": [("out0", x[:, :2]), ("out1", x[:, 2:])]}

    def test_check_output(self):
        self.check_output()

    def test_check_grad(self):
        grads = [np.tile([1 / 8, 1 / 8, 1 / 12, 1 / 12, 1 / 12], (2, 1))]
        self.check_grad(["X"], ["out0", "out1"], user_defined_grads=grads)


@skip_check_grad_ci(reason="forward only")
class TestTopK(OpTest):
    def setUp(self):
        self.op_type = "top_k_v2"
        self.python_api = paddle.topk
        x = np.random.rand(6)
        self.inputs, self.attrs = {"X": x}, {"k": 2}
        self.outputs = {"Out": np.sort(x)[:-3:-1], "Indices": np.array([7, 7])}

    def test_leaving_indices_out(self):
        self.check_output(no_check_set=["Indices"])

    def test_wrong_indices(self):
        self.check_output()


class TestOwnOp(OpTest):
    """Paddle knows no such operator, so names and then order decide."""

    def setUp(self):
        self.op_type = "my_weighted_difference"
        self.python_api = lambda minuend, y, weight=1.0: minuend - weight * y
        x, y = np.random.rand(2, 5)
        self.inputs, self.attrs, self.outputs = {"Y": y, "X": x}, {"weight": 2.0}, {"Out": x - 2 * y}

    def test_check_output(self):
        self.check_output()


class TestRefusals(OpTest):
    def setUp(self):
        self.op_type = "cumsum"
        self.python_api = paddle.cumsum
        self.inputs, self.outputs = {"X": np.ones(3)}, {"Out": np.arange(1.0, 4)}

    def test_no_kernel(self):
        self.inputs["X"] = self.inputs["X"].astype("float16")
        self.check_output()

    def test_no_python_api(self):
        del self.python_api
        self.check_output(check_dygraph=False)

    def test_python_api_turned_off(self):
        self.python_api = lambda x: x
        self.check_output(check_dygraph=False)

    def test_sequence_lengths(self):
        self.inputs["X"] = self.inputs["X"], [[1, 2]]
        self.check_output(check_pir=True)


class TestMistakes(OpTest):
    setUp = TestRefusals.setUp

    def test_unknown_input(self):
        self.check_grad(["Xs"], "Out")

    def test_misspelt_flag(self):
        self.check_output(check_prim_pri=True)


class TestPlain(unittest.TestCase):
    def test_starts_in_the_mode_of_its_file(self):
        self.assertFalse(paddle.in_dynamic_mode())

    def test_guards(self):
        with dygraph_guard():
            with static_guard():
                self.assertFalse(paddle.in_dynamic_mode())
            self.assertTrue(paddle.in_dynamic_mode())
        self.assertFalse(paddle.in_dynamic_mode())


class TestDefaultProgram(unittest.TestCase):
    def test(self):
        name, scope = type(self).__name__, paddle.static.global_scope()
        self.assertIsNone(scope.find_var("left_behind"))
        scope.var("left_behind")
        with paddle.pir_utils.OldIrGuard():
            paddle.static.data("old", [len(name)], "float32")
        x = paddle.static.data(name, [1], "float32")
        self.assertEqual(paddle.static.Executor().run(feed={name: np.float32([2])}, fetch_list=[x * x]), [4])


class TestDefaultProgramAgain(TestDefaultProgram):
    pass


class TestPlainInOtherMode(unittest.TestCase):
    def test_needs_eager_mode(self):
        self.assertEqual(paddle.ones([2]).sum().numpy(), 2)

    def test_wrong(self):
        with dygraph_guard():
            self.assertEqual(paddle.ones([2]).sum().numpy(), 3)
