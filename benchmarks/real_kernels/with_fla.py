"""The Triton kernels of flash-linear-attention. Each function is a whole test, given `optest.check`."""

from . import interpreter  # noqa: F401, I001

import torch
import torch.nn.functional as F
from fla.modules.activations.ops import logsigmoid
from fla.modules.causal_conv1d.ops import causal_conv1d
from fla.modules.fused_cross_entropy.ops import cross_entropy_loss
from fla.modules.norm.l2norm import l2norm
from fla.modules.rotary.ops import rotary_embedding
from fla.modules.token_shift.ops import token_shift
from fla.ops.attn import parallel_attn
from fla.ops.hgrn import fused_recurrent_hgrn
from fla.ops.simple_gla import chunk_simple_gla
from fla.ops.utils.cumsum import chunk_global_cumsum
from fla.ops.utils.pooling import mean_pooling

from .torch_tools import leaf


def packed():
    """Three sequences of 13 tokens in all."""
    return {"cu_seqlens": torch.tensor([0, 5, 7, 13], dtype=torch.int32)}


def sequences(x, cu_seqlens):
    return x.split(cu_seqlens.diff().tolist(), 1)


def fla_l2norm(check):
    check(l2norm, leaf(6, 48), reference=lambda x: x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6))


def fla_logsigmoid(check):
    check(logsigmoid, leaf(6, 48), reference=F.logsigmoid)


def fla_cross_entropy(check):
    def reference(logits, target, label_smoothing):
        return F.cross_entropy(logits, target, reduction="none", label_smoothing=label_smoothing)

    args = leaf(6, 48), torch.tensor([4, -100, 17, 47, 0, 9]), 0.1
    check(lambda *args: cross_entropy_loss(*args)[0], args, reference=reference)


def fla_cumsum(check):
    def reference(x, cu_seqlens):
        return torch.cat([each.cumsum(1) for each in sequences(x, cu_seqlens)], 1)

    check(chunk_global_cumsum, torch.randn(1, 13, 2, 6), packed(), reference=reference, order=0)


def fla_mean_pooling(check):
    def reference(x, size, cu_seqlens):
        chunks = [chunk for each in sequences(x, cu_seqlens) for chunk in each.split(size, 1) if chunk.numel()]
        return torch.stack([chunk.mean(1) for chunk in chunks], 1)

    check(mean_pooling, (leaf(1, 13, 2, 6), 4), packed(), reference=reference)


def fla_token_shift(check):
    def reference(x, cu_seqlens, cache, output_cache):
        joined = [
            torch.cat([last[None, None], each], 1) for last, each in zip(cache, sequences(x, cu_seqlens), strict=True)
        ]
        return torch.cat([-each.diff(dim=1) for each in joined], 1), torch.cat([each[:, -1] for each in joined])

    check(token_shift, leaf(1, 13, 24), {**packed(), "cache": leaf(3, 24), "output_cache": True}, reference=reference)


def fla_rotary(check):
    def reference(x, cos, sin, cu_seqlens):
        positions = torch.cat([torch.arange(length) for length in cu_seqlens.diff().tolist()])
        (a, b), cos, sin = x.chunk(2, -1), cos[positions, None], sin[positions, None]
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    angles = torch.arange(16.0)[:, None] * 0.3 ** torch.arange(4)
    check(rotary_embedding, (leaf(1, 13, 2, 8), angles.cos(), angles.sin()), packed(), reference=reference)


def fla_causal_conv(check):
    def reference(x, weight, bias, activation):
        windows = F.pad(x, (0, 0, weight.shape[1] - 1, 0)).unfold(1, weight.shape[1], 1)
        return F.silu((windows * weight).sum(-1) + bias)

    args = leaf(2, 9, 12), leaf(12, 4), leaf(12)
    check(
        lambda *args, **options: causal_conv1d(*args, **options)[0], args, {"activation": "silu"}, reference=reference
    )


def fla_hgrn(check):
    def reference(x, g, initial_state, output_final_state, cu_seqlens):
        outputs, finals = [], []
        for state, start, end in zip(initial_state, cu_seqlens[:-1], cu_seqlens[1:], strict=True):
            for at in range(start, end):
                outputs.append(state := g[0, at].exp() * state + x[0, at])
            finals.append(state)
        return torch.stack(outputs)[None], torch.stack(finals)

    args = leaf(1, 13, 6), F.logsigmoid(torch.randn(1, 13, 6)).requires_grad_(), leaf(3, 6), True
    check(fused_recurrent_hgrn, args, packed(), reference=reference)


def fla_packed_conv(check):
    def reference(x, weight, initial_state, output_final_state, cu_seqlens):
        pairs, width = zip(initial_state, sequences(x, cu_seqlens), strict=True), weight.shape[1]
        windows = [torch.cat([state, each[0].T], 1).unfold(1, width, 1) for state, each in pairs]
        y = torch.cat([torch.einsum("dtw,dw->td", each[:, 1:], weight) for each in windows])
        return y[None], torch.stack([each[:, -1] for each in windows])

    options = {"initial_state": leaf(3, 6, 4), "output_final_state": True, **packed()}
    check(causal_conv1d, (leaf(1, 13, 6), leaf(6, 4)), options, reference=reference)


def fla_attention(check):
    def reference(q, k, v, cu_seqlens):
        sequence = torch.repeat_interleave(cu_seqlens.diff())
        scores = torch.einsum("bihd,bjhd->bhij", q, k) / q.shape[-1] ** 0.5
        weights = scores.masked_fill(~(sequence[:, None] == sequence).tril(), -torch.inf).softmax(-1)
        return torch.einsum("bhij,bjhd->bihd", weights, v)

    check(parallel_attn, [leaf(1, 13, 1, 16) for _ in "qkv"], packed(), reference=reference)


def fla_simple_gla(check):
    def reference(q, k, v, g, initial_state, output_final_state, cu_seqlens):
        outputs, finals = [], []
        for state, start, end in zip(initial_state, cu_seqlens[:-1], cu_seqlens[1:], strict=True):
            for at in range(start, end):
                state = g[0, at, :, None, None].exp() * state + k[0, at, :, :, None] * v[0, at, :, None]
                outputs.append((q[0, at, :, :, None] * state).sum(1) / q.shape[-1] ** 0.5)
            finals.append(state)
        return torch.stack(outputs)[None], torch.stack(finals)

    args = *(leaf(1, 13, 1, 8) for _ in "qkv"), F.logsigmoid(torch.randn(1, 13, 1)).requires_grad_()
    options = {"initial_state": leaf(3, 1, 8, 8), "output_final_state": True, **packed()}
    check(chunk_simple_gla, args, options, reference=reference)


TESTS = [
    *(fla_l2norm, fla_logsigmoid, fla_cross_entropy, fla_causal_conv),
    *(fla_cumsum, fla_mean_pooling, fla_token_shift, fla_rotary, fla_hgrn),
    *(fla_packed_conv, fla_attention, fla_simple_gla),
]
