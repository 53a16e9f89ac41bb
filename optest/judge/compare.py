"""Hold each element of some results to what was expected of it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from optest.judge import failures
from optest.judge.expected import TIE, Expected, ExpectedArray, TiedIndices
from optest.judge.verdict import Verdict

Arrays = Sequence[np.ndarray]

_BLOCK, _ALL = 2**14, slice(None)


def judge(actual: Arrays, expected: Expected) -> Verdict:
    """`actual` has the expected shapes, and is in double precision where it is floating."""
    with np.errstate(all="ignore"):
        pairs = zip(actual, expected.arrays, strict=True)
        used = max((_largest_share(*pair, expected.largest) for pair in pairs), default=0.0)
        wrong = list(_wrong_values(actual, expected, shares(actual, expected))) if used > 1 else []
        wrong = wrong or [*_wrong_sums(actual, expected), *_biases(actual, expected), *_wrong_signs(actual, expected)]
    if wrong:
        return replace(wrong[0], others=wrong[1:], oracle=expected.oracle)

    judged, excused = _counts(expected)
    resolution = max((array.resolution for array in expected.arrays), default=0.0)
    verdict = Verdict(
        "passed", used=used, oracle=expected.oracle, judged=judged, excused=excused, resolution=resolution
    )
    if expected.doubt:
        return replace(verdict, status="inconclusive", message=expected.doubt)
    if not judged:
        reasons = ", ".join(f"{reason}: {count}" for reason, count in excused.items())
        message = f"no element could be judged, as all were excused ({reasons})" if excused else "the results are empty"
        return replace(verdict, status="inconclusive", message=message)
    return verdict


def wrong_elements(actual: Arrays, expected: Expected) -> list[np.ndarray]:
    """For each result, a flat mask of the elements that exceed their allowance."""
    return [each > 1 for each in shares(actual, expected)]


def shares(actual: Arrays, expected: Expected) -> list[np.ndarray]:
    """For each result, each element's error as a share of its allowance."""
    with np.errstate(all="ignore"):
        return [_shares_of(*pair, expected.largest) for pair in zip(actual, expected.arrays, strict=True)]


def blocks(size: int) -> list[slice]:
    """Stretches of a flat array that fit the processor's cache, through which several steps go much faster."""
    return [slice(start, start + _BLOCK) for start in range(0, size, _BLOCK)]


def _largest_share(actual: np.ndarray, expected: ExpectedArray, largest: float) -> float:
    whole = actual.size <= _BLOCK or expected.values.dtype.kind not in "fc"
    if not whole:
        actual, expected = actual.ravel(), replace(expected, values=expected.values.ravel())
    parts = [_ALL] if whole else blocks(actual.size)
    return max(float(_shares_of(actual, expected, largest, part).max(initial=0.0)) for part in parts)


def _shares_of(actual: np.ndarray, expected: ExpectedArray, largest: float, part: slice = _ALL) -> np.ndarray:
    """Infinite where just one of the two is NaN or infinite."""
    found, values, allowed = actual.ravel()[part], expected.values.ravel()[part], expected.allowed[part]
    if values.dtype.kind not in "fc":
        parts = np.where(found == values, 0.0, math.inf)
        if TIE in expected.ranged:
            parts[expected.ranged[TIE] & _valid_choices(actual, expected.values, expected.ties)] = 0
    else:
        parts = np.abs(found - values)
        parts /= allowed
        if not math.isfinite(parts.sum()):
            same = (found == values) | (np.isnan(found) & np.isnan(values))
            outward = (found * np.conj(values)).real > 0
            overflowed = np.isinf(found) & (np.abs(values) + allowed > largest) & outward
            parts = np.where(same | overflowed, 0.0, np.where(np.isnan(parts), math.inf, parts))
    for mask in expected.excused.values():
        parts[mask[part]] = 0
    return parts


def _valid_choices(actual: np.ndarray, values: np.ndarray, ties: TiedIndices | None) -> np.ndarray | bool:
    if ties is None:
        return True
    valid = keys_at(ties, actual) == keys_at(ties, values)
    if ties.axis is not None and values.ndim == ties.keys.ndim and not _repeats(values, ties.axis).any():
        valid &= ~_repeats(actual, ties.axis)
    return valid.ravel()


