"""The coverage table for a terminal: every op while that is short, totals when it is not."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tabulate import tabulate

from optest.report import strength
from optest.report.coverage import Coverage, Tally, percent
from optest.report.digest import bad_tests, declared_detail, gaps_detail, known_counts, scope_notes, version_of
from optest.report.tables import Table, idle, ordered_dtypes, tables
from optest.report.text import clip, counted, one_line, short_dtype, state_name, visible
from optest.results.file import BAD, Run

MOST_LINES = 75
MOST_NAMES = 8
_NAME_LENGTH = 28
_GUTTER = 2

_WORDS = {
    "crashed": "CRASH",
    "failed": "FAIL",
    "not_run": "LOST",
    "known": "known",
    "inconclusive": "?",
    "deselected": "desel",
    "skipped": "skip",
    "passed": "ok",
    "unsupported": "n/a",
}
_LEGEND = {
    "ok*": "passed, but some checks or probes in it were not judged",
    "LOST": "not run",
    "known": "a known fault",
    "?": "inconclusive",
    "desel": "deselected",
    "n/a": "unsupported",
    ".": "not declared",
}


@dataclass(frozen=True)
class _Screen:
    width: int
    encoding: str

    def safe(self, text: str) -> str:
        return visible(text).encode(self.encoding, "backslashreplace").decode(self.encoding)

    def name(self, text: str) -> str:
        return clip(self.safe(text), _NAME_LENGTH)

    def wrap(self, text: str) -> list[str]:
        return textwrap.wrap(self.safe(text), self.width, subsequent_indent="  ", break_on_hyphens=False)


def render(run: Run, coverage: Coverage, width: int, encoding: str) -> str:
    screen = _Screen(width, encoding)
    shown = tables(coverage)

    def heading(backend: str) -> list[str]:
        score = coverage.backends[backend]
        name = f"{screen.name(backend)} {version_of(run, backend)}".strip()
        return screen.wrap(f"{name}: {declared_detail(score)}, {counted(score.gaps, 'gap')}")

    def body(draw: Callable[[list[Table], _Screen], list[str]]) -> list[str]:
        return [line for backend, own in shown.items() for line in (*heading(backend), *draw(own, screen), "")]

    few = sum(len({op for table in own for op in table.rows}) for own in shown.values()) <= MOST_LINES
    if few and len(lines := body(_every_op)) <= MOST_LINES:
        used = {_word(row.get(dtype)) for own in shown.values() for row, dtype in _places(own)}
        lines += screen.wrap("; ".join(f"'{word}' {meaning}" for word, meaning in _LEGEND.items() if word in used))
    else:
        lines = body(_totals) + screen.wrap("Each figure is ops covered / ops declared; coverage.md has every op.")
    lines += [f"{screen.name(backend)}: {words}" for backend, words in idle(coverage).items()]
    return "\n".join(lines + _summary(run, coverage, screen))


def _places(own: Sequence[Table]) -> list[tuple[dict[str, Tally], str]]:
    ops = {op for table in own for op in table.rows}
    return [(table.rows.get(op, {}), dtype) for table in own for op in ops for dtype in table.dtypes]


def _word(cell: Tally | None) -> str:
    if cell is None:
        return "."
    return "ok*" if cell.covered and (cell.caveat or cell.passed < cell.checks) else _WORDS[cell.state]


def _grid(rows: Sequence[Sequence[str]]) -> list[str]:
    # Parsing would turn an op named "1.10" into 1.1.
    return tabulate(rows, tablefmt="plain", disable_numparse=True).splitlines()


def _every_op(own: list[Table], screen: _Screen) -> list[str]:
    """The tables side by side, in as few bands as the width allows."""
    ops = sorted({op for table in own for op in table.rows})
    names = [screen.name(op) for op in ops]
    room = screen.width - 2 - max(map(len, (*names, "op")))

    def draw(label: Callable[[str], str]) -> list[str]:
        bands: list[list[list[str]]] = []
        left = 0
        for table in own:
            rows = [[_word(table.rows.get(op, {}).get(dtype)) for dtype in table.dtypes] for op in ops]
            column = [screen.name(table.title), *_grid([[screen.name(label(dtype)) for dtype in table.dtypes], *rows])]
            column = [f"| {line}" for line in column]
            needed = _GUTTER + max(map(len, column))
            if needed > left:
                bands.append([])
                left = room
            bands[-1].append(column)
            left -= needed
        return [f"  {line}" for band in bands for line in _grid(list(zip(["", "op", *names], *band, strict=True)))]

    return _neatest(draw, screen)


def _neatest(draw: Callable[[Callable[[str], str]], list[str]], screen: _Screen) -> list[str]:
    """Shorten the dtypes' names only if that saves lines or makes them fit."""
    return min(draw(str), draw(short_dtype), key=lambda lines: (max(screen.width, *map(len, lines)), len(lines)))


