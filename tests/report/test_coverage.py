import random
from fractions import Fraction

import pytest

from optest import dtypes
from optest.report.coverage import Cell, measure, percent, reaches, tally
from optest.report.gaps import untested
from optest.report.tables import ordered_dtypes, tables
from optest.results.file import Broken, PlainTest
from optest.results.records import STATUSES

CELL = Cell("dot", "numpy", "float64", "kernel", 1, False)


def cell_of(run):
    return tally(measure(run).verdicts, lambda check: check.op)["dot"]


@pytest.mark.parametrize("status", STATUSES)
def test_only_passed_is_covered(record, run_of, status):
    coverage = measure(run_of([record(status)]))
    assert (coverage.counts(), coverage.cells()) == ({status: 1}, {CELL: status == "passed"})
    assert coverage.total.declared == coverage.total.overall == (status == "passed")


@pytest.mark.parametrize("status", ["failed", "crashed", "known", "not_run"])
def test_one_bad_probe_decides_the_check(record, run_of, status):
    probes = [record(probe=f"edge{number}") for number in range(20)]
    coverage = measure(run_of([record(), *probes, record(status, probe="ties")]))
    assert coverage.counts() == {status: 1}


@pytest.mark.parametrize(
    ("status", "place", "marked"),
    [
        ("inconclusive", {"probe": "ties"}, False),
        ("skipped", {"probe": "errors"}, False),
        ("unsupported", {"probe": "errors"}, True),
        ("inconclusive", {"variant": "static"}, True),
        ("unsupported", {"order": 2}, True),
        ("unsupported", {"order": 0}, False),
        ("unsupported", {"order": 0, "case": "cases.TestOther"}, True),
        ("unsupported", {"order": 0, "route": "kernel"}, True),
        ("skipped", {"order": 0}, True),
    ],
)
def test_a_pass_is_marked_only_for_what_was_declared(record, run_of, status, place, marked):
    run = run_of([record(route="composite"), record(status, **{"route": "composite"} | place)])
    assert cell_of(run).mark == ("passed_in_part" if marked else "passed")


@pytest.mark.parametrize("status", ["inconclusive", "unsupported"])
def test_edge_probes_alone_do_not_cover_a_check(record, run_of, status):
    assert cell_of(run_of([record(status), record(probe="empty")])).state == status


@pytest.mark.parametrize("status", [status for status in STATUSES if status != "passed"])
def test_a_passed_case_hides_no_other(record, run_of, status):
    run = run_of([record(), record(status, case="cases.TestOther")])
    assert measure(run).cells() == {CELL: status == "unsupported"}
    assert cell_of(run).mark == ("passed_in_part" if status in ("unsupported", "skipped") else status)


def test_a_check_without_records_is_deselected_or_not_run(record, run_of):
    run = run_of([record()], deselected=[record(case="cases.TestOther")])
    assert measure(run).cells() == {CELL: False}
    run.records.clear()
    assert measure(run).counts() == {"not_run": 1, "deselected": 1}


def test_gaps_lower_only_the_overall_figure(record, run_of):
    records = [record(), record(order=0), record(dtype="float32"), record("failed", dtype="float16")]
    coverage = measure(run_of(records, decomposable={"numpy": ["dot", "exp", "log", "sin"]}))
    assert coverage.gaps == {"numpy": ("exp", "log", "sin")}
    assert (coverage.total.declared, coverage.total.overall) == (Fraction(3, 4), Fraction(3, 16))


def test_an_op_tested_on_another_backend_is_still_a_gap(record, run_of):
    run = run_of(
        [record(), record(op="exp", backend="torch"), record("skipped", backend="jax")],
        decomposable={"numpy": ["exp"], "torch": ["exp"]},
    )
    assert measure(run).gaps == {"numpy": ("exp",), "torch": ()}


def test_what_declares_no_checks_still_counts(record, run_of):
    tests = {"a": PlainTest("a", "deselected"), "b": PlainTest("b", "passed")}
    run = run_of([record()], broken=[Broken("TestBad", "no reference")], tests=tests)
    assert measure(run).total.declared == Fraction(1, 3)


def test_no_selection_raises_either_figure(record, run_of):
    rng = random.Random(0)
    decomposable = {"numpy": ["a"], "torch": [f"gap{number}" for number in range(300)]}
    for _ in range(100):
        records = [
            record(rng.choice(["passed", "passed", *STATUSES]), op=op, backend=backend, order=order)
            for op in "abc"
            for backend in decomposable
            for order in range(3)
        ]
        whole = measure(run_of(records, decomposable=decomposable)).total
        field = rng.choice(["op", "backend", "order", "status"])
        kept = [item for item in records if getattr(item, field) == getattr(rng.choice(records[:9]), field)]
        # A backend with no selected check is never loaded, so its gaps go unseen.
        loaded = {item.backend: decomposable[item.backend] for item in kept}
        part = measure(run_of(kept, deselected=records, decomposable=loaded)).total
        assert part.declared <= whole.declared
        assert part.overall <= whole.overall <= whole.declared


def test_deselecting_the_backend_with_the_gaps_gains_nothing(record, run_of):
    records = [record(), record(backend="torch")]
    whole = measure(run_of(records, decomposable={"torch": [f"gap{number}" for number in range(99)]}))
    assert measure(run_of(records[:1], deselected=records)).total.overall < whole.total.overall


def test_gap_names_are_matched_across_spellings():
    rules = ["aten::_log_softmax.default", "aten.mul.Tensor", "pow_double_grad", "pd_op.relu_", "LayerNorm", "max"]
    assert untested(rules, ["log_softmax", "multiply", "pow", "relu", "layer_norm", "maximum"]) == ("max",)
    entries = ["nn.functional.gelu", "linalg.cross", "linalg.vector_norm", "std.unbiased", "masked.softmax"]
    assert untested(["gelu", "linalg_cross", "vector_norm", "std", "softmax"], entries) == ("softmax",)
    assert untested(["silu", "silu_grad", "aten::silu_backward", "silu_"], []) == ("silu",)


def test_every_check_is_in_one_table(record, run_of):
    records = [
        record(route=route, order=order, dynamic=dynamic)
        for route in ("compiled", "composite", "kernel")
        for order in range(4)
        for dynamic in (False, True)
    ]
    found = [(table.title, table.rows["dot"]["float64"].checks) for table in tables(measure(run_of(records)))["numpy"]]
    assert found == [("kernel", 2), ("composite", 2), ("dynamic", 8), ("higher order", 4), ("compiled", 8)]


def test_dtypes_come_in_their_usual_order():
    usual = [*dtypes.ALL, "posit"]
    assert ordered_dtypes(sorted(usual)) == usual


@pytest.mark.parametrize(
    ("share", "text"),
    [
        ("0", "0%"),
        ("1", "100%"),
        ("999999/1000000", "99.9%"),
        ("2/3", "66.6%"),
        ("1/30000", "0.003%"),
        ("1/2", "50.0%"),
    ],
)
def test_percentages_are_rounded_down(share, text):
    assert percent(Fraction(share)) == text


def test_limits_are_compared_exactly():
    assert reaches(Fraction(29, 100), 29)
    assert reaches(Fraction(1, 1000), 0.1)
    assert not reaches(Fraction(10**18 - 1, 10**18), 100)