def _repeats(positions: np.ndarray, axis: int) -> np.ndarray:
    """Where a position also stands elsewhere on its line."""
    lines = np.moveaxis(positions, axis, -1)
    order = lines.argsort(-1)
    equal = np.diff(np.take_along_axis(lines, order, -1)) == 0
    in_order, repeated = np.zeros(lines.shape, bool), np.zeros(lines.shape, bool)
    in_order[..., 1:] = equal
    in_order[..., :-1] |= equal
    np.put_along_axis(repeated, order, in_order, -1)
    return np.moveaxis(repeated, -1, axis)


def keys_at(ties: TiedIndices, positions: np.ndarray) -> np.ndarray:
    """NaN for a position that is out of range, and everywhere if the shapes do not allow that axis."""
    keys, axis = ties.keys, ties.axis
    valid = (positions >= 0) & (positions < (keys.size if axis is None else keys.shape[axis]))
    safe = np.where(valid, positions, 0).astype(np.int64)
    try:
        if axis is None:
            found = keys.ravel()[safe]
        else:
            found = np.take_along_axis(keys, safe if safe.ndim == keys.ndim else np.expand_dims(safe, axis), axis)
        return np.where(valid, found.reshape(positions.shape), np.nan)
    except (ValueError, IndexError):
        return np.full(positions.shape, np.nan)


def _wrong_values(actual: Arrays, expected: Expected, parts: Arrays) -> Iterator[Verdict]:
    """A failure for each array and symptom, the worst first."""
    kinds = []
    for found, array, share in zip(actual, expected.arrays, parts, strict=True):
        if (share > 1).any():
            finite = np.isfinite(found.ravel())
            parts = (share,) if finite.all() else (np.where(finite, 0, share), np.where(finite, share, 0))
            kinds += [(found, array, part, share) for part in parts if part.max() > 1]
    for found, array, part, share in sorted(kinds, key=lambda kind: -kind[2].max()):
        yield failures.wrong_value(found, array, expected.order, part, share)


def _wrong_sums(actual: Arrays, expected: Expected) -> Iterator[Verdict]:
    if (sums := expected.sums) is not None:
        terms = np.concatenate([found.real.ravel() for found in actual])[sums.members]
        totals = np.bincount(sums.labels, terms * sums.signs, sums.values.size)
        parts = np.abs(totals - sums.values) / sums.allowed
        if parts.max() > 1:
            yield failures.wrong_sum(actual, expected, int(parts.argmax()), float(totals[parts.argmax()]))


def _biases(actual: Arrays, expected: Expected) -> Iterator[Verdict]:
    for found, array in zip(actual, expected.arrays, strict=True):
        if array.bias is not None:
            bias = common_error(array.bias.errors(found, array.values), array.bias.weights)
            if abs(bias) > array.bias.allowed:
                yield failures.biased(found, array, expected.order, bias)


def _wrong_signs(actual: Arrays, expected: Expected) -> Iterator[Verdict]:
    for found, array in zip(actual, expected.arrays, strict=True):
        if array.signed is not None:
            wrong = array.signed & ((found == 0) & (np.signbit(found) != np.signbit(array.values))).ravel()
            if wrong.any():
                verdict = failures.wrong_value(found, array, expected.order, wrong * 2.0, wrong * 2.0)
                right = float(array.values.flat[wrong.argmax()])
                where = (verdict.worst or {})["index"]
                text = f"{array.name} has the wrong sign of zero at {where}: expected {right}, got {-right}"
                yield replace(verdict, message=f"{text}; so have {wrong.sum()} of {found.size} elements.", used=None)


def common_error(errors: np.ndarray, weights: np.ndarray) -> float:
    """The relative error that fits best. An element without weight may hold anything."""
    total = np.vdot(weights, errors).real
    return float(total if math.isfinite(total) else np.vdot(weights, np.where(np.isfinite(errors), errors, 0)).real)


def _counts(expected: Expected) -> tuple[int, dict[str, int]]:
    excused: Counter[str] = Counter()
    start = 0
    for array in expected.arrays:
        size = array.values.size
        if array.excused or array.ranged:
            left = np.ones(size, bool)
            if (sums := expected.sums) is not None:
                # These are judged together.
                left[sums.members[(sums.members >= start) & (sums.members < start + size)] - start] = False
            for reason, mask in (*array.excused.items(), *array.ranged.items()):
                if not (reason == TIE and array.ties):
                    excused[reason] += int(np.count_nonzero(mask & left))
                    left &= ~mask
        start += size
    return start - excused.total(), dict(+excused)
