"""What a run covers. Records make a check's verdict, verdicts make a cell, and all of them make the two figures."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, TypeVar

from optest.report.gaps import untested
from optest.report.marks import IN_PART, SWITCHED_OFF
from optest.results import known
from optest.results.file import Run
from optest.results.records import Check, Record

# A cell takes the first state that any of its checks has. A pass that hides one of the later ones is marked.
STATES = ("crashed", "failed", "not_run", "known", "inconclusive", "passed", "skipped", "unsupported", "deselected")
RANK = {state: rank for rank, state in enumerate(STATES)}
# One record with one of these decides its check, whatever the other probes gave.
DECISIVE = ("crashed", "failed", "not_run", "known")
NOT_JUDGED = ("inconclusive", "skipped", "unsupported")
# The probes whose inputs the user wrote. All others are optest's own idea.
_DECLARED_PROBES = ("base", "errors")

Key = TypeVar("Key", bound=Hashable)


class Cell(NamedTuple):
    """A place in the matrix. It holds one check of each case that tests the op there."""

    op: str
    backend: str
    dtype: str
    route: str
    order: int
    dynamic: bool


class CheckState(NamedTuple):
    """How one check ended, over all its probes and route variants."""

    check: Check
    state: str
    # Something that the user declared was not judged: the check, or a part of it.
    caveat: bool
    records: Sequence[Record]
    # A known fault that would explain any wrong value has met it.
    switched_off: bool = False


class Tally(NamedTuple):
    """How the checks of a cell ended."""

    state: str
    passed: int
    checks: int
    caveat: bool
    switched_off: bool = False

    @property
    def mark(self) -> str:
        if self.state == "known" and self.switched_off:
            return SWITCHED_OFF
        return IN_PART if self.state == "passed" and self.caveat else self.state


@dataclass(frozen=True)
class Score:
    """The two coverage figures, as exact shares from 0 to 1."""

    passed: int
    checks: int
    # Ops that have a case, and ops that have a composite rule on some backend and no case there.
    ops: int
    gaps: int
    overall: Fraction

    @property
    def declared(self) -> Fraction:
        return Fraction(self.passed, self.checks or 1)


@dataclass(frozen=True)
class Coverage:
    """A run's verdicts, in the order of their checks, and what they add up to."""

    verdicts: Sequence[CheckState]
    # For the backends that were loaded. Those of the others are not known.
    gaps: dict[str, tuple[str, ...]]
    backends: dict[str, Score]
    total: Score
    # Broken cases and deselected hand-written tests. Each would have given at least one check, and counts as one.
    unknown: int
    # Checks below the order of an op's lowest composite rule. They could not have passed, so they are in no figure.
    needless: Sequence[CheckState]

    def selected(self) -> list[CheckState]:
        return [verdict for verdict in self.verdicts if verdict.state != "deselected"]

    def cells(self) -> dict[Cell, bool]:
        """Whether each is covered, for a gate: one of its checks passed, and all others that the backend can run."""
        states: dict[Cell, set[str]] = defaultdict(set)
        for verdict in self.verdicts:
            states[Cell(*verdict.check[1:])].add(verdict.state)
        return {cell: found - {"unsupported"} == {"passed"} for cell, found in states.items()}

    def counts(self) -> dict[str, int]:
        """How many checks ended in each state that occurs, the worst first."""
        counts = Counter(verdict.state for verdict in self.verdicts)
        return {state: counts[state] for state in STATES if counts[state]}


def measure(run: Run) -> Coverage:
    """Judge every check that was declared or recorded, whether or not it was selected."""
    found: dict[Check, list[Record]] = defaultdict(list)
    for record in run.records:
        found[record.check].append(record)
    asked = {*_DECLARED_PROBES, *run.probes}
    checks = sorted({*found, *run.plan})
    verdicts = [_verdict(check, found.get(check, ()), run.plan.get(check, True), asked) for check in checks]
    wide, needless = known.wide(run), _below_the_rules(verdicts)
    verdicts = [
        each._replace(switched_off=True) if any(wide.intersection(x.faults) for x in each.records) else each
        for each in verdicts
        if each.check not in needless
    ]

    own: dict[str, list[CheckState]] = defaultdict(list)
    for verdict in verdicts:
        own[verdict.check.backend].append(verdict)
    gaps, scores = {}, {}
    for backend in sorted(own):
        ops = {verdict.check.op for verdict in own[backend]}
        loaded = [item for item in run.environments if item.backend == backend]
        missing = untested((op for item in loaded for op in item.decomposable), ops)
        if loaded:
            gaps[backend] = missing
        passed = sum(verdict.state == "passed" for verdict in own[backend])
        overall = Fraction(passed, len(own[backend])) * Fraction(len(ops), len(ops) + len(missing))
        scores[backend] = Score(passed, len(own[backend]), len(ops), len(missing), overall)

    unknown = len(run.broken) + sum(test.status == "deselected" for test in run.tests.values())
    ops, untried = {each.check.op for each in verdicts}, {op for names in gaps.values() for op in names}
    total = _total(list(scores.values()), unknown, len(ops), len(untried))
    return Coverage(verdicts, gaps, scores, total, unknown, list(needless.values()))


