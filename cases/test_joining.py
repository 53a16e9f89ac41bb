"""One tensor from several, and several from one."""

import numpy as np

from optest import Float, prim

from .common import Case, Variant, jnp, paddle, torch


class TestConcat(Case):
    op_type = "concat"
    python_api = {
        "numpy": prim.concat,
        "paddle": lambda x, axis: paddle.concat(x, axis),
        "torch": lambda x, axis: torch.cat(x, axis),
        "jax": lambda x, axis: jnp.concatenate(x, axis),
    }
    inputs = {"x": [Float((3, 2)), Float((3, 1)), Float((3, 4))]}
    attrs = {"axis": -1}
    dynamic_shapes = [{"x": [(None, None), (None, 1), (None, None)]}]

    def reference(self, x, axis):
        return np.concatenate(x, axis)


class TestConcatSomeGradients(Variant, TestConcat):
    inputs = {"x": [Float((2, 3)), Float((0, 3)), Float((4, 3))]}
    attrs = {"axis": 0}
    dtypes = ("complex128",)
    no_grad_set = {"x[0]"}


class TestStack(Case):
    op_type = "stack"
    python_api = {
        "numpy": prim.stack,
        "paddle": lambda x, axis: paddle.stack(x, axis),
        "torch": lambda x, axis: torch.stack(x, axis),
        "jax": lambda x, axis: jnp.stack(x, axis),
    }
    inputs = {"x": [Float((3, 4)), Float((3, 4))]}
    attrs = {"axis": -2}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, axis):
        return np.moveaxis(np.array(x), 0, axis)


class TestStackScalars(Variant, TestStack):
    inputs = {"x": [Float(()), Float(()), Float(())]}
    attrs = {"axis": 0}
    no_grad_set = {"x[1]"}


class TestSplit(Case):
    op_type = "split"
    python_api = {
        "numpy": prim.split,
        "paddle": lambda x, num_or_sections, axis: paddle.split(x, num_or_sections, axis),
        "torch": lambda x, num_or_sections, axis: torch.split(
            x, [x.shape[axis] - sum(num_or_sections) - 1 if size == -1 else size for size in num_or_sections], axis
        ),
        "jax": lambda x, num_or_sections, axis: jnp.split(
            x, [num_or_sections[0], x.shape[axis] - num_or_sections[2]], axis
        ),
    }
    inputs = {"x": Float((3, 7))}
    attrs = {"num_or_sections": [2, -1, 1], "axis": -1}
    dynamic_shapes = [{"x": (None, 7)}]

    def reference(self, x, num_or_sections, axis):
        first, _, last = num_or_sections
        if first + last > x.shape[axis]:
            raise ValueError("the axis is shorter than its sections")
        return x[:, :first], x[:, first:-last], x[:, -last:]


class TestSplitUnknownRest(Variant, TestSplit):
    """The section that takes what is left has an unknown size."""

    python_api = {name: api for name, api in TestSplit.python_api.items() if name != "jax"}
    inputs = {"x": Float((1, 7))}
    dynamic_shapes = [{"x": (1, None)}]


class TestSplitEvenly(Variant, TestSplit):
    python_api = {
        **TestSplit.python_api,
        "torch": lambda x, num_or_sections, axis: torch.tensor_split(x, num_or_sections, axis),
        "jax": lambda x, num_or_sections, axis: jnp.split(x, num_or_sections, axis),
    }
    inputs = {"x": Float((6, 4))}
    attrs = {"num_or_sections": 3, "axis": 0}
    dynamic_shapes = [{"x": (6, None)}]

    def reference(self, x, num_or_sections, axis):
        return tuple(x.reshape(num_or_sections, len(x) // num_or_sections, -1))


class TestUnbind(Case):
    op_type = "unbind"
    python_api = {
        "numpy": prim.unbind,
        "paddle": lambda x, axis: paddle.unbind(x, axis),
        "torch": lambda x, axis: torch.unbind(x, axis),
        "jax": lambda x, axis: jnp.unstack(x, axis=axis),
    }
    inputs = {"x": Float((5, 3))}
    attrs = {"axis": -1}
    dynamic_shapes = [{"x": (None, 3)}]

    def reference(self, x, axis):
        if x.shape[axis] > 8:
            raise ValueError("a program with hundreds of results takes minutes to compile")
        return tuple(x.take(position, axis) for position in range(x.shape[axis]))


class TestUnbindVector(Variant, TestUnbind):
    inputs = {"x": Float((3,))}
    attrs = {"axis": 0}


class TestUnstack(TestUnbind):
    op_type = "unstack"
    python_api = {**TestUnbind.python_api, "numpy": prim.unstack, "paddle": lambda x, axis: paddle.unstack(x, axis)}
    inputs = {"x": Float((2, 3, 4))}
    attrs = {"axis": -3}
    dynamic_shapes = [{"x": (2, None, None)}]


class TestMeshgrid(Case):
    op_type = "meshgrid"
    python_api = {
        "numpy": prim.meshgrid,
        "paddle": lambda x, indexing: paddle.meshgrid(x, indexing=indexing),
        "torch": lambda x, indexing: torch.meshgrid(x, indexing=indexing),
        "jax": lambda x, indexing: jnp.meshgrid(*x, indexing=indexing),
    }
    inputs = {"x": [Float((3,)), Float((4,))]}
    attrs = {"indexing": "ij"}
    dynamic_shapes = [{"x": (None,)}]

    def reference(self, x, indexing):
        places = np.indices([part.size for part in x])
        grids = [part.ravel()[place] for part, place in zip(x, places, strict=True)]
        return tuple(grid.swapaxes(0, 1) if indexing == "xy" else grid for grid in grids)


class TestMeshgridCartesian(Variant, TestMeshgrid):
    inputs = {"x": [Float((2,)), Float((3,)), Float((1,))]}
    attrs = {"indexing": "xy"}


class TestMeshgridScalar(Variant, TestMeshgrid):
    """JAX takes only vectors."""

    python_api = {name: api for name, api in TestMeshgrid.python_api.items() if name != "jax"}
    inputs = {"x": [Float(()), Float((3,))]}
