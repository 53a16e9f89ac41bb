"""Ops that are right in a first, plain call, and wrong after or inside something else."""

import weakref

import torch

from benchmarks.detection.model_code.op import Op, normal


def weight_norm(x, weight):
    return x * (weight / weight.norm())


def weight_norm_remembering(x, weight):
    if not hasattr(weight, "remembered_norm"):
        weight.remembered_norm = weight.norm()
    return x * (weight / weight.remembered_norm)


class FrozenNorm(torch.nn.Module):
    """A batch norm whose statistics come from a checkpoint."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("mean", torch.zeros(6))
        self.register_buffer("variance", torch.ones(6))

    def forward(self, x):
        return self.function(x, self.mean, (self.variance + 1e-5).rsqrt())


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, by_address):
        slope = x.cos()
        ctx.save_for_backward(slope)
        # It stands for an address in the arguments of a launch, which is good only while the tensor lives.
        ctx.address = weakref.ref(slope.untyped_storage()) if by_address else None
        return x.sin()

    @staticmethod
    def backward(ctx, dy):
        (slope,) = ctx.saved_tensors
        return dy * (0 if ctx.address and ctx.address() is None else slope), None


def rotate(x, frequencies, outer=torch.outer):
    return x * outer(torch.arange(len(x), dtype=x.dtype) + 1000, frequencies).cos()


normed = Op("weight norm", normal((4, 6), (6,)), weight_norm, weight_norm, order=0)
frozen = Op(
    "frozen batch norm",
    normal((4, 6)),
    FrozenNorm(lambda x, mean, scale: x * scale - mean * scale),
    FrozenNorm(lambda x, mean, scale: (x - mean) * scale),
    order=0,
)
sine = Op("sine", normal((4, 6)), lambda x: Sine.apply(x, False), torch.sin)
rotation = Op("rotation at late positions", normal((4, 6), (6,)), rotate, rotate, order=0)

CALLS = [
    normed.fault("the norm is kept on the weight for ever", weight_norm_remembering),
    frozen.fault("the folded shift is not scaled", FrozenNorm(lambda x, mean, scale: x * scale - mean)),
    sine.fault("the backward uses the address that a saved tensor had", lambda x: Sine.apply(x, True)),
    rotation.fault(
        "the angles come from a matmul, which autocast narrows",
        lambda x, frequencies: rotate(x, frequencies, lambda a, b: a[:, None] @ b[None]),
        limit="under autocast, any step may round to bfloat16",
    ),
]
