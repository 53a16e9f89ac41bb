"""Known faults: recorded failures of a backend, which are shown but do not fail a run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from optest.errors import UsageError, suggest
from optest.results import tomlfile
from optest.results.file import BAD, Run
from optest.results.records import ROUTES, SYMPTOMS, Check, Record, split_sweep

KINDS = ("wrong", "precision", "crash", "refusal", "fallback")

# Keys that take one value or a list of them, and the type of a value.
_LISTS: dict[str, type] = {
    **dict.fromkeys(("op", "case", "route", "variant", "dtype", "probe", "device", "symptom", "name"), str),
    "order": int,
    "dynamic": bool,
}
_SINGLE: dict[str, type] = {
    **dict.fromkeys(("id", "backend", "version", "kind", "reason", "message", "input", "observed", "right"), str),
    "intermittent": bool,
    "max_error": float,
    "max_share": float,
}
# What an entry that names no route is about. A failure on another has a cause of its own until someone has looked.
_FIRST_ROUTES = ("kernel", "composite")
_BACKENDS = ("numpy", "paddle", "torch", "jax")
_SPELLINGS = {"pytorch": "torch", "paddlepaddle": "paddle"}
_REQUIRED = ("id", "backend", "op", "symptom", "reason")
_CHOICES = {"route": ROUTES, "symptom": SYMPTOMS, "kind": KINDS}
_KIND_OF_SYMPTOM = {"crash": "crash", "error": "refusal", "fallback": "fallback"}
_TYPE_NAMES = {
    str: "text in quotes",
    int: "a whole number from 0",
    bool: "true or false",
    float: "a finite number above 0",
}


@dataclass(frozen=True)
class KnownFault:
    """One `[[fault]]` entry. An empty tuple stands for any value, except that of `route`."""

    id: str
    backend: str
    op: tuple[str, ...]
    symptom: tuple[str, ...]
    reason: str
    kind: str = "wrong"
    version: str = ""
    case: tuple[str, ...] = ()
    route: tuple[str, ...] = ()
    variant: tuple[str, ...] = ()
    order: tuple[int, ...] = ()
    dtype: tuple[str, ...] = ()
    probe: tuple[str, ...] = ()
    dynamic: tuple[bool, ...] = ()
    device: tuple[str, ...] = ()
    # The wrong array, and a part of the failure's message.
    name: tuple[str, ...] = ()
    message: str = ""
    # The largest relative error of a wrong value that it explains.
    max_error: float | None = None
    # The largest share of an array's elements that may be wrong.
    max_share: float | None = None
    input: str = ""
    observed: str = ""
    right: str = ""
    # The fault does not show in every run, so a run without it proves nothing.
    intermittent: bool = False
    source: Path = Path()

    def as_json(self) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in (*_SINGLE, *_LISTS)}
        return {key: list(value) if key in _LISTS else value for key, value in values.items() if value}

    def applies_to(self, backend_version: str) -> bool:
        return _in_range(backend_version, self.version)

    def names_check(self, check: Check | Record) -> bool:
        return (
            check.backend == self.backend
            and check.op in self.op
            and check.route in (self.route or _FIRST_ROUTES)
            and _among(check.order, self.order)
            and _among(check.dtype, self.dtype)
            and _among(check.dynamic, self.dynamic)
            and self._names_case(check.case)
        )

    def _names_case(self, case: str) -> bool:
        """A case may be named without its module, and without the variant of its sweep."""
        names = case, split_sweep(case)[0]
        patterns = [*self.case, *(f"*.{pattern}" for pattern in self.case)]
        return any(_like(name, patterns) for name in names) or case.endswith(tuple(f".{x}" for x in self.case))

    def names_record(self, record: Record) -> bool:
        return (
            self.names_check(record)
            and _among(record.variant, self.variant)
            and _like(record.probe, self.probe)
            and _like(record.device, self.device)
        )

    def explains(self, record: Record) -> bool:
        """Whether the record went wrong in the place and in the way that this entry says."""
        return (
            record.symptom in self.symptom
            and self.names_record(record)
            and _among((record.worst or {}).get("name"), self.name)
            and self.message in record.message
            and (self.max_error is None or (record.error or 0.0) <= self.max_error)
            and (self.max_share is None or record.wrong_share <= self.max_share)
        )


def _among(value: object, allowed: Sequence[object]) -> bool:
    return not allowed or value in allowed


def _like(text: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)


@cache
def _in_range(version: str, specifier: str) -> bool:
    if not specifier:
        return True
    try:
        return SpecifierSet(specifier).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def match(entries: Iterable[KnownFault], record: Record, backend_version: str) -> KnownFault | None:
    """The first entry that explains a failed or crashed record."""
    return next((entry for entry in entries if entry.explains(record) and entry.applies_to(backend_version)), None)


def for_case_file(path: Path, extra: Sequence[Path] = ()) -> tuple[KnownFault, ...]:
    """The entries beside a case file or above it within its project, and those of the extra files."""
    return _for_folder(path.parent, tuple(extra))


@cache
def _for_folder(start: Path, extra: tuple[Path, ...]) -> tuple[KnownFault, ...]:
    start = start.resolve()
    files: list[Path] = []
    for folder in (start, *start.parents):
        files += filter(Path.is_file, [folder / "known_faults.toml", *sorted(folder.glob("known_faults/*.toml"))])
        if any((folder / name).exists() for name in ("pyproject.toml", ".git")) or folder.name == "site-packages":
            break
    for given in extra:
        files += sorted(given.glob("*.toml")) if given.is_dir() else [given]
    entries = [entry for file in dict.fromkeys(map(Path.resolve, files)) for entry in read(file)]
    require_unique(entries)
    return tuple(entries)


def require_unique(entries: Iterable[KnownFault]) -> None:
    """Records name an entry by its id alone."""
    seen: dict[str, KnownFault] = {}
    for entry in entries:
        first = seen.setdefault(entry.id, entry)
        if first is not entry:
            raise UsageError(f"{entry.source}: the id {entry.id!r} is already used in {first.source}; rename one")


@cache
def read(path: Path) -> tuple[KnownFault, ...]:
    document = tomlfile.read(path)
    tables = document.pop("fault", [])
    if document:
        raise UsageError(f"{path}: unknown key {next(iter(document))!r}; each entry starts with a [[fault]] line")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: each entry starts with a [[fault]] line, with double brackets")
    entries = []
    for number, table in enumerate(tables, start=1):
        try:
            entries.append(_entry(table, path))
            _check_backend(entries[-1].backend)
        except UsageError as error:
            label = f" ({table['id']!r})" if "id" in table else ""
            raise UsageError(f"{path}: fault {number}{label}: {error}") from None
    return tuple(entries)


def _check_backend(name: str) -> None:
    """Another package's backend need not be installed, so only a near miss of a built-in name is a mistake."""
    near = get_close_matches(_SPELLINGS.get(name.lower(), name.lower()), _BACKENDS, n=1, cutoff=0.8)
    if near and name not in _BACKENDS and name not in entry_points(group="optest.backends").names:
        raise UsageError(f"unknown backend {name!r}; did you mean {near[0]!r}?")


