"""What the reports say besides the tables: what went wrong, and every allowance that was made."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from optest.report.coverage import RANK, CheckState, Coverage, Score, measure
from optest.report.text import counted
from optest.results import known
from optest.results.file import BAD, PlainTest, Run
from optest.results.records import Record


@dataclass(frozen=True)
class Failure:
    """The checks of one op on one backend that ended badly in one way, with the plainest record among them."""

    record: Record
    checks: int


@dataclass(frozen=True)
class Fault:
    """A known-fault entry, and how many checks it matched in this run."""

    id: str
    entry: dict[str, Any]
    checks: int
    # It no longer fails, which fails the run.
    stale: bool


@dataclass(frozen=True)
class Override:
    source: str
    values: str
    reason: str
    cases: list[str]
    checks: int


@dataclass(frozen=True)
class ProbeOff:
    case: str
    probes: list[str]
    reason: str


@dataclass(frozen=True)
class Digest:
    """A run, its coverage, and its lists. Each list has an order that does not depend on the order of the records."""

    run: Run
    coverage: Coverage
    failures: list[Failure]
    tests: list[PlainTest]
    faults: list[Fault]
    overrides: list[Override]
    probes_off: list[ProbeOff]


def summarise(run: Run) -> Digest:
    coverage = measure(run)
    verdicts = coverage.verdicts
    return Digest(
        run,
        coverage,
        _failures(verdicts),
        bad_tests(run),
        _faults(run, verdicts),
        _overrides(verdicts),
        _probes_off(verdicts),
    )


def known_counts(run: Run) -> str:
    """How many of the entries that matched are wrong results, and how many precision limits. Empty if none did."""
    kinds = [run.faults.get(name, {}).get("kind") for name in {record.fault for record in run.records if record.fault}]
    limits = kinds.count("precision")
    return f"{counted(len(kinds) - limits, 'wrong result')}, {counted(limits, 'precision limit')}" if kinds else ""


def bad_tests(run: Run) -> list[PlainTest]:
    return [test for _, test in sorted(run.tests.items()) if test.status in BAD]


def version_of(run: Run, backend: str) -> str:
    """Such as `2.13.0 (cpu)`; several if runs were combined, and empty if the backend was never loaded."""
    return ", ".join(
        sorted({f"{item.version} ({item.device})" for item in run.environments if item.backend == backend})
    )


def scope_notes(run: Run) -> list[str]:
    """Why a complete run still tells only part of the story."""
    notes = []
    if run.shard and run.shard[1] > 1:
        notes.append(f"This is shard {run.shard[0]} of {run.shard[1]}; optest combine gives the whole run.")
    if run.probes:
        notes.append(f"Only these probes were run: {', '.join(map(str, run.probes))}.")
    return notes


def declared_detail(score: Score) -> str:
    return f"{score.passed:,} of {counted(score.checks, 'check')} passed"


def gaps_detail(score: Score) -> str:
    if not score.gaps:
        return "no decomposable op is known to lack a case"
    return f"{counted(score.gaps, 'decomposable op')} with no case, beside {score.ops:,} with one"


def listed(value: object) -> str:
    """A value of a known-fault entry, which may be a list."""
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def telling_first(record: Record) -> tuple[int, bool, str, str]:
    """Sort a check's records: the worst status, and within it the declared inputs before the edge probes."""
    return RANK[record.status], record.probe != "base", record.probe, record.variant


def _failures(verdicts: Iterable[CheckState]) -> list[Failure]:
    groups: dict[tuple[int, str, str], list[CheckState]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.state in BAD and verdict.records:
            groups[RANK[verdict.state], verdict.check.op, verdict.check.backend].append(verdict)
    failures = []
    for _, group in sorted(groups.items()):
        # A fault shows most plainly where it first appears: at the lowest order, with known sizes, in full precision.
        first = min(group, key=lambda item: (item.check.order, item.check.dynamic, item.check.dtype != "float64"))
        failures.append(Failure(min(first.records, key=telling_first), len(group)))
    return failures


def _faults(run: Run, verdicts: Iterable[CheckState]) -> list[Fault]:
    matched = Counter(
        name for verdict in verdicts for name in {record.fault for record in verdict.records if record.fault}
    )
    stale = set(known.stale(run))
    names = sorted({*run.faults, *matched}, key=lambda name: (name not in stale, not matched[name], name))
    return [Fault(name, run.faults.get(name, {}), matched[name], name in stale) for name in names]


def _overrides(verdicts: Iterable[CheckState]) -> list[Override]:
    cases: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for verdict in verdicts:
        for key in {_override_key(override) for record in verdict.records for override in record.overrides}:
            cases[key].append(verdict.check.case)
    return [Override(*key, sorted(set(names)), len(names)) for key, names in sorted(cases.items())]


def _override_key(override: dict[str, Any]) -> tuple[str, str, str]:
    values = ", ".join(f"{name} = {value}" for name, value in sorted(override.get("values", {}).items()))
    return str(override.get("source", "")), values, str(override.get("reason", ""))


def _probes_off(verdicts: Iterable[CheckState]) -> list[ProbeOff]:
    probes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for verdict in verdicts:
        for record in verdict.records:
            if record.status == "skipped" and record.probe != "base":
                probes[record.case, record.message].add(record.probe)
    return [ProbeOff(case, sorted(names), reason) for (case, reason), names in sorted(probes.items())]
