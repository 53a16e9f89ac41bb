"""Reading the elements that an index or a mask names."""

import numpy as np

from optest import Bool, Float, Index, prim

from .common import Case, Variant, jnp, paddle, torch


class TestGather(Case):
    op_type = "gather"
    python_api = {
        "numpy": prim.gather,
        "paddle": lambda x, index, axis: paddle.gather(x, index, axis),
        "torch": lambda x, index, axis: x[(slice(None),) * (axis % x.ndim) + (index,)],
        "jax": lambda x, index, axis: jnp.take(x, index, axis),
    }
    inputs = {"x": Float((4, 3)), "index": Index((6,), into="x", axis=0)}
    attrs = {"axis": 0}
    dynamic_shapes = [{"x": (None, None), "index": (None,)}]

    def reference(self, x, index, axis):
        return np.take(x, index, axis)


class TestGatherNegative(Variant, TestGather):
    inputs = {"x": Float((2, 3, 4)), "index": Index((5,), into="x", axis=2, negative=True, dtype="int32")}
    attrs = {"axis": -1}


class TestGatherScalarIndex(Variant, TestGather):
    inputs = {"x": Float((3, 4)), "index": Index((), into="x", axis=1)}
    attrs = {"axis": 1}


class TestIndexSelect(TestGather):
    op_type = "index_select"
    python_api = {
        "numpy": prim.index_select,
        "paddle": lambda x, index, axis: paddle.index_select(x, index, axis),
        "torch": lambda x, index, axis: torch.index_select(x, axis, index),
        "jax": lambda x, index, axis: jnp.take(x, index, axis),
    }
    inputs = {"x": Float((3, 4)), "index": Index((6,), into="x", axis=1)}
    attrs = {"axis": -1}


class TestIndexSelectNegative(Variant, TestIndexSelect):
    """PyTorch takes no negative index here."""

    python_api = {name: TestIndexSelect.python_api[name] for name in ("numpy", "jax")}
    inputs = {"x": Float((4, 3)), "index": Index((6,), into="x", axis=0, negative=True)}
    attrs = {"axis": 0}
    dtypes = ("complex128",)


class TestIndexSelectNegativeForward(TestIndexSelectNegative):
    """Paddle's gradient writes outside its buffer here, which would spoil later checks. See the known fault."""

    python_api = {"paddle": TestIndexSelect.python_api["paddle"]}
    dtypes = ("float64",)
    grad_order = 0


class TestIndexSample(Case):
    op_type = "index_sample"
    python_api = {
        "numpy": prim.index_sample,
        "paddle": lambda x, index: paddle.index_sample(x, index),
        "torch": lambda x, index: torch.gather(x, 1, index),
        "jax": lambda x, index: jnp.take_along_axis(x, index, 1),
    }
    inputs = {"x": Float((3, 5)), "index": Index((3, 4), into="x", axis=1)}
    dynamic_shapes = [{"x": (None, None), "index": (None, None)}]

    def reference(self, x, index):
        return x[np.arange(len(x))[:, None], index]


class TestEmbedding(Case):
    op_type = "embedding"
    python_api = {
        "numpy": prim.embedding,
        "paddle": lambda x, weight: paddle.nn.functional.embedding(x, weight),
        "torch": lambda x, weight: torch.nn.functional.embedding(x, weight),
        "jax": lambda x, weight: weight[x],
    }
    inputs = {"x": Index((2, 4), into="weight"), "weight": Float((5, 3))}
    dynamic_shapes = [{"x": (None, None), "weight": (5, None)}]

    def reference(self, x, weight, padding_idx=None):
        if padding_idx is not None:
            weight[padding_idx] = 0
        return np.take(weight, x, 0)


class TestEmbeddingUnknownRows(Variant, TestEmbedding):
    inputs = {"x": Index((), into="weight"), "weight": Float((5, 3))}
    dynamic_shapes = [{"weight": (None, 3)}]


def torch_padded_embedding(x, weight, padding_idx):
    """PyTorch drops the padding row's gradient, and leaves it to the caller to keep that row at zero."""
    row = torch.zeros_like(weight)
    row[padding_idx] = weight.detach()[padding_idx]
    return torch.nn.functional.embedding(x, torch.where(row.isfinite(), weight - row, 0), padding_idx)


class TestEmbeddingPadded(Variant, TestEmbedding):
    python_api = {
        "numpy": prim.embedding,
        "paddle": lambda x, weight, padding_idx: paddle.nn.functional.embedding(x, weight, padding_idx),
        "torch": torch_padded_embedding,
    }
    inputs = {"x": Index((12,), into="weight"), "weight": Float((3, 2))}
    attrs = {"padding_idx": -1}


class TestMaskedSelect(Case):
    op_type = "masked_select"
    python_api = {
        "numpy": prim.masked_select,
        "paddle": lambda x, mask: paddle.masked_select(x, mask),
        "torch": lambda x, mask: torch.masked_select(x, mask),
    }
    inputs = {"x": Float((3, 4)), "mask": Bool((3, 4))}
    dynamic_shapes = [{"x": (None, None), "mask": (None, None)}]

    def reference(self, x, mask):
        return np.extract(*np.broadcast_arrays(mask, x))


class TestMaskedSelectBroadcast(Variant, TestMaskedSelect):
    inputs = {"x": Float((3, 1)), "mask": Bool((2, 1, 4))}
    dynamic_shapes = [{"x": (None, None), "mask": (None, None, None)}]
