"""`composite_grad_api`: planted mistakes in a rule beside correct twins, on the three frameworks."""

import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

from optest import Float, OpTest
from optest.api import declaration
from optest.errors import CaseError


@pytest.fixture
def judge(run):
    return lambda cls, **options: run(cls, probes=("base", "zero_row"), **options).where(route="composite")


@pytest.fixture(params=["paddle", "torch", "jax"])
def ops(request):
    name = request.param
    pytest.importorskip(name)
    xp = import_module({"jax": "jax.numpy"}.get(name, name))
    width = (lambda x: xp.shape(x)[1].astype(x.dtype)) if name == "paddle" else (lambda x: x.shape[1])
    return SimpleNamespace(name=name, xp=xp, width=width)


def case(backend, kernel, rule, reference, **attributes):
    declared = {
        "op_type": "mine",
        "python_api": {backend: kernel},
        "composite_grad_api": {backend: rule},
        "inputs": {"x": Float((4, 8))},
        "dtypes": ("float64",),
        "reference": staticmethod(reference),
    }
    return type("TestRule", (OpTest,), {"__module__": __name__, **declared, **attributes})


def mean(ops, rule):
    shapes = [{"x": (None, None)}]
    return case(ops.name, lambda x: x.mean(1), rule, lambda x: x.mean(1), dynamic_shapes=shapes)


def norm(ops, rule, **attributes):
    def kernel(x):
        return ops.xp.sqrt((x * x).sum(1))

    return case(ops.name, kernel, rule, lambda x: np.linalg.norm(x, axis=1), **attributes)


def test_a_rule_is_right_at_any_size_and_its_proof_lists_its_ops(judge, ops):
    records = judge(mean(ops, lambda x, out_grad: {"x": out_grad[:, None] / ops.width(x) + 0 * x}))
    assert records.problems == []
    for dynamic in (False, True):
        (record,) = records.where(order=1, dynamic=dynamic, probe="base")
        assert (record.status, record.variant) == ("passed", "gradient-rule")
        assert "came down to" in record.proof and "div" in record.proof


def test_a_size_that_is_baked_in_is_named(judge, ops):
    records = judge(mean(ops, lambda x, out_grad: {"x": out_grad[:, None] / 8 + 0 * x}))
    assert records.where(order=1, dynamic=False, probe="base").statuses == {"passed"}
    (failed,) = records.where(probe="base").failed
    assert failed.dynamic and "baked in" in failed.message


def test_a_size_that_is_read_as_a_number_is_named(judge, ops):
    records = judge(mean(ops, lambda x, out_grad: {"x": out_grad[:, None] / float(x.shape[1]) + 0 * x}))
    words = {"paddle": "gives -1 for an unknown size", "torch": "in composite_grad_api", "jax": "not with unknown ones"}
    (failed,) = records.where(probe="base").failed
    assert failed.dynamic and words[ops.name] in failed.message


@pytest.mark.parametrize("guarded", [True, False])
def test_a_rule_meets_the_probes(judge, ops, guarded):
    def rule(x, out, out_grad):
        return {"x": x * (out_grad / (ops.xp.where(out == 0, ops.xp.ones_like(out), out) if guarded else out))[:, None]}

    records = judge(norm(ops, rule))
    assert [(each.probe, each.symptom) for each in records.failed] == [("zero_row", "nonfinite")] * (not guarded)


@pytest.mark.parametrize("cut", [False, True])
def test_a_higher_order_goes_through_out(judge, ops, cut):
    def rule(out, out_grad):
        if cut:
            out = import_module("jax").lax.stop_gradient(out) if ops.name == "jax" else out.detach()
        return {"x": out_grad * out}

    declared = {"grad_order": 3 - cut, "dynamic_shapes": [{"x": (None, 8)}]}
    cls = case(ops.name, lambda x: ops.xp.exp(x), rule, lambda x: np.exp(x), **declared)
    records = judge(cls).where(probe="base")
    assert records.where(order=1).statuses == {"passed"}
    assert records.where(order=2).statuses == {"failed" if cut else "passed"}
    assert cut or records.where(order=3, dynamic=False).statuses == {"passed"}


