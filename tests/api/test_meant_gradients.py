"""Gradients that are not the forward's slope on purpose, and the slips that look like them."""

import numpy as np
import pytest

import optest
from optest import CaseError, Float, OpTest

ALONE = {"probes": False}


def straight_through(x):
    return x + (x.round() - x).detach()


@pytest.mark.parametrize("slope", [1, 0, 1.001])
def test_what_a_reference_detaches_is_a_constant(torch, custom, failures, slope):
    x = torch.randn(4, 6, requires_grad=True)
    found = failures(custom(torch.round, lambda grad, x: slope * grad), x, reference=straight_through)
    assert {record.order for record in found} == (set() if slope == 1 else {1})


@pytest.mark.parametrize("slope", [1, 2])
def test_and_so_is_what_it_stops_in_jax(failures, slope):
    jax = pytest.importorskip("jax")
    rounded = jax.custom_vjp(lambda x: jax.numpy.round(x))
    rounded.defvjp(lambda x: (jax.numpy.round(x), None), lambda _, grad: (slope * grad,))
    x = jax.numpy.array([0.3, -1.2, 2.7])
    found = failures(rounded, x, reference=lambda x: x + jax.lax.stop_gradient(x.round() - x), **ALONE)
    assert bool(found) == (slope != 1)


@pytest.mark.parametrize("way", ["wholly", "through numpy"])
def test_a_reference_without_autodiff_means_no_stop(torch, failures, way):
    def reference(x):
        return (x * x.sin()).detach() if way == "wholly" else x * torch.from_numpy(np.sin(x.detach().numpy()))

    x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    assert not failures(lambda x: x * x.sin(), x, reference=reference, probes=["zeros"])
    assert failures(lambda x: reference(x) + 0 * x, x, reference=reference, **ALONE)


def test_nor_does_one_that_stops_everything_in_jax(failures):
    jax = pytest.importorskip("jax")
    reference, x = jax.jit(lambda x: jax.numpy.sin(jax.lax.stop_gradient(x))), jax.numpy.array([0.3, -1.2])
    assert not failures(lambda x: jax.numpy.sin(x), x, reference=reference, **ALONE)
    assert failures(lambda x: jax.lax.stop_gradient(jax.numpy.sin(x)), x, reference=reference, **ALONE)


@pytest.mark.parametrize("reference", [None, lambda x: x.tanh() * x.sin()])
def test_a_stray_detach_in_the_function_fails(torch, failures, reference):
    x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    assert not failures(lambda x: x.tanh() * x.sin(), x, reference=reference, **ALONE)
    assert failures(lambda x: x.tanh() * x.sin().detach(), x, reference=reference, **ALONE)


@pytest.mark.parametrize("slope", [2, 2.01])
def test_a_wrong_rule_that_both_share_fails_beside_a_stop(torch, custom, failures, slope):
    square = custom(torch.square, lambda grad, x: slope * x * grad)
    x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    rounded = custom(torch.round, lambda grad, x: grad)
    found = failures(lambda x: square(x) + rounded(x), x, reference=lambda x: square(x) + straight_through(x), **ALONE)
    assert bool(found) == (slope != 2)


def test_a_trusted_reference_defines_the_gradient(torch, failures, outcome):
    def reference(table, ids):
        return torch.nn.functional.embedding(ids, table, padding_idx=0)

    def padded(table, ids):
        return torch.where((ids == 0)[:, None], table[ids].detach(), table[ids])

    args = torch.randn(6, 4, requires_grad=True), torch.tensor([1, 2, 0, 0])
    records = optest.check(padded, args, reference=reference, trust_gradient=True)
    assert all("trusted" in record.oracle for record in records if record.order and record.probe == "base")
    assert failures(lambda table, ids: table[ids], args, reference=reference, trust_gradient=True, **ALONE)
    assert "trust_gradient" in failures(padded, args, reference=reference, **ALONE)[0].message


def test_an_op_cannot_be_trusted_for_its_own_gradient(torch):
    with pytest.raises(CaseError, match="needs one that is not the op itself"):
        optest.check(torch.sin, torch.randn(3, requires_grad=True), trust_gradient=True)


@pytest.mark.parametrize("slope", [-1, 1])
def test_a_class_can_trust_its_reference(torch, custom, run, slope):
    class TestReversal(OpTest):
        op_type = "reversal"
        python_api = {"torch": lambda x: custom(torch.clone, lambda grad, x: slope * grad)(x)}
        inputs = {"x": Float((3, 4))}
        dtypes = ("float32",)
        reference_backend, trust_gradient = "torch", True

        def reference(self, x):
            return custom(torch.clone, lambda grad, x: -grad)(x)

    assert run(TestReversal, probes=("base",)).where(order=1).statuses == {"failed" if slope == 1 else "passed"}


