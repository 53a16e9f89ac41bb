import json
import os
import shlex
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest

from optest.plugin.common import catalog

MIXED = """
    class TestRight(Square):
        dtypes = ("float64", "float32")

    class TestAlsoRight(Square):
        op_type = "other"

    class TestWrong(Square):
        python_api = square(slope=3)
"""


def by_case(run):
    found = {}
    for record in run.records:
        found.setdefault(record.case, set()).add(record.status)
    return found


def test_serial_parallel_sharded_and_pytest_runs_give_the_same_records(project):
    project.cases("test_mixed.py", MIXED)
    status, output = project.optest("run", "-n", 0, "--out", "serial")
    assert status == 1
    assert "FAILED test_mixed.TestWrong: square on numpy, float64 kernel gradient" in output
    assert "8 of 8 tests" in output
    assert {"coverage.md", "index.html", "results.jsonl"} <= set(os.listdir("serial"))

    assert project.optest("run", "-n", 2, "--out", "parallel").status == 1
    shards = [project.optest("run", "-n1", f"--shard={index}/2", "--out", index).status for index in (1, 2)]
    assert sorted(shards) == [0, 1]
    assert not by_case(project.read("1")).keys() & by_case(project.read("2")).keys()
    assert project.optest("combine", 1, 2, "--out", "sharded").status == 1
    assert project.pytest("--optest-out=plain", "--junitxml=junit.xml").status == 1
    assert ElementTree.parse("junit.xml").find("testsuite").get("failures") == "1"
    for out in ("parallel", "sharded", "plain"):
        assert project.untimed(out) == project.untimed("serial")

    failure = next(record for record in project.read("serial").records if record.status == "failed")
    assert failure.script in [path.read_text() for path in (project.root / "serial/reproduce").iterdir()]
    assert project.optest(*shlex.split(failure.command)[1:]).status == 1
    again = project.read("reports/rerun")
    assert [(record.check, record.worst) for record in again.records] == [(failure.check, failure.worst)]
    assert Counter(again.plan.values()) == {True: 1, False: 7}


def test_awkward_files_are_told_apart_and_broken_ones_cost_only_themselves(project):
    project.cases("torch/test_same.py", "class TestSame(Square): pass")
    project.cases("b/test_same.py", "class TestSame(Square): python_api = square(slope=3)")
    project.cases("b/test_parent.py", "class TestParent(Square): pass\nAlias = TestParent")
    project.cases("b/test_child.py", "from test_parent import TestParent\nclass TestChild(TestParent): pass")
    project.cases("c/random.py", "class TestShadow(Square): pass")
    project.cases("my cases.v2.py", "class TestOdd(Square): pass")
    project.cases("b/test_misspelt.py", "class TestMisspelt(Square): dtypes = ('flaot64',)")
    project.write("b/test_import.py", "import no_such_module")
    project.write("b/test_abort.py", "import os; os.abort()")

    status, output = project.optest("run", "torch", "b", "-n1", "c/random.py", "my cases.v2.py", "--probe=base")
    run = project.read()
    assert status == 2
    assert by_case(run) == {
        "torch/test_same.TestSame": {"passed"},
        "b/test_same.TestSame": {"passed", "failed"},
        "test_parent.TestParent": {"passed"},
        "test_child.TestChild": {"passed"},
        "random.TestShadow": {"passed"},
        "my cases_v2.TestOdd": {"passed"},
    }
    assert len(run.records) == 12
    assert {item.case for item in run.broken} == {"b/test_import.py", "b/test_abort.py", "test_misspelt.TestMisspelt"}
    assert all(text in output for text in ("no_such_module", "Aborted", "flaot64"))


