"""What kernel authors bring: random ops, float8, written arguments, pytrees, and code that is compiled already."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import optest


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("redraws", [False, True])
def test_dropout_is_held_to_its_own_mask(torch, failures, dtype, redraws):
    def mask(x):
        return (torch.rand_like(x) > 0.3).to(x.dtype)

    class Dropout(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mask = mask(x)
            return x * ctx.mask

        @staticmethod
        def backward(ctx, gradient):
            return gradient * (mask(gradient) if redraws else ctx.mask)

    x, state = torch.randn(30, 40, dtype=getattr(torch, dtype), requires_grad=True), torch.get_rng_state()
    found = failures(Dropout.apply, x, probes=["repeatable", "layouts", "zeros"])
    assert {record.order for record in found} == ({1} if redraws else set())
    assert torch.equal(torch.get_rng_state(), state)


def test_numpy_and_paddle_draw_from_the_same_state_each_time():
    state = np.random.get_state()[1].copy()
    optest.check(lambda x: x * (np.random.rand(*x.shape) > 0.5), np.ones((3, 4), "float32"), order=0)
    assert (np.random.get_state()[1] == state).all()
    paddle = pytest.importorskip("paddle")
    x = paddle.to_tensor(np.linspace(1, 2, 20, dtype="float32"), stop_gradient=False)
    assert optest.check(lambda x: paddle.nn.functional.dropout(x, 0.3), x, probes=["repeatable"])


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("fault", ["", "truncates", "scale", "no clamp"])
def test_a_quantiser_may_round_to_the_nearest_float8_and_no_further(torch, failures, name, fault):
    dtype = getattr(torch, name)
    most = torch.finfo(dtype).max

    def kernel(x):
        scaled = x * (most / 2) * (1.06 if fault == "scale" else 1)
        if fault == "truncates":
            scaled = (scaled.view(torch.int32) & -(2 ** (20 + (name == "float8_e5m2")))).view(torch.float32)
        if fault == "no clamp":
            return torch.where(scaled.abs() > most, torch.nan, scaled).to(dtype)
        return scaled.clamp(-most, most).to(dtype)

    def reference(x):
        return np.clip(x * (most / 2), -most, most)

    found = failures(kernel, torch.randn(20, 30), reference=reference, reference_backend="numpy", order=0)
    assert bool(found) == bool(fault), found


@pytest.mark.parametrize("error", [0, 1e-3])
def test_float8_inputs_do_not_loosen_a_float32_result(torch, failures, error):
    x, w = torch.randn(4, 8).to(torch.float8_e4m3fn), torch.randn(8, 3).to(torch.float8_e5m2)
    kernel, reference = (lambda x, w: x.float() @ w.float() * (1 + error)), (lambda x, w: x.float().mm(w.float()))
    assert bool(failures(kernel, (x, w), reference=reference, order=0)) == bool(error)


def test_a_written_argument_gets_gaps_but_never_overlaps(torch):
    strides = set()

    def kernel(x):
        strides.add(x.stride())
        return x.mul_(2)

    optest.check(kernel, torch.randn(3, 4, requires_grad=True), reference=lambda x: x.add_(x + 0), mutates=["x"])
    assert {(1, 3), (8, 2)} <= strides and all(map(all, strides))


@pytest.mark.parametrize(
    ("probe", "is_odd"),
    [("channels_last", lambda x: x.stride(1) == 1 and x.stride(0) > 1), ("unaligned", lambda x: x.storage_offset())],
)
def test_channels_last_and_an_offset_reach_the_kernel(torch, failures, probe, is_odd):
    found = failures(lambda x: x * (3 if is_odd(x) else 2), torch.randn(2, 3, 4, 5), reference=lambda x: x + x, order=0)
    assert {record.probe for record in found} == {probe}


def test_the_leaves_of_a_registered_pytree_are_judged_by_name(failures):
    jax = pytest.importorskip("jax")

    @jax.tree_util.register_dataclass
    @dataclass
    class Layer:
        weight: object
        bias: object

    layer, x = Layer(jax.numpy.full(3, 1.5), jax.numpy.arange(3.0)), jax.numpy.arange(3.0) - 2
    options = {"reference": lambda layer, x: layer.weight * x + layer.bias, "probes": False}
    assert not failures(lambda layer, x: x * layer.weight + layer.bias, (layer, x), **options)
    (record,) = failures(lambda layer, x: layer.weight * x + jax.lax.stop_gradient(layer.bias), (layer, x), **options)
    assert record.worst["name"] == "layer.bias"


def test_an_error_shows_the_users_frames_and_its_cause(torch, failures):
    def launch(x):
        try:
            return torch.nn.functional.linear(x, x[:, :1])
        except RuntimeError as error:
            raise ValueError("the launch failed") from error

    (record,) = failures(lambda x: launch(x), torch.randn(3, 4), reference=lambda x: x, order=0)
    assert "in launch: return torch.nn.functional.linear" in record.message
    assert "caused by RuntimeError" in record.message and "in <lambda>" in record.message


@pytest.mark.parametrize("factor", [1, 2])
def test_the_users_own_compilation_never_falls_back_to_eager(torch, failures, factor):
    def square(x):
        return x * (x * factor + x.detach() * (1 - factor) if torch.compiler.is_compiling() else x)

    compiled = torch.compile(square, backend="aot_eager", dynamic=False)
    with torch._dynamo.config.patch(cache_size_limit=1):
        compiled(torch.ones(1)), compiled(torch.ones(2))
        x = torch.randn(3, 4, requires_grad=True)
        found = failures(compiled, x, reference=lambda x: x**2, probes=["zeros", "transposed"])
    assert {record.order for record in found} == ({1} if factor > 1 else set())


def test_compiled_code_that_captures_nothing_is_a_fallback(torch, failures):
    double = torch.compiler.disable(lambda x: 2 * x)
    compiled = torch.compile(lambda x: double(x), backend="eager")
    (record,) = failures(compiled, torch.randn(3), reference=lambda x: x + x, order=0)
    assert record.symptom == "fallback"


def test_a_missing_compiler_is_skipped_with_the_remedy(torch, outcome):
    config = pytest.importorskip("torch._inductor.config")
    with config.patch({"cpp.cxx": ("no-such-compiler",)}):
        records = outcome(torch.sin, torch.randn(3), order=0, routes=["compiled"])
    (record,) = [record for record in records if record.route == "compiled"]
    assert record.status == "skipped" and "install g++" in record.message


CASES = """
import torch
from optest import Float, OpTest

