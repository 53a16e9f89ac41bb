"""PyTorch's own ops, and formulas as their users write them, on specs."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.correct_ops.op import Op, upcast
from optest import Bool, Float, Int


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attention(q, k, v, causal=False):
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def layer_norm(x, w, b):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * w + b


def rms_norm(x, w):
    h = x.to(torch.promote_types(x.dtype, torch.float32))
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def logsumexp_by_hand(x):
    top = x.amax(-1, keepdim=True)
    return (top + (x - top).exp().sum(-1, keepdim=True).log()).squeeze(-1)


def gelu_by_hand(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def floats(*shapes):
    return lambda dtype: tuple(Float(shape, dtype=dtype) for shape in shapes)


QKV = floats(*[(2, 3, 8, 16)] * 3)
ROWS, WIDE = floats((6, 48)), floats((4, 1000))

OPS = {
    "attention": Op(F.scaled_dot_product_attention, QKV, attention),
    "attention, numpy reference": Op(
        F.scaled_dot_product_attention,
        QKV,
        lambda q, k, v: softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])) @ v,
        {"reference_backend": "numpy"},
    ),
    "causal attention": Op(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        QKV,
        lambda q, k, v: attention(q, k, v, causal=True),
    ),
    "sort": Op(lambda x: x.sort(-1), ROWS, lambda x: (np.sort(x), np.argsort(x)), {"reference_backend": "numpy"}),
    "top 3": Op(
        lambda x: x.topk(min(3, x.shape[-1])),
        ROWS,
        lambda x: tuple(each[..., :3] for each in x.sort(dim=-1, descending=True, stable=True)),
    ),
    "layer norm": Op(
        upcast(lambda x, w, b: F.layer_norm(x, w.shape, w, b)),
        floats((6, 48), 48, 48),
        layer_norm,
        {"reference_backend": "numpy"},
    ),
    "layer norm, no reference": Op(upcast(lambda x: F.layer_norm(x, x.shape[-1:])), ROWS, None),
    "rms norm": Op(lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), floats((6, 48), 48), rms_norm),
    "rms norm by hand": Op(rms_norm, floats((6, 48), 48), lambda x, w: F.rms_norm(x, w.shape, w, 1e-6)),
    "long sum": Op(lambda x: x.sum(-1), floats((3, 20_000)), lambda x: x.sum(-1), {"reference_backend": "numpy"}),
    "long mean of columns": Op(lambda x: x.mean(0), floats((10_000, 3)), lambda x: x.sum(0) / len(x)),
    "running sum": Op(lambda x: x.cumsum(-1), WIDE, lambda x: x.cumsum(-1), {"reference_backend": "numpy"}),
    "matrix product": Op(torch.matmul, floats((9, 300), (300, 7)), lambda x, y: (x[:, :, None] * y).sum(1)),
    "softmax": Op(lambda x: x.softmax(-1), WIDE, softmax, {"reference_backend": "numpy"}),
    "logsumexp by hand": Op(upcast(logsumexp_by_hand), WIDE, lambda x: x.logsumexp(-1)),
    "cross entropy": Op(
        upcast(F.cross_entropy),
        lambda dtype: (Float((6, 50), dtype=dtype), Int(6, 0, 49)),
        lambda x, target: (x.logsumexp(-1) - x.gather(1, target[:, None])[:, 0]).mean(),
    ),
    "masked softmax": Op(
        lambda x, mask: x.masked_fill(mask, torch.finfo(torch.float16).min).softmax(-1),
        lambda dtype: (Float((6, 48), dtype=dtype), Bool((6, 48))),
        lambda x, mask: softmax(np.where(mask, -65504, x)),
        {"reference_backend": "numpy"},
    ),
    "swiglu": Op(lambda a, b: F.silu(a) * b, floats((6, 48), (6, 48)), lambda a, b: a * a.sigmoid() * b),
    "geglu by hand": Op(
        upcast(lambda a, b: gelu_by_hand(a) * b),
        floats((6, 48), (6, 48)),
        lambda a, b: F.gelu(a, approximate="tanh") * b,
    ),
    "tanh by a sigmoid": Op(upcast(lambda x: 2 * (2 * x).sigmoid() - 1), ROWS, torch.tanh),
    "rotary embedding": Op(
        rotate, floats(*[(6, 48)] * 3), upcast(rotate), {"probes": ["values", "layouts", "training"]}
    ),
    "two layers": Op(
        lambda x, w, v: F.relu(x @ w) @ v,
        floats((6, 48), (48, 20), (20, 5)),
        lambda x, w, v: np.maximum(x @ w, 0) @ v,
        {"reference_backend": "numpy"},
    ),
}
