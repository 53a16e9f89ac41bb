"""The founding ops' right values and errors, on both routes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from optest import dtypes, prim

INF = np.inf
ORDERS = [0, 0.5, 1, 1.5, 2, 2.7, 3, -1, INF, -INF]
REDUCTIONS = ["assign", "add", "mul", "mean", "amin", "amax"]
MATRIX = [[1, -3, 2], [-4, 0.5, 1]]


def pulled(function, cotangent, *inputs):
    out, pull = prim.vjp(function, *(np.array(x, float) for x in inputs))
    return out, *pull(cotangent)


@pytest.mark.parametrize(
    ("x", "attrs", "dy", "out", "dx"),
    [
        (MATRIX, {"porder": INF, "axis": 1}, [2, 3], [3, 4], [[0, -2, 0], [-3, 0, 0]]),
        (MATRIX, {"porder": INF, "axis": 7, "asvector": True}, 2, 4, [[0, 0, 0], [-2, 0, 0]]),
        ([3, -3, 1], {"porder": INF}, 1, 3, [0.5, -0.5, 0]),
        ([0, 0, 0], {"porder": 3}, 1, 0, [0, 0, 0]),
        ([3e-13, 4e-13], {}, 1, 5e-13, [0.6, 0.8]),
        ([3e-200, 4e-200], {}, 1, 5e-200, [0.6, 0.8]),
        ([3e200, -4e200], {}, 1, 5e200, [0.6, -0.8]),
        ([3e-200, 6e-200], {"porder": -1}, 1, 2e-200, [4 / 9, 1 / 9]),
        ([0, 2], {"porder": -1}, 1, 0, [0, 0]),
        ([0, 2, -1], {"porder": 0}, 1, 2, [0, 0, 0]),
        ([], {"porder": INF}, 1, 0, []),
        ([], {"porder": 3}, 1, 0, []),
        (-2, {"porder": 3}, 1, 2, -1),
    ],
)
def test_p_norm_values(route, x, attrs, dy, out, dx):
    actual, gradient = pulled(lambda x: prim.p_norm(x, **attrs), dy, x)
    assert_allclose(actual, out, 1e-14)
    assert_allclose(gradient, dx, 1e-14)


@pytest.mark.parametrize("porder", ORDERS)
@pytest.mark.parametrize(("shape", "axis", "keepdim"), [((4,), 0, False), ((2, 3, 4), -2, True), ((2, 3), None, False)])
def test_p_norm_derivatives(route, verify, normal, porder, shape, axis, keepdim):
    def function(x):
        return prim.p_norm(x, porder, axis or 0, keepdim, asvector=axis is None)

    x = normal(*shape)
    assert_allclose(function(x), np.linalg.norm(x.ravel() if axis is None else x, porder, axis, keepdim))
    verify(function, [x], orders=3, route=route, unknown=keepdim)


@pytest.mark.parametrize(("porder", "curvature"), [(2, 0.2), (3, 0)])
def test_p_norm_curvature_at_an_exact_zero(route, porder, curvature):
    slope = prim.grad(lambda x: prim.p_norm(x, porder))
    assert_allclose(prim.grad(lambda x: slope(x)[0])(np.array([0.0, 3, 4])), [curvature, 0, 0])


@pytest.mark.parametrize("x", [[1e30, 1], [1e-30, 4e-30]])
def test_p_norm_curvature_across_magnitudes(route, x):
    slope = prim.grad(lambda x: prim.p_norm(x, 0.5))
    # The norm is x0 + x1 + 2·sqrt(x0·x1).
    expected = [0.5 / (x[0] * x[1]) ** 0.5, -0.5 * x[0] ** 0.5 / x[1] ** 1.5]
    assert_allclose(prim.grad(lambda x: slope(x)[1])(np.float32(x)), expected, 1e-5)


def test_p_norm_curvature_does_not_cancel_at_a_dominant_element(route):
    slope = prim.grad(prim.p_norm)
    assert_allclose(prim.grad(lambda x: slope(x)[0])(np.float32([1, 1e-4])), [1e-8, -1e-4], 1e-5)


@pytest.mark.parametrize("porder", [1.5, 2, 4, -1, INF])
def test_p_norm_of_complex_values(route, verify, normal, porder):
    verify(lambda x: prim.p_norm(x, porder), [normal(2, 3, dtype="complex128")], route=route)


@pytest.mark.parametrize("porder", [1.5, 2, 3, -1])
def test_p_norm_is_smooth_at_ties(route, verify, porder):
    verify(lambda x: prim.p_norm(x, porder), [np.array([2.0, -2, 1, -1])], orders=3, route=route)


@pytest.mark.parametrize("porder", ORDERS)
def test_p_norm_stays_finite_on_a_zero_row(route, build, porder):
    x = np.array([[0.0, 0, 0], [0, 1, 2], [1, 2, 3]])
    program, arguments = build(lambda x: prim.p_norm(x, porder), [x], 3, route)
    assert all(np.isfinite(result).all() for result in program.run(arguments).results)


@pytest.mark.parametrize(
    ("x", "index", "value", "mode", "dy", "out", "dx", "dvalue"),
    [
        ([1, 2, 3], [1, 0, 2], [4, 5, 2], ("assign",), [2, 3, 5], [5, 4, 2], [0, 0, 0], [3, 2, 5]),
        ([1, 2, 3], [0, 1, 0], [4, 5, 6], ("assign",), [1, 1, 1], [6, 5, 3], [0, 0, 1], [0, 1, 1]),
        ([1, 2, 3], [0, 1, -3], [4, 5, 6], ("assign",), [1, 1, 1], [6, 5, 3], [0, 0, 1], [0, 1, 1]),
        ([0, 2, 3], [0, 0, 2], [4, 5, 0], ("mul",), [2, 3, 5], [0, 2, 0], [40, 3, 0], [0, 0, 15]),
        ([0, 3], [0], [5], ("multiply",), [1, 1], [0, 3], [5, 1], [0]),
        ([1e-200], [0], [1e-200], ("mul",), [1], [0], [1e-200], [1e-200]),
        ([1, 2, 3], [0, 0, 2], [4, 5, 2], ("mean", False), [2, 3, 5], [4.5, 2, 2], [0, 3, 0], [1, 1, 5]),
        ([5, 2], [0, 0], [5, 5], ("amax",), [6, 1], [5, 2], [2, 1], [2, 2]),
        ([5, 2], [0, 0], [5, 3], ("amax", False), [6, 1], [5, 2], [0, 1], [6, 0]),
        ([1, 2], [0, 0], 7, ("add",), [2, 3], [15, 2], [2, 3], 4),
    ],
)
def test_put_along_axis_values(route, x, index, value, mode, dy, out, dx, dvalue):
    actual = pulled(lambda x, value: prim.put_along_axis(x, np.array(index), value, 0, *mode), dy, x, value)
    for result, expected in zip(actual, (out, dx, dvalue), strict=True):
        assert_allclose(result, expected, 1e-15)


def put_by_loop(x, index, value, reduce, include_self):
    combine = {"assign": lambda items: items[-1], "add": np.sum, "mul": np.prod}.get(reduce) or getattr(np, reduce)
    out = x.copy()
    for row, column in np.ndindex(x.shape):
        items = list(value[row][index[row] % x.shape[1] == column])
        if items:
            out[row, column] = combine([x[row, column]] * include_self + items)
    return out


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_put_along_axis_derivatives(route, verify, normal, reduce, include_self):
    def function(x, index, value):
        return prim.put_along_axis(x, index, value, -1, reduce, include_self)

    x, index, value = normal(2, 4), np.array([[0, 2, -4, 0, 2], [1, 1, 1, -3, 1]]), normal(2, 5)
    if reduce == "mul":
        x[0, 0] = value[0, 1] = value[1, 0] = value[1, 3] = 0
    assert_allclose(function(x, index, value), put_by_loop(x, index, value, reduce, include_self))
    verify(function, [x, index, value], orders=3, route=route, unknown=True)
    verify(function, [x, index[:1], value[:, :1]], route=route, unknown=not include_self)


def test_take_along_axis(route, verify, normal):
    assert_array_equal(pulled(lambda x: prim.take_along_axis(x, [0, 0], 0), [2, 3], [1, 2, 3])[1], [5, 0, 0])
    index = np.array([[0, -1], [2, 2], [1, 0]])
    for x in (normal(3, 4), normal(1, 3)):
        assert_array_equal(prim.take_along_axis(x, index, 1), np.take_along_axis(x, index, 1))
        verify(lambda x, index: prim.take_along_axis(x, index, 1), [x, index], 3, route=route, unknown=True)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(121,), (3, 5), (2, 0)])
def test_dot(route, verify, normal, shape, dtype):
    x, y = normal(*shape, dtype=dtype), normal(*shape, dtype=dtype)
    assert_allclose(prim.dot(x, y), (x * y).sum(-1))
    verify(prim.dot, [x, y], orders=3, route=route, unknown=True)


def test_dot_computes_only_the_wanted_gradient(build, normal):
    program, _ = build(prim.dot, [normal(3), normal(3)], 1, "composite", wrt=(1,))
    assert program.text.count("multiply") == 1


@pytest.mark.parametrize(
    ("x", "y", "derivatives"),
    [(0, 0, [0, 0, 0]), (0, 1, [1, 0, 0]), (0, 2, [0, 2, 0]), (0, 3, [0, 0, 6]), (-2, -1, [-0.25, -0.25, -0.375])],
)
def test_pow_values(route, x, y, derivatives):
    function = prim.pow
    for expected in derivatives:
        function = prim.grad(function)
        assert function(float(x), y) == expected


@pytest.mark.parametrize("kept", [(), ("pow_grad",)])
def test_pow_keeps_its_exponent_in_float64(route, kept):
    with prim.blacklist(kept):
        assert prim.grad(prim.grad(prim.pow))(1.5, 2.7) == pytest.approx(6.096443691339905, rel=1e-15)
        assert prim.pow(np.float32([1e10]), 2.7)[0] == np.float32(1e27)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_pow_derivatives(route, verify, normal, dtype):
    verify(lambda x: prim.pow(x, 2.7), [normal(5, dtype=dtype) + 4], orders=3, route=route, unknown=True)


def test_gather_nd(route, verify, normal):
    index = np.array([[0, 1], [-1, -1], [0, 1]])
    out, gradient = pulled(lambda x: prim.gather_nd(x, index), [2, 3, 5], MATRIX)
    assert_array_equal(out, [-3, 1, -3])
    assert_array_equal(gradient, [[0, 7, 0], [0, 0, 3]])
    for coordinates in (index, index[0], index[:, :1], index[:, :0], index[:0]):
        verify(prim.gather_nd, [normal(2, 3, 2), coordinates], orders=3, route=route, unknown=True)


def founding(x, index):
    reductions = (prim.put_along_axis(x, index, x, 1, reduce) for reduce in REDUCTIONS)
    norms = (prim.p_norm(x, porder) for porder in (2, 3, INF))
    gathered = prim.take_along_axis(x, index, 1), prim.gather_nd(x.T, index[..., None])
    return *reductions, *norms, *gathered, prim.dot(x, x), prim.pow(x, 3)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1)])
def test_one_program_serves_empty_and_single_sizes(route, build, normal, shape):
    program, _ = build(founding, [normal(2, 3), np.zeros((2, 3), int)], 2, route, unknown=True)
    fitted, arguments = build(founding, [normal(*shape), np.zeros(shape, int)], 2)
    for actual, expected in zip(program.run(arguments).results, fitted.run(arguments).results, strict=True):
        assert_allclose(actual, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_half_precision_is_rounded_once(route, build, normal, dtype, order):
    x = dtypes.round_to(normal(3, 40).astype(float) * 300, dtype)
    program, arguments = build(lambda x: prim.p_norm(x), [x], order, route)
    wide = [argument.astype(np.float32) for argument in arguments]
    expected = build(lambda x: prim.p_norm(x), wide[:1], order, route)[0].run(wide).results
    for actual, exact in zip(program.run(arguments).results, expected, strict=True):
        assert actual.dtype == x.dtype
        assert_array_equal(actual.astype(float), exact.astype(x.dtype).astype(float))


@pytest.mark.parametrize("unknown", [False, True])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: prim.p_norm(x, axis=2), "p_norm: axis=2 is not an axis of rank 2"),
        (lambda x: prim.p_norm(x, "fro"), "p_norm: porder='fro'"),
        (lambda x: prim.p_norm(x, order=2), "p_norm has no parameter 'order'; did you mean 'porder'"),
        (lambda x: prim.dot(x, x[:, :1]), r"dot: x has shape \(2, 3\) and y has shape \(2, 1\)"),
        (lambda x: prim.dot(x), "dot needs the argument 'y'"),
        (lambda x: prim.pow(x, x), "(?s)pow: y=.* is not a real scalar"),
        (lambda x: prim.gather_nd(x, [[0, 3]]), "gather_nd: index holds 3, out of range for axis 1 of size 3"),
        (lambda x: prim.gather_nd(x, [[-3, 0]]), "gather_nd: index holds -3, out of range for axis 0 of size 2"),
        (lambda x: prim.gather_nd(x, [[0, 0, 0]]), r"gather_nd: index has shape \(1, 3\)"),
        (lambda x: prim.gather_nd(x, [[0.0]]), "gather_nd: index has dtype float64"),
        (lambda x: prim.take_along_axis(x, [[3]], 1), "take_along_axis: index holds 3"),
        (lambda x: prim.take_along_axis(x, [[0]], -3), "take_along_axis: axis=-3"),
        (lambda x: prim.take_along_axis(x, [[0, 0]], 0), r"take_along_axis: index has shape \(1, 2\)"),
        (lambda x: prim.put_along_axis(x, [[-4]], 1.0, 1), "put_along_axis: index holds -4"),
        (lambda x: prim.put_along_axis(x, [[0]], 1.0, 2), "put_along_axis: axis=2"),
        (lambda x: prim.put_along_axis(x, [[0]], 1.0, 1, "sum"), "put_along_axis: reduce='sum'"),
        (lambda x: prim.put_along_axis(x, [[0, 1]], x, 1), r"put_along_axis: value has shape \(2, 3\)"),
    ],
)
def test_errors_name_the_op_the_argument_and_the_value(route, function, message, unknown):
    x = np.ones((2, 3))
    with pytest.raises(prim.OpError, match=message):
        function(x)
    with pytest.raises(
        prim.OpError, match=message.replace(r"\(2, 3\)", ".*").replace(r"\(2, 1\)", ".*").split(", out")[0]
    ):
        prim.trace(prim.grad(lambda x: function(x).sum()), (None, None) if unknown else x)(x)
