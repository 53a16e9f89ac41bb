"""PyTorch's faults on NaN, infinities, signed zeros and values near the limits of a dtype."""

import math
import os
import subprocess
import sys
from math import inf, nan

from shown.extremes import HUGE, ROOT, scaled_products, single
from shown.frameworks import needs_bfloat16_instructions, needs_intel, needs_onednn_bfloat16, torch
from shown.routes import on_torch


def torch_maximum_sign_of_zero():
    return on_torch(torch.minimum, [0.0], [-0.0])[0], [-0.0]


def torch_elu_sign_of_zero():
    return on_torch(lambda x: torch.nn.functional.elu(x, -0.5), [-0.0])[0], [-0.5 * math.expm1(-0.0)]


@needs_intel
def torch_gelu_sign_of_zero():
    """oneDNN's kernel for AVX2 has the fault, and a process chooses its instructions once."""
    code = "import torch; print(*torch.nn.functional.gelu(torch.tensor([-0.0] * 2)).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"})
    return list(map(float, printed.split())), [-0.0] * 2


def torch_angle_of_minus_zero():
    return on_torch(torch.angle, [-0.0])[0], [math.atan2(0, -0.0)]


def torch_heaviside_drops_nan():
    return on_torch(torch.heaviside, [nan], [0.5])[0], [nan]


def torch_bce_loss_refuses_nan():
    return on_torch(torch.nn.functional.binary_cross_entropy, [nan], [1.0])


def torch_erf_flushes_subnormals():
    return on_torch(torch.erf, [2.0**-127] * 64, dtype="bfloat16")[0], [math.erf(2.0**-127)] * 64


def torch_dropout_of_infinity():
    return on_torch(lambda x: torch.nn.functional.dropout(x, 1.0), [inf])[0], [0]


def torch_lerp_to_infinity():
    return on_torch(torch.lerp, [0.0], [inf], [0.75])[0], [inf]


def torch_lerp_composite_step_overflows():
    return single(on_torch, torch.lerp, [0.0], [HUGE], [-0.5], variant="forward"), [-HUGE / 2]


def torch_logit_loss_of_infinity():
    return on_torch(torch.nn.functional.binary_cross_entropy_with_logits, [-inf], [0.5])[0], inf


def torch_logit_loss_half_cancels():
    loss = torch.nn.functional.binary_cross_entropy_with_logits
    return on_torch(loss, [-320.0], [2.0**-12], dtype="float16")[0], 320 * 2.0**-12


def torch_norm_infinite_weight():
    return on_torch(lambda x, weight: torch.group_norm(x, 1, weight), [[[1.0, 3.0]]], [inf])[0], [[[-inf, inf]]]


def torch_norm_variance_overflows():
    return single(on_torch, lambda x: torch.layer_norm(x, [2]), [-ROOT, ROOT]), [-1, 1]


def torch_p_norm_powers_overflow():
    return single(on_torch, torch.linalg.vector_norm, [ROOT, 0.0]), ROOT


def torch_mean_sum_overflows():
    return single(on_torch, torch.mean, [HUGE, HUGE]), HUGE


def torch_prod_partial_overflow():
    return single(on_torch, torch.prod, [HUGE, 2.0, 0.25]), HUGE / 2


def torch_addmm_scaled_factor_overflows():
    return scaled_products(on_torch, lambda x, y: torch.addmm(torch.zeros(()), x, y, alpha=-1.5))


def torch_pow_bfloat16_exponent():
    return on_torch(lambda x: x**2.7, [2.0**47], dtype="bfloat16")[0], [2.0 ** (47 * 2.7)]


def torch_sinc_argument_overflows():
    return single(on_torch, torch.sinc, [HUGE]), [0]


@needs_onednn_bfloat16
def torch_gelu_onednn_overflows():
    return single(on_torch, torch.nn.functional.gelu, [inf, HUGE]), [inf, HUGE]


@needs_bfloat16_instructions
def torch_gelu_flushes_subnormals():
    return on_torch(torch.nn.functional.gelu, [2.0**-127] * 2, dtype="bfloat16")[0], [2.0**-128] * 2


def torch_logit_loss_weight_overflows():
    def loss(x, label, weight):
        return torch.nn.functional.binary_cross_entropy_with_logits(x, label, pos_weight=weight)

    return on_torch(loss, [-1.2e308], [0.5], [2.5])[0], 0.5 * 2.5 * 1.2e308
