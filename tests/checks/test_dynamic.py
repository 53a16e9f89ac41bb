"""One program with unknown sizes must be right at several."""

import numpy as np
import pytest

from optest import Float, prim


def mean_case(make, rule, **attributes):
    def gradient(x, out_grad):
        return {"x": x * 0 + out_grad / len(x)}

    return make(lambda x: x.mean(0), gradient, composite=rule, dynamic_shapes=[{"x": (None, 6)}], **attributes)


@pytest.mark.parametrize(
    ("count", "symptom"),
    [(lambda x: prim.sum(x * 0 + 1, 0), ""), (lambda x: 4, "value"), (lambda x: int(x.shape[0]), "fallback")],
)
def test_a_rule_must_not_fix_an_unknown_size(run, make, count, symptom):
    records = run(mean_case(make, lambda x, out_grad: {"x": x * 0 + out_grad / count(x)}), probes=("base",))
    composite = records.where(route="composite", order=1)
    assert composite.where(dynamic=False).statuses == {"passed"}
    assert {record.symptom for record in composite.where(dynamic=True)} == {symptom}
    if not symptom:
        assert all("(4, 6), (5, 6), (8, 6)" in record.proof for record in composite.where(dynamic=True))


def test_the_kernel_stands_in_where_nothing_is_decomposed(run, make):
    records = run(mean_case(make, lambda x, out_grad: {"x": x * 0}), probes=("base",)).where(order=0, dynamic=True)
    assert records.where(route="composite").statuses == {"unsupported"}
    assert records.where(route="kernel").statuses == {"passed"}


def test_one_size_proves_nothing(run, make):
    case = make(lambda x, y: x + y, inputs={"x": Float(5), "y": Float(5)}, dynamic_shapes=[{"x": (None,)}])
    assert run(case, probes=("base",)).where(dynamic=True).statuses == {"inconclusive"}


def test_names_untie_sizes_that_are_equal_by_chance(run, make):
    def case(shape):
        seen = set()

        def kernel(x):
            seen.add(x.shape[0] == x.shape[1])
            return x * 2

        assert not run(make(kernel, inputs={"x": Float((4, 4))}, dynamic_shapes=[{"x": shape}])).problems
        return seen

    assert case((None, None)) == {True}
    assert case(("rows", "columns")) == {True, False}


def test_given_nan_does_not_pin_a_size(run, make):
    case = make(lambda x: x * 2, inputs={"x": np.array([1.0, np.nan, 3.0])}, dynamic_shapes=[{"x": (None,)}])
    assert run(case, probes=("base",)).statuses == {"passed"}


def test_a_probe_that_is_named_alone_reports_a_fallback_once(run, make):
    case = make(
        lambda x: x * 2,
        python_api={"numpy": lambda x: x * int(x.shape[0]) / 2},
        dynamic_shapes=[{"x": (None, 6)}],
        grad_order=1,
    )
    records = run(case, probes=("zeros", "ties")).where(dynamic=True, order=1, dtype="float64")
    assert [(record.probe, record.symptom) for record in records] == [("base", "fallback")]
