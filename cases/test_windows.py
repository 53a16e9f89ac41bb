"""Cutting a part out of a tensor, putting it into a larger one, and shifting it round."""

import numpy as np

from optest import Float, prim

from .common import Case, Variant, jnp, paddle, torch


def sliced(x, axes, starts, ends):
    key = [slice(None)] * x.ndim
    for axis, start, end in zip(axes, starts, ends, strict=True):
        key[axis] = slice(start, end)
    return x[tuple(key)]


class TestSlice(Case):
    op_type = "slice"
    python_api = {
        "numpy": prim.slice,
        "paddle": lambda x, axes, starts, ends: paddle.slice(x, axes, starts, ends),
        "torch": sliced,
        "jax": sliced,
    }
    inputs = {"x": Float((4, 5))}
    attrs = {"axes": (1, 0), "starts": (1, 2), "ends": (-1, 1000)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, axes, starts, ends):
        for axis, start, end in zip(axes, starts, ends, strict=True):
            x = x.take(range(x.shape[axis])[start:end], axis)
        return x


class TestSliceNegative(Variant, TestSlice):
    attrs = {"axes": (-1, -2), "starts": (-3, -1000), "ends": (1000, -1)}


class TestSliceNothing(Variant, TestSlice):
    """An empty result can be wrong only in its shape, so the nearest slice that holds something runs beside it."""

    attrs = {"axes": (1,), "starts": (3,), "ends": (2,)}
    sweep = {"ends": [(2,), (4,)]}


class TestRoll(Case):
    op_type = "roll"
    python_api = {
        "numpy": prim.roll,
        "paddle": lambda x, shifts, axis: paddle.roll(x, shifts, axis),
        "torch": lambda x, shifts, axis: torch.roll(x, shifts, axis),
        "jax": lambda x, shifts, axis: jnp.roll(x, shifts, axis),
    }
    inputs = {"x": Float((3, 5))}
    attrs = {"shifts": (1, -7), "axis": (0, -1)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, shifts, axis):
        out = x.ravel() if axis is None else x
        for shift, at in zip(shifts, axis or (0,), strict=True):
            out = out.take(np.arange(out.shape[at]) - shift, at, mode="wrap")
        return out.reshape(x.shape)


class TestRollFlat(Variant, TestRoll):
    attrs = {"shifts": (4,), "axis": None}
    dynamic_shapes = TestRoll.dynamic_shapes


class TestRollTwice(Variant, TestRoll):
    attrs = {"shifts": (1, 0, 2), "axis": (1, 0, 1)}
    dtypes = ("complex128",)


class TestPad(Case):
    op_type = "pad"
    python_api = {
        "numpy": prim.pad,
        "paddle": lambda x, paddings, pad_value: paddle.nn.functional.pad(x, paddings, value=pad_value),
        "torch": lambda x, paddings, pad_value: torch.nn.functional.pad(
            x, paddings[2:] + paddings[:2], value=pad_value
        ),
        "jax": lambda x, paddings, pad_value: jnp.pad(x, (paddings[:2], paddings[2:]), constant_values=pad_value),
    }
    inputs = {"x": Float((3, 4))}
    attrs = {"paddings": [1, 0, 2, 3], "pad_value": 0.1}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, paddings, pad_value):
        top, bottom, left, right = paddings
        out = np.full((top + x.shape[0] + bottom, left + x.shape[1] + right), pad_value, x.dtype)
        out[top : top + x.shape[0], left : left + x.shape[1]] = x
        return out


class TestPadReflect(Variant, TestPad):
    """Paddle and PyTorch copy only along the last axes of a batch, and from no further than the far end."""

    python_api = {
        "numpy": prim.pad,
        "paddle": lambda x, paddings, mode: paddle.nn.functional.pad(x, paddings[4:], mode, data_format="NCL"),
        "torch": lambda x, paddings, mode: torch.nn.functional.pad(x, paddings[4:], mode),
        "jax": lambda x, paddings, mode: jnp.pad(
            x, ((0, 0), (0, 0), paddings[4:]), {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
        ),
    }
    inputs = {"x": Float((3, 1, 5))}
    attrs = {"paddings": [0, 0, 0, 0, 4, 2], "mode": "reflect"}
    dynamic_shapes = [{"x": (None, 1, None)}]

    def reference(self, x, paddings, mode):
        before, after, own = *paddings[4:], list(range(x.shape[2]))
        left, right = {
            "reflect": (own[before:0:-1], own[-2::-1][:after]),
            "replicate": (own[:1] * before, own[-1:] * after),
            "circular": (own[-before:], own[:after]),
        }[mode]
        if (len(left), len(right)) != (before, after):
            raise ValueError("the axis is too short to copy from")
        return x[..., left + own + right]


class TestPadReplicate(TestPadReflect):
    attrs = {**TestPadReflect.attrs, "mode": "replicate"}


class TestPadCircular(TestPadReflect):
    attrs = {**TestPadReflect.attrs, "mode": "circular"}


class TestDiag(Case):
    op_type = "diag"
    python_api = {
        "numpy": prim.diag,
        "paddle": lambda x, offset: paddle.diag(x, offset),
        "torch": lambda x, offset: torch.diag(x, offset),
        "jax": lambda x, offset: jnp.diag(x, offset),
    }
    inputs = {"x": Float((5,))}
    attrs = {"offset": 1}
    dynamic_shapes = [{"x": (None,)}]

    def reference(self, x, offset, padding_value=0):
        if x.ndim == 2:
            return x[np.eye(*x.shape, offset, dtype=bool)]
        on_diagonal = np.eye(len(x) + abs(offset), k=offset, dtype=bool)
        out = np.full(on_diagonal.shape, padding_value, x.dtype)
        out[on_diagonal] = x
        return out


class TestDiagOfMatrix(Variant, TestDiag):
    inputs = {"x": Float((4, 5))}
    attrs = {"offset": -1}
    dynamic_shapes = [{"x": (None, None)}]


class TestDiagPadded(Variant, TestDiag):
    python_api = {
        "numpy": prim.diag,
        "paddle": lambda x, offset, padding_value: paddle.diag(x, offset, padding_value),
    }
    attrs = {"offset": -2, "padding_value": 0.1}
