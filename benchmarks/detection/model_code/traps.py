"""Correct model code that a checker is tempted to fail."""

from dataclasses import replace

import torch
import torch.nn.functional as F

from benchmarks.detection.model_code.op import Op, normal, widened


def in_dtypes(op, *dtypes):
    return [replace(op, dtype=dtype) for dtype in dtypes]


def attention(q, k, v, allowed):
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(~allowed, -torch.inf).softmax(-1) @ v


causal = Op(
    "causal attention",
    normal(*[(1, 2, 12, 8)] * 3),
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    lambda q, k, v: attention(q, k, v, torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()),
)
grouped = Op(
    "grouped-query attention",
    normal((1, 4, 6, 8), (1, 2, 10, 8), (1, 2, 10, 8)),
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
    lambda q, k, v: attention(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1), torch.tensor(True)),
)


def few_levels():
    return [torch.randint(-4, 5, (4, 24)) / 4]


def last_first(x):
    """A descending sort that puts the last of equal values first."""
    values, indices = x.sort(dim=-1, stable=True)
    return values.flip(-1), indices.flip(-1)


descending = Op("descending sort with ties", few_levels, lambda x: tuple(x.sort(descending=True)), last_first)
top = Op("top 3 with ties", few_levels, lambda x: tuple(x.topk(3)), lambda x: tuple(y[..., :3] for y in last_first(x)))
largest = Op("row maximum with ties", few_levels, lambda x: x.max(-1).values, lambda x: x.amax(-1))


class LogSoftmax(torch.autograd.Function):
    """It also returns the logsumexp, which is only for logging."""

    @staticmethod
    def forward(ctx, x):
        out, total = x.log_softmax(-1), x.logsumexp(-1)
        ctx.save_for_backward(out)
        ctx.mark_non_differentiable(total)
        return out, total

    @staticmethod
    def backward(ctx, dy, _):
        return dy - ctx.saved_tensors[0].exp() * dy.sum(-1, keepdim=True)


def batch_norm(x):
    mean, scale = x.mean(0), (x.var(0, correction=0) + 1e-5).rsqrt()
    return (x - mean) * scale, mean, scale


with_total = Op(
    "log softmax and its logsumexp",
    normal((4, 10)),
    LogSoftmax.apply,
    lambda x: (x - x.logsumexp(-1, keepdim=True), x.logsumexp(-1)),
)
with_statistics = Op(
    "batch norm and its statistics",
    normal((12, 4)),
    lambda x: torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5),
    batch_norm,
)
with_none = Op("an output that is None", normal((4, 8)), lambda x: (F.silu(x), None), lambda x: (x * x.sigmoid(), None))


def layer_norm_in_float32(x, weight, bias):
    centred = x.float() - x.float().mean(-1, keepdim=True)
    return (centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias).to(x.dtype)


def cross_entropy_in_float32(x, labels):
    return (x.float().logsumexp(-1) - x.float().gather(-1, labels[:, None])[:, 0]).to(x.dtype)


layer_norm = Op(
    "layer norm",
    normal((6, 32), (32,), (32,)),
    lambda x, weight, bias: F.layer_norm(x, x.shape[-1:], weight, bias),
    layer_norm_in_float32,
)
cross_entropy = Op(
    "cross entropy",
    lambda: [torch.randn(6, 20), torch.randint(20, (6,))],
    lambda x, labels: F.cross_entropy(widened(x), labels, reduction="none").to(x.dtype),
    cross_entropy_in_float32,
)

TRAPS = {
    "attention": [
        causal,
        replace(causal, dtype=torch.bfloat16),
        grouped,
    ],
    "order of ties": [
        descending,
        top,
        largest,
    ],
    "outputs without a gradient": [with_total, with_statistics, with_none],
    "references that call .float()": [
        *in_dtypes(layer_norm, torch.float64, torch.float32, torch.bfloat16),
        *in_dtypes(cross_entropy, torch.float32, torch.bfloat16),
    ],
}
