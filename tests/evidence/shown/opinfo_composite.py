"""Faults of PyTorch's decompositions that its op database shows."""

import math

import numpy as np

from shown.frameworks import torch
from shown.routes import on_torch, torch_fixed_sizes, torch_traced


def gradient(function, *inputs, **options):
    return on_torch(function, *inputs, order=1, variant="forward", **options)


def opinfo_decomposed_exponential_overflows():
    return [gradient(torch.nn.functional.elu, 750)[0], gradient(torch.sigmoid, -750)[0]], [1, 0]


def opinfo_decomposed_log_ndtr():
    """The slope is the density over the distribution."""
    density = math.exp(-(15**2) / 2) / math.sqrt(2 * math.pi)
    return gradient(torch.special.log_ndtr, [-15])[0], [density / (math.erfc(15 / math.sqrt(2)) / 2)]


def opinfo_decomposed_root_of_zero():
    """The kernels give 0, which is a subgradient."""
    return [gradient(each, [0, 0])[0] for each in (torch.linalg.vector_norm, torch.std)], np.zeros((2, 2))


def opinfo_decomposed_xlogy_at_zero():
    return gradient(torch.special.xlog1py, [0], [1])[0], [math.log(2)]


def opinfo_decomposed_sinc_at_zero():
    return gradient(torch.sinc, [0])[0], [0]


def opinfo_decomposed_index_fill_repeats():
    return gradient(lambda x, index, value: x.index_fill(0, index, value), [0], np.array([0, 0]), 5)[1], 1


def opinfo_cross_entropy_fixes_sizes():
    def loss(x, weight, target, scale):
        return torch.nn.functional.linear_cross_entropy(x, weight, target, weight=scale)

    return torch_fixed_sizes(loss, *np.ones((3, 4, 4)), np.ones(4), variant="forward"), []


def opinfo_decomposed_scatter_into_broadcast():
    return torch._refs.diagonal_scatter(torch.zeros(2).expand(2, 2), torch.tensor([1.0, 2.0])), [[1, 0], [0, 2]]


def opinfo_adaptive_pool_fixes_sizes():
    def pool(x):
        return torch.nn.functional.adaptive_avg_pool2d(x, (5, 7))

    return torch_traced(pool, np.ones((2, 8, 8)))(torch.ones(2, 20, 20).double())[0], np.ones((2, 5, 7))


def opinfo_decomposed_flash_attention_statistics():
    op = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
    return torch._decomp.decomposition_table[op](*[torch.zeros(1, 1, 2, 2)] * 3)[1].shape, (1, 1, 2)


def opinfo_decomposed_normalize_zeros():
    return gradient(lambda x: torch.nn.functional.normalize(x, dim=0), [0, 0])[0], [1e12, 1e12]


def opinfo_decomposed_bce_at_the_ends():
    return gradient(torch.nn.functional.binary_cross_entropy, [0], [0], wrt=[0])[0], [1]
