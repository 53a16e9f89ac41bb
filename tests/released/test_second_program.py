"""`second/program` uses what the last 0.1.0 added: `optest.check`, sweeps, routes, `errors` and `opinfo`.

`second/stored` is what that release made of it with `--probe base --probe errors --strength`. Both stay as they are.
"""

import shutil
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

SECOND = Path(__file__).parent / "second"
WITH_TORCH = bool(find_spec("torch") and find_spec("expecttest"))


@pytest.fixture
def second(project):
    """The second program in the place of the first."""
    shutil.copytree(SECOND / "program", project.root, dirs_exist_ok=True)
    shutil.copytree(SECOND / "stored", project.root / "old")
    return project


def outcomes(events):
    """Without the numbers, which a release may sharpen."""
    place = ("case", "op", "backend", "dtype", "route", "order", "dynamic", "variant", "probe")
    return {tuple(map(event.get, (*place, "status", "symptom", "fault"))) for event in events}


def test_the_program_gives_the_stored_outcomes(second):
    files = "class_cases.py function_checks.py wrong_cases.py" + " torch_cases.py" * WITH_TORCH
    second.expect(1, f"optest run {files} -n 1 --probe base --probe errors --strength --out new")
    new = second.events("new")
    assert outcomes(new) >= outcomes(x for x in second.events("old") if WITH_TORCH or x["backend"] != "torch")
    assert {event["op"] for event in new if event["status"] in ("failed", "crashed", "not_run")} == {"cut"}
    assert [x["name"] for x in second.events("new", "test") if x["status"] == "failed"] == [
        "wrong_cases.py::test_last_column"
    ]
    assert any(event.get("strength") for event in new)


def test_pytest_passes_the_right_ops(second):
    options = (
        "--optest-probe base --optest-probe errors --optest-probe nan --optest-show-gaps --optest-require jvp,op=dot"
    )
    second.expect(0, f"pytest -p no:hypothesispytest class_cases.py function_checks.py {options} -k", "not Rough")
    assert {"base", "errors", "nan"} == {event["probe"] for event in second.events()}


def test_the_stored_results_open_whole(second):
    output = second.expect(1, "optest combine old --out copy --junit-xml junit.xml")
    assert "38 checks" in output
    for kind in ("result", "fault", "environment"):
        kept = second.events("copy", kind)
        for old in second.events("old", kind):
            assert any(old.items() <= new.items() for new in kept), old
    failed = ElementTree.parse(second.root / "junit.xml").findall(".//testcase[failure]")
    assert "wrong_cases.test_last_column" in {case.get("classname") for case in failed}
    coverage = (second.root / "copy/coverage.md").read_text(encoding="utf-8")
    for text in ("swiglu", "The slope of a vector is a tenth too large.", "the layer is trained with TF32"):
        assert text in coverage
    second.expect(0, "optest diff old copy")
