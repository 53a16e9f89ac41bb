"""Ways to plant a fault and to see what optest makes of it, as a class and as a call."""

import gc
import os
import unittest

import pytest

import optest
from optest import Float, OpTest, prim
from optest.api.runner import Runner, running
from optest.results.options import Observer, Options

# The runs that tests start are no part of the job that runs the tests.
os.environ.pop("GITHUB_ACTIONS", None)


def pytest_collection_finish():
    gc.freeze()  # The collector would otherwise walk three frameworks and all the tests again and again.


class Records(list):
    def where(self, **fields):
        return Records(r for r in self if all(getattr(r, name) == value for name, value in fields.items()))

    @property
    def statuses(self):
        return {record.status for record in self}

    @property
    def failed(self):
        return self.where(status="failed")

    @property
    def problems(self):
        """Empty for correct code, and readable when it is not."""
        bad = (r for r in self if r.status not in ("passed", "unsupported", "skipped"))
        return [f"{r.dtype} order {r.order} {r.probe} {r.status}: {r.message}" for r in bad] if self else ["no records"]


class Collector(Observer):
    def __init__(self):
        self.records = Records()

    def record(self, record):
        self.records.append(record)


@pytest.fixture
def run():
    """Run a case class as unittest would. Returns its records, with unittest's own result as `.result`."""

    def run(case, shrink=False, **options):
        collector, result = Collector(), unittest.TestResult()
        with running(Runner(Options(observer=collector, shrink=shrink, **options))):
            unittest.defaultTestLoader.loadTestsFromTestCase(case).run(result)
        collector.records.result = result
        return collector.records

    return run


@pytest.fixture
def make():
    """A case for a numpy kernel and its gradient kernel. The kernel is its own reference unless one is given."""

    def make(kernel, gradient=None, *, reference=None, second=None, composite=None, **attributes):
        op = prim.Op("planted")
        op.kernel(kernel)
        for rule, register in (
            (gradient, op.grad.kernel),
            (second, op.grad.grad.kernel),
            (composite, op.grad.composite),
        ):
            if rule:
                register(rule)
        declared = {
            "op_type": "planted",
            "python_api": {"numpy": op},
            "inputs": {"x": Float((4, 6))},
            "reference": staticmethod(reference or kernel),
            "grad_order": 2 if second else 1 if gradient else 0,
            "check_prim": composite is not None,
        }
        return type("TestPlanted", (OpTest,), {"__module__": __name__, **declared, **attributes})

    return make


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield torch


@pytest.fixture
def custom(torch):
    """An op whose backward gets the cotangent and the inputs."""

    def make(forward, backward):
        class Op(torch.autograd.Function):
            @staticmethod
            def forward(ctx, *inputs):
                ctx.save_for_backward(*inputs)
                return forward(*inputs)

            @staticmethod
            def backward(ctx, gradient):
                return backward(gradient, *ctx.saved_tensors)

        return lambda *inputs: Op.apply(*inputs)

    return make


@pytest.fixture
def tamper(custom, torch):
    """The identity, with a change to the gradient that flows back through it."""
    return lambda change: custom(torch.clone, lambda gradient, x: change(gradient.clone(), x))


@pytest.fixture
def outcome():
    """The records of a check, whether or not it raises."""

    def run(*args, **kwargs):
        try:
            return optest.check(*args, **kwargs)
        except optest.CheckError as error:
            return error.records

    return run


@pytest.fixture
def failures(outcome):
    return lambda *args, **kwargs: [record for record in outcome(*args, **kwargs) if record.status == "failed"]
