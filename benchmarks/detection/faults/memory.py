"""Faults in how a kernel treats memory: strides, its arguments, and what it keeps between calls."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from benchmarks.detection.common import exp, gather, multiply, relu, rms_norm, rms_norm_backward, sin, softmax
from benchmarks.detection.kernel import MEMORY


def raw(array):
    """What C code reads from the data pointer if it takes the array to be contiguous, without leaving its memory."""
    if not array.size:
        return array
    span = (
        1 + sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)) // array.itemsize
    )
    return np.resize(as_strided(array, (span,), (array.itemsize,)), array.shape)


def row_stride_only(array):
    """Rows may be anywhere, but each is taken to be contiguous."""
    return np.array([raw(row) for row in array], array.dtype).reshape(array.shape)


def written_linearly(x, dy):
    dx = np.empty_like(x)
    dx.ravel("K")[:] = sin.backward(x, dy).ravel()
    return dx


def in_memory_order(x, dy):
    """Right whenever both have the same layout."""
    dx = np.empty_like(x)
    dx.ravel("K")[:] = sin.backward(x.ravel("K"), dy.ravel("K"))
    return dx


STRIDES = [
    sin.fault("the forward takes x to be contiguous", forward=lambda x: np.sin(raw(x))),
    sin.fault("the backward takes x to be contiguous", backward=lambda x, dy: sin.backward(raw(x), dy)),
    sin.fault("dy is taken to be contiguous", backward=lambda x, dy: sin.backward(x, raw(dy))),
    sin.fault("only dy's row stride is used", backward=lambda x, dy: sin.backward(x, row_stride_only(dy))),
    sin.fault(
        "a stride of 0 in dy is taken for a scalar",
        backward=lambda x, dy: sin.backward(x, dy.flat[0] if dy.size and 0 in dy.strides else dy),
    ),
    sin.fault("empty_like keeps x's layout", backward=written_linearly),
    sin.fault("x and dy are taken to share a layout", backward=in_memory_order),
    sin.fault(
        "the fast path checks only dy's layout",
        backward=lambda x, dy: sin.backward(raw(x) if dy.flags.c_contiguous else x, dy),
    ),
    multiply.fault(
        "the fast path checks only x's layout", forward=lambda x, y: x * (raw(y) if x.flags.c_contiguous else y)
    ),
    gather.fault("the index is taken to be contiguous", forward=lambda x, index: x[raw(index)]),
]


def shifting_in_place(x):
    x -= x.max(-1, keepdims=True)
    return softmax.forward(x)


def sorting_in_place(x, index, dy):
    order = index.argsort()
    index.sort()
    return gather.backward(x, index, dy[order])


MUTATION = [
    relu.fault("the forward works in place", forward=lambda x: np.maximum(x, 0, out=x).copy()),
    softmax.fault("the maximum is subtracted in place", forward=shifting_in_place),
    relu.fault("the backward masks dy in place", backward=lambda x, dy: np.multiply(dy, x > 0, out=dy).copy()),
    sin.fault("the backward reuses x for cos(x)", backward=lambda x, dy: dy * np.cos(x, out=x)),
    exp.fault(
        "the backward reuses the output",
        backward=lambda x, dy, out: np.multiply(out, dy, out=out).copy(),
    ),
    gather.fault("the backward sorts the index in place", backward=sorting_in_place),
]


def workspace(like):
    return MEMORY.setdefault((like.shape, like.dtype), np.zeros_like(like))


def never_cleared(x, weight, dy):
    dx, dweight = rms_norm_backward(x, weight, dy)
    return dx, np.add(workspace(weight), dweight, out=workspace(weight)).copy()


def cached_by_shape(x, dy):
    return dy * MEMORY.setdefault((x.shape, x.dtype), np.cos(x))


def grid_of_first_call(x):
    out, size = np.zeros(x.size, x.dtype), MEMORY.setdefault("grid", x.size)
    out[:size] = np.sin(x.ravel()[:size])
    return out.reshape(x.shape)


def saving_globally(x):
    MEMORY["x"] = x.copy()
    return np.sin(x)


STATE = [
    rms_norm.fault("the workspace is never cleared", backward=never_cleared),
    sin.fault("cos(x) is cached by shape", backward=cached_by_shape),
    sin.fault("the grid is sized by the first call", forward=grid_of_first_call),
    sin.fault("every call returns the same buffer", forward=lambda x: np.sin(x, out=workspace(x))),
    sin.fault(
        "x is saved in a global, not per call", forward=saving_globally, backward=lambda x, dy: dy * np.cos(MEMORY["x"])
    ),
]