@pytest.mark.parametrize("name", ["cholesky", "eigvalsh"])
@pytest.mark.parametrize("change", [None, "tril", "triu"])
def test_a_symmetric_input_moves_symmetrically(torch, tamper, failures, name, change):
    op, root = getattr(torch.linalg, name), torch.randn(4, 4, dtype=torch.float64)
    tampered = tamper(lambda grad, x: getattr(grad, change)() if change else grad)
    matrix = (root @ root.T / 4 + torch.eye(4)).requires_grad_()
    assert bool(failures(lambda a: op(tampered(a)), matrix, reference=lambda a: op(a), **ALONE)) == bool(change)


@pytest.mark.parametrize("is_a_jump", [True, False])
def test_singular_vectors_have_no_gradient_only_where_they_jump(torch, failures, is_a_jump):
    def function(x):
        left, values, right = torch.linalg.svd(x)
        return left[:, :1] @ right[:1] * 2 if is_a_jump else left * (values + 1) @ right

    # The second is smooth at the identity, where PyTorch's rule divides by the difference of equal values.
    found = failures(lambda x: function(x).sin().exp(), torch.eye(2, dtype=torch.float64, requires_grad=True), **ALONE)
    assert [record.symptom for record in found] == ([] if is_a_jump else ["nonfinite"])


def nested_extremes(x):
    """A difference, whose autodiff at a tie passes through both clamps and so gives a slope of 2."""
    a, b = x.chunk(2, -1)
    return (a - b).clamp(min=0) + (a - b).clamp(max=0)


def test_maxima_that_meet_at_a_tie_get_a_note(torch, failures):
    x = torch.randn(3, 4, dtype=torch.float64)
    x[:, :2] = x[:, 2:]
    records = optest.check(nested_extremes, x.requires_grad_(), **ALONE)
    assert any("beside exact ties" in note for record in records for note in record.notes)
    assert failures(lambda x: nested_extremes(x) + x[:, :2].detach() / 100, x, **ALONE)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("is_flat", [True, False])
def test_a_guard_on_a_computed_value_is_no_close_call(torch, failures, dtype, is_flat):
    def sine(a, b):
        return torch.where(a - b == 0, (a - b) * (not is_flat), (a - b).sin())

    a, b = (torch.tensor(x, dtype=getattr(torch, dtype), requires_grad=True) for x in ([1, 0.3, 2], [1, 0.5, -1]))
    assert bool(failures(sine, (a, b), **ALONE)) == is_flat


def test_one_op_of_the_framework_is_no_composition_however_it_is_built(torch, failures):
    """Where a quantile falls on an element, PyTorch's gradient by q is 0 between two slopes of 2."""
    x = torch.arange(3, dtype=torch.float64)
    for q, is_wrong in ((0.5, True), (0.4, False)):
        q = torch.tensor([q], dtype=torch.float64, requires_grad=True)
        assert bool(failures(lambda x, q: torch.quantile(x, q), (x.requires_grad_(), q), **ALONE)) == is_wrong


@pytest.mark.parametrize("is_shared", [True, False])
def test_the_tied_gradients_of_one_op_must_add_up(torch, custom, failures, is_shared):
    def backward(grad, x):
        mask = x == x.amax(-1, keepdim=True)
        return grad[..., None] * mask / (mask.sum(-1, keepdim=True) if is_shared else 1)

    largest = custom(lambda x: x.amax(-1), backward)
    x = torch.tensor([[1.0, 3, 3], [2, 0, 1]], dtype=torch.float64, requires_grad=True)
    assert bool(failures(lambda x: largest(x).clamp(min=0).clamp(max=9), x, **ALONE)) != is_shared


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_composition_is_not_trusted_if_a_step_is_hidden_from_autograd(torch, outcome, is_seen):
    def scaled(x):
        variance = (x * x).mean(-1, keepdim=True).clone()
        with torch.set_grad_enabled(is_seen):
            variance.clamp_(min=1e-4)
        return (x / variance.sqrt()).tanh().sin() * 3 + 1

    records = outcome(scaled, torch.randn(3, 8, dtype=torch.float64, requires_grad=True), probes=["small", "large"])
    assert {record.probe for record in records if record.status == "failed"} == (set() if is_seen else {"small"})


def test_a_derivative_that_pytorch_holds_as_zeros_without_memory_is_judged(torch):
    x = torch.randn(5, 5, dtype=torch.float64, requires_grad=True)
    records = optest.check(lambda x: torch.nn.functional.normalize(x, p=1.0), x, order=2, probes=False)
    assert [record.status for record in records if record.order == 2] == ["passed"]
