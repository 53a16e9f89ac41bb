"""What a process notes while it runs a test, so that another can carry on if it dies.

A journal is a file of events, a line each: a letter, then JSON. Whoever finds the process dead adds the events that
settle the death, and the next attempt at the test starts from the whole text.
"""

from __future__ import annotations

import faulthandler
import json
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from optest.explain import shell
from optest.plugin import drain
from optest.results import file as results
from optest.results import known
from optest.results.options import Observer, Options
from optest.results.records import EXPECTED_FAILURE, Check, Record

# The test; a file being imported; a probe and a call of it; an aid and its end; a record, with its probe; any other
# line of results; and a probe or an aid that is never to be tried again.
JOB, IMPORT, PROBE, CALL, AID, AID_END, RECORD, LINE, DEAD_PROBE, DEAD_AID = "JIPCAERLDX"
# Loading a framework or a file of cases is no part of a check, and may well take longer than one.
LOADING_SECONDS = 120.0
_GIVEN_UP = "optest ended the process: "


class Job(NamedTuple):
    """A test, with what is needed to report it when its process is gone."""

    nodeid: str
    name: str
    path: str
    # The part of the node id after the file.
    inside: str
    # Empty for a test that belongs to no case.
    case: str = ""
    prefix: str = ""
    check: Check | None = None


class Step(NamedTuple):
    """A probe within a test. A hand-written test may make the same check more than once."""

    check: Check
    variant: str
    probe: str
    turn: int


@dataclass
class History:
    """The events of one test, over all attempts at it."""

    job: Job | None = None
    lines: list[str] = field(default_factory=list)
    # The status and message of each record.
    done: dict[Step, tuple[str, str]] = field(default_factory=dict)
    dead_probes: set[Step] = field(default_factory=set)
    dead_aids: set[tuple[Check | None, str]] = field(default_factory=set)
    # Where the last attempt stands.
    importing: str = ""
    step: Step | None = None
    call: str = ""
    version: str = ""
    aids: list[str] = field(default_factory=list)

    @staticmethod
    def of(text: str) -> History:
        history = History()
        for event in text.split("\n")[:-1]:
            history.take(event[0], json.loads(event[1:]))
        return history

    def take(self, letter: str, value: Any) -> None:
        if letter == JOB:
            self.job = Job._make((*value[:-1], value[-1] and Check(*value[-1])))
            self.step, self.aids = None, []
        elif letter == IMPORT:
            self.importing = value
        elif letter == PROBE:
            self.step, self.version, self.aids, self.call = _step(value[0]), value[1], [], ""
        elif letter == CALL:
            self.call = value
        elif letter == AID:
            self.aids.append(value)
        elif letter == AID_END:
            del self.aids[-1:]
        elif letter == RECORD:
            step, status, message, text = value
            if text:
                self.done[_step(step)] = (status, message)
                self.lines.append(text)
            self.step = None
        elif letter == LINE:
            self.lines.append(value)
        elif letter == DEAD_PROBE:
            self.dead_probes.add(_step(value))
        elif letter == DEAD_AID:
            self.dead_aids.add((value[0] and Check(*value[0]), value[1]))

    def failures(self) -> list[str]:
        return [f"[{step.probe}] {message}" for step, (status, message) in self.done.items() if status in results.BAD]

    def expected_to_fail(self, status: str) -> bool:
        """Whether a hand-written test caught the failure of a check, as one does to show that a wrong op fails."""
        job = self.job
        ended_well = status == "passed" or (status == "skipped" and job is not None and not job.case)
        return ended_well and job is not None and job.check is None and not self.dead_probes and bool(self.failures())

    def summary(self, status: str) -> str:
        """One word for a test that ended so."""
        if self.dead_probes:
            status = "crashed" if self.failures() else status
        elif self.failures() and not self.expected_to_fail(status) and status != "broken":
            status = "failed"
        return "known" if status == "passed" and any(each == "known" for each, _ in self.done.values()) else status

    def close(self, status: str, message: str, settings: Options) -> str:
        """All the test's lines, given how it ended: as a `PlainTest` can, or `broken`."""
        job = self.job
        assert job is not None
        lines = list(self.lines)
        if self.expected_to_fail(status):
            return "".join(
                [*map(_as_expected, lines), results.line("test", asdict(results.PlainTest(job.name, status, message)))]
            )
        if status == "broken":
            lines.append(results.line("broken", asdict(results.Broken(job.case or job.name, message))))
        if job.check and not self.done:
            # Something came before the first probe, such as setUp or a mark.
            own = {"broken": "not_run", "passed": "skipped"}.get(status, status)
            record = Record(*job.check, "base", own, message or "no probe applies", device=settings.device)
            if own in ("failed", "crashed"):
                record.symptom = "error" if own == "failed" else "crash"
                record.command = _command(job, "base", settings)
            return "".join([*lines, results.record_line(record)])
        if self.failures() and status not in ("crashed", "broken"):
            status, message = "failed", message if status == "failed" else ""
        if status == "broken":
            status, message = "skipped", "its case is broken"
        if job.check is None or (status in results.BAD and message):
            lines.append(results.line("test", asdict(results.PlainTest(job.name, status, message))))
        return "".join(lines)


