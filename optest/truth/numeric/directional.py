"""The slope of every output along one direction, each with its own error."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from optest.truth.numeric.surface import EPS, Surface

# Steps, as shares of the reach: the best for a function that changes over about 1, and those for sharper ones.
_STEPS = (2.0**-26, 2.0**-21, 2.0**-16, 2.0**-11)
# The outer points lie at no whole number of steps, where stairs could line up with the inner ones.
_FAR = math.sqrt(5)
_STAIR = 64 * EPS
_NEGLIGIBLE = 1e-11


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
    # A small output that is a difference of ordinary numbers moves in stairs. `height` is the highest that has shown.
    highest, height, taken = _STAIR * (1 + np.abs(surface.value)), np.zeros_like(values), np.zeros_like(values)
    for step in steps:
        found, own = _at(surface, direction, step)
        gap = np.abs(found - values)
        hidden = (gap > own + errors) & (gap * taken <= highest)
        height, errors = np.where(hidden, np.maximum(height, gap * taken), height), np.where(hidden, gap, errors)
        error = np.maximum(own, height / step)
        better = (error < errors) & (gap <= error + errors)
        values, errors, taken = (np.where(better, *pair) for pair in ((found, values), (error, errors), (step, taken)))
        height = np.where(own * step <= highest, np.maximum(height, own * step), height)
    # One that stood still may have stayed on its stair. That counts only beside far larger slopes.
    unseen = min(EPS / steps[-1], _NEGLIGIBLE * np.abs(values).max(initial=0.0))
    return Slopes(values, np.where(values == 0, np.maximum(errors, unseen), errors))


def _at(surface: Surface, direction: np.ndarray, step: float) -> Slopes:
    points = (surface.point + direction * (step * k) for k in (-_FAR, -1, 1, _FAR))
    left2, left, right, right2 = (surface.evaluate(x) - surface.value for x in points)
    near, far = (right - left) / (2 * step), (right2 - left2) / (2 * _FAR * step)
    # The bend grows with the square of the distance, unless the slope jumps.
    jump = np.abs(_FAR**2 * (right + left) - (right2 + left2)) / ((_FAR**2 - _FAR) * step)
    rounding = (4 * EPS * np.abs(surface.value) + surface.blur) / step
    error = np.nan_to_num(2 * np.abs(near - far) + jump + rounding, nan=np.inf, posinf=np.inf)
    return Slopes((_FAR**2 * near - far) / (_FAR**2 - 1), error)
