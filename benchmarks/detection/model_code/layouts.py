"""Kernels that make sure of a last stride of 1, and get another stride wrong."""

import torch

from benchmarks.detection.model_code.op import fused, normal
from benchmarks.detection.model_code.pointers import grid, load, store


def dense_rows(x):
    return x if x.stride(-1) == 1 else x.contiguous()


def read(x, offsets=lambda x: grid(x.shape, x.stride())):
    x = dense_rows(x)
    return load(x, offsets(x))


def with_derived_batch_stride(x):
    return grid(x.shape, (x.shape[1] * x.stride(1), *x.stride()[1:]))


def with_unsigned_bytes(x):
    return grid(x.shape, x.stride()) * x.itemsize % 2**32 // x.itemsize


def square_into_like(x):
    out = torch.empty_like(dense_rows(x))
    store(out, torch.arange(x.numel()), read(x).square().flatten())
    return out


def backward_with_the_inputs_strides(x, dy):
    return 2 * read(x) * load(dy.contiguous(), grid(x.shape, dense_rows(x).stride()))


square = fused(
    "square",
    normal((2, 3, 8)),
    lambda x: read(x).square(),
    lambda x, dy: 2 * read(x) * read(dy),
    reference=torch.square,
)

LAYOUTS = [
    square.fault(
        "the batch stride is derived from the row's", forward=lambda x: read(x, with_derived_batch_stride) ** 2
    ),
    square.fault("the output of empty_like is written as if contiguous", forward=square_into_like),
    square.fault("the cotangent is read with the input's strides", backward=backward_with_the_inputs_strides),
    square.fault("offsets in bytes are unsigned 32-bit numbers", forward=lambda x: read(x, with_unsigned_bytes) ** 2),
]
