"""The faults that the run finds, each shown again on a small input without optest."""

from collections.abc import Callable
from typing import NamedTuple

import entmax
import torch

from .with_liger import LigerCrossEntropyFunction


def liger_strided_logits():
    logits = torch.tensor([[3.0, 4.0], [1.0, 2.0]]).T.requires_grad_()
    LigerCrossEntropyFunction.apply(logits, torch.tensor([0, 1]), None)[0].backward()
    # Each row's softmax is (p, 1 - p). Less the target, over two rows.
    p = 1 / (1 + torch.e**-2)
    return logits.grad, torch.tensor([[p - 1, 1 - p], [p, -p]]) / 2


def entmax_second_derivative():
    x = torch.tensor([1.0, -2.0], requires_grad=True)
    (slope,) = torch.autograd.grad(entmax.entmax15(x)[0], x, create_graph=True)
    # The output is (1, 0) all around this point.
    return torch.autograd.grad(slope[0], x)[0], torch.zeros(2)


def fused_adam_layouts():
    weight, gradient = torch.zeros(2, 2).T, torch.tensor([[1.0, 1.0], [-1.0, 1.0]])
    weight.grad = gradient
    torch.optim.AdamW([weight], lr=0.1, fused=True).step()
    # Adam's first step is the learning rate, against the gradient's sign.
    return weight, -0.1 * gradient


class Fault(NamedTuple):
    name: str
    test: str
    order: int
    # Empty for any.
    probes: tuple[str, ...]
    evidence: Callable[[], tuple[torch.Tensor, torch.Tensor]]

    def explains(self, test, record):
        return (test, record.order) == (self.test, self.order) and record.probe in (self.probes or [record.probe])

    def shows(self):
        return not torch.allclose(*self.evidence(), atol=1e-3)


LAYOUTS = ("transposed", "strided")
FAULTS = [
    Fault("strided logits come back as the gradient", "liger_cross_entropy", 1, LAYOUTS, liger_strided_logits),
    Fault("the second derivative is NaN outside the support", "entmax_15", 2, (), entmax_second_derivative),
    Fault("strides are ignored", "torch_fused_adam", 0, LAYOUTS, fused_adam_layouts),
]
