"""Hand-derived values that the catalogue's probes do not reach, and the messages for wrong arguments."""

import math

import numpy as np
import pytest

from optest import prim

NAN, INF = math.nan, math.inf
ROW = np.array([1.0, 2.0, 3.0])


def derivative(function, order):
    for _ in range(order):
        function = prim.grad(function)
    return function


def gradients(function, *inputs, cotangent=1.0):
    out, pull = prim.vjp(function, *map(np.array, inputs))
    return [gradient.tolist() for gradient in pull(np.full(out.shape, cotangent))]


@pytest.mark.parametrize(
    ("name", "x", "order", "right"),
    [
        ("silu", -100.0, 1, -99 * math.exp(-100)),
        ("silu", 0.0, 2, 0.5),
        ("silu", 0.0, 4, -0.5),
        ("sigmoid", 50.0, 1, math.exp(-50)),
        ("sigmoid", 0.0, 3, -0.125),
        ("sigmoid", -1e300, 2, 0),
        ("tanh", 30.0, 1, 4 * math.exp(-60)),
        ("tanh", 1e-20, 2, -2e-20),
        ("tanh", 0.0, 3, -2),
        ("expm1", -50.0, 1, math.exp(-50)),
        ("expm1", 1e-20, 0, 1e-20),
        ("gelu", 0.0, 2, math.sqrt(2 / math.pi)),
        ("gelu", -10.0, 0, -7.619853024160526e-23),
        ("elu", 1e3, 2, 0),
        ("softsign", 1e10, 1, 1 / (1 + 1e10) ** 2),
        ("atan", 1e100, 1, 1e-200),
        ("acos", 0.6, 2, -0.6 / 0.8**3),
        ("hardswish", 1.0, 2, 1 / 3),
        ("abs", -2.0, 3, 0),
    ],
)
def test_derivatives_keep_their_relative_accuracy(route, name, x, order, right):
    assert derivative(getattr(prim, name), order)(x) == pytest.approx(right, rel=1e-12, abs=0)


def test_alpha_keeps_float64_precision(route):
    assert prim.grad(lambda x: prim.elu(x, 0.1))(-1.0) == pytest.approx(0.1 / math.e, rel=1e-15)


def test_the_second_gradient_of_a_complex_sine_is_conjugated(route):
    _, pull = prim.vjp(lambda x: prim.vjp(prim.sin, x)[1](np.array(1 + 0j))[0], np.array(1 + 2j))
    right = complex(-math.sin(1) * math.cosh(2), math.cos(1) * math.sinh(2))
    assert pull(np.array(1 + 0j))[0] == pytest.approx(right)


def test_gradients_survive_inputs_whose_squares_overflow(route):
    assert gradients(prim.atan2, 3e200, 4e200) == pytest.approx([1.6e-201, -1.2e-201], rel=1e-12, abs=0)
    assert gradients(prim.divide, 1e200, 1e200) == pytest.approx([1e-200, -1e-200], rel=1e-12, abs=0)
    assert gradients(lambda x: prim.gelu(x, True), [1e200, -1e200]) == [[1, 0]]


def test_a_zero_base(route):
    assert gradients(prim.elementwise_pow, [0.0] * 3, [0.0, 1.0, 2.0]) == [[0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("name", ["maximum", "minimum", "fmax", "fmin"])
def test_a_tie_shares_the_gradient(route, name):
    assert gradients(getattr(prim, name), 2.0, 2.0, cotangent=6.0) == [3, 3]


@pytest.mark.parametrize(("name", "to_nan"), [("maximum", 1), ("minimum", 1), ("fmax", 0), ("fmin", 0)])
def test_the_gradient_follows_the_chosen_side_of_a_nan(route, name, to_nan):
    op = getattr(prim, name)
    assert np.isnan(op([NAN, 1.0], [1.0, NAN])).tolist() == [to_nan] * 2
    assert gradients(op, [NAN, 1.0], [1.0, NAN]) == [[to_nan, 1 - to_nan], [1 - to_nan, to_nan]]


@pytest.mark.parametrize("name", ["relu", "relu6", "hardsigmoid", "floor"])
def test_a_flat_piece_stops_an_infinite_cotangent(route, name):
    assert gradients(getattr(prim, name), -4.5, cotangent=INF) == [0]


def test_a_mask_hides_what_it_covers(route):
    mask = np.array([True, False])
    assert prim.masked_fill(np.array([NAN, 2.0]), mask, -INF).tolist() == [-INF, 2]
    assert prim.where(mask, np.array([1.0, NAN]), 0).tolist() == [1, 0]


def test_lerp_gives_its_ends_exactly(route):
    assert prim.lerp(1e20, 1.0, [0.0, 1.0]).tolist() == [1e20, 1]


@pytest.mark.parametrize("name", ["add", "divide", "elementwise_pow", "atan2", "fmax", "heaviside", "swiglu"])
def test_integers_do_not_widen_float32(route, name):
    assert getattr(prim, name)(ROW.astype("float32"), np.arange(1, 4)).dtype == "float32"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prim.add(ROW, ROW[:2]), r"add: x of shape \(3,\) and y of shape \(2,\) do not broadcast"),
        (lambda: prim.lerp(ROW, ROW, ROW[:2]), r"lerp: .* weight of shape \(2,\) do not broadcast"),
        (lambda: prim.add_n([ROW, ROW[:1]]), r"add_n: inputs\[1\] has shape \(1,\)"),
        (lambda: prim.add_n([]), r"add_n: inputs=\[\] is not a list of tensors"),
        (lambda: prim.relu(ROW * 1j), "relu: x has dtype complex128"),
        (lambda: prim.maximum(ROW, ROW * 1j), "maximum: y has dtype complex128"),
        (lambda: prim.elu(ROW, "one"), "elu: alpha='one' is not a real number"),
        (lambda: prim.scale(ROW, bias=None), "scale: bias=None is not a real number"),
        (lambda: prim.gelu(ROW, "tanh"), "gelu: approximate='tanh' is not one of False, True"),
        (lambda: prim.clip(ROW, 2, 1), "clip: min=2 is above max=1"),
        (lambda: prim.swiglu(ROW), r"swiglu: x has shape \(3,\)"),
        (lambda: prim.cast(ROW, "float65"), "cast: dtype='float65'"),
        (lambda: prim.where(ROW, ROW, ROW), "where: condition has dtype float64, not bool"),
        (lambda: prim.masked_fill(ROW, ROW[:2] > 0, 1.0), r"masked_fill: mask of shape \(2,\)"),
        (lambda: prim.elementwise_pow([2, 2], [1, -1]), "elementwise_pow: y holds -1"),
    ],
)
def test_wrong_arguments_are_named(route, call, message):
    with pytest.raises(prim.OpError, match=message):
        call()
