"""Turn the records of a test into the outcome that unittest and pytest understand."""

from __future__ import annotations

import unittest
from collections.abc import Sequence

from optest.errors import CheckError
from optest.explain.messages import failure_text
from optest.results.records import Record

# Both runners then leave this module's frames out of tracebacks.
__unittest = __tracebackhide__ = True


def raise_failures(records: Sequence[Record]) -> None:
    if failed := [record for record in records if record.status == "failed"]:
        raise CheckError(failure_text(failed), records)


def conclude(records: Sequence[Record]) -> None:
    """Fail if any record did, and skip unless the declared inputs were judged: nothing else is a pass."""
    raise_failures(records)
    declared = [record for record in records if record.probe == "base"] or records
    if not any(record.status in ("passed", "known") for record in declared):
        reasons = dict.fromkeys(f"{record.status}: {record.message}" for record in declared)
        raise unittest.SkipTest("; ".join(reasons) or "nothing that was selected applies to this check")
