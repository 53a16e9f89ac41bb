"""The names of the composite routes, and of the ops that a check judges."""

from __future__ import annotations

from collections.abc import Iterable

from optest.backends.base import Request

FORWARD, STATIC, EAGER = "decomposed-forward", "static-gradient", "eager-gradient"
# The kernels in a static program. It is not among the variants that a case gets unasked.
PROGRAM = "static-program"
_SUFFIXES = ("", "_grad", "_double_grad", "_triple_grad")

# What Python APIs put around an op to make its constants and arrange its arguments and results.
_CONSTANTS = frozenset({"data", "full", "full_int_array", "assign_value", "shape", "shape64", "parameter"})
_STRUCTURE = ("builtin.", "cf.")
_CUSTOM = ("custom_op.", "py_func", "pylayer")
_GLUE = frozenset(
    {"assign", "cast", "scale", "full_like", "full_with_tensor", "numel"}
    | {"reshape", "flatten", "squeeze", "unsqueeze", "expand", "transpose", "slice", "stack", "concat"}
)


def plain(name: str) -> str:
    """An op's name without its dialect or the mark of its in-place form."""
    return name.removeprefix("pd_op.").rstrip("_")


def at_order(op: str, order: int) -> str:
    return op + _SUFFIXES[min(order, len(_SUFFIXES) - 1)]


def blacklist_of(request: Request) -> frozenset[str]:
    return frozenset(map(plain, request.blacklist))


def judged(op: str, traced: Iterable[str]) -> list[str]:
    """Which of the traced ops a case named `op` is about.

    That is the op of that name; or those that share its words, as `elementwise_pow` does with `pow`; or all but glue.
    """
    names = [name for name in dict.fromkeys(traced) if name not in _CONSTANTS and not name.startswith(_STRUCTURE)]
    if plain(op) in names:
        return [plain(op)]
    if custom := [name for name in names if name.startswith(_CUSTOM)]:
        return custom
    # Glue is only the subject where there is nothing else.
    names = [name for name in names if name not in _GLUE] or names
    words = set(op.lower().split("_"))
    return [name for name in names if words <= set(name.split("_")) or set(name.split("_")) <= words] or names


def stand_in(op: str, ops: list[str]) -> str:
    """End a proof that is about other ops than the one the case names."""
    return "" if plain(op) in ops else f" The function calls no op named {op}."


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "the function"
