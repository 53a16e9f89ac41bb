"""The judge's end of the answer's process: start it, call it within a time limit, and outlive it."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from optest import backends
from optest.api.answers import wire
from optest.api.answers.task import Task
from optest.backends import Outcome, Program, conditions
from optest.backends.resident import Resident
from optest.errors import Died, OptestError, Refusal, is_machine_error
from optest.samples.case import Case
from optest.samples.point import Transform

_LAST_CHARACTERS = 1200


class Worker:
    """It starts at once, to import PyTorch while the judge does. After a crash, the next call starts another."""

    def __init__(self, task: Task) -> None:
        self._task, self.device = task, task.device
        self._building: tuple[Any, ...] = ()
        self._start()

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        self._output, self._is_built = TemporaryFile(), False  # noqa: SIM115
        interpreted = {"TRITON_INTERPRET": "1"} if self._task.device == "cpu" else {}
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, str(theirs.fileno()), *sys.path],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            pass_fds=[theirs.fileno()],
            env={**interpreted, **os.environ, "PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
        theirs.close()
        self._connection.send(self._task)

    def close(self) -> None:
        """Whatever the answer has started ends with it."""
        with suppress(ProcessLookupError, PermissionError):
            if not self._connection.closed:
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._connection.close()
        self._output.close()

    def build(self, *arguments: Any) -> Any:
        self._building = arguments
        try:
            self._connection.recv()
        except (EOFError, OSError):
            raise OptestError(f"the answer's process could not start: {self._last_words()}") from None
        found = self._exchange(arguments, "while it was imported and built")
        if isinstance(found, wire.Reply):
            raise _error(found)
        self._is_built = True
        return found

    def run(self, call: wire.Call) -> wire.Reply:
        if not self._is_built:
            self.close()
            self._start()
            self.build(*self._building)
        reply: wire.Reply = self._exchange((call,), "in a call")
        self._is_built = not (reply.error and is_machine_error(_error(reply)))
        return reply

    def _exchange(self, arguments: tuple[Any, ...], when: str) -> Any:
        try:
            self._connection.send(arguments)
            if self._connection.poll(self._task.timeout or None):
                return self._connection.recv()
            ending = f"hung for {self._task.timeout:g} s"
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            status = self._process.returncode
            ending = (
                f"crashed with {signal.Signals(-status).name}"
                if status and status < 0
                else f"exited with status {status}"
            )
        self._is_built, words = False, self._last_words()
        self.close()
        raise Died(f"the answer {ending} {when}" + f"; its last output was:\n{words}" * bool(words))

    def _last_words(self) -> str:
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - 8000, 0))
        lines = self._output.read().decode(errors="replace").splitlines()
        own = [line for line in lines if line.strip() and "/optest/" not in line and "/torch/" not in line]
        return "\n".join(line[:200] for line in own if not line.startswith("Extension modules"))[-_LAST_CHARACTERS:]


_SERVE = "import sys; sys.path[:] = sys.argv[2:]; from optest.api.answers import worker; worker.main(int(sys.argv[1]))"


class RemoteProgram(Program):
    strided = True
    proof = "The answer ran in a process of its own."

    def __init__(self, worker: Worker, case: Case, transform: Transform) -> None:
        self._worker, self._case, self._transform = worker, case, transform

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        watch = conditions.watch()
        reply = self._worker.run(self._call(arrays, audit, watch.conditions))
        watch.memory.buffers[:], watch.memory.unguarded = reply.buffers, reply.unguarded
        watch.launches += reply.launches
        self.compiled |= reply.compiled
        if reply.error:
            raise _error(reply)
        if isinstance(arrays, Resident):
            # Large results are judged in blocks, where the reference's are.
            return Outcome(self._placed(reply.results), reply.arguments and self._placed(reply.arguments))
        return Outcome(reply.results, reply.arguments)

    def _placed(self, arrays: Sequence[np.ndarray]) -> Resident:
        return Resident([*map(backends.load("torch", self._worker.device).put, arrays)])

    def lines_run(self, arrays: Sequence[np.ndarray]) -> int:
        with suppress(Died):
            return self._worker.run(
                self._call(arrays, False, conditions.Conditions())._replace(counts_lines=True)
            ).lines
        return 0

    def _call(self, arrays: Sequence[np.ndarray], audit: bool, given: conditions.Conditions) -> wire.Call:
        case = self._case
        state = {name: case.signature.position(name) for name in case.parameters}
        given = given._replace(earlier=given.earlier and [*given.earlier])
        arity = len(case.signature.slots)
        return wire.Call(
            case.template.args, state, arity, case.written, self._transform, given, wire.packed(arrays), audit
        )


def _error(reply: wire.Reply) -> Exception:
    """The answer's exception, under its own name."""
    assert reply.error is not None
    name, text = reply.error
    return Refusal(text) if name == "Unsupported" else type(name, (Exception,), {})(text)