def test_hand_written_tests_fixtures_and_marks_work_beside_generated_tests(project, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "3")
    project.write("pytest.ini", "[pytest]\naddopts = --no-such-option")
    project.cases(
        "test_all.py",
        """
        import os, pytest

        class TestByHand(Square):
            dtypes = ("float64", "float32")

            def test_gradient(self):
                self.check_grad(["x"])

            def test_assertion(self):
                assert 1 == 2, "by hand"

        class TestFast(Square):
            dtypes = ("float32",)

        class TestSetUp(TestFast):
            def setUp(self):
                raise RuntimeError("no set-up")

        @pytest.mark.skip(reason="not today")
        class TestMarked(TestFast):
            pass

        class TestFixture(TestFast):
            @pytest.fixture(autouse=True)
            def leave_a_mark(self):
                open("mark", "w").close()

        def test_threads():
            assert (os.environ["OMP_NUM_THREADS"], os.environ["MKL_NUM_THREADS"]) == ("1", "3")
        """,
    )
    status, output = project.optest("run", "-n1", "--dtype=fp32", "--backend=numpy", "--probe=base")
    run = project.read()
    assert status == 1
    assert {name: test.status for name, test in run.tests.items()} == {
        "test_all.TestByHand.test_gradient": "passed",
        "test_all.TestByHand.test_assertion": "failed",
        "test_all.py::test_threads": "passed",
    }
    cases = by_case(run)
    assert cases["test_all.test_gradient.TestByHand"] == cases["test_all.TestFast"] == {"passed"}
    assert (cases["test_all.TestSetUp"], cases["test_all.TestMarked"]) == ({"failed"}, {"skipped"})
    assert {record.dtype for record in run.records} == {"float32"}
    assert (project.root / "mark").exists()
    assert "by hand" in output and "no set-up" in output


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--backend nunpy", "did you mean 'numpy'"),
        ("--dtype flaot32", "did you mean 'float32'"),
        ("--probe bsae", "did you mean 'base'"),
        ("--shard 0/2", "not I/N"),
        ("--timeout -1", "not a number of seconds"),
        ("--known-faults nowhere.toml", "nowhere.toml"),
        ("--out squares.py/below", "cannot write to the folder"),
        ("--tx popen//python=./nowhere", "could not start"),
        ("nowhere.py", "no such file"),
        ("test_import.py::TestAny", "no_such_module"),
    ],
)
def test_a_wrong_call_is_named_and_leaves_the_last_results(project, record, run_of, arguments, complaint):
    project.write("test_import.py", "import no_such_module")
    project.store("reports", run_of(record()))
    status, output = project.optest("run", "squares.py", "-n1", "--out=reports", *arguments.split())
    assert status == 2
    assert complaint in output
    assert "Traceback" not in output or "no_such_module" in output
    assert project.read("reports").records == [record()]


def test_the_catalogue_runs_from_any_folder(project):
    project.write("conftest.py", "raise RuntimeError('not for the catalogue')")
    project.write("pytest.ini", "[pytest]\npython_files = nothing.py")
    arguments = ["run", "--catalog", "--backend=numpy", "--dtype=float64", "--probe=base", "-n1", "-k"]
    assert project.optest(*arguments, "take_along_axis and kernel_forward").status == 0
    run = project.read()
    assert run.suites == ("catalog",)
    assert "take_along_axis" in {record.op for record in run.records}
    assert {check.case.partition(".")[0] for check in run.plan} <= {path.stem for path in catalog().rglob("*.py")}


def test_a_second_interpreter_runs_the_checks(project):
    """The same Python in an environment of its own, which borrows this one's packages and hides one framework."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    packages = next((project.root / "other").rglob("site-packages"))
    (packages / "borrowed.pth").write_text("\n".join([*sys.path, "import sys; sys.modules['jax'] = None"]))
    project.cases(
        "test_where.py",
        """
        import sys

        class TestWhere(Square):
            python_api = square(lambda x: open("prefix", "w").write(sys.prefix)) | {"jax": lambda x: x * x}
        """,
    )
    other = f"popen//python={next((project.root / 'other').glob('*/python'))}"
    assert project.optest("run", "test_where.py", "--tx", other, "--probe=base").status == 0
    assert (project.root / "prefix").read_text() == str(project.root / "other")
    assert {(item.backend, item.status) for item in project.read().records} == {("numpy", "passed"), ("jax", "skipped")}

    status, output = project.optest("run", "test_where.py", "--tx", other, "--backend=jax")
    assert status == 2
    assert "pip install" in output


@pytest.mark.parametrize("workers", ["0", "1"])
def test_an_unrelated_pytest_run_loads_and_writes_nothing(project, workers):
    project.write(
        "conftest.py",
        """
        import json, os, sys

        def pytest_unconfigure():
            names = [name for name in sys.modules if name.startswith(("optest", "numpy", "torch", "jax", "paddle"))]
            json.dump(sorted(names), open(f"{os.getpid()}.json", "w"))
        """,
    )
    project.write("test_other.py", "def test_other(): assert 1 + 1 == 2")
    assert project.pytest("-n", workers).status == 0
    loaded = [json.loads(path.read_text()) for path in project.root.glob("*.json")]
    assert loaded == [["optest", "optest.plugin", "optest.plugin.common", "optest.plugin.options"]] * (1 + int(workers))
    assert not (project.root / "reports").exists()


def test_the_built_in_backend_keeps_its_gaps_beside_an_accelerator(project):
    project.cases("test_mixed.py", MIXED)
    status, output = project.optest("run", "-n", 0, "-k", "TestRight", "--device=cuda", "--probe=base", "--show-gaps")
    assert status == 0 and "decomposable ops with no case" in output
    assert [environment.device for environment in project.read().environments] == ["cpu"]
