"""Faults beside something huge: a mask value or another output."""

import torch

from benchmarks.detection.model_code.op import Op, fused, normal


def future(scores):
    return torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)


def causal_scores(q, k, power=-0.5):
    scores = q @ k.mT * q.shape[-1] ** power
    return scores.masked_fill(future(scores), -1e9)


def capped_logits(x, cap=5.0):
    """The last five entries pad the vocabulary."""
    return torch.where(torch.arange(x.shape[-1]) < x.shape[-1] - 5, cap * torch.tanh(x / cap), -1e9)


def padded_scores():
    lengths = torch.randint(2, 7, (6, 1))
    return [torch.randn(6, 12) - 1e9 * (torch.arange(12) >= lengths)]


scores = Op("causal scores", normal((12, 8), (12, 8)), causal_scores, causal_scores)
logits = fused(
    "capped logits",
    normal((6, 16)),
    capped_logits,
    lambda x, dy: torch.where(torch.arange(x.shape[-1]) < x.shape[-1] - 5, dy / torch.cosh(x / 5) ** 2, 0),
    torch.bfloat16,
)
biased = fused(
    "allowed logits with a bias",
    lambda: [torch.randn(6, 10), torch.randn(10), torch.rand(6, 10) < 0.7],
    lambda x, bias, allowed: torch.where(allowed, x + bias, -torch.inf),
    lambda x, bias, allowed, dy: (dy * allowed, (dy * allowed).sum(0), None),
)
partition = fused(
    "logsumexp of padded scores", padded_scores, lambda x: x.logsumexp(-1), lambda x, dy: dy[:, None] * x.softmax(-1)
)

BESIDE_A_MASK = [
    scores.fault("the scale is 1/d", lambda q, k: causal_scores(q, k, power=-1.0)),
    logits.fault("the forward caps at 50, not 5", forward=lambda x: capped_logits(x, cap=50.0)),
    biased.fault(
        "the bias's gradient sums masked places too",
        backward=lambda x, bias, allowed, dy: (dy * allowed, dy.sum(0), None),
    ),
    partition.fault(
        "the backward takes the softmax in base 2",
        backward=lambda x, dy: dy[:, None] * (x * 0.6931471805599453).softmax(-1),
    ),
]


def scaled_with_variance(x, correction=0):
    return x * 2.0**24, x.var(-1, correction=correction)


def energy_and_gate(x, y):
    return 1e8 * x * x, y.sigmoid()


def energy_and_gate_backward(x, y, d_energy, d_gate):
    return 2e8 * x * d_energy, d_gate * y.sigmoid() * (-y).sigmoid()


loss_scaled = Op("scaled values and their variance", normal((6, 16)), scaled_with_variance, scaled_with_variance)
energy = fused("energy and gate", normal((6, 16), (6, 16)), energy_and_gate, energy_and_gate_backward)

BESIDE_A_LARGE_OUTPUT = [
    loss_scaled.fault("the variance divides by n - 1", lambda x: scaled_with_variance(x, correction=1)),
    energy.fault(
        "the gate's slope lacks 1 - sigmoid",
        backward=lambda x, y, d_energy, d_gate: (2e8 * x * d_energy, d_gate * y.sigmoid()),
    ),
]


def route(x):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return wide.softmax(-1).to(x.dtype), (1e-3 * wide.logsumexp(-1).square().mean()).to(x.dtype)


def residual_with_penalty(x, update):
    return x + update, 1e-6 * update.square().mean()


def detaching_the_second(function):
    def wrong(*inputs):
        first, second = function(*inputs)
        return first, second.detach()

    return wrong


router = Op("router with a z-loss", normal((32, 8)), route, route, torch.bfloat16)
residual = Op("residual with a penalty", normal((16, 32), (16, 32)), residual_with_penalty, residual_with_penalty)

SMALL_OUTPUT_DETACHED = [
    router.fault("the z-loss is detached", detaching_the_second(route)),
    residual.fault("the penalty is detached", detaching_the_second(residual_with_penalty)),
]