def _verdict(check: Check, records: Sequence[Record], selected: bool, asked: Collection[str]) -> CheckState:
    if not records:
        return CheckState(check, "not_run" if selected else "deselected", True, records)
    statuses = {record.status for record in records}
    for state in DECISIVE:
        if state in statuses:
            return CheckState(check, state, False, records)
    # An op that a test expects to be wrong on an edge probe is wrong, though its declared inputs pass.
    if {record.probe == "base" for record in records if record.is_expected_failure} == {False}:
        return CheckState(check, "skipped", True, records)
    # An edge probe alone, such as an empty input, shows too little: the declared inputs must have passed.
    base = {record.status for record in records if record.probe == "base"} or statuses
    if "passed" not in base:
        return CheckState(check, min(base, key=RANK.__getitem__), True, records)
    return CheckState(check, "passed", any(is_unjudged(each) and each.probe in asked for each in records), records)


def is_unjudged(record: Record) -> bool:
    """A probe that has nothing to show for this op, or that the case turns off, was never meant to be judged."""
    turned_off = record.status == "skipped" and record.probe != "base"
    return record.status in NOT_JUDGED and not turned_off and record.applies


def _below_the_rules(verdicts: list[CheckState]) -> dict[Check, CheckState]:
    """An op whose composite rule is for a gradient alone has none at lower orders, and nobody declared that it has."""
    highest: dict[tuple[str, str, str], int] = defaultdict(int)
    for check, state, *_ in verdicts:
        if check.route == "composite" and RANK[state] <= RANK["passed"]:
            key = check.case, check.backend, check.dtype
            highest[key] = max(highest[key], check.order)

    def is_needless(check: Check) -> bool:
        return check.route == "composite" and check.order < highest[check.case, check.backend, check.dtype]

    return {x.check: x._replace(caveat=False) for x in verdicts if x.state == "unsupported" and is_needless(x.check)}


def _total(scores: Sequence[Score], unknown: int, ops: int, gaps: int) -> Score:
    # A backend's gaps are known only if it was loaded. So they must not be part of its weight, or deselecting the
    # backend with the most gaps would raise the figure.
    checks = sum(score.checks for score in scores) + unknown
    return Score(
        passed=sum(score.passed for score in scores),
        checks=checks,
        ops=ops,
        gaps=gaps,
        overall=sum((score.overall * score.checks / checks for score in scores), Fraction(0)),
    )


def tally(verdicts: Iterable[CheckState], key: Callable[[Check], Key]) -> dict[Key, Tally]:
    """Gather verdicts into cells of any size."""
    cells: dict[Key, Tally] = {}
    for check, state, caveat, _, switched_off in verdicts:
        place = key(check)
        before = cells.get(place) or Tally(state, 0, 0, False)
        worst = state if RANK[state] < RANK[before.state] else before.state
        passed, checks = before.passed + (state == "passed"), before.checks + 1
        cells[place] = Tally(worst, passed, checks, before.caveat or caveat, before.switched_off or switched_off)
    return cells


def percent(share: Fraction) -> str:
    """Round down, so that 100% means all. A share that is not nothing never reads as 0%."""
    if share in (0, 1):
        return f"{share * 100}%"
    digits = 1
    while share * 100 * 10**digits < 1:
        digits += 1
    return f"{math.floor(share * 100 * 10**digits) / 10**digits:.{digits}f}%"


def reaches(share: Fraction, percentage: float) -> bool:
    """Compare with a limit as it was typed: 29 of 100 reaches 29, though 0.29 * 100 is less in floating point."""
    return share * 100 >= Fraction(str(percentage))
