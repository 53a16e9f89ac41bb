"""Ops that pick elements by rank. Where ties leave the positions open, only the values are compared."""

import numpy as np

from optest import Float, prim

from .common import Case, Variant, jax, jnp, paddle, torch


def ranked(x, axis, descending, ranks):
    """The values of these ranks and their positions. NaN is the largest. A rank past the end raises."""
    if descending:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    positions = order.take(ranks, axis)
    if len(ranks) and max(ranks) >= x.shape[axis]:
        raise ValueError("too few elements")
    return np.take_along_axis(x, positions, axis), positions


class Ordering(Case, abstract=True):
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]


class WithPositions(Variant):
    inputs = {"x": Float((2, 4, 3), distinct=True)}


class TestArgsort(Ordering):
    op_type = "argsort"
    python_api = {
        "numpy": prim.argsort,
        "paddle": lambda x, axis, descending: paddle._C_ops.argsort(x, axis, descending, True),
        "torch": lambda x, axis, descending: tuple(torch.sort(x, dim=axis, descending=descending, stable=True)),
        "jax": lambda x, axis, descending: (
            jnp.sort(x, axis, descending=descending),
            jnp.argsort(x, axis, descending=descending),
        ),
    }
    attrs = {"axis": -1, "descending": False}
    skip_probes = {"whole_blocks": "at order 2 Paddle's rule unrolls the axis, very slowly; TestArgsortLong has it"}

    def reference(self, x, axis, descending):
        return ranked(x, axis, descending, np.arange(x.shape[axis]))


class TestArgsortLong(Variant, TestArgsort):
    grad_order = 1
    skip_probes = {}


class TestArgsortDescending(Variant, TestArgsort):
    inputs = {"x": Float((4, 2, 3))}
    attrs = {"axis": 0, "descending": True}


class TestTopk(Ordering):
    op_type = "topk"
    python_api = {
        "numpy": lambda x, k: prim.topk(x, k)[0],
        "paddle": lambda x, k: paddle.topk(x, k)[0],
        "torch": lambda x, k: torch.topk(x, k)[0],
        "jax": lambda x, k: jax.lax.top_k(x, k)[0],
    }
    attrs = {"k": 2}

    def reference(self, x, k):
        return ranked(x, -1, True, np.arange(k))[0]


class TestTopkSmallestWithPositions(WithPositions, TestTopk):
    python_api = {
        "numpy": prim.topk,
        "paddle": lambda x, k, axis, largest: tuple(paddle.topk(x, k, axis, largest)),
        "torch": lambda x, k, axis, largest: tuple(torch.topk(x, k, axis, largest)),
    }
    attrs = {"k": 4, "axis": -2, "largest": False}

    def reference(self, x, k, axis, largest):
        return ranked(x, axis, largest, np.arange(k))


class TestTopkFirstWithPositions(TestTopkSmallestWithPositions):
    attrs = {"k": 1, "axis": 0, "largest": True}


class TestKthvalue(Ordering):
    op_type = "kthvalue"
    python_api = {
        "numpy": lambda x, k: prim.kthvalue(x, k)[0],
        "paddle": lambda x, k: paddle.kthvalue(x, k)[0],
        "torch": lambda x, k: torch.kthvalue(x, k)[0],
        "jax": lambda x, k: jnp.partition(x, k - 1)[:, k - 1],
    }
    attrs = {"k": 2}

    def reference(self, x, k):
        return np.sort(x)[:, k - 1]


class TestKthvalueWithPositions(WithPositions, TestKthvalue):
    python_api = {
        "numpy": prim.kthvalue,
        "paddle": lambda x, k, axis, keepdim: tuple(paddle.kthvalue(x, k, axis, keepdim)),
        "torch": lambda x, k, axis, keepdim: tuple(torch.kthvalue(x, k, axis, keepdim)),
    }
    attrs = {"k": 4, "axis": -2, "keepdim": True}

    def reference(self, x, k, axis, keepdim):
        return tuple(result if keepdim else result.squeeze(axis) for result in ranked(x, axis, False, [k - 1]))


class TestKthvalueFirstWithPositions(TestKthvalueWithPositions):
    attrs = {"k": 1, "axis": 0, "keepdim": False}