def _totals(own: list[Table], screen: _Screen) -> list[str]:
    dtypes = ordered_dtypes(dtype for table in own for dtype in table.dtypes)
    rows = [[screen.name(table.title), *(_share(table, dtype) for dtype in dtypes)] for table in own]

    def draw(label: Callable[[str], str]) -> list[str]:
        return [f"  {line}" for line in _grid([["table", *(screen.name(label(dtype)) for dtype in dtypes)], *rows])]

    lines = _neatest(draw, screen)
    states = {(op, cell.state) for table in own for op, row in table.rows.items() for cell in row.values()}
    for state in BAD:
        if ops := sorted(op for op, found in states if found == state):
            more = f" and {len(ops) - MOST_NAMES} more" if len(ops) > MOST_NAMES else ""
            lines += screen.wrap(
                f"  {state_name(state).upper()}: {', '.join(map(screen.name, ops[:MOST_NAMES]))}{more}"
            )
    return lines


def _share(table: Table, dtype: str) -> str:
    cells = [row[dtype] for row in table.rows.values() if dtype in row]
    return f"{sum(cell.covered for cell in cells)}/{len(cells)}" if cells else "."


def _summary(run: Run, coverage: Coverage, screen: _Screen) -> list[str]:
    total = coverage.total
    counts = ", ".join(f"{count:,} {state_name(state)}" for state, count in coverage.counts().items())
    sentences = [f"Checks: {counts or 'none'}", *scope_notes(run)]
    if run.broken:
        sentences.append(f"Broken cases: {len(run.broken):,}")
    if tests := bad_tests(run):
        sentences.append(f"Hand-written tests that did not pass: {len(tests):,}")
    if run.incomplete:
        sentences.append(f"INCOMPLETE: {one_line(run.incomplete, 300)}")
    if matched := known_counts(run):
        sentences.append(f"Known faults met: {matched}")
    sentences += [
        f"Coverage of declared checks: {percent(total.declared)} ({declared_detail(total)})",
        f"Coverage including gaps: {percent(total.overall)} ({gaps_detail(total)})",
    ]
    return [line for sentence in sentences for line in screen.wrap(sentence)] + _strength(run, screen)


def _strength(run: Run, screen: _Screen) -> list[str]:
    cases = strength.by("case", run.records)
    if not cases:
        return []
    beyond = ", ".join(
        f"{dtype} {each.beyond_policy()}" for dtype, each in sorted(strength.by("dtype", run.records).items())
    )
    lines = screen.wrap(f"Planted faults beyond the tolerance policy that were seen: {beyond}")
    lines += screen.wrap(
        f"Strength, as the share of all planted faults that a case saw{', weakest first' * (len(cases) > 1)}:"
    )
    for case, each in list(cases.items())[:MOST_NAMES]:
        lines += screen.wrap(f"  {case}: {each}")
        lines += [line for survivor in each.listed()[:MOST_NAMES] for line in screen.wrap(f"    survived: {survivor}")]
    if len(cases) > MOST_NAMES or any(len(each.survivors) > MOST_NAMES for each in cases.values()):
        lines.append("  coverage.md has every case and survivor.")
    return lines
