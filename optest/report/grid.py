"""The coverage table for a terminal: a column for each dtype, and as much detail in the rows as there is room for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tabulate import tabulate

from optest.report.coverage import RANK, CheckState, Tally, tally
from optest.report.marks import MARKS
from optest.report.screen import Screen
from optest.report.tables import entry_of, ordered_dtypes, ordered_titles, title_of, urgency
from optest.report.text import clip, natural, short_dtype, some
from optest.results.records import Check

# Beyond this many, the table gives totals.
MOST_ROWS = 40
NO_CHECK = "."
_LEAST_NAME = 24
_LAST_HEAD = "checked"

# From the finest to the coarsest: what, besides its entry, keeps a check's row apart from others.
_DETAILS: tuple[Callable[[Check], tuple[str, ...]], ...] = (
    lambda check: (check.backend, title_of(check)),
    lambda check: (check.backend,),
)


class _Row(NamedTuple):
    entry: str
    backends: tuple[str, ...]
    # The tables in which something was judged, or else all that the row holds.
    titles: tuple[str, ...]
    # The mark for each dtype.
    marks: tuple[tuple[str, str], ...]
    # The dtype, route, order and kind of sizes of each check that was judged.
    judged: frozenset[tuple[str, str, int, bool]]


class Grid(NamedTuple):
    lines: list[str]
    # The marks in it, with NO_CHECK for an empty place.
    marks: set[str]


def layouts(verdicts: Sequence[CheckState], screen: Screen) -> Iterator[Grid]:
    """A row for each entry at least, in ever fewer lines. There is none if there are too many entries."""
    if len({entry_of(verdict.check) for verdict in verdicts}) > MOST_ROWS:
        return
    dtypes = ordered_dtypes(verdict.check.dtype for verdict in verdicts)
    for detail in _DETAILS:
        rows = _rows(verdicts, detail)
        marks = [[dict(row.marks).get(dtype, NO_CHECK) for dtype in dtypes] for row in rows]
        body = [
            [row.entry, ",".join(row.backends), *(MARKS[mark].word if mark in MARKS else mark for mark in own)]
            for row, own in zip(rows, marks, strict=True)
        ]
        lines = _draw(("op", "backend"), dtypes, body, [row.titles for row in rows], screen)
        # Without the last column, nothing would tell the rows of one entry and backend apart.
        if not lines[0].endswith(_LAST_HEAD) and len({(row.entry, row.backends) for row in rows}) < len(rows):
            continue
        yield Grid(lines, {mark for own in marks for mark in own})
    if len({verdict.check.backend for verdict in verdicts}) > 1:
        yield _by_backend(verdicts, screen)


def _by_backend(verdicts: Sequence[CheckState], screen: Screen) -> Grid:
    """One row for each entry. Each backend has a column of its own, with how many of its checks passed."""
    cells = tally(verdicts, lambda check: (entry_of(check), check.backend))
    backends = sorted({backend for _, backend in cells})
    rows = {entry: [cells.get((entry, backend)) for backend in backends] for entry, _ in cells}

    def text(cell: Tally | None) -> str:
        return f"{MARKS[cell.mark].word} {cell.passed}/{cell.checks}" if cell else NO_CHECK

    order = sorted(rows, key=lambda entry: (urgency(filter(None, rows[entry])), natural(entry)))
    lines = _draw(("op", backends[0]), backends[1:], [[entry, *map(text, rows[entry])] for entry in order], [], screen)
    return Grid(lines, {cell.mark if cell else NO_CHECK for row in rows.values() for cell in row})


def _rows(verdicts: Sequence[CheckState], detail: Callable[[Check], tuple[str, ...]]) -> list[_Row]:
    groups: dict[tuple[str, tuple[str, ...]], list[CheckState]] = defaultdict(list)
    for verdict in verdicts:
        groups[entry_of(verdict.check), detail(verdict.check)].append(verdict)
    rows = []
    ranks: dict[str, int] = defaultdict(lambda: len(RANK))
    for (entry, _), own in groups.items():
        cells = tally(own, lambda check: check.dtype)
        judged = [verdict for verdict in own if RANK[verdict.state] <= RANK["passed"]]
        titles = ordered_titles(title_of(verdict.check) for verdict in judged or own)
        marks = tuple((dtype, cell.mark) for dtype, cell in sorted(cells.items()))
        kinds = frozenset(verdict.check[3:] for verdict in judged)
        rows.append(_Row(entry, (own[0].check.backend,), tuple(titles), marks, kinds))
        ranks[entry] = min(ranks[entry], urgency(cells.values()))

    # Rows that read the same are one: first over tables, then over backends that judged the same things.
    by_table: dict[_Row, list[_Row]] = defaultdict(list)
    for row in rows:
        by_table[row._replace(titles=(), judged=frozenset())].append(row)
    by_backend: dict[_Row, list[str]] = defaultdict(list)
    for row, joined in by_table.items():
        titles = ordered_titles(title for each in joined for title in each.titles)
        kinds = frozenset(kind for each in joined for kind in each.judged)
        by_backend[row._replace(backends=(), titles=tuple(titles), judged=kinds)] += row.backends
    rows = [row._replace(backends=tuple(sorted(backends))) for row, backends in by_backend.items()]
    order = ordered_titles(title for row in rows for title in row.titles)
    return sorted(
        rows, key=lambda row: (ranks[row.entry], natural(row.entry), row.backends, order.index(row.titles[0]))
    )


def totals(verdicts: Sequence[CheckState], screen: Screen) -> list[str]:
    """For each backend, table and dtype, how many entries passed of how many there are."""
    cells: dict[tuple[str, str], dict[str, list[Tally]]] = defaultdict(lambda: defaultdict(list))
    found = tally(verdicts, lambda check: (check.backend, title_of(check), check.dtype, entry_of(check)))
    for (backend, title, dtype, _), cell in found.items():
        cells[backend, title][dtype].append(cell)
    dtypes = ordered_dtypes(dtype for row in cells.values() for dtype in row)
    titles = ordered_titles(title for _, title in cells)

    def share(own: list[Tally]) -> str:
        return f"{sum(cell.state == 'passed' for cell in own)}/{len(own)}" if own else NO_CHECK

    places = sorted(cells, key=lambda place: (place[0], titles.index(place[1])))
    body = [[*place, *(share(cells[place][dtype]) for dtype in dtypes)] for place in places]
    return _draw(("backend", "ops passed"), dtypes, body, [], screen)


def _draw(
    heads: tuple[str, str], dtypes: list[str], body: list[list[str]], titles: list[tuple[str, ...]], screen: Screen
) -> list[str]:
    """To fit the width, give up in turn: the dtypes' long names, the last column, the middle of long names."""
    rows = [[screen.safe(text) for text in row] for row in body]
    longest = max(len(row[0]) for row in rows)

    def plain(short: bool, most_titles: int, name_length: int = longest) -> list[str]:
        table = [[*map(screen.safe, heads), *(screen.safe(short_dtype(dtype) if short else dtype) for dtype in dtypes)]]
        table += [[clip(name, name_length), *rest] for name, *rest in rows]
        if most_titles:
            for row, text in zip(table, [_LAST_HEAD, *(some(own, most_titles) for own in titles)], strict=True):
                row.append(screen.safe(text))
        # Parsing would turn an op named "1.10" into 1.1.
        return tabulate(table, tablefmt="plain", disable_numparse=True).splitlines()

    most = max(map(len, titles), default=0)
    for short, count in ((False, most), *((True, count) for count in range(most, -1, -1))):
        lines = plain(short, count)
        if (excess := max(map(len, lines)) - screen.width) <= 0:
            return lines
    if excess <= max(0, longest - _LEAST_NAME) or len(dtypes) == 1:
        return plain(True, 0, max(_LEAST_NAME, longest - excess))
    half = (len(dtypes) + 1) // 2
    left = _draw(heads, dtypes[:half], [row[: 2 + half] for row in body], [], screen)
    return left + _draw(heads, dtypes[half:], [row[:2] + row[2 + half :] for row in body], [], screen)
