"""Faults on the paths that training takes and a single forward and backward does not."""

import torch
import torch.nn.functional as F

from benchmarks.detection.model_code.op import Fused, Op, fused, normal


def gelu_quick_in_inference(x):
    return F.gelu(x) if torch.is_grad_enabled() and x.requires_grad else x * torch.sigmoid(1.702 * x)


def bias_tanh(x, bias):
    return torch.tanh(x + bias)


def bias_tanh_backward(x, bias, dy):
    dx = dy / torch.cosh(x + bias) ** 2
    return dx, dx.sum(0)


def bias_tanh_returning_what_it_saves(x, bias):
    if torch.is_grad_enabled() and (x.requires_grad or bias.requires_grad):
        return Fused(torch.add, bias_tanh_backward)(x, bias)
    return bias_tanh(x, bias)


gelu = Op("gelu", normal((4, 8)), F.gelu, lambda x: x * torch.special.ndtr(x))
activation = fused("bias and tanh", normal((4, 8), (8,)), bias_tanh, bias_tanh_backward)

TRAINING_AND_INFERENCE = [
    gelu.fault("inference takes the sigmoid approximation", gelu_quick_in_inference),
    activation.fault("training returns the saved pre-activation", bias_tanh_returning_what_it_saves),
]


def affine_backward(x, weight, bias, dy, needs):
    return dy * weight if needs[0] else None, (dy * x).sum(0) if needs[1] else None, dy.sum(0) if needs[2] else None


def low_rank_backward(x, down, up, dy):
    return dy @ up.T @ down.T, x.T @ (dy @ up.T), (x @ down).T @ dy


def low_rank_backward_packed(x, down, up, dy, needs):
    wanted = [gradient for gradient, need in zip(low_rank_backward(x, down, up, dy), needs, strict=True) if need]
    return *wanted, *[None] * (3 - len(wanted))


affine = fused("affine", normal((4, 8), (8,), (8,)), lambda x, weight, bias: x * weight + bias, affine_backward)
low_rank = fused("two projections", normal((5, 5), (5, 5), (5, 5)), lambda x, a, b: x @ a @ b, low_rank_backward)

FROZEN_INPUT = [
    affine.fault(
        "the bias's gradient goes by the weight's flag",
        backward=lambda x, weight, bias, dy, needs: affine_backward(x, weight, bias, dy, (*needs[:2], needs[1])),
    ),
    low_rank.fault("the wanted gradients are returned first", backward=low_rank_backward_packed),
]


def sincos_backward(x, d_sin, d_cos):
    return (0 * x if d_sin is None else d_sin * x.cos()) - (0 * x if d_cos is None else d_cos * x.sin())


def add_and_gate_backward(x, residual, d_gate, d_sum):
    total = torch.zeros_like(x) if d_sum is None else d_sum
    if d_gate is not None:
        total = total + d_gate / torch.cosh(x + residual) ** 2
    return total, total


sincos = fused("sine and cosine", normal((4, 8)), lambda x: (x.sin(), x.cos()), sincos_backward, materializes=False)
add_and_gate = fused(
    "gate and residual",
    normal((4, 8), (4, 8)),
    lambda x, residual: (torch.tanh(x + residual), x + residual),
    add_and_gate_backward,
    materializes=False,
)

UNUSED_OUTPUT = [
    sincos.fault(
        "there is no gradient unless both outputs are used",
        backward=lambda x, d_sin, d_cos: None if d_sin is None or d_cos is None else sincos_backward(x, d_sin, d_cos),
    ),
    add_and_gate.fault(
        "an unused residual takes the gate's cotangent",
        backward=lambda x, residual, d_gate, d_sum: add_and_gate_backward(
            x, residual, d_gate, d_gate if d_sum is None else d_sum
        ),
    ),
]


def gram_backward(a, b, dy):
    return dy @ b, dy.T @ a


def gram_backward_taking_symmetry(a, b, dy):
    return (2 * dy @ a, None) if a.data_ptr() == b.data_ptr() else gram_backward(a, b, dy)


def mix_in_place(a, b):
    """It borrows `a` as scratch space and puts it back."""
    kept = a.clone()
    out = a.data.mul_(0.5).add(b, alpha=2)
    a.data.copy_(kept)
    return out


similarity = fused("similarity", normal((5, 8), (5, 8)), lambda a, b: a @ b.T, gram_backward)
mix = fused("mix", normal((4, 8), (4, 8)), lambda a, b: 0.5 * a + 2 * b, lambda a, b, dy: (0.5 * dy, 2 * dy))

SAME_TENSOR_TWICE = [
    similarity.fault("self-similarity takes the cotangent for symmetric", backward=gram_backward_taking_symmetry),
    mix.fault("the first input is scratch space while the second is read", forward=mix_in_place),
]


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, reuses):
        ctx.slope, ctx.reuses = x.exp(), reuses
        return ctx.slope.clone()

    @staticmethod
    def backward(ctx, dy):
        return (ctx.slope.mul_(dy).clone() if ctx.reuses else ctx.slope * dy), None


exp = Op("exp", normal((4, 8)), lambda x: Exp.apply(x, False), torch.exp)

SECOND_BACKWARD = [exp.fault("the backward uses up what the forward kept", lambda x: Exp.apply(x, True))]


class Snake(torch.nn.Module):
    """x + gain * sin(frequency * x), with both learned for each channel."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.gain = torch.nn.Parameter(torch.linspace(0.5, 1.5, 8))
        self.frequency = torch.nn.Parameter(torch.linspace(2.0, 0.7, 8))

    def forward(self, x):
        return self.function(x, self.gain, self.frequency)


def snake(x, gain, frequency):
    return x + gain * torch.sin(frequency * x)


def snake_backward(x, gain, frequency, dy, over_rows=torch.sum):
    inner = dy * gain * torch.cos(frequency * x)
    return dy + inner * frequency, over_rows(dy * torch.sin(frequency * x), 0), (inner * x).sum(0)


module = Op("snake module", normal((4, 8)), Snake(Fused(snake, snake_backward)), Snake(snake))

MODULE_PARAMETER = [
    module.fault(
        "the gain's gradient is a mean over rows",
        Snake(Fused(snake, lambda *arguments: snake_backward(*arguments, over_rows=torch.mean))),
    ),
    module.fault("the frequency is read through .data", Snake(lambda x, gain, f: snake(x, gain, f.data))),
]
