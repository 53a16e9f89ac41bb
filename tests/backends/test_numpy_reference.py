"""A numpy reference is traced to its exact gradient, or is refused. It is never traced wrongly."""

import math

import numpy as np
import pytest

from optest import backends
from optest.backends import Request, Unsupported

INDEX = np.array([[2, 0, 2, 1], [1, 1, 3, 0], [0, 3, 2, 2]])


def filled_in_a_loop(x):
    out = np.zeros((3, 2))
    for row in range(3):
        out[row, row % 2] += x[row].max() if x[row, 0] > 0 else x[row].sum()
    return out


def scattered(x):
    out = np.zeros_like(x)
    np.add.at(out, (np.arange(3)[:, None], INDEX), x)
    np.put_along_axis(out, INDEX[:, :1], x[:, 1:2] ** 2, 1)
    out[out < 0] = 0
    return out


def with_scipy():
    special = pytest.importorskip("scipy.special")
    return lambda x: (
        special.softmax(x, -1) * special.expit(x) + special.logsumexp(x, 0) - special.log_softmax(x) * special.erf(x)
    )


FUNCTIONS = {
    "unary": lambda x: (
        np.tan(x / 2) + np.arcsinh(x) + np.cosh(x) * np.sinh(x) + np.cbrt(x) + np.exp2(x) + np.sinc(x / 3)
    ),
    "domains": lambda x: (
        np.arcsin(x / 3) + np.arctanh(x / 3) + np.arccosh(2 + x * x) + np.log10(abs(x)) + np.log2(x * x)
    ),
    "binary": lambda x: (
        np.hypot(x, x[::-1]) + np.logaddexp(x, x[0]) + np.fmod(x, 0.7) + np.copysign(x, x[::-1]) + np.fmax(x, 0)
    ),
    "masked log": lambda x: np.where(x > 0, np.log(x), np.sqrt(-x)),
    "statistics": lambda x: x.var(0, ddof=1) + x.std() + np.median(x, 0) + np.linalg.norm(x, 3, 0) + x.prod(0),
    "scans": lambda x: np.cumprod(x, 1) + np.logaddexp.accumulate(x, 1) + np.diff(x, axis=0).sum(0),
    "products": lambda x: np.einsum("ij,kj,kl->li", x, x, x) @ np.dot(x, x.T) + np.tensordot(x, x, (0, 0))[:, :3],
    "batched einsum": lambda x: np.einsum("...i,...j", x, x).sum(-1) + np.outer(x[:, 0], x[0]),
    "solve": lambda x: np.linalg.solve(x[:, :3] + 5 * np.eye(3), x) * np.trace(x),
    "moves": lambda x: np.pad(np.tril(np.roll(x, 1)), 1, constant_values=2.0)[1:4, :4] * np.tile(x[0], (3, 1)),
    "joins": lambda x: np.stack(np.split(x, 2, 1)).reshape(3, 4) * np.hstack([x[:, 1:], np.ones((3, 1))]),
    "indices": lambda x: np.take_along_axis(x, np.argsort(-x), 1) * np.sort(x, 0) + x[x > 0].sum() + np.clip(x, -1, 1),
    "conversions": lambda x: np.asarray(x, dtype=np.float64) * np.array([x[0], x[2], x[1]]) * np.round(x),
    "math": lambda x: np.vectorize(math.erf)(x) + np.vectorize(lambda value: math.exp(value) / 2)(x),
    "a loop": filled_in_a_loop,
    "scatters": scattered,
}


def program(function, x, cotangent):
    request = Request("op", lambda x: (function(x),), 1, (0,), (0,), order=1)
    return backends.load("numpy").reference(request, [x, cotangent])


@pytest.mark.parametrize("name", [*FUNCTIONS, "scipy"])
def test_the_traced_gradient_is_the_slope(name):
    function = with_scipy() if name == "scipy" else FUNCTIONS[name]
    rng = np.random.default_rng(0)
    points = rng.uniform(-2, 2, (3, 3, 4))
    with np.errstate(all="ignore"):
        cotangent = rng.normal(size=function(points[0]).shape)
        traced = program(function, points[0], cotangent)
        # Other points take other branches, for which the trace is made again.
        for x in points:
            steps = 1e-6 * np.eye(12).reshape(12, 3, 4)
            slopes = [((function(x + step) - function(x - step)) * cotangent).sum() / 2e-6 for step in steps]
            np.testing.assert_allclose(traced.run([x, cotangent]).results[0].ravel(), slopes, 1e-5, 1e-6)


def written_through_a_view(x):
    out = x * 1
    out[0][:] = 0
    return out


@pytest.mark.parametrize("function", [written_through_a_view, np.i0, lambda x: x * float(x[0, 0])])
def test_what_cannot_be_followed_is_refused(function):
    x = np.arange(12.0).reshape(3, 4) + 1
    with pytest.raises(Unsupported, match="cannot be traced"):
        program(function, x, x).run([x, x])
