"""JUnit XML: a test case for each check that was selected, and for each hand-written test and broken case.

Whatever else fails the run is a test case too, so the file is red exactly when the exit status is.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from optest.errors import UsageError
from optest.report import failures
from optest.report.digest import Digest
from optest.report.text import describe, one_line, visible

_TAGS = {"passed": "", "failed": "failure", "crashed": "error", "not_run": "error", "broken": "error"}
# XML has no way to write these, and `visible` leaves them.
_NOT_CHARACTERS = re.compile("[\ufffe\uffff]")


def discard(path: Path | None) -> None:
    """Remove an earlier run's file, which CI would take for this run's if this one never got to write it."""
    try:
        if path and path.is_file():
            path.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot replace {path}: {error.strerror}") from None


def render(digest: Digest) -> str:
    run = digest.run
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="optest", time=f"{run.seconds:.3f}", timestamp=visible(run.started))
    counts: Counter[str] = Counter()
    for group, name, seconds, status, message in _cases(digest):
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


def _cases(digest: Digest) -> Iterator[tuple[str, str, float, str, str]]:
    run = digest.run
    for check, state, _, records, *_ in digest.coverage.selected():
        message = "\n\n".join(map(failures.explain, failures.gather(records)))
        message = message or next((record.message for record in records if record.status == state), "")
        yield check.case, f"{check.backend} {describe(check)}", sum(each.seconds for each in records), state, message
    for test in run.tests.values():
        if test.status != "deselected":
            group, _, name = test.name.rpartition("::" if "::" in test.name else ".")
            yield group, name, 0.0, test.status, test.message or "see its checks"
    for broken in run.broken:
        yield broken.case, "declaration", 0.0, "broken", broken.message
    for name in (fault.id for fault in digest.faults if fault.stale):
        yield "known faults", name, 0.0, "failed", "the entry no longer fails"
    if run.incomplete:
        yield "optest", "complete results", 0.0, "not_run", run.incomplete
    if digest.verdict.unmet:
        yield "optest", "verdict", 0.0, "failed", "\n".join(digest.verdict.unmet)
