"""The op is called as the user would call it, or the call is refused; and the process is left as it was."""

import os
import random
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import optest
from optest import CaseError, CheckError, Tolerance, backends

FORWARD = {"order": 0, "probes": False}
X = np.linspace(-1, 2, 12).reshape(3, 4)


@pytest.mark.parametrize("error", [0, 1])
def test_a_subclass_keeps_its_kernel_and_its_attributes(torch, failures, error):
    class Fused(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return result + args[0].error if function is torch.nn.functional.silu else result

    x = torch.randn(3, 4).as_subclass(Fused).requires_grad_()
    x.error = error
    found = failures(torch.nn.functional.silu, x, reference=lambda x: x * x.sigmoid(), probes=["layouts"])
    assert {record.symptom for record in found} == ({"value"} if error else set())


def test_a_subclass_that_copies_would_lose_is_refused(torch):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *args, **kwargs):
            raise NotImplementedError

    for x in (np.ma.masked_less(X, 0), X.view(np.matrix), torch.Tensor._make_wrapper_subclass(Wrapper, (3,))):
        with pytest.raises(CaseError, match=f"argument x: it is a {type(x).__name__}.*inside the function"):
            optest.check(lambda x: x, x, **FORWARD)


@pytest.mark.parametrize("name", ["numpy", "torch", "paddle"])
@pytest.mark.filterwarnings("ignore:optest.check")
def test_overlapping_views_are_refused_if_written_to_and_otherwise_named(name):
    def add(a, b):
        a[:] = a + b

    module, values = pytest.importorskip(name), np.arange(10.0)
    buffer = getattr(module, {"numpy": "array", "torch": "tensor", "paddle": "to_tensor"}[name])(values)
    options = {"reference": lambda a, b: a.__setitem__(slice(None), b + a), "mutates": "a", **FORWARD}
    with pytest.raises(CaseError, match="a and b overlap in memory"):
        optest.check(add, (buffer[1:], buffer[:-1]), **options)
    assert not any("overlap" in note for note in optest.check(add, (buffer[::2], buffer[1::2]), **options)[0].notes)
    (record,) = optest.check(lambda a, b: a + b, (buffer[1:], buffer[:-1]), reference=lambda a, b: b + a, **FORWARD)
    assert any("a and b overlap" in note for note in record.notes)


def test_a_callers_autocast_is_on_for_the_forward_alone(torch, failures, tamper):
    x, w = (torch.randn(8, 8, requires_grad=True) for _ in "xw")
    watch = tamper(lambda gradient, _: gradient + torch.is_autocast_enabled("cpu"))
    options = {"reference": lambda x, w: (w.T @ x.T).T.float(), "probes": False}
    with torch.autocast("cpu"):
        assert not failures(lambda x, w: (watch(x) @ w).float(), (x, w), **options)
        assert failures(lambda x, w: (x @ w).float() + torch.is_autocast_enabled("cpu"), (x, w), **options)
        assert not failures(torch.mm, (x, w), reference=np.matmul, reference_backend="numpy", probes=False)
        assert not failures(torch.nn.Linear(8, 8), x, probes=False)
        # An op that autocast does not touch keeps the tolerance of float32.
        assert failures(lambda x: 2.002 * x, x, reference=lambda x: x + x, **FORWARD)
        assert torch.is_autocast_enabled("cpu")


def test_paddles_autocast_is_on_for_the_op():
    paddle = pytest.importorskip("paddle")
    from optest.backends.paddle_backend import private

    def op(x):
        return 2 * x + bool(private.autocast())

    check = partial(optest.check, op, paddle.to_tensor(X), reference=lambda x: x + x, **FORWARD)
    assert check()
    # auto_cast itself does nothing on a CPU.
    with private.autocast_set({"_amp_level": paddle.base.core.AmpLevel.O1, "_amp_dtype": "bfloat16"}):
        with pytest.raises(CheckError):
            check()
        assert private.autocast()


@pytest.mark.parametrize(
    ("op", "reference", "is_right"),
    [
        (lambda x: (2 * x, None), lambda x: (x + x, None), True),
        (lambda x: 2 * x, lambda x: (x + x, None), True),
        (lambda x: (None, 2 * x), lambda x: x + x, True),
        (lambda x: (None, 2 * x), lambda x: (x + x, None), False),
        (lambda x: (x, [2 * x, None]), lambda x: (x, [None, x + x]), False),
        (lambda x: {"a": None, "b": 2 * x}, lambda x: {"a": x + x, "b": None}, False),
    ],
)
def test_none_must_stand_where_the_reference_has_it(failures, op, reference, is_right):
    assert bool(failures(op, X, reference=reference, **FORWARD)) != is_right


@pytest.mark.parametrize("given", [X, np.ones((600, 300)), optest.Float((300, 200))], ids=["small", "large", "spec"])
def test_without_probes_the_op_sees_the_given_sizes_only(failures, given):
    shapes = set()

    def times(factor, x):
        shapes.add(x.shape)
        return factor * x

    assert failures(partial(times, 3), given, reference=partial(times, 2), backend="numpy", **FORWARD)
    assert shapes == {given.shape}


def test_an_exit_while_shrinking_leaves_the_failure(failures):
    def wrong(x):
        return 3 * x if x.shape == X.shape else sys.exit(0)

    (record,) = failures(wrong, X, reference=lambda x: x + x, order=0, probes=["unchanged"])
    assert "out is wrong" in record.message and "SystemExit" in record.notes[0]


