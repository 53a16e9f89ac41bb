"""Matching the names that a case uses for ops with those of a framework that names them differently."""

from __future__ import annotations

import re
from collections.abc import Collection

from optest.backends.base import Request
from optest.errors import Unsupported

_SUFFIXES = ("", "_grad", "_double_grad", "_triple_grad")


def plain_name(name: str) -> str:
    """Drop what decorates a name: `aten._softmax.default` is `softmax`, and its backward is `softmax_grad`."""
    parts = name.removeprefix("torch.ops.").replace("::", ".").split(".")
    word = parts[1] if parts[0] == "aten" and len(parts) > 1 else parts[-1]
    return re.sub(r"_backward(_data)?$", "_grad", word.strip("_").removeprefix("native_").removeprefix("linalg_"))


def names_at(op: str, orders: range) -> set[str]:
    """What an op is called at these orders of derivative."""
    return {plain_name(op) + _SUFFIXES[order] for order in orders if order < len(_SUFFIXES)}


def blacklisted(request: Request, names: Collection[str]) -> list[str]:
    """The blacklist's entries that mean one of these plain names."""
    return [entry for entry in request.blacklist if plain_name(entry) in names]


def refuse_blacklisted(request: Request, orders: range) -> None:
    """Refuse a route that would replace the case's op at an order that is to stay a kernel."""
    if entries := blacklisted(request, names_at(request.op, orders)):
        raise Unsupported(f"prim_blacklist keeps {entries[0]} as a kernel, and this route would replace it")


def blacklist_note(request: Request, honoured: Collection[str] = ()) -> str:
    """End a proof with what became of each entry of the blacklist."""
    idle = [entry for entry in request.blacklist if entry not in honoured]
    note = f" prim_blacklist kept {', '.join(sorted(honoured))}." if honoured else ""
    return note + (f" prim_blacklist has no effect on this program for {', '.join(idle)}." if idle else "")
