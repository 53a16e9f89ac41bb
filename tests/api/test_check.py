"""`optest.check`: its arguments, its references, and what it leaves alone."""

import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest

import optest
from optest import CaseError, CheckError, Float, Index, Tolerance, prim


def usual_rms_norm(x, w, eps=1e-6):
    h = x.float()
    return w * (h * (h.pow(2).mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)


def base(records, order):
    (record,) = (record for record in records if (record.probe, record.order) == ("base", order))
    return record


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_reference_that_upcasts_passes_rms_norm_and_fails_a_gradient_that_is_slightly_off(torch, tamper, dtype):
    def rms_norm(x, w, eps):
        return torch.nn.functional.rms_norm(x, w.shape, w, eps)

    args = [torch.randn(shape, dtype=getattr(torch, dtype), requires_grad=True) for shape in ((8, 32), 32)]
    records = optest.check(rms_norm, args, {"eps": 1e-6}, reference=usual_rms_norm)
    assert {record.status for record in records} == {"passed"}
    assert (base(records, 1).op, base(records, 1).dtype, base(records, 1).judged) == ("rms_norm", dtype, 8 * 32 + 32)
    off = tamper(lambda gradient, x: gradient * 1.001)
    with pytest.raises(
        CheckError, match=r"(?s)the gradient of x is wrong at \[\d+, \d+\].*Smallest failing input"
    ) as caught:
        optest.check(lambda x, w, eps: rms_norm(off(x), w, eps), args, {"eps": 1e-6}, reference=usual_rms_norm)
    assert isinstance(caught.value, AssertionError)
    assert (base(caught.value.records, 0).status, base(caught.value.records, 1).status) == ("passed", "failed")


@pytest.mark.parametrize("factor", [1, 1.001])
@pytest.mark.parametrize("with_reference", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_jax(outcome, factor, with_reference):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy

    def reference(tree):
        h = tree["x"].astype(jnp.float32)
        return (jax.nn.softmax(h) * tree["w"][0]).astype(tree["x"].dtype)

    off = jax.custom_vjp(lambda x: x)
    off.defvjp(lambda x: (x, None), lambda _, gradient: (gradient * factor,))
    tree = {"x": jnp.linspace(-2, 3, 24).reshape(4, 6), "w": [jnp.arange(6.0) - 1.5]}
    records = outcome(
        lambda tree: jax.nn.softmax(off(tree["x"])) * tree["w"][0],
        (tree,),
        reference=reference if with_reference else None,
        probes=["zeros", "large"],
    )
    assert base(records, 0).status == "passed" and not jax.config.jax_enable_x64
    if factor == 1:
        assert {record.status for record in records} == {"passed"}
    else:
        assert base(records, 1).worst["name"] == "tree['x']"


@pytest.mark.parametrize("factor", [1, 1.001])
def test_paddle(outcome, factor):
    pytest.importorskip("paddle")
    from optest.backends.paddle_backend.loading import paddle

    class Cube(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x * x

        @staticmethod
        def backward(ctx, gradient):
            return 3 * factor * gradient * ctx.saved_tensor()[0] ** 2

    x = paddle.to_tensor(np.linspace(-2, 3, 12).reshape(3, 4), stop_gradient=False)
    records = outcome(Cube.apply, x, reference=lambda x: (x.astype("float32") ** 3).astype(x.dtype))
    assert {record.status for record in records} == {"passed", *["failed"] * (factor != 1)}
    assert base(records, 0).status == "passed" and x.grad is None


def test_numpy_and_specs(failures):
    def twice(x, index):
        return 2 * x[index]

    args = (Float((5, 3)), Index((7,), into="x"))
    records = optest.check(twice, args, reference=lambda x, index: (x + x).take(index, 0), backend="numpy", order=2)
    assert {record.dtype for record in records} == {"float64", "float32"}
    assert {"size_0", "same_index"} <= {record.probe for record in records if record.status == "passed"}
    assert optest.check(prim.tanh, np.linspace(-2, 2, 9), reference=lambda x: np.sinh(x) / np.cosh(x), probes=False)
    assert failures(np.floor, np.linspace(-2, 2, 9), reference=np.trunc, order=0)


def test_a_numpy_reference_takes_arrays(torch, failures):
    x = torch.randn(4, 5, requires_grad=True)
    assert not failures(torch.sin, x, reference=np.sin, reference_backend="numpy", order=2)
    assert failures(torch.sin, x, reference=np.tanh, reference_backend="numpy")


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_wrong_rule_that_the_reference_shares_is_caught(torch, custom, failures, dtype):
    def op(factor):
        return custom(torch.exp, lambda gradient, x: factor * gradient * x.exp())

    x = torch.randn(20, 30, dtype=getattr(torch, dtype), requires_grad=True)
    assert not failures(op(1), x, reference=op(1), probes=False)
    assert failures(op(1.2), x, reference=op(1.2), probes=False)
    assert not failures(op(1), x, reference=op(1.2), probes=False)


@pytest.mark.parametrize("reference", ["none", "itself", "a wrapper"])
def test_a_function_is_no_evidence_for_its_own_float64_forward(torch, reference):
    def cube(x):
        return x**3

    given = {"none": None, "itself": cube, "a wrapper": lambda x: cube(x.double())}[reference]
    records = optest.check(cube, torch.randn(6, dtype=torch.float64, requires_grad=True), reference=given)
    assert [record.status for record in records if not record.order] == ["skipped"]
    assert base(records, 1).status == "passed" and "own float64 forward" in base(records, 0).message
    assert base(optest.check(cube, torch.randn(6), order=0, reference=given), 0).status == "passed"
    with pytest.raises(CheckError, match="could not be judged"):
        optest.check(cube, torch.randn(6, dtype=torch.float64), order=0, reference=given)


def test_without_a_reference_narrow_dtypes_are_held_to_float64(torch, failures):
    assert failures(lambda x: x * (2 if x.dtype == torch.float64 else 2.001), torch.randn(6), order=0)


def test_casts_to_narrower_formats_are_kept(torch, failures):
    def quantised(x, w):
        return x.bfloat16().to(x.dtype) * w

    args = torch.randn(40, requires_grad=True), torch.randn(40, requires_grad=True)
    assert not failures(lambda x, w: w * x.to(torch.bfloat16).to(w.dtype), args, reference=quantised)
    assert failures(torch.mul, args, reference=quantised, order=0)


def test_the_dtype_of_an_output_comes_from_the_reference(torch, failures):
    x = torch.randn(8, 8, dtype=torch.bfloat16, requires_grad=True)
    assert not failures(lambda x: x.sum(dtype=torch.float32), x, reference=lambda x: x.float().sum())
    assert failures(lambda x: x.sum(), x, reference=lambda x: x.float().sum())[0].symptom == "dtype"


def test_an_example_stands_for_its_kind(torch):
    seen = []

    def watch(p, positive, index, free):
        seen.append((p, positive, index, free))
        return p * positive * free + index

    args = torch.rand(50), torch.rand(50) + 1, torch.randint(3, 9, (50,)), 2 * torch.randn(50)
    optest.check(watch, args, reference=lambda *x: x[0] * x[1] * x[3] + x[2], order=0, skip_probes={"range": "apart"})
    p, positive, index, free = (torch.cat(column) for column in zip(*seen, strict=True))
    assert p.min() > 0 and p.max() == 1 and positive.min() > 0 and positive.max() > 100 and free.min() < -100
    assert index.min() >= 3 and index.max() < 9
    optest.check(watch, args, reference=lambda *x: x[0] * x[1] * x[3] + x[2], order=0, probes="all")
    assert {0, 1, 257} <= {len(call[0]) for call in seen}


def test_strides_and_shared_tensors_reach_the_function_as_given(torch, failures):
    def reads_memory(x):
        return x.as_strided(x.shape, x.contiguous().stride()) * 2

    x = torch.randn(3, 4)
    assert not failures(reads_memory, x, reference=lambda x: 2 * x, order=0, probes=False)
    assert failures(reads_memory, x.T, reference=lambda x: 2 * x, order=0, probes=False)
    assert failures(lambda a, b: a * 0 if a is b else a + b, (x, x), reference=torch.add, order=0, probes=False)


@pytest.mark.parametrize("step", [1, 2])
def test_what_the_reference_writes_is_compared(torch, failures, step):
    def update(w, g):
        w.sub_(step * g)

    args = torch.randn(6, requires_grad=True), torch.randn(6, requires_grad=True)
    before = args[0].detach().clone()
    assert bool(failures(update, args, reference=lambda w, g: w.add_(-g) is None or None, mutates="w")) == (step != 1)
    assert torch.equal(args[0], before)


def test_scratch_is_free_but_other_arguments_are_guarded(torch, failures):
    def op(x, y):
        return (x + y) + 0 * x.zero_()

    args = torch.randn(6), torch.randn(6)
    assert not failures(op, args, reference=torch.add, order=0, mutates=[0])
    assert failures(op, args, reference=torch.add, order=0, mutates=["y"])[0].symptom == "mutation"


@pytest.mark.parametrize("reference", ["none", "function", "module"])
@pytest.mark.parametrize("factor", [1, 2])
def test_the_parameters_of_a_module_are_judged(torch, tamper, failures, reference, factor):
    class Scale(torch.nn.Module):
        def __init__(self, change):
            super().__init__()
            self.weight, self.change = torch.nn.Parameter(torch.linspace(-1, 2, 8)), change
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return x * self.change(self.weight)

    module = Scale(tamper(lambda gradient, _: factor * gradient))
    given = {"none": None, "function": lambda x: x * module.weight, "module": Scale(torch.clone)}[reference]
    found = failures(module, torch.randn(4, 8, requires_grad=True), reference=given)
    assert {record.worst["name"] for record in found} == ({"weight"} if factor != 1 else set())
    assert module.calls == 0 and module.weight.grad is None and module.weight.dtype == torch.float32


def test_tolerance_probes_seed_and_name(torch, outcome):
    x, loose = torch.randn(30), Tolerance(rtol=1e-2, reason="a table")
    options = {"reference": torch.clone, "order": 0, "name": "copy"}
    records = optest.check(lambda x: x * 1.005, x, tolerance=loose, probes=["zeros", "layouts"], **options)
    assert {(record.op, record.probe) for record in records} == {
        ("copy", p) for p in ("base", "zeros", "strided", "unaligned", "broadcast")
    }
    assert outcome(lambda x: x * 1.02, x, tolerance=loose, probes=False, **options)[0].status == "failed"
    worst = [outcome(torch.neg, x, probes="large", seed=seed, **options)[-1].worst for seed in (1, 1, 2)]
    assert worst[0] == worst[1] != worst[2]


def only_bfloat16(x):
    if str(x.dtype) != "torch.bfloat16":
        raise TypeError("bfloat16 only")
    return x * 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda t, x: optest.check(t.add, (x, np.ones(3))), "arg0 belongs to torch and arg1 to numpy"),
        (lambda t, x: optest.check(abs, (3.0,)), "args holds no tensor"),
        (lambda t, x: optest.check(lambda a: a, x.detach().to_sparse()), "argument a: it is a sparse tensor"),
        (lambda t, x: optest.check(lambda a: a, x.to("meta")), "argument a: it is a meta tensor"),
        (lambda t, x: optest.check(t.sin, x.detach()), "set requires_grad=True on one, or pass order=0"),
        (lambda t, x: optest.check(t.sin, Float(3)), 'as in backend="torch"'),
        (lambda t, x: optest.check(t.sin, x, backend="numpy"), "leave backend out"),
        (lambda t, x: optest.check(t.sin, x, reference=lambda a: (a, a)), "make reference return the same outputs"),
        (lambda t, x: optest.check(t.sin, x, reference=lambda a: a[:2]), "make reference return the same outputs"),
        (lambda t, x: optest.check(t.sin, x, reference=lambda a: None), "reference must return a tensor"),
        (lambda t, x: optest.check(t.sin, x, reference=lambda a, b: a), "reference does not take args and kwargs"),
        (lambda t, x: optest.check(t.sin, x, reference=lambda a: a.nothing), "reference raised AttributeError"),
        (lambda t, x: optest.check(t.sin, x, reference=np.sin, reference_backend="nump"), "did you mean 'numpy'"),
        (lambda t, x: optest.check(only_bfloat16, x.bfloat16()), "does not run in float64 .* needs a reference"),
        (lambda t, x: optest.check(t.sin, x, probes=["zero"]), "did you mean 'zeros'"),
        (lambda t, x: optest.check(lambda a: a, x, mutates="b"), "mutates names 'b'"),
        (lambda t, x: optest.check(t.sin, x, order=-1), "order must be"),
        (lambda t, x: optest.check(t.sin, x, tolerance=1e-3), "must be Tolerance"),
        (lambda t, x: optest.check(t.add, x, x), "kwargs must be a dict"),
        (lambda t, x: optest.check(x, x), "function must be callable"),
        (lambda t, x: optest.check(t.sin, x, routes=["jpv"]), "unknown route 'jpv'"),
        (lambda t, x: optest.check(lambda a: np.sin(a), np.ones(3)), "pass order=0"),
    ],
)
def test_bad_input_is_named(torch, call, words):
    with pytest.raises(CaseError, match=words):
        call(torch, torch.randn(3, requires_grad=True))


