import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from optest.plugin import processes
from optest.plugin.journal import Death, Job, Journal
from optest.plugin.shield import Shield
from optest.results.options import Options
from optest.results.records import Check

CRASHES = """
    import ctypes, os, time

    def segfault_if_empty(x):
        if x.size == 0:
            ctypes.string_at(0)

    def abort(x):
        print("x" * 3_000_000)
        os.write(2, b"last words")
        os.abort()

    class TestEmpty(Square):
        python_api = square(segfault_if_empty)

    class TestFine(Square):
        pass
"""
MORE_CRASHES = """
    class TestKnown(TestEmpty):
        op_type = "known"

    class TestAbort(Square):
        python_api = square(abort)
        dtypes = ("float64", "float32", "float16")

    class TestExit(Square):
        python_api = square(lambda x: os._exit(0))

    class TestHang(Square):
        python_api = square(lambda x: ctypes.PyDLL(None).sleep(1000))
        grad_order = 0

    class TestOnlyItsAidCrashes(Square):
        python_api = square(lambda x: x.dtype == "float64" and os.abort())
        dtypes = ("float32",)

    def test_abort_outside_a_check():
        os.abort()
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and fork")


def probes(run, case, *statuses):
    records = (record for record in run.records if record.case.endswith(case))
    return sorted((record.order, record.probe) for record in records if not statuses or record.status in statuses)


def assert_only_empty_inputs_crashed(run):
    assert run.complete
    assert probes(run, "TestEmpty") == probes(run, "TestFine")
    assert 0 < len(probes(run, "TestEmpty", "crashed")) < len(probes(run, "TestEmpty", "passed"))
    crash = next(record for record in run.records if record.case.endswith("TestEmpty") and record.status == "crashed")
    assert "Segmentation fault" in crash.message and "in segfault_if_empty" in crash.message
    assert crash.command.endswith(f"--probe {crash.probe} --out reports/rerun")


@linux
def test_a_crash_costs_only_its_own_probe_however_many_there_are(project):
    project.cases("test_crashes.py", CRASHES + MORE_CRASHES)
    entry = '[[fault]]\nid = "empty"\nbackend = "numpy"\nop = "known"\nsymptom = "crash"\nreason = "No size check."'
    project.write("known_faults.toml", entry)
    status, output = project.optest("run", "-n1", "--timeout=3")
    run = project.read()
    assert status == 1
    assert_only_empty_inputs_crashed(run)
    assert probes(run, "TestKnown", "known") == probes(run, "TestEmpty", "crashed")
    assert probes(run, "TestAbort") == probes(run, "TestAbort", "crashed") == [(0, "base")] * 3 + [(1, "base")] * 3
    assert probes(run, "TestExit") == probes(run, "TestExit", "crashed") == [(0, "base"), (1, "base")]
    assert probes(run, "TestHang", "crashed") == [(0, "base")]
    assert (1, "base") in probes(run, "TestOnlyItsAidCrashes", "passed")
    assert probes(run, "TestOnlyItsAidCrashes", "failed", "crashed", "not_run") == []
    assert run.tests["test_crashes.py::test_abort_outside_a_check"].status == "crashed"
    assert "no result after 3 s" in output
    for record in run.records:
        assert record.message.endswith("last words") == record.case.endswith("TestAbort")


def test_the_timeout_holds_after_a_failure_in_the_same_test(project):
    project.write(
        "test_late.py",
        """
        import threading, pytest

        @pytest.fixture
        def stuck():
            yield
            threading.Event().wait(200)

        def test_stuck(stuck):
            assert False

        def test_only_fails():
            assert False
        """,
    )
    project.optest("run", "-n1", "--timeout=2")
    stuck, plain = (project.read().tests[f"test_late.py::test_{name}"] for name in ("stuck", "only_fails"))
    assert (stuck.status, plain.status) == ("crashed", "failed")
    assert "no result after 2 s" in stuck.message


@linux
def test_what_a_kernel_prints_takes_little_room(project, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(project.write("temporary/keep", "").parent))
    monkeypatch.setattr("tempfile.tempdir", None)
    project.write(
        "test_loud.py",
        """
        import ctypes, os, pathlib

        def test_loud():
            block = b"x" * 2**20
            for _ in range(10):
                print(block.decode())
                os.write(2, block)
                ctypes.PyDLL(None).write(1, block, len(block))  # This holds the interpreter's lock.
            files = pathlib.Path("temporary").glob("optest-*/*")
            assert 0 < sum(file.stat().st_size for file in files) < 2 * len(block)
        """,
    )
    project.optest("run", "-n1")
    assert project.read().tests["test_loud.py::test_loud"].status == "passed"
    assert not list(Path("temporary").glob("optest-*"))


def test_a_crash_on_an_input_that_must_raise_names_its_entry(project):
    project.cases(
        "test_errors.py",
        """
        import os
        from optest import Raises

        def strict(x):
            if x.ndim == 3:
                raise ValueError
            return os.abort() if x.ndim == 4 else x * x

        class TestStrict(Square):
            python_api = square(strict)
            errors = [Raises(ValueError, inputs={"x": Float((2,) * rank)}) for rank in (3, 4)]
        """,
    )
    project.optest("run", "-n1", "--probe=errors", "-k", "forward")
    (message,) = {record.message.splitlines()[0] for record in project.read().records if record.status == "crashed"}
    assert message.startswith("in errors[1], with x (2, 2, 2, 2), the process died")


def test_pytest_survives_a_crash_when_it_has_a_timeout(project):
    project.cases("test_crashes.py", CRASHES)
    status, output = project.pytest("--optest-timeout=60", "-k", "forward")
    assert status == 1
    assert "1 failed, 1 passed" in output
    assert_only_empty_inputs_crashed(project.read())


def test_workers_that_die_with_nothing_to_blame_are_not_restarted_for_ever(project):
    project.write("conftest.py", "import os\nif 'PYTEST_XDIST_WORKER' in os.environ:\n    os._exit(1)")
    status, output = project.optest("run", "squares.py", "-n1")
    assert status == 2
    assert "keep dying" in output


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@linux
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_keeps_its_results_and_leaves_no_worker(project, name):
    project.cases(
        "test_stuck.py",
        """
        import ctypes, os

        def stick(x):
            os.symlink(str(os.getpid()), "worker")
            ctypes.PyDLL(None).sleep(1000)

        class TestFirst(Square):
            pass

        class TestStuck(Square):
            python_api = square(stick)
        """,
    )
    command = [sys.executable, "-m", "optest", "run", "-n1", "--probe=base"]
    environment = os.environ | {"TMPDIR": str(project.root)}
    # A job in the background of a shell starts with SIGINT ignored.
    with subprocess.Popen(command, env=environment, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as controller:
        try:
            wait_for(lambda: os.path.islink("worker") and len(probes(project.read(), "TestFirst", "passed")) == 2)
            controller.send_signal(getattr(signal, name))
            assert controller.wait(60) == (1 if name == "SIGINT" else -9)
        finally:
            controller.kill()
    wait_for(lambda: not is_running(os.readlink("worker")))
    assert os.path.exists("reports/latest/index.html") == (name == "SIGINT")

    status, output = project.optest("report", "reports/latest")
    assert status == 1
    assert "incomplete" in output
    assert [record.status for record in project.read().records] == ["passed", "passed", "not_run", "not_run"]


def test_a_retry_keeps_repeated_checks_and_variants_apart(tmp_path, record, monkeypatch):
    monkeypatch.setattr(Journal, "catch_signals", lambda self: None)  # This process has handlers of its own.
    journal = Journal(tmp_path / "journal", 0, lambda backend: "1.0")
    check = Check(*record().check)
    steps = [(variant, probe) for variant in ("a", "b", "b") for probe in ("base", "zeros", "ties")]
    earlier = ""
    while True:
        journal.begin(Job("id", "name", str(tmp_path / "test.py"), "Test::test", "case"), earlier)
        for number, (variant, probe) in enumerate(steps):
            if journal.begin_probe(check, variant, probe):
                if number in (0, 7):
                    break
                journal.record(record(variant=variant, probe=probe))
        else:
            break
        earlier = Death.at(tmp_path / "journal", 0).resume(Options())
    done = [f"{step.variant} {step.probe} {status}" for step, (status, _) in journal.history.done.items()]
    assert done[0] == "a base crashed"
    assert done[1:4] == ["b base passed", "b zeros passed", "b ties passed"]
    assert done[4:] == ["b base passed", "b zeros crashed", "b ties passed"]


@linux
def test_a_process_that_has_started_threads_is_not_forked(monkeypatch):
    shield = Shield(os.getpid, lambda: None)
    before = processes.threads()
    monkeypatch.setattr(processes, "threads", lambda: before | {"a framework's pool"})
    assert not shield.ready()
