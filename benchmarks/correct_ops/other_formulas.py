"""Ops that reach their reference's result by other steps: another algorithm, or more or fewer roundings."""

import math

import torch
import torch.nn.functional as F
from torch.optim.adamw import adamw

from benchmarks.correct_ops.op import GPU_DTYPES, HALVES, Op, leaf, normal, upcast, wide


def convolution_by_fft(x, taps):
    length = x.shape[-1] + taps.shape[-1] - 1
    return torch.fft.irfft(torch.fft.rfft(x, length) * torch.fft.rfft(taps, length), length)


def direct_convolution(x, taps):
    return F.conv1d(x, taps.flip(-1)[:, None], padding=taps.shape[-1] - 1, groups=len(taps))


def parallel_scan(gate, x):
    """Hillis and Steele's scan of `state = gate * state + x`. Each round doubles the steps that an element covers."""
    for reach in (2**power for power in range((len(x) - 1).bit_length())):
        x = torch.cat([x[:reach], x[reach:] + gate[reach:] * x[:-reach]])
        gate = torch.cat([gate[:reach], gate[reach:] * gate[:-reach]])
    return x


def recurrence(gate, x):
    states = [torch.zeros_like(x[0]).float()]
    for kept, added in zip(gate.float(), x.float(), strict=True):
        states.append(kept * states[-1] + added)
    return torch.stack(states[1:]).to(x.dtype)


def welford_variance(x):
    mean = squares = 0
    for count, column in enumerate(x.unbind(-1), 1):
        step = column - mean
        mean = mean + step / count
        squares = squares + step * (column - mean)
    return squares / x.shape[-1]


def two_pass_variance(x):
    return (x - x.mean(-1, keepdim=True)).square().mean(-1)


def angles(positions, width):
    return positions.float()[:, None] / 10_000 ** (torch.arange(0, width, 2).float() / width)


def rope_by_complex_numbers(x, positions):
    turns = angles(positions, x.shape[-1])
    rotated = torch.complex(x[..., 0::2], x[..., 1::2]) * torch.polar(torch.ones_like(turns), turns)
    return torch.stack([rotated.real, rotated.imag], -1).flatten(-2)


def rope(x, positions):
    turns, even, odd = angles(positions, x.shape[-1]), x[..., 0::2].float(), x[..., 1::2].float()
    pairs = even * turns.cos() - odd * turns.sin(), even * turns.sin() + odd * turns.cos()
    return torch.stack(pairs, -1).flatten(-2).to(x.dtype)


def late_tokens(dtype):
    return leaf(torch.randn(2, 12, 32), dtype), torch.randint(4_000, 32_000, (12,))


STEP = 20
ADAMW = {"lr": 3e-4, "beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "weight_decay": 0.1}


def pytorch_adamw(weight, grad, first, second):
    steps_taken = torch.tensor(STEP - 1.0)
    adamw([weight], [wide(grad)], [first], [second], [], [steps_taken], amsgrad=False, maximize=False, **ADAMW)
    return weight, first, second


def textbook_adamw(weight, grad, first, second):
    lr, beta1, beta2, eps, decay = ADAMW.values()
    first.copy_(beta1 * first + (1 - beta1) * grad.float())
    second.copy_(beta2 * second + (1 - beta2) * grad.float() ** 2)
    direction = first / (1 - beta1**STEP) / ((second / (1 - beta2**STEP)).sqrt() + eps)
    return weight.copy_(weight - lr * (direction + decay * weight)), first, second


def optimizer_state(dtype):
    weight, grad, first, root = torch.randn(4, 16, 48)
    return 0.05 * weight, (0.1 * grad).to(getattr(torch, dtype)), 0.03 * first, (0.1 * root) ** 2 + 1e-3


def eager_swiglu(gate, up):
    return gate * gate.sigmoid() * up


def eager_attention(q, k, v):
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def eager_gated_residual(x, residual, scale, shift):
    return residual + (x * (1 + scale) + shift).tanh()


def both_ways(name, unfused, fused, draw, overflows=False):
    """Unfused code that `overflows` float16 on large inputs gives NaN there, and so is no correct op in that dtype."""
    return {
        f"unfused {name}, fused reference": Op(unfused, draw, fused, dtypes=("bfloat16",) if overflows else HALVES),
        f"fused {name}, unfused reference": Op(fused, draw, unfused, dtypes=HALVES),
    }


ROWS = (8, 48)

OPS = {
    "convolution by FFT": Op(upcast(convolution_by_fft), normal((2, 3, 100), (3, 29)), direct_convolution),
    "parallel scan": Op(
        upcast(parallel_scan),
        lambda dtype: (leaf(torch.rand(20, 16), dtype), leaf(torch.randn(20, 16), dtype)),
        recurrence,
    ),
    "Welford variance": Op(upcast(welford_variance), normal((16, 24)), two_pass_variance),
    "RoPE at large positions": Op(upcast(rope_by_complex_numbers), late_tokens, rope, dtypes=GPU_DTYPES),
    "AdamW on float32 weights": Op(
        pytorch_adamw, optimizer_state, textbook_adamw, {"order": 0, "mutates": (0, 2, 3)}, GPU_DTYPES
    ),
    **both_ways("swiglu", eager_swiglu, upcast(lambda gate, up: F.silu(gate) * up), normal(ROWS, ROWS), True),
    **both_ways("attention", eager_attention, F.scaled_dot_product_attention, normal(*[(1, 2, 12, 16)] * 3), True),
    **both_ways(
        "gated residual", eager_gated_residual, upcast(eager_gated_residual), normal(ROWS, ROWS, ROWS[1:], ROWS[1:])
    ),
}
