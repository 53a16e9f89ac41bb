"""Faults of a few ULP, or of a few ULP of a coarser dtype than the result's. Each twin rounds once."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.detection.model_code.op import Op, fused, normal, widened


def rounded_once(name, draw, formula, dtype):
    return Op(name, draw, in_float32(formula), formula, dtype)


def in_float32(formula):
    return lambda x, *others: formula(widened(x), *map(widened, others)).to(x.dtype)


def log_probability(logits, token):
    return widened(logits).log_softmax(-1).gather(-1, token)


def logit_less_logsumexp(logits, token):
    wide = widened(logits)
    return wide.gather(-1, token) - wide.logsumexp(-1, keepdim=True)


def norm_and_scale(x, scale_dtype=None):
    """RMS norm, and the float32 scale that its backward would read."""
    wide = widened(x)
    scale = (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return (wide * scale).to(x.dtype), scale.to(scale_dtype or scale.dtype).to(scale.dtype)


chosen = Op(
    "float32 log-probability of a token",
    lambda: [torch.randn(12, 80), torch.randint(80, (12, 1))],
    logit_less_logsumexp,
    log_probability,
    torch.bfloat16,
)
scaled = Op("rms norm and its float32 scale", normal((12, 32)), norm_and_scale, norm_and_scale, torch.float16)
average = Op(
    "float32 moving average of weights",
    normal((8, 32), (8, 32)),
    lambda mean, weight: mean.lerp(widened(weight), 0.01),
    lambda mean, weight: 0.99 * mean + 0.01 * widened(weight),
    torch.bfloat16,
    float32_inputs=(0,),
    order=0,
)

THROUGH_HALF_PRECISION = [
    chosen.fault("the upcast comes last", lambda logits, token: widened(logits.log_softmax(-1).gather(-1, token))),
    scaled.fault("the scale passes through float16", lambda x: norm_and_scale(x, x.dtype)),
    average.fault(
        "it is computed in bfloat16", lambda mean, weight: mean.to(weight.dtype).lerp(weight, 0.01).to(mean.dtype)
    ),
]


def momentum_step(weight, velocity, grad, rate=2e-4):
    velocity = 0.9 * velocity + widened(grad)
    return weight - rate * velocity, velocity


def rmsprop_step(weight, square, grad, decay=0.1):
    square = 0.99 * square + 0.01 * widened(grad) ** 2
    return weight - 1e-4 * (widened(grad) / (square.sqrt() + 1e-8) + decay * weight), square


def optimizer(name, draw, step, dtype):
    # A function that is its own reference counts as having none.
    return Op(f"{name} on float32 weights", draw, partial(step), step, dtype, float32_inputs=(0, 1), order=0)


momentum = optimizer("momentum step", normal(*[(8, 32)] * 3), momentum_step, torch.bfloat16)
rmsprop = optimizer(
    "RMSprop step",
    lambda: [torch.randn(8, 32), torch.rand(8, 32) + 0.5, torch.randn(8, 32)],
    rmsprop_step,
    torch.float16,
)

OPTIMIZER_STEPS = [
    momentum.fault("the weights do not move", partial(momentum_step, rate=0.0)),
    rmsprop.fault("the weight decay is missing", partial(rmsprop_step, decay=0.0)),
]


def pool(x, kept=widened):
    """The sum over tokens, four at a time."""
    total = 0
    for block in x.split(4):
        total = total + kept(block).sum(0)
    return total.to(x.dtype)


def project(x, weight):
    """Autograd adds up the blocks' gradients of `weight` in its dtype."""
    return torch.cat([F.linear(block.to(weight.dtype), weight) for block in x.split(4)]).to(x.dtype)


pooled = Op("sum pooling in 32 blocks", normal((128, 48)), pool, lambda x: x.sum(0), torch.float16)
projected = Op(
    "linear layer in 32 blocks",
    normal((128, 8), (12, 8)),
    lambda x, weight: project(x, widened(weight)),
    F.linear,
    torch.bfloat16,
)

ACCUMULATORS = [
    pooled.fault("the accumulator is float16", partial(pool, kept=lambda block: block)),
    projected.fault("the weight's gradient accumulates in bfloat16", project),
]


