"""Keeps the end of what a worker prints, however much that is, for the record of a crash.

The output goes down a pipe to a small process that runs this file. A thread would not do: it could not read while a
kernel prints with the interpreter's lock held, and it would die with the worker's last words unread.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from pathlib import Path

# Written into the output: what came before belongs to another test; all that came before has reached the file.
_BEGIN, _END = b"\0optest: begin\0", b"\0optest: end\0"
_KEPT, _MOST = 2**16, 2**20
# A process that the worker started may hold the pipe open after the worker is gone.
_WAIT_SECONDS = 2.0


class Drain:
    """Whatever is written to `descriptor` ends up in the file."""

    def __init__(self, file: Path) -> None:
        source, self.descriptor = os.pipe()
        with file.open("w+b") as stream:
            # In a session of its own, so that Ctrl-C passes it by. It ends when the pipe has no writer left.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__],
                stdin=source,
                stdout=stream,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        os.close(source)

    def begin(self) -> None:
        os.write(self.descriptor, _BEGIN)

    def end(self) -> None:
        """For the death of a child, which leaves the pipe open."""
        os.write(self.descriptor, _END)


def last_output(file: Path) -> str:
    """What a dead process printed since `begin`. Empty if it had no drain."""
    deadline = time.monotonic() + _WAIT_SECONDS
    try:
        while not (output := file.read_bytes()).endswith(_END) and time.monotonic() < deadline:
            time.sleep(0.005)
    except OSError:
        return ""
    return output.rpartition(_BEGIN)[2].replace(_END, b"")[-_KEPT:].decode(errors="replace")


def _serve() -> None:
    tail = b""
    with open(1, "wb", buffering=0) as file:
        while chunk := os.read(0, _KEPT):
            tail = (tail + chunk)[-_KEPT:]
            if file.tell() > _MOST:
                file.seek(0)
                file.truncate()
                chunk = tail
            file.write(chunk)
        file.write(_END)


if __name__ == "__main__":
    _serve()
