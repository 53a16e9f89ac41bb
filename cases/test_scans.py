"""Running sums and products."""

import numpy as np

from optest import Float, prim

from .common import Case, Variant, jax, jnp, paddle, torch


class Scan(Case, abstract=True):
    inputs = {"x": Float((3, 5))}
    attrs = {"axis": -1}
    dynamic_shapes = [{"x": (None, None)}]


class TestCumsum(Scan):
    op_type = "cumsum"
    python_api = {
        "numpy": prim.cumsum,
        "paddle": lambda x, axis: paddle.cumsum(x, axis),
        "torch": lambda x, axis: torch.cumsum(x.flatten(), 0) if axis is None else torch.cumsum(x, axis),
        "jax": lambda x, axis: jnp.cumsum(x, axis),
    }

    def reference(self, x, axis):
        return x.cumsum(axis)


class TestCumsumFlattened(Variant, TestCumsum):
    attrs = {"axis": None}
    dynamic_shapes = Scan.dynamic_shapes


class TestCumsumComplex(Variant, TestCumsum):
    attrs = {"axis": 0}
    dtypes = ("complex128",)


class TestCumsumExclusiveReversed(Variant, TestCumsum):
    python_api = {
        "numpy": lambda x, axis: prim.cumsum(x, axis, exclusive=True, reverse=True),
        "paddle": lambda x, axis: paddle._C_ops.cumsum(x, axis, False, True, True),
    }

    def reference(self, x, axis):
        return np.pad(x, ((0, 0), (0, 1)))[:, :0:-1].cumsum(axis)[:, ::-1]


class TestCumprod(Scan):
    op_type = "cumprod"
    python_api = {
        "numpy": prim.cumprod,
        "paddle": lambda x, axis: paddle.cumprod(x, axis),
        "torch": lambda x, axis: torch.cumprod(x, axis),
        "jax": lambda x, axis: jnp.cumprod(x, axis),
    }

    def reference(self, x, axis):
        return x.cumprod(axis)


class TestCumprodComplex(Variant, TestCumprod):
    attrs = {"axis": 0}
    dtypes = ("complex128",)


class TestCumprodExclusiveReversed(Variant, TestCumprod):
    python_api = {
        "numpy": lambda x, axis: prim.cumprod(x, axis, exclusive=True, reverse=True),
        "paddle": lambda x, axis: paddle._C_ops.cumprod(x, axis, True, True),
    }

    def reference(self, x, axis):
        return np.pad(x, ((0, 0), (0, 1)), constant_values=1)[:, :0:-1].cumprod(axis)[:, ::-1]


class TestLogcumsumexp(Scan):
    op_type = "logcumsumexp"
    python_api = {
        "numpy": prim.logcumsumexp,
        "paddle": lambda x, axis: paddle.logcumsumexp(x, axis),
        "torch": lambda x, axis: torch.logcumsumexp(x.flatten(), 0) if axis is None else torch.logcumsumexp(x, axis),
        "jax": lambda x, axis: jax.lax.cumlogsumexp(x.ravel()) if axis is None else jax.lax.cumlogsumexp(x, axis),
    }
    attrs = {"axis": 1}

    def reference(self, x, axis):
        return np.logaddexp.accumulate(x.ravel() if axis is None else x, axis or 0)


class TestLogcumsumexpFlattened(Variant, TestLogcumsumexp):
    inputs = {"x": Float((2, 3))}
    attrs = {"axis": None}


class TestLogcumsumexpReversed(Variant, TestLogcumsumexp):
    python_api = {
        "numpy": lambda x, axis: prim.logcumsumexp(x, axis, reverse=True),
        "paddle": lambda x, axis: paddle._C_ops.logcumsumexp(x, axis, False, False, True),
        "jax": lambda x, axis: jax.lax.cumlogsumexp(x, axis, reverse=True),
    }
    attrs = {"axis": 0}

    def reference(self, x, axis):
        return np.flip(super().reference(np.flip(x, axis), axis), axis)
