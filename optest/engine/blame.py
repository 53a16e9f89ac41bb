"""Tell an error in optest's own code from one in the code under test."""

from __future__ import annotations

import sys
import traceback

import optest
from optest.errors import OptestError

# Code that is neither the op, nor its reference, nor an outside backend.
_LIBRARIES = frozenset({"optest", "numpy", "ml_dtypes", "torch", "jax", "jaxlib", "paddle", *sys.stdlib_module_names})
_FRAMEWORKS = ("numpy", "torch", "jax", "paddle")


def escaped_the_engine(error: BaseException) -> bool:
    """The engine turns whatever the op raises into a record, so an error that leaves it is not the op's."""
    if not isinstance(error, Exception) or isinstance(error, OptestError | AssertionError | MemoryError):
        return False
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)]
    if "optest.engine.run" not in modules:
        return False
    inner = modules[modules.index("optest.engine.run") :]
    return all(name.partition(".")[0] in _LIBRARIES and name != "__main__" for name in inner)


def describe(error: BaseException) -> str:
    versions = [f"{name} {sys.modules[name].__version__}" for name in _FRAMEWORKS if sys.modules.get(name)]
    trace = "".join(traceback.format_exception(type(error), error, error.__traceback__, limit=-6, chain=False))
    return (
        "an error in optest itself, which says nothing about the op; please report it "
        f"(optest {optest.__version__}, {', '.join(versions)})\n{trace.rstrip()}"
    )
