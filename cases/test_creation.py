"""Results that depend on sizes or on integers alone, and so have no gradient."""

import numpy as np

from optest import Float, Int, prim

from .common import Case, Variant, jax, jnp, paddle, torch


class Creation(Case, abstract=True):
    inputs = {"x": Float((3, 5))}
    grad_order = 0
    dynamic_shapes = [{"x": (None, None)}]


class TestEye(Creation):
    """The sizes and the dtype are taken from an input, so that they are probed like any others."""

    op_type = "eye"
    python_api = {
        "numpy": lambda x: prim.eye(*x.shape, dtype=x.dtype),
        "paddle": lambda x: paddle.eye(
            *(paddle.shape(x)[axis] if size == -1 else size for axis, size in enumerate(x.shape)), dtype=x.dtype
        ),
        "torch": lambda x: torch.eye(*x.shape, dtype=x.dtype, device=x.device),
        "jax": lambda x: jnp.eye(*x.shape, dtype=x.dtype),
    }

    def reference(self, x):
        return np.equal(*np.indices(x.shape)).astype(x.dtype)


class TestFullLike(Creation):
    op_type = "full_like"
    python_api = {
        "numpy": prim.full_like,
        "paddle": lambda x, fill_value: paddle.full_like(x, fill_value),
        "torch": lambda x, fill_value: torch.full_like(x, fill_value),
        "jax": lambda x, fill_value: jnp.full_like(x, fill_value),
    }
    attrs = {"fill_value": -0.1}

    def reference(self, x, fill_value):
        return np.zeros_like(x) + fill_value


class TestFullLikeInfinite(Variant, TestFullLike):
    inputs = {"x": Float(())}
    attrs = {"fill_value": -np.inf}


class TestFullLikeLongInteger(Variant, TestFullLike):
    """A float64 cannot hold this value."""

    attrs = {"fill_value": 2**53 + 1}
    dtypes = ("int64",)


class TestNumel(Creation):
    op_type = "numel"
    python_api = {
        "numpy": prim.numel,
        "paddle": lambda x: paddle.numel(x),
    }

    def reference(self, x):
        return np.prod(x.shape, dtype=np.int64)


class TestNumelScalar(Variant, TestNumel):
    inputs = {"x": Float(())}


class TestOneHot(Creation):
    op_type = "one_hot"
    python_api = {
        "numpy": prim.one_hot,
        "paddle": lambda x, num_classes: paddle.nn.functional.one_hot(x, num_classes),
        "torch": lambda x, num_classes: torch.nn.functional.one_hot(x, num_classes).float(),
        "jax": lambda x, num_classes: jax.nn.one_hot(x, num_classes, dtype="float32"),
    }
    inputs = {"x": Int((3, 5), low=0, high=3)}
    attrs = {"num_classes": 4}
    dtypes = ("int64",)
    out_dtypes = ("float32",)

    def reference(self, x, num_classes):
        return np.eye(num_classes)[x]


class TestOneHotScalar(TestOneHot):
    inputs = {"x": Int((), low=0, high=0)}
    attrs = {"num_classes": 1}
    dynamic_shapes = []
