"""The output folder. Only files that optest wrote are ever replaced or removed."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import IO

from optest import report
from optest.errors import UsageError
from optest.report import github, junit, scripts
from optest.report.digest import Digest
from optest.report.gates import Exit
from optest.results import file as results

SCRIPTS = scripts.FOLDER
# How each file that optest writes begins.
_SIGNATURES = {
    results.FILE_NAME: re.compile(rb'(\xef\xbb\xbf)?\{\s*"kind":\s*"run"'),
    "coverage.md": re.compile(rb"# optest coverage\r?\n"),
    "index.html": re.compile(rb'.*<meta name="generator" content="optest', re.DOTALL),
}


def check(folder: Path, junit_xml: Path | None = None, *, with_results: bool = True) -> None:
    """Raise unless the reports can be written without harm."""
    _check_writable(folder)
    for name, signature in _SIGNATURES.items():
        path = folder / name
        if (with_results or name != results.FILE_NAME) and path.exists() and not _begins_with(path, signature):
            raise UsageError(
                f"{path} was not written by optest, and would be replaced; move it, or choose another --out"
            )
    if junit_xml:
        _check_writable(junit_xml.parent)
        if junit_xml.is_dir() or junit_xml.resolve() in [(folder / name).resolve() for name in _SIGNATURES]:
            raise UsageError(f"cannot write JUnit XML to {junit_xml}: name a file of its own")


def _check_writable(folder: Path) -> None:
    """A folder that is yet to be made is not made here, since the call may still turn out to be wrong."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.is_symlink() or path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(f"cannot write to the folder {folder}: {error.strerror}") from None


def _begins_with(path: Path, signature: re.Pattern[bytes]) -> bool:
    try:
        with path.open("rb") as stream:
            start = stream.read(1000)
    except FileNotFoundError:  # Another run has just begun here.
        return True
    except OSError:
        return False
    return not start or signature.match(start) is not None


def start(folder: Path) -> IO[str]:
    """Open a new results file. The last run's reports go now, lest they be taken for this one's if it is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in _SIGNATURES:
        (folder / name).unlink(missing_ok=True)
    return (folder / results.FILE_NAME).open("w", encoding="utf-8", newline="\n")


def write_junit(digest: Digest, junit_xml: Path | None) -> None:
    if junit_xml:
        report.replace(junit_xml, [junit.render(digest)])


def publish(run: results.Run, folder: Path, junit_xml: Path | None = None, verdict: Exit | None = None) -> Digest:
    """Write the reports and the reproductions. `verdict` is that of the run's gates, if it has any."""
    digest = report.write(run, folder, verdict)
    write_junit(digest, junit_xml)
    if github.is_running():
        github.write_summary(digest)
    try:
        scripts.write(digest.scripts, folder / SCRIPTS, {record.data for record in run.records})
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None
    return digest
