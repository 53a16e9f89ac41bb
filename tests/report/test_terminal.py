import io
import sys
from pathlib import Path

import pytest

from optest import dtypes, report
from optest.cli.progress import Progress
from optest.report import console
from optest.report.digest import summarise
from optest.report.gates import Gates, judge
from optest.report.screen import Screen
from optest.results.file import Broken, PlainTest

TABLES = ({}, {"route": "composite"}, {"dynamic": True}, {"order": 2})
FURTHER = ({"route": "jvp"}, {"route": "vmap"}, {"route": "compiled"})
BACKENDS = ("numpy", "paddle", "torch", "jax")


def printed(run, width=120, **gates):
    return console.conclusion(summarise(run, judge(run, Gates(**gates))), Screen(width, "utf-8"), Path("out"))


def test_a_small_run_says_what_was_selected_and_what_was_not_judged(record, run_of):
    records = [
        record(),
        record(dtype="float32", order=0),
        record("unsupported", dtype="float32", message="RuntimeError: no backward for Float"),
        record(route="vmap"),
        record("known", op="1.10"),
        record(case="cases.TestSweep[n=8]", backend="jax"),
        record("inconclusive", case="cases.TestSweep[n=8]", backend="jax", probe="ties", message="too coarse"),
        record("skipped", backend="torch", message="torch is not installed"),
    ]
    run = run_of(records, deselected=[record(op="left_out")], decomposable={"numpy": ["exp", "sin"]})
    assert printed(run, 160).splitlines() == [
        "op        backend  float64  float32  checked",
        "1.10      numpy    known    .        kernel",
        "dot       numpy    ok       ok*      kernel",
        "dot       numpy    ok       .        vmap",
        "dot[n=8]  jax      ok       .        kernel",
        "'ok*' passed in part: something that was declared was not judged; "
        "'known': it fails as a recorded fault says it will; '.' no check",
        "Not judged, skipped: 1 check of dot on torch (float64 kernel gradient): torch is not installed",
        "Not judged, unsupported: 1 check of dot on numpy (float32 kernel gradient): "
        "RuntimeError: no backward for Float",
        "Not judged, inconclusive: probe ties in 1 check of dot[n=8] on jax (float64 kernel gradient): too coarse",
        "OK. 7 checks: 1 known, 4 passed, 2 not judged (1 skipped, 1 unsupported). 1 more was deselected.",
        f"The report is {Path('out/index.html')}",
    ]


@pytest.mark.parametrize("width", [80, 120])
def test_a_green_run_of_a_few_ops_is_short_on_any_number_of_backends_and_routes(record, run_of, width):
    records = [
        record(
            "unsupported" if (number + step) % 5 == 0 else "passed",
            op=f"op_{op}",
            backend=backend,
            dtype=dtype,
            message=f"error {step}",
            **table,
        )
        for op in range(5)
        for number, backend in enumerate(BACKENDS)
        for dtype in dtypes.FLOATING[: 2 + number]
        for step, table in enumerate(TABLES + FURTHER)
    ]
    text = printed(run_of(records), width)
    # Two more may be the progress.
    assert len(text.splitlines()) <= 13
    assert max(map(len, text.splitlines())) <= width
    assert all(f"\nop_{op} " in text for op in range(5))
    assert ": error" in " ".join(text.split())


@pytest.mark.parametrize(
    ("header", "gates", "figures"),
    [
        ({}, {}, 0),
        ({}, {"fail_under": 1, "ignore_gaps": True}, 1),
        ({}, {"fail_under": 1}, 2),
        ({}, {"show_gaps": True}, 2),
        ({"suites": ("catalog",)}, {}, 2),
    ],
)
def test_gaps_are_shown_for_a_suite_a_gate_or_on_request(record, run_of, header, gates, figures):
    text = printed(run_of([record()], decomposable={"numpy": ["exp"]}, **header), **gates)
    assert text.count("Coverage") == figures
    assert ("including gaps: 50.0% (1 decomposable op" in text) == (figures == 2)


def test_one_reason_is_given_once_for_all_its_ops_and_orders(record, run_of):
    records = [
        record("unsupported", op=op, order=order, message=f"{op} has no rule at order {order}")
        for op in ("dot", "pow")
        for order in (0, 1)
    ]
    line = "4 checks of dot, pow on numpy (float64 kernel forward/gradient): the op has no rule\n"
    assert line in printed(run_of(records))


