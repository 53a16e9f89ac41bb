import numpy as np
import pytest
from kernels import square

import optest

X = np.linspace(-2, 2, 12).reshape(3, 4)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_arrays(dtype):
    records = optest.check(square(), X.astype(dtype), reference=lambda x: x * x, name="square", seed=3)
    assert {(record.dtype, record.order, record.status) for record in records if record.probe == "base"} == {
        (dtype, 0, "passed"),
        (dtype, 1, "passed"),
    }


def test_specs_and_keywords():
    optest.check(
        lambda x, scale: scale * optest.prim.sin(x),
        (optest.Float((3, 4)),),
        {"scale": 0.5},
        reference=lambda x, scale: scale * np.sin(x),
        reference_backend="numpy",
        backend="numpy",
        order=2,
        probes=["zeros"],
        name="sine",
    )


def test_in_place():
    def double_(x):
        x *= 2
        return x

    optest.check(double_, X, reference=lambda x: np.multiply(x, 2, out=x), order=0, mutates=["x"], probes=False)
    assert X[0, 0] == -2


def test_a_tolerance():
    rough = optest.Tolerance(rtol=1e-3, reason="the factor has four decimals")
    optest.check(square(factor=1.0001), X, reference=lambda x: x * x, order=0, tolerance=rough, name="loose_square")


def test_a_wrong_gradient_is_caught():
    with pytest.raises(optest.CheckError) as caught:
        optest.check(square(slope=lambda x: 3), X, reference=lambda x: x * x, probes=False, name="planted")
    assert [(each.symptom, each.worst["name"]) for each in caught.value.records if each.status == "failed"] == [
        ("value", "x")
    ]


def test_a_wrong_call_is_refused():
    with pytest.raises(optest.CaseError):
        optest.check(square(), X, order=-1)
