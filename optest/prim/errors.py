"""The engine's errors."""

from __future__ import annotations

import inspect
import linecache
import traceback

from optest.errors import OptestError


class OpError(OptestError, ValueError):
    """An op was given a wrong argument."""


class IndexRangeError(OpError, IndexError):
    """An index is out of range."""


class RuleError(OptestError):
    """An op's kernel or rule is missing, or breaks the calling convention."""


class TraceError(OptestError, TypeError):
    """Traced code asked for something that is known only at run time."""


class UnknownSizeError(TraceError):
    """Traced code asked for the value of an unknown size."""


def blamed_line() -> str:
    """The innermost line on the stack that belongs to a rule or to the user, not to the engine or numpy."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        if module.startswith("optest.prim.ops.") or not module.startswith(("optest.prim.", "numpy.")):
            return f"{code.co_filename}:{line}, in {code.co_name}: {linecache.getline(code.co_filename, line).strip()}"
    return "an unknown line"
