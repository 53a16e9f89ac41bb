"""No excuse reaches further than the elements that it is about, and every path of training is run."""

import math

import numpy as np
import pytest

from optest import Bool, Float

NUMPY = {"reference_backend": "numpy"}


def opaque(function):
    """A numpy reference that cannot be traced."""
    return lambda *arrays: function(*(np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape) for x in arrays))


def statuses(records, **fields):
    return {x.status for x in records if all(getattr(x, name) == value for name, value in fields.items())}


@pytest.fixture(params=["torch", "numpy", "opaque numpy", "none"])
def truth(request):
    """Each source of truth, given the reference in PyTorch and in numpy."""
    return lambda in_torch, in_numpy: {
        "torch": {"reference": in_torch},
        "numpy": {"reference": in_numpy, **NUMPY},
        "opaque numpy": {"reference": opaque(in_numpy), **NUMPY},
        "none": {},
    }[request.param]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fill", [-1e4, -1e9, -math.inf])
@pytest.mark.parametrize("error", [0, 2e-4])
def test_a_mask_does_not_loosen_its_neighbours(torch, failures, dtype, fill, error):
    found = failures(
        lambda x, mask: (x * 2.0**-12 + error).masked_fill(mask, fill),
        (Float((8, 16), dtype=dtype), torch.rand(8, 16) < 0.8),
        reference=lambda x, mask: np.where(mask, fill, x / 4096),
        probes=False,
        **NUMPY,
    )
    assert bool(found) == bool(error)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("factor", [1, 1.5])
def test_a_large_row_does_not_loosen_a_small_one(torch, failures, dtype, factor):
    x = (torch.randn(6, 40) * torch.tensor([1e6, 1e3, 1, 1, 1, 1e-6])[:, None]).to(getattr(torch, dtype))
    factors = torch.tensor([1, 1, 1, 1, 1, factor])[:, None]
    found = failures(lambda x: (x * 3 * factors).to(x.dtype), x, reference=lambda x: 3 * x, order=0, probes=False)
    assert [record.worst["index"][0] for record in found] == [5] * (factor != 1)


@pytest.mark.parametrize("leak", [False, True])
def test_a_gradient_does_not_leak_into_masked_places(torch, custom, failures, leak):
    op = custom(lambda x, mask: x.masked_fill(mask, -math.inf), lambda g, x, mask: (g if leak else g * ~mask, None))
    args = Float((8, 16)), Bool((8, 16))
    assert bool(failures(op, args, reference=lambda x, mask: torch.where(mask, -math.inf, x), backend="torch")) == leak
    # A mask that is added does pass the gradient on, and either is right for it.
    assert not failures(op, args, reference=lambda x, mask: x + torch.where(mask, -math.inf, 0), backend="torch")


@pytest.mark.parametrize("factor", [1, 0, 1.01])
def test_huge_inputs_excuse_no_gradient(torch, tamper, failures, truth, factor):
    def softmax(x):
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    x, off = (torch.randn(8, 8) + torch.full((8, 8), -1e30).triu(1)).requires_grad_(), tamper(lambda g, _: g * factor)
    found = failures(lambda x: off(x).softmax(-1), x, probes=False, **truth(lambda x: x.softmax(-1), softmax))
    assert bool(found) == (factor != 1)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("wrong", [None, 3, 450])
def test_kinks_do_not_crowd_out_one_wrong_element(torch, custom, outcome, truth, dtype, wrong):
    def backward(g, x):
        slopes = (x > 0) + (x == 0) * 0.25 + (torch.arange(len(x)) == (-1 if wrong is None else wrong)) * 1.0
        return g * slopes.to(g.dtype)

    x = torch.cat([torch.zeros(400), torch.linspace(0.5, 2, 100)]).to(getattr(torch, dtype)).requires_grad_()
    options = truth(lambda x: x.clamp(min=0), lambda x: np.maximum(x, 0))
    record = outcome(custom(torch.relu, backward), x, probes=False, **options)[-1]
    if wrong is None:
        assert (record.status, record.judged, record.excused) == ("passed", 100, {"kink": 400})
    else:
        assert record.status == "failed" and record.worst["index"] == [wrong]


@pytest.mark.parametrize("value", [None, math.nan, math.inf, 7.0])
def test_an_infinite_slope_excuses_only_itself(torch, custom, outcome, truth, value):
    op = custom(torch.sqrt, lambda g, x: (g / (2 * x.sqrt())).masked_fill((x > 4.5) & (value is not None), value or 0))
    x = torch.arange(6.0, requires_grad=True)
    record = outcome(op, x, probes=False, **truth(lambda x: x**0.5, np.sqrt))[-1]
    if value is None:
        assert (record.status, record.judged, record.excused) == ("passed", 5, {"infinite or undefined slope": 1})
    else:
        assert record.status == "failed" and record.worst["index"] == [5]


