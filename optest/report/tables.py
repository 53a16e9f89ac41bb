"""The tables of op by dtype that every report shows: which checks go where, and in what order."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from optest.report.coverage import RANK, CheckState, Coverage, Tally, tally
from optest.report.text import natural
from optest.results.records import ROUTES, Check, split_sweep

# Their checks with unknown sizes or of a higher order have tables of their own. A further route has one for all.
_PLAIN_ROUTES = ("kernel", "composite")
_TITLES = (*_PLAIN_ROUTES, "dynamic", "higher order", *ROUTES)
_KINDS = ("float", "bfloat", "float8", "complex", "int", "uint")


@dataclass(frozen=True)
class Table:
    title: str
    dtypes: list[str]
    # By entry, the failing first, then by dtype. A dtype with no selected check is absent.
    rows: dict[str, dict[str, Tally]]


def entry_of(check: Check) -> str:
    """The name of a check's row: its op, and its variant if the case is a sweep."""
    return check.op + split_sweep(check.case)[1]


def title_of(check: Check) -> str:
    """Every check is in exactly one table."""
    if check.route not in _PLAIN_ROUTES:
        return check.route
    return "dynamic" if check.dynamic else "higher order" if check.order > 1 else check.route


def ordered_titles(titles: Iterable[str]) -> list[str]:
    """Of tables, or of routes."""
    return sorted(set(titles), key=lambda title: (_place(title, _TITLES), title))


def ordered_dtypes(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=dtype_rank)


def dtype_rank(name: str) -> tuple[int, int, str]:
    """By kind, the widest first. The name alone decides, so that a report does not wait for numpy to load."""
    match = re.fullmatch(r"(float8)_.*|([a-z]+)([0-9]{1,3})", name)
    return (_place(match[1] or match[2], _KINDS), -int(match[3] or 0), name) if match else (len(_KINDS), 0, name)


def _place(name: str, usual: tuple[str, ...]) -> int:
    return usual.index(name) if name in usual else len(usual)


def urgency(cells: Iterable[Tally]) -> int:
    """Sorts rows with trouble first, and leaves all others equal."""
    return min(RANK["passed"], *(RANK[cell.state] for cell in cells))


def shown(coverage: Coverage) -> list[CheckState]:
    """The selected checks, but for those of a backend that skipped them all: one reason says as much as its table."""
    selected = coverage.selected()
    active = {verdict.check.backend for verdict in selected if verdict.state != "skipped"}
    return [verdict for verdict in selected if verdict.check.backend in active]


def tables(coverage: Coverage) -> dict[str, list[Table]]:
    """The tables that are not empty, by backend."""
    cells = tally(shown(coverage), lambda check: (check.backend, title_of(check), entry_of(check), check.dtype))
    nested: dict[str, dict[str, dict[str, dict[str, Tally]]]] = {}
    for (backend, title, entry, dtype), cell in sorted(cells.items()):
        nested.setdefault(backend, {}).setdefault(title, {}).setdefault(entry, {})[dtype] = cell
    return {backend: [_table(title, own[title]) for title in ordered_titles(own)] for backend, own in nested.items()}


def _table(title: str, rows: dict[str, dict[str, Tally]]) -> Table:
    order = sorted(rows, key=lambda entry: (urgency(rows[entry].values()), natural(entry)))
    dtypes = ordered_dtypes(dtype for row in rows.values() for dtype in row)
    return Table(title, dtypes, {entry: rows[entry] for entry in order})