def toward_zero(wide, dtype):
    nearest = wide.to(dtype)
    with torch.no_grad():
        excess = (nearest - nearest.nextafter(torch.zeros_like(nearest))) * (nearest.abs() > wide.abs())
    return nearest - excess


def biased_gate(x, bias, gate):
    return (x + bias) * gate.sigmoid()


def rms_norm(x, weight, fewer=0, eps=1e-6):
    return x * (x.square().sum(-1, keepdim=True) / (x.shape[-1] - fewer) + eps).rsqrt() * weight


def group_norm(x, eps=1e-6):
    return F.group_norm(x, 2, eps=eps)


gated = rounded_once("biased gate", normal((32, 64), (64,), (32, 64)), biased_gate, torch.bfloat16)
normed = rounded_once("rms norm of 96 columns", normal((24, 96), (96,)), rms_norm, torch.bfloat16)
averaged = rounded_once("mean of 1,000 frames", normal((64, 1000)), lambda x: x.mean(-1), torch.float16)
grouped = rounded_once("group norm of small values", lambda: [0.02 * torch.randn(4, 8, 32)], group_norm, torch.bfloat16)

SMALL_BIAS = [
    gated.fault(
        "the last cast truncates", lambda x, *rest: toward_zero(biased_gate(widened(x), *map(widened, rest)), x.dtype)
    ),
    normed.fault("the mean divides by 95", in_float32(partial(rms_norm, fewer=1))),
    averaged.fault("it divides by 1,001", in_float32(lambda x: x.sum(-1) / (x.shape[-1] + 1))),
    grouped.fault("eps is 1e-5, not 1e-6", in_float32(partial(group_norm, eps=1e-5))),
]


def add_positions(x, positions, angle_dtype=None):
    """A sinusoidal position embedding."""
    half = x.shape[-1] // 2
    angles = positions.float()[:, None] * (torch.arange(half).float() * (-math.log(10_000) / half)).exp()
    angles = angles.to(angle_dtype or angles.dtype).to(angles.dtype)
    return (x + torch.cat([angles.sin(), angles.cos()], -1)).to(x.dtype)


def softmax_in_base_2(x, log2_e):
    powers = ((x - x.amax(-1, keepdim=True)) * log2_e).exp2()
    return powers / powers.sum(-1, keepdim=True)


embedded = Op(
    "sinusoidal positions",
    lambda: [torch.randn(32, 32), torch.arange(40, 72)],
    partial(add_positions),
    add_positions,
    torch.float16,
)
softmax = Op(
    "softmax in base 2", normal((8, 64)), partial(softmax_in_base_2, log2_e=math.log2(math.e)), lambda x: x.softmax(-1)
)
selu = Op("selu", normal((8, 32)), lambda x: 1.0507009873554805 * F.elu(x, 1.6732632423543772), F.selu)

SHORT_NUMBERS = [
    embedded.fault("the angles pass through float16", lambda x, positions: add_positions(x, positions, x.dtype)),
    softmax.fault("log2(e) is 1.4427", partial(softmax_in_base_2, log2_e=1.4427)),
    selu.fault("alpha is 1.6733", lambda x: 1.0507009873554805 * F.elu(x, 1.6733)),
]


def decayed(x):
    """Each column counts 0.6 times as much as the one before it."""
    return x * (0.6 ** torch.arange(x.shape[-1], dtype=torch.float64)).to(x.dtype)


def one_too_large(x):
    x[5:6, 11:12] *= 1.2
    return x


decay = fused("decaying weights", normal((16, 16)), decayed, lambda x, dy: decayed(dy), torch.bfloat16)
leaky = fused(
    "leaky relu", normal((16, 32)), F.leaky_relu, lambda x, dy: torch.where(x > 0, dy, 0.01 * dy), torch.bfloat16
)

SMALL_ELEMENTS = [
    decay.fault("one small output is 20% too large", forward=lambda x: one_too_large(decayed(x))),
    decay.fault("one small gradient is 20% too large", backward=lambda x, dy: one_too_large(decayed(dy))),
    leaky.fault("the forward's slope is 0.02, not 0.01", forward=lambda x: F.leaky_relu(x, 0.02)),
    leaky.fault("the backward's slope is 0.02, not 0.01", backward=lambda x, dy: torch.where(x > 0, dy, 0.02 * dy)),
]
