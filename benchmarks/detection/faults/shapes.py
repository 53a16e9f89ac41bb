"""Faults that need a shape: broadcasting, an empty or single row, or a size that meets a block."""

import numpy as np

from benchmarks.detection.common import X, one_hot, peak, rms_norm, rms_norm_backward, row_max, sin, softmax, total
from benchmarks.detection.kernel import Kernel
from optest import Float


def summed_to(gradient, x):
    gradient = gradient.sum(tuple(range(gradient.ndim - x.ndim)))
    return gradient.sum(tuple(axis for axis, size in enumerate(x.shape) if size == 1), keepdims=True)


def matmul_backward(reduce):
    return lambda x, y, dy: (reduce(dy @ y.swapaxes(-1, -2), x), reduce(x.swapaxes(-1, -2) @ dy, y))


def axes_from_the_left(gradient, x):
    axes = tuple(axis for axis, size in enumerate(x.shape) if size != gradient.shape[axis])
    return gradient.sum(axes).reshape(x.shape)


def leading_axes_only(gradient, x):
    return gradient.sum(tuple(range(gradient.ndim - x.ndim)))[tuple(map(slice, x.shape))]


def add_backward(reduce):
    return lambda x, bias, dy: (dy.copy(), reduce(dy, bias))


matmul = Kernel("matmul", {"x": Float((2, 1, 3, 4)), "y": Float((2, 4, 2))}, np.matmul, matmul_backward(summed_to))
bias_add = Kernel("bias add", {"x": Float((2, 3, 5)), "bias": Float((3, 1))}, np.add, add_backward(summed_to))
row_add = Kernel("row add", {"x": Float((4, 4)), "bias": Float((4,))}, np.add, add_backward(summed_to))

BROADCASTING = [
    matmul.fault("unequal ranks are aligned on the left", backward=matmul_backward(axes_from_the_left), raises=True),
    matmul.fault("a batch axis of 1 is not summed", backward=matmul_backward(leading_axes_only)),
    bias_add.fault(
        "the copies are averaged",
        backward=add_backward(lambda dy, bias: summed_to(dy, bias) * bias.size / max(dy.size, 1)),
    ),
    row_add.fault("the wrong axis of a square is summed", backward=add_backward(lambda dy, bias: dy.sum(1))),
]


def weight_gradient(reduce):
    def backward(x, weight, dy):
        return rms_norm_backward(x, weight, dy)[0], reduce(dy * rms_norm.forward(x, 1))

    return backward


def uninitialised_total(rows):
    """The first row initialises the buffer, which holds what the allocator left."""
    result = np.full(rows.shape[1:], 1e-3, rows.dtype)
    for number, row in enumerate(rows):
        result = result + row if number else row.copy()
    return result


def pairwise_total(rows):
    """Each round writes its sums to the result, so one row has no round."""
    result = np.zeros(rows.shape[1:], rows.dtype)
    while len(rows) > 1:
        rows = np.add.reduceat(rows, range(0, len(rows), 2))
        result = rows[0]
    return result


matvec = Kernel("matvec", {**X, "vector": Float((5,))}, np.matmul, lambda x, vector, dy: (np.outer(dy, vector), dy @ x))

SMALL_SIZES = [
    rms_norm.fault("an empty batch leaves dweight unwritten", backward=weight_gradient(uninitialised_total)),
    rms_norm.fault(
        "an empty batch gives mean * 0", backward=weight_gradient(lambda rows: rows.sum(0) / len(rows) * len(rows))
    ),
    sin.fault(
        "an empty batch cannot be reshaped", backward=lambda x, dy: dy * np.cos(x.reshape(len(x), -1)), raises=True
    ),
    rms_norm.fault("a single row is never reduced", backward=weight_gradient(pairwise_total)),
    matvec.fault("squeeze drops a batch of 1", forward=lambda x, vector: (x @ vector[:, None]).squeeze()),
    softmax.fault(
        "a single column passes dy through",
        backward=lambda x, dy, out: dy.copy() if x.shape[-1] == 1 else softmax.backward(x, dy, out),
    ),
]


def softmax_summing(reduce):
    return lambda x, dy, out: out * (dy - reduce(dy * out))


def whole_blocks(terms, block=128):
    size = terms.shape[-1]
    return total(terms[:, : max(size // block, 1) * block])


def last_block_by_remainder(terms, block=128):
    size = terms.shape[-1]
    return total(terms[:, : (size - 1) // block * block + size % block])


def last_block_wins(terms, block=128):
    return total(terms[:, (terms.shape[-1] - 1) // block * block :])


def vectorised(terms):
    """A fast path for rows that divide into vectors of 8, whose last step of reduction is missing."""
    return total(terms) if terms.shape[-1] % 8 else total(terms[:, ::2])


def padded_with_zeros(x, block=128):
    padded = x.shape[-1] > block and x.shape[-1] % block
    return np.maximum(peak(x), 0) if padded else peak(x)


def overlapping_tail(rows, block=64):
    return rows.sum(0) if len(rows) <= block else rows[: len(rows) // block * block].sum(0) + rows[-block:].sum(0)


BLOCKS = [
    softmax.fault("the tail after blocks of 128 is dropped", backward=softmax_summing(whole_blocks)),
    softmax.at("float16").fault("the tail after blocks of 128 is dropped", backward=softmax_summing(whole_blocks)),
    softmax.fault("each block overwrites the sum", backward=softmax_summing(last_block_wins)),
    softmax.fault("a full last block has n % 128 elements", backward=softmax_summing(last_block_by_remainder)),
    softmax.fault("the path for multiples of 8 skips lanes", backward=softmax_summing(vectorised)),
    softmax.fault(
        "a row gets 1,024 threads and no loop", backward=softmax_summing(lambda terms: total(terms[:, :1024]))
    ),
    rms_norm.fault("the last block of rows overlaps", backward=weight_gradient(overlapping_tail)),
    row_max.fault("the tail is padded with 0, not -inf", forward=padded_with_zeros),
    row_max.fault("the position is saved in int8", backward=lambda x, dy: dy * one_hot(x, x.argmax(-1).astype("i1"))),
]
