"""`optest.check` inside a run that writes reports."""

TESTS = """
import pytest
import optest

def check(op, **options):
    return optest.check(op, Float((3, 4), dtype="float32"), reference=lambda x: x * x, backend="numpy", **options)

@pytest.mark.parametrize("slope", [2, {slope}])
def test_square(slope):
    check(square(slope=slope)["numpy"])

def test_a_wrong_op_fails():
    with pytest.raises(optest.CheckError):
        check(square(slope=5)["numpy"], name="planted")
"""


def test_its_records_are_in_the_reports_and_a_failure_that_is_caught_fails_nothing(project):
    project.cases("test_ops.py", TESTS.format(slope=2.0))
    done = project.optest("run", "-n", 1)
    assert done.status == 0, done.output
    gradients = [record for record in project.read().records if record.order and record.probe == "base"]
    assert sorted((record.op, record.status) for record in gradients) == [
        ("planted", "skipped"),
        ("square", "passed"),
        ("square", "passed"),
    ]
    assert "square" in (project.root / "reports/latest/coverage.md").read_text()


def test_its_failure_fails_the_run_and_is_shrunk(project):
    project.cases("test_ops.py", TESTS.format(slope=3))
    done = project.optest("run", "-n", 1)
    assert done.status == 1 and "Smallest failing input" in done.output
    assert {record.case for record in project.read().records if record.status == "failed"} == {
        "test_ops.test_square[3]"
    }


def test_plain_pytest_writes_nothing_unless_asked(project):
    project.write("test_ops.py", "from squares import Float, square\n" + TESTS.format(slope=2.0))
    assert project.pytest("test_ops.py").status == 0
    assert not (project.root / "reports").exists()
    assert project.pytest("test_ops.py", "--optest-out", "out").status == 0
    assert any(record.status == "passed" for record in project.read("out").records)


def test_failures_of_another_kind_are_shown_apart(project):
    project.cases(
        "test_ops.py",
        """
        class TestTwoFaults(Square):
            python_api = {"numpy": lambda x: np.where(x == 0, np.nan, np.minimum(x * x, 1e4))}
            grad_order = 0
        """,
    )
    done = project.optest("run", "-n", 1)
    assert "got nan" in done.output and "probe: large" in done.output


def test_the_reports_agree_with_the_exit_status_of_pytest(project):
    project.cases("test_ops.py", "class TestSquare(Square): pass\ndef test_other(): assert 1 == 2")
    for arguments, said in (("--optest-fail-under=90 -k Square", "required 90%"), ("", "pytest failed")):
        assert project.pytest("--optest-probe=base", *arguments.split()).status == 1
        text = (project.root / "reports/latest/coverage.md").read_text("utf-8")
        assert "FAILED" in text and said in text
