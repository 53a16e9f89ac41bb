"""The files under `reproduce/`. A name ends in a digest of the text, so a file that was edited is known, and stays."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from itertools import chain, zip_longest
from pathlib import Path

from optest.report.failures import Failure

FOLDER = "reproduce"
# The page has the rest.
_MOST_FILES = 500


def names(failures: Iterable[Failure]) -> dict[str, str]:
    """The name of the file for each script. Each failure gets one before any gets two."""
    found: dict[str, str] = {}
    scripted = ([record for record in failure.records if record.script][:_MOST_FILES] for failure in failures)
    for record in filter(None, chain.from_iterable(zip_longest(*filter(None, scripted)))):
        if len(found) == _MOST_FILES:
            break
        label = f"{record.backend}_{record.op[:40]}_{record.dtype}_{record.route}_{record.order}_{record.probe}"
        name = f"{re.sub('[^A-Za-z0-9]+', '_', label)[:150]}_{_digest(_encoded(record.script))}.py"
        found.setdefault(record.script, name)
    return found


def write(named: dict[str, str], folder: Path) -> None:
    """Write these scripts, and remove those of earlier runs."""
    for script, name in named.items():
        folder.mkdir(exist_ok=True)
        with suppress(FileExistsError), (folder / name).open("xb") as stream:
            stream.write(_encoded(script))
    for path in set(folder.glob("*_" + "[0-9a-f]" * 10 + ".py")) - {folder / name for name in named.values()}:
        with suppress(FileNotFoundError):  # Another run in this folder has removed it.
            if path.is_file() and path.stem.endswith(_digest(path.read_bytes())):
                path.unlink()


def _encoded(script: str) -> bytes:
    return script.encode(errors="backslashreplace")


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:10]
