"""Faults of the gradients that PyTorch's op database shows."""

import math

import numpy as np

from shown.frameworks import torch
from shown.routes import on_torch


def opinfo_max_unpool_transposed():
    x, indices = torch.ones(1, 1, 2, 2, requires_grad=True), torch.arange(4).view(1, 1, 2, 2).mT
    torch.nn.functional.max_unpool2d(x, indices, 1).sum().backward()


def opinfo_max_unpool_repeated_index():
    """Both elements go to one place, so the slopes of the output's sum add up to 1."""
    found = on_torch(lambda *x: torch.nn.functional.max_unpool1d(*x, 1), [[3, 5]], np.array([[0, 0]]), order=1)
    return found[0].sum(), 1


def opinfo_native_group_norm_statistics():
    def mean(x):
        out, mean, _ = torch.native_group_norm(x, None, None, 1, 1, 2, 1, 1e-5)
        return mean + 0 * out.sum()

    return on_torch(mean, [[[1, 3]]], order=1)[0], [[[0.5, 0.5]]]


def opinfo_bce_epsilon():
    return on_torch(torch.nn.functional.binary_cross_entropy, [1e-13], [1], order=1, wrt=[0])[0], [-1e13]


def opinfo_bce_double_backward_epsilon():
    return on_torch(torch.nn.functional.binary_cross_entropy, [0.001], [1], order=2, wrt=[0])[0], [1 / 0.001**2]


def opinfo_hardsigmoid_float32_slope():
    return on_torch(torch.nn.functional.hardsigmoid, [1], order=1)[0], [1 / 6]


def opinfo_masked_softmax_empty_row():
    """The gradient is 0 whatever the cotangent is."""
    return on_torch(lambda x, mask: torch.masked.softmax(x, 0, mask=mask), [1], np.array([False]), order=2)[1], [0]


def opinfo_bce_half_overflows():
    loss, x, options = torch.nn.functional.binary_cross_entropy, [2.0**-17] * 64, {"wrt": [0], "dtype": "float16"}
    return on_torch(loss, x, [1] * 64, order=1, **options)[0][0], -(2.0**17) / 64


def opinfo_nextafter_equal():
    return on_torch(torch.nextafter, [1], [1], order=1)[0], [1]


def opinfo_softshrink_by_zero():
    return on_torch(lambda x: torch.nn.functional.softshrink(x, 0), [0], order=1)[0], [1]


def opinfo_sinc_tiny():
    return on_torch(torch.sinc, [1e-13], order=1)[0], [-(math.pi**2) / 3 * 1e-13]


def opinfo_cosine_similarity_below_eps():
    """Below eps the result is x / eps."""
    return on_torch(lambda *x: torch.cosine_similarity(*x, 0, 1e-8), [5e-9], [1], order=1)[0], [1e8]


def opinfo_masked_std_constant():
    """Any gradient of a length up to 1 would do."""
    return on_torch(lambda x: torch.masked.std(x, 0), [1, 1], order=1)[0], [0, 0]


def opinfo_to_sparse_zeros():
    return on_torch(lambda x: x.to_sparse().to_dense(), [0, 1], order=1)[0], [1, 1]


def opinfo_chunked_cross_entropy_order_2():
    """The loss is log(1 + exp(x)), whose curvature at 0 is 1/4."""

    def loss(x, weight):
        options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2, allow_retain_graph=True)
        return torch.nn.functional.linear_cross_entropy(x, weight, torch.tensor([0]), options=options)

    return on_torch(loss, [[0]], [[0], [1]], order=2, wrt=[0])[0], [[0.25]]


def opinfo_hypot_at_zero():
    """Any gradient of a length up to 1 would do."""
    return on_torch(torch.hypot, [0], [0], order=1), [[0], [0]]


def opinfo_norm_float16_powers():
    return on_torch(lambda x: torch.linalg.vector_norm(x, 6), [10], order=1, dtype="float16")[0], [1]


