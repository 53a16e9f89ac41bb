"""What went wrong in a run, as text for a terminal."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from textwrap import indent

from optest.report.text import counted, describe, one_line, visible
from optest.results.file import Run
from optest.results.records import Check, Record

_MOST_SHOWN = 10
_MOST_LINES = 40


def by_check(records: Iterable[Record]) -> dict[Check, list[Record]]:
    """Failed and crashed records, those on the declared inputs first."""
    found = defaultdict(list)
    for record in records:
        if record.status in ("failed", "crashed"):
            found[record.check].append(record)
    return {check: sorted(found[check], key=lambda record: record.probe != "base") for check in sorted(found)}


def in_turns(checks: Iterable[Check]) -> list[Check]:
    """One fault fails many checks of a case, so each case gets a turn, plainest check first, before any gets two."""
    turns: Counter[tuple[str, str]] = Counter()
    ranked = []
    for check in sorted(checks, key=lambda check: (check.order, check.dynamic, check.dtype != "float64", check)):
        turns[check.case, check.backend] += 1
        ranked.append((turns[check.case, check.backend], check))
    return [check for _, check in sorted(ranked)]


def heading(check: Check) -> str:
    return visible(f"{check.case}: {check.op} on {check.backend}, {describe(check)}")


def place(record: Record) -> str:
    return f"{record.probe} ({record.variant})" if record.variant else record.probe


def explain(records: Sequence[Record], script: Path | None = None) -> str:
    """One failed check: its first failure in full, where else it fails alike, and each other way in which it fails."""
    kinds: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in records:
        kinds[record.symptom, (record.worst or {}).get("name", "")].append(record)
    (first, *others), *apart = kinds.values()
    lines = [
        f"probe: {place(first)}",
        _shorten(first.message),
        *(note for note in first.notes if note not in first.message),
    ]
    if others:
        lines.append(f"also on: {', '.join(map(place, others))}")
    for leader, *repeats in apart:
        again = f" (also on: {', '.join(map(place, repeats))})" if repeats else ""
        lines.append(f"differently on {place(leader)}: {one_line(leader.message.partition(chr(10))[0], 300)}{again}")
    if first.command and first.command not in first.message:
        lines.append(f"rerun: {first.command}")
    if script:
        lines.append(f"script: {script}")
    return visible("\n".join(lines), block=True)


def render(run: Run, scripts: dict[str, Path]) -> str:
    """`scripts` gives the file that holds each reproduction."""
    return "\n\n".join(_blocks(run, scripts))


def _blocks(run: Run, scripts: dict[str, Path]) -> Iterator[str]:
    failed = by_check(run.records)
    for check in sorted(in_turns(failed)[:_MOST_SHOWN]):
        records = failed[check]
        script = next((scripts[record.script] for record in records if record.script in scripts), None)
        yield _block(f"{records[0].status.upper()} {heading(check)}", explain(records, script))
    yield from _rest(len(failed), "failed check")

    tests = sorted(
        (t for t in run.tests.values() if t.status in ("failed", "crashed") and t.message), key=lambda t: t.name
    )
    for test in tests[:_MOST_SHOWN]:
        yield _block(f"{test.status.upper()} {visible(test.name)}", _shorten(test.message))
    yield from _rest(len(tests), "failed test")

    # A wrong setting breaks every case in the same words.
    broken = defaultdict(list)
    for item in sorted(run.broken, key=lambda item: item.case):
        broken[item.message].append(item.case)
    for message, cases in list(broken.items())[:_MOST_SHOWN]:
        yield _block(f"BROKEN {visible(one_line(', '.join(cases), 200))}", _shorten(message))
    yield from _rest(len(broken), "broken case")


def _block(title: str, body: str) -> str:
    return f"{title}\n{indent(visible(body, block=True), '    ')}"


def _rest(total: int, noun: str) -> Iterator[str]:
    if total > _MOST_SHOWN:
        yield f"... and {counted(total - _MOST_SHOWN, f'more {noun}')}; index.html has them all."


def _shorten(message: str) -> str:
    lines = [line if len(line) <= 1000 else f"{line[:1000]}..." for line in message.rstrip().split("\n")]
    half = _MOST_LINES // 2
    return "\n".join(lines if len(lines) <= _MOST_LINES else [*lines[:half], "...", *lines[-half:]])
