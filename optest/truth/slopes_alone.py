"""The last resort: measure the op's own gradient by numeric slopes, in as many groups as can be afforded."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from optest import dtypes
from optest.judge import Expected, ExpectedArray
from optest.judge.expected import KINK, OVERFLOW, SINGULAR, UNRESOLVED
from optest.results.tolerance import Policy
from optest.truth.coordinates import Coordinates
from optest.truth.gradient import ONLY_EVIDENCE
from optest.truth.numeric import verify
from optest.truth.numeric.surface import Surface, thin
from optest.truth.sizes import magnitudes, typical, upper_quartile

# How many groups are measured at most, on the declared inputs and on a probe's.
_MOST_GROUPS = {True: 1024, False: 128}


def expected(
    coordinates: Coordinates,
    surface: Surface,
    actual: Sequence[np.ndarray],
    policy: Policy,
    precision: str,
    oracle: str,
    most: int | None = None,
) -> Expected:
    point, limits = coordinates.point, dtypes.limits(precision)
    values = coordinates.pack(actual)
    ordinary = [typical(magnitudes(result)) for result in actual]
    sizes = magnitudes(values) + coordinates.repeated(ordinary)
    # Nothing tells what size the gradient has as a rule, so a probe's is taken to have vanished from 1.
    floor = policy.floor * (point.sample.arrays is not point.sampler.base.arrays) + limits.smallest_normal
    allowed = policy.rtol * magnitudes(values) + policy.scale * coordinates.repeated(ordinary) + floor
    context = min(1.0, max(float(magnitudes(array).max(initial=0.0)) for array in (*point.outputs, *actual)) or 1.0)
    claim = verify.Claim(
        values, allowed, sizes + floor, ONLY_EVIDENCE, limits.eps, policy.conditioning, policy.scale * context
    )
    most = most or _MOST_GROUPS[point.is_declared]
    measured = verify.measure(surface, claim, most, pieces=1 if precision == "float64" else most, survey=True)

    arrays = []
    too_large = np.abs(measured.values) > limits.largest / 2
    parts = (
        measured.bound,
        measured.unresolved,
        measured.singular,
        too_large & np.isfinite(measured.values),
        measured.kinked,
    )
    for name, array, size, bound, unresolved, singular, overflow, kinked in zip(
        point.stage(coordinates.order).names,
        coordinates.unpack(measured.values),
        ordinary,
        *map(coordinates.gathered, parts),
        strict=True,
    ):
        size = typical(magnitudes(array)) or size or 1.0
        masks = {SINGULAR: singular, UNRESOLVED: unresolved, OVERFLOW: overflow}
        excused = {reason: mask for reason, mask in masks.items() if mask.any()}
        smooth = ~(singular | unresolved | kinked)
        resolution = upper_quartile(thin(bound[smooth]) / np.maximum(thin(magnitudes(array)[smooth]), size))
        ranged = {KINK: kinked} if kinked.any() else {}
        arrays.append(ExpectedArray(name, array, bound, size, resolution, excused, ranged))
    return Expected(arrays, coordinates.order, limits.largest, oracle=oracle, by_slopes=True)
