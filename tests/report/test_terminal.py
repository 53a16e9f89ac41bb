import io
import sys

import pytest

from optest import dtypes, report
from optest.results.file import Broken, PlainTest

TABLES = ({}, {"route": "composite"}, {"dynamic": True}, {"order": 2})


def test_a_small_run_shows_every_op_and_both_figures(record, run_of):
    records = [
        record(),
        record("failed", dtype="float32"),
        record("unsupported", route="composite", order=0),
        record(route="composite"),
        record("known", op="1.10"),
        record("skipped", backend="torch"),
    ]
    assert report.terminal(run_of(records, decomposable={"numpy": ["exp", "sin"]}), 120).splitlines() == [
        "numpy 1.10 (cpu): 2 of 5 checks passed, 2 gaps",
        "        | kernel            | composite",
        "  op    | float64  float32  | float64",
        "  1.10  | known    .        | .",
        "  dot   | ok       FAIL     | ok*",
        "",
        "'ok*' passed, but some checks or probes in it were not judged; 'known' a known fault; '.' not declared",
        "torch: 1 check skipped",
        "Checks: 2 passed, 1 failed, 1 known, 1 skipped, 1 unsupported",
        "Coverage of declared checks: 33.3% (2 of 6 checks passed)",
        "Coverage including gaps: 16.6% (2 decomposable ops with no case, beside 3 with one)",
    ]


@pytest.mark.parametrize("width", [60, 80, 120])
def test_tables_are_wrapped_to_the_width(record, run_of, width):
    records = [record(op="put_along_axis", dtype=dtype, **table) for dtype in dtypes.FLOATING for table in TABLES]
    text = report.terminal(run_of(records), width)
    assert max(map(len, text.splitlines())) <= width
    assert text.split().count("ok") == len(records)


def test_a_large_run_shows_totals_and_names_what_failed(record, run_of):
    records = [
        record("failed" if number < 20 else "passed", op=f"op{number:03}", backend=backend, dtype=dtype, **table)
        for number in range(150)
        for backend in ("numpy", "paddle", "torch", "jax")
        for dtype in dtypes.FLOATING
        for table in TABLES
    ]
    text = report.terminal(run_of(records), 80)
    assert len(text.splitlines()) <= 40
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("130/150") == 4 * 4 * 6
    assert text.count("op007 and 12 more") == 4


def test_users_text_cannot_act_on_the_terminal(hostile_run):
    text = report.terminal(hostile_run, 120, "utf-8")
    assert text.replace("\n", "").isprintable()
    assert "点积" in text


def test_the_encoding_of_standard_output_is_respected(hostile_run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    text = report.terminal(hostile_run)
    assert text.isascii()
    assert r"\u70b9\u79ef" in text


def test_wide_characters_keep_the_columns_straight(record, run_of):
    lines = report.terminal(run_of([record(op="点积"), record(op="abcd")]), 120, "utf-8").splitlines()
    assert lines[3:5] == ["  abcd  | ok", "  点积  | ok"]


def test_trouble_outside_the_tables_is_mentioned(run_of):
    tests = {name: PlainTest(name, name) for name in ("passed", "failed", "crashed")}
    run = run_of([], broken=[Broken("TestBad", "no reference")], tests=tests, shard=(2, 3), probes=("ties",))
    text = report.terminal(run, 120)
    for part in ("Checks: none", "Broken cases: 1", "did not pass: 2", "shard 2 of 3", "were run: ties", "checks: 0%"):
        assert part in text
