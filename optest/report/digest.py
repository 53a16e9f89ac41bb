"""What the reports say besides the tables: what went wrong, and every allowance that was made."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from optest.report import failures, scripts, unjudged
from optest.report.coverage import NOT_JUDGED, CheckState, Coverage, Score, measure, percent
from optest.report.gates import Exit, Gates, judge
from optest.report.text import counted, some, state_name
from optest.results import known
from optest.results.file import PlainTest, Run


@dataclass(frozen=True)
class Fault:
    """A known-fault entry, and how many checks it matched in this run."""

    id: str
    entry: dict[str, Any]
    checks: int
    # It no longer fails, which fails the run.
    stale: bool
    # It would explain any wrong value, so it switches its checks off.
    wide: bool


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
    verdict: Exit
    coverage: Coverage
    failures: list[failures.Failure]
    # The name of the file for each script.
    scripts: dict[str, str]
    unjudged: list[unjudged.Reason]
    tests: list[PlainTest]
    # The known-fault entries that matched or are stale.
    faults: list[Fault]
    overrides: list[Override]
    probes_off: list[ProbeOff]

    @property
    def headline(self) -> str:
        """What was selected, and how it ended."""
        counts = self.coverage.counts()
        deselected = counts.pop("deselected", 0)
        parts = [f"{count:,} {state_name(state)}" for state, count in counts.items() if state not in NOT_JUDGED]
        if left := {state: count for state, count in counts.items() if state in NOT_JUDGED}:
            each = ", ".join(f"{count:,} {state}" for state, count in left.items()) if len(left) > 1 else min(left)
            parts.append(f"{sum(left.values()):,} not judged ({each})")
        text = f"{counted(sum(counts.values()), 'check')}: {', '.join(parts)}." if counts else "No checks."
        return text + f" {deselected:,} more {'was' if deselected == 1 else 'were'} deselected." * bool(deselected)


def summarise(run: Run, verdict: Exit | None = None) -> Digest:
    """Without a verdict, the run is judged as it would be with no gates."""
    coverage = measure(run)
    verdicts = coverage.verdicts
    failed = failures.gather(run.records)
    return Digest(
        run,
        verdict or judge(run, Gates()),
        coverage,
        failed,
        scripts.names(failed),
        unjudged.reasons([*verdicts, *coverage.needless]),
        failures.of_tests(run),
        _faults(run, verdicts),
        _overrides(verdicts),
        _probes_off(verdicts),
    )


def known_counts(run: Run) -> str:
    """How many of the entries that matched are wrong results, and how many precision limits. Empty if none did."""
    met = {name for record in run.records for name in record.faults}
    limits, wide = sum(run.faults.get(name, {}).get("kind") == "precision" for name in met), met & known.wide(run)
    text = f"{counted(len(met) - limits, 'wrong result')}, {counted(limits, 'precision limit')}" if met else ""
    return text + f"; wrong values are switched off by {some(sorted(wide), 3)}" * bool(wide)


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


def figures(digest: Digest) -> list[list[str]]:
    """A header, and rows from which the coverage figures can be worked out. The total counts each op once."""
    coverage = digest.coverage
    deselected = Counter(each.check.backend for each in coverage.verdicts if each.state == "deselected")

    def row(name: str, version: str, score: Score, left_out: int, unknown: int = 0, loaded: bool = True) -> list[str]:
        counts = (score.passed, score.checks - left_out - unknown, left_out, score.checks)
        gaps = (f"{score.ops:,}", f"{score.gaps:,}" if loaded else "not known", percent(score.overall))
        return [name, version, *(f"{n:,}" for n in counts), percent(score.declared), *gaps]

    header = ["backend", "version", "passed", "selected", "deselected", "declared", "of declared checks"]
    rows = [[*header, "ops", "gaps", "including gaps"]]
    for name, score in coverage.backends.items():
        rows.append(
            row(name, version_of(digest.run, name) or "not loaded", score, deselected[name], 0, name in coverage.gaps)
        )
    if coverage.unknown:
        rows.append(["broken cases and deselected tests", "", "", "", "", f"{coverage.unknown:,}", "", "", "", ""])
    if len(rows) != 2:
        rows.append(row("total", "", coverage.total, deselected.total(), coverage.unknown, bool(coverage.gaps)))
    return rows if digest.verdict.shows_gaps else [each[: len(header)] for each in rows]


def listed(value: object) -> str:
    """A value of a known-fault entry, which may be a list."""
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _faults(run: Run, verdicts: Iterable[CheckState]) -> list[Fault]:
    matched = Counter(name for verdict in verdicts for name in {x for record in verdict.records for x in record.faults})
    stale, wide = set(known.stale(run)), known.wide(run)
    names = sorted({*stale, *matched}, key=lambda name: (name not in stale, name))
    return [Fault(name, run.faults.get(name, {}), matched[name], name in stale, name in wide) for name in names]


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
