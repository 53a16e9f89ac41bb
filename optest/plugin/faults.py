"""Whether a run holds every case that a known-fault entry may be about. Only then can the entry be called stale."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from types import ModuleType

import pytest

from optest.report.folder import SCRIPTS
from optest.results import file as results
from optest.results.known import KnownFault

_QUOTED = re.compile(r"""(?=["']([^"'\s]+)["'])""")
_IMPORT_LINE = re.compile(r"^\s*(?:from|import)\s.*", re.MULTILINE)


class Survey:
    """Reads the files that were not collected as text, since importing them could do anything."""

    def __init__(self, collected: Iterable[Path], ops: Iterable[tuple[Path, object]], config: pytest.Config) -> None:
        self.collected = {path.resolve() for path in collected}
        self.ops = list(ops)
        self.ignored, self.test_files = config.getini("norecursedirs"), config.getini("python_files")
        self._words: dict[Path, set[str]] = {}

    def has_all_cases(self, entry: KnownFault) -> bool:
        """False if another file names the op, or imports a file that has a case of it."""
        files = {path for path, op in self.ops if op in entry.op}
        home = entry.source.parent
        home = home.parent if home.name == "known_faults" else home
        folders = {home, *(path.parent for path in files if not path.resolve().is_relative_to(home))}
        signs = {*entry.op, *(f"import {path.stem}" for path in files)}
        return not any(signs & self._words_below(folder) for folder in folders)

    def _words_below(self, folder: Path) -> set[str]:
        if folder not in self._words:
            words = self._words[folder] = set()
            for path in self._python_files(folder):
                with suppress(OSError):
                    words.update(_words(path.read_text(encoding="utf-8", errors="replace")))
        return self._words[folder]

    def _python_files(self, top: Path) -> Iterator[Path]:
        for folder, inner, names in os.walk(top):
            if "pyvenv.cfg" in names or "conda-meta" in inner:
                inner.clear()
            if results.FILE_NAME in names and SCRIPTS in inner:
                inner.remove(SCRIPTS)
            inner[:] = [name for name in inner if not any(fnmatch(name, pattern) for pattern in self.ignored)]
            paths = (Path(folder, name).resolve() for name in names if name.endswith(".py"))
            yield from (path for path in paths if path not in self.collected and path not in self._helpers)

    @cached_property
    def _helpers(self) -> set[Path]:
        """Files that the cases import, and that are not named like test files."""
        # `vars`, because a lazy module would load its framework if it were asked.
        files = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType)
        paths = (Path(file) for file in files if isinstance(file, str))
        return {path.resolve() for path in paths if not any(fnmatch(path.name, name) for name in self.test_files)}


def _words(text: str) -> Iterator[str]:
    if "op_type" in text or "OpTest" in text or "class Test" in text:
        yield from _QUOTED.findall(text)
    if "class " in text:
        yield from (f"import {word}" for line in _IMPORT_LINE.findall(text) for word in re.findall(r"\w+", line))
