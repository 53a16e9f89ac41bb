"""The errors that optest raises on purpose."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")

# The frameworks raise a RuntimeError or the like when memory runs out or a device fails. Only its text tells.
_OF_THE_MACHINE = re.compile(
    r"out ?of ?memory|can(no|')t allocate|bad_alloc|resource_?exhausted|AcceleratorError"
    r"|\b(CUDA|HIP|XPU|MPS|NCCL)[ _]error|\bCU(BLAS|DNN|SOLVER|FFT)_(STATUS_)?(ALLOC|EXEC|INTERNAL)",
    re.IGNORECASE,
)


class OptestError(Exception):
    """A mistake in what optest was given. The message names the cause and the fix."""


class CaseError(OptestError):
    """A case is declared wrongly."""


class UsageError(OptestError):
    """An option, a setting or a stored file is wrong."""


class BackendMissing(OptestError):
    """A backend's framework is not installed. The message holds the install command."""


class CheckError(AssertionError):
    """A check failed, or its declared inputs could not be judged. `records` holds all that was found."""

    def __init__(self, message: str, records: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.records = list(records)


class Unsupported(Exception):
    """A backend recognised a refusal, such as no kernel for a dtype or nothing to decompose."""


class Refusal(Unsupported):
    """The framework raised an error that declines a dtype or a derivative. It must do so for all inputs or for none."""


class ToolMissing(Exception):
    """A route or a probe needs something that this machine lacks, such as a C++ compiler."""


class RouteNotTaken(Exception):
    """A program is not what its route claims: it fell back to a kernel, or fixed an unknown size."""


class Died(Exception):
    """The code under test runs in a process of its own, which crashed, ended or hung."""


def is_machine_error(error: BaseException) -> bool:
    """Whether memory ran out or a device failed. That says nothing about the inputs, so it must never excuse any."""
    if isinstance(error, MemoryError) or _OF_THE_MACHINE.search(f"{type(error).__name__}: {error}"):
        return True
    return error.__cause__ is not None and is_machine_error(error.__cause__)


@contextmanager
def tolerating(told: Callable[[Exception], object] | None = None) -> Iterator[None]:
    """For a user's code, such as a reference, on inputs that optest made up. It may reject them, and `told` gets why.

    This is the only place where a reference's errors are caught.
    """
    try:
        yield
    except Exception as error:
        if is_machine_error(error):
            raise
        if told:
            told(error)


def tried(action: Callable[[], Result], told: Callable[[Exception], object] | None = None) -> Result | None:
    """The result of an action while `tolerating` its errors, or None."""
    with tolerating(told):
        return action()
    return None


def suggest(word: object, choices: Iterable[str]) -> str:
    """End an error message with the nearest choice, or with all of them."""
    names = sorted(choices)
    close = difflib.get_close_matches(str(word), names, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"
