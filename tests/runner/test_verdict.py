"""A run's verdict is its own, and every file that it leaves agrees with it."""

import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from optest.results.file import PlainTest

OLD_JUNIT = '<testsuites><testsuite failures="0" errors="0"/></testsuites>'


def is_red(file):
    suite = ElementTree.parse(file).find("testsuite")
    return int(suite.get("failures")) + int(suite.get("errors")) > 0


@pytest.mark.parametrize(("slope", "other", "expected"), [(3, "passed", 1), (2, "failed", 0)])
def test_another_run_in_the_same_folder_changes_nothing(project, record, run_of, slope, other, expected):
    project.store("other", run_of(record(other)))
    project.cases(
        "test_ops.py",
        f"""
        import shutil

        class TestFirst(Square):
            python_api = square(slope={slope})

        def test_the_folder_is_taken_over():
            shutil.copy("other/results.jsonl", "reports/latest")
            shutil.rmtree("reports/latest")
            shutil.copytree("other", "reports/latest")
        """,
    )
    assert project.optest("run", "-n1", "--probe=base", "--no-shrink").status == expected
    assert {item.op for item in project.read().records} == {"square"}
    assert project.optest("report").status == expected


@pytest.mark.parametrize(
    ("status", "arguments", "said"),
    [
        ("passed", "--require=float64,grad --fail-under=100", None),
        ("passed", "--require=grad2", "'grad2' is required"),
        ("known", "--fail-under=1", "under the required 1%"),
        ("unsupported", "", "Nothing was judged"),
    ],
)
def test_junit_is_red_exactly_when_the_run_fails(project, record, run_of, status, arguments, said):
    out = project.store("out", run_of(record(status), tests={"t": PlainTest("t", "passed")}))
    done = project.optest("report", out, "--junit-xml=junit.xml", *arguments.split())
    assert is_red("junit.xml") == bool(done.status) == bool(said)
    assert said is None or said in Path("junit.xml").read_text()


@pytest.mark.parametrize("command", ["run nowhere.py", "report nowhere", "combine nowhere --out all"])
def test_a_command_that_ends_early_leaves_no_earlier_junit(project, command):
    junit = project.write("junit.xml", OLD_JUNIT)
    assert project.optest(*command.split(), "--junit-xml", junit).status == 2
    assert not junit.exists()


def test_an_empty_selection_is_red_in_junit(project):
    assert project.optest("run", "squares.py", "-n1", "-k", "nothing", "--junit-xml=junit.xml").status == 2
    assert is_red("junit.xml")


def test_a_gate_holds_for_function_checks_under_pytest_and_shows_in_both_junit_files(project):
    project.write(
        "test_ops.py",
        """
        import os, numpy as np, optest

        def test_double():
            assert not os.path.exists("own.xml")
            optest.check(lambda x: x + x, np.ones(3), reference=lambda x: 2 * x, order=0, probes=False)
        """,
    )
    for cell, expected in (("forward", 0), ("grad", 1)):
        done = project.pytest(f"--optest-require={cell}", "--optest-junit-xml=own.xml", "--junitxml=pytest.xml")
        assert (done.status, is_red("own.xml"), is_red("pytest.xml")) == (expected,) * 3, done.output
        assert "1 passed" in done.output


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_stopped_pytest_run_leaves_nothing_green(project, name):
    project.cases(
        "test_ops.py",
        f"""
        import os, signal, time

        class TestStopped(Square):
            python_api = square(lambda x: os.kill(os.getpid(), signal.{name}) or time.sleep(100))
        """,
    )
    files = [project.write(file, OLD_JUNIT) for file in ("own.xml", "pytest.xml")]
    done = project.pytest("--optest-junit-xml=own.xml", "--junitxml=pytest.xml")
    if name == "SIGKILL":
        assert done.status == -signal.SIGKILL and not any(file.exists() for file in files)
    else:
        assert done.status == pytest.ExitCode.INTERRUPTED and all(map(is_red, files))
        assert "interrupted" in Path("reports/latest/coverage.md").read_text("utf-8")
    assert not project.read().complete


CAUGHT_OR_LOST = """
    import asyncio, contextlib, threading, unittest
    from concurrent.futures import ThreadPoolExecutor
    from multiprocessing.pool import ThreadPool
    import pytest, optest

    def check(factor=3, order=0, before=lambda: None):
        def scale(x):
            before()
            return factor * x
        optest.check(scale, np.ones(3), reference=lambda x: 2 * x, order=order, probes=False)

    def in_thread(function):
        thread = threading.Thread(target=function)
        thread.start()
        thread.join()

    def expecting():
        with pytest.raises(optest.CheckError):
            check()

    async def coroutine():
        try:
            check()
        finally:
            print("tidied up")

    class TestByHand(Square):
        python_api = square(slope=3)
        test_numpy_float64_kernel_grad = False
        def test_lost_by_a_method(self): in_thread(self.check_grad)

    def test_right_in_a_thread(): in_thread(lambda: check(2))
    def test_caught(): expecting()
    def test_caught_in_a_thread(): in_thread(expecting)
    def test_caught_by_unittest(): unittest.TestCase().assertRaises(optest.CheckError, check)

    def test_caught_in_a_loop():
        for _ in range(2):
            with contextlib.suppress(AssertionError):
                check()

    def test_caught_from_a_future():
        with ThreadPoolExecutor() as pool, pytest.raises(optest.CheckError):
            pool.submit(check).result()

    def test_caught_from_a_task():
        with pytest.raises(optest.CheckError):
            asyncio.run(coroutine())

    @pytest.mark.xfail
    def test_marked(): check()

    def test_lost_in_a_thread(): in_thread(check)
    def test_lost_wrong_call(): in_thread(lambda: check(order=-1))

    def test_lost_beside_a_caught_one():
        expecting()
        in_thread(check)

    def test_lost_in_a_future():
        with ThreadPoolExecutor() as pool:
            pool.submit(check)

    def test_lost_in_a_pool():
        with ThreadPool(1) as pool:
            pool.apply_async(check).wait()

    def test_lost_in_a_task():
        async def main():
            await asyncio.wait([asyncio.create_task(coroutine())])
        asyncio.run(main())

    def test_lost_in_a_finalizer():
        type("Doomed", (), {"__del__": lambda self: check()})()

    # This comes last, since its check keeps all others waiting.
    def test_lost_while_still_running():
        begun = threading.Event()
        wait = lambda: begun.set() or threading.Event().wait()
        threading.Thread(target=check, kwargs={"before": wait}, daemon=True).start()
        begun.wait()
"""


@pytest.mark.parametrize("runner", ["optest", "pytest"])
def test_a_failure_is_expected_only_if_the_test_caught_it(project, runner):
    project.cases("test_ops.py", CAUGHT_OR_LOST)
    if runner == "optest":
        done = project.optest("run", "-n1", "--no-shrink", "--probe=base")
    else:
        done = project.pytest("--optest-no-shrink", "--optest-probe=base")
    run = project.read()
    assert done.status == 1 and "never reached the test" in done.output
    assert len(run.tests) >= 15 and "test_lost_wrong_call" in done.output
    for name, test in run.tests.items():
        assert (test.status == "failed") == ("lost" in name), name
    for item in run.records:
        assert (item.status == "failed") == ("lost" in item.case and (item.order or "ByHand" not in item.case)), item
