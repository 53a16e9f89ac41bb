"""Gather the records that failed into failures, each to be shown once, in the order most likely to matter."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from optest.report.tables import dtype_rank, ordered_dtypes, ordered_titles
from optest.report.text import describe, headline, natural, order_name, shorten, some, visible
from optest.results.file import BAD, PlainTest, Run
from optest.results.records import ROUTES, Check, Record

WRONG = ("failed", "crashed")
_OF_VALUES = ("value", "nonfinite")
# A wrong value does its harm in silence, so it comes before all that a user would notice anyway.
_LATER = ("shape", "dtype", "unrepeatable", "mutation", "fallback", "crash", "error")
_URGENCY = dict.fromkeys(_OF_VALUES, 0) | {symptom: rank for rank, symptom in enumerate(_LATER, 1)}
# With these, `x` at order 1 is another array than `x` at order 2.
_OF_RESULTS = (*_OF_VALUES, "shape", "dtype")
_NUMBER = re.compile(r"\b0x[0-9a-f]+\b|(?<!\w)[0-9]+")
_MOST_NAMED = 12


@dataclass(frozen=True)
class Failure:
    """Records of one case on one backend with one symptom in one array, or with one error. The plainest is first."""

    records: Sequence[Record]

    @property
    def record(self) -> Record:
        return self.records[0]

    @cached_property
    def checks(self) -> list[Check]:
        return list(dict.fromkeys(record.check for record in self.records))

    @property
    def script(self) -> str:
        return next((record.script for record in self.records if record.script), "")

    @property
    def notes(self) -> list[str]:
        return [str(note) for note in self.record.notes if str(note) not in self.record.message]

    def elsewhere(self) -> str:
        """Where else it shows, such as `dtype float32; probes ties, zeros`. Empty if nowhere."""
        first, checks = self.record, self.checks
        orders = sorted({check.order for check in checks} - {first.order})
        variants = {_split(check.case)[1] for check in checks} - {_split(first.case)[1]}
        facets = {
            "variant": sorted(variants, key=natural),
            "dtype": ordered_dtypes({check.dtype for check in checks} - {first.dtype}),
            "route": ordered_titles({check.route for check in checks} - {first.route}),
            "setting": sorted({record.variant for record in self.records} - {first.variant, ""}),
            "probe": sorted({record.probe for record in self.records} - {first.probe}, key=_base_first),
        }
        parts = [f"{noun}{'s' * (len(it) > 1)} {some(it, _MOST_NAMED)}" for noun, it in facets.items() if it]
        parts += map(order_name, orders)
        parts += ["known sizes" if first.dynamic else "unknown sizes"] * (len({each.dynamic for each in checks}) > 1)
        return "; ".join(parts)


def gather(records: Iterable[Record]) -> list[Failure]:
    alike: dict[tuple[object, ...], dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in sorted((record for record in records if record.status in WRONG), key=plainest_first):
        alike[_split(record.case)[0], record.op, record.backend, _manner(record)][record.route].append(record)
    found = [Failure(group) for routes in alike.values() for group in _across(routes.values())]

    # One fault often fails many cases of its op, so each op gets a turn before any gets two.
    turns: Counter[tuple[int, str, str]] = Counter()
    ranked = []
    for position, failure in enumerate(sorted(found, key=lambda failure: plainest_first(failure.record))):
        key = _urgency(failure.record), failure.record.op, failure.record.backend
        turns[key] += 1
        ranked.append((key[0], turns[key], position, failure))
    return [entry[-1] for entry in sorted(ranked)]


def of_tests(run: Run) -> list[PlainTest]:
    """The hand-written tests that did not pass. One that failed through its checks alone has no message of its own."""
    spoken_for = {("failed", "")} if any(record.status in WRONG for record in run.records) else set()
    tests = (test for _, test in sorted(run.tests.items()))
    return [test for test in tests if test.status in BAD and (test.status, test.message) not in spoken_for]


def _across(routes: Iterable[list[Record]]) -> list[list[Record]]:
    """Each route has code of its own, so two share a failure only if the same inputs show it on both."""
    groups: list[list[Record]] = []
    for own in routes:
        shared = next((group for group in groups if any(each.probe == own[0].probe for each in group)), None)
        if shared is None:
            groups.append(own)
        else:
            shared += own
    return groups


def _manner(record: Record) -> tuple[object, ...]:
    name = (record.worst or {}).get("name")
    if name is None or "error" in record.symptom:
        # An error is the same one whichever sizes and addresses it names.
        return record.status, record.symptom, _NUMBER.sub("0", headline(record.message, 1000))
    return record.status, record.symptom, str(name), record.order if record.symptom in _OF_RESULTS else None


def _urgency(record: Record) -> int:
    return _URGENCY.get(record.symptom, len(_URGENCY))


def plainest_first(record: Record) -> tuple[object, ...]:
    """A fault shows most plainly on the declared inputs, at the lowest order, with known sizes, in full precision."""
    place = _place(record.order, record.route, record.dynamic, record.dtype, record.case)
    rest = not record.script, record.probe, record.variant, record.op, record.backend, record.message
    return _urgency(record), record.probe != "base", place, rest


@cache
def _place(order: int, route: str, dynamic: bool, dtype: str, case: str) -> tuple[object, ...]:
    return order, ROUTES.index(route) if route in ROUTES else len(ROUTES), dynamic, dtype_rank(dtype), natural(case)


def _base_first(probe: str) -> tuple[bool, str]:
    return probe != "base", probe


def _split(case: str) -> tuple[str, str]:
    """A case's name, and the label that a sweep or pytest's `parametrize` gave this variant of it."""
    name, bracket, label = case.partition("[")
    return (name, bracket + label) if label.endswith("]") else (case, "")


def heading(check: Check) -> str:
    return visible(f"{check.case}: {check.op} on {check.backend}, {describe(check)}")


def probe_of(record: Record) -> str:
    return f"{record.probe} ({record.variant})" if record.variant else record.probe


def explain(failure: Failure, script: Path | None = None) -> str:
    """The plainest record in full, where else it fails alike, and how to see it again."""
    first = failure.record
    lines = [f"probe: {probe_of(first)}", shorten(first.message), *failure.notes]
    if elsewhere := failure.elsewhere():
        lines.append(f"also on: {elsewhere}")
    if first.command and first.command not in first.message:
        lines.append(f"rerun: {first.command}")
    if script:
        lines.append(f"script: {script}")
    return visible("\n".join(lines), block=True)
