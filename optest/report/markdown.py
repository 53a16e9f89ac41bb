"""coverage.md: the tables in GitHub's markdown. The same results give the same bytes on any machine."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from optest.report import strength
from optest.report.coverage import Score, Tally, percent
from optest.report.digest import Digest, declared_detail, gaps_detail, known_counts, listed, scope_notes, version_of
from optest.report.tables import Table, idle, tables, worst_rank
from optest.report.text import clip, counted, describe, headline, one_line, state_name, visible

# The most that GitHub shows as a job summary.
MOST_BYTES = 1024 * 1024
_MOST_FAILURES = 100

_SYMBOLS = {
    "crashed": "💥",
    "failed": "❌",
    "not_run": "⛔",
    "known": "🐞",
    "inconclusive": "❔",
    "deselected": "⏸️",
    "skipped": "⏭️",
    "passed": "✅",
    "unsupported": "⊘",
}
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;"}
# Punctuation that GitHub reads as markup or as the start of a link. An underscore within a word is neither.
_MARKUP = re.compile(r"[&<>|\\`*\[\]~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
_FOLDERS = re.compile(r"""(?<![^\s'"(\[=])(?:/(?:[\w.@+~-]+/)+|[A-Za-z]:\\(?:[^\\\s'"]+\\)+)""")
_ADDRESS = re.compile(r"\b0x[0-9a-f]{8,}\b")

_LEGEND = (
    "A cell shows the worst of its checks, then how many of them passed if that is only some. "
    "† marks a passed cell in which a probe was inconclusive, unsupported or turned off. A blank cell is not declared. "
    "The kernel and composite tables hold the forward result and the gradient with known sizes."
)


def render(digest: Digest, most_bytes: int = MOST_BYTES) -> str:
    """Leave out rows, the least alarming first, until the text fits."""
    by_backend = tables(digest.coverage)
    # No table can hold more rows than this and fit, since a row takes at least 16 bytes.
    limit = most_bytes // 16
    while True:
        page = _Page(digest, by_backend, limit)
        data = ("\n\n".join(page.blocks()) + "\n").encode()
        if len(data) <= most_bytes:
            return data.decode()
        if limit == 0:
            end = b"\n\n**The rest is left out for size; index.html has it.**\n"
            return (data[: most_bytes - len(end)].rpartition(b"\n")[0] + end).decode()
        limit = int(min(limit, page.longest) * min(0.8, most_bytes / len(data)))


def _escape(text: object) -> str:
    """Inline text that stays text, also within a table."""
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), visible(text))


def _name(text: object) -> str:
    return _escape(clip(str(text), 200))


def _portable(text: object) -> str:
    """Drop what differs between machines and between runs: folders and memory addresses."""
    return _ADDRESS.sub("0x...", _FOLDERS.sub(".../", str(text)))


def _prose(text: object, length: int = 1000) -> str:
    return _escape(one_line(_portable(text), length))


def _state(state: str) -> str:
    return f"{_SYMBOLS[state]} {state_name(state)}"


def _cell(cell: Tally | None) -> str:
    if cell is None:
        return ""
    share = (
        f" ({cell.passed}/{cell.checks}{'' if cell.covered else ' passed'})" if 0 < cell.passed < cell.checks else ""
    )
    return f"{_state(cell.state)}{share}{' †' if cell.covered and cell.caveat else ''}"


def _score(name: str, version: str, score: Score) -> tuple[str, ...]:
    counts = (f"{score.passed:,} / {score.checks:,}", f"{score.ops:,}", f"{score.gaps:,}")
    return name, version, *counts, percent(score.declared), percent(score.overall)


