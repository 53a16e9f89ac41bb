import shutil
import subprocess
from pathlib import Path

import pytest

from optest.plugin import options
from optest.results.file import Broken, Environment, PlainTest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("status", "expected"),
    {"passed": 0, "known": 0, "failed": 1, "crashed": 1, "not_run": 1, "skipped": 1, "inconclusive": 1}.items(),
)
def test_the_exit_status_of_a_run_with_one_record(project, record, run_of, status, expected):
    assert project.optest("report", project.store("out", run_of(record(status)))).status == expected


def test_the_exit_status_for_what_is_not_a_record(project, record, run_of):
    def status(*records, **rest):
        return project.optest("report", project.store("out", run_of(*records, **rest))).status

    assert status(record(), record("skipped", backend="jax")) == 0
    assert status(record("failed"), broken=[Broken("a", "b")]) == 2
    assert status(record(), tests={"t": PlainTest("t", "failed")}) == 1
    assert status(record(), incomplete="interrupted") == 1
    assert status(tests={"t": PlainTest("t", "passed")}) == 1
    assert status(deselected=[record()]) == 2
    assert status(elsewhere=[record()], shard=(1, 2)) == 0
    assert status(deselected=[record()], shard=(1, 2)) == 2


@pytest.mark.parametrize(
    ("arguments", "expected", "said"),
    [
        ("--fail-under 50", 0, "OK"),
        ("--fail-under 50.1", 1, "with --ignore-gaps it is 75.0%"),
        ("--fail-under 75% --ignore-gaps", 0, "OK"),
        ("--fail-under 76 --ignore-gaps", 1, "under the required 76%"),
        ("--fail-under 101", 2, "not a percentage"),
        ("--fail-under nan", 2, "not a percentage"),
        ("--require fp64,grad --require numpy,route=kernel,static", 0, "OK"),
        ("--require composite,grad", 1, "missing for pow."),
        ("--require composite,grad,op=d*", 0, "OK"),
        ("--require order=2", 1, "missing for dot, pow."),
        ("--require grad,op=tan", 1, "missing for tan."),
        ("--require jvp,grad,op=tan", 0, "OK"),
        ("--require torch", 1, "no case tests such an op"),
        ("--require compsite", 2, "did you mean 'composite'"),
        ("--require float32,float64", 2, "more than one dtype"),
    ],
)
def test_gates(project, record, run_of, arguments, expected, said):
    records = record(), record(route="composite"), record(op="pow"), record("unsupported", op="pow", route="composite")
    records += (record(op="tan", route="jvp"),) * ("op=tan" in arguments)
    out = project.store("out", run_of(*records, environments=[Environment("numpy", "2", "cpu", ("dot", "tanh"))]))
    status, output = project.optest("report", out, *arguments.split())
    assert status == expected
    assert said in output
    if status < 2:
        assert ("FAILED" in (project.root / out / "coverage.md").read_text("utf-8")) == bool(status)


def test_the_projects_gates_hold_for_whole_runs(project, record, run_of):
    project.write("pyproject.toml", '[tool.optest]\nrequire = ["grad2"]')
    assert project.optest("report", project.store("whole", run_of(record()))).status == 1
    assert project.optest("report", project.store("few", run_of(record(), deselected=[record(order=2)]))).status == 0
    assert project.optest("report", "few", "--fail-under", 51).status == 1
    assert project.optest("report", project.store("one", run_of(record(), shard=(1, 2))), "--require=grad2").status == 0


@pytest.mark.parametrize(
    ("old", "new", "expected", "said"),
    [
        ([("passed", {})], [("passed", {}), ("passed", {"order": 2})], 0, "1 check newly passed"),
        ([("failed", {})], [("failed", {})], 0, "No regression"),
        ([("failed", {})], [("passed", {})], 0, "Fixed (1)"),
        ([("passed", {})], [("passed", {"case": "renamed.TestDot"})], 0, "No regression"),
        ([("failed", {})], [("passed", {}), ("failed", {"probe": "zeros"})], 0, "No regression"),
        ([("passed", {})], [("crashed", {})], 1, "New failures (1)"),
        ([("passed", {})], [("passed", {}), ("failed", {"op": "pow"})], 1, "pow on numpy"),
        ([("failed", {"probe": "ties"})], [("failed", {"probe": "zeros"})], 1, "failed on zeros"),
        ([], [("failed", {"case": f"a.Test[n={n}]", "route": "jvp"}) for n in (1, 2)], 1, "(also on: variant [n=2])"),
        ([("passed", {})], [("skipped", {})], 1, "passed -> skipped"),
        ([("passed", {})], [("known", {})], 1, "Lost coverage (1)"),
        ([("passed", {}), ("passed", {"case": "b.TestB"})], [("passed", {})], 1, "passed -> removed"),
    ],
)
def test_diff(project, record, run_of, old, new, expected, said):
    for name, given in (("old", old), ("new", new)):
        project.store(name, run_of(*(record(status, **changes) for status, changes in given)))
    status, output = project.optest("diff", "old", "new")
    assert status == expected
    assert said in output


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_example_workflow_is_valid():
    done = subprocess.run(["actionlint", DOCS / "github-actions.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_option_is_documented():
    text = (DOCS / "command-line.md").read_text()
    assert [name for name in options.ALL if f"`--{name}" not in text] == []