class Square(torch.autograd.Function):
    forward = staticmethod(lambda x: x * x)
    setup_context = staticmethod(lambda ctx, x, out: (ctx.save_for_backward(*x), ctx.save_for_forward(*x)))
    backward = staticmethod(lambda ctx, dy: 2 * dy * ctx.saved_tensors[0])
    jvp = staticmethod(lambda ctx, dx: dx * ctx.saved_tensors[0])
    vmap = staticmethod(lambda info, axes, x: (x * x.flip(axes[0]), axes[0]))

class TestSquare(OpTest):
    op_type, inputs, dtypes = "square", {"x": Float((3, 4))}, ["float32"]
    python_api = {"torch": lambda x: Square.apply(x)}
    reference = lambda self, x: x * x
"""


def test_a_route_that_a_run_asks_for_writes_scripts_that_show_its_faults(torch, tmp_path):
    (tmp_path / "test_square.py").write_text(CASES)
    options = ["--backend=torch", "--route=jvp,vmap", "--probe=base", "-n1", "-k", "jvp or forward", "--out=out"]
    done = subprocess.run(
        [sys.executable, "-m", "optest", "run", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and "--route jvp" in done.stdout, done.stdout + done.stderr
    scripts = {path.name.split("_")[3]: path.read_text() for path in (tmp_path / "out/reproduce").glob("*.py")}
    assert scripts.keys() == {"jvp", "vmap"}
    for script in scripts.values():
        exec(script, namespace := {})
        assert namespace["shows"] and "optest" not in script


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("momentum", [0.1, 0.2])
def test_running_statistics_are_compared_and_the_module_keeps_its_own(torch, failures, affine, momentum):
    module, reference = (torch.nn.BatchNorm1d(4, momentum=each, affine=affine) for each in (momentum, 0.1))
    found = failures(module, torch.randn(6, 4, requires_grad=True), reference=reference, probes=False)
    assert {record.worst["name"][:7] for record in found} == ({"running"} if momentum > 0.1 else set())
    assert not module.running_mean.any() and not module.num_batches_tracked


@pytest.mark.parametrize("momentum", [0.3, 0.33])
def test_running_statistics_may_be_off_by_the_rounding_of_terms_that_cancel(torch, failures, momentum):
    def kernel(x, mean, variance):
        mean.copy_((1 - momentum) * mean + momentum * x.mean(0))
        variance.copy_(0.7 * variance + 0.3 * x.float().var(0))
        return torch.nn.functional.batch_norm(x.float(), None, None, training=True).to(x.dtype)

    def reference(x, mean, variance):
        return torch.nn.functional.batch_norm(x, mean, variance, training=True, momentum=0.3)

    x = (7 + torch.randn(6, 16)).bfloat16()
    args = (x, (-3 / 7 * x.mean(0) + 0.01).bfloat16(), torch.ones(16).bfloat16())
    found = failures(kernel, args, reference=reference, mutates=["mean", "variance"], order=0, probes=False)
    assert bool(found) == (momentum > 0.3), found


def test_paddles_batch_norm_may_update_its_statistics():
    paddle = pytest.importorskip("paddle")
    x = paddle.to_tensor(np.random.default_rng(0).normal(size=(6, 4)).astype("float32"), stop_gradient=False)
    assert optest.check(paddle.nn.BatchNorm1D(4), x, probes=False)


@pytest.mark.parametrize("forgets", [False, True])
def test_a_module_with_a_plain_reference_is_tried_at_other_parameters(torch, failures, custom, forgets):
    scale = custom(torch.mul, lambda dy, x, w: (dy if forgets else dy * w, (dy * x).sum(0)))

    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(4))

        def forward(self, x):
            return scale(x, self.weight)

    found = failures(Scale(), torch.randn(3, 4, requires_grad=True), reference=lambda x: x, probes=["round_numbers"])
    assert bool(found) == forgets


@pytest.mark.parametrize("scale", [1, 2])
def test_an_op_in_place_takes_the_further_routes(torch, failures, scale):
    options = {"mutates": ["x"], "routes": ["jvp", "vmap"], "order": 2, "probes": ["strided"]}
    x = torch.randn(3, 4, requires_grad=True)
    found = failures(lambda x: x.mul_(scale).sin_(), x, reference=lambda x: x.sin_(), **options)
    assert {record.route for record in found} == ({"kernel", "jvp", "vmap"} if scale > 1 else set())


def test_a_result_must_have_the_references_keys(torch, failures):
    options = {"reference": lambda x: {"a": x, "b": -x}, "order": 0, "probes": False}
    assert not failures(lambda x: {"b": -x, "a": x}, torch.randn(3), **options)
    assert "has the keys ['a', 'c']" in failures(lambda x: {"a": x, "c": -x}, torch.randn(3), **options)[0].message


@pytest.mark.parametrize("planted", [False, True])
def test_nan_is_excused_only_in_a_probe_whose_rounding_overflows(torch, tamper, outcome, planted):
    spoil = tamper(lambda gradient, x: gradient * (torch.nan if planted and len(x) > 3 else 1))
    inverse = (lambda x: spoil(x) @ x) if planted else (lambda x: torch.cholesky_inverse(x.tril()))
    x = optest.Float((3, 3), low=0.5, high=2, dtype="float32")
    records = outcome(inverse, x, backend="torch", probes=["past_block"], name="op")
    statuses = [record.status for record in records if (record.probe, record.order) == ("past_block", 1)]
    assert statuses == ["failed" if planted else "passed"]
