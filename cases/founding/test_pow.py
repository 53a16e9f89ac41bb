"""A tensor to the power of a scalar, with its double gradient."""

from optest import Float, prim

from ..common import Case, Variant, jnp, paddle, torch


class TestPow(Case):
    op_type = "pow"
    python_api = {
        "numpy": prim.pow,
        "paddle": lambda x, y: paddle.pow(x, y),
        "torch": lambda x, y: torch.pow(x, y),
        "jax": lambda x, y: jnp.power(x, y),
    }
    inputs = {"x": Float((3, 5), low=0.0)}
    attrs = {"y": 2.7}
    grad_order = 3
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, y):
        return x**y


class TestPowDoubleGrad(TestPow):
    inputs = {"x": Float((3, 5))}
    attrs = {"y": 3.0}
    grad_order = 2
    prim_blacklist = ("pow_grad",)


class TestPowOne(Variant, TestPowDoubleGrad):
    attrs = {"y": 1.0}


class TestPowZero(Variant, TestPow):
    inputs = {"x": Float((3, 5))}
    attrs = {"y": 0.0}


class TestPowNegative(Variant, TestPow):
    inputs = {"x": Float((3, 5), low=0.1)}
    attrs = {"y": -1.5}
