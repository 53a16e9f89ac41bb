"""Kernels that are right between 0 and 1, where `torch.rand` puts their examples."""

import torch

from benchmarks.detection.model_code.op import Op, fused


def uniform():
    return [torch.rand(4, 8)]


def maximum_of_bits(x):
    """An atomic maximum exists for integers only."""
    bits = x.contiguous().view(torch.int32 if x.dtype == torch.float32 else torch.int64)
    return bits.amax(1).view(x.dtype)


def tanh_from_one_exp(x):
    grown = torch.expm1(2 * x)
    return grown / (grown + 2)


maximum = Op("row maximum", uniform, lambda x: x.max(1).values, lambda x: x.amax(1), order=0)
tanh = Op("tanh", uniform, torch.tanh, torch.tanh, order=0)
entropy = Op("entropy", uniform, lambda x: -torch.xlogy(x, x), lambda x: -x * x.where(x != 0, 1).log(), order=0)
softsign = fused("softsign", uniform, lambda x: x / (1 + x.abs()), lambda x, dy: dy / (1 + x.abs()) ** 2)

RANGE = [
    maximum.fault("floats are ordered by their bits", maximum_of_bits),
    tanh.fault("the exponential is not clamped", tanh_from_one_exp),
    entropy.fault("0 is multiplied by its logarithm", lambda x: -x * x.log()),
    softsign.fault("the backward lacks the absolute value", backward=lambda x, dy: dy / (1 + x) ** 2),
]
