"""Tell a test that did something by itself from one that returned at once, as many do without a GPU."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

# Where the functions that run an op or a program live.
_RUNNING = ("paddle.tensor.", "paddle.nn.", "paddle.base.executor")


class Activity:
    """Watches calls until the first assertion or op, and then costs nothing."""

    seen = False

    @contextmanager
    def watching(self, method: Any) -> Iterator[None]:
        code = getattr(method, "__code__", None)
        # An assert statement calls nothing, and a profiler that is already there must stay.
        if sys.getprofile() is not None or (code and any(map(_is_assertion, dis.get_instructions(code)))):
            self.seen = True
        else:
            sys.setprofile(self._look)
        try:
            yield
        finally:
            self._stop()

    def notice(self) -> None:
        self.seen = True
        self._stop()

    def _stop(self) -> None:
        if sys.getprofile() == self._look:
            sys.setprofile(None)

    def _look(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            module = str(frame.f_globals.get("__name__"))
            if frame.f_code.co_name.startswith("assert") or module.startswith(_RUNNING):
                self.notice()
        elif event == "c_call" and str(getattr(function, "__module__", "")).endswith(".ops"):
            self.notice()


def _is_assertion(instruction: dis.Instruction) -> bool:
    return instruction.opname == "LOAD_ASSERTION_ERROR" or instruction.argval == "AssertionError"
