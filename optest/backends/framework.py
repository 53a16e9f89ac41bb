"""Reading a framework's refusals, and reaching the parts of it that may be gone in another release."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any

from optest.errors import Unsupported


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:240]


def recognising(framework: str, patterns: Sequence[str]) -> Callable[[], AbstractContextManager[None]]:
    """Make a context in which an error that matches a pattern becomes `Unsupported`."""
    refusals = re.compile("|".join(patterns), re.IGNORECASE)

    @contextmanager
    def recognised() -> Iterator[None]:
        try:
            yield
        except (RuntimeError, TypeError, ValueError) as error:
            if refusals.search(str(error)):
                raise Unsupported(f"{framework} refuses: {first_line(error)}") from error
            raise

    return recognised


def private_lookup(release: str, tested: str) -> Callable[[str, str], Any]:
    """Make a function from a module's name and a dotted name to that object. A missing one is `Unsupported`."""

    @cache
    def lookup(module: str, name: str) -> Any:
        try:
            return attrgetter(name)(import_module(module))
        except (ImportError, AttributeError) as error:
            message = f"this route needs {module}.{name}, which {release} lacks; it is known to work with {tested}"
            raise Unsupported(message) from error

    return lookup
