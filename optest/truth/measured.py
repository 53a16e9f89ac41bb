"""Numeric slopes in the place of a program for forward mode, where the reference has no autodiff to be trusted."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from optest.backends import Outcome, Program
from optest.backends.noise import Noise
from optest.truth.coordinates import Coordinates
from optest.truth.numeric.directional import Slopes
from optest.truth.numeric.surface import Packing, Surface

Arrays = Sequence[np.ndarray]

# Long enough that float64's own rounding does not drown the faintest noise.
_STEP = 2.0**-10


class Differenced(Program):
    """One central difference: too rough for the values, but enough to show how far rounding moves them."""

    def __init__(self, below: Callable[..., Arrays], inputs: Coordinates, order: int, surface: Surface) -> None:
        self._below, self._wrt = below, inputs.point.stage(0).wrt
        self._count = len(inputs.point.stage(order - 1).arguments)
        self._step = _STEP * float(np.median(surface.reach)) or _STEP

    def run(self, arrays: Arrays, audit: bool = False) -> Outcome:
        return Outcome(self.run_noisy(arrays, None))

    def run_noisy(self, arrays: Arrays, noise: Noise | None) -> Arrays:
        tangents = dict(zip(self._wrt, arrays[self._count :], strict=True))
        left, right = (
            self._below(
                [
                    np.asarray(x + step * tangents[at]) if at in tangents else x
                    for at, x in enumerate(arrays[: self._count])
                ],
                noise and noise.times(1),
            )
            for step in (-self._step, self._step)
        )
        return [np.asarray((high - low) / (2 * self._step)) for low, high in zip(left, right, strict=True)]


class Measured(Program):
    """Numeric slopes as a program."""

    def __init__(self, measure: Callable[[Arrays], Slopes], results: Packing) -> None:
        self._measure, self._results = measure, results

    def run(self, arrays: Arrays, audit: bool = False) -> Outcome:
        return Outcome(self._results.unpack(self._measure(arrays).values))
