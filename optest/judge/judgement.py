"""Turn a comparison into a verdict. Only summaries of the arrays come to the host."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.arrays import (
    Array,
    blockwise,
    count,
    flat,
    largest,
    namespace,
    number_set,
    on_host,
    taken,
    with_taken,
    zeroed,
    zeros,
)
from optest.judge import accuracy, failures
from optest.judge.compare import Comparison, compare, tied_sums
from optest.judge.expected import TIE, Expected, ExpectedArray
from optest.judge.verdict import Verdict


def judge(actual: Sequence[Array], expected: Expected) -> Verdict:
    return verdict_of(compare(actual, expected))


def verdict_of(comparison: Comparison) -> Verdict:
    expected = comparison.expected
    with np.errstate(all="ignore"):
        measured = dict(_accuracies(comparison)) or None
        wrong = [] if comparison.passes else list(_wrong_values(comparison))
        named = {each.name for each in wrong}
        wrong += [] if comparison.passes else [each for each in _other_failures(comparison) if each.name not in named]
    if wrong:
        wrong = [replace(each, oracle=expected.oracle, accuracy=measured) for each in wrong]
        return replace(wrong[0], others=wrong[1:])

    judged, excused = _counts(expected)
    verdict = Verdict(
        "passed",
        used=comparison.used,
        oracle=expected.oracle,
        notes=expected.notes,
        judged=judged,
        excused=excused,
        resolution=expected.resolution if expected.is_measured else None,
        accuracy=measured,
    )
    if expected.doubt:
        return replace(verdict, status="inconclusive", message=expected.doubt)
    if not judged:
        reasons = ", ".join(f"{reason}: {number}" for reason, number in excused.items())
        message = f"no element could be judged, as all were excused ({reasons})" if excused else "the results are empty"
        return replace(verdict, status="inconclusive", message=message)
    return verdict


def _results(comparison: Comparison) -> Iterator[tuple[Array, ExpectedArray, Array, failures.Moments | None]]:
    return zip(comparison.actual, comparison.expected.arrays, comparison.shares, comparison.moments, strict=True)


def _accuracies(comparison: Comparison) -> Iterator[tuple[str, dict[str, object]]]:
    for found, array, shares, moments in _results(comparison):
        passes = comparison.passes or (
            largest(shares) <= 1 and not (moments and array.statistics and array.statistics.used(moments) > 1)
        )
        # The slopes are taken of the result itself then, and only say whether it is within its allowance.
        if array.terms and (measured := accuracy.measure(found, array, shares, passes)):
            yield array.name, measured


def _wrong_values(comparison: Comparison) -> Iterator[Verdict]:
    """A failure for each array and symptom, the worst first."""
    kinds, order = [], comparison.expected.order
    for found, array, shares, moments in _results(comparison):
        if largest(shares) > 1:
            xp = namespace(shares)
            finite = blockwise(lambda x, xp=xp: xp.isfinite(dtypes.widen(x) * 1.0), flat(found))
            parts = (shares,) if xp.all(finite) else (zeroed(shares, finite), zeroed(shares, ~finite))
            kinds += [(found, array, part, shares, moments) for part in parts if largest(part) > 1]
    for found, array, part, shares, moments in sorted(kinds, key=lambda kind: -largest(kind[2])):
        verdict = failures.wrong_value(found, array, order, part, shares)
        yield replace(verdict, message=verdict.message + failures.advice(found, array, order, shares > 1, moments))


def _other_failures(comparison: Comparison) -> Iterator[Verdict]:
    expected = comparison.expected
    if expected.sums and comparison.by_sum > 1:
        totals, used = tied_sums(comparison.actual, expected)
        # A sum that has a wrong term says nothing more.
        used[expected.sums.labels[taken(comparison.shares, expected.sums.members) > 1]] = 0
        if used.max() > 1:
            actual = [dtypes.widen(on_host(found)) for found in comparison.actual]
            yield failures.wrong_sum(actual, expected, totals, used)
    for (found, array, _, moments), signs in zip(_results(comparison), comparison.wrong_signs, strict=True):
        if moments and array.statistics and array.statistics.used(moments) > 1:
            yield failures.inaccurate(found, array, expected.order, moments)
        if signs is not None:
            yield failures.wrong_sign(found, array, signs)


def _counts(expected: Expected) -> tuple[int, dict[str, int]]:
    excused: Counter[str] = Counter()
    start = 0
    for array in expected.arrays:
        size = count(array.values)
        if array.excused or array.ranged:
            # Tied elements are judged together.
            tied = np.zeros(0, int) if expected.sums is None else expected.sums.members - start
            left = with_taken([zeros(array.values)], tied, np.ones(tied.size))[0] == 0
            for reason, mask in (*array.excused.items(), *array.ranged.items()):
                if not (reason == TIE and array.ties):
                    excused[reason] += number_set(mask & left)
                    left = left & ~mask
        start += size
    return start - excused.total(), dict(+excused)
