"""An exception as a failure: its message, the lines of the user's own code that led to it, and its causes."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from linecache import getline
from pathlib import Path
from traceback import walk_tb

from optest.judge.verdict import Verdict, failure

# Any other code is the user's own, also if it is installed as a package.
_MACHINERY = frozenset({"torch", "triton", "jax", "jaxlib", "paddle", "numpy", "scipy", "ml_dtypes", "optest"})
_ENGINE = Path(__file__).parents[1] / "engine"
_MOST_FRAMES, _MOST_CAUSES = 6, 3


def raised(error: BaseException) -> Verdict:
    lines = [f"raised {type(error).__name__}: {str(error).strip():.1500}", *_own_lines(error)]
    for cause in list(causes(error))[-_MOST_CAUSES:]:
        lines += [f"  caused by {type(cause).__name__}: {str(cause).strip():.500}", *_own_lines(cause)]
    return failure("error", "\n".join(dict.fromkeys(lines)))


def causes(error: BaseException) -> Iterator[BaseException]:
    """From the nearest to the first."""
    seen = {id(error)}
    while (cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__)) is not None:
        if id(cause) in seen:
            return
        seen.add(id(cause))
        yield (error := cause)


def _own_lines(error: BaseException) -> list[str]:
    lines, frames = [], list(walk_tb(error.__traceback__))
    # The stack that JAX adds as a cause starts in the test runner.
    ours = [at for at, (frame, _) in enumerate(frames) if Path(frame.f_code.co_filename).is_relative_to(_ENGINE)]
    for frame, number in frames[ours[-1] if ours else 0 :]:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        package = module.partition(".")[0]
        is_library = package in _MACHINERY or (package in sys.stdlib_module_names and package != "__main__")
        # The frames that JAX makes up for a trace have no globals.
        is_library |= module == "None" and not _MACHINERY.isdisjoint(Path(file).parts[-4:])
        if not is_library or module.startswith("optest.catalog"):
            lines.append(f"  {Path(file).name}:{number} in {frame.f_code.co_name}: {getline(file, number).strip()}")
    return lines[-_MOST_FRAMES:]
