"""Faults beside elements that cannot be judged strictly: kinks, ties, infinite slopes and inexact reference values."""

import torch
import torch.nn.functional as F

from benchmarks.detection.model_code.op import fused


def padded():
    """Five of eight rows are padding."""
    return [F.pad(torch.randn(3, 16), (0, 0, 0, 5))]


def clipped():
    return [(2 * torch.randn(6, 16)).clamp(-1, 1)]


def few_levels():
    return [torch.randint(-3, 4, (8, 10)) / 2]


leaky = fused(
    "leaky relu of padded rows", padded, lambda x: F.leaky_relu(x, 0.1), lambda x, dy: torch.where(x > 0, dy, 0.1 * dy)
)
clipped_square = fused(
    "square of clipped values", clipped, lambda x: x.clamp(-1, 1).square(), lambda x, dy: 2 * x * dy * (x.abs() <= 1)
)

BESIDE_A_KINK = [
    leaky.fault("the backward's negative slope is 0.11", backward=lambda x, dy: torch.where(x > 0, dy, 0.11 * dy)),
    clipped_square.fault(
        "the slope is 0 from 0.9 on", backward=lambda x, dy: 2 * x * dy * ((x.abs() < 0.9) | (x.abs() == 1))
    ),
]


def shared_among(chosen, dy):
    return dy[:, None] * chosen / chosen.sum(-1, keepdim=True)


row_max = fused(
    "maximum of quantised rows",
    few_levels,
    lambda x: x.amax(-1),
    lambda x, dy: shared_among(x == x.amax(-1, keepdim=True), dy),
)
minimum = fused(
    "minimum of quantised values",
    lambda: few_levels() + few_levels(),
    torch.minimum,
    lambda a, b, dy: (dy * (a <= b), dy * (a > b)),
)

BESIDE_A_TIE = [
    row_max.fault(
        "the runner-up shares the gradient",
        backward=lambda x, dy: shared_among(x >= x.topk(2).values[:, 1:], dy),
    ),
    minimum.fault(
        "the second gradient compares magnitudes",
        backward=lambda a, b, dy: (dy * (a <= b), dy * (a != b) * (a.abs() > b.abs())),
    ),
]


def sparse_probabilities():
    weights = torch.rand(6, 12) * (torch.arange(12) % 4 > 0)
    return [weights / weights.sum(-1, keepdim=True)]


angle = fused(
    "angle of clipped cosines",
    clipped,
    torch.acos,
    lambda x, dy: -dy * ((1 - x) * (1 + x)).rsqrt(),
)
entropy = fused("entropy terms with zeros", sparse_probabilities, torch.special.entr, lambda p, dy: -dy * (p.log() + 1))

BESIDE_AN_INFINITE_SLOPE = [
    angle.fault("the slope is NaN for negative cosines", backward=lambda x, dy: -dy * (1 - x.sqrt() ** 4).rsqrt()),
    entropy.fault("the slope lacks its constant", backward=lambda p, dy: -dy * p.log()),
]


def with_one(value, draw):
    def drawn():
        x = draw().double()
        x[0, 0] = value
        return [x]

    return drawn


log1mexp = fused(
    "log(1 - exp(-x)) with one tiny x",
    with_one(1e-13, lambda: torch.rand(4, 8) + 0.2),
    lambda x: torch.where(x < 0.7, torch.log(-torch.expm1(-x)), torch.log1p(-torch.exp(-x))),
    lambda x, dy: dy / torch.expm1(x),
    torch.float64,
    reference=lambda x: torch.log(1 - torch.exp(-x)),
)
asinh = fused(
    "asinh with one far negative x",
    with_one(-1e6, lambda: torch.randn(4, 8)),
    torch.asinh,
    lambda x, dy: dy * (x * x + 1).rsqrt(),
    torch.float64,
    reference=lambda x: torch.log(x + torch.sqrt(x * x + 1)),
)

BESIDE_AN_INEXACT_REFERENCE = [
    log1mexp.fault("the slope is 1/x", backward=lambda x, dy: dy / x),
    asinh.fault("the slope has an epsilon of 1e-5", backward=lambda x, dy: dy * (x * x + 1 + 1e-5).rsqrt()),
]
