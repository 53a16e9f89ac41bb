"""Reading and writing at indices along one axis."""

import numpy as np

from optest import Float, Index, prim

from ..common import Case, Variant, jnp, paddle, torch


class TestTakeAlongAxis(Case):
    op_type = "take_along_axis"
    python_api = {
        "numpy": prim.take_along_axis,
        "paddle": lambda x, index, axis: paddle.take_along_axis(x, index, axis),
        "torch": lambda x, index, axis: torch.take_along_dim(x, index, axis),
        "jax": lambda x, index, axis: jnp.take_along_axis(x, index, axis),
    }
    inputs = {"x": Float((3, 5)), "index": Index((3, 6), into="x", axis=1)}
    attrs = {"axis": 1}
    dynamic_shapes = [{"x": (None, None), "index": (None, None)}]

    def reference(self, x, index, axis):
        return np.take_along_axis(x, index, axis)


class TestTakeAlongAxisNegative(Variant, TestTakeAlongAxis):
    inputs = {"x": Float((5, 3)), "index": Index((6, 3), into="x", axis=0, negative=True)}
    attrs = {"axis": -2}


def put_along_axis(x, index, value, axis, reduce, include_self):
    """Write one slice of the index at a time, in order, so that no position is written twice at once."""
    out, index, value = (np.moveaxis(array, axis, 0) for array in (x, index, value))
    others = np.indices(index.shape[1:], sparse=True)
    if index.shape[1:] != out.shape[1:] or index.shape[1:] != value.shape[1:] or len(index) > len(value):
        raise ValueError("the shapes do not match")
    combine = {"assign": lambda old, new: new, "mul": np.multiply, "amin": np.minimum, "amax": np.maximum}
    counts = np.full(out.shape, int(include_self))
    for positions, new in zip(index, value, strict=False):
        at = (positions, *others)
        out[at] = np.where(counts[at] > 0, combine.get(reduce, np.add)(out[at], new), new)
        counts[at] += 1
    return np.moveaxis(out / np.maximum(counts, 1) if reduce == "mean" else out, 0, axis)


class TestPutAlongAxis(Case):
    op_type = "put_along_axis"
    python_api = {
        "numpy": prim.put_along_axis,
        "paddle": lambda x, index, value, axis, reduce, include_self: paddle.put_along_axis(
            x, index, value, axis, reduce, include_self, broadcast=False
        ),
    }
    inputs = {"x": Float((3, 5)), "index": Index((3, 4), into="x", axis=1), "value": Float((3, 4))}
    attrs = {"axis": 1, "reduce": "assign", "include_self": True}
    dynamic_shapes = [{"x": (None, None), "index": (None, None), "value": (None, None)}]

    def reference(self, x, index, value, axis, reduce, include_self):
        if reduce not in ("add", "mul") and index.shape[axis] > 32:
            raise ValueError("Paddle unrolls these modes along the index, for minutes; see the Long cases")
        return put_along_axis(x, index, value, axis, reduce, include_self)


class TestPutAlongAxisUnique(Variant, TestPutAlongAxis):
    """PyTorch and JAX leave open which of several writes to one position wins."""

    python_api = {
        **TestPutAlongAxis.python_api,
        "torch": lambda x, index, value, axis, reduce, include_self: torch.scatter(x, axis, index, value),
        "jax": lambda x, index, value, axis, reduce, include_self: jnp.put_along_axis(
            x, index, value, axis, inplace=False
        ),
    }
    inputs = {"x": Float((5, 3)), "index": Index((4, 3), into="x", axis=0, unique=True), "value": Float((4, 3))}
    attrs = {**TestPutAlongAxis.attrs, "axis": -2}
    dynamic_shapes = TestPutAlongAxis.dynamic_shapes


class TestPutAlongAxisMul(TestPutAlongAxis):
    python_api = {
        **TestPutAlongAxis.python_api,
        "torch": lambda x, index, value, axis, reduce, include_self: torch.scatter_reduce(
            x, axis, index, value, {"add": "sum", "mul": "prod"}.get(reduce, reduce), include_self=include_self
        ),
    }
    attrs = {**TestPutAlongAxis.attrs, "reduce": "mul"}


class Mode(Variant, TestPutAlongAxisMul, abstract=True):
    dynamic_shapes = TestPutAlongAxis.dynamic_shapes


class TestPutAlongAxisAssignWithoutSelf(Variant, TestPutAlongAxis):
    attrs = {"axis": 1, "reduce": "assign", "include_self": False}


class TestPutAlongAxisAdd(Mode):
    attrs = {"axis": 1, "reduce": "add", "include_self": True}


class TestPutAlongAxisAddWithoutSelf(Mode):
    attrs = {"axis": -1, "reduce": "add", "include_self": False}


class TestPutAlongAxisMulWithoutSelf(Mode):
    attrs = {"axis": 1, "reduce": "mul", "include_self": False}


class TestPutAlongAxisShortIndex(Variant, TestPutAlongAxisMul):
    """PyTorch and Paddle ignore the values beyond the end of the index."""

    python_api = {name: TestPutAlongAxisMul.python_api[name] for name in ("paddle", "torch")}
    inputs = {"x": Float((3, 5)), "index": Index((3, 2), into="x", axis=1), "value": Float((3, 4))}


class TestPutAlongAxisSingleIndex(TestPutAlongAxisShortIndex):
    inputs = {"x": Float((3, 5)), "index": Index((3, 1), into="x", axis=1), "value": Float((3, 4))}


class TestPutAlongAxisMean(Mode):
    attrs = {"axis": 1, "reduce": "mean", "include_self": True}


class TestPutAlongAxisMeanWithoutSelf(Mode):
    attrs = {"axis": 1, "reduce": "mean", "include_self": False}


class TestPutAlongAxisMax(Mode):
    attrs = {"axis": 1, "reduce": "amax", "include_self": True}


class TestPutAlongAxisMaxWithoutSelf(Mode):
    attrs = {"axis": 1, "reduce": "amax", "include_self": False}


class TestPutAlongAxisMin(Mode):
    attrs = {"axis": 1, "reduce": "amin", "include_self": True}


class TestPutAlongAxisMinWithoutSelf(Mode):
    attrs = {"axis": 1, "reduce": "amin", "include_self": False}


class TestPutAlongAxisMaxLong(Variant, TestPutAlongAxisMul):
    """Kernels only, and so with an index of any length."""

    attrs = {"axis": 1, "reduce": "amax", "include_self": True}
    grad_order = 1
    check_prim = False
    reference = staticmethod(put_along_axis)


class TestPutAlongAxisMeanLong(TestPutAlongAxisMaxLong):
    attrs = {"axis": 1, "reduce": "mean", "include_self": False}


class TestPutAlongAxisAssignLong(TestPutAlongAxisMaxLong):
    python_api = TestPutAlongAxis.python_api
    attrs = TestPutAlongAxis.attrs


class BuiltInComposite:
    """The built-in rules do not loop over the index, so they are checked at any length."""

    python_api = {"numpy": prim.put_along_axis}
    check_prim = True


class TestPutAlongAxisMaxLongComposite(BuiltInComposite, TestPutAlongAxisMaxLong):
    pass


class TestPutAlongAxisMeanLongComposite(BuiltInComposite, TestPutAlongAxisMeanLong):
    pass


class TestPutAlongAxisAssignLongComposite(BuiltInComposite, TestPutAlongAxisAssignLong):
    pass
