"""Merge the runs of several shards or environments into one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from optest.errors import UsageError
from optest.results.file import Part, Run
from optest.results.records import Check, Record

# Where runs disagree on a result, the earliest here is kept, so that no failure is hidden by a second try.
_PRECEDENCE = {
    status: rank
    for rank, status in enumerate(
        ("crashed", "failed", "known", "expected", "passed", "inconclusive", "unsupported", "not_run", "skipped")
    )
}
_LACKING = "results are missing from "


def combine(runs: Sequence[Run]) -> Run:
    """The result does not depend on whether a run is given twice, or is itself a combination."""
    seeds = sorted({run.seed for run in runs})
    if len(seeds) > 1:
        raise UsageError(f"these runs have different seeds ({', '.join(map(str, seeds))}); run them with one --seed")
    merged = Run(
        optest=_distinct([run.optest for run in runs]),
        python=_distinct([run.python for run in runs]),
        seed=seeds[0],
        started=min(run.started for run in runs),
        seconds=max(run.seconds for run in runs),
        parts=_parts(runs),
        probes=min((run.probes for run in runs if run.probes), key=len, default=()),
        suites=tuple(sorted({name for run in runs for name in run.suites})),
        environments=list(dict.fromkeys(found for run in runs for found in run.environments)),
        records=_records(runs),
        broken=list(dict.fromkeys(broken for run in runs for broken in run.broken)),
    )
    for run in runs:
        for check, selected in run.plan.items():
            merged.plan[check] = selected or check in run.elsewhere or merged.plan.get(check, False)
        for key, checks in run.declared.items():
            merged.declared.setdefault(key, set()).update(checks)
        for test in run.tests.values():
            merged.add_test(test)
        for entry in run.faults.values():
            merged.add_fault(entry)
    if lacking := list(_lacking(merged.parts)):
        merged.incomplete = _LACKING + "; ".join(lacking)
    merged.mark_not_run("its shard is missing")
    return merged


def _distinct(versions: Sequence[str]) -> str:
    return ", ".join(sorted({version for text in versions for version in text.split(", ")}))


def _parts(runs: Sequence[Run]) -> tuple[Part, ...]:
    finished: dict[tuple[str, int, int], bool] = defaultdict(bool)
    for run in runs:
        # A combination that lacks a shard is incomplete, but the parts that it has are sound.
        intact = run.complete or run.incomplete.startswith(_LACKING)
        for part in run.parts or [Part("", *(run.shard or (1, 1)))]:
            finished[part[:3]] |= intact and part.finished
    return tuple(Part(*key, done) for key, done in sorted(finished.items()))


def _lacking(parts: Sequence[Part]) -> Iterator[str]:
    splits: dict[tuple[str, int], dict[int, bool]] = defaultdict(dict)
    for part in parts:
        splits[part.suite, part.shards][part.shard] = part.finished
    whole = {suite for (suite, count), given in splits.items() if sum(given.values()) == count}
    several = len({suite for suite, _ in splits}) > 1
    for (suite, count), given in splits.items():
        if suite in whole:
            continue
        of = f" of the suite {suite}" if several else ""
        for index in range(1, count + 1):
            name = f"shard {index}/{count}" if count > 1 else "a run"
            if not given.get(index):
                yield f"{name}{of}, which {'did not finish' if index in given else 'was not given'}"


def _records(runs: Sequence[Run]) -> list[Record]:
    by_check = [_by_check(run) for run in runs]
    best: dict[Check, int] = {}
    for found in by_check:
        for check, records in found.items():
            best[check] = min(_rank(records), best.get(check, len(_PRECEDENCE)))

    # A hand-written test may repeat a check, so one run can have several records in one place.
    kept: dict[tuple[Check, str, str, str], list[Record]] = {}
    for found in by_check:
        own = defaultdict(list)
        for check, records in found.items():
            # A check that never began in one run leaves no trace if it got further in another.
            if best[check] == _rank(records) or not all(map(_stands_in, records)):
                for record in records:
                    own[check, record.variant, record.probe, record.device].append(record)
        for place, records in own.items():
            if place not in kept or _rank(records) < _rank(kept[place]):
                kept[place] = records
    return [record for records in kept.values() for record in records]


def _by_check(run: Run) -> dict[Check, list[Record]]:
    found = defaultdict(list)
    for record in run.records:
        found[record.check].append(record)
    return found


def _rank(records: Sequence[Record]) -> int:
    return min(_PRECEDENCE["expected" if record.is_expected_failure else record.status] for record in records)


def _stands_in(record: Record) -> bool:
    return record.probe == "base" and record.status in ("skipped", "not_run") and not record.is_expected_failure
