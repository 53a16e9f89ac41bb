"""How many of the faults that `--strength` planted each case saw."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction

from optest.report.coverage import percent
from optest.report.tables import ordered_dtypes
from optest.results.file import Run
from optest.results.records import Record


@dataclass
class Strength:
    planted: int = 0
    seen: int = 0
    # Those that exceed the tolerance policy, and those of them that were not seen.
    excess: int = 0
    missed: int = 0
    # Each with the dtypes in which it survived.
    survivors: dict[str, list[str]] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        found = record.strength or {}
        for name in ("planted", "seen", "excess", "missed"):
            setattr(self, name, getattr(self, name) + found.get(name, 0))
        for fault in found.get("survivors", ()):
            self.survivors[fault] = sorted({*self.survivors.get(fault, ()), record.dtype})

    @property
    def share(self) -> Fraction:
        return Fraction(self.seen, self.planted or 1)

    def __str__(self) -> str:
        return f"{percent(self.share)} ({self.seen:,} of {self.planted:,})"

    def beyond_policy(self) -> str:
        seen = self.excess - self.missed
        return f"{percent(Fraction(seen, self.excess or 1))} ({seen:,} of {self.excess:,})"

    def listed(self) -> list[str]:
        return [f"{fault} ({', '.join(dtypes)})" for fault, dtypes in sorted(self.survivors.items())]


def by(attribute: str, records: Iterable[Record]) -> dict[str, Strength]:
    """By case or by dtype, the weakest first. Empty for a run without `--strength`."""
    found: dict[str, Strength] = defaultdict(Strength)
    for record in records:
        if record.strength and record.strength.get("planted"):
            found[getattr(record, attribute)].add(record)
    return dict(sorted(found.items(), key=lambda item: (item[1].share, item[0])))


def by_dtype(run: Run) -> str:
    """The shares seen of the faults that exceed the tolerance policy."""
    found = by("dtype", run.records)
    return ", ".join(f"{dtype} {found[dtype].beyond_policy()}" for dtype in ordered_dtypes(found))
