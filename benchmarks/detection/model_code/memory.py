"""Kernels that write or read outside their buffers, or read what nobody wrote."""

from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.detection.model_code.op import Op, fused, normal
from benchmarks.detection.model_code.pointers import grid, load, rounded_up, store


def row_means(x, vector=1):
    out, count = x.new_empty(len(x)), rounded_up(len(x), vector)
    store(out, torch.arange(count), F.pad(x.mean(1), (0, count - len(x))))
    return out


def dispatch(x, slots, skips_dropped=True):
    """Each token goes to its slot. One that was dropped has the slot -1."""
    out, width = x.new_zeros(10, x.shape[1]), x.shape[1]
    sent = slots >= (0 if skips_dropped else -1)
    store(out, slots[sent, None] * width + torch.arange(width), x[sent])
    return out


def scale_backward(x, weight, dy, block=1):
    d_weight = weight.new_empty(len(weight))
    store(d_weight, torch.arange(rounded_up(len(weight), block)), dy.new_zeros(()))
    return dy * weight, d_weight.add_((dy * x).sum(0))


means = Op("row means", normal((8, 6)), row_means, lambda x: x.mean(1), order=0)
dispatching = Op(
    "token dispatch",
    lambda: [torch.randn(6, 8), torch.tensor([4, 0, -1, 7, 2, 9])],
    dispatch,
    lambda x, slots: x.new_zeros(10, x.shape[1]).index_put((slots[slots >= 0],), x[slots >= 0]),
    order=0,
)
scale = fused("channel scale", normal((8, 6), (6,)), torch.mul, scale_backward)

STRAY_WRITE = [
    means.fault("results are stored four at a time", partial(row_means, vector=4)),
    dispatching.fault("a dropped token is stored at slot -1", partial(dispatch, skips_dropped=False)),
    scale.fault("the backward clears a whole block of the gradient", backward=partial(scale_backward, block=8)),
]


def shift_tokens(x, masks_load=True):
    x, has_past = x.contiguous(), torch.arange(len(x))[:, None] > 0
    before = load(x, grid(x.shape, (x.shape[1], 1)) - x.shape[1])
    return x + (before.where(has_past, 0) if masks_load else before * has_past)


def block_peaks(x, masks_load=True):
    """The largest magnitude in each block of 16 elements, as a quantiser needs it."""
    offsets = torch.arange(rounded_up(x.numel(), 16))
    if masks_load:
        offsets = offsets.clamp(max=x.numel() - 1)
    return load(x.contiguous(), offsets).view(-1, 16).abs().nan_to_num(0).amax(1)


def row_means_prefetching(x):
    """The loop fetches the next row while it works on this one."""
    rows = load(x.contiguous(), grid((len(x) + 1, x.shape[1]), (x.shape[1], 1)))
    return row_means(rows[:-1])


shift = Op("token shift", normal((8, 6)), shift_tokens, lambda x: x + F.pad(x, (0, 0, 1, -1)), order=0)
peaks = Op(
    "block maxima",
    normal((8, 6)),
    block_peaks,
    lambda x: F.pad(x.flatten(), (0, -x.numel() % 16)).view(-1, 16).abs().amax(1),
    order=0,
)

STRAY_READ = [
    shift.fault("the row before the first is loaded and multiplied by 0", partial(shift_tokens, masks_load=False)),
    peaks.fault("the last block is loaded whole", partial(block_peaks, masks_load=False)),
    means.fault(
        "the row after the last is fetched and never used",
        row_means_prefetching,
        limit="a stray read shows only if it changes a result",
    ),
]


def scale_backward_in_splits(x, weight, dy):
    partial_sums = x.new_empty(4, x.shape[1])
    for split, terms in enumerate((dy * x).chunk(4)):
        partial_sums[split] = terms.sum(0)
    return dy * weight, partial_sums.sum(0)


def pool_pairs(x):
    return x[: len(x) // 2 * 2].unflatten(0, (len(x) // 2, 2)).mean(1)


def pool_pairs_backward(x, dy, allocate=torch.zeros_like):
    dx = allocate(x)
    dx[: 2 * len(dy)] = dy.repeat_interleave(2, 0) / 2
    return dx


def count_positive(x, allocate=torch.zeros):
    return allocate(x.shape[1], dtype=torch.int32).add_((x > 0).sum(0))


pool = fused("pooling of pairs", normal((8, 6)), pool_pairs, pool_pairs_backward)
counts = Op("active units", normal((8, 6)), count_positive, lambda x: (x > 0).sum(0, dtype=torch.int32), order=0)

UNSET_MEMORY = [
    scale.fault("a split without rows leaves its partial sum unset", backward=scale_backward_in_splits),
    pool.fault("an odd last row's gradient is unset", backward=partial(pool_pairs_backward, allocate=torch.empty_like)),
    counts.fault("the integer counters are never cleared", partial(count_positive, allocate=torch.empty)),
]
