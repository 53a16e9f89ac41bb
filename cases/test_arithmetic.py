"""Arithmetic on inputs that broadcast."""

import numpy as np

from optest import Float, Int, prim

from .common import Case, Variant, jnp, paddle, torch
from .pairs import Broadcast, Pair


class TestAdd(Pair):
    op_type = "add"
    python_api = {
        "numpy": prim.add,
        "paddle": lambda x, y: paddle.add(x, y),
        "torch": lambda x, y: torch.add(x, y),
        "jax": lambda x, y: jnp.add(x, y),
    }
    grad_order = 3

    def reference(self, x, y):
        return x + y


class TestAddBroadcast(Broadcast, TestAdd):
    pass


class TestAddComplex(Variant, TestAdd):
    dtypes = ("complex128",)
    grad_order = 2


class TestAddInteger(Variant, TestAdd):
    check_prim = False  # Only the gradient has rules.
    dtypes = ("int32",)
    grad_order = 0


class TestSubtract(Pair):
    op_type = "subtract"
    python_api = {
        "numpy": prim.subtract,
        "paddle": lambda x, y: paddle.subtract(x, y),
        "torch": lambda x, y: torch.subtract(x, y),
        "jax": lambda x, y: jnp.subtract(x, y),
    }

    def reference(self, x, y):
        return x - y


class TestSubtractBroadcast(Broadcast, TestSubtract):
    pass


class TestSubtractFromScalar(Variant, TestSubtract):
    inputs = {"x": Float(()), "y": Float((3, 5))}
    no_grad_set = {"x"}


class TestMultiply(Pair):
    op_type = "multiply"
    python_api = {
        "numpy": prim.multiply,
        "paddle": lambda x, y: paddle.multiply(x, y),
        "torch": lambda x, y: torch.multiply(x, y),
        "jax": lambda x, y: jnp.multiply(x, y),
    }

    def reference(self, x, y):
        return x * y


class TestMultiplyBroadcast(Broadcast, TestMultiply):
    pass


class TestMultiplyComplex(Variant, TestMultiply):
    dtypes = ("complex128",)


class TestMultiplyByScalar(Variant, TestMultiply):
    inputs = {"x": Float((3, 5)), "y": Float(())}


class TestDivide(Pair):
    op_type = "divide"
    python_api = {
        "numpy": prim.divide,
        "paddle": lambda x, y: paddle.divide(x, y),
        "torch": lambda x, y: torch.divide(x, y),
        "jax": lambda x, y: jnp.divide(x, y),
    }
    inputs = {"x": Float((3, 5)), "y": Float((3, 5), nonzero=True)}

    def reference(self, x, y):
        return x / y


class TestDivideBroadcast(Broadcast, TestDivide):
    inputs = {"x": Float((2, 1, 5)), "y": Float((3, 1), nonzero=True)}


class TestDivideComplex(Variant, TestDivide):
    dtypes = ("complex128",)


class TestElementwisePow(Pair):
    op_type = "elementwise_pow"
    python_api = {
        "numpy": prim.elementwise_pow,
        "paddle": lambda x, y: paddle.pow(x, y),
        "torch": lambda x, y: torch.pow(x, y),
        "jax": lambda x, y: jnp.power(x, y),
    }
    inputs = {"x": Float((3, 5), low=0.0), "y": Float((3, 5), low=0.0, high=3.0)}

    def reference(self, x, y):
        return x**y


class TestElementwisePowBroadcast(Broadcast, TestElementwisePow):
    inputs = {"x": Float((2, 1, 5), low=0.1), "y": Float((3, 1), low=-3.0, high=3.0)}


class TestElementwisePowWholeExponent(Variant, TestElementwisePow):
    """A negative base is allowed, and the exponent then has no gradient."""

    inputs = {"x": Float((3, 5)), "y": Int((3, 5), 0, 4, dtype="float64")}
    no_grad_set = {"y"}


class TestElementwisePowComplex(Variant, TestElementwisePow):
    dtypes = ("complex128",)
    inputs = {"x": Float((3, 5), nonzero=True), "y": Float((3, 5), low=-2.0, high=2.0)}


class TestAtan2(Pair):
    op_type = "atan2"
    python_api = {
        "numpy": prim.atan2,
        "paddle": lambda x, y: paddle.atan2(x, y),
        "torch": lambda x, y: torch.atan2(x, y),
        "jax": lambda x, y: jnp.atan2(x, y),
    }

    def reference(self, x, y):
        return np.arctan2(x, y)


class TestAtan2Broadcast(Broadcast, TestAtan2):
    pass


class TestAddN(Case):
    op_type = "add_n"
    python_api = {
        "numpy": prim.add_n,
        "paddle": lambda inputs: paddle.add_n(inputs),
    }
    inputs = {"inputs": [Float((3, 5))] * 3}
    dynamic_shapes = [{"inputs": (None, None)}]

    def reference(self, inputs):
        return np.sum(inputs, axis=0)


class TestAddNSingle(Variant, TestAddN):
    inputs = {"inputs": [Float(())]}


class TestLerp(Case):
    op_type = "lerp"
    python_api = {
        "numpy": prim.lerp,
        "paddle": lambda x, y, weight: paddle.lerp(x, y, weight),
        "torch": lambda x, y, weight: torch.lerp(x, y, weight),
    }
    inputs = {"x": Float((3, 5)), "y": Float((3, 5)), "weight": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None), "y": (None, None), "weight": (None, None)}]

    def reference(self, x, y, weight):
        return x + weight * (y - x)


class TestLerpBroadcast(Broadcast, TestLerp):
    inputs = {**Broadcast.inputs, "weight": Float((5,), low=0.0, high=1.0)}
    dynamic_shapes = [{"x": (None, 1, None), "y": (None, 1), "weight": (None,)}]


class TestLerpNumber(Variant, TestLerp):
    inputs = Pair.inputs
    attrs = {"weight": 0.3}
