"""Writing to, or adding to, the elements that an index names."""

import numpy as np

from optest import Bool, Float, Index, prim

from .common import Case, Variant, jnp, paddle, torch


def written(x, indices, value, accumulate):
    """Write to one place at a time, in order."""
    columns = np.broadcast_arrays(*indices)
    value = np.broadcast_to(value, columns[0].shape + x.shape[len(columns) :])
    for at in np.ndindex(columns[0].shape):
        place = tuple(column[at] for column in columns)
        x[place] = x[place] + value[at] if accumulate else value[at]
    return x


class TestScatter(Case):
    """Every framework leaves open which of several writes to one row wins."""

    op_type = "scatter"
    python_api = {
        "numpy": prim.scatter,
        "paddle": lambda x, index, updates, overwrite: paddle.scatter(x, index, updates, overwrite),
        "torch": lambda x, index, updates, overwrite: torch.index_copy(x, 0, index, updates),
        "jax": lambda x, index, updates, overwrite: x.at[index].set(updates),
    }
    inputs = {"x": Float((5, 2)), "index": Index((3,), into="x", unique=True), "updates": Float((3, 2))}
    attrs = {"overwrite": True}
    dynamic_shapes = [{"x": (None, None), "index": (None,), "updates": (None, None)}]

    def reference(self, x, index, updates, overwrite):
        x[index] = 0
        return written(x, [index], updates, accumulate=not overwrite)


class TestScatterRepeats(Variant, TestScatter):
    """The built-in op promises that the last write wins."""

    python_api = {"numpy": prim.scatter}
    inputs = {"x": Float((4, 2)), "index": Index((5,), into="x", negative=True), "updates": Float((5, 2))}
    dynamic_shapes = TestScatter.dynamic_shapes


class TestScatterSum(TestScatterRepeats):
    python_api = {
        **TestScatter.python_api,
        "torch": lambda x, index, updates, overwrite: x.index_fill(0, index, 0).index_put((index,), updates, True),
        "jax": lambda x, index, updates, overwrite: x.at[index].set(0).at[index].add(updates),
    }
    attrs = {"overwrite": False}


class TestScatterScalarIndex(Variant, TestScatter):
    python_api = {name: api for name, api in TestScatter.python_api.items() if name != "torch"}
    inputs = {"x": Float((4, 3)), "index": Index((), into="x"), "updates": Float((3,))}


class TestScatterNdAdd(Case):
    op_type = "scatter_nd_add"
    python_api = {
        "numpy": prim.scatter_nd_add,
        "paddle": lambda x, index, updates: paddle.scatter_nd_add(x, index, updates),
        "torch": lambda x, index, updates: torch.index_put(x, index.unbind(-1), updates, accumulate=True),
        "jax": lambda x, index, updates: x.at[jnp.unstack(index, axis=-1)].add(updates),
    }
    inputs = {"x": Float((3, 4)), "index": Index((5, 2), into="x", axis=(0, 1), negative=True), "updates": Float((5,))}
    dynamic_shapes = [{"x": (None, None), "index": (None, 2), "updates": (None,)}]

    def reference(self, x, index, updates):
        return written(x, np.moveaxis(index, -1, 0), updates, accumulate=True)


class TestScatterNdAddRows(Variant, TestScatterNdAdd):
    inputs = {"x": Float((4, 3)), "index": Index((2, 3, 1), into="x", axis=(0,)), "updates": Float((2, 3, 3))}


class TestIndexAdd(Case):
    op_type = "index_add"
    python_api = {
        "numpy": prim.index_add,
        "paddle": lambda x, index, axis, value: paddle.index_add(x, index, axis, value),
        "torch": lambda x, index, axis, value: torch.index_add(x, axis, index, value),
        "jax": lambda x, index, axis, value: x.at[(slice(None),) * (axis % x.ndim) + (index,)].add(value),
    }
    inputs = {"x": Float((3, 4)), "index": Index((5,), into="x", axis=1), "value": Float((3, 5))}
    attrs = {"axis": -1}
    dynamic_shapes = [{"x": (None, None), "index": (None,), "value": (None, None)}]

    def reference(self, x, index, axis, value):
        return np.moveaxis(written(np.moveaxis(x, axis, 0), [index], np.moveaxis(value, axis, 0), True), 0, axis)


class TestIndexAddNegative(Variant, TestIndexAdd):
    """PyTorch takes no negative index here."""

    python_api = {name: api for name, api in TestIndexAdd.python_api.items() if name != "torch"}
    inputs = {"x": Float((4, 3)), "index": Index((5,), into="x", negative=True), "value": Float((5, 3))}
    attrs = {"axis": 0}


class TestIndexPut(Case):
    op_type = "index_put"
    python_api = {
        "numpy": prim.index_put,
        "paddle": lambda x, indices, value, accumulate: paddle.index_put(x, tuple(indices), value, accumulate),
        "torch": lambda x, indices, value, accumulate: torch.index_put(x, indices, value, accumulate),
        "jax": lambda x, indices, value, accumulate: getattr(x.at[tuple(indices)], "add" if accumulate else "set")(
            value
        ),
    }
    inputs = {
        "x": Float((3, 4)),
        "indices": [Index((5,), into="x", axis=0, negative=True), Index((5,), into="x", axis=1, negative=True)],
        "value": Float((5,)),
    }
    attrs = {"accumulate": True}
    dynamic_shapes = [{"x": (None, None), "indices": (None,), "value": (None,)}]
    reference = staticmethod(written)


class TestIndexPutAssign(Variant, TestIndexPut):
    """Every framework leaves open which of several writes to one place wins."""

    inputs = {"x": Float((5, 2)), "indices": [Index((3,), into="x", unique=True)], "value": Float((3, 2))}
    attrs = {"accumulate": False}
    dynamic_shapes = [{"x": (None, None), "indices": (None,), "value": (None, None)}]


class TestIndexPutBroadcast(Variant, TestIndexPut):
    inputs = {
        "x": Float((3, 3, 2)),
        "indices": [Index((4, 1), into="x", axis=0), Index((3,), into="x", axis=1)],
        "value": Float((4, 1, 2)),
    }


class TestIndexPutMask(Variant, TestIndexPut):
    """JAX cannot trace a mask as an index."""

    python_api = {name: api for name, api in TestIndexPut.python_api.items() if name != "jax"}
    inputs = {"x": Float((6, 3)), "indices": [Bool((6,))], "value": Float((3,))}
    attrs = {"accumulate": False}

    def reference(self, x, indices, value, accumulate):
        return np.where(indices[0][:, None], value, x)


def assigned(x, indices, value):
    out = x.clone()
    out[tuple(indices)] = value
    return out


class TestIndexElementwisePutWithTensor(Variant, TestIndexPut):
    """Paddle's name for `x[indices] = value`, which is index_put everywhere else."""

    op_type = "index_elementwise_put_with_tensor"
    python_api = {"paddle": assigned}
    inputs = TestIndexPutAssign.inputs
    attrs = {}

    def reference(self, x, indices, value):
        return written(x, indices, value, accumulate=False)


class TestIndexElementwisePut(TestIndexElementwisePutWithTensor):
    op_type = "index_elementwise_put"
    inputs = {"x": Float((5, 2)), "indices": [Index((3,), into="x", negative=True)]}
    attrs = {"value": 0.1}
