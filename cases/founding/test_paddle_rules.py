"""The founding ops' composite gradient rules, written in Paddle's own ops for any sizes."""

import numpy as np

from optest import Float, Index, OpTest

from ..common import paddle
from .test_along_axis import put_along_axis


def zeros(x):
    return paddle.full(paddle.shape(x), 0, x.dtype)


def p_norm_grad(x, out, out_grad, porder, axis):
    out, out_grad = out.unsqueeze(axis), out_grad.unsqueeze(axis)
    if porder == np.inf:
        share = (x.abs() == out).astype(x.dtype)
        return {"x": out_grad * paddle.sign(x) * share / share.sum(axis, keepdim=True)}
    # The norm of zeros is a kink, where 0 is a valid gradient.
    scaled = x / (out + (out == 0).astype(out.dtype))
    return {"x": out_grad * (scaled if porder == 2 else scaled * scaled.abs() ** (porder - 2))}


def dot_grad(x, y, out_grad):
    out_grad = out_grad.unsqueeze(-1)
    return {"x": out_grad * y, "y": out_grad * x}


def pow_grad(x, out_grad, y):
    if y in (0, 1):  # A power of 0 or below would make this gradient or the next NaN at x = 0.
        return {"x": out_grad * y}
    return {"x": out_grad * y * x ** (y - 1)}


def pow_double_grad(x, pow_out_grad, out_grad, y):
    """The gradient rule of pow_grad, whose inputs are x and the cotangent of pow."""
    return {
        "x": out_grad * pow_out_grad * (y * (y - 1)) * x ** (y - 2) if y not in (0, 1) else None,
        "pow_out_grad": pow_grad(x, out_grad, y)["x"],
    }


def gather_nd_grad(x, index, out_grad):
    # Paddle's scatter_nd_add raises on an empty index, so it always gets one more entry, which adds nothing.
    index, out_grad = (paddle.concat([each, zeros(each.sum(0, keepdim=True))]) for each in (index, out_grad))
    return {"x": paddle.scatter_nd_add(zeros(x), index, out_grad)}


def take_along_axis_grad(x, index, out_grad, axis):
    return {"x": paddle.put_along_axis(zeros(x), index, out_grad, axis, "add", broadcast=False)}


def put_along_axis_grad(index, out_grad, axis, reduce):
    kept = out_grad
    if reduce == "assign":
        kept = paddle.put_along_axis(out_grad, index, zeros(index).astype(out_grad.dtype), axis, broadcast=False)
    return {"x": kept, "value": paddle.take_along_axis(out_grad, index, axis, broadcast=False)}


class Rule(OpTest, abstract=True):
    grad_order = 2


class TestPNormRule(Rule):
    op_type = "p_norm"
    python_api = {"paddle": lambda x, porder, axis: paddle.linalg.vector_norm(x, porder, axis)}
    composite_grad_api = {"paddle": p_norm_grad}
    inputs = {"x": Float((4, 6))}
    attrs = {"axis": -1}
    sweep = {"porder": [2.0, 4.0, np.inf]}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, porder, axis):
        return np.linalg.norm(x, porder, axis)


class TestDotRule(Rule):
    op_type = "dot"
    python_api = {"paddle": lambda x, y: paddle.dot(x, y)}
    composite_grad_api = {"paddle": dot_grad}
    inputs = {"x": Float((3, 20)), "y": Float((3, 20))}
    dynamic_shapes = [{"x": (None, None), "y": (None, None)}]

    def reference(self, x, y):
        return (x * y).sum(-1)


class TestPowRule(Rule):
    op_type = "pow"
    python_api = {"paddle": lambda x, y: paddle.pow(x, y)}
    composite_grad_api = {"paddle": pow_grad}
    inputs = {"x": Float((3, 5))}
    attrs = {"y": 3.0}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, y):
        return x**y


class TestPowDoubleGradRule(Rule):
    op_type = "pow_grad"
    python_api = {"paddle": lambda x, pow_out_grad, y: pow_grad(x, pow_out_grad, y)["x"]}
    composite_grad_api = {"paddle": pow_double_grad}
    inputs = {"x": Float((3, 5)), "pow_out_grad": Float((3, 5))}
    sweep = {"y": [1.0, 3.0]}
    dynamic_shapes = [{"x": (None, None), "pow_out_grad": (None, None)}]

    def reference(self, x, pow_out_grad, y):
        if x.shape != pow_out_grad.shape:
            raise ValueError("a cotangent has the shape of its output")
        return pow_out_grad * y * x ** (y - 1)


class TestGatherNdRule(Rule):
    op_type = "gather_nd"
    python_api = {"paddle": lambda x, index: paddle.gather_nd(x, index)}
    composite_grad_api = {"paddle": gather_nd_grad}
    inputs = {"x": Float((3, 4, 5)), "index": Index((6, 2), into="x", axis=(0, 1), negative=True)}
    dynamic_shapes = [{"x": (None, None, None), "index": (None, 2)}]

    def reference(self, x, index):
        return x[tuple(np.moveaxis(index, -1, 0))]


class TestTakeAlongAxisRule(Rule):
    op_type = "take_along_axis"
    python_api = {"paddle": lambda x, index, axis: paddle.take_along_axis(x, index, axis, broadcast=False)}
    composite_grad_api = {"paddle": take_along_axis_grad}
    inputs = {"x": Float((3, 5)), "index": Index((3, 6), into="x", axis=1)}
    attrs = {"axis": 1}
    dynamic_shapes = [{"x": ("rows", None), "index": ("rows", None)}]

    def reference(self, x, index, axis):
        if len(x) != len(index):
            raise ValueError("this call does not broadcast")
        return np.take_along_axis(x, index, axis)


class TestPutAlongAxisRule(Rule):
    op_type = "put_along_axis"
    python_api = {
        "paddle": lambda x, index, value, axis, reduce: paddle.put_along_axis(
            x, index, value, axis, reduce, broadcast=False
        )
    }
    composite_grad_api = {"paddle": put_along_axis_grad}
    inputs = {"x": Float((3, 5)), "index": Index((3, 4), into="x", axis=1, unique=True), "value": Float((3, 4))}
    attrs = {"axis": 1}
    sweep = {"reduce": ["assign", "add"]}
    dynamic_shapes = [{"x": (None, None), "index": (None, None), "value": (None, None)}]

    def reference(self, x, index, value, axis, reduce):
        return put_along_axis(x, index, value, axis, reduce, include_self=True)
