"""The files under `reproduce/`. A name ends in a digest of the text, so a file that was edited is known, and stays."""

from __future__ import annotations

import re
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from hashlib import sha256
from itertools import chain, product, zip_longest
from pathlib import Path

from optest.report.failures import Failure

FOLDER = "reproduce"
# The page has the rest.
_MOST_FILES = 500
_DIGEST = "[0-9a-f]" * 10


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


def write(named: dict[str, str], folder: Path, data: Collection[str]) -> None:
    """Write these scripts, and remove those of earlier runs, with the data that nothing reads any more."""
    for script, name in named.items():
        folder.mkdir(exist_ok=True)
        with suppress(FileExistsError), (folder / name).open("xb") as stream:
            stream.write(_encoded(script))
    _remove(folder, f"*_{_DIGEST}.py", named.values())
    if any(folder.glob(f"data_{_DIGEST}.pkl")):
        edited = (path for path in folder.glob("*.py") if path.name not in named.values() and path.is_file())
        read = (name.decode() for path in edited for name in re.findall(rb"data_\w+\.pkl", path.read_bytes()))
        _remove(folder, f"data_{_DIGEST}.pkl", {*data, *read})


def _remove(folder: Path, pattern: str, kept: Collection[str]) -> None:
    for path in set(folder.glob(pattern)) - {folder / name for name in kept}:
        with suppress(FileNotFoundError):  # Another run in this folder has removed it.
            if path.is_file() and path.stem.endswith(_digest(path.read_bytes())):
                path.unlink()


def gather_data(names: Iterable[str], sources: Iterable[Path], folder: Path) -> None:
    """Copy the scripts' data from the output folders of other runs."""
    for name, source in product(filter(is_data, names), sources):
        if (source / FOLDER / name).is_file() and not (folder / FOLDER / name).exists():
            (folder / FOLDER).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / FOLDER / name, folder / FOLDER / name)


def is_data(name: object) -> bool:
    return isinstance(name, str) and fnmatchcase(name, f"data_{_DIGEST}.pkl")


def _encoded(script: str) -> bytes:
    return script.encode(errors="backslashreplace")


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:10]
