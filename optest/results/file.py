"""The results file: one line of JSON per event, and the `Run` that is read from it."""

from __future__ import annotations

import gc
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, asdict, dataclass, field, fields
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from optest.errors import UsageError
from optest.results.records import STATUSES, Check, Record

FORMAT = 1
FILE_NAME = "results.jsonl"
# Statuses that fail a run.
BAD = ("failed", "crashed", "not_run")
# Where a test is given more than one, the earliest here holds.
TEST_STATUSES = ("crashed", "failed", "passed", "skipped", "not_run", "deselected")


@dataclass(frozen=True)
class Environment:
    """A backend that was loaded."""

    backend: str
    version: str
    device: str = "cpu"
    # The ops that it has a composite rule for.
    decomposable: tuple[str, ...] = ()


@dataclass(frozen=True)
class Broken:
    """A case that is declared wrongly, or a file that could not be loaded."""

    case: str
    message: str


@dataclass(frozen=True)
class PlainTest:
    """How a hand-written test method ended. Its calls of `check_output` and `check_grad` are among the records."""

    name: str
    # One of TEST_STATUSES.
    status: str
    message: str = ""


class Part(NamedTuple):
    """One `optest run` whose results are in a file. A run without shards is shard 1 of 1."""

    # The same for all shards of one selection of checks in one environment.
    suite: str
    shard: int
    shards: int
    finished: bool = True


@dataclass
class Run:
    """All that a results file says."""

    format: int = FORMAT
    optest: str = ""
    python: str = ""
    seed: int = 0
    started: str = ""
    seconds: float = 0.0
    # (I, N), counted from 1.
    shard: tuple[int, int] | None = None
    parts: tuple[Part, ...] = ()
    # The probes that were asked for; empty means all.
    probes: tuple[str, ...] = ()
    # The ready-made sets of cases that ran, such as "catalog". They set out to cover a framework, so gaps matter.
    suites: tuple[str, ...] = ()
    environments: list[Environment] = field(default_factory=list)
    # Every check that was collected, and whether it was selected to run. Hand-written tests are not planned.
    plan: dict[Check, bool] = field(default_factory=dict)
    # The checks of the plan that were left to other shards.
    elsewhere: set[Check] = field(default_factory=set)
    # By class, and by a route or "dynamic": the checks that it declares there. Some backend must judge one.
    declared: dict[tuple[str, str], set[Check]] = field(default_factory=dict)
    # With a `not_run` record for each selected check that has none.
    records: list[Record] = field(default_factory=list)
    broken: list[Broken] = field(default_factory=list)
    tests: dict[str, PlainTest] = field(default_factory=dict)
    # Known-fault entries by id, with the keys of their TOML file: id, backend, op, kind, reason, input, observed...
    faults: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Why the run is not complete; empty if it is.
    incomplete: str = ""

    @property
    def complete(self) -> bool:
        return not self.incomplete

    def add_test(self, test: PlainTest) -> None:
        before = self.tests.get(test.name, test)
        self.tests[test.name] = min(test, before, key=lambda item: TEST_STATUSES.index(item.status))

    def add_fault(self, entry: dict[str, Any]) -> None:
        """`all_cases` holds once any part of the run had all the cases that the entry is about."""
        if not self.faults.get(entry["id"], {}).get("all_cases"):
            self.faults[entry["id"]] = entry

    def mark_not_run(self, why: str) -> None:
        """Give a record to each selected check that has none."""
        seen = {record.check for record in self.records}
        missing = (check for check, selected in self.plan.items() if selected and check not in seen)
        self.records += [Record(*check, "base", "not_run", f"no result: {why}") for check in missing]


_HEADER = ("format", "optest", "python", "seed", "started", "shard", "parts", "probes", "suites")
_DEFAULTS: dict[str, Any] = {
    item.name: item.default if item.default_factory is MISSING else [] for item in fields(Record)
}
_OMITTED = [MISSING if name in ("message", "seconds") else default for name, default in _DEFAULTS.items()]
_NESTED = (dict, list)
_NUMBERS = (int, float)
# Measured errors stop here, so that they can be rounded and stay finite.
_LARGEST = 1e308
_values_of = attrgetter(*_DEFAULTS)
# ASCII escapes keep lone surrogates and the separators that some readers take for line ends.
_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


