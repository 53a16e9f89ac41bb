"""The process that the user started: it writes results as they come, settles the deaths of workers, and reports."""

from __future__ import annotations

import platform
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import IO, Any

import pytest

import optest
from optest import report
from optest.errors import UsageError
from optest.plugin import last_failed, private, processes
from optest.plugin.common import FAILING, Message
from optest.plugin.journal import Death
from optest.plugin.scheduler import Scheduler
from optest.plugin.setup import Setup, as_pytest_error
from optest.report import folder, gates, github, junit
from optest.report.digest import summarise
from optest.results import file as results

# Workers may die this often with no test or file to blame.
_UNEXPLAINED_DEATHS = 3


class Controller:
    """The plugin's part in the process that owns the output folder."""

    def __init__(self, config: pytest.Config, worker_setup: dict[str, Any]) -> None:
        self.config, self.worker_setup = config, worker_setup
        # Called with the numbers of tests finished, failed and planned.
        self.on_progress: Callable[[int, int, int], None] = lambda *_: None
        # Called with the id of each finished test, and a word for how it ended.
        self.on_result: Callable[[str, str], None] = lambda *_: None
        self.error: UsageError | None = None
        self.run: results.Run | None = None
        # A run that checks nothing has a `run` to be judged by, and leaves the output folder as it was.
        self.wrote = False
        self._stream: IO[str] | None = None
        # The results go to the output folder as they come. But another run may take that over, so the verdict and the
        # reports come from a copy that has no name.
        self._copy: IO[str] | None = None
        self._resources = ExitStack()
        config.add_cleanup(self._resources.close)
        self._resources.enter_context(processes.terminate_as_interrupt())
        self._journals = processes.journal_folder(worker_setup["run"])
        self._resources.callback(shutil.rmtree, self._journals, ignore_errors=True)
        self._waiting: list[str] = []
        self._started = time.time()
        self._stopped = ""
        self._interrupted = False
        # Messages arrive on a thread for each worker.
        self._lock = threading.RLock()
        self._plans: set[str] = set()
        self._planned: set[str] = set()
        self._finished: set[str] = set()
        self._failed = 0
        self._excused: set[str] = set()
        self._unexplained = 0
        self._workers: dict[Any, int] = {}
        self._summary = ""
        if getattr(config.option, "optest_last_failed", False):
            with as_pytest_error():
                worker_setup["last_failed"] = last_failed.read(self.setup.out)

    @property
    def setup(self) -> Setup:
        return Setup.of(self.config)

    def receive(self, message: Message) -> None:
        with self._lock:
            if self.error is not None or self.run is not None:
                return
            try:
                kind, *values = message
                if kind == "refusal":
                    raise UsageError(*values)
                self._take_plan(*values) if kind == "plan" else self._take_result(*values)
            except UsageError as error:
                self.error = error
            except OSError as error:
                self.error = UsageError(f"cannot write {self.setup.out / results.FILE_NAME}: {error.strerror}")
            self.on_progress(len(self._finished), self._failed, len(self._planned))
        if threading.current_thread() is threading.main_thread():
            self.raise_error()

    def raise_error(self) -> None:
        if self.error is not None:
            with as_pytest_error():
                raise self.error

    def _take_plan(self, text: str, suite: str, nodeids: list[str], broken: bool) -> None:
        setup = self.setup
        if not self._plans:
            header = results.Run(
                optest=optest.__version__,
                python=platform.python_version(),
                seed=setup.settings.seed,
                started=datetime.fromtimestamp(self._started, timezone.utc).isoformat(timespec="seconds"),
                shard=setup.shard,
                parts=(results.Part(suite, *(setup.shard or (1, 1))),),
                probes=setup.settings.probes,
                suites=setup.suites,
            )
            self._waiting.append(results.header_line(header))
        if text not in self._plans:
            self._plans.add(text)
            self._waiting.append(text)
        self._planned.update(nodeids)
        # `combine` needs an empty shard too.
        if nodeids or setup.shard or (broken and setup.standalone) or self.wrote:
            self._write("")

    def _take_result(self, nodeid: str, text: str, status: str) -> None:
        if nodeid not in self._finished:
            self._finished.add(nodeid)
            self._failed += status in FAILING
            self._write(results.condensed(text))
            self.on_result(nodeid, status)
            if self.setup.standalone and 0 < self.config.option.optest_most_failures <= self._failed:
                self._stop_workers()

    def _write(self, text: str) -> None:
        if self._stream is None or self._copy is None:
            folder.check(self.setup.out, self.setup.junit_xml)
            junit.discard(private.pytests_junit_file(self.config))
            self._stream, self.wrote = folder.start(self.setup.out), True
            self._copy = tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n", dir=self.setup.out)  # noqa: SIM115
        for stream in (self._copy, self._stream):
            stream.write("".join([*self._waiting, text]))
            stream.flush()
        self._waiting.clear()

    def _stop_workers(self) -> None:
        """They finish the test that they are in, and tear their fixtures down."""
        most = self.config.option.optest_most_failures
        self._stopped = f"the run was stopped after {'its first failure' if most == 1 else f'{most} failures'}"
        with suppress(OSError):  # Workers on other machines have no folder here, and count for themselves.
            processes.stop_file(self._journals).touch()

    # Workers

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self) -> Scheduler | None:
        if not self.setup.standalone:
            return None
        return Scheduler(len(self.config.pluginmanager.getplugin("dsession").nodemanager.specs))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        spec = node.gateway.spec
        if self.config.option.optest_standalone and spec.popen and not spec.via:
            self._workers[node] = private.worker_pid(node)
            _choose_import_path(node)

    def _journal(self, node: Any) -> Path:
        return self._journals / node.gateway.id

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._workers.pop(node, None)
        if not error or not self.setup.standalone:
            return
        death = Death.at(self._journal(node), self.setup.timeout)
        if death.history.importing:
            self.worker_setup.setdefault("fatal", {})[death.history.importing] = (
                f"while the file was imported, {death.cause}"
            )
        elif death.history.job or self._plans:
            self.worker_setup["after_crash"] = True
        if not death.history.importing and not death.history.job:
            self._unexplained += 1
            if not isinstance(error, str):  # An exception in the worker's own start.
                self.error = UsageError(f"a worker could not start; is optest installed for its Python?\n{error}")
            elif self._unexplained > _UNEXPLAINED_DEATHS + len(self._finished):
                self.error = UsageError(f"worker processes keep dying outside any test: {death.cause}")
        self.raise_error()

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> None:
        journal = self._journal(report.node)
        death = Death.at(journal, self.setup.timeout)
        history, settings = death.history, self.setup.settings
        # Under plain pytest, a test that is no case's has a journal only once it has called `optest.check`.
        if crashitem not in self._planned and not (history.job and history.job.nodeid == crashitem):
            return
        private.forgive_crash(self.config)  # However many checks crash, the rest must run.
        if crashitem in self._finished:
            report.outcome = "rerun"
        elif history.job is None or history.job.nodeid != crashitem:
            # It died between two tests. This one gets one more chance.
            if crashitem not in self._excused and _requeue(sched, crashitem, report):
                self._excused.add(crashitem)
            else:
                test = {"name": crashitem, "status": "crashed", "message": death.cause}
                self.receive(("result", crashitem, results.line("test", test), "crashed"))
        else:
            resumed = death.resume(settings)
            report.longrepr = death.cause
            if resumed is not None:
                processes.resume_file(journal.parent, crashitem).write_text(resumed, encoding="ascii")
            if resumed is None or not _requeue(sched, crashitem, report):
                history = history.of(resumed or death.text)
                cause = "" if history.failures() and resumed else death.cause
                self.receive(("result", crashitem, history.close("crashed", cause, settings), "crashed"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("", "", "") if (report.when, report.outcome) == ("???", "rerun") else None

    # The end

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._interrupted = True
        self._stopped = (
            "the run was interrupted" if excinfo.type is KeyboardInterrupt else f"pytest stopped: {excinfo.value}"
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """This comes before xdist waits for its workers, and before pytest writes its own JUnit XML."""
        for pid in self._workers.values():
            processes.kill(pid)
        # Other tests that pass make the run worth something even if every case was skipped.
        alone = session.testscollected <= len(self._planned)
        try:
            self._close(alone)
            if self.run is not None and not self.setup.standalone:
                self._conclude(self.run, session, alone)
        except UsageError as error:
            self.error = error
            if not self.setup.standalone:
                self._summary, session.exitstatus = f"optest: {error}", pytest.ExitCode.USAGE_ERROR

    def _conclude(self, run: results.Run, session: pytest.Session, alone: bool) -> None:
        """What `optest run` does for itself."""
        setup = self.setup
        if not (self.wrote or self._planned or self.config.option.optest_out):
            return  # No case was selected and no test made a check, so a gate in pytest's settings has no say.
        verdict = gates.judge(run, setup.gates, must_judge=alone)
        is_green = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if not verdict.status and not is_green:
            verdict = verdict.failing_for("pytest failed for a reason outside these checks.")
        if verdict.status and not session.testsfailed:
            private.fail_pytests_junit(self.config, "\n".join(verdict.lines) or "A check failed.")
        if self.wrote:
            digest = folder.publish(run, setup.out, setup.junit_xml, verdict)
            lines = [report.terminal(run, verdict=verdict), *verdict.lines, f"Reports are in {setup.out}"]
            lines = [github.with_annotations("\n".join(lines), digest)]
        else:
            folder.write_junit(summarise(run, verdict), setup.junit_xml)
            lines = [*verdict.lines, "No check ran, so no report was written."]
        self._summary = "\n".join(lines)
        if is_green:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED if verdict.status else pytest.ExitCode.OK

    def _close(self, alone: bool) -> None:
        with self._lock:
            if self._stream is None or self._copy is None:
                if self._plans and self.error is None:
                    text = "".join([*self._waiting, results.line("end", {"seconds": 0, "incomplete": ""})])
                    self.run = results.parse(iter(text.splitlines()), self.setup.out)
                return
            why = self._stopped or "the run ended early"
            if left := len(self._planned - self._finished):
                why += f", with {left} of {len(self._planned)} tests left"
            elif alone or not self._interrupted:  # Otherwise a test that was not reached might have made a check.
                why = ""
            with suppress(OSError), self._stream:  # A file without its last line reads as incomplete.
                self._write(results.line("end", {"seconds": round(time.time() - self._started, 2), "incomplete": why}))
            path = self.setup.out / results.FILE_NAME
            try:
                with self._copy:
                    self._copy.seek(0)
                    self.run = results.parse(self._copy, path)
                    self._copy.seek(0)
                    report.replace(path, self._copy)
            except OSError as error:
                raise UsageError(f"cannot write {path}: {error.strerror}") from None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            terminalreporter.section("optest")
            terminalreporter.line(self._summary)


def _requeue(scheduler: Any, nodeid: str, crash: Any) -> bool:
    try:
        scheduler.mark_test_pending(nodeid)
    except NotImplementedError:  # xdist's schedulers by scope, file and group.
        return False
    crash.outcome = "rerun"
    return True


def _choose_import_path(node: Any) -> None:
    """xdist is about to give the worker this process's import path, which is wrong for another interpreter."""
    path = list(sys.path)
    if node.gateway.spec.python:
        question = "import sys; channel.send((sys.path, tuple(sys.version_info[:2])))"
        own, version = node.gateway.remote_exec(question).receive()
        # Its own packages come first, and ours fill in where they were built for the same Python.
        path = [entry for entry in own if entry] + (path if version == sys.version_info[:2] else [])
    private.set_import_path_of_next_worker(path)
