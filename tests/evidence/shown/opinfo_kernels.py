"""Faults of the forward kernels that PyTorch's op database shows."""

import math
import mmap

import numpy as np

from optest import lazy_import
from shown.frameworks import needs_intel, torch
from shown.routes import on_torch

special = lazy_import("scipy.special")


def opinfo_bessel_float64():
    names = ("j0", "j1", "y0", "y1")
    found = [on_torch(getattr(torch.special, f"bessel_{name}"), 5.5)[0] for name in names]
    return found, [getattr(special, name)(5.5) for name in names]


def opinfo_trigamma_float64():
    return on_torch(lambda x: torch.polygamma(1, x), 1)[0], math.pi**2 / 6


def opinfo_igammac_tiny():
    a, x = 4e-7, 3e-7
    return on_torch(torch.igammac, [a], [x], dtype="float32")[0], [special.gammaincc(a, x)]


def opinfo_matrix_exp_half():
    return on_torch(torch.matrix_exp, np.eye(2).tolist(), dtype="float16")[0], math.e * np.eye(2)


def opinfo_soft_margin_loss_overflows():
    return on_torch(torch.nn.functional.soft_margin_loss, [4], [-4], dtype="float16")[0], math.log1p(math.exp(16))


def opinfo_grid_sample_half():
    """A step between the last two of 20 pixels, sampled at 18.703."""

    def sample(x, grid):
        return torch.nn.functional.grid_sample(x.bfloat16(), grid.bfloat16(), align_corners=True)

    return on_torch(sample, [[[[0] * 19 + [1]]]], [[[[31 / 32, 0]]]])[0].ravel(), [(31 / 32 + 1) / 2 * 19 - 18]


def opinfo_batch_norm_half_statistics():
    def normalise(x):
        x = x.bfloat16()
        return torch.native_batch_norm(x, None, None, None, None, True, 0.1, 0)[0]

    return on_torch(normalise, [[200], [201]])[0], [[-1], [1]]


def opinfo_kron_transposed():
    torch.kron(torch.ones(2, 3), torch.ones(2, 4).T)


def opinfo_native_group_norm_strided_parameters():
    x, weight = torch.tensor([[[1.0], [-1.0]]]), torch.tensor([1.0, 5, 1, 5])[::2]
    return torch.native_group_norm(x, weight, None, 1, 2, 1, 1, 0.0)[0].ravel(), [1, -1]


def opinfo_scalars_accepted():
    """Whether the calls return, which their entries say that they do not."""
    return [torch.clamp_min(torch.ones(3), 2) is not None, torch.Tensor.__rsub__(2, 3) is not None], [False, False]


def opinfo_trigamma_poles():
    return on_torch(lambda x: torch.polygamma(1, x), -1, dtype="float32")[0], math.inf


def opinfo_igamma_large():
    return on_torch(torch.igamma, [190], [115], dtype="float32")[0], [special.gammainc(190, 115)]


def opinfo_sinc_of_integers():
    return torch.sinc(torch.tensor([7], dtype=torch.uint8)), [0]


def opinfo_ndtr_tail():
    return on_torch(torch.special.ndtr, -8)[0], math.erfc(8 / math.sqrt(2)) / 2


def opinfo_legendre_overflows():
    found = on_torch(lambda x: torch.special.legendre_polynomial_p(x, 23), [23], dtype="float32")[0]
    return found, [special.eval_legendre(23, 23.0)]


def opinfo_fractional_pool_half():
    """Of nine windows of 2 over 16 values, window i starts at floor((i + u) · 14 / 8) - floor(u · 14 / 8)."""
    x, u = torch.arange(16.0).expand(1, 1, 3, 16).bfloat16(), torch.tensor([[[1 / 8, 0]]]).bfloat16()
    found = torch.nn.functional.fractional_max_pool2d(x, 2, (1, 9), _random_samples=u)
    return found[0, 0, 0, 5].item(), math.floor((5 + 1 / 8) * 14 / 8) + 1


def opinfo_flash_attention_strided_query():
    """Equal scores give the mean of the values."""
    zeros, values = torch.zeros(1, 1, 2, 2), torch.tensor([[[[1.0, 2], [3, 4]]]])
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(zeros.mT, zeros, values)[0][0, 0], [[2, 3]] * 2


def opinfo_logit_loss_half():
    loss = torch.nn.functional.binary_cross_entropy_with_logits
    return on_torch(loss, [-8], [1 / 512], dtype="bfloat16")[0], math.log1p(math.exp(-8)) + 8 / 512


def opinfo_histc_half_positions():
    counts = on_torch(lambda x: torch.histc(x.bfloat16(), 100, -9, 9), [4.21875])[0]
    return counts, np.arange(100) == math.floor((4.21875 + 9) / 18 * 100)


def opinfo_ndtr_tail_lost():
    return on_torch(torch.special.ndtr, -6, dtype="float32")[0], math.erfc(6 / math.sqrt(2)) / 2


def opinfo_ndtr_half_cancels():
    return on_torch(torch.special.ndtr, [-4], dtype="float16")[0], [math.erfc(4 / 2**0.5) / 2]


@needs_intel
def opinfo_complex_linear_far_apart():
    step = 2**31 // 7 + 8
    memory = mmap.mmap(-1, (7 * step + 8) * 16, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000)  # Reserved only.
    weight = torch.frombuffer(memory, dtype=torch.complex128).as_strided((8, 8), (step, 1)).copy_(torch.eye(8))
    x = torch.arange(64).reshape(8, 8).to(torch.complex128)
    return torch.nn.functional.linear(x, weight, x[0] * 0).numpy(), x.numpy()
