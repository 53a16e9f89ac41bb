"""Follow the calls of a test that make checks, to tell an error that the test caught from one that nobody saw."""

from __future__ import annotations

import dis
from collections.abc import Callable
from functools import wraps
from types import TracebackType
from typing import ParamSpec, TypeVar

from optest.api import runner
from optest.errors import CheckError, OptestError

__unittest = __tracebackhide__ = True

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# These catch an error only to print it, or to keep it for whoever asks.
_CARRIERS = ("threading", "concurrent", "multiprocessing", "asyncio")


def loss(call: runner.Call) -> str:
    """Why a test that has ended cannot know the outcome of this call. Empty if it can."""
    if call.running:
        return "a check was still running in another thread when the test ended; wait for that thread"
    if call.error is None or _was_caught(call.error.__traceback__):
        return ""
    return (
        "a check raised in a thread, a task or a finalizer, and the error never reached the test; "
        f"to expect it, catch it there or around the future's result():\n{call.error}"
    )


def followed(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Have each call noted on the runner of the test that makes it."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        call = runner.Call()
        if (calls := runner.active().calls) is not None:
            calls.append(call)
        try:
            return function(*args, **kwargs)
        except (CheckError, OptestError) as error:
            call.error = error
            raise
        finally:
            call.running = False

    return wrapper


def _was_caught(trace: TracebackType | None) -> bool:
    """A traceback grows as its error travels, so it begins at the last frame that the error reached.

    That frame caught the error, unless it passed it on to native code, as a task or a finalizer does.
    """
    if trace is None:  # unittest's `assertRaises` removes it.
        return True
    frame = trace.tb_frame
    if str(frame.f_globals.get("__name__")).partition(".")[0] in _CARRIERS:
        return False
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    raised_again = dis.opname[operation] == "RERAISE" or (dis.opname[operation], argument) == ("RAISE_VARARGS", 0)
    return frame.f_lasti != trace.tb_lasti and not raised_again
