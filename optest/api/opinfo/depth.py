"""How many of an entry's samples a check takes, and which probes."""

from __future__ import annotations

import math
from typing import NamedTuple

from optest.results.records import Check
from optest.samples.probes import GROUPS, NAMES

# The probes run on the largest sample of at most so many elements.
SMALL = 512
# An entry chooses its own sizes, integers and ranges, and PyTorch's ops follow its own rules of autocast.
PROBES = frozenset(NAMES).difference(*map(GROUPS.get, ("shapes", "rows", "integers", "range", "errors", "autocast")))  # type: ignore[arg-type]
_VALUES, _LAYOUTS, _NONE = frozenset(GROUPS["values"]), frozenset(GROUPS["layouts"]), frozenset[str]()


class Depth(NamedTuple):
    samples: int
    probes: frozenset[str] = _NONE


# For the whole database, by route and order. A dtype that is not named here is not checked.
_FIRST, _OTHERS = "the entry's first dtype", "any other"
_WHOLE: dict[tuple[str, int], dict[str, Depth]] = {
    ("kernel", 0): {
        _FIRST: Depth(24, PROBES),
        "float32": Depth(6, PROBES),
        "bfloat16": Depth(3, _VALUES),
        "complex128": Depth(3, _LAYOUTS),
        _OTHERS: Depth(2),
    },
    ("kernel", 1): {_FIRST: Depth(6, PROBES), "float32": Depth(2, PROBES), _OTHERS: Depth(1)},
    ("kernel", 2): {_FIRST: Depth(2)},
    ("composite", 0): {
        _FIRST: Depth(10, PROBES),
        "float32": Depth(2, PROBES),
        **dict.fromkeys(("bfloat16", "complex128", "int64"), Depth(1)),
    },
    ("composite", 1): {_FIRST: Depth(2, PROBES)},
    ("composite", 2): {_FIRST: Depth(1)},
    ("jvp", 1): {_FIRST: Depth(3), "float32": Depth(1), "complex128": Depth(1)},
    ("jvp", 2): {_FIRST: Depth(1)},
    **{("vmap", order): {_FIRST: Depth(2), "float32": Depth(1)} for order in (0, 1)},
    **{("compiled", order): {_FIRST: Depth(1), "float32": Depth(1)} for order in (0, 1)},
}


def of_own_function(check: Check) -> Depth:
    plain = check.route == "kernel" and check.order <= 1
    return Depth(64 if plain else 2 if check.route == "compiled" else 6, PROBES)


def of_database(check: Check, first_dtype: str) -> Depth | None:
    if check.dynamic and check.order:
        return None
    depths = _WHOLE.get((check.route, check.order), {})
    return depths[_FIRST] if depths and check.dtype == first_dtype else depths.get(check.dtype, depths.get(_OTHERS))


def most_elements(check: Check, first_dtype: str) -> float:
    """Of a further sample in a run of the whole database, where a few large ones would take most of the time."""
    return math.inf if not check.order and check.dtype == first_dtype else SMALL