def opinfo_scatter_reduce_extreme_without_self():
    def least(x, index, source):
        return x.scatter_reduce(0, index, source, "amin", include_self=False)

    return on_torch(least, [3], np.array([0]), [3], order=1)[1], [1]


def opinfo_nll_loss_transposed():
    x = torch.ones(2, 3, 2, 2).contiguous(memory_format=torch.channels_last).requires_grad_()
    torch.nn.functional.nll_loss(x, torch.zeros(2, 2, 2).long()).backward()


def opinfo_as_strided_scatter():
    return on_torch(lambda *x: torch.as_strided_scatter(*x, (1,), (1,), 0), [1, 2], [5], order=1)[0], [0, 1]


def opinfo_masked_logaddexp_order_2():
    """The result is x."""

    def logaddexp(x, y):
        return torch.masked.logaddexp(x, y, input_mask=torch.tensor([True]), other_mask=torch.tensor([False]))

    return on_torch(logaddexp, [2], [1], order=2)[0], [0]


def opinfo_gaussian_nll_below_eps():
    return on_torch(torch.nn.functional.gaussian_nll_loss, [0], [0], [1e-13], order=1)[2], [0]


def opinfo_chunked_cross_entropy_unreduced_order_2():
    def loss(x, weight):
        options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2, allow_retain_graph=True)
        return torch.nn.functional.linear_cross_entropy(x, weight, torch.tensor([0]), reduction="none", options=options)

    on_torch(loss, [[0]], [[0], [1]], order=2)


def opinfo_sinc_cancels():
    x = 1 / 16
    right = (math.cos(math.pi * x) - math.sin(math.pi * x) / (math.pi * x)) / x
    return on_torch(torch.sinc, [x], order=1, dtype="bfloat16")[0], [right]


def opinfo_poisson_stirling_at_zero():
    """Up to a target of 1 the loss is exp(x) - target · x."""

    def loss(x, target):
        return torch.nn.functional.poisson_nll_loss(x, target, full=True)

    return on_torch(loss, [2], [0], order=1)[1], [-2]


def opinfo_reduce_prod_float16():
    def product(x, source):
        return x.index_reduce(0, torch.tensor([0]), source, "prod")

    return on_torch(product, [200], [200], order=1, seeds=[[2]], dtype="float16")[0], [400]


def opinfo_prod_float16():
    return on_torch(torch.prod, [300, 300], order=1, dtype="float16")[0], [300, 300]


def opinfo_sinc_float32_cancels():
    x = 1 / 1024
    return on_torch(torch.sinc, [x], order=1, dtype="float32")[0], [-(math.pi**2) / 3 * x + math.pi**4 / 30 * x**3]


def opinfo_segment_reduce_negative_tie():
    """Raising both raises the maximum by as much."""
    found = on_torch(lambda x: -torch.segment_reduce(x, "max", lengths=torch.tensor([2])), [1, 1], order=1)
    return found[0].sum(), -1


def opinfo_complex_svd_scale():
    """The right value is a central difference of numpy's SVD."""
    matrix, step = 1024 * np.array([[3 + 4j, 1], [2, 1j]]), np.diag([1e-2, 0])
    x = torch.tensor(matrix, dtype=torch.complex64, requires_grad=True)
    u, _, vh = torch.linalg.svd(x)
    (u @ vh).real.sum().backward()

    def loss(x):
        u, _, vh = np.linalg.svd(x)
        return (u @ vh).real.sum()

    return x.grad[0, 0].item(), sum(d * (loss(matrix + d * step) - loss(matrix - d * step)) / 2e-2 for d in (1, 1j))


def opinfo_scatter_reduce_tie_by_chance():
    return opinfo_scatter_reduce_extreme_without_self()


def opinfo_quantile_on_an_element():
    """Between 0, 1 and 2 the quantile is 2·q."""
    return on_torch(torch.quantile, [0, 1, 2], [0.5], order=1)[1], [2]
