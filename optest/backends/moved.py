"""Recognise that a release of a framework has reshaped a private part on which one of optest's routes rests."""

from __future__ import annotations

import re
import sys
from collections import Counter
from traceback import walk_tb

from optest.backends.framework import first_line

# The modules that hold such uses. They run no op of the user's but through the framework.
_PRIVATE = re.compile(r"optest\.backends\.(torch|jax|paddle)_backend\.(?:private|dynamo)")


def moved(error: BaseException) -> str:
    """Why the route is lost, if that is what the error means; otherwise empty."""
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__)]
    if not modules or not isinstance(error, AttributeError | KeyError | TypeError | RecursionError):
        return ""
    # Where a recursion ends is chance.
    culprit = Counter(modules).most_common(1)[0][0] if isinstance(error, RecursionError) else modules[-1]
    if not (found := _PRIVATE.fullmatch(culprit)):
        return ""
    return (
        f"optest's own code for this route does not work with {found[1]} {sys.modules[found[1]].__version__} "
        f"({type(error).__name__}: {first_line(error)})"
    )
