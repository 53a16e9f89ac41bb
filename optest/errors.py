"""The errors that optest raises on purpose."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any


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
    """A route needs a program that this machine lacks, such as a C++ compiler."""


class RouteNotTaken(Exception):
    """A program is not what its route claims: it fell back to a kernel, or fixed an unknown size."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """End an error message with the nearest choice, or with all of them."""
    names = sorted(choices)
    close = difflib.get_close_matches(str(word), names, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"
