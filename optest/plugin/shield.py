"""Cheap restarts. A new worker must import every case and framework again, which takes seconds; a fork does not.

So a worker that replaces a crashed one runs its tests in a child, and forks another whenever that dies.
"""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Generic, NoReturn, TypeVar

from optest.plugin import processes

Result = TypeVar("Result")


class Shield(Generic[Result]):
    """Calls a function in a child process, which lives from call to call until it dies."""

    def __init__(self, function: Callable[..., Result], tear_down: Callable[[], None]) -> None:
        self._function, self._tear_down = function, tear_down
        self._threads = processes.threads()
        self._child: tuple[int, Connection] | None = None
        # What children have imported, and this process not yet.
        self._modules: list[str] = []

    def ready(self) -> bool:
        """Whether there is a child, or one could safely be made. If not, there never will be."""
        if self._child is None and self._threads is not None:
            while self._modules:
                with suppress(Exception):
                    import_module(self._modules.pop(0))
            if self._is_alone():
                self._child = self._fork()
            else:
                self._threads = None
        return self._child is not None

    def _is_alone(self) -> bool:
        """A fork has no other threads, so a framework that has started some would wait for them for ever."""
        for _ in range(5):
            if self._threads is not None and (processes.threads() or {""}) <= self._threads:
                return True
            time.sleep(0.02)  # A thread that was just stopped takes a moment to go.
        return False

    def _fork(self) -> tuple[int, Connection]:
        near, far = Pipe()
        with warnings.catch_warnings():
            # Python and JAX warn of any other thread, and the only ones here are xdist's, which the child never needs.
            warnings.simplefilter("ignore")
            pid = os.fork()
        if pid == 0:
            near.close()
            self._serve(far)
        far.close()
        return pid, near

    def _serve(self, connection: Connection) -> NoReturn:
        try:
            processes.die_with_parent()
            imported = set(sys.modules)
            while (arguments := connection.recv()) is not None:
                result = self._function(*arguments)
                fresh = [] if len(sys.modules) == len(imported) else [*sys.modules.keys() - imported]
                imported.update(fresh)
                connection.send((result, sorted(fresh)))
            self._tear_down()
        finally:
            os._exit(0)

    def call(self, *arguments: Any) -> Result | None:
        """None if the child died."""
        assert self._child is not None
        pid, connection = self._child
        with suppress(EOFError, OSError):
            connection.send(arguments)
            # A process that the child started may hold the pipe open after the child is gone.
            while not connection.poll(1):
                if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    raise EOFError
            result, modules = connection.recv()
            self._modules += modules
            return result
        processes.kill(pid)
        self.close()
        return None

    def close(self) -> None:
        if self._child is not None:
            pid, connection = self._child
            with suppress(OSError):
                connection.send(None)
            connection.close()
            os.waitpid(pid, 0)
            self._child = None
