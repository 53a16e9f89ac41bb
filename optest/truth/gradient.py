"""One source's gradient at a point, which counts as the truth only where numeric slopes confirm it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from optest import dtypes
from optest.backends import Program
from optest.judge import Expected, wrong_elements
from optest.judge.expected import OVERFLOW, SINGULAR, UNRESOLVED
from optest.results.tolerance import Policy, at_least
from optest.samples.point import LEAST_COTANGENT
from optest.truth.coordinates import Coordinates
from optest.truth.kinks import Kinks, find
from optest.truth.looks import FARTHER, SAME, Looks
from optest.truth.numeric import total, verify
from optest.truth.numeric.surface import Surface, thin
from optest.truth.numeric.verify import Claim
from optest.truth.rounding import Rounding, efforts
from optest.truth.sizes import magnitudes, upper_quartile
from optest.truth.sources import Source

Arrays = Sequence[np.ndarray]

# Relative to the gradient's size, the error up to which a numeric slope settles anything: where it is the only
# evidence, and where it checks a derivation that is independent of the op under test.
ONLY_EVIDENCE, _SECOND_OPINION = 1e-5, 1e-2
# A point that is not smooth is verified this far away, in steps of the surface, where its ties and zeros are gone.
_ASIDE = 2.0**-10
_MOST_GROUPS = 64
# Beyond these sizes, one slope along all coordinates is the second opinion: on the declared inputs, and on a probe's.
# A trace needs no other on any probe.
_LARGE, _LARGE_PROBE = 2**16, 2**12


class Gradient:
    """`surface(thorough)` gives the function of the order below. Only a thorough one knows its own error."""

    def __init__(self, source: Source, coordinates: Coordinates, surface: Callable[[bool], Surface]) -> None:
        self.source, self._coordinates, self._surface = source, coordinates, surface
        point, order = coordinates.point, coordinates.order
        stage = point.stage(order)
        self.program = source.build(False)
        self.values = _run(self.program, stage.wide)
        forms = zip(coordinates.shapes, coordinates.complex, strict=True)
        if [(x.shape, x.dtype) for x in self.values] != [(shape, complex if c else float) for shape, c in forms]:
            raise ValueError("the gradient has another form than its input")
        self.rounding = Rounding(self.program, point, order, self.values)
        # A cast that the function means makes a staircase, which has the slope of the function without it.
        self.smooth = source.build(True) if self.program.rounds_to else self.program
        self.oracle = f"{source.label}, verified by numeric slopes"
        self.is_smooth = True
        # The function that verified it has an error of its own.
        self.blurred = False
        self._bound: list[np.ndarray] | None = None
        self._excused: dict[str, np.ndarray] = {}
        self._expected: dict[tuple[Policy, str, int, bool], Expected] = {}

    @cached_property
    def _ordinary(self) -> np.ndarray:
        return self._coordinates.repeated(self.rounding.ordinary())

    @cached_property
    def kinks(self) -> Kinks:
        return self._find_kinks(None)

    def _find_kinks(self, focus: np.ndarray | None) -> Kinks:
        coordinates, raw = self._coordinates, self._coordinates.pack(self.values)
        kinks = find(self.program, coordinates, self._surface(False), raw, self._ordinary, self.source.traced, focus)
        return replace(kinks, singular=kinks.singular | self._at_poles()) if coordinates.order == 1 else kinks

    def _at_poles(self) -> np.ndarray:
        """Where an output is undefined, or infinite at this point alone. Its cotangent of zero hides that slope."""
        coordinates, point = self._coordinates, self._coordinates.point
        outputs = [point.outputs[at] for at in point.stage(0).differentiable]

        def slopes(arguments: Arrays, of: np.ufunc) -> np.ndarray:
            if not any(of(output).any() for output in outputs):
                return np.zeros(coordinates.size)
            kept = len(arguments) - len(outputs)
            weights = [np.array(of(output), x.dtype) for output, x in zip(outputs, arguments[kept:], strict=True)]
            return coordinates.pack(_run(self.program, [*arguments[:kept], *weights]))

        poles = ~np.isfinite(slopes(point.stage(1).wide, np.isinf))
        if poles.any():
            beside = slopes(coordinates.arguments(self._surface(False).aside(_ASIDE), 1), np.isinf)
            poles &= np.isfinite(beside) & (beside != 0)
        return poles | ~np.isfinite(slopes(point.stage(1).wide, np.isnan))

    def verify(self, rtol: float, coarsest: Callable[[], float], trusted: bool) -> bool:
        """Whether no numeric slope contradicts it. `coarsest()` is the best that an inexact reference can resolve.

        One that is `trusted` was verified on inputs like these.
        """
        coordinates, source = self._coordinates, self.source
        values = coordinates.pack(self.values)
        on_a_probe = 0 if source.traced else _LARGE_PROBE
        is_large = values.size > (_LARGE if coordinates.point.is_declared else on_a_probe)
        at_a_stroke = source.independent and is_large and not self.program.rounds_to
        if at_a_stroke and total.agrees(self._surface(False), values, rtol):
            return True
        finite = bool(np.isfinite(values).all())
        if finite and not self.program.rounds_to:
            bound = verify.agrees_at_once(self._surface(False), self._claim(values, rtol), banded=not source.traced)
            if bound is not None:
                self._bound = coordinates.gathered(bound)
                return True
        self.is_smooth = False
        if trusted and source.independent:
            return True
        if source.traced and (self.program.rounds_to or self.kinks.found or not coordinates.point.is_declared):
            # Its rules are tested on their own, and the trace was seen to reproduce the reference.
            return True
        surface = self._surface(True)
        aside = surface.moved_to(surface.aside(_ASIDE))
        there = coordinates.pack(_run(self.smooth, coordinates.arguments(aside.point, coordinates.order)))
        claim = self._claim(there, max(rtol, coarsest()))
        claim = replace(claim, allowed=claim.allowed + coordinates.spread(self.rounding.own_error(2)), conditioning=64)
        measured = verify.measure(aside, claim, _MOST_GROUPS)
        if not source.traced:
            self.blurred = bool(np.ndim(surface.blur))
            self._bound = coordinates.gathered(measured.bound)
            self._excused = {SINGULAR: measured.singular, UNRESOLVED: measured.unresolved}
        return not measured.refuted

    def _claim(self, values: np.ndarray, rtol: float) -> Claim:
        size = magnitudes(values) + self._ordinary
        needed = _SECOND_OPINION if self.source.independent else ONLY_EVIDENCE
        return Claim(values, size * rtol, size, needed, residue=rtol)

    def expectations(self, actual: Arrays, policy: Policy, precision: str, first: int) -> Iterator[Expected]:
        for effort in range(first, 2):
            yield (expected := self.expected(policy, precision, effort, not self.is_smooth))
        if self.is_smooth and self._coordinates.size > _LARGE and self._is_one_piece(wrong_elements(actual, expected)):
            yield from efforts(1, actual, lambda x: expected if x == 1 else self._plain(policy, precision, x))
            return
        start = 1 if self.is_smooth and self.kinks.found else 2
        for expected in efforts(start, actual, partial(self.expected, policy, precision, with_kinks=True)):
            yield expected
        focus = self._coordinates.spread(wrong_elements(actual, expected))
        if (self.kinks.found or (focus & self.kinks.tied).any()) and (closer := self._find_kinks(focus)).found:
            yield (expected := closer.apply(self._plain(policy, precision, expected.effort)))
            yield closer.appeal(expected, actual, wrong_elements(actual, expected), policy.rtol)

    def _is_one_piece(self, wrong: Arrays) -> bool:
        """Whether it is the same a hair away on both sides, with the wrong elements moving the most."""
        coordinates = self._coordinates
        looks = Looks(self.program, coordinates, coordinates.order, self._surface(False), coordinates)
        move = looks.at_random() * (coordinates.spread(wrong)[: looks.count] + 1 / FARTHER)
        raw = coordinates.pack(self.values)
        room = SAME * (np.abs(raw) + self._ordinary)
        return all((np.abs(looks.along(side * move) - raw) <= room).all() for side in (1, -1))

    def derived_from(self, masks: Arrays) -> list[np.ndarray]:
        """The elements that depend on these elements of the order below, beside the point as well as on it."""
        coordinates = self._coordinates
        x = self._surface(False).aside(_ASIDE)
        arguments = coordinates.arguments(x, coordinates.order)
        kept = len(arguments) - len(masks)
        unweighted = [
            weights * ~mask.reshape(weights.shape) for weights, mask in zip(arguments[kept:], masks, strict=True)
        ]
        pairs = zip(_run(self.program, arguments), _run(self.program, [*arguments[:kept], *unweighted]), strict=True)
        return [(one != other).ravel() for one, other in pairs]

    def expected(self, policy: Policy, precision: str, effort: int, with_kinks: bool) -> Expected:
        key = policy, precision, effort, with_kinks
        if key not in self._expected:
            expected = self._plain(policy, precision, effort)
            expected = self.kinks.apply(expected) if with_kinks else expected
            if self._coordinates.size > _LARGE:
                return expected
            self._expected[key] = expected
        return self._expected[key]

    def unseen(self, which: int, ordinary: float | None = None, excused: Arrays = ()) -> float:
        """An error that the source shares with the op under test shows only in the numeric slopes, from this size."""
        if not self._bound or self.source.independent or not self.values[which].size:
            return 0.0
        ordinary = self.rounding.ordinary()[which] if ordinary is None else ordinary
        unseen = thin(self._bound[which]) / np.maximum(magnitudes(thin(self.values[which].ravel())), ordinary)
        return upper_quartile(unseen[~thin(np.any(excused, axis=0))] if excused else unseen)

    def _plain(self, policy: Policy, precision: str, effort: int) -> Expected:
        coordinates, largest = self._coordinates, dtypes.limits(precision).largest
        if rounds_to := self.program.rounds_to:
            # Whether the gradient is rounded at such a cast too is the kernel's choice.
            policy, precision = at_least(policy, rounds_to), dtypes.coarsest([precision, rounds_to])
        excuses = {reason: coordinates.gathered(mask) for reason, mask in self._excused.items()}
        arrays = []
        for which, array in enumerate(self.rounding.arrays(policy, precision, effort)):
            sizes = magnitudes(array.values)
            masks = {
                **{reason: each[which] for reason, each in excuses.items()},
                OVERFLOW: (sizes > largest / 2) | array.excused.get(OVERFLOW, False),
            }
            resolution = max(array.resolution, self.unseen(which, array.ordinary, [*masks.values()]))
            excused = {reason: mask for reason, mask in masks.items() if mask.any()}
            arrays.append(replace(array, excused=excused, resolution=resolution))
        return Expected(
            arrays,
            coordinates.order,
            largest * LEAST_COTANGENT**coordinates.order,
            oracle=self.oracle,
            effort=effort,
            by_slopes=not self.source.independent,
        )


def _run(program: Program, arguments: Arrays) -> list[np.ndarray]:
    return [dtypes.widen(result) for result in program.run(arguments).results]
