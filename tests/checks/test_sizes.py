"""Probes, unknown sizes and shrinking stay inside what `Size` and `Index` declare."""

import numpy as np
import pytest

from optest import Float, Index, Size, Tolerance


def watched(seen, function=lambda x: 2 * x):
    def kernel(x):
        seen.add(x.shape)
        return function(x)

    return kernel


def double(x):
    return 2 * x


def test_only_supported_sizes_are_tried_and_an_empty_batch_still_is(run, make):
    seen = set()
    inputs = {"x": Float((16, Size(16, min=8, multiple=4), Size(3, fixed=True)))}
    case = make(watched(seen), reference=double, inputs=inputs, dynamic_shapes=[{"x": (None, None, 3)}])
    assert run(case).problems == []
    assert all(hidden >= 8 and hidden % 4 == 0 and last == 3 for _, hidden, last in seen)
    assert {(0, 16, 3), (16, 8, 3)} <= seen and any(hidden > 256 for _, hidden, _ in seen)


def test_a_fault_at_the_least_supported_size_is_seen(run, make):
    case = make(lambda x: x * (2 + (x.shape[1] == 8)), reference=double, inputs={"x": Float((3, Size(16, min=8)))})
    assert {record.probe for record in run(case).failed} == {"size_1"}


@pytest.mark.parametrize("skipped", [{}, {"size_0": "it needs a row"}])
def test_shrinking_stops_at_the_limits(run, make, skipped):
    inputs = {"x": Float((40, Size(48, min=5, multiple=3)))}
    case = make(lambda x: 3 * x, reference=double, inputs=inputs, skip_probes=skipped, dtypes=["float64"])
    (record,) = run(case, shrink=True, probes=("base",)).failed
    smallest = eval(record.message.split("Smallest failing input: x = ")[1].splitlines()[0])
    assert np.shape(smallest) == (1, 6)


@pytest.mark.parametrize(
    ("supports", "advice"),
    [
        (lambda x: x.shape[1] > 0, "(4, Size(24, min=1))"),
        (lambda x: x.shape[1] % 8 == 0 or x.shape[1] < 8, "(4, Size(24, multiple=8))"),
        (lambda x: x.shape[1] <= 24, "(4, Size(24, fixed=True))"),
        (lambda x: x.flags.c_contiguous or x.reshape(7), 'skip_probes = {"layouts"'),
    ],
)
def test_an_error_on_a_size_or_layout_shows_the_declaration_that_rules_it_out(run, make, supports, advice):
    def kernel(x):
        assert supports(x)
        return 2 * x

    failed = run(make(kernel, reference=double, inputs={"x": Float((4, 24))}, dtypes=["float64"])).failed
    assert advice in failed[0].message and "assert supports(x)" in failed[0].message


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inputs": {"x": Float((Size(6, multiple=4),))}}, "rules out its own size"),
        ({"inputs": {"x": Float((Size(6, multiple=0),))}}, "multiple one from 1"),
        ({"inputs": {"x": Float((Size(6, fixed=True),))}, "dynamic_shapes": [{"x": (None,)}]}, "cannot be unknown"),
        ({"tolerance": Tolerance(rtol=1, reason="r", probe="larg")}, "did you mean 'large'"),
    ],
)
def test_a_wrong_declaration_is_named(run, make, changes, words):
    assert words in run(make(double, **changes)).result.errors[0][1]


def picked(x, index):
    return np.where((index >= 0) & (index < len(x)), x[index % max(len(x), 1)], 0)


@pytest.mark.parametrize(
    ("options", "wrong"),
    [
        ({"ignore": -100}, lambda x, index: x[index % len(x)]),
        ({"outside": True}, lambda x, index: np.where(index <= len(x), x[index % len(x)], 0)),
    ],
)
def test_ignored_and_outside_indices_reach_the_op_and_survive_shrinking(run, make, options, wrong):
    declared = {"inputs": {"x": Float((Size(7, min=1),)), "index": Index((5,), **options)}, "reference": picked}
    assert run(make(picked, **declared)).problems == []
    assert "Smallest failing input: x = [1.0]" in run(make(wrong, **declared), shrink=True).failed[0].message


def test_an_override_for_some_probes_holds_for_those_alone(run, make):
    override = Tolerance(rtol=1e-2, reason="a fast path for large values", probe=["large", "offset", "wide_range"])
    declared = {"reference": double, "tolerance": override}
    records = run(make(lambda x: 2 * x * np.where(abs(x) > 10, 1.001, 1).astype(x.dtype), **declared))
    assert records.problems == [] and {record.probe for record in records if record.overrides} == set(override.probe)
    failed = {record.probe for record in run(make(lambda x: 2.002 * x, **declared)).failed}
    assert "base" in failed and not failed & set(override.probe)