def test_the_proof_says_which_ops_are_no_primitives(judge, ops):
    module = {"paddle": "paddle.nn.functional", "torch": "torch.nn.functional", "jax": "jax.nn"}[ops.name]
    relu = import_module(module).relu
    rules = (lambda x, out_grad: {"x": out_grad * (relu(x) - relu(-x))}, lambda x, out_grad: {"x": out_grad * x})
    cases = (case(ops.name, lambda x: x * x / 2, rule, lambda x: x * x / 2) for rule in rules)
    mixed, plain = (judge(each).where(order=1, probe="base", status="passed")[0].proof for each in cases)
    assert "relu" in mixed.partition("Not primitives:")[2] and "All are primitives" in plain


@pytest.mark.parametrize("swapped", [False, True])
def test_lists_attrs_and_several_outputs_reach_a_rule(judge, ops, swapped):
    def both(xs, scale):
        return scale * xs[0] * xs[1], xs[0] + 1

    def rule(xs, scale, out_grad, wanted):
        assert wanted == {"xs"}
        first, second = out_grad[::-1] if swapped else out_grad
        return {"xs": [scale * first * xs[1] + second, scale * first * xs[0]]}

    cls = case(ops.name, both, rule, both, inputs={"xs": [Float((3,)), Float((3,))]}, attrs={"scale": 2.0})
    assert judge(cls).where(order=1, probe="base").statuses == {"failed" if swapped else "passed"}


def test_a_pylayer_needs_no_backward_and_its_rule_gets_unknown_sizes(judge):
    paddle = pytest.importorskip("paddle")

    class Exp(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return paddle.exp(x)

    declared = {"grad_order": 2, "dynamic_shapes": [{"x": (None, None)}]}
    rule = lambda out, out_grad: {"x": out * out_grad}  # noqa: E731
    records = judge(case("paddle", lambda x: Exp.apply(x), rule, lambda x: np.exp(x), **declared))
    assert records.problems == [] and records.where(order=2, dynamic=True).statuses == {"passed"}


def test_a_rule_that_calls_the_gradient_kernel_is_no_decomposition(judge, torch):
    def rule(x, out_grad):
        return {"x": torch.ops.aten.silu_backward(out_grad, x)}

    cls = case("torch", lambda x: torch.nn.functional.silu(x), rule, lambda x: x / (1 + np.exp(-x)), op_type="silu")
    assert [record.symptom for record in judge(cls).failed] == ["fallback"]


def test_a_rule_runs_beside_a_composite_forward_and_a_wrong_result_says_what_to_return(judge, torch):
    forward = {"composite_api": {"torch": lambda x: x * x}}
    cls = case("torch", lambda x: torch.square(x), lambda x, out_grad: 2 * x * out_grad, lambda x: x * x, **forward)
    found = {record.variant: record for record in judge(cls).where(order=1, probe="base")}
    assert found[""].status == "passed" and "must return a dict such as {'x': ...}" in found["gradient-rule"].message


def test_the_script_of_a_wrong_rule_shows_the_fault(judge, torch, tmp_path):
    cls = case("torch", lambda x: x * x, lambda x, out_grad: {"x": x * out_grad}, lambda x: x * x)
    (tmp_path / "script.py").write_text(judge(cls, shrink=True).failed[0].script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "The fault shows." in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("backend", "rule", "attributes", "words"),
    [
        ("torch", lambda x, out_gard: {}, {}, "did you mean 'out_grad'"),
        ("numpy", lambda x: {}, {}, "@op.grad.composite"),
        ("torch", lambda x: {}, {"grad_order": 0}, "would never run"),
        ("torch", lambda x: {}, {"python_api": {"jax": lambda x: x}}, "but python_api does not"),
    ],
)
def test_a_wrong_declaration_is_named(backend, rule, attributes, words):
    with pytest.raises(CaseError, match=words):
        declaration.read(case(backend, lambda x: x, rule, lambda x: x, **attributes), "rule")


def test_a_class_in_paddles_style_is_pointed_to_the_option():
    class TestAbs(OpTest):
        op_type = "abs"

        def setUp(self):
            self.inputs, self.outputs = {"X": np.ones(3)}, {"Out": np.ones(3)}

    with pytest.raises(CaseError, match="--paddle-compat"):
        declaration.read(TestAbs, "abs")
