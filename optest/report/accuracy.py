"""How accurate each op is on its declared inputs, by backend, route and dtype."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from optest.report.coverage import CheckState
from optest.report.tables import entry_of, ordered_dtypes, ordered_titles
from optest.report.text import natural

LEGEND = (
    "The worst error and the RMS error on the declared inputs, in units in the last place (ULP) of the result's dtype. "
    "Each is the largest among the cases and arrays that passed. Correct rounding gives at most 0.5 and about 0.3."
)


class Figures(NamedTuple):
    """In ULP. Both are None if nothing that was measured passed."""

    worst: float | None
    rms: float | None
    # Something that was measured did not pass. Its error says how wrong it is and not how accurate, so it is left out.
    wrong: bool


class Row(NamedTuple):
    entry: str
    route: str
    order: int


@dataclass(frozen=True)
class Table:
    dtypes: list[str]
    rows: dict[Row, dict[str, Figures]]


def of_check(verdict: CheckState) -> Figures | None:
    """None for a check that has no place in the table: it measured nothing, or is of a higher order."""
    if verdict.check.order > 1:
        return None
    measured = [record for record in verdict.records if record.probe == "base" and record.accuracy]
    passed = [array for record in measured if record.status == "passed" for array in (record.accuracy or {}).values()]
    found = [Figures(array["worst"], array["rms"], False) for array in passed]
    found += [Figures(None, None, True) for record in measured if record.status in ("failed", "known")]
    return _least_accurate(found) if found else None


def _least_accurate(found: Sequence[Figures]) -> Figures:
    return Figures(
        max((each.worst for each in found if each.worst is not None), default=None),
        max((each.rms for each in found if each.rms is not None), default=None),
        any(each.wrong for each in found),
    )


def tables(verdicts: Iterable[CheckState]) -> dict[str, Table]:
    """By backend. Routes are never joined, so that a composite's loss is not put down to the kernel."""
    found: dict[str, dict[Row, dict[str, list[Figures]]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for verdict in verdicts:
        if figures := of_check(verdict):
            check = verdict.check
            found[check.backend][Row(entry_of(check), check.route, check.order)][check.dtype].append(figures)
    return {backend: _table(found[backend]) for backend in sorted(found)}


def _table(rows: dict[Row, dict[str, list[Figures]]]) -> Table:
    routes = ordered_titles(row.route for row in rows)
    order = sorted(rows, key=lambda row: (natural(row.entry), routes.index(row.route), row.order))
    return Table(
        ordered_dtypes(dtype for cells in rows.values() for dtype in cells),
        {row: {dtype: _least_accurate(found) for dtype, found in rows[row].items()} for row in order},
    )
