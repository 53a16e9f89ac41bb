import warnings

import numpy as np
import pytest

from optest import dtypes, prim
from optest.backends.base import Request, Unknown
from optest.backends.numpy_backend import NumpyBackend


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


@pytest.fixture(params=["kernel", "composite"])
def route(request):
    with prim.composite_mode(request.param == "composite"):
        yield request.param


def _draw(rng, like):
    values = rng.standard_normal(like.shape) + 1j * rng.standard_normal(like.shape)
    return np.asarray(values if like.dtype.kind == "c" else values.real).astype(like.dtype)


def _build(function, inputs, order=0, route="kernel", unknown=False, op="", wrt=None, **options):
    """A program of the numpy backend and arguments for it, with seeded cotangents."""
    rng, backend, arguments = np.random.default_rng(0), NumpyBackend(), [np.asarray(x) for x in inputs]

    def flat(*tensors):
        out = function(*tensors)
        return tuple(out) if isinstance(out, (tuple, list)) else (out,)

    with np.errstate(all="ignore"):
        results = [np.asarray(out) for out in flat(*(x.copy() for x in arguments))]
    outputs = tuple(at for at, out in enumerate(results) if dtypes.is_floating(out))
    wrt = wrt or tuple(at for at, x in enumerate(arguments) if dtypes.is_floating(x))
    shapes = tuple(tuple(Unknown(str(size)) for size in x.shape) for x in arguments) if unknown else None
    request = Request(op, flat, len(arguments), wrt, outputs, order, route, shapes=shapes, **options)
    results, varied = [results[at] for at in outputs], [arguments[at] for at in wrt]
    for _ in range(order):
        cotangents = [_draw(rng, result) for result in results]
        arguments += cotangents
        results, varied = varied, varied + cotangents
    return backend.build(request, arguments), arguments


def _verify(function, inputs, orders=2, step=1e-6, **options):
    """Hold each order's gradients to central differences of the order below, along random directions."""
    rng = np.random.default_rng(1)
    lower, earlier = _build(function, inputs)
    for order in range(1, orders + 1):
        program, arguments = _build(function, inputs, order, **options)
        gradients = program.run(arguments).results
        varied = [at for at, x in enumerate(earlier) if dtypes.is_floating(x)]
        for at, gradient in zip(varied, gradients, strict=True):
            assert (gradient.shape, gradient.dtype) == (earlier[at].shape, earlier[at].dtype)
            direction = _draw(rng, earlier[at])
            ahead, behind = (
                [out for out in lower.run(moved).results if dtypes.is_floating(out)]
                for sign in (1, -1)
                for moved in [[*earlier[:at], np.asarray(earlier[at] + sign * step * direction), *earlier[at + 1 :]]]
            )
            changes = zip(arguments[len(earlier) :], ahead, behind, strict=True)
            expected = sum(np.vdot(weight, high - low).real for weight, high, low in changes) / (2 * step)
            assert np.vdot(gradient, direction).real == pytest.approx(expected, rel=1e-5, abs=1e-6), (order, at)
        lower, earlier = program, arguments


@pytest.fixture
def build():
    return _build


@pytest.fixture
def verify():
    return _verify


@pytest.fixture
def normal():
    rng = np.random.default_rng(2)
    return lambda *shape, dtype="float64": _draw(rng, np.empty(shape, dtypes.to_numpy(dtype)))
