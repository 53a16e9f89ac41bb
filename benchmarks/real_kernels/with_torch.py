"""entmax, and PyTorch's fused ops. Each function is a whole test, given `optest.check`."""

import entmax
import torch
import torch.nn.functional as F

from .torch_tools import leaf


def by_bisection(x, alpha):
    """The threshold by bisection, and then two of Newton's steps, which autograd can follow."""

    def shares(threshold):
        return ((alpha - 1) * (x - x.amax(-1, keepdim=True)) - threshold).relu() ** (1 / (alpha - 1))

    low, step = x.new_full((*x.shape[:-1], 1), -1.0), 0.5
    for _ in range(30):
        low, step = low + step * (shares(low + step).sum(-1, keepdim=True) > 1), step / 2
    for _ in range(2):
        gaps = ((alpha - 1) * (x - x.amax(-1, keepdim=True)) - low).relu()
        slope = (gaps > 0) * (1.0 if alpha == 2 else 2 * gaps)
        low = low + (shares(low).sum(-1, keepdim=True) - 1) / slope.sum(-1, keepdim=True)
    return shares(low)


def entmax_sparsemax(check):
    check(lambda x: entmax.sparsemax(x), leaf(5, 12), reference=lambda x: by_bisection(x, 2))


def entmax_15(check):
    check(lambda x: entmax.entmax15(x), leaf(5, 12), reference=lambda x: by_bisection(x, 1.5), order=2)


def torch_attention(check):
    def reference(q, k, v, is_causal):
        later = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).triu(1)
        return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(later, -torch.inf).softmax(-1) @ v

    args = [leaf(2, 2, 24, 16, dtype=torch.bfloat16) for _ in "qkv"]
    check(F.scaled_dot_product_attention, args, {"is_causal": True}, reference=reference)


def torch_rms_norm(check):
    def reference(x, shape, w, eps):
        return w * (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)

    x, w = leaf(16, 64, dtype=torch.bfloat16), leaf(64, dtype=torch.bfloat16)
    check(torch.rms_norm, (x, [64], w, 1e-6), reference=reference)


def torch_fused_adam(check):
    def step(weight, gradient, fused):
        weight.grad = gradient.clone()
        torch.optim.AdamW([weight], lr=0.1, fused=fused).step()

    args, plain = (torch.randn(6, 48), torch.randn(6, 48)), lambda weight, gradient: step(weight, gradient, False)
    check(lambda weight, gradient: step(weight, gradient, True), args, reference=plain, order=0, mutates=["weight"])


TESTS = [entmax_sparsemax, entmax_15, torch_attention, torch_rms_norm, torch_fused_adam]