def test_a_script_that_dies_while_shrinking_has_shown_the_failure():
    op = "lambda x: 3 * x if len(x) == 9 else os._exit(3)"
    code = f"import os, numpy, optest; optest.check({op}, numpy.ones(9), reference=lambda x: x + x, order=0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 3 and "out is wrong" in done.stderr


@pytest.mark.parametrize("redraws", [False, True])
@pytest.mark.parametrize("bound", [False, True])
def test_a_torch_generator_starts_each_call_from_the_same_state(torch, failures, redraws, bound):
    class Dropout(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, generator):
            ctx.draw = lambda: torch.rand(x.shape, generator=generator) > 0.5
            ctx.mask = ctx.draw()
            return x * ctx.mask

        @staticmethod
        def backward(ctx, gradient):
            return gradient * (ctx.draw() if redraws else ctx.mask), None

    def op(x, generator):
        return Dropout.apply(x, generator)

    generator, x = torch.Generator().manual_seed(1), torch.randn(4, 8, requires_grad=True)
    state = generator.get_state()
    call = (partial(op, generator=generator), x) if bound else (op, (x, generator))
    assert bool(failures(*call, probes=["repeatable"])) == redraws
    assert torch.equal(generator.get_state(), state)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_other_generators_do_too(make):
    rng = make(0)
    options = {"reference": lambda x, rng: rng.random() + x, "order": 0, "probes": ["repeatable"]}
    assert optest.check(lambda x, rng: x + rng.random(), (X, rng), **options)
    assert rng.random() == make(0).random()


@pytest.mark.parametrize("factor", [1, 2])
def test_jit_stays_disabled_for_the_op(failures, factor):
    jax = pytest.importorskip("jax")

    @jax.jit
    def op(x):
        return jax.numpy.sin(x) * (factor if x.sum() > 0 else 1)

    x = jax.numpy.linspace(0.1, 1, 4)
    with jax.disable_jit():
        assert bool(failures(op, x, reference=lambda x: jax.numpy.sin(x), probes=False)) == (factor != 1)
        assert optest.check(jax.numpy.sin, x, routes=["compiled"], probes=False)


@pytest.mark.parametrize("enabled", [False, True])
def test_x64_is_as_it_was_inside_and_outside_a_context(enabled):
    jax = pytest.importorskip("jax")
    from optest.backends.jax_backend import private

    x = jax.numpy.linspace(-1, 1, 4)
    with private.x64_in_thread(enabled):
        assert optest.check(jax.numpy.sin, x, reference=lambda x: jax.numpy.cos(x - np.pi / 2), probes=False)
        assert jax.config.jax_enable_x64 == enabled
    assert not jax.config.jax_enable_x64


def test_reduction_attention_and_autocast_switches_are_put_back(torch):
    cuda = torch.backends.cuda

    def state():
        reduced = cuda.matmul.allow_bf16_reduced_precision_reduction, cuda.fp16_bf16_reduction_math_sdp_allowed()
        autocast = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu"), torch.is_autocast_cache_enabled()
        return *reduced, cuda.flash_sdp_enabled(), cuda.math_sdp_enabled(), *autocast

    def op(x):
        cuda.matmul.allow_bf16_reduced_precision_reduction = False
        cuda.allow_fp16_bf16_reduction_math_sdp(True)
        cuda.enable_flash_sdp(False)
        cuda.enable_math_sdp(False)
        torch.set_autocast_enabled("cpu", True)
        torch.set_autocast_dtype("cpu", torch.float16)
        torch.set_autocast_cache_enabled(False)
        return 2 * x

    before = state()
    optest.check(op, torch.randn(4), reference=lambda x: x + x, **FORWARD)
    assert state() == before


def test_precisions_still_inherit_after_a_check(torch):
    if not hasattr(torch.backends, "fp32_precision"):
        pytest.skip("needs PyTorch 2.9")
    root = torch.backends

    def inherited():
        seen = []
        for value in ("ieee", "tf32", "none"):
            torch._C._set_fp32_precision_setter("generic", "all", value)
            seen += [each.fp32_precision for each in (root.cuda.matmul, root.cudnn.conv, root.mkldnn.matmul)]
        return seen

    before = inherited()
    for value in ("none", "tf32"):
        for tolerance in (None, Tolerance(tf32=True, reason="as in training")):
            torch._C._set_fp32_precision_setter("generic", "all", value)
            optest.check(torch.neg, torch.randn(4), reference=lambda x: 0 - x, tolerance=tolerance, **FORWARD)
            assert root.fp32_precision == value and inherited() == before


def test_tritons_switch_follows_the_check_and_the_record_claims_no_more(torch, monkeypatch):
    seen = []

    def op(x):
        seen.append(os.environ["TRITON_F32_DEFAULT"])
        return -x

    monkeypatch.setenv("TRITON_F32_DEFAULT", "tf32x3")
    monkeypatch.setitem(sys.modules, "triton", sys.modules.get("triton"))
    monkeypatch.setattr("optest.engine.devices.fault", lambda *_: "")
    monkeypatch.setattr(backends.for_run("torch", "cpu"), "device", "cuda")
    check = partial(optest.check, op, torch.randn(4), reference=lambda x: 0 - x, **FORWARD)
    assert "a Triton kernel still uses TF32 if" in check()[0].notes[0] and set(seen) == {"ieee"}
    check(tolerance=Tolerance(tf32=True, reason="as in training"))
    assert seen[-1] == "tf32" and os.environ["TRITON_F32_DEFAULT"] == "tf32x3"
