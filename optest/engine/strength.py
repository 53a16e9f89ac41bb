"""Plant faults in results that passed, and count how many the judge sees."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, magnitudes, typical
from optest.judge.verdict import describe
from optest.results.tolerance import Policy
from optest.samples.point import Stage

# A fault exceeds the policy if it moves an element by this many times `rtol` and `scale`, the latter taken of the
# array's ordinary size. The small faults that are planted are twice as large.
_BEYOND = 8


def measure(actual: Arrays, stage: Stage, policy: Policy, is_seen: Callable[[Arrays], bool]) -> dict[str, Any]:
    """`excess` counts the faults that exceed the policy, and `missed` those of them that were not seen."""
    counts = dict.fromkeys(("planted", "seen", "excess", "missed"), 0)
    survivors = []
    for which, (name, result) in enumerate(zip(stage.names, actual, strict=True)):
        sizes = magnitudes(result)
        size = typical(sizes)
        for fault, planted in _faults(result, sizes, size, policy, every=bool(size or not stage.order)):
            planted = dtypes.widen(dtypes.round_to(planted, stage.dtypes[which] or dtypes.name_of(result)))
            change = np.nan_to_num(np.abs(planted.ravel() * 1.0 - result.ravel()), nan=0.0)
            limit = _BEYOND * (policy.rtol * sizes + policy.scale * size) if dtypes.is_floating(result) else 0
            seen = bool(change.any()) and is_seen([*actual[:which], planted, *actual[which + 1 :]])
            # Beside inputs of ordinary size, a result this small is their rounding.
            exceeds = bool((change > np.maximum(limit, _residue(stage, policy))).any())
            for key, holds in zip(counts, (True, seen, exceeds, exceeds and not seen), strict=True):
                counts[key] += holds
            if not seen:
                remark = "" if exceeds else ", which changes too little on these inputs"
                survivors.append(f"{describe(name, stage.order)}: {fault}{remark}")
    return {**counts, "survivors": survivors}


def _residue(stage: Stage, policy: Policy) -> float:
    return policy.scale * min((typical(magnitudes(x)) or 1.0 for x in stage.wide if dtypes.is_floating(x)), default=0.0)


def _faults(
    result: np.ndarray, sizes: np.ndarray, size: float, policy: Policy, every: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """A derivative that is zero throughout can only be given a wrong element."""
    if not result.size:
        return
    ordinary = np.unravel_index(int(np.abs(sizes - size).argmin()), result.shape)
    floating, small = dtypes.is_floating(result), 2 * _BEYOND * (policy.rtol + policy.scale)

    def changed(where: Any, values: Any) -> np.ndarray:
        copy = result.copy()
        copy[where] = values
        return copy

    yield "one element lost", changed(ordinary, not result[ordinary])
    if not every:
        return
    yield "all zeros", np.zeros_like(result)
    if result.dtype.kind in "fci":
        yield "the sign", -result
    if floating:
        yield f"one element off by {small:.2g}", changed(ordinary, result[ordinary] * (1 + small))
        yield f"scaled by 1 + {small:.2g}", result * (1 + small)
    if result.ndim and result.shape[-1] > 1:
        yield "the tail lost", changed((..., slice(-1, None)), 0)
        beside = (*ordinary[:-1], ordinary[-1] - 1)
        swapped = changed(ordinary, result[beside])
        swapped[beside] = result[ordinary]
        yield "two neighbours swapped", swapped
    if sum(length > 1 for length in result.shape) > 1:
        yield "a row lost", changed(ordinary[:-1], 0)
        yield "transposed", result.T.reshape(result.shape)
