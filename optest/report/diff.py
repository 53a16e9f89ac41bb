"""What changed between two runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from optest.report import coverage, drift, failures
from optest.report.failures import WRONG
from optest.report.text import counted, one_line, state_name, visible
from optest.results.file import Run
from optest.results.records import Check

_MOST_LISTED = 200


@dataclass(frozen=True)
class Diff:
    """A line for each change."""

    new_failures: list[str]
    lost: list[str]
    # These still pass, so they are no regression.
    less_accurate: list[str]
    fixed: list[str]
    gained: int
    # Coverage, with the gaps if the runs are of a suite.
    with_gaps: bool
    before: Fraction
    after: Fraction

    @property
    def regressed(self) -> bool:
        return bool(self.new_failures or self.lost)


def compare(old: Run, new: Run) -> Diff:
    old_coverage, new_coverage = coverage.measure(old), coverage.measure(new)
    before = {verdict.check: verdict.state for verdict in old_coverage.verdicts}
    after = {verdict.check: verdict.state for verdict in new_coverage.verdicts}
    fixed = [
        f"{failures.heading(check)}: {before[check]} -> passed"
        for check, state in after.items()
        if state == "passed" and before.get(check) in (*WRONG, "known")
    ]
    fixed += [
        f"{visible(name)}: {test.status} -> passed"
        for name, test in old.tests.items()
        if test.status in WRONG and name in new.tests and new.tests[name].status == "passed"
    ]
    lost = list(_lost(before, after))
    if new.incomplete and old.complete:
        lost.append(f"the new results are incomplete: {visible(new.incomplete)}")
    gained = sum(state == "passed" and before.get(check) != "passed" for check, state in after.items())
    with_gaps = bool(old.suites or new.suites)
    shares = (each.total.overall if with_gaps else each.total.declared for each in (old_coverage, new_coverage))
    less_accurate = [_loss(each) for each in drift.losses(old_coverage.verdicts, new_coverage.verdicts)]
    return Diff(list(_new_failures(old, new)), lost, less_accurate, fixed, gained, with_gaps, *shares)


def _new_failures(old: Run, new: Run) -> Iterator[str]:
    """A check that failed before counts too if it now fails on another probe, or crashes."""
    seen = {
        (record.check, record.variant, record.probe, record.status) for record in old.records if record.status in WRONG
    }
    # Probes are not run once the declared inputs fail, so a failure that only now comes to light is not new.
    masked = {(check, variant) for check, variant, probe, _ in seen if probe == "base"}
    ran = {
        (record.check, record.variant, record.probe)
        for record in old.records
        if (record.check, record.variant) in masked
    }
    fresh = (
        record
        for record in new.records
        if record.status in WRONG
        and (record.check, record.variant, record.probe, record.status) not in seen
        and (record.check, record.variant, record.probe, "crashed") not in seen
        and ((record.check, record.variant) not in masked or (record.check, record.variant, record.probe) in ran)
    )
    for failure in failures.gather(fresh):
        first, elsewhere = failure.record, failure.elsewhere()
        text = f"{first.status} on {failures.probe_of(first)}: {one_line(first.message, 200)}"
        yield f"{failures.heading(first.check)}: {visible(text + f' (also on: {elsewhere})' * bool(elsewhere))}"
    for name, test in sorted(new.tests.items()):
        if test.status in WRONG and test.message and (name not in old.tests or old.tests[name].status not in WRONG):
            yield visible(f"{name}: {test.status}: {one_line(test.message, 200)}")
    for case in sorted({broken.case for broken in new.broken} - {broken.case for broken in old.broken}):
        yield f"{visible(case)}: broken"


def _lost(before: dict[Check, str], after: dict[Check, str]) -> Iterator[str]:
    # A case that was renamed or moved loses nothing: a newcomer in the same cell takes its place.
    newcomers = Counter(check[1:] for check, state in after.items() if state == "passed" and check not in before)
    for check, state in before.items():
        now = after.get(check, "removed")
        if state != "passed" or now in ("passed", *WRONG):
            continue
        if now == "removed" and newcomers[check[1:]]:
            newcomers[check[1:]] -= 1
        else:
            yield f"{failures.heading(check)}: passed -> {state_name(now)}"


def _loss(loss: drift.Loss) -> str:
    array = visible(loss.array + f" ({loss.variant})" * bool(loss.variant))
    return f"{failures.heading(loss.check)}: RMS error of {array} {loss.before:.3g} -> {loss.after:.3g} ULP"


def render(diff: Diff) -> str:
    blocks = []
    lists = {
        "New failures": diff.new_failures,
        "Lost coverage": diff.lost,
        "Less accurate": diff.less_accurate,
        "Fixed": diff.fixed,
    }
    for title, entries in lists.items():
        if entries:
            more = [f"... and {len(entries) - _MOST_LISTED:,} more"] if len(entries) > _MOST_LISTED else []
            blocks.append("\n  ".join([f"{title} ({len(entries):,}):", *entries[:_MOST_LISTED], *more]))
    shares = f"{coverage.percent(diff.before)} -> {coverage.percent(diff.after)}"
    ending = "This is a regression." if diff.regressed else "No regression."
    if diff.less_accurate:
        ending = f"{counted(len(diff.less_accurate), 'passing check')} became less accurate. {ending}"
    figure = "including gaps" if diff.with_gaps else "of declared checks"
    return "\n\n".join(
        [*blocks, f"Coverage {figure}: {shares}; {counted(diff.gained, 'check')} newly passed. {ending}"]
    )
