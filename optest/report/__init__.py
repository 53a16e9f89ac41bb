"""Reports of a run, made from its results alone."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from optest.errors import UsageError
from optest.report import console, markdown, page
from optest.report.digest import Digest, summarise
from optest.report.gates import Exit
from optest.report.screen import Screen
from optest.results.file import Run


def write(run: Run, folder: Path | str, verdict: Exit | None = None) -> Digest:
    """Write coverage.md and index.html. A reader sees the old file or the new one, never a part."""
    digest = summarise(run, verdict)
    replace(Path(folder) / "coverage.md", [markdown.render(digest)])
    replace(Path(folder) / "index.html", page.render(digest))
    return digest


def terminal(run: Run, width: int | None = None, encoding: str | None = None, verdict: Exit | None = None) -> str:
    """The table and the counts, for the width and encoding of standard output unless others are given."""
    return console.summary(summarise(run, verdict), Screen.of(width, encoding))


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
