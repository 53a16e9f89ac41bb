"""What a case declares beyond its kernel, and no backend judged although each of them tried."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from optest.report.text import one_line, visible
from optest.results.file import Run
from optest.results.records import UNKNOWN_SIZES, Check, Record

# What each declaration is called, and the attribute that makes it. Any other is one of `routes`.
_WORDS = {
    "composite": ("the composite route", "check_prim"),
    UNKNOWN_SIZES: ("unknown sizes", "dynamic_shapes"),
}


def unmet(run: Run) -> Iterator[str]:
    """A sentence for each. A check that was left out might have been judged, so it lifts the demand."""
    if not run.declared or (run.probes and "base" not in run.probes):
        return
    base: dict[Check, list[Record]] = defaultdict(list)
    for record in run.records:
        if record.probe == "base":
            base[record.check].append(record)
    left_out = (test for test in run.tests.values() if test.status in ("deselected", "not_run"))
    partly_run = {test.name.rpartition(".")[0] for test in left_out}
    for (case, what), checks in sorted(run.declared.items()):
        if case in partly_run or not all(_tried_in_vain(base[check]) for check in checks):
            continue
        # Where nothing is decomposed, the kernel is built with unknown sizes instead.
        stand_ins = (base[check._replace(route="kernel")] for check in checks if check.route == "composite")
        if what == UNKNOWN_SIZES and any(records and not _tried_in_vain(records) for records in stand_ins):
            continue
        # The highest order says most, since a rule may be for the gradient alone.
        reasons = {check.backend: base[check][0].message for check in sorted(checks, key=lambda x: (x.order, x))}
        why = "; ".join(f"{backend}: {one_line(reason, 200)}" for backend, reason in sorted(reasons.items()))
        name, attribute = _WORDS.get(what, (f"the {what} route", "routes"))
        yield visible(f"{case} declares {name}, and no backend judged that ({why}). Mend it, or change {attribute}.")


def _tried_in_vain(records: Sequence[Record]) -> bool:
    return bool(records) and all(map(_is_in_vain, records))


def _is_in_vain(record: Record) -> bool:
    if record.status == "skipped":
        # A skip that took time ran and lacked something, such as a compiler. A mark or a missing framework takes none.
        return record.seconds > 0 and not record.is_expected_failure
    return record.status in ("unsupported", "inconclusive")