def line(kind: str, values: dict[str, Any]) -> str:
    """One event as strict JSON, with its line end."""
    event = {"kind": kind, **values}
    try:
        return _ENCODER.encode(event) + "\n"
    except (TypeError, ValueError):
        return _ENCODER.encode(_plain(event)) + "\n"


def _plain(value: Any) -> Any:
    """Turn what JSON lacks into what it has, so that an odd value does not cost a result."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return repr(float(value))
    if value is None or isinstance(value, str | int | float):
        return value
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def record_line(record: Record) -> str:
    """Optional fields are left out while they have their default."""
    given = zip(_DEFAULTS, _values_of(record), _OMITTED, strict=True)
    values = {name: value for name, value, omitted in given if value != omitted}
    values["seconds"] = round(record.seconds, 6)
    return line("result", values)


def condensed(text: str) -> str:
    """The lines of one test, without what a pass on an edge probe only repeats, and with times to 0.1 ms."""
    oracles: dict[tuple[Any, ...], str] = {}
    kept = []
    for each in text.splitlines(keepends=True):
        event = json.loads(each)
        if event["kind"] == "result":
            place = tuple(map(event.get, (*Check._fields, "variant")))
            if event["probe"] == "base":
                oracles[place] = event.get("oracle", "")
            elif event["status"] == "passed" and "oracle" in event and event["oracle"] == oracles.get(place):
                del event["oracle"]
            each = line("result", event | {"seconds": round(event["seconds"], 4)})
        kept.append(each)
    return "".join(kept)


def header_line(run: Run) -> str:
    return line("run", {name: getattr(run, name) for name in _HEADER})


def plan_lines(plan: Iterable[tuple[Check, bool | None]]) -> Iterator[str]:
    """Each check comes with whether it is selected, or with None if another shard has it."""
    for (case, op), group in groupby(plan, key=lambda entry: entry[0][:2]):
        yield line("plan", {"case": case, "op": op, "checks": [(*check[2:], selected) for check, selected in group]})


def declared_line(case: str, what: str, checks: Iterable[Check]) -> str:
    return line("declared", {"case": case, "what": what, "checks": sorted(checks)})


def lines(run: Run) -> Iterator[str]:
    """A whole run as the lines of a results file."""
    yield header_line(run)
    yield from plan_lines((check, None if check in run.elsewhere else chosen) for check, chosen in run.plan.items())
    yield from (declared_line(*key, checks) for key, checks in run.declared.items())
    yield from (line("environment", asdict(environment)) for environment in run.environments)
    yield from (line("fault", {"entry": entry}) for entry in run.faults.values())
    yield from (line("broken", asdict(broken)) for broken in run.broken)
    yield from (line("test", asdict(test)) for test in run.tests.values())
    yield from map(record_line, run.records)
    yield line("end", {"seconds": run.seconds, "incomplete": run.incomplete})


def read(location: Path | str) -> Run:
    """Read a results file, or the one in a folder."""
    path = Path(location)
    path = path / FILE_NAME if path.is_dir() else path
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            return parse(stream, path)
    except FileNotFoundError:
        raise UsageError(f"no results at {path}; give a folder that `optest run` wrote") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def parse(stream: Iterator[str], path: Path) -> Run:
    """Read the lines of a results file. Errors call it by the path."""
    # The records hold no cycles, and the collector would search all of them for some again and again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _parse(stream, path)
    finally:
        if collecting:
            gc.enable()


def _parse(stream: Iterator[str], path: Path) -> Run:
    reader = _Reader(_header(next(stream, ""), path))
    damaged = []
    number = 1
    for number, text in enumerate(stream, start=2):
        try:
            if not text.isspace():
                reader.take(json.loads(text))
        except (ValueError, TypeError, KeyError, AttributeError):
            damaged.append(number)
    run = reader.run
    if damaged == [number] and not reader.ended:
        run.incomplete = f"the results file is cut off in line {number}"
    elif damaged:
        run.incomplete = f"{len(damaged)} line(s) of the results file could not be read, first line {damaged[0]}"
    elif not reader.ended:
        run.incomplete = "the run was stopped before its end, or is still going"
    run.mark_not_run(run.incomplete or "the test ended before its check")
    return run


def _header(text: str, path: Path) -> Run:
    try:
        event = json.loads(text)
        version = event["format"]
    except (ValueError, TypeError, KeyError):
        raise UsageError(f"{path} is not an optest results file: its first line gives no format version") from None
    if version != FORMAT:
        raise UsageError(
            f"{path} has results format version {version!r}, and this optest reads version {FORMAT}; "
            "use the optest that wrote it"
        )
    run = Run(**{name: event[name] for name in _HEADER if name in event})
    try:
        run.probes, run.suites = tuple(run.probes), tuple(run.suites)
        run.parts = tuple(Part(*part) for part in run.parts)
        if run.shard is not None:
            index, count = run.shard
            run.shard = (int(index), int(count))
    except (TypeError, ValueError):
        raise UsageError(f"{path} has a damaged first line") from None
    return run


class _Reader:
    """Builds a run from events. Kinds and fields that it does not know are passed over, so the format can grow."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.ended = False
        # Most text recurs (names, proofs, programs), so each string is kept once.
        self._strings: dict[str, str] = {}

    def take(self, event: dict[str, Any]) -> None:
        run, kind = self.run, event["kind"]
        if kind == "result":
            run.records.append(self._record(event))
        elif kind == "plan":
            for backend, dtype, route, order, dynamic, selected in event["checks"]:
                case, op, backend, dtype, route = map(self._once, (event["case"], event["op"], backend, dtype, route))
                check = Check(case, op, backend, dtype, route, order, dynamic)
                run.plan[check] = selected or run.plan.get(check, False)
                if selected is None:
                    run.elsewhere.add(check)
        elif kind == "declared":
            checks = (Check(*map(self._shared, values)) for values in event["checks"])
            run.declared.setdefault((event["case"], event["what"]), set()).update(checks)
        elif kind == "environment":
            found = Environment(event["backend"], event["version"], event["device"], tuple(event["decomposable"]))
            if found not in run.environments:
                run.environments.append(found)
        elif kind == "fault":
            run.add_fault(event["entry"])
        elif kind == "broken":
            broken = Broken(event["case"], event["message"])
            if broken not in run.broken:
                run.broken.append(broken)
        elif kind == "test":
            run.add_test(PlainTest(event["name"], event["status"], event["message"]))
        elif kind == "end":
            self.ended = True
            run.seconds, run.incomplete = event["seconds"], event["incomplete"]

    def _once(self, text: str) -> str:
        return self._strings.setdefault(text, text)

    def _shared(self, value: Any) -> Any:
        if type(value) is dict:
            return {self._once(key): self._shared(item) for key, item in value.items()}
        if type(value) is list:
            return [self._shared(item) for item in value]
        return self._once(value) if type(value) is str else value

    def _record(self, event: dict[str, Any]) -> Record:
        once = self._strings.setdefault
        values: dict[str, Any] = {
            name: once(value, value) if type(value) is str else self._shared(value) if type(value) in _NESTED else value
            for name, value in event.items()
            if name in _DEFAULTS and value is not None
        }
        record = Record(**values)
        names = (record.case, record.op, record.backend, record.dtype, record.route, record.probe, record.message)
        if record.status not in STATUSES or type(record.order) is not int or set(map(type, names)) != {str}:
            raise ValueError("not a result")
        if record.accuracy is not None and not all(map(_is_measurement, record.accuracy.values())):
            raise ValueError("not an accuracy")
        return record


def error_map(record: Record) -> dict[str, Any] | None:
    """With the size of its blocks. A stored map that gives none divides each side into 32."""
    if not record.error_map or not (shape := record.error_map.get("shape")):
        return record.error_map
    return {"block": [max(length / 32, 1) for length in (math.prod(shape[:-1]), shape[-1])], **record.error_map}


def _is_measurement(found: dict[str, Any]) -> bool:
    worst, rms = found["worst"], found["rms"]
    return (
        type(worst) in _NUMBERS
        and type(rms) in _NUMBERS
        and 0 <= worst <= _LARGEST
        and 0 <= rms <= _LARGEST
        and type(found["count"]) is int
        and 0 <= found["count"] <= _LARGEST
        and type(found["level"]) is type(found["term"]) is str
    )
