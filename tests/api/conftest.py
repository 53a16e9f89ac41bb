import pytest

import optest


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
