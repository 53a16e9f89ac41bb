"""One slope along all coordinates at once: the cheapest way to confirm a large gradient, and no way to refute one."""

from __future__ import annotations

import math

import numpy as np

from optest.truth.numeric.surface import EPS, Surface, irregular, norm, thin

# The slope may differ from the claim by a hundredth of one element, and in any event by this share.
_OF_AN_ELEMENT, _AGREES = 1e-2, 1e-8
# A one-sided step that is too short for curvature to show, and a central one for outputs whose rounding drowns that.
_ONE_SIDED, _CENTRAL = 2.0**-30, 2.0**-16
# An array that has less than this share in the slope would go unseen.
_LEAST_SHARE = 1e-5
# So many coordinates fit the processor's cache.
_BLOCK = 2**14


def agrees(surface: Surface, gradient: np.ndarray, rtol: float) -> bool:
    """The direction takes the gradient's own signs, so that an error common to all elements adds up."""
    blocks = [
        (number, slice(start, min(start + _BLOCK, span.stop)))
        for number, span in enumerate(surface.spans)
        for start in range(span.start, span.stop, _BLOCK)
    ]
    shares = np.zeros(len(surface.spans))
    for number, block in blocks:
        shares[number] += surface.units[number] * (np.abs(gradient[block]) @ _speeds(block))
    slope, outputs = shares.sum(), thin(surface.weights) * thin(surface.value)
    if not 0 < slope < math.inf or any(0 < share < _LEAST_SHARE * slope for share in shares):
        return False
    allowed = max(_AGREES, min(rtol, _OF_AN_ELEMENT / gradient.size))
    rounding = 4 * EPS * norm(outputs) * math.sqrt(surface.value.size / max(outputs.size, 1))

    def side(step: float) -> tuple[np.ndarray, float]:
        """The outputs there, and the change that is claimed. Bounds and rounding may have shortened the step."""
        moved, claimed = np.empty(gradient.size), 0.0
        for number, block in blocks:
            there = np.copysign(_speeds(block), gradient[block], out=moved[block])
            there *= step * surface.units[number]
            there += surface.point[block]
            if surface.bounds is not None:
                np.clip(there, surface.bounds[0][block], surface.bounds[1][block], out=there)
            claimed += gradient[block] @ (there - surface.point[block])
        return surface.evaluate(moved), claimed

    one_sided = rounding / _ONE_SIDED <= allowed * slope
    ahead, gained = side(_ONE_SIDED if one_sided else _CENTRAL)
    behind, lost = (surface.value, 0.0) if one_sided else side(-_CENTRAL)
    parts = (slice(start, start + _BLOCK) for start in range(0, ahead.size, _BLOCK))
    change = sum(surface.weights[part] @ (ahead[part] - behind[part]) for part in parts)
    return bool(abs(change - (gained - lost)) < allowed * (gained - lost))


def _speeds(block: slice) -> np.ndarray:
    return irregular(block.stop - block.start, block.start)
