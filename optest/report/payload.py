"""The data behind index.html: a small index of checks, and their records in chunks that are read only on demand."""

from __future__ import annotations

import base64
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from optest.report import accuracy
from optest.report.coverage import RANK, STATES, CheckState, is_unjudged
from optest.report.digest import Digest, Fault, version_of
from optest.report.failures import Failure, plainest_first
from optest.report.marks import MARKS
from optest.report.scripts import is_data
from optest.report.tables import entry_of, ordered_dtypes, ordered_titles, title_of
from optest.report.text import describe, natural, order_name, short_dtype, visible
from optest.results.file import error_map, line
from optest.results.records import Check, Record

_CHUNK_RECORDS = 1000
# An ordinary report stays searchable with grep. Beyond this many characters, chunks are compressed.
_PLAIN_CHARACTERS = 1_000_000
# Scripts and error maps are large and hardly compress, so only this many records bring theirs to the page.
MOST_IN_FULL = 20_000
# Only so many are listed. The matrix leads to all.
MOST_FAILURES = 200

# A record is a list of these fields. Text is the position of a string in one of the chunk's two lists.
_PROSE = ("status", "probe", "variant", "device", "symptom", "fault", "message", "oracle", "proof", "program")
# These are for copying, so they stay exactly as they are.
_CODE = ("command", "script", "file", "data")
_VALUES = (
    *("seconds", "used", "resolution", "judged", "excused", "strength", "worst", "wrong", "notes", "overrides"),
    *("error_map", "abridged", "unjudged", "accuracy"),
)
_FIELDS = {"prose": _PROSE, "code": _CODE, "values": _VALUES}
_prose = attrgetter(*_PROSE)
_Key = TypeVar("_Key")


def index(digest: Digest) -> str:
    """The checks as columns of numbers, in the order of the verdicts, and the names that the numbers stand for."""
    verdicts = digest.coverage.verdicts
    checks = [verdict.check for verdict in verdicts]
    columns: dict[str, list[Any]] = {
        "state": [RANK[verdict.state] for verdict in verdicts],
        "caveat": [int(verdict.caveat) for verdict in verdicts],
        "off": [int(verdict.switched_off) for verdict in verdicts],
        "dynamic": [int(bool(check.dynamic)) for check in checks],
    }
    names: dict[str, list[str]] = {"state": list(STATES), "dynamic": ["static", "dynamic"]}

    def add(name: str, values: Sequence[Any], arrange: Callable = sorted, label: Callable = visible) -> list[Any]:
        distinct = arrange(set(values))
        positions = {value: position for position, value in enumerate(distinct)}
        columns[name] = [positions[value] for value in values]
        names[name] = [label(value) for value in distinct]
        return distinct

    for name in ("case", "backend"):
        add(name, [getattr(check, name) for check in checks])
    add("op", [entry_of(check) for check in checks], lambda found: sorted(found, key=natural))
    add("place", [describe(check) for check in checks])
    add("route", [check.route for check in checks], ordered_titles)
    add("order", [check.order for check in checks], label=order_name)
    add("table", [title_of(check) for check in checks], ordered_titles)
    dtypes = add("dtype", [check.dtype for check in checks], ordered_dtypes)
    names["shortDtype"] = [visible(short_dtype(dtype)) for dtype in dtypes]

    positions = {check: position for position, check in enumerate(checks)}
    values = {
        "columns": columns,
        "names": names,
        "fields": _FIELDS,
        "starts": _starts(verdicts),
        "marks": {state: mark._asdict() for state, mark in MARKS.items()},
        "faults": {visible(fault.id, block=True): _owner(fault, digest) for fault in digest.faults},
        "accuracy": [_figures(verdict) for verdict in verdicts],
        "failures": [_failure(failure, positions, verdicts) for failure in digest.failures[:MOST_FAILURES]],
    }
    return _embed(line("index", values))


def _owner(fault: Fault, digest: Digest) -> str:
    """Whose fault it is. An entry that names releases of the backend is about the backend."""
    backend, releases = fault.entry.get("backend", ""), fault.entry.get("version")
    here = f"{backend} {version_of(digest.run, backend)}".strip()
    return visible(f"{here}, recorded for the releases {releases}" if releases else f"the op as it runs on {here}")


def _figures(verdict: CheckState) -> list[Any] | int:
    """A check's part in the table of accuracy: its worst and RMS error, then 1 if some was wrong. 0 if it has none."""
    found = accuracy.of_check(verdict)
    return [_two_digits(found.worst), _two_digits(found.rms), *[1] * found.wrong] if found else 0