def _as_expected(line: str) -> str:
    event = json.loads(line)
    if event["kind"] != "result" or event["status"] != "failed":
        return line
    message = EXPECTED_FAILURE + event["message"]
    kept = {key: event[key] for key in (*Check._fields, "probe", "seconds", "variant", "device") if key in event}
    return results.line("result", {**kept, "status": "skipped", "message": message})


def _step(value: Any) -> Step:
    return value if type(value) is Step else Step(Check(*value[0]), *value[1:])


def _event(letter: str, value: object) -> str:
    return f"{letter}{json.dumps(value)}\n"


def _command(job: Job, probe: str, settings: Options) -> str:
    path = Path(job.path)
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    device = ["--device", settings.device] if settings.device != "cpu" else []
    device += settings.rerun_options
    return shell.join(
        ["optest", "run", f"{path}::{job.inside}", "--seed", str(settings.seed), "--probe", probe, *device]
    )


class Journal(Observer):
    """Keeps the records of the running test. In a worker it also writes them down, and watches for signals and hangs.

    `prepare` loads a backend and gives its version. `inspect` sees each record before it counts. `release` gives the
    signals back after a test, where other tests are pytest's to watch.
    """

    def __init__(
        self,
        file: Path | None,
        timeout: float,
        prepare: Callable[[str], str],
        inspect: Callable[[Record], None] = lambda record: None,
        release: Callable[[], None] | None = None,
    ) -> None:
        self.history = History()
        self.timeout = timeout if file else 0.0
        self._prepare, self._inspect, self._release = prepare, inspect, release
        self._watching = release is None
        self._turns: Counter[tuple[Check, str, str]] = Counter()
        self._base_is_dead = False
        self._wound = 0.0
        self._events = self.stack = None
        self._file = file
        self._drain: drain.Drain | None = None
        if file:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
            self._events = os.open(file, flags, 0o600)
            self.stack = os.open(file.with_suffix(".stack"), flags, 0o600)
            self.catch_signals()

    def keep_output(self) -> int:
        """Returns a descriptor. The end of what a test writes to it is kept for the record of a crash."""
        assert self._file is not None
        self._drain = drain.Drain(self._file.with_suffix(".output"))
        return self._drain.descriptor

    def death_of_child(self) -> Death:
        """What a fork of this process left behind."""
        assert self._file is not None
        if self._drain:
            self._drain.end()
        return Death.at(self._file, self.timeout)

    def catch_signals(self) -> None:
        """Needed again after a framework has put in handlers of its own."""
        if self.stack is not None and self._watching:
            faulthandler.disable()
            faulthandler.enable(self.stack)

    def begin(self, job: Job, earlier: str, watched: bool = True) -> None:
        """A test that is not `watched` is left alone unless it makes a check."""
        self.history = History.of(earlier)
        self.history.take(JOB, job)
        self._turns.clear()
        self._base_is_dead = False
        if watched or earlier:
            self._watch(earlier)

    def _watch(self, earlier: str) -> None:
        self._restart(earlier + _event(JOB, self.history.job))
        if not self._watching:
            self._watching = True
            self.catch_signals()
        self.wind(self.timeout)

    def end(self) -> None:
        if self._watching:
            self._restart("")
            self.wind(0)
            if self._release and self.stack is not None:
                self._release()
            self._watching = self._release is None

    def give_up(self, cause: str, output: str) -> None:
        """End the process as a crash would, if there is another to carry on."""
        if self.stack is not None and self._watching:
            os.write(self.stack, f"{output}\n{_GIVEN_UP}{cause}\n".encode(errors="backslashreplace"))
            os._exit(1)

    @contextmanager
    def importing(self, path: Path) -> Iterator[None]:
        self._restart(_event(IMPORT, str(path)))
        with self.loading():
            yield
        self.end()

    @contextmanager
    def loading(self) -> Iterator[None]:
        self.wind(self.timeout and max(self.timeout, LOADING_SECONDS))
        try:
            yield
        finally:
            self.catch_signals()
            self.wind(self.timeout)

    def wind(self, seconds: float) -> None:
        """Have the process dump its stack and exit after this long, even from inside a native loop."""
        if self.stack is None or not self.timeout or not self._watching:
            return
        self._wound = time.monotonic()
        if seconds:
            faulthandler.dump_traceback_later(seconds + self._slack, exit=True, file=self.stack)
        else:
            faulthandler.cancel_dump_traceback_later()

    @property
    def _slack(self) -> float:
        """Winding starts a thread, which is too slow for every probe, so the clock may run on for this long."""
        return min(1.0, self.timeout / 10)

    def _restart(self, text: str) -> None:
        if self._events is not None and self.stack is not None:
            os.ftruncate(self.stack, 0)
            os.ftruncate(self._events, 0)
            os.write(self._events, text.encode())
            if self._drain:
                self._drain.begin()

    def _note(self, letter: str, value: object) -> None:
        self.history.take(letter, value)
        if self._events is not None and self._watching:
            os.write(self._events, _event(letter, value).encode())
            if self.timeout and time.monotonic() - self._wound > self._slack:
                self.wind(self.timeout)

    def add_line(self, text: str) -> None:
        self._note(LINE, text)

    def declare(self, declared: Mapping[str, Sequence[Check]]) -> None:
        job = self.history.job
        assert job is not None
        for what, checks in declared.items():
            self.add_line(results.declared_line(job.case or job.name, what, map(self._named, checks)))

    def _named(self, check: Check) -> Check:
        job = self.history.job
        assert job is not None
        case = job.check.case if job.check else job.prefix + check.case
        return check if case == check.case else check._replace(case=case)

    def _next_step(self, check: Check, variant: str, probe: str) -> Step:
        self._turns[check, variant, probe] += 1
        return Step(check, variant, probe, self._turns[check, variant, probe])

    def begin_probe(self, check: Check, variant: str, probe: str) -> bool:
        if not self._watching:
            self._watch("")
        history, check = self.history, self._named(check)
        step = self._next_step(check, variant, probe)
        if history.dead_probes:
            base = Step(check, variant, "base", self._turns[check, variant, "base"])
            self._base_is_dead = base in history.dead_probes
            if self._base_is_dead or step in history.dead_probes:
                return False
        # `base` runs again, since its outcome decides whether the other probes run at all.
        if step in history.done and probe != "base":
            return False
        self._note(PROBE, (step, self._prepare(check.backend)))
        return True

    def doing(self, what: str) -> None:
        self._note(CALL, what)

    def begin_aid(self, name: str) -> bool:
        step = self.history.step
        # An aid that ran the declared inputs in the place of their probe would only die as it did.
        if self._base_is_dead or (step and step.check, name) in self.history.dead_aids:
            return False
        self._note(AID, name)
        return True

    def end_aid(self) -> None:
        self._note(AID_END, None)

    def record(self, record: Record) -> None:
        self._inspect(record)
        check, step = self._named(record.check), self.history.step
        if step is None or step[:3] != (check, record.variant, record.probe):
            step = self._next_step(check, record.variant, record.probe)
        if step in self.history.done:
            self._note(RECORD, (step, "", "", ""))
        else:
            self._note(RECORD, _entry(step, record if check.case == record.case else replace(record, case=check.case)))


