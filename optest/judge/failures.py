"""Say where and how a result is wrong. Arrays are reduced where they live."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optest import dtypes
from optest.arrays import (
    Array,
    assembled,
    at_least,
    count,
    element,
    finite_or_zero,
    flat,
    in_blocks,
    is_floating,
    largest,
    namespace,
    number_set,
    on_host,
    overall,
    zeroed,
)
from optest.judge.expected import KINK, UNMEASURED, UNRESOLVED, Expected, ExpectedArray
from optest.judge.statistics import Moments, Statistics
from optest.judge.verdict import Verdict, describe, plain, show

_MAP_SIDE = 32
_MOST_TERMS = 64
# An override is shown up to this error, with this much to spare. It sets `rtol`, unless `scale` is this much smaller.
_MOST_ADVISED, _SPARE, _PREFERRED = 0.1, 1.5, 4


def wrong_value(actual: Array, expected: ExpectedArray, order: int, part: Array, shares: Array) -> Verdict:
    """`shares` holds each element's error as a share of its allowance, and `part` those with one symptom."""
    position, size, xp = int(namespace(part).argmax(part)), count(actual), namespace(part)
    found, value = element(actual, position), element(expected.values, position)
    allowed = float(expected.allowed[position]) if value.dtype.kind in "fc" else 0.0
    miss, index = _distance(found, value), _index(position, actual)
    text = f"{describe(expected.name, order)} is wrong at {index}: expected {show(value)}, got {show(found)}"
    if allowed and math.isfinite(miss):
        text += f" (off by {miss:.3g}, tolerance {allowed:.3g})"
    wrong = xp.reshape(shares > 1, actual.shape)
    number, region = number_set(wrong), _region(wrong)
    # A search by finite differences ends at the first wrong element, and a large result once it is plainly wrong.
    is_partial = UNRESOLVED in expected.excused or UNMEASURED in expected.terms
    text += "; at least " if is_partial else "; "
    text += f"{number} of {size} elements {'is' if number == 1 else 'are'} wrong"
    text += f": {region}." if 1 < number < size else "."
    if KINK in expected.ranged and expected.ranged[KINK][position] and value.dtype.kind == "f":
        low, high = (round(value + side * allowed, 4) + 0 for side in (-1, 1))
        text += f" This is a kink, where anything from {low:.4g} to {high:.4g} is valid."
    # A finite value in the place of one that is not is wholly wrong.
    relative = (x / at_least(sizes, min(expected.ordinary, 1.0)) for x, sizes in _errors(actual, expected, part > 1))
    error = max(largest(xp.where(xp.isnan(x), xp.ones_like(x), x)) for x in relative)
    return Verdict(
        "failed",
        text,
        "value" if np.isfinite(found) else "nonfinite",
        used=miss / allowed if allowed and math.isfinite(miss / allowed) else None,
        error=error if np.isfinite(found) else None,
        worst=_worst(expected.name, index, value, found, allowed),
        wrong={"count": number, "of": size} | ({"partial": 1} if is_partial else {}),
        error_map=_error_map(shares, tuple(actual.shape)) | {"region": region},
        right=_right(expected),
    )


def _errors(actual: Array, expected: ExpectedArray, mask: Array) -> Iterator[tuple[Array, Array]]:
    """Block by block, the errors of some elements and the magnitudes that they should have."""
    xp = namespace(mask)
    for found, values, chosen in in_blocks(flat(actual), flat(expected.values), mask):
        found, values = (
            dtypes.widen(x[chosen]) if dtypes.is_floating(x) else xp.astype(x[chosen], xp.float64)
            for x in (found, values)
        )
        yield xp.abs(found - values), xp.abs(values)


def _right(expected: ExpectedArray) -> np.ndarray | None:
    """No script is written for arrays that are large enough to stay on a device."""
    return expected.values if isinstance(expected.values, np.ndarray) and not expected.excused else None


