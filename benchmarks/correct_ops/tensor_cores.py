"""CPU models of GPU kernels that are built on matrix products, which round where the real ones do.

A tensor core takes operands in the dtype under test and accumulates in float32. So whatever a kernel computes in
float32 is rounded before it enters the next product.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.correct_ops.everyday import attention
from benchmarks.correct_ops.op import GPU_DTYPES, HALVES, Op, leaf, normal, wide

KEYS_PER_BLOCK = 16
STEPS_PER_CHUNK = 4
ROWS_PER_CHUNK = 8


def dot(a, b, dtype):
    return wide(a.to(dtype)) @ wide(b.to(dtype))


def blocks(length, size):
    return [slice(start, start + size) for start in range(0, length, size)]


def block_scores(q, k, keys, causal):
    scores = dot(q, k[..., keys, :].mT, q.dtype) / math.sqrt(q.shape[-1])
    future = torch.arange(k.shape[-2])[keys] > torch.arange(q.shape[-2])[:, None]
    return scores.masked_fill(future, -math.inf) if causal else scores


class FlashAttention(torch.autograd.Function):
    """An online softmax over blocks of keys. Only the rounded output and the float32 logsumexp are saved."""

    @staticmethod
    def forward(ctx, q, k, v, causal):
        top, total, out = torch.full_like(wide(q[..., :1]), -math.inf), 0, 0
        for keys in blocks(k.shape[-2], KEYS_PER_BLOCK):
            scores = block_scores(q, k, keys, causal)
            previous, top = top, torch.maximum(top, scores.amax(-1, keepdim=True))
            p, shrink = (scores - top).exp(), (previous - top).exp()
            total = total * shrink + p.sum(-1, keepdim=True)
            out = out * shrink + dot(p, v[..., keys, :], q.dtype)
        out = (out / total).to(q.dtype)
        ctx.save_for_backward(q, k, v, out, top + total.log())
        ctx.causal = causal
        return out

    @staticmethod
    def backward(ctx, d_out):
        q, k, v, out, logsumexp = ctx.saved_tensors
        dtype, scale = q.dtype, 1 / math.sqrt(q.shape[-1])
        delta = (wide(d_out) * wide(out)).sum(-1, keepdim=True)
        dq, dk, dv = 0, [], []
        for keys in blocks(k.shape[-2], KEYS_PER_BLOCK):
            p = (block_scores(q, k, keys, ctx.causal) - logsumexp).exp()
            d_scores = p * (dot(d_out, v[..., keys, :].mT, dtype) - delta)
            dq = dq + dot(d_scores, k[..., keys, :], dtype)
            dk.append(dot(d_scores.mT, q, dtype))
            dv.append(dot(p.mT, d_out, dtype))
        return (dq * scale).to(dtype), (torch.cat(dk, -2) * scale).to(dtype), torch.cat(dv, -2).to(dtype), None


def in_chunks(q, k, v):
    """Earlier chunks act through a float32 state, and a chunk acts on itself through masked scores."""
    state, outs = wide(q.new_zeros(*q.shape[:-2], k.shape[-1], v.shape[-1])), []
    for queries, keys, values in zip(*(x.split(STEPS_PER_CHUNK, -2) for x in (q, k, v)), strict=True):
        scores = dot(queries, keys.mT, q.dtype).tril()
        outs.append(dot(queries, state, q.dtype) + dot(scores, values, q.dtype))
        state = state + dot(keys.mT, values, q.dtype)
    return torch.cat(outs, -2).to(q.dtype)


def in_chunks_from_the_end(*tensors):
    return in_chunks(*(x.flip(-2) for x in tensors)).flip(-2)


class ChunkedLinearAttention(torch.autograd.Function):
    """Each gradient is itself a linear attention."""

    @staticmethod
    def forward(ctx, q, k, v):
        ctx.save_for_backward(q, k, v)
        return in_chunks(q, k, v)

    @staticmethod
    def backward(ctx, d_out):
        q, k, v = ctx.saved_tensors
        return in_chunks(d_out, v, k), in_chunks_from_the_end(v, d_out, q), in_chunks_from_the_end(k, q, d_out)


def recurrent_linear_attention(q, k, v):
    state, outs = 0, []
    for query, key, value in zip(*(x.float().split(1, -2) for x in (q, k, v)), strict=True):
        state = state + key.mT * value
        outs.append(query @ state)
    return torch.cat(outs, -2).to(q.dtype)


def split_k(a, b, parts, rounds_parts):
    partials = [dot(x, y, a.dtype) for x, y in zip(a.tensor_split(parts, 1), b.tensor_split(parts), strict=True)]
    return sum(wide(each.to(a.dtype)) if rounds_parts else each for each in partials).to(a.dtype)


class Matmul(torch.autograd.Function):
    """One kernel computes the product and both gradients."""

    @staticmethod
    def forward(ctx, kernel, a, b):
        ctx.save_for_backward(a, b)
        ctx.kernel = kernel
        return kernel(a, b)

    @staticmethod
    def backward(ctx, d_out):
        a, b = ctx.saved_tensors
        return None, ctx.kernel(d_out, b.mT), ctx.kernel(a.mT, d_out)


def split_k_matmul(parts, rounds_parts):
    return lambda a, b: Matmul.apply(partial(split_k, parts=parts, rounds_parts=rounds_parts), a, b)


def stored_logits(x, weight):
    return wide(dot(x, weight.mT, x.dtype).to(x.dtype))


class LinearCrossEntropy(torch.autograd.Function):
    """The logits of a chunk of rows, and their gradient, are stored in the dtype under test. The losses are float32."""

    @staticmethod
    def forward(ctx, x, weight, target):
        ctx.save_for_backward(x, weight, target)
        losses = []
        for rows in blocks(len(x), ROWS_PER_CHUNK):
            logits = stored_logits(x[rows], weight)
            losses.append(logits.logsumexp(-1) - logits.gather(1, target[rows, None])[:, 0])
        return torch.cat(losses)

    @staticmethod
    def backward(ctx, d_loss):
        x, weight, target = ctx.saved_tensors
        dx, d_weight = [], 0
        for rows in blocks(len(x), ROWS_PER_CHUNK):
            p = stored_logits(x[rows], weight).softmax(-1)
            d_logits = (p - F.one_hot(target[rows], len(weight))) * d_loss[rows, None]
            dx.append(dot(d_logits, weight, x.dtype))
            d_weight = d_weight + dot(d_logits.mT, x[rows], x.dtype)
        return torch.cat(dx).to(x.dtype), d_weight.to(x.dtype), None


def tokens(dtype):
    return leaf(torch.randn(20, 32), dtype), leaf(torch.randn(60, 32) * 0.2, dtype), torch.randint(60, (20,))


QKV = normal(*[(1, 2, 40, 16)] * 3)
FACTORS = normal((16, 256), (256, 16))

OPS = {
    "flash attention": Op(lambda q, k, v: FlashAttention.apply(q, k, v, False), QKV, attention, dtypes=GPU_DTYPES),
    "flash attention, causal": Op(
        lambda q, k, v: FlashAttention.apply(q, k, v, True),
        QKV,
        lambda q, k, v: attention(q, k, v, causal=True),
        dtypes=GPU_DTYPES,
    ),
    "flash attention, fused reference": Op(
        lambda q, k, v: FlashAttention.apply(q, k, v, False), QKV, F.scaled_dot_product_attention, dtypes=HALVES
    ),
    "chunked linear attention": Op(
        ChunkedLinearAttention.apply, normal(*[(2, 10, 8)] * 3), recurrent_linear_attention, dtypes=GPU_DTYPES
    ),
    "split-K, float32 parts": Op(split_k_matmul(8, rounds_parts=False), FACTORS, torch.matmul, dtypes=GPU_DTYPES),
    "split-K, four half-precision parts": Op(
        split_k_matmul(4, rounds_parts=True), FACTORS, torch.matmul, dtypes=HALVES
    ),
    "linear cross entropy": Op(
        LinearCrossEntropy.apply,
        tokens,
        lambda x, weight, target: F.cross_entropy(F.linear(x, weight).float(), target, reduction="none"),
        dtypes=GPU_DTYPES,
    ),
    "linear cross entropy, mean, float32 reference": Op(
        lambda x, weight, target: LinearCrossEntropy.apply(x, weight, target).mean(),
        tokens,
        lambda x, weight, target: F.cross_entropy(x.float() @ weight.float().T, target),
        dtypes=HALVES,
    ),
}
