import numpy as np
import pytest

from optest import backends, dtypes
from optest.backends import Request, Unknown


def flat(function):
    def call(*inputs):
        results = function(*inputs)
        return tuple(results) if isinstance(results, (tuple, list)) else (results,)

    return call


class Driver:
    """Builds and runs requests on one backend as the checks do."""

    def __init__(self, name):
        pytest.importorskip(name)
        self.backend = backends.load(name)

    def request(self, function, inputs, order=0, op="case", shapes=None, kernel=None, **fields):
        """A shape is written with a string for each unknown size. A `kernel` makes the function its composite."""
        if shapes:
            fields["shapes"] = tuple(tuple(Unknown(n) if isinstance(n, str) else n for n in shape) for shape in shapes)
        if kernel:
            fields.update(kernel=flat(kernel), own_composite=True, route="composite")
        wrt = tuple(position for position, array in enumerate(inputs) if dtypes.is_floating(array))
        fields.setdefault("outputs", (0,))
        return Request(op, flat(function), len(inputs), wrt, order=order, **fields)

    def build(self, function, inputs, cotangents=(), **fields):
        with self.backend.scope():
            return self.backend.build(self.request(function, inputs, **fields), [*inputs, *cotangents])

    def call(self, program, arrays, audit=False):
        with self.backend.scope():
            return program.run(arrays, audit)

    def run(self, function, inputs, cotangents=(), **fields):
        return self.call(self.build(function, inputs, cotangents, **fields), [*inputs, *cotangents]).results

    def script(self, function, inputs, cotangents=(), **fields):
        request = self.request(function, inputs, **fields)
        source, namespace = self.backend.script(request), {}
        assert "optest" not in source
        with self.backend.scope():
            exec(source, namespace)
            return namespace["evaluate"](request.function, [*inputs, *cotangents])


@pytest.fixture(scope="session")
def on_torch():
    return Driver("torch")


@pytest.fixture(scope="session")
def on_jax():
    return Driver("jax")


@pytest.fixture
def draw():
    """Seeded, read-only arrays."""
    rng = np.random.default_rng(0)

    def array(*shape, dtype="float64"):
        values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype in dtypes.COMPLEX else 0)
        values = dtypes.round_to(values, dtype)
        values.flags.writeable = False
        return values

    return array
