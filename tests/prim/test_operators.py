import operator

import numpy as np
import pytest

from optest import prim

X, Y = np.array([[1.0, 2.0], [5.0, 3.0]]), np.array([[4.0, 2.0], [3.0, 7.0]])
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]


def test_a_tensor_has_every_method_that_it_declares():
    declared = set(prim.Tensor.__annotations__)
    assert "__add__" in declared
    assert declared <= set(vars(prim.Tensor))


@pytest.mark.parametrize("name", [*ARITHMETIC, "matmul", "lt", "le", "gt", "ge", "eq", "ne", "and_", "or_"])
def test_an_operator_agrees_with_numpy_both_ways(name):
    function = getattr(operator, name)
    x, y = (X > 2, Y > 3) if name.endswith("_") else (X, Y)
    direct, reflected = prim.trace(lambda x: (function(x, y), function(y.tolist(), x)), x)(x)
    np.testing.assert_allclose(direct, function(x, y))
    np.testing.assert_allclose(reflected, function(y, x))


@pytest.mark.parametrize("name", ARITHMETIC)
def test_an_unknown_size_and_a_float_give_a_tensor(name):
    function = getattr(operator, name)
    program = prim.trace(lambda x: (function(x.shape[0], 1.5), function(1.5, x.shape[0])), (None,))
    np.testing.assert_allclose(program(np.ones(4)), [function(4, 1.5), function(1.5, 4)])
