"""Whether a reference merely calls the op under test, and so is no evidence for it."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CodeType
from typing import Any

# What a function that only hands its arguments on is made of, beside one name and one call.
_HANDING_ON = (
    "LOAD_FAST",
    "LOAD_CONST",
    "LOAD_SMALL_INT",
    "RESUME",
    "PUSH_NULL",
    "PRECALL",
    "KW_NAMES",
    "COPY_FREE_VARS",
    "RETURN_VALUE",
    "NOP",
)
_NAMES, _ATTRIBUTES = ("LOAD_GLOBAL", "LOAD_DEREF"), ("LOAD_ATTR", "LOAD_METHOD")


def calls(reference: Callable[..., Any], function: Callable[..., Any]) -> bool:
    ops = list(_unwrapped(function))
    named = [value for each in _unwrapped(reference) for value in (each, *_named(each))]
    named += [item for value in named if type(value) is dict for item in value.values()]
    return any(
        value is op or (inspect.isroutine(value) and inspect.isroutine(op) and value == op)
        for value in named
        for op in ops
    )


@lru_cache(maxsize=256)
def _steps(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(dis.get_instructions(code))


def _unwrapped(function: Any, depth: int = 4) -> Iterator[Any]:
    """A function, and then whatever it only hands its arguments on to."""
    yield function
    if isinstance(function, partial):
        yield from _unwrapped(function.func, depth)
    elif depth and inspect.isfunction(getattr(function, "__func__", function)):
        steps = [step.opname for step in _steps(function.__code__) if not step.opname.startswith(_HANDING_ON)]
        if (
            len(steps) > 1
            and steps[0] in _NAMES
            and set(steps[1:-1]) <= set(_ATTRIBUTES)
            and steps[-1].startswith("CALL")
        ):
            for inner in list(_named(function))[:1]:
                yield from _unwrapped(inner, depth - 1)


def _named(function: Any) -> Iterator[Any]:
    """What the dotted names in a function's own code stand for."""
    plain = getattr(function, "__func__", function)
    if not inspect.isfunction(plain):
        return
    code, missing = plain.__code__, object()
    try:
        scope = {
            **plain.__globals__,
            **{name: cell.cell_contents for name, cell in zip(code.co_freevars, plain.__closure__ or (), strict=True)},
        }
    except ValueError:
        return
    own = {code.co_varnames[0]: function.__self__} if inspect.ismethod(function) and code.co_argcount else {}
    value: Any = missing
    for step in _steps(code):
        if step.opname in _ATTRIBUTES and value is not missing:
            try:
                value = getattr(value, step.argval)
            except Exception:
                value = missing
            continue
        if value is not missing:
            yield value
        found = scope if step.opname in _NAMES else own if step.opname == "LOAD_FAST" else {}
        value = found.get(step.argval, missing) if found else missing