def _entry(step: Step, record: Record) -> tuple[Step, str, str, str]:
    return step, record.status, record.message if record.status in results.BAD else "", results.record_line(record)


@dataclass(frozen=True)
class Death:
    """What a dead process left behind."""

    text: str
    history: History
    cause: str

    @staticmethod
    def at(file: Path, timeout: float) -> Death:
        text = stack = ""
        with suppress(OSError):
            text = file.read_text(encoding="ascii")
            text = text[: text.rfind("\n") + 1]
            with file.with_suffix(".stack").open("rb") as stream:
                stream.seek(max(0, stream.seek(0, os.SEEK_END) - 65536))
                stack = stream.read().decode(errors="replace")
        history, dump = History.of(text), drain.last_output(file.with_suffix(".output")) + stack
        return Death(text, history, _explain(dump, max(timeout, LOADING_SECONDS) if history.importing else timeout))

    def resume(self, settings: Options) -> str | None:
        """The journal for the next attempt, or None if the death was in no step that an attempt could leave out."""
        history, job, step = self.history, self.history.job, self.history.step
        if history.aids:
            return self.text + _event(DEAD_AID, (step and step.check, history.aids[-1]))
        if job is None or step is None:
            return None
        message = ", ".join(filter(None, (history.call, self.cause)))
        record = Record(*step.check, step.probe, "crashed", message, variant=step.variant, device=settings.device)
        record.symptom, record.command = "crash", _command(job, step.probe, settings)
        entries = known.for_case_file(Path(job.path), settings.known_faults or ())
        if entry := known.match(entries, record, history.version):
            record.status, record.fault, record.message = "known", entry.id, f"{entry.reason}\n{record.message}"
        return self.text + _event(DEAD_PROBE, step) + _event(RECORD, _entry(step, record))


