"""How accurate a result is, in units in the last place (ULP) of its dtype."""

from __future__ import annotations

import math
from typing import Any

from optest.arrays import (
    Array,
    at_least,
    count,
    finite_or_zero,
    flat,
    is_floating,
    largest,
    magnitudes,
    namespace,
    norm,
    ulp,
    zeroed,
)
from optest.judge.expected import ExpectedArray
from optest.results.tolerance import ONCE

# Rounding once leaves half an ULP. A little more comes from the wider dtype that the result was computed in.
_ROUNDED_ONCE = 0.52


def measure(actual: Array, expected: ExpectedArray, shares: Array, passes: bool) -> dict[str, Any] | None:
    """An element below the ordinary size is measured in the ULP of that size: its own may be arbitrarily small."""
    if not is_floating(expected.values) or not count(actual):
        return None
    xp = namespace(shares)
    errors = finite_or_zero(xp.abs(flat(actual) - flat(expected.values)))
    for mask in (*expected.excused.values(), *expected.ranged.values()):
        errors = zeroed(errors, mask)
    errors = finite_or_zero(errors / ulp(at_least(magnitudes(expected.values), expected.ordinary), expected.dtype))
    worst, closest = largest(errors), int(xp.argmax(shares))
    terms = {name: term if isinstance(term, float) else float(term[closest]) for name, term in expected.terms.items()}
    return {
        "worst": _short(worst),
        "rms": _short(norm(errors) / math.sqrt(count(actual))),
        "count": count(actual),
        "level": "" if not passes else ONCE if worst <= _ROUNDED_ONCE else expected.level,
        "term": max(terms, key=terms.__getitem__, default=""),
    }


def _short(number: float) -> float:
    return float(f"{min(number, 1e308):.3g}")
