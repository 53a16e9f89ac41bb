"""The faults that the run finds, each shown again on a small input without optest."""

from collections.abc import Callable
from typing import NamedTuple

import entmax
import torch

from .interpreter import untimed
from .with_fla import causal_conv1d, chunk_simple_gla, token_shift
from .with_liger import LigerCrossEntropyFunction, LigerFusedLinearCrossEntropyFunction


def liger_strided_logits():
    logits = torch.tensor([[3.0, 4.0], [1.0, 2.0]]).T.requires_grad_()
    LigerCrossEntropyFunction.apply(logits, torch.tensor([0, 1]), None)[0].backward()
    # Each row's softmax is (p, 1 - p). Less the target, over two rows.
    p = 1 / (1 + torch.e**-2)
    return logits.grad, torch.tensor([[p - 1, 1 - p], [p, -p]]) / 2


def even_odds(x):
    """A weight of zeros, and its loss. The gradient is the softmax (1/2, 1/2) less the target (1, 0), times x."""
    weight = torch.zeros(2, 1, requires_grad=True)
    return weight, LigerFusedLinearCrossEntropyFunction.apply(x, weight, torch.tensor([0]))[0]


def liger_frozen_input():
    weight, loss = even_odds(torch.ones(1, 1))
    return torch.autograd.grad(loss, weight, materialize_grads=True)[0], torch.tensor([[-0.5], [0.5]])


def liger_second_backward():
    weight, loss = even_odds(torch.ones(1, 1, requires_grad=True))
    torch.autograd.grad(2 * loss, weight, retain_graph=True)
    return torch.autograd.grad(2 * loss, weight)[0], torch.tensor([[-1.0], [1.0]])


def fla_unset_cache():
    cache = torch.tensor([[3.0], [4.0]])
    # This has `empty` give NaN, where freed memory might hold the right value.
    torch.use_deterministic_algorithms(True)
    try:
        _, after = token_shift(torch.tensor([[[1.0], [2.0]]]), torch.tensor([0, 2, 2]), cache, output_cache=True)
    finally:
        torch.use_deterministic_algorithms(False)
    # The second sequence has no new token, so its last is the one in the cache.
    return after, torch.tensor([[2.0], [4.0]])


def fla_lost_state_gradient():
    state = torch.tensor([[[1.0, 2.0]], [[3.0, 4.0]]], requires_grad=True)
    options = {"initial_state": state, "output_final_state": True, "cu_seqlens": torch.tensor([0, 2, 2])}
    _, final = causal_conv1d(torch.ones(1, 2, 1), torch.ones(1, 2), **options)
    # The forward hands on the state of the empty second sequence as it is.
    assert torch.equal(final[1], state[1])
    return torch.autograd.grad(final.sum(), state)[0][1], torch.ones(1, 2)


def fla_gate_cancels():
    q, k, v = (20 * torch.arange(1.0, 97.0).sin()).view(3, 1, 4, 1, 8)
    gate = torch.full((1, 4, 1), -50.0, requires_grad=True)
    # Every term that depends on the gate has the factor exp(-50).
    return torch.autograd.grad(chunk_simple_gla(q, k, v, gate)[0], gate, v)[0], torch.zeros(1, 4, 1)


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


def fused_adam_padded():
    whole = torch.zeros(2, 3)
    weight = whole[:, :2]
    weight.grad = torch.ones(2, 2)
    torch.optim.AdamW([weight], lr=0.1, fused=True).step()
    # The last column is no part of the weight.
    return whole, torch.tensor([[-0.1, -0.1, 0.0]] * 2)


class Fault(NamedTuple):
    name: str
    test: str
    orders: tuple[int, ...]
    # Empty for any.
    probes: tuple[str, ...]
    evidence: Callable[[], tuple[torch.Tensor, torch.Tensor]]

    def explains(self, test, record):
        return test == self.test and record.order in self.orders and record.probe in (self.probes or [record.probe])

    def shows(self):
        with untimed():
            return not torch.allclose(*self.evidence(), atol=1e-3)


LAYOUTS, EMPTY, LINEAR_LOSS = ("transposed", "strided"), ("empty_segment",), "liger_linear_cross_entropy"
FAULTS = [
    Fault("strided logits come back as the gradient", "liger_cross_entropy", (1,), LAYOUTS, liger_strided_logits),
    Fault("a frozen input drops the other gradients", LINEAR_LOSS, (1,), ("frozen_inputs",), liger_frozen_input),
    Fault("the gradient is scaled twice", LINEAR_LOSS, (1,), ("second_backward",), liger_second_backward),
    Fault("an empty sequence's cache is unset", "fla_token_shift", (0, 1), EMPTY, fla_unset_cache),
    Fault("an empty sequence's state loses a gradient", "fla_packed_conv", (1,), EMPTY, fla_lost_state_gradient),
    Fault("the gate's gradient is lost in rounding", "fla_simple_gla", (1,), ("wide_range", "large"), fla_gate_cancels),
    Fault("the second derivative is NaN outside the support", "entmax_15", (2,), (), entmax_second_derivative),
    Fault("strides are ignored", "torch_fused_adam", (0,), LAYOUTS, fused_adam_layouts),
    Fault("the padding is written to", "torch_fused_adam", (0,), ("padded",), fused_adam_padded),
]
