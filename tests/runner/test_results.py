import json
from xml.etree import ElementTree

import numpy as np
import pytest

from optest.errors import UsageError
from optest.results import file as results
from optest.results.file import Broken, Environment, Part, PlainTest

AWKWARD = "点积 <b>|\n\r\x00\x1b\u2028\udc80\uffff"


def test_a_run_reads_back_as_it_was_written(project, record, run_of):
    run = run_of(
        record("failed", message=AWKWARD, worst={"name": "x", "index": [1]}, used=0.0, notes=["a"], device="gpu"),
        deselected=[record(order=0)],
        elsewhere=[record(order=2)],
        seed=7,
        suites=("catalog",),
        shard=(1, 2),
        parts=(Part("numpy", 1, 2),),
        environments=[Environment("numpy", "2.0", "gpu", ("dot",))],
        broken=[Broken(AWKWARD, AWKWARD)],
        tests={"a": PlainTest("a", "passed")},
        faults={"f": {"id": "f"}},
    )
    assert project.read(project.store("out", run)) == run


def test_a_line_is_strict_json_with_the_promised_fields_and_no_defaults(record):
    line = results.record_line(record(worst={"actual": float("nan"), "index": np.array([1]), "expected": 1 + 2j}))
    event = json.loads(line, parse_constant=pytest.fail)
    assert event.pop("worst") == {"actual": "nan", "index": [1], "expected": "(1+2j)"}
    assert " ".join(event) == "kind case op backend dtype route order dynamic probe status message seconds"


def test_condensed_lines_lose_only_what_a_pass_repeats_from_the_declared_inputs(record):
    records = [
        record(oracle="a trace", seconds=0.123456),
        record(probe="ties", oracle="a trace"),
        record(probe="large", oracle="slopes"),
        record("failed", probe="zeros", oracle="a trace"),
        record(probe="ties", variant="static", oracle="a trace"),
    ]
    other = results.line("test", {"name": "t", "status": "passed", "message": AWKWARD})
    text = results.condensed("".join([*map(results.record_line, records), other]))
    records[0].seconds, records[1].oracle = 0.1235, ""
    assert text == "".join([*map(results.record_line, records), other])


def test_a_file_cut_anywhere_is_incomplete_and_keeps_its_whole_lines(tmp_path, record, run_of):
    lines = list(results.lines(run_of(record(order=0), record(order=1))))
    text, path = "".join(lines), tmp_path / "results.jsonl"
    for end in range(len(lines[0] + lines[1]), len(text) - 1, 7):
        path.write_text(text[:end])
        run = results.read(tmp_path)
        whole = sum(line.rstrip() in text[:end] for line in lines[2:4])
        assert not run.complete
        assert [item.status for item in run.records] == ["passed"] * whole + ["not_run"] * (2 - whole)


@pytest.mark.parametrize("damage", ["[1]", '{"kind":"result"}', "\x00\x00", '{"kind":"test","name":"a","status":"?"}'])
def test_a_damaged_line_costs_only_itself(tmp_path, record, run_of, damage):
    first, *rest = results.lines(run_of(record()))
    (tmp_path / "results.jsonl").write_text("".join([first, damage + "\n", '{"kind":"of the future"}\n', *rest]))
    run = results.read(tmp_path)
    assert run.records == [record()]
    assert "line 2" in run.incomplete


@pytest.mark.parametrize(
    ("text", "complaint"),
    [('{"kind":"run","format":99}', "version 99"), ("", "not an optest results file"), (None, "no results at")],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, text, complaint):
    if text is not None:
        (tmp_path / "results.jsonl").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        results.read(tmp_path)


def test_junit_has_a_case_for_each_selected_check(project, record, run_of):
    statuses = ["passed", "failed", "crashed", "known", "not_run"]
    records = [record(status, order=order, message=AWKWARD, case=AWKWARD) for order, status in enumerate(statuses)]
    out = project.store("out", run_of(*records, deselected=[record()]))
    assert project.optest("report", out, "--junit-xml", "new/junit.xml").status == 1
    suite = ElementTree.parse("new/junit.xml").find("testsuite")
    assert [[child.tag for child in case] for case in suite] == [[], ["failure"], ["error"], ["skipped"], ["error"]]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["5", "1", "2", "1"]
    assert "点积 <b>|" in suite[1][0].text


@pytest.mark.parametrize("name", ["coverage.md", "index.html", "results.jsonl"])
def test_a_file_of_the_users_is_never_replaced(project, record, run_of, name):
    own = project.write(f"out/{name}", "My notes on optest.")
    for command in (["combine", project.store("in", run_of(record()))], ["run", "squares.py"]):
        status, output = project.optest(*command, "--out", "out")
        assert (status, own.read_text()) == (2, "My notes on optest.")
        assert "not written by optest" in output


def test_old_scripts_go_unless_they_were_edited(project, record, run_of):
    failures = [record("failed", order=order, script=f"print({order})\n") for order in range(2)]
    project.optest("report", project.store("out", run_of(*failures)))
    edited, untouched = sorted((project.root / "out/reproduce").iterdir())
    assert untouched.read_text() == "print(1)\n"
    edited.write_text("mine")
    project.optest("report", "out")
    assert project.optest("report", project.store("out", run_of(record()))).status == 0
    assert [path.read_text() for path in edited.parent.iterdir()] == ["mine"]


def test_the_failures_shown_are_capped_and_give_every_op_a_turn(project, record, run_of):
    many = [record("failed", case=f"a.Test{number}", message="off by one") for number in range(30)]
    output = project.optest(
        "report", project.store("out", run_of(*many, record("failed", case="z.TestLast", op="last")))
    ).output
    assert output.count("off by one") == 9
    assert "FAILED z.TestLast" in output
    assert "21 more failures" in output
