"""The arguments that one order differentiates, as the flat real vector that numeric slopes work on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from optest import dtypes
from optest.samples.point import Point
from optest.truth.numeric.surface import Packing, Surface

Arrays = Sequence[np.ndarray]


class Coordinates(Packing):
    """The results of the order have the same layout."""

    def __init__(self, point: Point, order: int) -> None:
        self.point, self.order, self._lower = point, order, point.stage(order - 1)
        super().__init__([self._lower.arguments[position] for position in self._lower.wrt])
        # How many belong to inputs. The others belong to the cotangents of lower orders.
        self.of_inputs = self.spans[len(point.stage(0).wrt) - 1].stop

    def arguments(self, x: np.ndarray, order: int) -> list[np.ndarray]:
        """The arguments of this order or the one below, with the coordinates at x."""
        arguments = list(self.point.stage(order).wide)
        for position, moved in zip(self._lower.wrt, self.unpack(x), strict=True):
            arguments[position] = moved
        return arguments

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        declared = [self.point.bounds(self.order - 1)[position] for position in self._lower.wrt]
        if all(bound == (-math.inf, math.inf) for bound in declared):
            return None
        low, high = (self.repeated(side) for side in zip(*declared, strict=True))
        return low, high

    def surface(self, function: Callable[[Arrays], Arrays], results: Arrays, errors: Arrays | None = None) -> Surface:
        """The surface whose gradient is this order, from a function of the order below and its results here."""
        lower = self._lower
        cotangents = self.point.stage(self.order).wide[len(lower.arguments) :]
        outputs = Packing(cotangents)

        def packed(arrays: Arrays) -> np.ndarray:
            return outputs.pack([dtypes.widen(arrays[position]) for position in lower.differentiable])

        return Surface(
            lambda x: packed(function(self.arguments(x, self.order - 1))),
            self.pack([lower.wide[position] for position in lower.wrt]),
            packed(results),
            outputs.pack(cotangents),
            self.spans,
            self.bounds,
            0.0 if errors is None else outputs.spread([errors[position] for position in lower.differentiable]),
        )
