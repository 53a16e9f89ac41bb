"""A class may have its reference in a framework, or none, and may test a module or an op that works in place."""

from contextlib import nullcontext

import numpy as np
import pytest

from optest import CheckError, Float, OpTest, check

torch = pytest.importorskip("torch")


def scaled_gradient(x, factor):
    return x * factor + (x * (1 - factor)).detach()


def case(**attributes):
    declared = {"op_type": "planted", "inputs": {"x": Float((4, 8))}, "skip_probes": {"shapes": "one size will do"}}
    return type("TestPlanted", (OpTest,), {"__module__": __name__, **declared, **attributes})


@pytest.mark.parametrize("factor", [1, 1.001])
def test_a_reference_in_pytorch_that_upcasts(run, factor):
    def reference(self, x):
        wide = x.float()
        return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    def op(x):
        return torch.nn.functional.rms_norm(scaled_gradient(x, factor), x.shape[-1:], None, 1e-6)

    records = run(case(python_api={"torch": op}, reference=reference, reference_backend="torch")).where(probe="base")
    assert records.where(order=0).statuses == {"passed"}
    assert [record.status for record in records.where(order=1)] == ["passed" if factor == 1 else "failed"] * 2


@pytest.mark.parametrize("factor", [1, 1.001])
def test_no_reference(run, factor):
    records = run(case(python_api={"torch": lambda x: scaled_gradient(x, factor).tanh()}, reference=None))
    assert records.where(order=0, dtype="float64", probe="base").statuses == {"skipped"}
    assert records.where(order=0, dtype="float32", probe="base").statuses == {"passed"}
    assert records.where(order=1, probe="base").statuses == {"passed" if factor == 1 else "failed"}


def test_a_reference_that_is_left_out_is_a_mistake(run):
    ((_, error),) = run(case(python_api={"torch": lambda x: x.tanh()})).result.errors
    assert "CaseError" in error and "reference" in error


@pytest.mark.parametrize("factor", [1, 2])
def test_a_module(run, factor):
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.full((8,), 1.5))

        def forward(self, x):
            return x * scaled_gradient(self.weight, factor)

    records = run(case(python_api={"torch": Scale()}, reference=lambda self, x: 1.5 * x, dtypes=("float32",)))
    assert {record.worst["name"] for record in records.failed} == (set() if factor == 1 else {"weight"})
    assert records.where(order=0, probe="base").statuses == {"passed"}


@pytest.mark.parametrize("step", [1, 2])
def test_an_op_that_writes_to_its_input(run, step):
    def op(x, total):
        total.add_(step * x)
        return -x

    def reference(self, x, total):
        np.add(total, x, out=total)
        return -x

    inputs = {"x": Float((4, 8)), "total": Float((4, 8))}
    records = run(case(python_api={"torch": op}, reference=reference, inputs=inputs, mutates=("total",), grad_order=0))
    assert records.where(probe="base").statuses == {"passed" if step == 1 else "failed"}


def test_a_test_method_does_not_hide_that_the_op_has_no_name(run):
    class TestNameless(OpTest):
        python_api = {"torch": lambda x: -x.tanh()}
        inputs = {"x": Float((4,))}

        def reference(self, x):
            return np.tanh(x)

        def test_something_else(self):
            assert self.inputs

    ((_, error),) = run(TestNameless).result.errors
    assert "CaseError" in error and "op_type" in error


@pytest.mark.parametrize("factor", [1, 1.001])
def test_a_reference_whose_kernel_conjugates_inside(factor):
    def residuals(a, b):
        return torch.linalg.lstsq(a, b, driver="gels").residuals

    args = torch.randn(2, 4, 1, dtype=torch.complex128, generator=torch.Generator().manual_seed(0)).unbind()
    with nullcontext() if factor == 1 else pytest.raises(CheckError):
        check(lambda a, b: factor * residuals(a, b), args, reference=residuals, order=0, probes=False)