def _entry(table: Mapping[str, Any], source: Path) -> KnownFault:
    values = {key: _value(key, given) for key, given in table.items()}
    for key in _REQUIRED:
        if not values.get(key):
            hint = f"; choose from {', '.join(SYMPTOMS)}" if key == "symptom" else ""
            raise UsageError(f"{key!r} is missing or empty{hint}")
    values.setdefault("kind", _KIND_OF_SYMPTOM.get(values["symptom"][0], "wrong"))
    return KnownFault(**values, source=source)


def _value(key: str, given: Any) -> Any:
    expected = _LISTS.get(key) or _SINGLE.get(key)
    if expected is None:
        raise UsageError(f"unknown key {key!r}; {suggest(key, [*_SINGLE, *_LISTS])}")
    items = given if key in _LISTS and isinstance(given, list) else [given]
    if not items:
        raise UsageError(f"{key!r} is an empty list; name a value, or leave the key out")
    if key == "max_share" and not (type(given) in (int, float) and 0 < given <= 1):
        raise UsageError(f"'max_share' must be above 0 and at most 1, such as 0.25 for a quarter, not {given!r}")
    if expected is float and type(given) in (int, float) and 0 < given < float("inf"):
        return float(given)
    for item in items:
        if expected is float or type(item) is not expected or (type(item) is int and item < 0):
            raise UsageError(f"{key!r} must be {_TYPE_NAMES[expected]}, not {item!r}")
        if key in _CHOICES and item not in _CHOICES[key]:
            raise UsageError(f"unknown {key} {item!r}; {suggest(item, _CHOICES[key])}")
    if key == "dtype":
        from optest import dtypes  # It needs numpy, which reading results otherwise does not.

        return tuple(map(dtypes.canonical, items))
    if key == "version":
        try:
            SpecifierSet(given)
        except InvalidSpecifier:
            raise UsageError(f"version {given!r} is not a range; write it like '==3.3.1' or '>=3.0,<3.4'") from None
    return tuple(items) if key in _LISTS else given.strip() if expected is str else given


def wide(run: Run) -> set[str]:
    """The ids of the entries that switch their checks off."""
    return {name for name, values in run.faults.items() if _is_wide(values)}


def _is_wide(entry: Mapping[str, Any]) -> bool:
    """Whether it would explain a result of all zeros, on any probe."""
    is_bounded = any(entry.get(key, 1) < 1 for key in ("max_error", "max_share"))
    return "value" in entry.get("symptom", ()) and not is_bounded and "*" in entry.get("probe", "*")


def stale(run: Run) -> list[str]:
    """The ids of entries that had every chance to show their fault in this run, and did not."""
    if run.broken or not run.complete or (run.shard and run.shard[1] > 1):
        return []
    records: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in run.records:
        records[record.backend, record.op].append(record)
    left_out: dict[tuple[str, str], list[Check]] = defaultdict(list)
    for check, selected in run.plan.items():
        if not selected:
            left_out[check.backend, check.op].append(check)

    def is_stale(entry: KnownFault) -> bool:
        versions = [found.version for found in run.environments if found.backend == entry.backend]
        if entry.intermittent or not versions or not all(map(entry.applies_to, versions)):
            return False
        if run.probes and not (entry.probe and set(entry.probe) <= set(run.probes)):
            return False
        if any(entry.names_check(check) for op in entry.op for check in left_out[entry.backend, op]):
            return False
        near = [record for op in entry.op for record in records[entry.backend, op] if entry.names_check(record)]
        named = [record for record in near if entry.names_record(record)]
        # A check whose declared inputs went wrong may never have come to the entry's probe.
        stopped = {(r.check, r.variant) for r in near if r.probe == "base" and r.status in (*BAD, "known", "skipped")}
        if stopped - {(record.check, record.variant) for record in named if record.status != "skipped"}:
            return False
        return any(record.status == "passed" for record in named) and not any(
            record.status in BAD or entry.id in record.faults or entry.explains(record) for record in named
        )

    return [
        name
        for name, values in run.faults.items()
        if values.get("all_cases") and is_stale(_from_json(values))  # Otherwise the failing case may not be here.
    ]


def _from_json(values: Mapping[str, Any]) -> KnownFault:
    return _entry({key: value for key, value in values.items() if key in _LISTS or key in _SINGLE}, Path())
