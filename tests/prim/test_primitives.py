"""Each primitive's value, shape rule and VJP, with known and unknown sizes."""

import math

import numpy as np
import pytest

from optest import prim
from optest.prim import primitives as p

INDEX = np.array([[2, -1], [0, 2]])
erf = np.vectorize(math.erf)


def solved(factor, term):
    out = term.copy()
    for column in range(1, out.shape[1]):
        out[:, column] += factor[:, column] * out[:, column - 1]
    return out


def scattered(function, initial, updates):
    out = np.full((3, 4), initial, updates.dtype)
    function.at(out, np.array([2, -1, 0]), updates)
    return out


# Each is a function of two (3, 4) tensors, and its numpy twin.
ANY_DTYPE = {
    "arithmetic": (lambda x, y: -x * y + x / y - y[0],) * 2,
    "numbers": (lambda x, y: (2 - x) * np.float64(1.5) + np.arange(4.0) * y + 1 / x,) * 2,
    "pow": (lambda x, y: x**3 + (y * y + 1) ** -1.5,) * 2,
    "power": (lambda x, y: (x * x + 1) ** y + 2**x,) * 2,
    "exp": (lambda x, y: p.exp(x) * p.expm1(y), lambda x, y: np.exp(x) * np.expm1(y)),
    "log": (lambda x, y: p.log(x * x) + p.log1p(y * y), lambda x, y: np.log(x * x) + np.log1p(y * y)),
    "sqrt": (lambda x, y: p.sqrt(x * x + 1), lambda x, y: np.sqrt(x * x + 1)),
    "circular": (lambda x, y: p.sin(x) * p.cos(y), lambda x, y: np.sin(x) * np.cos(y)),
    "inverses": (lambda x, y: p.acos(x / 4) * p.atan(y), lambda x, y: np.arccos(x / 4) * np.arctan(y)),
    "tanh": (lambda x, y: p.tanh(x), lambda x, y: np.tanh(x)),
    "parts": (lambda x, y: abs(x) * y.conj() + x.real * y.imag,) * 2,
    "sign": (lambda x, y: p.sign(x) * y, lambda x, y: np.sign(x) * y),
    "where": (lambda x, y: p.where(x.real > 0, x * y, 2), lambda x, y: np.where(x.real > 0, x * y, 2)),
    "sum": (lambda x, y: x.sum(0) * y.mean(-1, keepdims=True) * x.sum(),) * 2,
    "prod": (lambda x, y: x.prod(0) + y.prod(),) * 2,
    "cumsum": (lambda x, y: p.cumsum(x, 1, True, True), lambda x, y: x.sum(1, keepdims=True) - x.cumsum(1)),
    "cumprod": (lambda x, y: p.cumprod(x, 1), lambda x, y: x.cumprod(1)),
    "recurrence": (lambda x, y: p.recurrence(x, y, 1), solved),
    "matmul": (lambda x, y: x[:, None] @ y.T + x @ y[0] + x[0] @ y.T + x[0] @ y[1],) * 2,
    "reshape": (lambda x, y: x.reshape(-1, 2) * y.T.reshape(x.size // 2, -1),) * 2,
    "slices": (lambda x, y: x[::-1, 1::2] * y[..., None, :-2][:, 0] + x[-1, 0],) * 2,
    "indices": (lambda x, y: x[:, INDEX] * y[INDEX, INDEX] + x[None][0, :, INDEX].sum(-1),) * 2,
    "concat": (lambda x, y: p.concat([x, y[:1], x * y]), lambda x, y: np.concatenate([x, y[:1], x * y])),
    "pad": (
        lambda x, y: p.pad_constant(x, [(1, 0), (2, 1)], 3),
        lambda x, y: np.pad(x, [(1, 0), (2, 1)], constant_values=3),
    ),
    "sizes": (lambda x, y: x * p.iota(x.shape[1]) / x.shape[0] ** 0.5, lambda x, y: x * np.arange(4) / 3**0.5),
    "uniform": (lambda x, y: x * p.uniform(x.shape, 5), lambda x, y: x * np.random.default_rng(5).random((3, 4))),
    "scatter_add": (lambda x, y: p.scatter_add(x, [[2, -1, 0]], y.shape), lambda x, y: scattered(np.add, 0, x)),
}
REAL = {
    "erf": (lambda x, y: p.erf(x) * p.erfc(y), lambda x, y: erf(x) * (1 - erf(y))),
    "atan2": (p.atan2, np.arctan2),
    "extremes": (lambda x, y: p.maximum(x, y) * p.minimum(x, 0), lambda x, y: np.maximum(x, y) * np.minimum(x, 0)),
    "max": (lambda x, y: x.max(0) * y.min(),) * 2,
    "rounding": (lambda x, y: p.ceil(x) * y + p.trunc(y), lambda x, y: np.ceil(x) * y + np.trunc(y)),
    "remainder": (lambda x, y: x % y + x // y,) * 2,
    "logic": (lambda x, y: x * ((x <= y) & (x != 0) | ~(y >= 1)) + (x > 1).any(0) + (y > -1).all(0),) * 2,
    "sort": (lambda x, y: p.gather_at(x, p.along_axis(p.sort_order(x), 1, x.shape)), lambda x, y: np.sort(x)),
    "scatter_max": (lambda x, y: p.scatter_max(x, [[2, -1, 0]], y.shape, 0), lambda x, y: scattered(np.maximum, 0, x)),
}
CASES = {**ANY_DTYPE, **REAL}


def twin_or_traced(name):
    function, twin = CASES[name]
    return lambda x, y: (twin if isinstance(x, np.ndarray) else function)(x, y)


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "float64") for name in CASES), *((name, "complex128") for name in ANY_DTYPE)]
)
def test_value_shape_and_derivatives(name, dtype, verify, normal):
    function, twin = CASES[name]
    x, y = normal(3, 4, dtype=dtype), normal(3, 4, dtype=dtype)
    seen = []
    prim.trace(lambda x, y: seen.append(function(x, y)), x, y)
    expected = twin(x, y)
    assert (seen[0].shape, seen[0].dtype) == (expected.shape, expected.dtype)
    unknown = prim.Spec((None, None), dtype)
    np.testing.assert_allclose(prim.trace(function, unknown, unknown)(x, y), expected, 1e-12, 1e-14)
    verify(twin_or_traced(name), [x, y], orders=2)
    verify(twin_or_traced(name), [x, y], orders=3, unknown=True)