def wrong_sum(actual: Sequence[np.ndarray], expected: Expected, totals: np.ndarray, used: np.ndarray) -> Verdict:
    """Each of some tied elements has a valid share of the gradient, but the shares do not add up."""
    sums, label = expected.sums, int(used.argmax())
    assert sums is not None
    total = float(totals[label])
    members, signs = sums.members[sums.labels == label], sums.signs[sums.labels == label]
    starts = np.cumsum([0, *(found.size for found in actual)])
    results = np.searchsorted(starts, members, "right") - 1
    terms = list(zip(map(int, signs), results.tolist(), (members - starts[results]).tolist(), strict=True))
    # Name the element that takes the most, which is one that the tie is about.
    _, which, position = max(terms, key=lambda term: abs(actual[term[1]].flat[term[2]]))
    array, index = expected.arrays[which], _index(position, actual[which])
    slope, allowed, magnitude = sums.values[label], float(sums.allowed[label]), sums.magnitudes[label]
    how = (
        f"moving the {len(terms)} values of magnitude {magnitude:.6g} away from 0"
        if magnitude
        else f"raising the {len(terms)} zeros"
    )
    return Verdict(
        "failed",
        f"{describe(array.name, expected.order)} is not a valid subgradient at {index}: {how} together has slope "
        f"{show(slope)}, but their gradients add up to {show(total)} (tolerance {allowed:.3g}).",
        "value",
        used=abs(total - slope) / allowed,
        error=abs(total - slope) / max(abs(slope), min(array.ordinary, 1.0)),
        worst=_worst(array.name, index, slope, total, allowed),
        wrong={"count": len(np.unique(sums.members[used[sums.labels] > 1])), "of": int(starts[-1])},
        terms=terms if len(terms) <= _MOST_TERMS else (),
    )


def wrong_sign(actual: np.ndarray, expected: ExpectedArray, wrong: np.ndarray) -> Verdict:
    verdict = wrong_value(actual, expected, 0, wrong * 2.0, wrong * 2.0)
    right, where = float(expected.values.flat[wrong.argmax()]), (verdict.worst or {})["index"]
    text = f"{expected.name} has the wrong sign of zero at {where}: expected {right}, got {-right}"
    return replace(verdict, message=f"{text}; so have {wrong.sum()} of {actual.size} elements.", used=None)


def inaccurate(actual: Array, expected: ExpectedArray, order: int, moments: Moments) -> Verdict:
    """No element is wrong by itself, but the errors are too large on the whole, or lean to one side."""
    statistics = expected.statistics
    assert statistics is not None
    text, size, limit = _on_the_whole(statistics, moments)
    numbers, values, xp = flat(actual), flat(expected.values), namespace(expected.allowed)

    def errors(window: slice) -> Array:
        shares = xp.abs(dtypes.widen(numbers[window]) - values[window]) / (xp.abs(values[window]) + expected.ordinary)
        for mask in (*expected.excused.values(), *expected.ranged.values()):
            shares = zeroed(shares, mask[window])
        return finite_or_zero(shares)

    position = int(xp.argmax(assembled(values, errors)))
    found, value, index = element(numbers, position), element(values, position), _index(position, actual)
    return Verdict(
        "failed",
        f"{describe(expected.name, order)} {text}; at {index}, expected {show(value)}, got {show(found)}."
        + _override("rtol", moments.rms + dtypes.roundoff(expected.dtype), order),
        "value",
        used=statistics.used(moments),
        error=size,
        worst=_worst(expected.name, index, value, found, limit * float(abs(value))),
        right=_right(expected),
    )


def _on_the_whole(statistics: Statistics, moments: Moments) -> tuple[str, float, float]:
    """The words for a statistic that is beyond its limit, its size and that limit."""
    limits = statistics.limits
    # A bias is named if it makes most of the error, or if nothing else is wrong.
    least = moments.rms / 2 if moments.rms > limits.rms else 0.0
    if (size := abs(moments.bias)) > max(limit := limits.bias, least):
        way = "large" if moments.bias > 0 else "small"
        return f"is {100 * size:.2g}% too {way} throughout, where rounding explains {100 * limit:.2g}%", size, limit
    if (size := abs(moments.offset)) > max(limit := limits.offset, least):
        text = f"is too {'high' if moments.offset > 0 else 'low'} throughout, by {100 * size:.2g}% of its size"
        return f"{text} where rounding explains {100 * limit:.2g}%", size, limit
    text = f"has {statistics.compared(moments.rms)}, where {statistics.ratio(limits.rms)} would pass"
    return text, moments.rms, limits.rms


