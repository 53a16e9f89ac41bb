"""Text that fits a terminal."""

from __future__ import annotations

import shutil
import sys
import textwrap
from dataclasses import dataclass

from optest.report.text import visible


@dataclass(frozen=True)
class Screen:
    width: int
    encoding: str

    @staticmethod
    def of(width: int | None = None, encoding: str | None = None) -> Screen:
        """That of standard output, as far as nothing else is given."""
        width = width or max(60, shutil.get_terminal_size((120, 24)).columns)
        return Screen(width, encoding or getattr(sys.stdout, "encoding", None) or "ascii")

    def safe(self, text: str, *, block: bool = False) -> str:
        return visible(text, block=block).encode(self.encoding, "backslashreplace").decode(self.encoding)

    def wrap(self, text: str, indent: str = "") -> list[str]:
        return textwrap.wrap(
            self.safe(text), self.width, initial_indent=indent, subsequent_indent=f"{indent}  ", break_on_hyphens=False
        )
