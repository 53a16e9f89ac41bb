import sys
import unittest

import numpy as np
import paddle
import utils
from op_test import OpTest

from legacy_test.op_test import OpTest as ByPackage

sys.path.append("../shared_code")
from shapes import SHAPE


def create_test_class(dtype):
    class TestCase(OpTest):
        def test(self):
            self.op_type, self.python_api = "square", paddle.square
            x = np.random.rand(*SHAPE).astype(dtype)
            self.inputs, self.outputs = {"X": x}, {"Out": x * x}
            self.check_output()

    TestCase.__name__ = f"TestSquare_{dtype}"
    globals()[TestCase.__name__] = TestCase


create_test_class("float32")
create_test_class("float64")


class TestImports(unittest.TestCase):
    def test(self):
        self.assertEqual(utils.ORIGIN, "beside the file")
        self.assertIs(ByPackage, OpTest)


class TestMode(unittest.TestCase):
    def test(self):
        self.assertFalse(paddle.in_dynamic_mode())


if __name__ == "__main__":
    paddle.enable_static()
    unittest.main()
