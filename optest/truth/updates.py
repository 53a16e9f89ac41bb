"""An argument that is kept in a finer dtype than the rest, as master weights are, may be coarse only in its change."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.judge import ExpectedArray
from optest.results.tolerance import POLICIES, Policy
from optest.samples.point import Point
from optest.truth.sizes import magnitudes, typical


def held_to_update(arrays: list[ExpectedArray], point: Point, policy: Policy, precision: str) -> list[ExpectedArray]:
    arrays, stage = list(arrays), point.stage(0)
    for which, position in enumerate(point.case.written, len(arrays) - len(point.case.written)):
        array, before, own = arrays[which], stage.wide[position], dtypes.coarsest([stage.dtypes[which] or precision])
        if (
            dtypes.limits(own).eps <= dtypes.limits("float32").eps < dtypes.limits(precision).eps
            and array.values.shape == before.shape
            and np.isfinite(before).all()
        ):
            change = magnitudes(array.values - before)
            most = (
                POLICIES[own].rtol * (magnitudes(array.values) + magnitudes(before))
                + dtypes.limits(own).smallest_normal
            )
            most += (policy.rtol + policy.scale) * (change + typical(change))
            arrays[which] = replace(array, allowed=np.minimum(array.allowed, most))
    return arrays