def test_a_red_run_ends_with_its_failures(record, run_of):
    failed = record("failed", message="off by one", notes=["PyTorch's own tests expect this"], script="print()")
    tests = {"t": PlainTest("t", "failed")}
    table, failure, ending = printed(run_of([record(op="abs"), failed], tests=tests)).split("\n\n")
    assert [line.split()[0] for line in table.splitlines()] == ["op", "dot", "abs"]
    assert failure.startswith("FAILED cases.Test_dot: dot on numpy, float64 kernel gradient\n")
    assert all(part in failure for part in ("off by one", "own tests expect this", "numpy_dot_float64_kernel_1_base"))
    assert ending.splitlines()[0] == "FAILED. 2 checks: 1 failed, 1 passed."


def test_progress_leaves_nothing_on_a_terminal_and_one_line_in_a_log(monkeypatch):
    terminal, log, now = io.StringIO(), io.StringIO(), [0.0]
    terminal.isatty = lambda: True
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    for stream in (terminal, log):
        progress = Progress(stream)
        for finished in range(5):
            now[0] += 1
            progress.update(finished, 0, 4)
        progress.close()
    assert log.getvalue() == "[100%] 4 of 4 tests in 5 s\n"
    assert terminal.getvalue().endswith(f"4 of 4 tests in 5 s\r{' ' * 26}\r")


@pytest.mark.parametrize("width", [60, 80, 120])
def test_tables_are_wrapped_to_the_width(record, run_of, width):
    records = [record(op="put_along_axis", dtype=dtype, **table) for dtype in dtypes.ALL for table in TABLES]
    text = report.terminal(run_of(records), width)
    assert max(map(len, text.splitlines())) <= width
    assert text.split().count("ok") == len(dtypes.ALL)


def test_a_large_run_shows_totals_and_names_what_failed(record, run_of):
    records = [
        record("failed" if number < 20 else "passed", op=f"op{number:03}", backend=backend, dtype=dtype, **table)
        for number in range(50)
        for backend in BACKENDS
        for dtype in dtypes.REAL[:4]
        for table in TABLES
    ]
    text = printed(run_of(records))
    assert text.count("30/50") == 4 * 4 * 4
    assert text.count("FAILED cases") == 10
    assert "... and 70 more failures in the report: op002, op003" in text


def test_users_text_cannot_act_on_the_terminal(hostile_run):
    text = printed(hostile_run)
    assert text.replace("\n", "").isprintable()
    assert "点积" in text


def test_the_encoding_of_standard_output_is_respected(hostile_run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    text = report.terminal(hostile_run)
    assert text.isascii()
    assert r"\u70b9\u79ef" in text


def test_wide_characters_keep_the_columns_straight(record, run_of):
    lines = report.terminal(run_of([record(op="点积"), record(op="abcd")]), 120, "utf-8").splitlines()
    assert lines[1:3] == ["abcd  numpy    ok       kernel", "点积  numpy    ok       kernel"]


def test_trouble_outside_the_tables_is_mentioned(run_of):
    tests = {name: PlainTest(name, name, "why") for name in ("passed", "failed", "crashed")}
    run = run_of([], broken=[Broken("TestBad", "no reference")], tests=tests, shard=(2, 3), probes=("ties",))
    text = printed(run)
    for part in (
        "No checks",
        "BROKEN TestBad",
        "CRASHED crashed",
        "1 hand-written test failed",
        "shard 2 of 3",
        "run: ties",
    ):
        assert part in text


def test_backends_share_a_row_only_if_they_judged_the_same_things(record, run_of):
    def backends(jax_lacks):
        records = [
            record("unsupported" if order == lacks else "passed", backend=backend, order=order)
            for backend, lacks in (("jax", jax_lacks), ("torch", 1))
            for order in (0, 1)
        ]
        return [line.split()[1] for line in printed(run_of(records)).splitlines() if line.startswith("dot")]

    assert backends(jax_lacks=1) == ["jax,torch"]
    assert backends(jax_lacks=0) == ["jax", "torch"]


def test_where_room_is_short_each_backend_gets_a_column(record, run_of):
    records = [
        record(
            "unsupported" if (backend, route) == ("jax", "composite") else "passed", op=op, backend=backend, route=route
        )
        for op in "abcdef"
        for backend in ("jax", "torch")
        for route in ("kernel", "composite")
    ]
    assert printed(run_of(records)).splitlines()[:2] == ["op  jax      torch", "a   ok* 1/2  ok 2/2"]
