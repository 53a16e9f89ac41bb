"""Beyond what its example shows, an op must be right or refuse. Tell which errors are refusals."""

from __future__ import annotations

from collections.abc import Callable

from optest.backends.framework import first_line, is_deliberate
from optest.errors import Died, Refusal, RouteNotTaken, ToolMissing, Unsupported, is_machine_error
from optest.explain.messages import circumstances
from optest.judge import Verdict
from optest.samples.point import Point
from optest.samples.sampler import Sample


def refusal(error: Exception, point: Point, sample: Sample, forward_runs: Callable[[], bool]) -> Verdict | None:
    """A layout that is not beyond the example may be declined only on purpose. A backward may decline nothing."""
    if sample.layout == "far_apart" and is_machine_error(error):
        return Verdict("skipped", f"the op wanted memory for all that lies between the rows: {first_line(error)}")
    own = error.__cause__ or error if isinstance(error, Refusal) else error
    if is_machine_error(error) or isinstance(own, Unsupported | ToolMissing | RouteNotTaken):
        return None
    may_refuse = sample.layout if point.case.must_accept else sample.is_beyond or (sample.layout and is_deliberate(own))
    if not may_refuse or isinstance(error, Died) or forward_runs():
        return None
    words = f"{type(own).__name__}: {first_line(own)}".removesuffix(": ")
    return Verdict("unsupported", f"the op refused {circumstances(point, sample)}: {words}")