@pytest.mark.parametrize("factor", [1, 1.01, math.nan])
def test_an_undefined_output_excuses_only_itself(torch, custom, failures, truth, factor):
    op = custom(torch.sqrt, lambda g, x: (g / (2 * x.sqrt()) * torch.tensor([1, factor, 1, 1]),))
    x = torch.tensor([-1, 1, 2, 3.5], dtype=torch.float64, requires_grad=True)
    found = failures(op, x, **truth(torch.sqrt, np.sqrt), probes=False)
    assert [record.worst["index"] for record in found] == [[1]] * (factor != 1)


@pytest.mark.parametrize("factor", [1, 1.01, math.nan])
def test_an_undefined_output_excuses_only_itself_at_order_2(torch, custom, tamper, failures, factor):
    skewed = tamper(lambda g, _: g * torch.tensor([1, factor], dtype=g.dtype))
    same = custom(torch.clone, lambda g, _: skewed(g))
    x, y = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in ([-3.1, 2], [7.4, 1.3]))
    found = failures(lambda x, y: same(x**y), (x, y), order=2, probes=False)
    assert [(x.order, x.worst["name"], x.worst["index"]) for x in found] == [(2, "out_grad", [1])] * (factor != 1)


@pytest.mark.parametrize("factor", [1, 1.01, math.nan])
def test_a_pole_excuses_only_itself(torch, custom, failures, truth, factor):
    op = custom(torch.log, lambda g, x: (g / x * torch.tensor([1, factor, 1, 1]),))
    x = torch.tensor([0, 1, 2, 3.5], dtype=torch.float64, requires_grad=True)
    found = failures(op, x, **truth(torch.log, np.log), probes=False)
    assert [record.worst["index"] for record in found] == [[1]] * (factor != 1)


@pytest.mark.parametrize("hide", [lambda function: function, opaque])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_inexact_value_excuses_only_itself(torch, custom, failures, hide, sign):
    op = custom(lambda x: torch.nn.functional.logsigmoid(-x), lambda g, x: -sign * g * x.sigmoid())
    x = torch.tensor([-1, 0.3, 1, 2, 30], dtype=torch.float64, requires_grad=True)
    found = failures(op, x, reference=hide(lambda x: np.log(1 - 1 / (1 + np.exp(-x)))), probes=False, **NUMPY)
    assert [record.order for record in found] == [1] * (sign != 1)


@pytest.mark.parametrize("hide", [lambda function: function, opaque])
@pytest.mark.parametrize(("factor", "status"), [(1, "inconclusive"), (1.05, "failed")])
def test_a_reference_that_rounds_to_float32_is_blamed_but_hides_nothing_gross(
    torch, tamper, outcome, hide, factor, status
):
    off, x = tamper(lambda g, _: g * factor), torch.randn(4, 24, requires_grad=True)
    reference = hide(lambda x: np.sin(x.astype(np.float32)).astype(np.float64))
    record = outcome(lambda x: off(x).sin(), x, reference=reference, probes=False, **NUMPY)[-1]
    assert record.status == status and ("the reference rounds to float32" in record.message) == (factor == 1)


def in_bfloat16_only(torch, change):
    def rms_norm(x, w):
        assert x.dtype == torch.bfloat16
        return torch.nn.functional.rms_norm(change(x), w.shape, w, 1e-6)

    return rms_norm


def rms_norm(x, w):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w


@pytest.mark.parametrize("lost", [False, True])
def test_one_element_among_two_million_in_bfloat16(torch, tamper, outcome, lost):
    def change(g, x):
        if lost and g.shape == (512, 4096):
            g[300, g[300].abs().argsort()[2048]] = 0
        return g

    args = Float((512, 4096), dtype="bfloat16"), Float(4096, dtype="bfloat16")
    options = {"reference": rms_norm, "backend": "torch", "probes": False, **NUMPY}
    record = outcome(in_bfloat16_only(torch, tamper(change)), args, **options)[-1]
    if lost:
        assert record.wrong["count"] == 1 and record.worst["index"][0] == 300
    else:
        assert (record.status, record.judged, record.excused) == ("passed", 513 * 4096, {}) and record.resolution < 0.3