def _failure(failure: Failure, positions: dict[Check, int], verdicts: Sequence[CheckState]) -> dict[str, Any]:
    """Its checks, the plainest first, and the place of its plainest record among those of that check."""
    checks = [positions[check] for check in failure.checks]
    record = [id(each) for each in _ordered(verdicts[checks[0]].records)].index(id(failure.record))
    return {"checks": checks, "record": record, "elsewhere": visible(failure.elsewhere())}


def _ordered(records: Iterable[Record]) -> list[Record]:
    """A check's records: what went wrong, the declared inputs, what was not judged, and then the rest."""

    def key(record: Record) -> tuple[Any, ...]:
        if RANK[record.status] <= RANK["known"]:
            # A wrong value comes before a crash too.
            return max(RANK[record.status], RANK["failed"]), *plainest_first(record)
        return len(RANK), record.probe != "base", not is_unjudged(record), record.probe, record.variant

    return sorted(records, key=key)


def chunks(digest: Digest) -> Iterator[tuple[str, str]]:
    """The media type and the text of each chunk, made one at a time so that the page is never in memory whole."""
    verdicts = digest.coverage.verdicts
    starts = _starts(verdicts)
    abridged = _abridged(verdicts)
    plain = 0
    for start, end in zip(starts, [*starts[1:], len(verdicts)], strict=True):
        text = _chunk(verdicts[start:end], abridged, digest.scripts)
        plain += len(text)
        if plain <= _PLAIN_CHARACTERS:
            yield "application/json", _embed(text)
        else:
            yield "application/zlib", base64.b64encode(zlib.compress(text.encode(), 3)).decode()


def _starts(verdicts: Iterable[CheckState]) -> list[int]:
    starts, size = [0], 0
    for position, verdict in enumerate(verdicts):
        if size >= _CHUNK_RECORDS:
            starts.append(position)
            size = 0
        size += len(verdict.records)
    return starts


def _abridged(verdicts: Iterable[CheckState]) -> set[int]:
    """The ids of the records that lose their script and error map. Ops take turns, and checks before their probes."""
    turns: Counter[tuple[int, str, str]] = Counter()
    queue: list[tuple[int, int, int, int]] = []
    for verdict in verdicts:
        check = verdict.check
        heavy = [record for record in verdict.records if record.script or record.error_map]
        for position, record in enumerate(_ordered(heavy)):
            turns[position, check.op, check.backend] += 1
            queue.append((position, turns[position, check.op, check.backend], len(queue), id(record)))
    return {entry[-1] for entry in sorted(queue)[MOST_IN_FULL:]}


class _Numbered(dict[_Key, int]):
    """Numbers each key when it is first looked up."""

    def __missing__(self, key: _Key) -> int:
        self[key] = len(self)
        return self[key]


def _chunk(verdicts: Iterable[CheckState], abridged: set[int], files: dict[str, str]) -> str:
    prose, code, arrays = _Numbered[str](), _Numbered[str](), _Numbered[tuple[str, str, str]]()

    def measured(name: str, found: dict[str, Any]) -> list[Any]:
        """The place of an array's name, level and term in the chunk's list, and its errors unless it is exact."""
        errors = [_two_digits(found["worst"]), _two_digits(found["rms"])] if found["worst"] else []
        return [arrays[name, found["level"], found["term"]], *errors]

    def row(record: Record) -> list[Any]:
        # As text, or the browser would round large integers and drop the sign of a zero.
        worst = record.worst and {name: visible(value) for name, value in record.worst.items()}
        short = id(record) in abridged
        return [
            *map(prose.__getitem__, _prose(record)),
            *(code[record.command], code["" if short else record.script], code[files.get(record.script, "")]),
            code[record.data if is_data(record.data) else ""],
            *(_rounded(record.seconds), _rounded(record.used), record.resolution, record.judged),
            *(record.excused or None, record.strength, worst, record.wrong, record.notes, record.overrides),
            *(None if short else error_map(record), int(short), int(is_unjudged(record))),
            [measured(*item) for item in (record.accuracy or {}).items()],
        ]

    checks = [[row(record) for record in _ordered(verdict.records)] for verdict in verdicts]
    values = {
        "checks": checks,
        "prose": [visible(text, block=True) for text in prose],
        "code": list(code),
        "arrays": [[*map(visible, texts)] for texts in arrays],
    }
    return line("chunk", values)


def _rounded(value: Any) -> Any:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _two_digits(number: float | None) -> float | None:
    return number and float(f"{number:.2g}")


def _embed(json: str) -> str:
    """Without `<`, nothing in a script element can end it or start a comment."""
    return json.replace("<", "\\u003c")
