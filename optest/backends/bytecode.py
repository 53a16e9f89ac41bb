"""What a function's code mentions, together with the functions and classes that it defines."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import cache
from types import CodeType


def _nested(outer: CodeType) -> Iterator[CodeType]:
    yield outer
    yield from (each for inner in outer.co_consts if isinstance(inner, CodeType) for each in _nested(inner))


@cache
def names(code: CodeType) -> tuple[str, ...]:
    """Those of attributes too."""
    return tuple(dict.fromkeys(name for each in _nested(code) for name in each.co_names))


def strings(code: CodeType) -> set[str]:
    return {constant for each in _nested(code) for constant in each.co_consts if isinstance(constant, str)}


@cache
def globals_read(code: CodeType) -> frozenset[str]:
    """This disassembles the code, which takes far longer than `names`."""
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    return frozenset(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
