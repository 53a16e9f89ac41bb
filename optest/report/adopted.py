"""What optest made of the calls that another checker had passed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from optest.report.text import counted, natural, some
from optest.results.records import OUT_OF_TIME, PASSED_BY, Record

_MOST_NAMED = 8


def sentences(records: Sequence[Record]) -> Iterator[str]:
    checkers = {
        x.case: note.removeprefix(PASSED_BY)
        for x in records
        for note in map(str, x.notes)
        if note.startswith(PASSED_BY)
    }
    by_test, outcomes = defaultdict(list), defaultdict(list)
    for record in records:
        by_test[record.case].append(record)
    for test in checkers:
        outcomes[_outcome(by_test[test])].append(test)
    if not checkers:
        return
    words = {"passed": "passed", "failed": "showed a fault", "known": "met a known fault", "": "could not be judged"}
    counts = ", ".join(
        f"{len(outcomes[key])} {text}" for key, text in words.items() if outcomes[key] or key in ("passed", "failed")
    )
    named = " or ".join(sorted(set(checkers.values())))
    yield f"Of {counted(len(checkers), 'test')} that {named} passed, optest judged the same calls: {counts}."
    if failed := [x for test in outcomes["failed"] for x in by_test[test] if x.status in ("failed", "crashed")]:
        ops, probes = (sorted({getattr(x, field) for x in failed}, key=natural) for field in ("op", "probe"))
        yield f"Found beyond {named}: faults in {some(ops, _MOST_NAMED)}, on the probes {some(probes, _MOST_NAMED)}."
    if cut := [test for test in checkers if any(x.message.startswith(OUT_OF_TIME) for x in by_test[test])]:
        yield f"Time ran out before all probes had run: {some(sorted(cut, key=natural), _MOST_NAMED)}."
    if outcomes[""]:
        yield f"Not judged, which fails nothing: {some(sorted(outcomes[''], key=natural), _MOST_NAMED)}."


def _outcome(records: Sequence[Record]) -> str:
    statuses = {record.status for record in records}
    if statuses & {"failed", "crashed"}:
        return "failed"
    declared = [record for record in records if record.probe == "base" and record.order and not record.variant]
    if "known" in statuses:
        return "known"
    return "passed" if declared and all(record.status == "passed" for record in declared) else ""
