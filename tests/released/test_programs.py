"""Programs keep working. A release may add probes, records and fields, and may reword anything that it prints."""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree


def expected(name):
    return (Path(__file__).parent / "expected" / name).read_text().splitlines()


FILES = "op_cases.py tolerance_cases.py faulty_cases.py library_use.py"
IDS = set(expected("ids.txt"))
BASE = dict(line.rsplit(" ", 1) for line in expected("base.txt"))
PYTEST = "pytest -p no:hypothesispytest"


def released(statuses):
    return {key: status for key, status in statuses.items() if key in BASE}


def matching(pattern):
    return {key: status for key, status in BASE.items() if re.search(pattern, key)}


def drawn(project):
    return set((project.root / "inputs.jsonl").read_text().splitlines())


def node_id(dotted_class, test):
    module, _, cls = dotted_class.rpartition(".")
    return f"{module}.py::{cls}::{test}"


def test_the_command_runs_the_program(project):
    project.expect(0, f"optest run {FILES} -n 1 --junit-xml junit.xml")
    assert released(project.base()) == BASE
    records = project.events()
    assert {record.get("fault") for record in records} == {None, "bad-square-slope", "narrow-square-dtype"}
    in_place = {record["probe"] for record in records if record["op"] == "negate_" and record["status"] == "passed"}
    assert "zeros" in in_place
    assert not in_place & {"unchanged", "strided"}
    cases = {case.get("classname") for case in ElementTree.parse(project.root / "junit.xml").iter("testcase")}
    assert cases >= {key.split()[0] for key in BASE}
    assert (project.root / "reports/latest/index.html").is_file()
    assert (project.root / "reports/latest/coverage.md").is_file()

    # The run met the project's gates, and each of them can fail it.
    settings = project.root / "pyproject.toml"
    text = settings.read_text()
    for met, missed in (("ignore_gaps = true", "ignore_gaps = false"), ("composite,grad2", "composite,grad3")):
        settings.write_text(text.replace(met, missed))
        assert "Traceback" not in project.expect(1, "optest report")


def test_pytest_runs_the_program(project):
    project.expect(0, f"{PYTEST} {FILES} --optest-probe base --optest-out out --junitxml junit.xml")
    cases = ElementTree.parse(project.root / "junit.xml").iter("testcase")
    assert {node_id(case.get("classname"), case.get("name")) for case in cases} == IDS
    assert released(project.base("out")) == BASE
    assert {record["probe"] for record in project.events("out")} == {"base"}


def test_unittest_runs_the_program(project):
    output = project.expect(0, f"unittest -v {FILES} drawn_cases.py")
    tests = re.findall(r"^(test\w+) \((?!drawn_cases)(\w+\.\w+)", output, re.MULTILINE)
    assert {node_id(cls, test) for test, cls in tests} == IDS
    assert drawn(project) >= set(expected("inputs-seed-0.jsonl"))


def test_options_of_the_command_select_checks(bare):
    options = "--backend complex_step --dtype float64 --probe base --probe zeros --device cpu:1 --out out"
    gates = "--fail-under 1 --ignore-gaps --require complex_step,float64,grad"
    bare.expect(0, f"optest run op_cases.py {options} {gates} --tx", f"popen//python={sys.executable}")
    assert released(bare.base("out")) == matching(" complex_step ")
    records = bare.events("out")
    assert {(record["probe"], record["device"]) for record in records} == {("base", "cpu:1"), ("zeros", "cpu:1")}
    assert "Traceback" not in bare.expect(1, "optest report out --fail-under 99 --ignore-gaps")


def test_cases_fail_without_what_they_declare_and_options_limit_the_work(project):
    project.expect(2, "optest run failing_cases.py -n 1 --timeout 1 --max-elements 5000 --no-shrink")
    failed = {record["case"] for record in project.events() if record["status"] == "failed"}
    lacking = "Rtol Scale Floor Conditioning ProjectTolerance SkipProbes NoGradSet OutDtypes"
    assert failed == {"failing_cases.TestShifted", *(f"failing_cases.TestWithout{name}" for name in lacking.split())}
    assert project.base()["failing_cases.TestHanging numpy float64 kernel 0 static -"] == "crashed"
    assert [event["case"] for event in project.events(kind="broken")] == ["failing_cases.TestLarge"]
    assert set((project.root / "sizes.txt").read_text().split()) == {"3"}


def test_a_seed_gives_the_same_declared_inputs_beside_the_catalogue(bare):
    options = "--catalog -n 0 --backend numpy --probe base --seed 7 --known-faults further_faults.toml"
    bare.expect(0, f"optest run drawn_cases.py failing_cases.py {options} -k", "Drawn or TestShifted or TestDotBatch")
    assert drawn(bare) >= set(expected("inputs-seed-7.jsonl"))
    assert bare.base()["failing_cases.TestShifted numpy float64 kernel 0 static -"] == "known"
    assert bare.base()["test_dot.TestDotBatch numpy float64 kernel 1 static -"] == "passed"
    assert not any(key.startswith("failing_cases.TestWithout") for key in bare.base())


def test_options_of_pytest(bare):
    options = (
        "backend=numpy dtype=float64 dtype=bf16 probe=base seed=7 device=cpu shard=1/1 no-shrink timeout=0 "
        "max-elements=1000 known-faults=further_faults.toml junit-xml=junit.xml fail-under=1 ignore-gaps "
        "require=op=cube,grad2"
    )
    paths = "op_cases.py drawn_cases.py failing_cases.py::TestShifted"
    bare.expect(0, f"{PYTEST} {paths}", *(f"--optest-{option}" for option in options.split()))
    assert released(bare.base()) == matching("^op_cases.* numpy (float64|bfloat16) ")
    assert drawn(bare) >= {line for line in expected("inputs-seed-7.jsonl") if '"x": "float64' in line}
    assert ElementTree.parse(bare.root / "junit.xml").find(".//testcase") is not None
