"""A failing check of a million elements, located and shrunk, beside the same check when it passes."""

from contextlib import suppress
from functools import partial
from itertools import product

import torch
from tabulate import tabulate

import optest

from .timing import seconds

SHAPE = (1000, 1000)
# The kernel and the reference. A fifth of the inputs are zeros, which are kinks of the second.
OPS = {
    "softmax": (lambda x: torch.softmax(x, -1), lambda x: x.exp() / x.exp().sum(-1, keepdim=True)),
    "relu times tanh": (
        lambda x: (torch.relu(x.double()) * (1 + x.double().tanh())).to(x.dtype),
        lambda x: x.clamp(min=0) * (1 + x.tanh()),
    ),
}


def _one_element(gradient):
    wrong = gradient.clone()
    if gradient.shape == SHAPE:
        wrong[700, gradient[700].abs().argmax()] *= 2
    return wrong


FAULTS = {
    "none": lambda gradient: gradient,
    "one element": _one_element,
    "all elements": lambda gradient: 1.5 * gradient,
}


def check(name, dtype, fault):
    class Plant(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return FAULTS[fault](gradient)

    torch.manual_seed(0)
    x = (torch.randn(SHAPE, dtype=dtype) * (torch.rand(SHAPE) > 0.2) + 0).requires_grad_()
    kernel, reference = OPS[name]

    def call():
        failed = True
        with suppress(optest.CheckError):
            optest.check(lambda x: kernel(Plant.apply(x)), x, reference=reference, probes=False)
            failed = False
        assert failed == (fault != "none")

    return call


def report():
    rows = []
    for name, dtype in product(OPS, (torch.float64, torch.bfloat16)):
        passing, *failing = map(seconds, map(partial(check, name, dtype), FAULTS))
        rows.append([name, str(dtype).removeprefix("torch."), passing * 1e3, *(each / passing for each in failing)])
    headers = ["op", "dtype", "passing, ms", "one element wrong, ratio", "all wrong, ratio"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=("", "", ",.0f", ".1f", ".1f")))