_HEADING = re.compile(r"(?:Fatal Python error|Windows fatal exception): (.*)|Timeout \([\d:.]+\)!")
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x.*\n|^Stack \(most.*\n", re.MULTILINE)
_RUNNER = re.compile(
    r"""[/\\](_pytest|pluggy|execnet|xdist|optest[/\\]plugin)[/\\]|"<string>"|<frozen |threading\.py"""
)
_CHECKS = re.compile(r"[/\\]optest[/\\](engine|truth)[/\\]")


def _explain(dump: str, timeout: float) -> str:
    """The cause, the frames that are not the runner's own, and the last things printed."""
    printed, given_up, cause = dump.rpartition(_GIVEN_UP)
    if given_up:
        return f"{cause.strip()}\n{printed.strip()[-2000:]}".strip()
    heading = _HEADING.search(dump)
    if heading is None:
        parts = ["the process ended without a stack: it called exit, or was killed, perhaps for lack of memory"]
    else:
        parts = [f"the process died: {heading[1]}" if heading[1] else f"timeout: no result after {timeout:g} s"]
        for thread in _THREAD.split(dump[heading.end() :])[1:]:
            frames = [line for line in thread.splitlines() if line.startswith("  File ")]
            own = next((number for number, line in enumerate(frames) if _RUNNER.search(line)), len(frames))
            # Frames from the checks outwards are the same for every crash, unless it is in the checks themselves.
            own = next((number for number, line in enumerate(frames[:own]) if _CHECKS.search(line)), 0) or own
            if own:
                parts += ["stack, most recent call first:", *frames[:own]]
    printed = dump[: heading.start() if heading else None].strip()[-2000:]
    return "\n".join([*parts, "last output:", printed] if printed else parts)
