"""Gathering by coordinates, with its double gradient."""

import numpy as np

from optest import Float, Index, prim

from ..common import Case, Variant, jnp, paddle


class TestGatherNd(Case):
    op_type = "gather_nd"
    python_api = {
        "numpy": prim.gather_nd,
        "paddle": lambda x, index: paddle.gather_nd(x, index),
        "torch": lambda x, index: x[index.unbind(-1)],
        "jax": lambda x, index: x[jnp.unstack(index, axis=-1)],
    }
    inputs = {"x": Float((3, 4, 5)), "index": Index((6, 2), into="x", axis=(0, 1), negative=True)}
    dynamic_shapes = [{"x": (None, None, None), "index": (None, 2)}]

    def reference(self, x, index):
        return x[tuple(np.moveaxis(index, -1, 0))]


class TestGatherNdElements(Variant, TestGatherNd):
    inputs = {"x": Float((3, 4)), "index": Index((5, 6, 2), into="x", axis=(0, 1), negative=True)}


class TestGatherNdDoubleGrad(Variant, TestGatherNd):
    inputs = {"x": Float((3, 4)), "index": Index((5, 1), into="x", axis=(0,), negative=True)}
    grad_order = 3
    prim_blacklist = ("gather_nd_grad",)


class TestGatherNdLarge(Variant, TestGatherNd):
    inputs = {"x": Float((512, 32, 32)), "index": Index((524288, 3), into="x", axis=(0, 1, 2))}
    dtypes = ("float32",)
