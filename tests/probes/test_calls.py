"""What went before a call, and what surrounds it."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

import optest
from optest import backends
from optest.backends.numpy_backend import NumpyBackend

LAST = []


def caching(x, weight):
    if not LAST or LAST[0] is not weight:
        LAST[:] = weight, weight + 0
    return x * LAST[1]


def multiply(x, weight):
    return x * weight


@pytest.mark.parametrize("framework", ["numpy", "torch", "paddle"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_cache_that_outlives_an_update_in_place(told_apart, shows, framework, dtype):
    module = pytest.importorskip(framework)
    convert = getattr(module, "to_tensor", None) or module.asarray
    args = convert(np.linspace(1, 3, 6).astype(dtype)), convert(np.array([3, 9, 4, 7, 2, 8], dtype))
    found = told_apart(caching, lambda x, weight: weight * x, args, "updated_in_place", reference=multiply, order=0)
    assert "updated in place" in found.message and shows(found)


def test_a_cache_in_the_backward(torch, custom, told_apart):
    def op(product):
        return custom(torch.mul, lambda g, x, w: (product(g, w), None))

    args = torch.randn(6, requires_grad=True), torch.randn(6)
    assert told_apart(op(caching), op(multiply), args, "updated_in_place", reference=multiply).order == 1


@pytest.mark.parametrize("training", [True, False])
def test_buffers_that_do_not_start_fresh(torch, told_apart, training):
    class Forgetful(torch.nn.BatchNorm1d):
        def forward(self, x):
            self.running_mean.zero_()
            return super().forward(x)

    wrong, right, reference = (
        cls(4).train(training) for cls in (Forgetful, torch.nn.BatchNorm1d, torch.nn.BatchNorm1d)
    )
    found = told_apart(wrong, right, torch.randn(16, 4), "calls", reference=reference, order=0)
    assert found.probe == "used_buffers"


def test_a_backward_that_breaks_under_checkpointing(torch, told_apart):
    def op(reads):
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, gradient):
                return 2 * gradient * [ctx.saved_tensors for _ in range(reads)][-1][0]

        return Square.apply

    found = told_apart(op(2), op(1), torch.randn(4, 6, requires_grad=True), "calls", reference=torch.square)
    assert (found.probe, found.symptom) == ("checkpointed", "error")


def test_faults_under_autocast(torch, custom, told_apart):
    def op(cast):
        return custom(lambda x, w: x @ w, lambda g, x, w: (g @ cast(w, g).T, cast(x, g).T @ g))

    args = torch.randn(4, 8, requires_grad=True), torch.randn(8, 6, requires_grad=True)
    right = op(lambda x, g: x.to(g.dtype))
    found = told_apart(op(lambda x, g: x), right, args, "autocast", reference=torch.matmul)
    assert (found.order, found.symptom) == (1, "error")

    def reinterpreting(x, w):
        return (x @ w).view(torch.float16).bfloat16() if torch.is_autocast_enabled("cpu") else x @ w

    assert told_apart(reinterpreting, right, args, "autocast", reference=torch.matmul, order=0).symptom == "value"


def test_an_op_may_have_more_products_for_autocast_to_round_than_its_reference(torch, told_apart):
    def in_parts(lost):
        def product(x, w):
            parts = [a @ b for a, b in zip(x.chunk(32, 1), w.chunk(32), strict=True)]
            return sum(parts[lost and torch.is_autocast_enabled("cpu") :])

        return product

    args = torch.randn(64, 192), torch.randn(192, 64)
    assert told_apart(in_parts(True), in_parts(False), args, "autocast", reference=torch.matmul, order=0)


class Streams:
    """A stand-in for a device's module. Its queue is PyTorch's dispatcher: copies on a busy stream wait."""

    def __init__(self, torch):
        from torch.utils._python_dispatch import TorchDispatchMode

        streams, self.waiting, self.is_busy, self.on_default = self, [], False, False

        class Queue(TorchDispatchMode):
            def __torch_dispatch__(self, op, types, args=(), kwargs=None):
                if streams.is_busy and op is torch.ops.aten.copy_.default:
                    streams.waiting.append(args)
                    return args[0]
                if not streams.on_default:
                    streams.synchronize()
                return op(*args, **kwargs or {})

        self.Stream, self.stream = object, lambda _: Queue()

    def _sleep(self, cycles):
        self.is_busy = True

    def synchronize(self):
        self.is_busy = False
        while self.waiting:
            target, source = self.waiting.pop()
            target.copy_(source)

    @contextlib.contextmanager
    def default_stream(self):
        self.on_default = True
        yield
        self.on_default = False


def test_a_launch_on_another_stream(torch, told_apart, monkeypatch):
    streams = Streams(torch)
    monkeypatch.setattr(torch, "get_device_module", lambda device: streams)
    monkeypatch.setattr("optest.engine.kernels.is_accelerator", lambda device: True)

    def wrong(x):
        with streams.default_stream():
            return 2 * x

    found = told_apart(wrong, lambda x: 2 * x, torch.randn(4, 6), "side_stream", reference=lambda x: x + x, order=0)
    assert "on a side stream that was still busy" in found.message


def test_a_race_that_shows_in_one_run_of_many(told_apart, monkeypatch):
    state = SimpleNamespace(calls=0)

    def racing(x):
        state.calls += 1
        return x * (2 - (state.calls % 12 == 0))

    x = np.linspace(1, 2, 8)
    assert [x.probe for x in optest.check(racing, x, reference=lambda x: x + x, order=0, probes=["races"])] == ["base"]
    stand_in, state.calls = NumpyBackend(), 0
    stand_in.device = "cuda"
    monkeypatch.setattr(backends, "for_run", lambda *_: stand_in)
    assert told_apart(racing, lambda x: 2 * x, x, "races", reference=lambda x: x + x, order=0).probe == "races"
