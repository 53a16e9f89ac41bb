"""How far a run has got: one line that is rewritten on a terminal, and a line now and then in a log."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TextIO


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._live = stream.isatty()
        self._started = time.monotonic()
        self._due = 0.0
        self._counts = self._shown = (0, 0, 0)

    def update(self, finished: int, failed: int, planned: int) -> None:
        self._counts = (finished, failed, planned)
        if planned and time.monotonic() >= self._due:
            self._show()

    def close(self) -> None:
        if self._counts != self._shown:
            self._show()
        if self._live and any(self._shown):
            self._write("\n")

    def _show(self) -> None:
        finished, failed, planned = self._shown = self._counts
        now = time.monotonic()
        self._due = now + (0.1 if self._live else 10.0)
        text = f"[{100 * finished // planned:3}%] {finished:,} of {planned:,} tests in {now - self._started:.0f} s"
        text += f", {failed:,} failed" if failed else ""
        self._write(f"\r{text}" if self._live else f"{text}\n")

    def _write(self, text: str) -> None:
        with suppress(OSError):  # Nobody is watching any more, which is no reason to lose the run.
            self._stream.write(text)
            self._stream.flush()
