"""A gradient is linear in its cotangent even at a kink, so the next order must follow the chosen subgradient."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from optest.judge import Expected
from optest.judge.expected import KINK
from optest.samples.point import Point
from optest.truth.sources import Source

Arrays = Sequence[np.ndarray]

# Each costs a run of the first order.
_MOST_ELEMENTS = 4


def held_to_choice(
    expected: Expected, actual: Arrays, point: Point, raw: Arrays | None, kernels: Iterable[Source]
) -> Expected:
    """At order 2, judge a few of the cotangents' gradients that a kink had excused.

    The choice of any of the backend's routes is right. So is the truth's own, `raw`, where that is given.
    """
    first, inputs = point.stage(1), len(point.sample.arrays)
    weights = point.stage(2).wide[len(first.arguments) :]
    arrays, kernels = list(expected.arrays), list(kernels)
    for number, which in enumerate(range(len(first.names), len(arrays))):
        array, found = arrays[which], actual[which].ravel()
        if KINK not in array.excused or array.values.dtype.kind != "f":
            continue
        room = array.resolution * (np.abs(found) + array.ordinary)
        suspects = array.excused[KINK] & (raw is None or np.abs(found - raw[which].ravel()) > room)
        for position in np.flatnonzero(suspects)[:_MOST_ELEMENTS]:
            unit = [np.zeros_like(cotangent) for cotangent in first.wide[inputs:]]
            unit[number].flat[position] = 1
            choices = []
            for kernel in kernels:
                with suppress(Exception):
                    results = kernel.build(False).run([*first.wide[:inputs], *unit]).results
                    choices.append(sum(np.vdot(*pair).real for pair in zip(weights, results, strict=True)))
                    if not abs(found[position] - choices[-1]) > room[position]:
                        break
            else:
                if choices:
                    values, allowed, free = array.values.copy(), array.allowed.copy(), array.excused[KINK].copy()
                    values.flat[position], allowed[position], free[position] = choices[-1], room[position], False
                    excused = {**array.excused, KINK: free}
                    arrays[which] = replace(array, values=values, allowed=allowed, excused=excused, ranged={})
                    break
    return replace(expected, arrays=arrays)
