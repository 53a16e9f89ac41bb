"""The vector p-norm."""

from itertools import product

import numpy as np

from optest import Float, prim

from ..common import Case, Variant, jnp, paddle, torch


def every_mix(*shape):
    """Each way to leave one or more of the sizes unknown."""
    return [{"x": mix} for mix in product(*((None, size) for size in shape)) if None in mix]


class TestPNorm(Case):
    op_type = "p_norm"
    python_api = {
        "numpy": prim.p_norm,
        "paddle": lambda x, porder, axis, keepdim, asvector: paddle.linalg.vector_norm(
            x, porder, None if asvector else axis, keepdim
        ),
        "torch": lambda x, porder, axis, keepdim, asvector: torch.linalg.vector_norm(
            x, porder, None if asvector else axis, keepdim
        ),
        "jax": lambda x, porder, axis, keepdim, asvector: jnp.linalg.vector_norm(
            x, ord=porder, axis=None if asvector else axis, keepdims=keepdim
        ),
    }
    inputs = {"x": Float((4, 6))}
    attrs = {"porder": 2.0, "axis": -1, "keepdim": False, "asvector": False}
    dynamic_shapes = every_mix(4, 6)

    def reference(self, x, porder, axis, keepdim, asvector):
        if not 0 <= porder < np.inf and not (x.size if asvector else x.shape[axis]):
            raise ValueError("these orders have no identity, so the norm of no elements is undefined")
        if porder == np.inf:  # Only newer releases of numpy give 0 for no elements.
            return np.max(np.abs(x), axis=None if asvector else axis, keepdims=keepdim, initial=0)
        if asvector:
            return np.linalg.norm(x.reshape(-1), ord=porder).reshape((1,) * x.ndim * keepdim)
        return np.linalg.norm(x, ord=porder, axis=axis, keepdims=keepdim)


class TestPNormInfinity(TestPNorm):
    attrs = {**TestPNorm.attrs, "porder": np.inf, "axis": 0}
    dynamic_shapes = [{"x": (None, None)}]


class TestPNormThree(TestPNorm):
    attrs = {**TestPNorm.attrs, "porder": 3.0, "axis": -2, "keepdim": True}
    dynamic_shapes = [{"x": (None, None)}]


class TestPNormInfinityAsVector(Variant, TestPNorm):
    attrs = {**TestPNorm.attrs, "porder": np.inf, "asvector": True}
    dynamic_shapes = [{"x": (None, None)}]


class TestPNormMinusInfinity(Variant, TestPNorm):
    attrs = {**TestPNorm.attrs, "porder": -np.inf, "keepdim": True}


class TestPNormZero(Variant, TestPNorm):
    attrs = {**TestPNorm.attrs, "porder": 0.0}


class TestPNormHalf(Variant, TestPNorm):
    attrs = {**TestPNorm.attrs, "porder": 0.5}


class TestPNormOneVector(Variant, TestPNorm):
    inputs = {"x": Float((9,))}
    attrs = {**TestPNorm.attrs, "porder": 1.0, "axis": 0}
    dynamic_shapes = every_mix(9)


class TestPNormOneAndAHalfAsVector(Variant, TestPNorm):
    attrs = {**TestPNorm.attrs, "porder": 1.5, "asvector": True, "keepdim": True}


class TestPNormFractionalRank3(Variant, TestPNorm):
    inputs = {"x": Float((2, 3, 4))}
    attrs = {**TestPNorm.attrs, "porder": 2.7, "axis": 1}
    dynamic_shapes = every_mix(2, 3, 4)


class TestPNormMinusOne(Variant, TestPNorm):
    attrs = {**TestPNorm.attrs, "porder": -1.0}
