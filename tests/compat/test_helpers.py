import unittest

import numpy as np
import pytest

paddle = pytest.importorskip("optest.compat.paddle").paddle

from optest.compat import paddle as op_test  # noqa: E402


def test_bfloat16_is_truncated_not_rounded():
    bits = op_test.convert_float_to_uint16(np.array([[1.0, -2.0], [1.9999, np.inf]]).T)
    assert bits.dtype == np.uint16 and bits.tolist() == [[0x3F80, 0x3FFF], [0xC000, 0x7F80]]
    assert op_test.convert_uint16_to_float(bits).tolist() == [[1.0, 1.9921875], [-2.0, np.inf]]
    assert op_test.copy_bits_from_float_to_uint16(1.9999) == 0x3FFF


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_bfloat16_keeps_any_shape(shape):
    assert op_test.convert_uint16_to_float(op_test.convert_float_to_uint16(np.ones(shape))).shape == shape


def test_probabilities_add_up():
    rows = op_test.randomize_probability(3, 5)
    assert rows.dtype == np.float32 and np.allclose(rows.sum(axis=1), 1)


def test_check_out_dtype():
    op_test.check_out_dtype(paddle.tanh, [([2, 3],)], ["float32", "float64"])
    with pytest.raises(ValueError, match="gave float32 for an input of float64"):
        op_test.check_out_dtype(paddle.cast, [([2],)], ["float64"], dtype="float32")
    assert paddle.in_dynamic_mode()


def test_numeric_gradient_is_of_the_mean():
    class Square:
        def run(self, scope, place):
            scope.var("Out").get_tensor().set(np.array(scope.find_var("X").get_tensor()) ** 2, place)

    x = np.array([1.0, -2.0, 3.0, 4.0])
    found = op_test.get_numeric_gradient(paddle.CPUPlace(), paddle.static.Scope(), Square(), {"X": x}, "X", ["Out"])
    np.testing.assert_allclose(found, 2 * x / 4)


def test_the_device_is_that_of_the_run():
    assert op_test.get_devices() == ["cpu"] and not op_test.is_custom_device()
    assert [type(place) for place in op_test.get_places()] == [paddle.CPUPlace]


def test_skipping_a_check_needs_a_reason():
    with pytest.raises(AssertionError, match="reason"):
        op_test.skip_check_grad_ci()


def test_under_unittest_alone():
    class Tanh(op_test.OpTest):
        def setUp(self):
            self.op_type, self.python_api = "tanh", paddle.tanh
            self.inputs, self.outputs = {"X": np.arange(3.0)}, {"Out": np.arange(3.0)}

        def test_wrong_output(self):
            self.check_output()

        def test_right_gradient(self):
            self.check_grad(["X"], "Out")

        def test_nothing(self):
            pass

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Tanh).run(unittest.TestResult())
    assert (result.testsRun, len(result.skipped), result.errors) == (3, 1, [])
    assert ["Out is wrong at [2]" in text for _, text in result.failures] == [True]
