"""`--lf`: the tests that kept the last run in the output folder from passing."""

from __future__ import annotations

from pathlib import Path

from optest.plugin.journal import Job
from optest.results import file as results
from optest.results.records import Check


def read(out: Path) -> list[str]:
    """Names of tests, of broken cases and of broken files. A test that was never reached is among them."""
    if not (out / results.FILE_NAME).exists():
        return []
    run = results.read(out)
    names = [test.name for test in run.tests.values() if test.status in results.BAD]
    for check in {record.check for record in run.records if record.status in results.BAD}:
        # A composite check of unknown sizes builds the kernel instead, where nothing is decomposed.
        stands_in = check.dynamic and check not in run.plan
        names.append(_name(check._replace(route="composite") if stands_in else check))
    return sorted({*names, *(broken.case for broken in run.broken)})


def is_among(job: Job, names: frozenset[str]) -> bool:
    own = (job.name, job.case, job.nodeid.partition("::")[0], _name(job.check) if job.check else "")
    return not names.isdisjoint(own)


def _name(check: Check) -> str:
    return f"{check.case}.{check.test_name}"
