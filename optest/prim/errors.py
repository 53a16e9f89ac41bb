"""The engine's errors."""

from __future__ import annotations

import sysconfig
import traceback
from pathlib import Path

from optest.errors import OptestError

_ENGINE = Path(__file__).parent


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
    """The innermost line on the stack that belongs to a rule or to the user, not to the engine or a library."""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    frames = [
        frame
        for frame in reversed(traceback.extract_stack())
        if _ENGINE not in Path(frame.filename).parents or Path(frame.filename).parent.name == "ops"
    ]
    # A rule may itself be installed as a library, so only numpy and the standard library's own files are passed over.
    for frame in frames:
        path = Path(frame.filename)
        if "numpy" not in path.parts and str(path.parent) not in libraries:
            return f"{frame.filename}:{frame.lineno}, in {frame.name}: {frame.line}"
    return "an unknown line"
