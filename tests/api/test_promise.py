"""Every path of training is run, and nothing that was left out is green."""

import numpy as np
import pytest

NUMPY = {"reference_backend": "numpy"}


def statuses(records, **fields):
    return {x.status for x in records if all(getattr(x, name) == value for name, value in fields.items())}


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