def test_threads_and_global_state(torch, outcome):
    def meddling(factor):
        def op(x):
            torch.set_default_dtype(torch.float64)
            torch.set_float32_matmul_precision("medium")
            torch.manual_seed(5)
            warnings.warn("noise", stacklevel=1)
            return x * factor

        return op

    x, found = torch.randn(5, 5, requires_grad=True), {}
    state, filters = torch.get_rng_state(), warnings.filters[:]

    def work(factor):
        with torch.no_grad():
            found[factor] = {
                record.status for record in outcome(meddling(factor), x, reference=lambda x: x + x, probes=False)
            }

    threads = [threading.Thread(target=work, args=(factor,)) for factor in (2, 3, 2.0001, 2 + 1e-12)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert found == {2: {"passed"}, 3: {"failed"}, 2.0001: {"failed"}, 2 + 1e-12: {"passed"}}
    assert (torch.get_default_dtype(), torch.get_float32_matmul_precision()) == (torch.float32, "highest")
    assert torch.equal(torch.get_rng_state(), state) and warnings.filters == filters and x.grad is None


def test_a_script_needs_no_pytest_and_writes_no_file(tmp_path):
    source = (
        "import sys, numpy as np, optest\n"
        "records = optest.check(np.negative, np.arange(5.0), reference=lambda x: 0 - x, order=0)\n"
        "print(records[0].status, 'pytest' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", source], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("passed False\n", "", [])


@pytest.mark.parametrize("factor", [1, 1.001])
def test_a_function_that_casts_to_float32_is_held_to_that_by_its_own_forward(torch, tamper, failures, factor):
    off, x = tamper(lambda gradient, _: gradient * factor), torch.randn(4, 8, dtype=torch.float64, requires_grad=True)
    assert bool(failures(lambda x: usual_rms_norm(off(x), 2), x, probes=False)) == (factor != 1)
    assert failures(lambda x: usual_rms_norm(x, 2), x, reference=lambda x: 2 * torch.rms_norm(x, (8,), eps=1e-6))


@pytest.mark.parametrize(("constant", "status"), [(0.044715, "passed"), (2**0.5, "inconclusive")])
def test_constants_that_jax_rounds_are_not_held_against_the_op(outcome, constant, status):
    jnp = pytest.importorskip("jax.numpy")

    def statuses(factor):
        options = {"reference": lambda x: (constant * x.astype(jnp.float32)).astype(x.dtype), "probes": False}
        return {x.status for x in outcome(lambda x: x * factor, Float(9, dtype="float64"), backend="jax", **options)}

    assert (statuses(constant), statuses(constant * 1.001)) == ({status}, {"failed"})


def test_an_op_that_vmap_refuses_is_not_failed_on_an_empty_batch(torch, outcome):
    arguments = torch.randn(4), torch.tensor([True, False, True, False]), torch.tensor(2.0)
    records = outcome(
        lambda x, mask, value: x.index_put((mask,), value),
        arguments,
        reference=lambda x, mask, value: torch.where(mask, value, x),
        order=0,
        probes=False,
        routes=["vmap"],
    )
    statuses = {record.variant: record.status for record in records if record.route == "vmap"}
    assert (statuses["axis 0"], statuses["size 0"], statuses["only x"]) == ("unsupported", "unsupported", "passed")


@pytest.mark.parametrize("factor", [1, 1.0001])
def test_a_slope_that_ordinary_outputs_cannot_show_refutes_no_gradient(torch, tamper, failures, factor):
    """`far` gets a weight of 1e-57, which changes that weight but not the sum that it enters."""
    scaled = tamper(lambda gradient, x: gradient * factor)

    def attend(scores, far):
        weights = torch.cat([scaled(scores), far - 130]).softmax(0)
        return weights, weights @ torch.arange(5, dtype=scores.dtype)

    args = tuple(torch.randn(size, dtype=torch.float64, requires_grad=True) for size in (4, 1))
    found = {record.worst["name"] for record in failures(attend, args, probes=False)}
    assert found == (set() if factor == 1 else {"scores"})


@pytest.mark.parametrize("share", [1.0, 0.9])
def test_a_backward_may_read_a_saturated_output_but_not_lose_a_slope_beside_it(torch, failures, share):
    def sigmoid(x):
        return torch.sigmoid(torch.where(x.abs() < 1, share * x + (1 - share) * x.detach(), x))

    x = [-6, 3.7, 4.25, -3, -5.3, -1.8, 6.3, -7.7, 5.4, 0.5, -7.6, -3.4, -7, -5, 3.2, 6.3, 7.4, 8, -6.7, -7.7]
    arguments = {"reference": pytest.importorskip("scipy.special").expit, "reference_backend": "numpy", "probes": False}
    found = failures(sigmoid, torch.tensor(x).bfloat16().requires_grad_(), **arguments)
    assert [record.worst["index"] for record in found] == ([[9]] if share < 1 else [])
