"""The slope of every output along one direction, each with its own error."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from optest.truth.numeric.surface import EPS, Surface

# Steps, as shares of the reach: the best for a function that changes over about 1, and those for sharper ones.
_STEPS = (2.0**-26, 2.0**-21, 2.0**-16, 2.0**-11)


class Slopes(NamedTuple):
    values: np.ndarray
    # Infinite where there is no slope to be seen.
    errors: np.ndarray


def slopes(surface: Surface, direction: np.ndarray) -> Slopes:
    """A longer step counts only where it agrees with the shorter ones, since it may have crossed a kink."""
    reach = surface.reach[(direction != 0) & (surface.reach > 0)]
    if not reach.size:
        return Slopes(np.zeros_like(surface.value), np.zeros_like(surface.value))
    # The coordinate with the least room may be the one that an output depends on, or one far from it.
    units = {32.0 ** round(math.log(unit, 32)) for unit in (reach.min(), np.median(reach))}
    steps = sorted({unit * step for unit in units for step in _STEPS})
    values, errors = np.zeros_like(surface.value), np.full_like(surface.value, np.inf)
    for step in steps:
        found, error = _at(surface, direction, step)
        better = (error < errors) & (np.abs(found - values) <= error + errors)
        values, errors = np.where(better, found, values), np.where(better, error, errors)
    return Slopes(values, errors)


def _at(surface: Surface, direction: np.ndarray, step: float) -> Slopes:
    left2, left, right, right2 = (surface.evaluate(surface.point + direction * (step * k)) for k in (-2, -1, 1, 2))
    near, far = (right - left) / (2 * step), (right2 - left2) / (4 * step)
    # Twice the bend over one step is that over two, unless the slope jumps.
    jump = np.abs(4 * (right + left - 2 * surface.value) - (right2 + left2 - 2 * surface.value)) / (2 * step)
    rounding = (4 * EPS * np.abs(surface.value) + surface.blur) / step
    return Slopes(
        (4 * near - far) / 3, np.nan_to_num(2 * np.abs(near - far) + jump + rounding, nan=np.inf, posinf=np.inf)
    )
