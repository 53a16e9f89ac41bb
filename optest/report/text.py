"""Users' text made safe to show, and the wording that all reports share."""

from __future__ import annotations

import unicodedata

from optest.records import Check

_ORDERS = {0: "forward", 1: "gradient"}
# Controls, lone surrogates, and line and paragraph separators.
_UNSAFE_CATEGORIES = frozenset(("Cc", "Cs", "Zl", "Zp"))
# These reorder the text that follows them, beyond the end of the name.
_BIDI_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def visible(text: object, keep: str = "") -> str:
    """Spell out what would act on a terminal, break a line or fail to encode, as Python would: `\\x1b`, `\\ud800`."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if char not in keep and _unsafe(char) else char for char in text)


def _unsafe(char: str) -> bool:
    return char in _BIDI_CONTROLS or unicodedata.category(char) in _UNSAFE_CATEGORIES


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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def state_name(state: str) -> str:
    return state.replace("_", " ")


def order_name(order: int) -> str:
    return _ORDERS.get(order, f"order {order}")


def describe(check: Check) -> str:
    """A check's place within its op, such as `float32 composite gradient, dynamic`."""
    return f"{check.dtype} {check.route} {order_name(check.order)}{', dynamic' if check.dynamic else ''}"