class _Page:
    """The blocks of the page, with at most `limit` rows in each table."""

    def __init__(self, digest: Digest, by_backend: dict[str, list[Table]], limit: int) -> None:
        self.digest = digest
        self.by_backend = by_backend
        self.limit = limit
        self.longest = 0

    def blocks(self) -> Iterator[str]:
        yield from self._summary()
        yield from self._trouble()
        if self.by_backend:
            yield _LEGEND
        for backend, own in self.by_backend.items():
            yield f"## {_name(backend)}"
            for table in own:
                yield from self._matrix(table)
            yield from self._gaps(self.digest.coverage.gaps[backend])
        for backend, words in idle(self.digest.coverage).items():
            yield f"## {_name(backend)}\n\nNothing was judged: {words}."
            yield from self._gaps(self.digest.coverage.gaps[backend])
        yield from self._allowances()

    def _table(
        self, title: str, header: Sequence[str], rows: Iterable[Sequence[str]], count: int, most: int | None = None
    ) -> Iterator[str]:
        """Take no more rows than are shown, so that a generator of them does no work for the rest."""
        if not count:
            return
        shown = min(count, self.limit, most or count)
        self.longest = max(self.longest, shown)
        if title:
            yield title
        if shown:
            lines = (header, ["---"] * len(header), *(row for _, row in zip(range(shown), rows, strict=False)))
            yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
        if shown < count:
            yield f"**Left out for size: {counted(count - shown, 'row')}.** index.html has everything."

    def _summary(self) -> Iterator[str]:
        run, coverage = self.digest.run, self.digest.coverage
        yield "# optest coverage"
        if run.incomplete:
            yield f"> [!WARNING]\n> This run is **incomplete**: {_prose(run.incomplete)}"
        yield from (f"> [!NOTE]\n> {_prose(note)}" for note in scope_notes(run))
        total = coverage.total
        yield (
            f"- Coverage of declared checks: **{percent(total.declared)}** ({declared_detail(total)})\n"
            f"- Coverage including gaps: **{percent(total.overall)}** ({gaps_detail(total)})"
        )
        counts = " · ".join(f"{_state(state)}: {count:,}" for state, count in coverage.counts().items())
        yield counts or "There are no checks."
        rows = [_score(_name(name), _name(version_of(run, name)), score) for name, score in coverage.backends.items()]
        header = ("backend", "version", "checks passed", "ops", "gaps", "of declared checks", "including gaps")
        yield from self._table("", header, rows, len(rows))
        yield f"Made by optest {_name(run.optest)} with seed {_name(run.seed)}."

    def _trouble(self) -> Iterator[str]:
        digest = self.digest
        broken = sorted((_portable(item.case), _portable(item.message)) for item in digest.run.broken)
        rows: Iterable[Sequence[str]] = ((_name(case), _prose(message)) for case, message in broken)
        yield from self._table("## Broken cases", ("case", "what is wrong"), rows, len(broken), _MOST_FAILURES)

        rows = (
            (
                _name(record.op),
                _name(record.backend),
                f"{_state(record.status)}: {failure.checks:,}",
                _name(f"{record.case}, {describe(record.check)}, probe {record.probe}"),
                _escape(headline(_portable(record.message), 400)),
            )
            for failure in digest.failures
            for record in [failure.record]
        )
        header = ("op", "backend", "checks", "for example", "message")
        yield from self._table("## Failures", header, rows, len(digest.failures), _MOST_FAILURES)

        rows = ((_name(_portable(test.name)), _state(test.status), _prose(test.message, 400)) for test in digest.tests)
        title = "## Hand-written tests that did not pass"
        yield from self._table(title, ("test", "status", "message"), rows, len(digest.tests), _MOST_FAILURES)

    def _matrix(self, table: Table) -> Iterator[str]:
        ops = list(table.rows)
        if len(ops) > self.limit:
            ops = sorted(sorted(ops, key=lambda op: worst_rank(table.rows[op].values()))[: self.limit])
        rows = ((_name(op), *(_cell(table.rows[op].get(dtype)) for dtype in table.dtypes)) for op in ops)
        title = f"### {_name(table.title.capitalize())}"
        yield from self._table(title, ("op", *map(_name, table.dtypes)), rows, len(table.rows))

    def _gaps(self, gaps: Sequence[str]) -> Iterator[str]:
        if not gaps:
            return
        # Ten names take about as much room as a row.
        shown = gaps[: self.limit * 10]
        self.longest = max(self.longest, len(shown) // 10)
        rest = [f"**{len(gaps) - len(shown):,} left out for size**"] if len(shown) < len(gaps) else []
        yield "### Gaps"
        yield f"<details><summary>{counted(len(gaps), 'decomposable op')} with no case</summary>"
        yield f"Untested: {', '.join([*map(_name, shown), *rest])}"
        yield "</details>"

    def _allowances(self) -> Iterator[str]:
        digest = self.digest
        rows: Iterable[Sequence[str]] = (
            (
                _name(fault.id),
                *(_prose(listed(fault.entry.get(key, ""))) for key in ("backend", "op", "reason")),
                "**no longer fails**" if fault.stale else f"{fault.checks:,}",
            )
            for fault in digest.faults
        )
        yield from self._table("## Known faults", ("id", "backend", "op", "reason", "checks"), rows, len(digest.faults))
        if matched := known_counts(digest.run):
            yield f"Met in this run: {matched}."

        cases = strength.by("case", digest.run.records)
        rows = ((_name(case), str(each), _prose("; ".join(each.listed()), 2000)) for case, each in cases.items())
        yield from self._table("## Strength", ("case", "planted faults seen", "survivors"), rows, len(cases))

        rows = (
            (_prose(item.source), _name(", ".join(item.cases)), _name(item.values), _prose(item.reason))
            for item in digest.overrides
        )
        header = ("set in", "cases", "values", "reason")
        yield from self._table("## Tolerance overrides", header, rows, len(digest.overrides))

        rows = ((_name(item.case), _name(", ".join(item.probes)), _prose(item.reason)) for item in digest.probes_off)
        yield from self._table("## Probes turned off", ("case", "probes", "reason"), rows, len(digest.probes_off))
