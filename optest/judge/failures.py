"""Say where and how a result is wrong. The arrays are on the host."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optest import dtypes
from optest.arrays import magnitudes, overall
from optest.judge.expected import KINK, UNRESOLVED, Expected, ExpectedArray
from optest.judge.statistics import Moments, Statistics
from optest.judge.verdict import Verdict, describe, plain, show

_MAP_SIDE = 32
_MOST_TERMS = 64
# An override is shown up to this error, with this much to spare. It sets `rtol`, unless `scale` is this much smaller.
_MOST_ADVISED, _SPARE, _PREFERRED = 0.1, 1.5, 4


def wrong_value(
    actual: np.ndarray, expected: ExpectedArray, order: int, part: np.ndarray, shares: np.ndarray
) -> Verdict:
    """`shares` holds each element's error as a share of its allowance, and `part` those with one symptom."""
    position = int(part.argmax())
    found, value = actual.flat[position], expected.values.flat[position]
    allowed = float(expected.allowed[position]) if expected.values.dtype.kind in "fc" else 0.0
    miss, index = _distance(found, value), _index(position, actual)
    text = f"{describe(expected.name, order)} is wrong at {index}: expected {show(value)}, got {show(found)}"
    if allowed and math.isfinite(miss):
        text += f" (off by {miss:.3g}, tolerance {allowed:.3g})"
    wrong = (shares > 1).reshape(actual.shape)
    count, region = int(np.count_nonzero(wrong)), _region(wrong)
    # A search by finite differences ends at the first wrong element.
    text += "; at least " if UNRESOLVED in expected.excused else "; "
    text += f"{count} of {actual.size} elements {'is' if count == 1 else 'are'} wrong"
    text += f": {region}." if 1 < count < actual.size else "."
    if KINK in expected.ranged and expected.ranged[KINK][position] and expected.values.dtype.kind == "f":
        low, high = (round(value + side * allowed, 4) + 0 for side in (-1, 1))
        text += f" This is a kink, where anything from {low:.4g} to {high:.4g} is valid."
    over = part > 1
    right = expected.values.ravel()[over] * 1.0
    errors = np.abs(actual.ravel()[over] - right) / np.maximum(np.abs(right), min(expected.ordinary, 1.0))
    return Verdict(
        "failed",
        text,
        "value" if np.isfinite(found) else "nonfinite",
        used=miss / allowed if allowed and math.isfinite(miss / allowed) else None,
        # A finite value in the place of one that is not is wholly wrong.
        error=float(np.nan_to_num(errors, nan=1.0).max()) if np.isfinite(found) else None,
        worst=_worst(expected.name, index, value, found, allowed),
        wrong={"count": count, "of": actual.size},
        error_map=_error_map(shares, actual.shape) | {"region": region},
        right=None if expected.excused else expected.values,
    )


def wrong_sum(actual: Sequence[np.ndarray], expected: Expected, label: int, total: float) -> Verdict:
    """Each of some tied elements has a valid share of the gradient, but the shares do not add up."""
    sums = expected.sums
    assert sums is not None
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
        terms=terms if len(terms) <= _MOST_TERMS else (),
    )


def wrong_sign(actual: np.ndarray, expected: ExpectedArray, wrong: np.ndarray) -> Verdict:
    verdict = wrong_value(actual, expected, 0, wrong * 2.0, wrong * 2.0)
    right, where = float(expected.values.flat[wrong.argmax()]), (verdict.worst or {})["index"]
    text = f"{expected.name} has the wrong sign of zero at {where}: expected {right}, got {-right}"
    return replace(verdict, message=f"{text}; so have {wrong.sum()} of {actual.size} elements.", used=None)


def inaccurate(actual: np.ndarray, expected: ExpectedArray, order: int, moments: Moments) -> Verdict:
    """No element is wrong by itself, but the errors are too large on the whole, or lean to one side."""
    statistics = expected.statistics
    assert statistics is not None
    text, size, limit = _on_the_whole(statistics, moments)
    errors = np.abs(actual.ravel() - expected.values.ravel()) / (np.abs(expected.values.ravel()) + expected.ordinary)
    for mask in (*expected.excused.values(), *expected.ranged.values(), ~np.isfinite(errors)):
        errors[mask] = 0
    position = int(errors.argmax())
    found, value, index = actual.flat[position], expected.values.flat[position], _index(position, actual)
    return Verdict(
        "failed",
        f"{describe(expected.name, order)} {text}; at {index}, expected {show(value)}, got {show(found)}."
        + _override("rtol", moments.rms + dtypes.roundoff(expected.dtype), order),
        "value",
        used=statistics.used(moments),
        error=size,
        worst=_worst(expected.name, index, value, found, limit * float(abs(value))),
        right=None if expected.excused else expected.values,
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


def advice(actual: np.ndarray, expected: ExpectedArray, order: int, wrong: np.ndarray, moments: Moments | None) -> str:
    """For wrong elements that may only be inaccurate: how inaccurate the result is, and what would accept it."""
    if expected.values.dtype.kind not in "fc":
        return ""
    errors, sizes = np.abs(actual - expected.values).ravel()[wrong], magnitudes(expected.values)
    rms = moments.rms + dtypes.roundoff(expected.dtype) if moments else 0.0
    rtol, scale = max((errors / sizes[wrong]).max(), rms), max(errors.max() / overall(sizes), rms)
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


def _index(position: int, array: np.ndarray) -> list[int]:
    return [int(along) for along in np.unravel_index(position, array.shape)]


def _worst(name: str, index: list[int], expected: Any, actual: Any, allowed: float) -> dict[str, Any]:
    return {
        "name": name,
        "index": index,
        "expected": plain(expected),
        "actual": plain(actual),
        "allowed": plain(allowed),
    }


def _region(wrong: np.ndarray) -> str:
    """The smallest slice that holds all the wrong elements, such as `[0:12, 32:40]`, and how much of it they fill."""
    slices, size = [], 1
    for axis in range(wrong.ndim):
        found = np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))
        start, stop, steps = int(found[0]), int(found[-1]) + 1, np.diff(found)
        # A stride needs a few repeats to be more than chance.
        step = int(steps[0]) if found.size > 3 and (steps == steps[0]).all() else 1
        slices.append(str(start) if found.size == 1 else f"{start}:{stop}" + f":{step}" * (step > 1))
        size *= len(range(start, stop, step))
    count, text = int(np.count_nonzero(wrong)), f"[{', '.join(slices)}]"
    if count == size:
        return text
    return (
        f"scattered over {text}" if 2 * count < size or size == wrong.size else f"{text}, but for {size - count} in it"
    )


def _error_map(shares: np.ndarray, shape: tuple[int, ...]) -> dict[str, Any]:
    grid = shares.reshape(-1, shape[-1] if shape else 1)
    # Powers of two, so that the blocks line up with a kernel's tiles.
    block = [1 << ((length - 1) // _MAP_SIDE).bit_length() for length in grid.shape]
    for axis, step in enumerate(block):
        grid = np.maximum.reduceat(grid, np.arange(0, grid.shape[axis], step), axis)
    digits = np.ceil(np.log10(np.clip(grid, 1, 1e9))).astype(int)
    return {"shape": list(shape), "block": block, "cells": ["".join(map(str, row)) for row in digits.tolist()]}
