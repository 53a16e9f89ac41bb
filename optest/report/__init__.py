"""Reports of a run, made from its results alone."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from optest.errors import UsageError
from optest.report import console, markdown, page
from optest.report.coverage import measure
from optest.report.digest import summarise
from optest.results.file import Run


def write(run: Run, folder: Path | str) -> None:
    """Write coverage.md and index.html. A reader sees the old file or the new one, never a part."""
    digest = summarise(run)
    replace(Path(folder) / "coverage.md", [markdown.render(digest)])
    replace(Path(folder) / "index.html", page.render(digest))


def terminal(run: Run, width: int | None = None, encoding: str | None = None) -> str:
    """The coverage table, for the width and encoding of standard output unless others are given."""
    width = width or max(60, shutil.get_terminal_size((120, 24)).columns)
    return console.render(run, measure(run), width, encoding or getattr(sys.stdout, "encoding", None) or "ascii")


def replace(path: Path, pieces: Iterable[str]) -> None:
    """Write a text file in one step."""
    # Not tempfile's, whose files only their owner may read.
    draft = path.with_name(f".{path.name}.{uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("x", encoding="utf-8", newline="\n") as stream:
            stream.writelines(pieces)
        os.replace(draft, path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
