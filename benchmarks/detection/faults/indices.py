"""Faults that need a pattern of indices or of a mask. As in an embedding, a plain draw seldom repeats an index."""

import numpy as np

from benchmarks.detection.common import gather, over, scattered, total
from benchmarks.detection.kernel import Kernel
from optest import Bool, Float, Index


def assigned(x, index, values):
    result = x.copy()
    result[index] = values
    return result


def last_writes(index):
    return ~np.triu(index[:, None] == index, 1).any(-1)


def put_backward(survives):
    return lambda x, index, value, dy: (assigned(dy, index, 0), dy[index] * survives(index))


def run_by_run(x, index, dy):
    """A segmented sum that takes the indices to be sorted."""
    dx = np.zeros_like(x)
    for place, position in enumerate(index):
        dx[position] = dy[place] + (dx[position] if place and index[place - 1] == position else 0)
    return dx


def in_pairs(x, index, dy):
    """Two lanes at a time, which collide when they hold the same index."""
    dx = np.zeros_like(x)
    for start in range(0, len(index), 2):
        dx[index[start : start + 2]] += dy[start : start + 2]
    return dx


def sorted_by_index(x, index, value, dy):
    return assigned(dy, index, 0), (dy[index] * last_writes(index))[index.argsort(kind="stable")]


put = Kernel("put", {**gather.inputs, "value": Float((4,))}, assigned, put_backward(last_writes))
wrapping_gather = Kernel(
    "gather from either end",
    {"x": Float((40,)), "index": Index((4,), into="x", negative=True)},
    gather.forward,
    gather.backward,
)
wrapping_put = Kernel(
    "put from either end",
    {**wrapping_gather.inputs, "value": Float((4,))},
    assigned,
    lambda x, index, value, dy: put.backward(x, index % max(len(x), 1), value, dy),
)
masked_mean = Kernel(
    "masked mean",
    {"x": Float((3, 12)), "mask": Bool((3, 12))},
    lambda x, mask: over(total(x * mask), total(mask)),
    lambda x, mask, dy: over(dy, total(mask)) * mask,
)

INDICES = [
    gather.fault("repeats overwrite each other", backward=lambda x, index, dy: assigned(0 * x, index, dy)),
    gather.fault("only neighbouring repeats are summed", backward=run_by_run),
    gather.fault("neighbouring repeats collide", backward=in_pairs),
    gather.fault("index 0 is taken for padding", backward=lambda x, index, dy: scattered(x, index, dy * (index > 0))),
    gather.fault(
        "the last position is out of range",
        backward=lambda x, index, dy: scattered(x, index, dy * (index < len(x) - 1)),
    ),
    put.fault("overwritten values get a gradient", backward=put_backward(lambda index: True)),
    put.fault("the first write wins", backward=put_backward(lambda index: last_writes(index[::-1])[::-1])),
    put.fault("only a neighbour can overwrite", backward=put_backward(lambda index: np.diff(index, append=-1) != 0)),
    put.fault("the gradients stay in sorted order", backward=sorted_by_index),
    wrapping_gather.fault(
        "negative indices are dropped", backward=lambda x, index, dy: scattered(x, index, dy * (index >= 0))
    ),
    wrapping_put.fault("i and i - n are not seen as a repeat", backward=put.backward),
    masked_mean.fault("a row with nothing kept gives NaN", backward=lambda x, mask, dy: dy / total(mask) * mask),
]
