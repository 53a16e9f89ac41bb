"""Small faults in bfloat16 arrays of a quarter of a million elements."""

import torch
import torch.nn.functional as F

from benchmarks.detection.model_code.op import fused, normal

SHAPE = (128, 2048)


def silu_slope(x):
    return x.sigmoid() * (1 + x * (-x).sigmoid())


def swiglu_backward(gate, up, dy):
    return dy * up * silu_slope(gate), dy * F.silu(gate)


def softmax_backward(x, dy):
    y = x.softmax(-1)
    return y * (dy - (dy * y).sum(-1, keepdim=True))


def scale_backward(x, scale, dy):
    return dy * (1 + scale), (dy * x).sum(0)


def losing(backward, position, index):
    """The gradient at `position` is zero at `index`, as far as the array reaches there."""

    def wrong(*arguments):
        gradients = backward(*arguments)
        (gradients[position] if isinstance(gradients, tuple) else gradients)[index] = 0
        return gradients

    return wrong


swiglu = fused("swiglu", normal(SHAPE, SHAPE), lambda gate, up: F.silu(gate) * up, swiglu_backward, torch.bfloat16)
softmax = fused("softmax", normal(SHAPE), lambda x: x.softmax(-1), softmax_backward, torch.bfloat16)
modulate = fused("modulation", normal(SHAPE, SHAPE[1:]), lambda x, s: x * (1 + s), scale_backward, torch.bfloat16)

LOST_AT_SIZE = [
    swiglu.fault(
        "the gate's gradient loses column 2047", backward=losing(swiglu_backward, 0, (..., slice(2047, 2048)))
    ),
    softmax.fault("the gradient loses column 1024", backward=losing(softmax_backward, 0, (..., slice(1024, 1025)))),
    modulate.fault(
        "the scale's gradient sums 127 rows",
        backward=lambda x, scale, dy: (dy * (1 + scale), (dy * x)[:127].sum(0)),
    ),
    swiglu.fault(
        "one element of a gradient is zero", backward=losing(swiglu_backward, 1, (slice(77, 78), slice(1500, 1501)))
    ),
    softmax.fault(
        "one element of the gradient is zero", backward=losing(softmax_backward, 0, (slice(100, 101), slice(513, 514)))
    ),
]

BIAS = [
    softmax.fault("the output is 2% too large", forward=lambda x: 1.02 * x.softmax(-1)),
    swiglu.fault(
        "the gate's gradient is 2% too small",
        backward=lambda gate, up, dy: (0.98 * dy * up * silu_slope(gate), dy * F.silu(gate)),
    ),
]