def advice(actual: Array, expected: ExpectedArray, order: int, wrong: Array, moments: Moments | None) -> str:
    """For wrong elements that may only be inaccurate: how inaccurate the result is, and what would accept it."""
    if not is_floating(expected.values):
        return ""
    rtol, most = np.max([(largest(x / sizes), largest(x)) for x, sizes in _errors(actual, expected, wrong)], axis=0)
    rms = moments.rms + dtypes.roundoff(expected.dtype) if moments else 0.0
    rtol, scale = max(rtol, rms), max(most / overall(expected.values), rms)
    if not (line := _override("rtol", rtol, order) if rtol <= _PREFERRED * scale else _override("scale", scale, order)):
        return ""
    if moments and (statistics := expected.statistics) and statistics.used(moments) > 1:
        return f" It {_on_the_whole(statistics, moments)[0]}.{line}"
    return line


def _override(field: str, needed: float, order: int) -> str:
    if not 0 < needed < _MOST_ADVISED:
        return ""
    unit = 10.0 ** math.floor(math.log10(_SPARE * needed))
    value = math.ceil(_SPARE * needed / unit) * unit
    return f'\nIf that loss is meant, this accepts it: Tolerance({field}={value:.1g}, order={order}, reason="...")'


def _distance(one: Any, other: Any) -> float:
    # Python's own abs can raise for a complex NaN.
    return float(np.abs(complex(one) - complex(other)))


def _index(position: int, array: Array) -> list[int]:
    return [int(along) for along in np.unravel_index(position, tuple(array.shape))]


def _worst(name: str, index: list[int], expected: Any, actual: Any, allowed: float) -> dict[str, Any]:
    return {
        "name": name,
        "index": index,
        "expected": plain(expected),
        "actual": plain(actual),
        "allowed": plain(allowed),
    }


def _region(wrong: Array) -> str:
    """The smallest slice that holds all the wrong elements, such as `[0:12, 32:40]`, and how much of it they fill."""
    slices, size = [], 1
    for axis in range(wrong.ndim):
        others = tuple(other for other in range(wrong.ndim) if other != axis)
        found = np.flatnonzero(on_host(namespace(wrong).any(wrong, axis=others) if others else wrong))
        start, stop, steps = int(found[0]), int(found[-1]) + 1, np.diff(found)
        # A stride needs a few repeats to be more than chance.
        step = int(steps[0]) if found.size > 3 and (steps == steps[0]).all() else 1
        slices.append(str(start) if found.size == 1 else f"{start}:{stop}" + f":{step}" * (step > 1))
        size *= len(range(start, stop, step))
    number, text = number_set(wrong), f"[{', '.join(slices)}]"
    if number == size:
        return text
    is_scattered = 2 * number < size or size == count(wrong)
    return f"scattered over {text}" if is_scattered else f"{text}, but for {size - number} in it"


def _error_map(shares: Array, shape: tuple[int, ...]) -> dict[str, Any]:
    grid = (xp := namespace(shares)).reshape(shares, (-1, shape[-1] if shape else 1))
    # Powers of two, so that the blocks line up with a kernel's tiles.
    block = [1 << ((length - 1) // _MAP_SIDE).bit_length() for length in grid.shape]
    for step in block:
        bands = (grid[start : min(start + step, grid.shape[0]), :] for start in range(0, grid.shape[0], step))
        grid = (xp.stack([xp.max(band, axis=0) for band in bands]) if step > 1 else grid).T
    digits = np.ceil(np.log10(np.clip(on_host(grid), 1, 1e9))).astype(int)
    return {"shape": list(shape), "block": block, "cells": ["".join(map(str, row)) for row in digits.tolist()]}