def test_the_cases_reach_every_primitive(build, normal):
    reached = set()
    for name, (function, _) in CASES.items():
        spec = prim.Spec((None, None), "complex128" if name in ANY_DTYPE else "float64")
        reached.update(prim.trace(function, spec, spec).ops)
        reached.update(prim.trace(prim.grad(lambda x, y, f=function: abs(f(x, y)).sum(), (0, 1)), spec, spec).ops)
    assert reached == set(prim.PRIMITIVES)


def test_a_wrong_derivative_is_seen(verify, normal):
    with pytest.raises(AssertionError):
        verify(lambda x: x * (x if isinstance(x, np.ndarray) else p.stop_gradient(x)), [normal(3)])


@pytest.mark.parametrize("zeros", [[1], [0, 2], [0, 1, 3]])
def test_products_are_exact_at_zeros(zeros, verify, normal):
    x = normal(5)
    x[zeros] = 0
    verify(lambda x: (x.prod(), x.cumprod() if isinstance(x, np.ndarray) else p.cumprod(x)), [x], orders=3)


@pytest.mark.parametrize("width", [(), (3,)])
def test_a_large_scatter_agrees_with_numpy(width, normal):
    rng = np.random.default_rng(0)
    indices, updates = (rng.integers(-5, 5, (600, 1)), rng.integers(0, 4, 2)), normal(600, 2, *width)
    expected = np.zeros((5, 4, *width))
    np.add.at(expected, indices, updates)
    np.testing.assert_allclose(prim.scatter_add(updates, indices, expected.shape), expected)
    with pytest.raises(IndexError, match="index 3 is out of range for size 3"):
        prim.scatter_add(updates, indices, (5, 3, *width))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_accumulates_in_float32(dtype):
    x = prim.full(6000, 1, dtype)
    total = prim.trace(lambda x: x.sum(), x)(x)
    assert total.dtype == x.dtype
    assert total == np.float32(6000).astype(x.dtype)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x * np.sqrt(2.0), "float32"),
        (lambda x: x * (np.float64(1) / (np.int64(2) * x.shape[0])), "float32"),
        (lambda x: x * p.iota(x.shape[0]), "float32"),
        (lambda x: x * p.where(x > 0, 1.0, 0.1), "float32"),
        (lambda x: x * 1j, "complex64"),
        (lambda x: x * np.ones(1), "float64"),
    ],
)
def test_numbers_and_integers_do_not_widen(function, dtype):
    assert prim.trace(function, prim.Spec((None,), "float32"))(np.ones(2, np.float32)).dtype == dtype
