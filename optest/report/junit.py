"""JUnit XML: a test case for each check that was selected, and for each hand-written test and broken case."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from optest.report import coverage, failures
from optest.report.text import describe, one_line, visible
from optest.results import known
from optest.results.file import Run

_TAGS = {"passed": "", "failed": "failure", "crashed": "error", "not_run": "error", "broken": "error"}
# XML has no way to write these, and `visible` leaves them.
_NOT_CHARACTERS = re.compile("[\ufffe\uffff]")


def render(run: Run) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="optest", time=f"{run.seconds:.3f}", timestamp=visible(run.started))
    counts: Counter[str] = Counter()
    for group, name, seconds, status, message in _cases(run):
        case = SubElement(suite, "testcase", classname=visible(group), name=visible(name), time=f"{seconds:.4f}")
        tag = _TAGS.get(status, "skipped")
        counts[tag] += 1
        if tag:
            summary = visible(one_line(f"{status}: {message}", 300))
            SubElement(case, tag, type=status, message=summary).text = visible(message, block=True)
    totals = {
        "tests": counts.total(),
        "failures": counts["failure"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    suite.attrib.update({name: str(count) for name, count in totals.items()})
    return _NOT_CHARACTERS.sub(
        "\ufffd", f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
    )


def _cases(run: Run) -> Iterator[tuple[str, str, float, str, str]]:
    failed = failures.by_check(run.records)
    for check, state, _, records in coverage.measure(run).verdicts:
        if state != "deselected":
            reasons = (record.message for record in records if record.status == state)
            message = failures.explain(failed[check]) if check in failed else next(reasons, "")
            seconds = sum(record.seconds for record in records)
            yield check.case, f"{check.backend} {describe(check)}", seconds, state, message
    for test in run.tests.values():
        if test.status != "deselected":
            group, _, name = test.name.rpartition("::" if "::" in test.name else ".")
            yield group, name, 0.0, test.status, test.message or "see its checks"
    for broken in run.broken:
        yield broken.case, "declaration", 0.0, "broken", broken.message
    for name in known.stale(run):
        yield "known faults", name, 0.0, "failed", "the entry no longer fails"
    if run.incomplete:
        yield "optest", "complete results", 0.0, "not_run", run.incomplete