def test_slopes_alone_say_what_they_cannot_see(torch, tamper, outcome):
    def run(rows, change):
        args = Float((rows, 256), dtype="bfloat16"), Float(256, dtype="bfloat16")
        options = {"reference": opaque(rms_norm), "backend": "torch", "probes": False, **NUMPY}
        return outcome(in_bfloat16_only(torch, tamper(change)), args, **options)[-1]

    assert run(1, lambda g, _: g).status == "passed"
    assert run(1, lambda g, _: g * (g.abs() != g.abs().median())).status == "failed"
    assert "reference_backend" in (record := run(1024, lambda g, _: g)).message and record.status == "inconclusive"
    assert run(1024, lambda g, _: -g).status == "failed"


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("factor", [1, 1.02, 0.98])
def test_a_bias_is_not_rounding(torch, custom, failures, order, factor):
    def scaled(x):
        return (x.float() * factor).to(x.dtype)

    op = custom(torch.clone, lambda g, _: scaled(g)) if order else scaled
    x = torch.randn(64, 128, dtype=torch.bfloat16, requires_grad=True)
    found = failures(
        lambda x: op(x.softmax(-1)), x, reference=lambda x: x.float().softmax(-1).to(x.dtype), probes=False, order=order
    )
    assert ["throughout" in record.message for record in found] == [True] * (factor != 1)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_resolution_is_what_would_be_seen(torch, outcome, dtype):
    x = torch.randn(16, 64, dtype=getattr(torch, dtype))
    where = x.sinh().abs().flatten().argsort()[512]

    def run(error):
        factors = torch.ones(1024, dtype=torch.float64).index_fill(0, where, 1 + error).view(16, 64)
        return outcome(
            lambda x: (x.double().sinh() * factors).to(x.dtype), x, reference=torch.sinh, order=0, probes=False
        )[0]

    resolution = run(0).resolution
    assert (run(1.5 * resolution).status, run(resolution / 8).status) == ("failed", "passed")


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("factor", [1, 1.3])
def test_cancellation_in_flash_attention_is_allowed_and_no_more(torch, tamper, outcome, dtype, factor):
    special = pytest.importorskip("scipy.special")
    off = tamper(lambda g, _: g * factor)
    records = outcome(
        lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(off(q), k, v),
        [Float((1, 2, 8, 16), dtype=dtype)] * 3,
        reference=lambda q, k, v: special.softmax(q @ k.swapaxes(-1, -2) / 4, -1) @ v,
        backend="torch",
        probes=["wide_range", "large"] if factor == 1 else False,
        **NUMPY,
    )
    assert statuses(records, order=1) == {"passed" if factor == 1 else "failed"}
    assert "a trace of the reference" in records[-1].oracle


@pytest.mark.parametrize("spoil", [None, "repeat", "swap"])
def test_tied_indices_come_in_any_order_but_each_once(torch, failures, spoil):
    def argsort(x):
        order = x.shape[-1] - 1 - x.flip(-1).argsort(stable=True)
        return {None: order, "repeat": order[[1, 1, 2, 3, 4, 5]], "swap": order[[0, 1, 3, 2, 4, 5]]}[spoil]

    x = torch.tensor([1.0, 2, 1, 2, 1, 2])
    assert bool(failures(argsort, x, reference=lambda x: x.argsort(stable=True), order=0, probes=False)) == bool(spoil)


@pytest.mark.parametrize("marked", [True, False])
def test_only_an_output_that_is_marked_goes_without_a_gradient(torch, outcome, marked):
    class WithLoss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            loss = 1e-3 * x.sin().sum()
            ctx.mark_non_differentiable(loss)
            return 2 * x, loss

        @staticmethod
        def backward(ctx, g, _):
            return 2 * g

    def op(x):
        out, loss = WithLoss.apply(x) if marked else (2 * x, 1e-3 * x.sin().sum().detach())
        return out, None, loss.reshape(())

    x = torch.randn(64, 64, dtype=torch.bfloat16, requires_grad=True)
    record = outcome(op, x, reference=lambda x: (2 * x, None, 1e-3 * np.sin(x).sum()), probes=False, **NUMPY)[-1]
    assert record.status == ("passed" if marked else "failed")
    assert ("given no cotangent: out[1]" in " ".join(record.notes)) == marked


def test_a_sole_output_cannot_go_without_a_gradient(torch, failures):
    x = torch.randn(5, requires_grad=True)
    assert failures(lambda x: x.sin().detach(), x, reference=lambda x: x.detach().sin())


