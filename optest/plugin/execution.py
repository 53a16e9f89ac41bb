"""Run tests with the run's settings in force, and send the controller what each gave."""

from __future__ import annotations

import gc
import os
import signal
import sys
import traceback
import unittest
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from optest import backends
from optest.api import calls
from optest.api.runner import Call, Runner, running
from optest.engine import blame, devices
from optest.errors import CheckError, OptestError
from optest.plugin import private, processes
from optest.plugin.common import FAILING, Message
from optest.plugin.journal import Job, Journal
from optest.plugin.nodes import PlainMethod
from optest.plugin.seeding import Seeding
from optest.plugin.setup import Setup
from optest.plugin.shield import Shield
from optest.results import file as results
from optest.results.options import Options
from optest.results.records import Record

# A test's lines of results, and one word for how it ended.
Outcome = tuple[str, str]


class Execution:
    """The plugin's part in a process that runs tests."""

    def __init__(self, config: pytest.Config, send: Callable[[Message], None]) -> None:
        self.config, self.send = config, send
        self.jobs: dict[pytest.Item, Job] = {}
        # Under plain pytest, the other tests of a run that has reports. They count only if they call `optest.check`.
        self.bystanders: dict[pytest.Item, Job] = {}
        self._ending = ("passed", "")
        self._calls: list[Call] = []
        self._versions: dict[str, str] = {}
        self._failures = 0
        self._shield: Shield[Outcome] | None = None
        self._folder = self._file = None
        self.seeding = Seeding(config.option.optest_seed or 0)
        worker = getattr(config, "workerinput", {})
        if "optest" in worker:
            self._folder = processes.journal_folder(worker["optest"]["run"])
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._file = self._folder / worker["workerid"]
            if worker["optest"]["local"]:
                processes.die_with_parent()
            if config.option.optest_standalone:
                self._take_over_process()
                # The controller cannot read the journal of another machine.
                if worker["optest"].get("after_crash") or not worker["optest"]["local"]:
                    self._shield = Shield(self._attempt, self._tear_down)

    def _take_over_process(self) -> None:
        # Ctrl-C reaches every process of the run, and the controller alone should act on it.
        signal.signal(signal.SIGINT, lambda *_: None)
        processes.no_core_dumps()
        if self.config.option.optest_standalone == "quiet":
            os.dup2(self.journal.keep_output(), 2)
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    @cached_property
    def journal(self) -> Journal:
        setup = Setup.of(self.config)
        release = None if setup.standalone else partial(private.restore_faulthandler, self.config)
        return Journal(self._file, setup.timeout, self._prepare, self._inspect, release)

    @cached_property
    def _settings(self) -> Options:
        return replace(Setup.of(self.config).settings, observer=self.journal)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._settings, calls=self._calls)

    def _prepare(self, name: str) -> str:
        """Load a backend outside any check's time, and note it in the results."""
        if name not in self._versions:
            self._versions[name] = ""
            # Whatever goes wrong here does so again in the check, which reports it.
            with self.journal.loading(), suppress(Exception):
                backend = backends.for_run(name, self._settings.device)
                self._versions[name] = backend.version
                ops = tuple(sorted(backend.decomposable_ops()))
                found = results.Environment(name, backend.version, backend.device, ops)
                self.journal.add_line(results.line("environment", asdict(found)))
        return self._versions[name]

    def _inspect(self, record: Record) -> None:
        self._give_up_on(devices.fault(record.backend, record.device), record.message)

    def _give_up_on(self, fault: str, message: str) -> None:
        """Only a new process gets the device back. In this one, every later check would be blamed."""
        if fault:
            self.journal.give_up(fault, message)
            session = self.config.pluginmanager.getplugin("session")
            session.shouldfail = f"{fault}; with -n 1 or `optest run`, a new process carries on"

    @contextmanager
    def _running(self, job: Job, earlier: str, watched: bool = True) -> Iterator[None]:
        self._ending = ("passed", "")
        self.journal.begin(job, earlier, watched)
        self.seeding.begin(job.inside)
        try:
            with running(self._runner if job.case else Runner(self._settings, job.path, job.inside, self._calls)):
                if job.check:
                    self._prepare(job.check.backend)
                yield
            if self._ending[0] == "failed":
                self._give_up_on(devices.any_fault(), self._ending[1])
        finally:
            self._calls.clear()
            self.journal.end()

    def _outcome(self) -> Outcome:
        history, (status, message) = self.journal.history, self._ending
        return history.close(status, message, self._settings), history.summary(status)

    def _earlier(self, job: Job) -> str:
        file = self._folder and processes.resume_file(self._folder, job.nodeid)
        return file.read_text(encoding="ascii") if file and file.exists() else ""

    def _end_with(self, error: BaseException, text: Callable[[], str]) -> None:
        if self._ending[0] in ("failed", "broken"):
            return
        if isinstance(error, unittest.SkipTest | pytest.skip.Exception | pytest.xfail.Exception):
            self._ending = ("skipped", str(error))
        elif isinstance(error, OptestError):
            self._ending = ("broken", str(error))
        elif blame.escaped_the_engine(error):
            self._ending = ("broken", blame.describe(error))
        else:
            self._ending = (
                "failed",
                "" if isinstance(error, CheckError) and self.journal.history.failures() else text(),
            )

    # Under plain pytest every test takes pytest's own way.

    # Inside pytest's `faulthandler_timeout`, which would otherwise take the process's one timer.
    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_around(self, item: pytest.Item) -> Generator[None, Any, Any]:
        job = self.jobs.get(item) or self.bystanders.get(item)
        if job is None or self.config.option.optest_standalone:
            return (yield)
        if item in self.jobs:
            _shorten_failures(item)
        with self._running(job, self._earlier(job), watched=item in self.jobs):
            result = yield
        if item in self.jobs or self.journal.history.done:
            self.send(("result", job.nodeid, *self._outcome()))
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if item not in self.jobs and item not in self.bystanders:
            return report
        if call.when == "teardown" and report.passed and (losses := [*filter(None, map(calls.loss, self._calls))]):
            report.outcome, report.longrepr = "failed", "\n\n".join(dict.fromkeys(losses))
        if report.skipped and hasattr(report, "wasxfail"):
            self._end_with(unittest.SkipTest(f"expected to fail: {report.wasxfail}"), str)
        elif not report.passed:
            self._end_with(call.excinfo.value if call.excinfo else AssertionError(), lambda: report.longreprtext)
        history = self.journal.history
        if call.when == "call" and history.dead_probes and (failures := history.failures()):
            report.outcome, report.longrepr = "failed", "\n\n".join(failures)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_exception_interact(self, node: pytest.Item | pytest.Collector) -> None:
        """pytest has just stopped the timer for the sake of a debugger, though subtests and teardowns are to come."""
        if node in self.jobs or node in self.bystanders:
            self.journal.wind(self.journal.timeout)

    # Under `optest run` nobody reads pytest's reports, so none are sent.

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        if self.config.option.optest_standalone:
            self.journal.catch_signals()
            gc.freeze()  # The collector would otherwise walk all the collected tests again and again.
            # A subtest reports by itself, and xdist would send that on, even from a fork that has no line to send on.
            private.keep_reports_in_worker(self.config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not self.config.option.optest_standalone:
            return None
        if not self._has_seen_enough():
            text, status = self._see_through(item, nextitem)
            self._failures += status in FAILING
            self.send(("result", item.nodeid, text, status))
        return True

    def _has_seen_enough(self) -> bool:
        most = self.config.option.optest_most_failures
        assert self._folder is not None
        return bool(most) and (self._failures >= most or processes.stop_file(self._folder).exists())

    @cached_property
    def _items(self) -> dict[str, pytest.Item]:
        return {item.nodeid: item for item in self.jobs}

    def _see_through(self, item: pytest.Item, nextitem: pytest.Item | None) -> Outcome:
        earlier: str | None = self._earlier(self.jobs[item])
        while earlier is not None:
            arguments = (item.nodeid, nextitem.nodeid if nextitem else None, earlier)
            if self._shield is None or not self._shield.ready():
                return self._attempt(*arguments)
            if outcome := self._shield.call(*arguments):
                return outcome
            death = self.journal.death_of_child()
            death.history.job = self.jobs[item]
            earlier = death.resume(self._settings)
        return death.history.close("crashed", death.cause, self._settings), "crashed"

    def _attempt(self, nodeid: str, following: str | None, earlier: str) -> Outcome:
        item, nextitem = self._items[nodeid], self._items[following] if following else None
        with self._running(self.jobs[item], earlier):
            if _is_bare(item):
                try:
                    item.runtest()
                except BaseException as error:
                    self._end_with(error, lambda: traceback.format_exc().rstrip())
            else:
                _shorten_failures(item)
                # Fixtures must not be kept for a test that bypasses them, since it would not tear them down.
                kept_for: Any = item.session if _is_bare(nextitem) else nextitem
                private.run_without_reports(item, kept_for)
        return self._outcome()

    def _tear_down(self) -> None:
        private.tear_down(next(iter(self.jobs)).session)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self.config.option.optest_standalone and not hasattr(self.config, "workerinput"):
            gc.unfreeze()  # Triton lists, as leaks, what is not collected at exit.
        if self._shield:
            self._shield.close()
        if self._file and not self.config.workerinput["optest"]["local"]:  # type: ignore[attr-defined]
            for file in (self._file, self._file.with_suffix(".stack"), self._file.with_suffix(".output")):
                Path(file).unlink(missing_ok=True)


def _is_bare(item: pytest.Item | None) -> bool:
    """A conftest.py may have marked a test after it was collected, as it does to skip the slow ones."""
    return isinstance(item, PlainMethod) and not item.own_markers


def _shorten_failures(item: pytest.Item) -> None:
    """These errors say all there is to say, and their tracebacks are slow to make and show only optest's insides."""
    usual = item.repr_failure

    def describe(excinfo: pytest.ExceptionInfo[BaseException], *arguments: Any, **keywords: Any) -> Any:
        if isinstance(excinfo.value, CheckError | OptestError):
            return str(excinfo.value)
        return usual(excinfo, *arguments, **keywords)

    item.repr_failure = describe  # type: ignore[method-assign]
