"""The inner product of two vectors, or of two batches of them."""

from optest import Float, prim

from ..common import COMPLEX, Case, Variant, jnp, paddle, torch


class TestDot(Case):
    op_type = "dot"
    python_api = {
        "numpy": prim.dot,
        "paddle": lambda x, y: paddle.dot(x, y),
        "torch": lambda x, y: torch.dot(x, y),
        "jax": lambda x, y: jnp.dot(x, y),
    }
    inputs = {"x": Float((121,)), "y": Float((121,))}
    dynamic_shapes = [{"x": (None,), "y": (None,)}]

    def reference(self, x, y):
        return (x * y).sum(-1)


class TestDotComplex(TestDot):
    inputs = {"x": Float((200,)), "y": Float((200,))}
    dtypes = COMPLEX


class TestDotBatch(TestDot):
    python_api = {
        "numpy": prim.dot,
        "paddle": lambda x, y: paddle.dot(x, y),
        "torch": lambda x, y: torch.linalg.vecdot(x, y),
        "jax": lambda x, y: jnp.vecdot(x, y),
    }
    inputs = {"x": Float((30, 200)), "y": Float((30, 200))}
    dtypes = ("float64", "float32")
    dynamic_shapes = [{"x": (None, None), "y": (None, None)}, {"x": (None, 200), "y": (None, 200)}]


class TestDotWithoutXGradient(Variant, TestDot):
    no_grad_set = {"x"}


class TestDotWithoutYGradient(Variant, TestDot):
    no_grad_set = {"y"}
