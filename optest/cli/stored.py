"""The commands that work on stored results, and how any command shows a run."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from optest.report import combine as combining
from optest.report import console, folder, github, junit, replace, scripts
from optest.report import diff as differing
from optest.report.gates import Gates, judge
from optest.report.screen import Screen
from optest.results import file as results


def combine(given: Namespace) -> int:
    gates, junit_xml = _judging(given)
    folder.check(given.out, junit_xml)
    junit.discard(junit_xml)
    run = combining.combine([results.read(location) for location in dict.fromkeys(given.folders)])
    replace(given.out / results.FILE_NAME, results.lines(run))
    sources = [each if each.is_dir() else each.parent for each in given.folders]
    scripts.gather_data({record.data for record in run.records}, sources, given.out)
    return conclude(run, given.out, gates, junit_xml)


def report(given: Namespace) -> int:
    gates, junit_xml = _judging(given)
    out = given.folder if given.folder.is_dir() else given.folder.parent
    folder.check(out, junit_xml, with_results=False)
    junit.discard(junit_xml)
    return conclude(results.read(given.folder), out, gates, junit_xml)


def diff(given: Namespace) -> int:
    changes = differing.compare(results.read(given.old), results.read(given.new))
    print(differing.render(changes))
    return int(changes.regressed)


def _judging(given: Namespace) -> tuple[Gates, Path | None]:
    from optest.results import config  # It is slow to import, and `run` starts its workers first.

    gates = Gates.of(given.fail_under, given.ignore_gaps, given.require, config.load(Path.cwd()), given.show_gaps)
    return gates, Path(given.junit_xml) if given.junit_xml else None


def conclude(run: results.Run, out: Path, gates: Gates, junit_xml: Path | None) -> int:
    """Write the reports, show the table, the failures and the verdict, and return the exit status."""
    out = out.relative_to(Path.cwd()) if out.is_relative_to(Path.cwd()) else out
    digest = folder.publish(run, out, junit_xml, judge(run, gates))
    print(github.with_annotations(console.conclusion(digest, Screen.of(), out), digest))
    return digest.verdict.status
