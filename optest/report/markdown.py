"""coverage.md: the tables in GitHub's markdown. The same results give the same bytes on any machine."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from optest.report import accuracy, failures, strength
from optest.report.coverage import Tally, percent
from optest.report.digest import Digest, declared_detail, figures, gaps_detail, known_counts, listed, scope_notes
from optest.report.marks import MARKS
from optest.report.tables import Table, tables
from optest.report.text import clip, counted, describe, headline, one_line, order_name, visible

# The most that GitHub shows as a job summary.
MOST_BYTES = 1024 * 1024
_MOST_FAILURES = 100
# Enough for the heading of the last section, and to say that the rest of it is left out.
_LEAST_ROOM = 100

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;"}
# Punctuation that GitHub reads as markup or as the start of a link. An underscore within a word is neither.
_MARKUP = re.compile(r"[&<>|\\`*\[\]~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
_FOLDERS = re.compile(r"""(?<![^\s'"(\[=])(?:/(?:[\w.@+~-]+/)+|[A-Za-z]:\\(?:[^\\\s'"]+\\)+)""")
_ADDRESS = re.compile(r"\b0x[0-9a-f]{8,}\b")

_LEGEND = (
    "A cell shows the worst of its checks, and a blank one has none. "
    "The kernel and composite tables hold the forward result and the gradient with known sizes."
)


def render(digest: Digest, most_bytes: int = MOST_BYTES) -> str:
    """Accuracy comes last and takes the room that is left, so that its figures never move a line of the rest."""
    by_backend, measured = tables(digest.coverage), accuracy.tables(digest.coverage.verdicts)
    text = _fitted(digest, lambda page: page.blocks(by_backend), most_bytes - _LEAST_ROOM * bool(measured))
    if not measured:
        return text
    return text + "\n" + _fitted(digest, lambda page: page.accuracy(measured), most_bytes - len(text.encode()) - 1)


def _fitted(digest: Digest, blocks: Callable[[_Page], Iterable[str]], most_bytes: int) -> str:
    """Leave out rows, the least alarming first, until the text fits."""
    # No table can hold more rows than this and fit, since a row takes at least 16 bytes.
    limit = most_bytes // 16
    while True:
        page = _Page(digest, limit)
        data = ("\n\n".join(blocks(page)) + "\n").encode()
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
    return f"{MARKS[state].emoji} {MARKS[state].name}"


def _cell(cell: Tally | None) -> str:
    if cell is None:
        return ""
    some_passed = cell.state != "passed" and cell.passed
    return _state(cell.mark) + (f" ({cell.passed}/{cell.checks} passed)" if some_passed else "")


def _errors(cell: accuracy.Figures | None) -> str:
    if cell is None:
        return ""
    if cell.worst is None or cell.rms is None:
        return "wrong"
    return (f"{_ulps(cell.worst)} / {_ulps(cell.rms)}" if cell.worst else "exact") + ", some wrong" * cell.wrong


def _ulps(number: float) -> str:
    """One decimal, and two digits at most. Further ones differ between machines and seeds."""
    return f"{number:.1f}" if number < 9.95 else f"{float(f'{number:.2g}'):g}"


class _Page:
    """The blocks of the page, with at most `limit` rows in each table."""

    def __init__(self, digest: Digest, limit: int) -> None:
        self.digest = digest
        self.limit = limit
        self.longest = 0

    def blocks(self, by_backend: dict[str, list[Table]]) -> Iterator[str]:
        yield from self._summary()
        yield from self._trouble()
        if by_backend:
            yield from self._legend(by_backend)
        for backend, own in by_backend.items():
            yield f"## {_name(backend)}"
            for table in own:
                yield from self._matrix(table)
        yield from self._coverage()
        yield from self._allowances()

    def accuracy(self, measured: dict[str, accuracy.Table]) -> Iterator[str]:
        yield "## Accuracy"
        yield accuracy.LEGEND
        for backend, table in measured.items():
            rows = (
                (
                    _name(row.entry),
                    _name(f"{row.route} {order_name(row.order, row.route)}"),
                    *(_errors(cells.get(dtype)) for dtype in table.dtypes),
                )
                for row, cells in table.rows.items()
            )
            header = ("op", "worst / RMS of", *map(_name, table.dtypes))
            yield from self._table(f"### Accuracy on {_name(backend)}", header, rows, len(table.rows))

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
        run, verdict = self.digest.run, self.digest.verdict
        yield "# optest coverage"
        yield f"{MARKS['failed' if verdict.status else 'passed'].emoji} **{verdict.word}.** {self.digest.headline}"
        yield from (f"> [!{'WARNING' if verdict.status else 'NOTE'}]\n> {_prose(line)}" for line in verdict.lines)
        yield from (f"> [!NOTE]\n> {_prose(note)}" for note in scope_notes(run))
        yield f"Made by optest {_name(run.optest)} with seed {_name(run.seed)}."

    def _legend(self, by_backend: dict[str, list[Table]]) -> Iterator[str]:
        rows = (row for own in by_backend.values() for table in own for row in table.rows.values())
        used = {cell.mark for row in rows for cell in row.values()}
        yield _LEGEND
        yield "\n".join(f"- {_state(state)}: {mark.meaning}" for state, mark in MARKS.items() if state in used)

    def _coverage(self) -> Iterator[str]:
        digest, total = self.digest, self.digest.coverage.total
        yield "## Coverage"
        yield f"Of declared checks: **{percent(total.declared)}** ({declared_detail(total)})"
        if digest.verdict.shows_gaps:
            yield f"Including gaps: **{percent(total.overall)}** ({gaps_detail(total)})"
        header, *rows = figures(digest)
        yield from self._table("", header, ([*map(_name, row)] for row in rows), len(rows))
        for backend, gaps in digest.coverage.gaps.items():
            if gaps and digest.verdict.shows_gaps:
                yield from self._gaps(backend, gaps)

    def _trouble(self) -> Iterator[str]:
        digest = self.digest
        rows: Iterable[Sequence[str]] = (
            (
                _name(record.op),
                _name(record.backend),
                f"{_state(record.status)}: {len(failure.checks):,}",
                _name(f"{record.case}, {describe(record.check)}, probe {failures.probe_of(record)}"),
                _prose(" ".join([headline(_portable(record.message), 400), *(f"({it})" for it in failure.notes)])),
                _prose(failure.elsewhere()),
            )
            for failure in digest.failures
            for record in [failure.record]
        )
        header = ("op", "backend", "checks", "where", "message", "also on")
        yield from self._table("## Failures", header, rows, len(digest.failures), _MOST_FAILURES)

        broken = sorted((_portable(item.case), _portable(item.message)) for item in digest.run.broken)
        rows = ((_name(case), _prose(message)) for case, message in broken)
        yield from self._table("## Broken cases", ("case", "what is wrong"), rows, len(broken), _MOST_FAILURES)

        rows = ((_name(_portable(test.name)), _state(test.status), _prose(test.message, 400)) for test in digest.tests)
        title = "## Hand-written tests that did not pass"
        yield from self._table(title, ("test", "status", "message"), rows, len(digest.tests), _MOST_FAILURES)

        rows = ((_state(each.status), _prose(each.what), _prose(each.message, 400)) for each in digest.unjudged)
        yield from self._table("## Not judged", ("status", "what", "why"), rows, len(digest.unjudged), _MOST_FAILURES)

    def _matrix(self, table: Table) -> Iterator[str]:
        rows = ((_name(op), *(_cell(row.get(dtype)) for dtype in table.dtypes)) for op, row in table.rows.items())
        title = f"### {_name(table.title.capitalize())}"
        yield from self._table(title, ("op", *map(_name, table.dtypes)), rows, len(table.rows))

    def _gaps(self, backend: str, gaps: Sequence[str]) -> Iterator[str]:
        # Ten names take about as much room as a row.
        shown = gaps[: self.limit * 10]
        self.longest = max(self.longest, len(shown) // 10)
        rest = [f"**{len(gaps) - len(shown):,} left out for size**"] if len(shown) < len(gaps) else []
        yield f"### Gaps on {_name(backend)}"
        yield f"<details><summary>{counted(len(gaps), 'decomposable op')} with no case</summary>"
        yield f"Untested: {', '.join([*map(_name, shown), *rest])}"
        yield "</details>"

    def _allowances(self) -> Iterator[str]:
        digest = self.digest
        rows: Iterable[Sequence[str]] = (
            (
                _name(fault.id),
                *(_prose(listed(fault.entry.get(key, ""))) for key in ("backend", "op", "reason")),
                "**no longer fails**" if fault.stale else f"{fault.checks:,}" + ", **switched off**" * fault.wide,
            )
            for fault in digest.faults
        )
        yield from self._table("## Known faults", ("id", "backend", "op", "reason", "checks"), rows, len(digest.faults))
        if matched := known_counts(digest.run):
            yield f"Met in this run: {_prose(matched)}."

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
        yield from self._table("## Probes left out", ("case", "probes", "reason"), rows, len(digest.probes_off))
