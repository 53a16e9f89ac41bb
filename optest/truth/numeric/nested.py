"""A surface for the next order, by differences of differences, for when no float64 gradient can be trusted."""

from __future__ import annotations

import math

import numpy as np

from optest.truth.numeric.slopes import differences
from optest.truth.numeric.surface import Line, Surface

_STEP = 2.0**-9


def nest(lower: Surface, weights: np.ndarray, spans: list[slice]) -> Surface | None:
    """The surface of `weights @ gradient of lower`, over lower's point followed by its cotangents.

    That scalar is lower's slope along `weights`, so it takes four evaluations however many coordinates there are.
    Return None where the bounds leave no room for it.
    """
    size = lower.point.size
    cotangent_count = spans[-1].stop - size
    line = Line(lower, weights)
    step = min(_STEP * float((lower.reach / np.abs(weights)).min(initial=1.0)), line.forward / 4, line.backward / 4)
    if not step > 0:
        return None
    step = 2.0 ** math.floor(math.log2(step))
    # A nested lower surface has no weights to vary: its cotangents are among its coordinates.
    here = differences(line, step)
    if here is None or lower.value.size != cotangent_count or np.ndim(lower.blur):
        return None

    def terms(x: np.ndarray) -> np.ndarray:
        there = differences(Line(lower.moved_to(x[:size]), weights), step)
        assert there is not None, "the bounds were narrowed to leave room"
        smooth = there.gap <= 1e-6 * np.abs(there.slope) + 64 * there.noise + 1e-9 * np.abs(here.slope).max()
        return np.where(smooth, there.slope * x[size:], math.nan)

    point = np.concatenate([lower.point, lower.weights])
    value = terms(point)
    if not np.isfinite(value).all():
        return None
    bounds = None
    if lower.bounds is not None:
        margin, free = 3 * step * np.abs(weights), np.full(cotangent_count, math.inf)
        bounds = np.concatenate([lower.bounds[0] + margin, -free]), np.concatenate([lower.bounds[1] - margin, free])
    return Surface(terms, point, value, np.ones_like(value), spans, bounds, here.noise * np.abs(lower.weights))
