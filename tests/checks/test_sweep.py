"""Every combination of a sweep is a variant of its own."""

import unittest

import numpy as np
import pytest

from optest import Float, Size


def total(x, axis):
    return x.sum(axis)


def swept(make, kernel=total, **changes):
    declared = {"attrs": {"axis": 0}, "sweep": {"x": [(3, 4), (2, 5)], "axis": [0, -1]}, "dtypes": ["float64"]}
    return make(kernel, reference=total, **{**declared, **changes})


def test_each_variant_has_its_tests_and_records_and_only_the_wrong_one_fails(run, make):
    case = swept(make, lambda x, axis: x.sum(axis) + (x.shape == (2, 5) and axis == -1))
    labels = ["[x=2x5,axis=-1]", "[x=2x5,axis=0]", "[x=3x4,axis=-1]", "[x=3x4,axis=0]"]
    assert unittest.defaultTestLoader.getTestCaseNames(case) == [
        f"test_numpy_float64_kernel_forward{x}" for x in labels
    ]
    records = run(case, probes=("base",))
    assert [(record.case.partition("[")[2], record.status == "failed") for record in records] == [
        (label[1:], label == labels[0]) for label in labels
    ]


def test_names_that_change_together_and_values_that_read_alike(run, make):
    sweep = {("x", "axis"): [(Float((3,), low=0), 0), (Float((3,), high=0), 0)]}
    cases = {record.case.partition("[")[2] for record in run(swept(make, sweep=sweep), probes=("base",))}
    assert cases == {"x=3,axis=0-0]", "x=3,axis=0-1]"}


def test_a_swept_shape_keeps_the_bounds_and_limits_of_its_spec(run, make):
    def kernel(x):
        assert x.shape[1] % 2 == 0 and (x >= 1).all()
        return np.log(x)

    inputs = {"x": Float((3, Size(4, multiple=2)), low=1)}
    assert run(make(kernel, reference=lambda x: np.log(x), inputs=inputs, sweep={"x": [(2, 6)]})).problems == []


def test_an_input_may_be_absent_in_some_variants(run, make):
    def kernel(x, bias):
        return x if bias is None else x + bias

    records = run(make(kernel, sweep={"bias": [None, Float((6,))]}), probes=("base",))
    assert {record.case.partition("[")[2] for record in records.where(status="passed")} == {"bias=None]", "bias=6]"}


@pytest.mark.parametrize(
    ("sweep", "words"),
    [
        ({"axsis": [0]}, "did you mean 'axis'"),
        ({"axis": []}, "a list of one value or more"),
        ([(3, 4)], "a list of values for each name"),
        ({"x": [(3, -4)]}, "in the variant [x=3x-4]"),
    ],
)
def test_a_wrong_sweep_is_named(run, make, sweep, words):
    assert words in run(swept(make, sweep=sweep)).result.errors[0][1]


def test_parametrize_breaks_the_case_and_points_to_sweep(run, make):
    records = run(pytest.mark.parametrize("axis", [0, 1])(swept(make, sweep={})))
    assert not records and "declare the values with sweep" in records.result.errors[0][1]
