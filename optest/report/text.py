"""Users' text made safe to show, and the wording that all reports share."""

from __future__ import annotations

import re
from collections.abc import Sequence

from optest.results.records import Check

_ORDERS = {0: "forward", 1: "gradient"}
_MOST_LINES = 40
_ABBREVIATIONS = {"float8_": "", "m3fn": "m3", "float": "f", "complex": "c", "uint": "u", "int": "i"}
# Controls, line separators, marks that reorder the text after them, and lone surrogates.
_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_A_BLOCK = re.compile(f"[{_UNSAFE}]")
_IN_A_LINE = re.compile(f"[{_UNSAFE}\t\n]")


def visible(text: object, *, block: bool = False) -> str:
    """Spell out what would act on a terminal or fail to encode, as in `\\x1b`. Only a block keeps tabs and newlines."""
    return (_IN_A_BLOCK if block else _IN_A_LINE).sub(lambda match: ascii(match[0])[1:-1], str(text))


def clip(text: str, length: int) -> str:
    """Shorten in the middle, since names often differ only at their ends."""
    if len(text) <= length:
        return text
    tail = (length - 3) // 3
    return f"{text[: length - 3 - tail]}...{text[-tail:]}"


def one_line(text: object, length: int) -> str:
    """The start of a message, with its line breaks and indentation closed up."""
    line = " ".join(str(text).split())
    return line if len(line) <= length else f"{line[: length - 3]}..."


def headline(message: str, length: int) -> str:
    """A failure's first line, with the rest only if that line leads up to it."""
    first = message.strip().partition("\n")[0].rstrip()
    return one_line(message if first.endswith(":") else first, length)


def shorten(message: str) -> str:
    """A message without the middle of a long stack, or the end of a huge line."""
    lines = [line if len(line) <= 1000 else f"{line[:1000]}..." for line in message.rstrip().split("\n")]
    half = _MOST_LINES // 2
    return "\n".join(lines if len(lines) <= _MOST_LINES else [*lines[:half], "...", *lines[-half:]])


def some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def natural(name: str) -> tuple[str, str]:
    """Sorts `x=8` before `x=16`."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name), name


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def state_name(state: str) -> str:
    return state.replace("_", " ")


def order_name(order: int, route: str = "") -> str:
    return "tangent" if (route, order) == ("jvp", 1) else _ORDERS.get(order, f"order {order}")


def short_dtype(dtype: str) -> str:
    for word, letter in _ABBREVIATIONS.items():
        dtype = dtype.replace(word, letter)
    return dtype


def describe(check: Check) -> str:
    """A check's place within its op, such as `float32 composite gradient, dynamic`."""
    return f"{check.dtype} {check.route} {order_name(check.order, check.route)}{', dynamic' if check.dynamic else ''}"
