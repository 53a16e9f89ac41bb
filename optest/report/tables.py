"""The four tables of op by dtype that every report shows for each backend."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from optest.report.coverage import RANK, Coverage, Tally, tally
from optest.report.text import counted
from optest.results.records import ROUTES, Check

_TITLES = (*ROUTES, "dynamic", "higher order")
_KINDS = ("float", "bfloat", "complex", "int", "uint")


@dataclass(frozen=True)
class Table:
    title: str
    dtypes: list[str]
    # By op, in order, then by dtype. A dtype that no case declares for the op is absent.
    rows: dict[str, dict[str, Tally]]


def title_of(check: Check) -> str:
    """Every check is in exactly one table."""
    return "dynamic" if check.dynamic else "higher order" if check.order > 1 else check.route


def ordered_titles(titles: Iterable[str]) -> list[str]:
    return sorted(set(titles), key=lambda title: (_place(title, _TITLES), title))


def ordered_dtypes(names: Iterable[str]) -> list[str]:
    """By kind, the widest first. The names alone decide, so that a report does not wait for numpy to load."""

    def key(name: str) -> tuple[int, int, str]:
        match = re.fullmatch(r"([a-z]+)([0-9]{1,3})", name)
        return (_place(match[1], _KINDS), -int(match[2]), name) if match else (len(_KINDS), 0, name)

    return sorted(set(names), key=key)


def _place(name: str, usual: tuple[str, ...]) -> int:
    return usual.index(name) if name in usual else len(usual)


def worst_rank(cells: Iterable[Tally]) -> int:
    return min(RANK[cell.state] for cell in cells)


def idle(coverage: Coverage) -> dict[str, str]:
    """The backends with nothing but skipped or deselected checks, and a few words to show in place of their tables."""
    states: dict[str, set[str]] = {backend: set() for backend in coverage.backends}
    for verdict in coverage.verdicts:
        states[verdict.check.backend].add(verdict.state)
    return {
        backend: f"{counted(coverage.backends[backend].checks, 'check')} {' or '.join(sorted(found))}"
        for backend, found in states.items()
        if found <= {"skipped", "deselected"}
    }


def tables(coverage: Coverage) -> dict[str, list[Table]]:
    """The tables that are not empty, for each backend that is not idle."""
    left_out = idle(coverage)
    verdicts = (verdict for verdict in coverage.verdicts if verdict.check.backend not in left_out)
    cells = tally(verdicts, lambda check: (check.backend, title_of(check), check.op, check.dtype))
    nested: dict[str, dict[str, dict[str, dict[str, Tally]]]] = {}
    for (backend, title, op, dtype), cell in sorted(cells.items()):
        nested.setdefault(backend, {}).setdefault(title, {}).setdefault(op, {})[dtype] = cell
    return {
        backend: [
            Table(title, ordered_dtypes(dtype for row in own[title].values() for dtype in row), own[title])
            for title in ordered_titles(own)
        ]
        for backend, own in nested.items()
    }
