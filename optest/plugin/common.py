"""What all parts of the plugin know: the messages between processes, and where the catalogue is."""

from __future__ import annotations

from pathlib import Path
from typing import Any

# What a worker tells the controller: a kind, then plain values.
Message = tuple[Any, ...]


def catalog() -> Path:
    """The folder of the built-in cases: `cases` in a checkout, and inside the package once it is installed."""
    package = Path(__file__).resolve().parents[1]
    return package / "catalog" if (package / "catalog").is_dir() else package.parent / "cases"
