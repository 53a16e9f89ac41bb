"""The same elements in another shape, or repeated."""

import math

import numpy as np

from optest import Float, prim

from .common import Case, Variant, jax, jnp, paddle, torch


class TestReshape(Case):
    op_type = "reshape"
    python_api = {
        "numpy": prim.reshape,
        "paddle": lambda x, shape: paddle.reshape(x, shape),
        "torch": lambda x, shape: torch.reshape(x, shape),
        "jax": lambda x, shape: jnp.reshape(x, shape),
    }
    inputs = {"x": Float((4, 6))}
    attrs = {"shape": (3, -1, 2)}
    dynamic_shapes = [{"x": (None, 6)}]

    def reference(self, x, shape):
        return x.reshape(shape)


class TestReshapeScalar(Variant, TestReshape):
    inputs = {"x": Float((1, 1))}
    attrs = {"shape": ()}


class TestFlatten(Case):
    op_type = "flatten"
    python_api = {
        "numpy": prim.flatten,
        "paddle": lambda x, start_axis, stop_axis: paddle.flatten(x, start_axis, stop_axis),
        "torch": lambda x, start_axis, stop_axis: torch.flatten(x, start_axis, stop_axis),
        "jax": lambda x, start_axis, stop_axis: jax.lax.collapse(x, start_axis, stop_axis + 1 or None),
    }
    inputs = {"x": Float((2, 3, 4))}
    attrs = {"start_axis": -3, "stop_axis": 1}
    dynamic_shapes = [{"x": (None, None, None)}]

    def reference(self, x, start_axis, stop_axis):
        merged = slice(start_axis, stop_axis + 1 or None)
        shape = list(x.shape)
        shape[merged] = [math.prod(shape[merged])]
        return x.reshape(shape)


class TestFlattenScalar(Variant, TestFlatten):
    inputs = {"x": Float(())}
    attrs = {"start_axis": 0, "stop_axis": -1}


class TestSqueeze(Case):
    op_type = "squeeze"
    python_api = {
        "numpy": prim.squeeze,
        "paddle": lambda x, axis: paddle.squeeze(x, axis),
        "torch": lambda x, axis: torch.squeeze(x) if axis is None else torch.squeeze(x, axis),
        "jax": lambda x, axis: jnp.squeeze(x, axis),
    }
    inputs = {"x": Float((1, 3, 1, 4))}
    attrs = {"axis": (0, -2)}
    dynamic_shapes = [{"x": (1, None, 1, None)}]

    def reference(self, x, axis):
        return np.squeeze(x, axis)


class TestSqueezeAll(Variant, TestSqueeze):
    attrs = {"axis": None}


class TestSqueezeLongAxis(Variant, TestSqueeze):
    """A named axis whose size is not 1 stays, where JAX raises."""

    python_api = {name: api for name, api in TestSqueeze.python_api.items() if name != "jax"}
    inputs = {"x": Float((1, 3, 1))}
    attrs = {"axis": (1, 2)}

    def reference(self, x, axis):
        return x.reshape([size for at, size in enumerate(x.shape) if size != 1 or at not in axis])


class TestUnsqueeze(Case):
    op_type = "unsqueeze"
    python_api = {
        "numpy": prim.unsqueeze,
        "paddle": lambda x, axis: paddle.unsqueeze(x, axis),
        "torch": lambda x, axis: torch.unsqueeze(x, axis),
        "jax": lambda x, axis: jnp.expand_dims(x, axis),
    }
    inputs = {"x": Float((3, 4))}
    attrs = {"axis": -2}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, axis):
        return np.expand_dims(x, axis)


class TestUnsqueezeScalar(Variant, TestUnsqueeze):
    inputs = {"x": Float(())}
    attrs = {"axis": 0}


class TestUnsqueezeSeveral(Variant, TestUnsqueeze):
    """Axes are inserted one after another, each counted in the result so far."""

    python_api = {name: TestUnsqueeze.python_api[name] for name in ("numpy", "paddle")}
    attrs = {"axis": (2, 0, -3)}
    dynamic_shapes = TestUnsqueeze.dynamic_shapes

    def reference(self, x, axis):
        return x[None, :, None, :, None]


class TestTranspose(Case):
    op_type = "transpose"
    python_api = {
        "numpy": prim.transpose,
        "paddle": lambda x, perm: paddle.transpose(x, perm),
        "torch": lambda x, perm: torch.permute(x, perm),
        "jax": lambda x, perm: jnp.transpose(x, perm),
    }
    inputs = {"x": Float((2, 3, 4))}
    attrs = {"perm": (1, 2, 0)}
    dynamic_shapes = [{"x": (None, None, None)}]

    def reference(self, x, perm):
        return np.einsum(x, list(range(x.ndim)), [axis % x.ndim for axis in perm])


class TestTransposeNegative(Variant, TestTranspose):
    inputs = {"x": Float((3, 3, 3))}
    attrs = {"perm": (-1, 0, -2)}
    dtypes = ("complex128",)


class TestExpand(Case):
    op_type = "expand"
    python_api = {
        "numpy": prim.expand,
        "paddle": lambda x, shape: paddle.expand(x, shape),
        "torch": lambda x, shape: x.expand(shape),
        "jax": lambda x, shape: jnp.broadcast_to(
            x, [x.shape[at - len(shape)] if size == -1 else size for at, size in enumerate(shape)]
        ),
    }
    inputs = {"x": Float((5, 1))}
    attrs = {"shape": (2, -1, 3)}
    dynamic_shapes = [{"x": (None, 1)}]

    def reference(self, x, shape):
        return x * np.ones([1 if size == -1 else size for size in shape])


class TestExpandUnknownOne(Variant, TestExpand):
    """The unknown size is 4 in some runs, and 1 in others."""

    python_api = {name: TestExpand.python_api[name] for name in ("numpy", "paddle")}
    inputs = {"x": Float((4, 3))}
    attrs = {"shape": (2, 4, -1)}
    dynamic_shapes = [{"x": (None, None)}]


class TestExpandScalar(Variant, TestExpand):
    inputs = {"x": Float(())}
    attrs = {"shape": (2, 3)}


class TestTile(Case):
    op_type = "tile"
    python_api = {
        "numpy": prim.tile,
        "paddle": lambda x, repeat_times: paddle.tile(x, repeat_times),
        "torch": lambda x, repeat_times: torch.tile(x, repeat_times),
        "jax": lambda x, repeat_times: jnp.tile(x, repeat_times),
    }
    inputs = {"x": Float((3, 4))}
    attrs = {"repeat_times": (2, 1, 3)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, repeat_times):
        x = np.array(x, ndmin=len(repeat_times))
        for axis, count in enumerate(repeat_times, -len(repeat_times)):
            x = np.concatenate([x] * count, axis)
        return x


class TestTileFewerCounts(Variant, TestTile):
    attrs = {"repeat_times": (2,)}
    dtypes = ("complex128",)
    dynamic_shapes = TestTile.dynamic_shapes


class TestTileScalar(Variant, TestTile):
    inputs = {"x": Float(())}
    attrs = {"repeat_times": (2, 3)}