@pytest.mark.parametrize(
    "fault",
    [None, "training", "inference", "frozen_inputs", "same_tensor", "unused_output", "second_backward", "one_sign"],
)
def test_every_path_of_training(torch, failures, fault):
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(x, y)
            ctx.passes, ctx.same = 0, x is y
            return x * y * (2 if fault == "training" and any(ctx.needs_input_grad) else 1), x + y

        @staticmethod
        def backward(ctx, first, second):
            (x, y), ctx.passes = ctx.saved_tensors, ctx.passes + 1
            wrong = {
                "frozen_inputs": not all(ctx.needs_input_grad),
                "same_tensor": ctx.same,
                "unused_output": first is None,
                "second_backward": ctx.passes > 1,
                "one_sign": first is not None and bool((first > 0).all()),
            }
            first, second = (0 * x if g is None else g * (1 + wrong.get(fault, 0)) for g in (first, second))
            return first * y + second, first * x + second

    def op(x, y):
        return Pair.apply(x, -y if fault == "inference" and not torch.is_grad_enabled() else y)

    args = [torch.randn(3, 4, requires_grad=True) for _ in range(2)]
    found = failures(op, args, reference=lambda x, y: (x * y, x + y), probes="training")
    assert {record.probe for record in found} == (
        {"base" if fault in ("training", "inference") else fault} if fault else set()
    )


@pytest.mark.parametrize("right", [True, False])
def test_the_forward_of_a_custom_vjp(failures, right):
    jax = pytest.importorskip("jax")
    square = jax.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x if right else x, x), lambda x, g: (2 * x * g,))
    assert bool(failures(square, jax.numpy.arange(4.0), reference=lambda x: x**2, probes=False)) != right


def test_only_the_framework_declining_this_dtype_is_unsupported(torch, custom, outcome):
    def refuses(x):
        raise RuntimeError("\"mine\" not implemented for 'BFloat16'")

    def status(op, order=1, **options):
        x = torch.randn(3, 3, dtype=torch.bfloat16, requires_grad=True)
        return statuses(outcome(op, x, reference=lambda x: x * x, **{"probes": False, **options}), order=order)

    assert status(torch.linalg.eigvalsh, 0) == {"unsupported"}
    assert status(lambda x: torch.linalg.eigvalsh(x.half()), 0) == status(refuses, 0) == {"failed"}
    assert status(custom(torch.square, lambda g, x: torch.linalg.eigvalsh(g))) == {"failed"}
    assert status(lambda x: x * x if x.all() else torch.linalg.eigvalsh(x), probes="zeros") == {"passed", "failed"}


def test_an_error_in_a_users_jax_rule_is_no_refusal(outcome):
    jax = pytest.importorskip("jax")
    x = jax.numpy.arange(4.0).astype("complex64")
    square = jax.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, x), lambda x, g: (jax.lax.floor(g),))
    assert statuses(outcome(square, x, reference=lambda x: x**2, probes=False), order=1) == {"failed"}
    assert statuses(outcome(jax.lax.floor, x, reference=lambda x: x, probes=False)) == {"unsupported"}


@pytest.mark.parametrize("lost", [0, 1])
def test_partial_sums_may_round_but_lose_no_term(torch, failures, lost):
    x = (torch.randn(20_000) + 1000) * torch.tensor([1, -1]).repeat(10_000)

    def in_two_lanes(x):
        # Each lane adds terms of one sign. This one errs by three roundings of its result.
        return x[2 * lost :: 2].sum() + 3 + x[1::2].sum()

    assert bool(failures(in_two_lanes, x, reference=lambda x: x.sum(), order=0, probes=False)) == bool(lost)


def test_empty_outputs_prove_nothing(torch, outcome):
    records = outcome(lambda x: -x[x > 3], torch.rand(20, requires_grad=True), reference=lambda x: x[x > 3])
    assert statuses(records, probe="base") == {"inconclusive"}


def test_a_probe_that_the_reference_rejects_is_listed(torch, outcome):
    def reference(x):
        if not x.all():
            raise ValueError("no zeros, please")
        return 2 * x

    records = outcome(lambda x: x + x, torch.randn(20), reference=reference, order=0)
    assert [(x.status, "no zeros, please" in x.message) for x in records if x.probe == "zeros"] == [("skipped", True)]


@pytest.mark.parametrize("factor", [1, 1.001])
def test_stairs_in_a_small_output_excuse_only_their_own_height(torch, failures, factor):
    """The larger of two logits has a log-probability near 0, which moves in roundings of 1."""

    def op(x):
        out = x.log_softmax(-1)
        return out + (factor - 1) * (out - out.detach()) * (out > -1e-3)

    x = torch.stack([torch.linspace(8, 14, 200), torch.zeros(200)], 1).double().requires_grad_()
    reference = opaque(lambda x: torch.tensor(x).log_softmax(-1).numpy())
    found = failures(op, x, reference=reference, routes=["jvp"], probes=False, **NUMPY)
    assert ("jvp" in {record.route for record in found}, bool(found)) == (factor != 1,) * 2
