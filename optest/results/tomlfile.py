"""Read a TOML file as any editor may have saved it."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from optest.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read(path: Path) -> dict[str, Any]:
    """Byte-order marks and the style of line ends make no difference."""
    try:
        return tomllib.loads(path.read_text(json.detect_encoding(path.read_bytes())))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {number} is not valid {error.encoding}; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
