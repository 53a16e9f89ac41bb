"""Import Paddle, and undo what the import does to the process."""

from __future__ import annotations

import ctypes
import faulthandler
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from optest.backends.state import python_state_kept

# Paddle's handler for these allocates memory, so it can hang on a damaged heap, and it displaces faulthandler.
_SIGNALS = ("SIGSEGV", "SIGILL", "SIGFPE", "SIGABRT", "SIGBUS", "SIGTERM")
_SIGACTION_BYTES = 512


@contextmanager
def _signal_handlers_kept() -> Iterator[None]:
    """Python's signal module cannot see a handler that C code installed, such as faulthandler's."""
    if os.name != "posix":
        yield
        return
    sigaction = ctypes.CDLL(None).sigaction
    saved = {int(getattr(signal, name)): ctypes.create_string_buffer(_SIGACTION_BYTES) for name in _SIGNALS}
    for number, action in saved.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in saved.items():
            sigaction(number, action, None)


def _paddle_handles_crashes() -> bool:
    if os.name != "posix":
        return False
    system = ctypes.CDLL(None)
    # A sigaction starts with the handler's address, and a Dl_info with the name of the library that holds it.
    action, library = (ctypes.c_void_p * (_SIGACTION_BYTES // 8))(), (ctypes.c_char_p * 4)()
    system.sigaction(int(signal.SIGSEGV), None, action)
    found = hasattr(system, "dladdr") and system.dladdr(ctypes.c_void_p(action[0]), library)
    return bool(found) and os.path.basename(library[0] or b"").startswith((b"libpaddle", b"libphi"))


def _remove_crash_handler(module: Any) -> None:
    """Somebody else imported Paddle, so the handlers that it displaced have to be installed anew."""
    module.disable_signal_handler()
    # Only the main thread may install a handler, and a process may have no standard error.
    with suppress(ValueError, TypeError):
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))  # type: ignore[arg-type]
    if faulthandler.is_enabled():
        faulthandler.disable()
        faulthandler.enable(2)


def _load() -> Any:
    if "paddle" in sys.modules:
        module = importlib.import_module("paddle")
        if _paddle_handles_crashes():
            _remove_crash_handler(module)
        return module
    # Paddle sets this to 1, which would also slow every library and process started later.
    threads_were_set = "OMP_NUM_THREADS" in os.environ
    try:
        with python_state_kept(), _signal_handlers_kept(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return importlib.import_module("paddle")
    finally:
        if not threads_were_set:
            os.environ.pop("OMP_NUM_THREADS", None)


paddle = _load()
