"""What the PyTorch and JAX backends promise alike."""

import logging
import random
import warnings
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from optest import dtypes
from optest.backends import RouteNotTaken, Unsupported
from optest.backends.op_names import plain_name
from optest.errors import UsageError


@pytest.fixture(params=["torch", "jax"])
def on(request):
    return request.getfixturevalue(f"on_{request.param}")


@pytest.fixture
def xp(on):
    return import_module({"torch": "torch", "jax": "jax.numpy"}[on.backend.name])


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_every_dtype_comes_back_bit_for_bit(on, dtype):
    values = np.array([0.0, 1.0, 1.0078125, 100.0]) + (2j if dtype in dtypes.COMPLEX else 0)
    x = dtypes.round_to(values, dtype)
    outcome = on.call(on.build(lambda x: x, [x]), [x], audit=True)
    for array in (*outcome.results, *outcome.arguments):
        assert (array.dtype, array.tobytes()) == (x.dtype, x.tobytes())


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalar_and_empty_bfloat16(on, draw, shape):
    x = draw(*shape, dtype="bfloat16")
    (gradient,) = on.run(lambda x: x * 2, [x], [x], order=1)
    assert (gradient.dtype, gradient.shape) == (x.dtype, shape)
    assert_array_equal(gradient, x + x)


def test_third_order_reaches_the_inputs_and_every_cotangent(on, xp, draw):
    x, dy, u, v, w = (draw(3) for _ in range(5))
    sin, cos = np.sin(x), np.cos(x)
    expected = [-cos * dy * u * v - sin * u * w, -sin * u * v, -sin * dy * v + cos * w]
    assert_allclose(on.run(xp.sin, [x], [dy, u, v, w], order=3), expected, rtol=1e-12)


def test_complex_gradients_follow_pytorch_at_orders_one_and_two(on, xp, draw):
    x, dy, u = (draw(3, dtype="complex128") for _ in range(3))
    assert_allclose(on.run(xp.sin, [x], [dy], order=1), [dy * np.cos(x).conj()], rtol=1e-12)
    expected = [-u.conj() * dy * np.sin(x).conj(), u * np.cos(x)]
    assert_allclose(on.run(xp.sin, [x], [dy, u], order=2), expected, rtol=1e-12)


def test_integer_results_get_no_cotangent_and_an_unused_input_gets_zeros(on, xp, draw):
    x, unused, dy = draw(4), draw(2), draw(4)
    gradients = on.run(lambda x, unused: (xp.argmax(x), 3 * x), [x, unused], [dy], order=1, outputs=(1,))
    assert_allclose(gradients[0], 3 * dy)
    assert_array_equal(gradients[1], [0, 0])


def test_a_wrong_dtype_or_shape_is_handed_on(on, xp, draw):
    (result,) = on.run(lambda x: xp.asarray(x[None], dtype=xp.float64), [draw(3, dtype="float32")])
    assert (result.dtype, result.shape) == (np.float64, (1, 3))


def test_an_error_in_the_function_is_not_a_refusal(on, draw):
    def unfinished(x):
        raise NotImplementedError("this branch is not implemented")

    with pytest.raises(NotImplementedError):
        on.run(unfinished, [draw(3)])


def test_one_program_serves_other_sizes_at_second_order(on, xp, draw):
    def arguments(rows):
        return [draw(rows, 3)], [draw(3), draw(rows, 3)]

    traced = []

    def mean_square(x):
        traced.append(x.shape)
        return (x * x).sum(0) / x.shape[0]

    program = on.build(mean_square, *arguments(4), order=2, shapes=[("n", 3)])
    traced.clear()
    for rows in (4, 129):
        (x,), (dy, u) = arguments(rows)
        dx, ddy = on.call(program, [x, dy, u]).results
        assert_allclose(dx, 2 * dy * u / rows, rtol=1e-6)
        assert_allclose(ddy, 2 * (x * u).sum(0) / rows, rtol=1e-6)
    assert not traced


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / int(x.shape[0]),
        lambda x: sum(x[row] for row in range(x.shape[0])),
        lambda x: x * int(x.shape[0] * x.shape[1]),
    ],
)
def test_a_fixed_size_is_not_a_dynamic_program(on, draw, function):
    with pytest.raises(RouteNotTaken):
        on.build(function, [draw(4, 3)], shapes=[("n", "m")])


def test_a_result_whose_shape_depends_on_values_runs_but_cannot_be_traced(on):
    x = np.array([1.0, -2.0, 3.0])
    assert_array_equal(on.run(lambda x: x[x > 0], [x], [np.array([5.0, 7.0])], order=1), [[5, 0, 7]])
    with pytest.raises(Unsupported, match="cannot trace"):
        on.build(lambda x: x[x > 0], [x], shapes=[("n",)])


def test_a_composite_that_is_the_same_built_in_op_is_no_composite(on, xp, draw):
    x = draw(3)
    with pytest.raises(Unsupported, match="composite_api"):
        on.build(lambda x: xp.tanh(x), [x], kernel=xp.tanh)
    assert_allclose(on.run(lambda x: 1 - 2 / (xp.exp(2 * x) + 1), [x], kernel=xp.tanh), [np.tanh(x)])


def test_python_state_is_put_back_after_a_failure(on, draw):
    def state():
        root = logging.getLogger()
        return random.getstate(), str(np.random.get_state()), warnings.filters[:], root.level, root.manager.disable

    def untidy(x):
        random.random(), np.random.rand(), warnings.simplefilter("ignore"), logging.getLogger().setLevel(1)
        raise KeyError("planted")

    before = state()
    with pytest.raises(KeyError):
        on.run(untidy, [draw(3)], shapes=[("n",)])
    assert state() == before


@pytest.mark.parametrize("device", ["cuda:99", "abacus", "cpu:x", ""])
def test_a_missing_device_is_a_usage_error(on, device):
    with pytest.raises(UsageError, match=f"cannot use device {device!r}"):
        type(on.backend)(device)


def test_a_missing_private_api_is_named(on):
    private = import_module(f"optest.backends.{on.backend.name}_backend.private")
    with pytest.raises(Unsupported, match=f"moved_away, which .* {on.backend.version.split('+')[0]}"):
        private._api(on.backend.name, "moved_away")


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("softmax", "softmax"),
        ("aten.softmax", "softmax"),
        ("torch.ops.aten._softmax.default", "softmax"),
        ("aten::_softmax_backward_data", "softmax_grad"),
        ("native_layer_norm_backward", "layer_norm_grad"),
        ("jax.nn.relu", "relu"),
        ("pow_grad", "pow_grad"),
    ],
)
def test_names_of_ops(written, plain):
    assert plain_name(written) == plain
