"""What the definitions of primitives share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from optest.prim.errors import OpError
from optest.prim.tensor import Primitive

PRIMITIVES: dict[str, Primitive] = {}


def define(
    name: str,
    evaluate: Callable[..., Any],
    infer: Callable[..., Any],
    vjp: Callable[..., Any] | None = None,
    widens: bool = False,
) -> Primitive:
    PRIMITIVES[name] = Primitive(name, evaluate, infer, vjp, widens)
    return PRIMITIVES[name]


def one_axis(axis: Any, rank: int, op: str = "", argument: str = "axis") -> int:
    """Count an axis from the front."""
    if isinstance(axis, bool) or not isinstance(axis, (int, np.integer)) or not -rank <= axis < rank:
        allowed = f"an integer from {-rank} to {rank - 1}" if rank else "none"
        raise OpError(f"{op and op + ': '}{argument}={axis!r} is not an axis of rank {rank}, which allows {allowed}")
    return int(axis) % rank


def all_axes(axis: Any, rank: int, op: str = "", argument: str = "axis") -> tuple[int, ...]:
    """The sorted axes that None (all of them), an integer or a sequence names. Rank 0 accepts 0 and -1, as no axis."""
    if axis is None:
        return tuple(range(rank))
    given = axis if isinstance(axis, (list, tuple, range)) else (axis,)
    axes = tuple(sorted(one_axis(item, rank, op, argument) for item in given if rank or item not in (0, -1)))
    if len(set(axes)) < len(axes):
        raise OpError(f"{op and op + ': '}{argument}={axis!r} names an axis twice")
    return axes
