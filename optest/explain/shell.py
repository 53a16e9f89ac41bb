"""Command lines that can be pasted into the shell of this system."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterable

# What cmd.exe and PowerShell both leave alone outside quotes.
_PLAIN_ON_WINDOWS = re.compile(r"[\w+:./\\-]+")


def join(words: Iterable[str], platform: str = sys.platform) -> str:
    if platform != "win32":
        return shlex.join(words)
    return " ".join(word if _PLAIN_ON_WINDOWS.fullmatch(word) else _in_double_quotes(word) for word in words)


def _in_double_quotes(word: str) -> str:
    """cmd.exe knows no single quotes. Backslashes count double before a quote, and only there."""
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') + '"'
