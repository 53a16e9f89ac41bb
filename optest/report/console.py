"""What a run prints. The table comes first and the failures last, where they do not scroll away."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import indent

from optest.report import adopted, failures, grid, scripts, strength, tables, unjudged
from optest.report.coverage import percent
from optest.report.digest import Digest, declared_detail, gaps_detail, known_counts, scope_notes
from optest.report.marks import MARKS
from optest.report.screen import Screen
from optest.report.text import counted, one_line, shorten, some, visible
from optest.results.records import NOT_JUDGED

# A green run of this many table entries or fewer is kept to these lines, which leaves two for the progress.
_FEW_ENTRIES, _GLANCE = 8, 13
_MOST_SHOWN = 10
_MOST_CASES = 8
# These need no legend.
_PLAIN_MARKS = ("passed", "failed", "crashed")


def summary(digest: Digest, screen: Screen) -> str:
    """For pytest, which shows the failures itself."""
    counts = screen.wrap(digest.headline)
    return "\n".join([*_overview(digest, screen, len(counts) + 1), *counts])


def conclusion(digest: Digest, screen: Screen, out: Path) -> str:
    verdict = digest.verdict
    ending = [
        *map(screen.safe, verdict.lines),
        *screen.wrap(f"{verdict.word}. {digest.headline}"),
        screen.safe(f"The report is {out / 'index.html'}"),
    ]
    trouble = [screen.safe(block, block=True) for block in _trouble(digest, out)]
    parts = ["\n".join(_overview(digest, screen, len(ending))), *trouble, "\n".join(ending)]
    return ("\n\n" if trouble else "\n").join(filter(None, parts))


def _overview(digest: Digest, screen: Screen, lines_after: int) -> list[str]:
    """The table, what was not judged, and the figures."""
    figures = [line for sentence in _figures(digest) for line in screen.wrap(sentence)]
    shown = tables.shown(digest.coverage)
    brief = not digest.verdict.status and len({tables.entry_of(each.check) for each in shown}) <= _FEW_ENTRIES
    room = _GLANCE - lines_after - len(figures)

    layouts = [[*each.lines, *_legend(each.marks, screen)] for each in grid.layouts(shown, screen)] if shown else [[]]
    layouts = layouts or [grid.totals(shown, screen)]
    # The reasons come before detail in the table.
    reasons = _reasons(digest, screen, room - len(layouts[-1]) if brief else 2 * _MOST_SHOWN)
    most = room - len(reasons) if brief else grid.MOST_ROWS
    table = next((lines for lines in layouts if len(lines) <= most), layouts[-1])
    return [*table, *reasons, *figures, *_strength(digest, screen)]


def _legend(used: set[str], screen: Screen) -> list[str]:
    marks = [mark for state, mark in MARKS.items() if state in used and state not in _PLAIN_MARKS]
    parts = [f"'{mark.word}'{f' {mark.name}' * (mark.name != mark.word)}: {mark.meaning}" for mark in marks]
    return screen.wrap("; ".join(parts + [f"'{grid.NO_CHECK}' no check"] * (grid.NO_CHECK in used)))


def _reasons(digest: Digest, screen: Screen, room: int) -> list[str]:
    """As many as there is room for, and the first in any case."""
    lines: list[str] = []
    reasons = unjudged.reasons(digest.coverage.verdicts)
    for number, reason in enumerate(reasons):
        left = len(reasons) - number
        own = screen.wrap(f"Not judged, {MARKS[reason.status].name}: {reason.what}: {one_line(reason.message, 300)}")
        if number and len(lines) + len(own) + (left > 1) > room:
            return [*lines, f"... and {counted(left, 'more reason')} in the report."]
        lines += own
    return lines


def _figures(digest: Digest) -> Iterator[str]:
    total = digest.coverage.total
    yield from scope_notes(digest.run)
    yield from adopted.sentences(digest.run.records)
    left_out = [(x.op, note) for x in digest.run.records for note in map(str, x.notes) if note.startswith(NOT_JUDGED)]
    for op, note in list(dict.fromkeys(left_out))[:_MOST_SHOWN]:
        yield one_line(f"In {op}, {note}.", 300)
    if matched := known_counts(digest.run):
        yield f"Known faults met: {matched}."
    if digest.verdict.shows_coverage or digest.verdict.shows_gaps:
        yield f"Coverage of declared checks: {percent(total.declared)} ({declared_detail(total)})"
    if digest.verdict.shows_gaps:
        yield f"Coverage including gaps: {percent(total.overall)} ({gaps_detail(total)})"


def _strength(digest: Digest, screen: Screen) -> list[str]:
    cases = strength.by("case", digest.run.records)
    if not cases:
        return []
    lines = screen.wrap(f"Planted faults beyond the tolerance policy that were seen: {strength.by_dtype(digest.run)}")
    lines += screen.wrap(
        f"Strength, as the share of all planted faults that a case saw{', weakest first' * (len(cases) > 1)}:"
    )
    for case, each in list(cases.items())[:_MOST_CASES]:
        lines += screen.wrap(f"{case}: {each}", "  ")
        lines += [line for fault in each.listed()[:_MOST_CASES] for line in screen.wrap(f"survived: {fault}", "    ")]
    if len(cases) > _MOST_CASES or any(len(each.survivors) > _MOST_CASES for each in cases.values()):
        lines.append("  The report has every case and survivor.")
    return lines


def _trouble(digest: Digest, out: Path) -> Iterator[str]:
    for failure in digest.failures[:_MOST_SHOWN]:
        name = digest.scripts.get(failure.script)
        body = failures.explain(failure, out / scripts.FOLDER / name if name else None)
        yield _block(f"{failure.record.status.upper()} {failures.heading(failure.record.check)}", body)
    yield from _rest([failure.record.op for failure in digest.failures], "failure")

    tests = [test for test in digest.tests if test.status in failures.WRONG]
    for test in tests[:_MOST_SHOWN]:
        yield _block(f"{test.status.upper()} {test.name}", shorten(test.message))
    yield from _rest([test.name for test in tests], "failed test")

    # A wrong setting breaks every case in the same words.
    broken = defaultdict(list)
    for item in sorted(digest.run.broken, key=lambda item: item.case):
        broken[item.message].append(item.case)
    for message, cases in list(broken.items())[:_MOST_SHOWN]:
        yield _block(f"BROKEN {one_line(', '.join(cases), 200)}", shorten(message))
    yield from _rest([cases[0] for cases in broken.values()], "broken case")


def _block(title: str, body: str) -> str:
    return f"{visible(title)}\n{indent(visible(body, block=True), '    ')}"


def _rest(names: Sequence[str], noun: str) -> Iterator[str]:
    if rest := names[_MOST_SHOWN:]:
        named = visible(some(list(dict.fromkeys(rest)), _MOST_CASES))
        yield f"... and {counted(len(rest), f'more {noun}')} in the report: {named}."
