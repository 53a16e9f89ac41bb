"""Each tool as a function that prepares a check and returns a call that says whether it passed."""

from dataclasses import dataclass
from importlib import import_module
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.test_util import check_grads

from optest import OpTest
from optest.api.runner import Runner, running
from optest.results.options import Observer, Options

from .ops import SHAPES


@dataclass
class Fault:
    """A relative error in every element of a gradient, or in the one of median size when the backward first runs."""

    error: float
    everywhere: bool = False
    position: int | None = None

    def factors(self, gradient):
        if self.everywhere:
            return np.float64(1 + self.error)
        if self.position is None:
            sizes = np.abs(gradient).ravel()
            nonzero = np.flatnonzero(sizes)
            self.position = int(nonzero[np.argpartition(sizes[nonzero], nonzero.size // 2)[nonzero.size // 2]])
        factors = np.ones(gradient.shape)
        factors.flat[self.position] += self.error
        return factors


def _torch_function(op, fault):
    if fault is None:
        return op.torch

    class Plant(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * torch.as_tensor(fault.factors(gradient.detach().numpy()))

    return lambda x, *rest: op.torch(Plant.apply(x), *rest)


class Collector(Observer):
    def __init__(self):
        self.records = []

    def record(self, record):
        self.records.append(record)


def optest_record(op, size, order=1, fault=None, seed=0, shrink=False):
    """Declare a case, draw its inputs, and run its float64 check on the torch kernel. Nothing is cached."""
    function = _torch_function(op, fault)

    class Case(OpTest):
        op_type = op.name
        inputs = op.inputs(SHAPES[size])
        python_api = {"torch": lambda **given: function(*given.values())}
        dtypes = ("float64",)
        grad_order = order

        def reference(self, **given):
            return op.numpy(*given.values())

    collector = Collector()
    with running(Runner(Options(seed=seed, probes=("base",), shrink=shrink, observer=collector))):
        Case("test_torch_float64_kernel_grad" + (str(order) if order > 1 else "")).run()
    (record,) = collector.records
    return record


def optest(op, size, order=1, fault=None):
    return lambda: optest_record(op, size, order, fault).status != "failed"


def gradcheck(op, size, order=1, fault=None, fast=False):
    tensors = [torch.from_numpy(array).requires_grad_(array.dtype.kind == "f") for array in op.arrays(size)]
    function = _torch_function(op, fault)
    module = import_module("torch.autograd.gradcheck")
    checker = torch.autograd.gradcheck if order == 1 else torch.autograd.gradgradcheck

    def check():
        torch.manual_seed(0)
        # Only to word its message, a failing fast check builds the whole Jacobian, which does not fit in memory.
        with mock.patch.object(module, "_run_slow_mode_and_get_error", lambda *arguments: ""):
            return checker(function, tensors, fast_mode=fast, raise_exception=False)

    return check


def fast_gradcheck(op, size, order=1, fault=None):
    return gradcheck(op, size, order, fault, fast=True)


def jax_check_grads(op, size, order=1, fault=None):
    arrays = [jnp.asarray(array) for array in op.arrays(size)]
    floating = [array for array in arrays if array.dtype.kind == "f"]
    plant = jax.custom_vjp(lambda x: x)
    plant.defvjp(lambda x: (x, None), lambda _, gradient: (gradient * fault.factors(np.asarray(gradient)),))

    def function(x, *rest):
        return op.jax(plant(x) if fault else x, *rest, *arrays[len(floating) :])

    def check():
        try:
            # A custom_vjp has no forward mode.
            check_grads(function, floating, order, modes=("rev",) if fault else ("fwd", "rev"))
        except AssertionError:
            return False
        return True

    return check
