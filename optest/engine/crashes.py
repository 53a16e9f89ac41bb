"""Name what is running in the stack that Python prints when the process crashes, since a script has no runner to."""

from __future__ import annotations

import faulthandler
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, TypeVar

Result = TypeVar("Result")
_STANDARD_ERROR = 2


@contextmanager
def stack_printed() -> Iterator[None]:
    if faulthandler.is_enabled():
        yield
        return
    faulthandler.enable(_STANDARD_ERROR, all_threads=False)
    try:
        yield
    finally:
        faulthandler.disable()


def _call(action: Callable[[], Any]) -> Any:
    return action()


def named(words: str, action: Callable[[], Result]) -> Result:
    """Run the action in a frame that has these words for its name."""
    return FunctionType(_call.__code__.replace(co_name=f"<optest: {words}>"), globals())(action)
