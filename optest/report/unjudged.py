"""What was selected and not judged, gathered by reason."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from optest.report.coverage import DECISIVE, RANK, CheckState, is_unjudged
from optest.report.tables import entry_of, ordered_dtypes, ordered_titles
from optest.report.text import counted, natural, order_name, some
from optest.results.records import Record

_MOST_NAMED = 3


@dataclass(frozen=True)
class Reason:
    status: str
    # Such as `4 checks of dot on torch (float16 kernel)`.
    what: str
    message: str


def reasons(verdicts: Iterable[CheckState]) -> list[Reason]:
    """First those that keep a declared thing from being judged, and among them the gravest and the most frequent."""
    groups: dict[tuple[bool, int, bool, str], list[Record]] = defaultdict(list)
    for verdict in verdicts:
        for record in _unjudged(verdict):
            # One reason, though each message names its own op or order.
            message = re.sub(rf"^{re.escape(record.op)}(?= )", "the op", record.message)
            message = message.removesuffix(f" at order {record.order}")
            groups[not verdict.caveat, RANK[record.status], verdict.state != record.status, message].append(record)
    ranked = sorted(groups, key=lambda key: (key[:3], -len(groups[key]), key[3]))
    return [_reason(groups[key], *key[2:]) for key in ranked]


def _unjudged(verdict: CheckState) -> Iterator[Record]:
    if verdict.state == "passed":
        yield from filter(is_unjudged, verdict.records)
    elif verdict.state == "not_run" or verdict.state not in DECISIVE:
        own = [record for record in verdict.records if record.status == verdict.state]
        yield from sorted(
            own,
            key=lambda record: (not record.is_expected_failure, record.probe != "base", record.probe, record.variant),
        )[:1]


def _reason(records: list[Record], in_part: bool, message: str) -> Reason:
    checks = {record.check for record in records}
    ops = {check.op for check in checks}
    entries = set(map(entry_of, checks))
    named = some(sorted(entries if len(entries) <= _MOST_NAMED else ops, key=natural), _MOST_NAMED)
    what = f"{counted(len(checks), 'check')} of {named} on {', '.join(sorted({check.backend for check in checks}))}"
    facets = (
        ordered_dtypes(check.dtype for check in checks),
        ordered_titles(check.route for check in checks),
        list(dict.fromkeys(order_name(*each) for each in sorted({(check.order, check.route) for check in checks}))),
        ["dynamic"] * all(check.dynamic for check in checks),
    )
    if place := " ".join("/".join(names) for names in facets if 0 < len(names) < _MOST_NAMED):
        what += f" ({place})"
    if in_part:
        parts = {f"probe {each.probe}" if each.probe != "base" else each.variant or "a part" for each in records}
        what = f"{some(sorted(parts), _MOST_NAMED)} in {what}"
    same = all(each.message == records[0].message for each in records)
    return Reason(records[0].status, what, records[0].message if same else message)
