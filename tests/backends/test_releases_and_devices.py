"""Other releases of the frameworks, and what can be shown of accelerators without one."""

import gc
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from optest import backends
from optest.backends.moved import moved
from optest.samples.template import Hole, Template

X = np.array([[0.5, -2.0, 3.0]])


def test_jax_may_have_one_class_for_open_and_closed_jaxprs(on_jax, monkeypatch):
    from optest.backends.jax_backend import private

    class Jaxpr(SimpleNamespace):
        jaxpr = property(lambda self: self)
        replace = staticmethod(lambda eqns: Jaxpr(eqns=eqns))

    monkeypatch.setattr(private, "_core", lambda name: Jaxpr)
    assert private.map_equations(Jaxpr(eqns=["a"]), str.upper).eqns == ["A"]


def test_an_error_is_optests_own_only_where_it_uses_private_parts(on_jax):
    import jax

    from optest.backends.jax_backend import private

    with pytest.raises(AttributeError) as own:
        private.custom_body(object())
    with pytest.raises(AttributeError) as users:
        private.map_equations(jax.make_jaxpr(jax.numpy.sin)(1.0), lambda equation: equation.no_such_name)
    assert f"does not work with jax {jax.__version__}" in moved(own.value)
    assert not moved(users.value)


def test_jax_exports_for_the_chosen_device(on_jax, monkeypatch):
    export = pytest.importorskip("jax.export")
    from optest.backends.jax_backend.target import Target

    for module in (export, sys.modules[export.export.__module__]):
        monkeypatch.setattr(module, "default_export_platform", lambda: "cuda")
    assert np.array_equal(on_jax.run(lambda x: 2 * x, [X], shapes=[(1, "n")])[0], 2 * X)
    gpus = [SimpleNamespace(platform="gpu", client=SimpleNamespace(platform_version=v)) for v in ("cuda 13", "rocm 7")]
    assert [Target(gpu, False, []).platform for gpu in gpus] == ["cuda", "rocm"]


def test_compiler_options_that_jax_rejects_are_not_held_against_the_op(on_jax, monkeypatch):
    from optest.backends.jax_backend import private

    monkeypatch.setattr(private, "quick_options", lambda own_generator: {"xla_no_such_option": 1})
    assert np.array_equal(on_jax.run(lambda x: 2 * x, [X])[0], 2 * X)


SECOND_DEVICE = """
import jax, numpy as np
from optest import backends
from optest.backends import Request, Unknown

for shapes in (None, ((Unknown("n"),),)):
    x = [np.ones(3, np.float32)]
    program = backends.load("jax", "cpu:1").build(Request("neg", lambda x: (-x,), 1, (0,), (0,), shapes=shapes), x)
    program.run(x)
    (result,) = (program._compiled[(3,)] if shapes else program._compiled)(*x)
    assert result.devices() == {jax.devices()[1]}, result.devices()
"""


def test_jax_runs_on_the_second_of_two_devices(on_jax):
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SECOND_DEVICE], env=environment, check=True)


def test_torch_makes_a_numbered_device_the_current_one(on_torch, monkeypatch):
    import torch

    from optest.backends.torch_backend.switches import made_current

    current = [0]

    @contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", device)
    with made_current(torch.device("cuda:1")):
        assert current == [0, 1]
    with made_current(torch.device("cuda")):
        assert current == [0]


def test_no_switch_that_an_op_sets_outlives_its_check(on_torch):
    import torch

    newer = hasattr(torch.backends, "fp32_precision")

    def state():
        switches = [torch.is_anomaly_enabled(), torch.backends.mkldnn.enabled, sys.float_info.min / 2]
        switches += [torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32]
        return [*switches, newer and torch.backends.mkldnn.conv.fp32_precision]

    before = state()
    with on_torch.backend.scope():
        torch.set_anomaly_enabled(True)
        torch.set_flush_denormal(True)
        torch.backends.mkldnn.enabled = False
        torch.set_float32_matmul_precision("high")
        if newer:
            torch.backends.mkldnn.matmul.fp32_precision = torch.backends.mkldnn.conv.fp32_precision = "bf16"
            torch.backends.cudnn.conv.fp32_precision = "ieee"
    assert state() == before


def test_paddles_random_state_is_kept_without_naming_a_device(monkeypatch):
    paddle = pytest.importorskip("paddle")
    usual = paddle.set_rng_state
    monkeypatch.setattr(paddle, "set_rng_state", lambda state: usual(state))  # All that works before 3.3.
    paddle.seed(1)
    expected = paddle.rand([3]).numpy()
    paddle.seed(1)
    with backends.load("paddle").scope():
        paddle.rand([3])
    assert np.array_equal(paddle.rand([3]).numpy(), expected)


def test_paddles_kernels_run_without_the_switches_of_its_composite_rules(monkeypatch):
    paddle = pytest.importorskip("paddle")
    from optest.backends.paddle_backend import private

    need = private.need
    monkeypatch.setattr(private, "need", lambda path: need(path.replace("prim_", "renamed_")))
    backend, arrays = backends.load("paddle"), [X, np.ones_like(X)]
    fields = ("tanh", lambda x: (paddle.tanh(x),), 1, (0,), (0,), 1)
    with backend.scope():
        (slope,) = backend.build(backends.Request(*fields), arrays).run(arrays).results
        with pytest.raises(backends.Unsupported, match=f"Paddle {paddle.__version__} has no"):
            backend.build(backends.Request(*fields, route="composite", variant="static-gradient"), arrays)
    assert np.allclose(slope, np.cosh(X) ** -2)


def test_a_garbage_collection_costs_a_torch_trace_no_tensor(on_torch):
    import torch

    def gelu(x):
        return torch.nn.functional.gelu(x)

    def collecting(function, *arguments, **keywords):
        gc.collect()
        return function(*arguments, **keywords)

    fields = {"order": 1, "route": "composite", "variant": "forward"}
    (expected,) = on_torch.run(gelu, [X], [X], **fields)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.autograd, "grad", partial(collecting, torch.autograd.grad))
        assert np.allclose(on_torch.run(gelu, [X], [X], shapes=[(1, "n")], **fields)[0], expected)


def test_an_autograd_function_gets_its_inputs_by_position(on_torch):
    """Older releases of PyTorch take no keywords in `apply`."""
    import torch

    class Difference(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y, scale=1):
            return scale * (x - y)

    taken = Template((), {"y": Hole(1), "x": Hole(0)}).as_taken_by(Difference.apply)
    assert taken == Template((Hole(0), Hole(1)), {})
