"""CPU models of GPU kernels that use the hardware's approximate `exp2` and division, each good to 2 ULP of float32."""

import math

import torch
import torch.nn.functional as F

from benchmarks.correct_ops.op import GPU_DTYPES, Op, normal

EPS = 1e-6


def within_two_ulp(exact):
    """A float32 near each float64 value. As in hardware, the error depends on the value alone, and exact ones stay."""
    nearest = exact.float()
    # Multiplicative hashing spreads the bit patterns evenly over [-1, 1).
    spread = nearest.view(torch.int32).long() * 2654435761 % 2**32 / 2**31 - 1
    ulp = torch.ldexp(torch.ones_like(exact), exact.frexp().exponent - 24)
    # The last rounding adds up to half an ULP.
    return torch.where(nearest == exact, nearest, (exact + 1.5 * spread * ulp).float())


def exp(x):
    return within_two_ulp((x * math.log2(math.e)).double().exp2())


def divide(a, b):
    return within_two_ulp(a.double() / b.double())


def sigmoid(x):
    return divide(torch.ones_like(x), 1 + exp(-x))


class Softmax(torch.autograd.Function):
    """The backward reads the rounded output."""

    @staticmethod
    def forward(ctx, x):
        powers = exp(x.float() - x.float().amax(-1, keepdim=True))
        out = divide(powers, powers.sum(-1, keepdim=True)).to(x.dtype)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx, d_out):
        out, dy = ctx.saved_tensors[0].float(), d_out.float()
        return (out * (dy - (dy * out).sum(-1, keepdim=True))).to(d_out.dtype)


class Sigmoid(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return sigmoid(x.float()).to(x.dtype)

    @staticmethod
    def backward(ctx, d_out):
        s = sigmoid(ctx.saved_tensors[0].float())
        return (d_out.float() * s * (1 - s)).to(d_out.dtype)


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return (gate.float() * sigmoid(gate.float())).to(up.dtype) * up

    @staticmethod
    def backward(ctx, d_out):
        gate, up, dy = (x.float() for x in (*ctx.saved_tensors, d_out))
        s = sigmoid(gate)
        return (dy * up * (gate * s * (1 - s) + s)).to(d_out.dtype), (dy * gate * s).to(d_out.dtype)


def mean(x):
    return divide(x.sum(-1, keepdim=True), torch.tensor(x.shape[-1]))


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        root = (mean(x.float().square()) + EPS).sqrt()
        ctx.save_for_backward(x, weight, root)
        return (divide(x, root) * weight.float()).to(x.dtype)

    @staticmethod
    def backward(ctx, d_out):
        x, weight, root = ctx.saved_tensors
        unit, scaled = divide(x, root), d_out.float() * weight.float()
        dx = divide(scaled - unit * mean(scaled * unit), root)
        return dx.to(x.dtype), (d_out.float() * unit).sum(0).to(x.dtype)


def rms_norm(x, weight):
    h = x.float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + EPS) * weight.float()).to(x.dtype)


ROWS = (8, 96)

OPS = {
    "fast-math softmax": Op(Softmax.apply, normal(ROWS), lambda x: x.softmax(-1), dtypes=GPU_DTYPES),
    "fast-math sigmoid": Op(Sigmoid.apply, normal(ROWS), torch.sigmoid, dtypes=GPU_DTYPES),
    "fast-math swiglu": Op(SwiGLU.apply, normal(ROWS, ROWS), lambda gate, up: F.silu(gate) * up, dtypes=GPU_DTYPES),
    "fast-math rms norm": Op(RMSNorm.apply, normal(ROWS, ROWS[1:]), rms_norm, dtypes=GPU_DTYPES),
}
