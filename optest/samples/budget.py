"""A limit on the time of checks that nobody chose one by one."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from optest.backends.holders import is_library

# Nearly all looks find a library at work, and so they must be many.
_SECONDS_BETWEEN_LOOKS = 0.002


class OutOfTime(BaseException):
    """It says nothing of the op or its inputs, so no handler of their errors may catch it."""


@dataclass
class Budget:
    """It counts the processor time of this thread, which a busy machine or a pool of threads does not change."""

    # Why a probe did not run.
    reason: str = ""
    end: float = math.inf

    def require(self) -> None:
        if self.end < math.inf and time.thread_time() > self.end:
            raise OutOfTime(self.reason)

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Within a run of the user's code too: on a probe's inputs, a solver may never end."""

        def look(_: int, frame: FrameType | None) -> None:
            # A library may be compiling, or putting something back.
            if frame and not is_library(frame.f_globals.get("__name__")):
                self.require()

        if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
            yield
            return
        handler = signal.signal(signal.SIGVTALRM, look)
        timer = signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_LOOKS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
            signal.signal(signal.SIGVTALRM, handler or signal.SIG_DFL)
