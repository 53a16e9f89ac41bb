"""What the runner asks of the operating system."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def _short_name(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


def journal_folder(run_id: str) -> Path:
    return Path(tempfile.gettempdir(), f"optest-{_short_name(run_id)}")


def resume_file(folder: Path, nodeid: str) -> Path:
    """Where the journal of a test waits for its next attempt."""
    return folder / f"{_short_name(nodeid)}.resume"


def stop_file(folder: Path) -> Path:
    """Once this exists, workers begin no further test."""
    return folder / "stop"


def die_with_parent() -> None:
    """A worker that is stuck in native code would never notice that its controller was killed."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


@contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """CI cancels a job with SIGTERM, and wants the reports of what has run. Another's handler is left in place."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    owner, interrupted = os.getpid(), False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        if os.getpid() != owner:  # A fork has inherited this.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        elif not interrupted:  # `timeout` sends the signal twice, and the second must not cost the reports.
            interrupted = True
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def no_core_dumps() -> None:
    """A dump of a process that holds a framework takes seconds and gigabytes, for each crash."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


def threads() -> frozenset[str] | None:
    """The ids of this process's threads, native ones included, where the system tells."""
    try:
        return frozenset(os.listdir("/proc/self/task"))
    except OSError:
        return None


def kill(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def cores() -> int:
    """How many cores this process may use, within a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, -(-quota // period))
    return count
