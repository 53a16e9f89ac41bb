"""The options under which a compat call runs the checks, and the way its records take to the runner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from optest.api import runner
from optest.explain.reproduce import SHRINKING
from optest.results.options import Observer, Options
from optest.results.records import Check, Record


@dataclass
class _Annotating(Observer):
    runner: Observer
    notes: Sequence[str]
    searches: bool

    def begin_probe(self, check: Check, variant: str, probe: str) -> bool:
        return self.runner.begin_probe(check, variant, probe)

    def begin_aid(self, name: str) -> bool:
        return (self.searches or name != SHRINKING) and self.runner.begin_aid(name)

    def end_aid(self) -> None:
        self.runner.end_aid()

    def record(self, record: Record) -> None:
        record.notes = [*record.notes, *self.notes]
        if record.status == "failed" and record.dtype in ("float64", "complex128") and (record.used or 1e6) < 1e5:
            record.notes.append("an error this small usually means a constant or a step in float32")
        self.runner.record(record)


def relayed(device: str, notes: Sequence[str], base_only: bool, searches: bool, explains: bool) -> Options:
    """A test says nothing of the op's domain, so edge probes run only on request.

    Without `searches`, a failure's script has the test's own inputs. Without `explains`, there is none.
    """
    options = runner.for_cases().options
    probes = ("base",) if base_only else options.probes or ("base",)
    observer = _Annotating(options.observer, notes, searches)
    return replace(options, device=device, probes=probes, shrink=options.shrink and explains, observer=observer)
