"""PyTorch's own ops, and formulas as their users write them, over many seeds. Every failure is a false alarm or a find.

Each is held to a reference of another make. It exits with 1 if a record fails.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections import Counter

import numpy as np
import torch
import torch.nn.functional as F

import optest
from optest import Bool, CheckError, Float, Int

DTYPES = ("float64", "float32", "float16", "bfloat16")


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


def upcast(function):
    """As a fused kernel computes: in float32 at least, rounding once."""

    def kernel(x, *others):
        wide = torch.promote_types(x.dtype, torch.float32)
        return function(*(each.to(wide) if each.is_floating_point() else each for each in (x, *others))).to(x.dtype)

    return kernel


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

# Name: the op, its inputs in a dtype, its reference, and further arguments of `optest.check`.
OPS = {
    "attention": (F.scaled_dot_product_attention, QKV, attention, {}),
    "attention, numpy reference": (
        F.scaled_dot_product_attention,
        QKV,
        lambda q, k, v: softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])) @ v,
        {"reference_backend": "numpy"},
    ),
    "causal attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        QKV,
        lambda q, k, v: attention(q, k, v, causal=True),
        {},
    ),
    "sort": (lambda x: x.sort(-1), ROWS, lambda x: (np.sort(x), np.argsort(x)), {"reference_backend": "numpy"}),
    "top 3": (
        lambda x: x.topk(min(3, x.shape[-1])),
        ROWS,
        lambda x: tuple(each[..., :3] for each in x.sort(dim=-1, descending=True, stable=True)),
        {},
    ),
    "layer norm": (
        upcast(lambda x, w, b: F.layer_norm(x, w.shape, w, b)),
        floats((6, 48), 48, 48),
        layer_norm,
        {"reference_backend": "numpy"},
    ),
    "layer norm, no reference": (upcast(lambda x: F.layer_norm(x, x.shape[-1:])), ROWS, None, {}),
    "rms norm": (lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), floats((6, 48), 48), rms_norm, {}),
    "rms norm by hand": (rms_norm, floats((6, 48), 48), lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), {}),
    "long sum": (lambda x: x.sum(-1), floats((3, 20_000)), lambda x: x.sum(-1), {"reference_backend": "numpy"}),
    "long mean of columns": (lambda x: x.mean(0), floats((10_000, 3)), lambda x: x.sum(0) / len(x), {}),
    "running sum": (lambda x: x.cumsum(-1), WIDE, lambda x: x.cumsum(-1), {"reference_backend": "numpy"}),
    "matrix product": (torch.matmul, floats((9, 300), (300, 7)), lambda x, y: (x[:, :, None] * y).sum(1), {}),
    "softmax": (lambda x: x.softmax(-1), WIDE, softmax, {"reference_backend": "numpy"}),
    "logsumexp by hand": (upcast(logsumexp_by_hand), WIDE, lambda x: x.logsumexp(-1), {}),
    "cross entropy": (
        upcast(F.cross_entropy),
        lambda dtype: (Float((6, 50), dtype=dtype), Int(6, 0, 49)),
        lambda x, target: (x.logsumexp(-1) - x.gather(1, target[:, None])[:, 0]).mean(),
        {},
    ),
    "masked softmax": (
        lambda x, mask: x.masked_fill(mask, torch.finfo(torch.float16).min).softmax(-1),
        lambda dtype: (Float((6, 48), dtype=dtype), Bool((6, 48))),
        lambda x, mask: softmax(np.where(mask, -65504, x)),
        {"reference_backend": "numpy"},
    ),
    "swiglu": (lambda a, b: F.silu(a) * b, floats((6, 48), (6, 48)), lambda a, b: a * a.sigmoid() * b, {}),
    "geglu by hand": (
        upcast(lambda a, b: gelu_by_hand(a) * b),
        floats((6, 48), (6, 48)),
        lambda a, b: F.gelu(a, approximate="tanh") * b,
        {},
    ),
    "tanh by a sigmoid": (upcast(lambda x: 2 * (2 * x).sigmoid() - 1), ROWS, torch.tanh, {}),
    "rotary embedding": (rotate, floats(*[(6, 48)] * 3), upcast(rotate), {"probes": ["values", "layouts", "training"]}),
    "two layers": (
        lambda x, w, v: F.relu(x @ w) @ v,
        floats((6, 48), (48, 20), (20, 5)),
        lambda x, w, v: np.maximum(x @ w, 0) @ v,
        {"reference_backend": "numpy"},
    ),
}


def records(name, dtype, seed):
    function, inputs, reference, options = OPS[name]
    try:
        return optest.check(
            function, inputs(dtype), reference=reference, backend="torch", seed=seed, name=name, **options
        )
    except CheckError as error:
        return error.records


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the ops that have this text in their name")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    torch.set_num_threads(1)
    statuses = Counter()
    for seed in range(options.seed, options.seed + options.seeds):
        for name in (name for name in OPS if options.k in name):
            for record in (record for dtype in DTYPES for record in records(name, dtype, seed)):
                statuses[record.status] += 1
                if record.status not in ("passed", "skipped"):
                    where = f"{name}, {record.dtype}, seed {seed}, order {record.order}, {record.probe}"
                    print(f"{where}: {record.status}: {record.message.splitlines()[0]}", flush=True)
    print(
        f"{statuses.total():,} records: {', '.join(f'{count:,} {status}' for status, count in statuses.most_common())}"
    )
    return int(bool(statuses["failed"]))


if __name__ == "__main__":
    sys.exit(main())
