"""Which checks became clearly less accurate between two runs, though they pass in both."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from optest.report.coverage import CheckState
from optest.results.records import Check

# An RMS error below this many ULP counts as this many. In float32 a library's last digits and the order of a sum are
# worth about one, and in float64 the truth has errors of its own.
_FLOORS = {"float32": 1.0, "complex64": 1.0, "float64": 4.0, "complex128": 4.0}
# In narrower dtypes: what correct rounding leaves.
_FLOOR = 0.3
# The RMS error of n elements must grow by a factor of _GROWTH + _CHANCE / sqrt(n).
_GROWTH, _CHANCE = 1.4, 10.0


class Loss(NamedTuple):
    """The array of a check whose RMS error, in ULP, grew the most."""

    check: Check
    variant: str
    array: str
    before: float
    after: float

    @property
    def growth(self) -> float:
        return self.after / _at_least_floor(self.before, self.check)


class _Errors(NamedTuple):
    rms: float
    worst: float
    elements: int


def losses(old: Iterable[CheckState], new: Iterable[CheckState]) -> list[Loss]:
    """One for each such check, the largest first. Only the declared inputs count."""
    before = {verdict.check: verdict for verdict in old if verdict.state == "passed"}
    found = []
    for verdict in new:
        if verdict.state == "passed" and verdict.check in before:
            found += sorted(_of_check(before[verdict.check], verdict), key=_largest_first)[:1]
    return sorted(found, key=_largest_first)


def _largest_first(loss: Loss) -> tuple[float, Loss]:
    return -loss.growth, loss


def _of_check(old: CheckState, new: CheckState) -> Iterator[Loss]:
    before, after = _measured(old), _measured(new)
    for place in before.keys() & after.keys():
        if _is_clear(before[place], after[place], new.check):
            yield Loss(new.check, *place, before[place].rms, after[place].rms)


def _measured(verdict: CheckState) -> dict[tuple[str, str], _Errors]:
    """By variant and array. A check that was repeated, or ran on several devices, counts with its largest error."""
    found: dict[tuple[str, str], _Errors] = {}
    for record in verdict.records:
        if record.probe == "base" and record.status == "passed" and record.accuracy:
            for name, array in record.accuracy.items():
                errors = _Errors(array["rms"], array["worst"], array["count"])
                found[record.variant, name] = max(errors, found.get((record.variant, name), errors))
    return found


def _is_clear(old: _Errors, new: _Errors, check: Check) -> bool:
    elements = min(old.elements, new.elements)
    # Equal errors are those of one element, or of copies of one, and one error may be large by chance.
    if elements <= 1 or not 0 < new.rms < new.worst:
        return False
    # For the same reason the worst element is left out.
    peak = new.worst / new.rms
    rest = new.rms * math.sqrt(max(0, elements - peak * peak) / (elements - 1))
    return rest > (_GROWTH + _CHANCE / math.sqrt(elements)) * _at_least_floor(old.rms, check)


def _at_least_floor(rms: float, check: Check) -> float:
    return max(rms, _FLOORS.get(check.dtype, _FLOOR))
