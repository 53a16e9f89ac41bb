"""Liger's Triton kernels. Each function is a whole test, given `optest.check`."""

from . import interpreter  # noqa: F401, I001

import math

import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.dyt import LigerDyTFunction
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction
from liger_kernel.ops.geglu import LigerGELUMulFunction
from liger_kernel.ops.group_norm import LigerGroupNormFunction
from liger_kernel.ops.jsd import LigerJSDFunction
from liger_kernel.ops.kl_div import LigerKLDivLossFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from liger_kernel.ops.sparsemax import LigerSparsemaxFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from liger_kernel.ops.tvd import LigerTVDLossFunction

from optest import Float, Index, Size

from .torch_tools import leaf

HIDDEN = Size(48, min=1)


def liger_cross_entropy(check):
    def kernel(logits, target):
        return LigerCrossEntropyFunction.apply(logits, target, None)[0]

    args = Float((6, HIDDEN), dtype="float32"), Index((6,), into="logits", axis=1, ignore=-100)
    check(kernel, args, reference=F.cross_entropy, backend="torch", mutates=["logits"])


def liger_rms_norm(check):
    def reference(x, w, eps):
        return w * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)

    check(LigerRMSNormFunction.apply, (leaf(6, 48), leaf(48), 1e-6), reference=reference, mutates=["out_grad"])


def liger_layer_norm(check):
    def reference(x, w, b, eps):
        return F.layer_norm(x, w.shape, w, b, eps)

    check(LigerLayerNormFunction.apply, (leaf(6, 48), leaf(48), leaf(48), 1e-5), reference=reference)


def liger_swiglu(check):
    args = leaf(6, 48), leaf(6, 48)
    check(LigerSiLUMulFunction.apply, args, reference=lambda a, b: F.silu(a) * b, mutates=["a", "b"])


def liger_geglu(check):
    def reference(a, b):
        return F.gelu(a, approximate="tanh") * b

    check(LigerGELUMulFunction.apply, (leaf(6, 48), leaf(6, 48)), reference=reference, mutates=["a", "b"])


def liger_softmax(check):
    check(LigerSoftmaxFunction.apply, leaf(6, 48, dtype=torch.float16), reference=lambda x: x.softmax(-1))


def liger_linear_cross_entropy(check):
    def kernel(x, weight, target, bias):
        return LigerFusedLinearCrossEntropyFunction.apply(x, weight, target, bias)[0]

    args = leaf(6, 8), leaf(20, 8), torch.tensor([4, -100, 17, 19, 0, 9]), leaf(20)
    check(kernel, args, reference=lambda x, weight, target, bias: F.cross_entropy(x @ weight.T + bias, target))


def liger_embedding(check):
    args = leaf(11, 24), torch.tensor([[3, 0, 10, 7], [5, 1, 8, 2]])
    check(LigerEmbeddingFunction.apply, args, reference=lambda table, ids: table[ids])


def liger_group_norm(check):
    def reference(x, w, b, channels, groups, eps):
        return F.group_norm(x, groups, w, b, eps)

    check(LigerGroupNormFunction.apply, (leaf(3, 4, 10), leaf(4), leaf(4), 4, 2, 1e-5), reference=reference)


def liger_dyt(check):
    """The backward asks a GPU for its number of processors."""
    args = torch.randn(6, 48), torch.tensor([0.5]), torch.randn(48), torch.randn(48)
    check(LigerDyTFunction.apply, args, reference=lambda x, alpha, w, b: w * torch.tanh(alpha * x) + b, order=0)


def liger_kl_div(check):
    args = torch.randn(6, 48).log_softmax(-1).requires_grad_(), torch.randn(6, 48).softmax(-1)
    check(LigerKLDivLossFunction.apply, args, reference=lambda log_q, p: F.kl_div(log_q, p, reduction="batchmean"))


def mean_of_labelled(losses, labels):
    counted = labels != -100
    return (losses.sum(-1) * counted).sum() / counted.sum().clamp(min=1)


def liger_jsd(check):
    def reference(log_q, log_p, labels):
        log_mean = torch.logaddexp(log_p, log_q) - math.log(2)
        return mean_of_labelled(log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean), labels) / 2

    log_q, log_p = torch.randn(2, 6, 48).log_softmax(-1)
    args = log_q.clone().requires_grad_(), log_p.clone(), torch.tensor([4, -100, 17, 40, -100, 9])
    check(LigerJSDFunction.apply, args, reference=reference)


def liger_tvd(check):
    p, q = torch.randn(6, 48).softmax(-1), torch.randn(6, 48).softmax(-1)
    args = p.requires_grad_(), q, torch.tensor([4, -100, 17, 40, -100, 9])
    check(LigerTVDLossFunction.apply, args, reference=lambda p, q, labels: mean_of_labelled((p - q).abs() / 2, labels))


def liger_sparsemax(check):
    def reference(x, dim):
        x = x - x.amax(dim, keepdim=True)
        thresholds = (x.sort(dim, descending=True).values.cumsum(dim) - 1) / torch.arange(1, x.shape[dim] + 1)
        return (x - thresholds.amax(dim, keepdim=True)).relu()

    check(LigerSparsemaxFunction.apply, (leaf(5, 12), -1), reference=reference)


def liger_rope(check):
    def reference(q, k, cos, sin):
        half = q.shape[-1] // 2
        cos, sin = cos[:, None, :, :half], sin[:, None, :, :half]
        pairs = (x.chunk(2, -1) for x in (q, k))
        return tuple(torch.cat([a * cos - b * sin, b * cos + a * sin], -1) for a, b in pairs)

    angles = (torch.arange(5.0)[:, None] * 0.3 ** torch.arange(4)).repeat(1, 1, 2)
    args = leaf(2, 4, 5, 8), leaf(2, 3, 5, 8), angles.cos(), angles.sin()
    check(LigerRopeFunction.apply, args, reference=reference, mutates=[0, 1, "out_grad"])


TESTS = [
    *(liger_cross_entropy, liger_rms_norm, liger_layer_norm, liger_swiglu, liger_geglu, liger_softmax),
    *(liger_embedding, liger_group_norm, liger_dyt, liger_kl_div, liger_jsd, liger_tvd, liger_sparsemax, liger_rope),
    liger_linear_cross_entropy,
]
