"""Ops whose result is, element by element, one of their inputs."""

import numpy as np

from optest import Bool, Built, Float, prim

from .common import Case, Variant, jnp, paddle, torch
from .pairs import Broadcast, Pair


def with_nans(rng, shape):
    return np.where(rng.random(shape) < 0.3, np.nan, rng.uniform(-2, 2, shape))


class TestMaximum(Pair):
    op_type = "maximum"
    python_api = {
        "numpy": prim.maximum,
        "paddle": lambda x, y: paddle.maximum(x, y),
        "torch": lambda x, y: torch.maximum(x, y),
        "jax": lambda x, y: jnp.maximum(x, y),
    }

    def reference(self, x, y):
        return np.where((x > y) | np.isnan(x), x, y)


class TestMaximumBroadcast(Broadcast, TestMaximum):
    pass


class TestMinimum(Pair):
    op_type = "minimum"
    python_api = {
        "numpy": prim.minimum,
        "paddle": lambda x, y: paddle.minimum(x, y),
        "torch": lambda x, y: torch.minimum(x, y),
        "jax": lambda x, y: jnp.minimum(x, y),
    }

    def reference(self, x, y):
        return np.where((x < y) | np.isnan(x), x, y)


class TestMinimumBroadcast(Broadcast, TestMinimum):
    pass


class TestMaximumOfScalar(Variant, TestMaximum):
    inputs = {"x": Float((3, 5)), "y": Float(())}


class TestFmax(Pair):
    op_type = "fmax"
    python_api = {
        "numpy": prim.fmax,
        "paddle": lambda x, y: paddle.fmax(x, y),
        "torch": lambda x, y: torch.fmax(x, y),
        "jax": lambda x, y: jnp.fmax(x, y),
    }

    def reference(self, x, y):
        return np.where((x > y) | np.isnan(y), x, y)


class TestFmaxBroadcast(Broadcast, TestFmax):
    pass


class TestFmaxNan(Variant, TestFmax):
    inputs = {"x": Built((3, 5), with_nans), "y": Float((3, 5))}
    no_grad_set = {"x"}


class TestFmin(Pair):
    op_type = "fmin"
    python_api = {
        "numpy": prim.fmin,
        "paddle": lambda x, y: paddle.fmin(x, y),
        "torch": lambda x, y: torch.fmin(x, y),
        "jax": lambda x, y: jnp.fmin(x, y),
    }

    def reference(self, x, y):
        return np.where((x < y) | np.isnan(y), x, y)


class TestFminBroadcast(Broadcast, TestFmin):
    pass


class TestFminNan(Variant, TestFmin):
    inputs = {"x": Float((3, 5)), "y": Built((3, 5), with_nans)}
    no_grad_set = {"y"}


class TestHeaviside(Pair):
    op_type = "heaviside"
    python_api = {
        "numpy": prim.heaviside,
        "paddle": lambda x, y: paddle.heaviside(x, y),
        "torch": lambda x, y: torch.heaviside(x, y),
        "jax": lambda x, y: jnp.heaviside(x, y),
    }

    def reference(self, x, y):
        return np.where(x == 0, y, np.where(np.isnan(x), x, x > 0))


class TestHeavisideBroadcast(Broadcast, TestHeaviside):
    no_grad_set = {"x"}


class TestClip(Case):
    op_type = "clip"
    python_api = {
        "numpy": prim.clip,
        "paddle": lambda x, min, max: paddle.clip(x, min, max),
        "torch": lambda x, min, max: torch.clip(x, min, max),
        "jax": lambda x, min, max: jnp.clip(x, min, max),
    }
    inputs = {"x": Float((3, 5))}
    attrs = {"min": -0.5, "max": 1.25}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, min, max):
        raised = x if min is None else np.maximum(x, min)
        return raised if max is None else np.minimum(raised, max)


class TestClipBelow(Variant, TestClip):
    attrs = {"min": 0.1, "max": None}


class TestClipAbove(Variant, TestClip):
    attrs = {"min": None, "max": 0.0}


class TestClipToOneValue(Variant, TestClip):
    attrs = {"min": 0.5, "max": 0.5}


class TestWhere(Case):
    op_type = "where"
    python_api = {
        "numpy": prim.where,
        "paddle": lambda condition, x, y: paddle.where(condition, x, y),
        "torch": lambda condition, x, y: torch.where(condition, x, y),
        "jax": lambda condition, x, y: jnp.where(condition, x, y),
    }
    inputs = {"condition": Bool((3, 5)), "x": Float((3, 5)), "y": Float((3, 5))}
    dynamic_shapes = [{"condition": (None, None), "x": (None, None), "y": (None, None)}]

    def reference(self, condition, x, y):
        return np.where(condition, x, y)


class TestWhereBroadcast(Broadcast, TestWhere):
    inputs = {"condition": Bool((3, 5)), **Broadcast.inputs}
    dynamic_shapes = [{"condition": (None, None), "x": (None, 1, None), "y": (None, 1)}]


class TestWhereComplex(Variant, TestWhere):
    dtypes = ("complex128",)


class TestMaskedFill(Case):
    op_type = "masked_fill"
    python_api = {
        "numpy": prim.masked_fill,
        "paddle": lambda x, mask, value: paddle.masked_fill(x, mask, value),
        "torch": lambda x, mask, value: torch.masked_fill(x, mask, value),
    }
    inputs = {"x": Float((3, 5)), "mask": Bool((3, 5)), "value": Float(())}
    dynamic_shapes = [{"x": (None, None), "mask": (None, None)}]

    def reference(self, x, mask, value):
        return np.where(mask, value, x)


class TestMaskedFillBroadcast(Variant, TestMaskedFill):
    inputs = {"x": Float((2, 1, 5)), "mask": Bool((3, 1)), "value": Float(())}
    dynamic_shapes = [{"x": (None, 1, None), "mask": (None, 1)}]


class TestMaskedFillNumber(Variant, TestMaskedFill):
    inputs = {"x": Float((3, 5)), "mask": Bool((5,))}
    attrs = {"value": -0.1}
