"""One slope along all coordinates at once: the cheapest way to confirm a large gradient, and no way to refute one."""

from __future__ import annotations

import math

import numpy as np

from optest.truth.numeric.surface import EPS, Surface, irregular, norm, thin

# The share of the slope by which it may differ from the claim: a hundredth of one element in a million.
_AGREES = 1e-8
# A one-sided step that is too short for curvature to show, and a central one for outputs whose rounding drowns that.
_ONE_SIDED, _CENTRAL = 2.0**-30, 2.0**-16
# An array that has less than this share in the slope would go unseen.
_LEAST_SHARE = 1e-5


def agrees(surface: Surface, gradient: np.ndarray) -> bool:
    """The direction takes the gradient's own signs, so that an error common to all elements adds up."""
    direction = np.copysign(irregular(gradient.size), gradient)
    for span, unit in zip(surface.spans, surface.units, strict=True):
        direction[span] *= unit
    shares = [float(gradient[span] @ direction[span]) for span in surface.spans]
    claimed, outputs = sum(shares), thin(surface.weights) * thin(surface.value)
    if not 0 < claimed < math.inf or any(0 < share < _LEAST_SHARE * claimed for share in shares):
        return False
    rounding = 4 * EPS * norm(outputs) * math.sqrt(surface.value.size / max(outputs.size, 1))
    one_sided = rounding / _ONE_SIDED <= _AGREES * claimed
    direction *= _ONE_SIDED if one_sided else _CENTRAL
    ahead, behind = surface.clip(surface.point + direction), surface.point
    if not one_sided:
        behind = surface.clip(surface.point - direction)
    # Bounds and rounding may have shortened the step.
    claimed = float(gradient @ np.subtract(ahead, behind, out=direction))
    change = surface.evaluate(ahead) - (surface.value if one_sided else surface.evaluate(behind))
    return abs(float(surface.weights @ change) - claimed) < _AGREES * claimed
