"""What forward mode should give: the slope of each output along the tangents, once or twice."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from optest import dtypes
from optest.backends import Outcome, Program
from optest.backends.noise import Noise
from optest.errors import Unsupported
from optest.judge import Expected, wrong_elements
from optest.judge.expected import KINK, OVERFLOW, SINGULAR, UNRESOLVED
from optest.results.tolerance import Policy, at_least
from optest.samples.point import LEAST_COTANGENT, Point
from optest.truth import close_calls
from optest.truth.coordinates import Coordinates
from optest.truth.looks import SAME, Looks, Pieces
from optest.truth.measured import Differenced, Measured
from optest.truth.numeric.directional import Slopes, slopes
from optest.truth.numeric.surface import Packing, Surface, thin
from optest.truth.rounding import Rounding, efforts
from optest.truth.sizes import magnitudes, upper_quartile
from optest.truth.sources import Sources
from optest.truth.truth import Truth

Arrays = Sequence[np.ndarray]

# Relative to a tangent's size: how far a numeric slope may be from autodiff, and the error up to which it is sharp.
_AGREES, _SHARP = 1e-8, 1e-4
# A point that is not smooth is verified this far away, in steps of its surface.
_ASIDE = 2.0**-10
# Without autodiff, a slope that changes by more than this share so near by has a kink.
_JUMP, _BESIDE = 1e-2, 2.0**-18
# Random looks at a kink: at first, and before a result is called wrong.
_LOOKS = (2, 64)


class TangentTruth(Truth):
    """At a `TangentPoint`."""

    def __init__(self, sources: Sources, point: Point) -> None:
        super().__init__(sources, point)
        self._tangents: dict[int, _Tangent] = {}

    def clear(self) -> None:
        super().clear()
        self._tangents.clear()

    def _gradient(
        self, order: int, actual: Arrays, policy: Policy, precision: str, first: int, *_: object
    ) -> Iterator[Expected]:
        tangent = self._tangent(order)
        coarse = tangent.program.rounds_to == "float32" or (tangent.by_slopes and bool(self.noise))
        for expected in tangent.expectations(actual, policy, precision, first):
            yield (expected := self.doubted(expected, policy) if coarse else expected)
        yield from close_calls.allowing(expected, actual, tangent.program, self.point, policy, precision)

    def _tangent(self, order: int) -> _Tangent:
        if order not in self._tangents:
            self._tangents[order] = _Tangent(self, order, self._tangent(order - 1) if order > 1 else None)
        return self._tangents[order]


class _Tangent:
    """The reference's autodiff if numeric slopes confirm it, and else those slopes alone."""

    def __init__(self, truth: Truth, order: int, lower: _Tangent | None) -> None:
        self._truth, self._order, self._lower = truth, order, lower
        point = self._point = truth.point
        self._outputs = point.stage(0).differentiable
        self._inputs, self._results = Coordinates(point, 1), Packing([point.outputs[at] for at in self._outputs])
        self._undefined = self._results.spread([~np.isfinite(point.outputs[at]).ravel() for at in self._outputs])
        self._measured = self._slopes(point.stage(order).wide)
        self._is_smooth, self._pieces = False, dict[int, Pieces]()
        autodiff = self._autodiff()
        self.by_slopes = autodiff is None
        self.program, self.smooth = autodiff or (Measured(self._slopes, self._results),) * 2
        self._raw = self._run(self.program, self._surface.point) if autodiff else self._measured.values
        if autodiff is None:
            rough = Differenced(self._function_below, self._inputs, order, self._surface)
            self.rounding = Rounding(rough, point, order, rough.run(point.stage(order).wide).results)
        self._ordinary = self._results.repeated(self.rounding.ordinary())

    # Finding the values

    def _below(self, arguments: Arrays) -> np.ndarray:
        return self._results.pack(self._function_below(arguments))

    def _function_below(self, arguments: Arrays, noise: Noise | None = None) -> Arrays:
        truth, lower = self._truth, self._lower
        program = lower.smooth if lower else truth.sources.forward(arguments, smooth=truth.is_staircase)
        results = program.run_noisy(arguments, noise) if noise else program.run(arguments).results
        if results is None:
            raise Unsupported("its steps cannot be seen")
        return [dtypes.widen(result) for result in (results if lower else [results[at] for at in self._outputs])]

    def _surface_at(self, arguments: Arrays) -> Surface:
        wrt, lower = self._point.stage(0).wrt, list(arguments[: len(self._point.stage(self._order - 1).arguments)])

        def function(x: np.ndarray) -> np.ndarray:
            moved = dict(zip(wrt, self._inputs.unpack(x), strict=True))
            return self._below([moved.get(at, argument) for at, argument in enumerate(lower)])

        x, value = self._inputs.pack([lower[at] for at in wrt]), self._below(lower)
        return Surface(function, x, value, np.ones(value.size), self._inputs.spans, self._inputs.bounds, self._blur)

    @cached_property
    def _surface(self) -> Surface:
        return self._surface_at(self._point.stage(self._order).wide)

    @cached_property
    def _blur(self) -> np.ndarray:
        """The error of the function below."""
        if lower := self._lower:
            moved = self._results.spread(lower.rounding.own_error(2))
            return moved + np.nan_to_num(lower._measured.errors, posinf=0.0) if lower.by_slopes else moved
        truth = self._truth
        own = truth.rounding.own_error(2)
        return self._results.spread(
            [own[at] + truth.noise * magnitudes(self._point.outputs[at]) for at in self._outputs]
        )

    def _slopes(self, arguments: Arrays) -> Slopes:
        direction = self._inputs.pack(arguments[len(self._point.stage(self._order - 1).arguments) :])
        return slopes(self._surface_at(arguments), direction)

    def _run(self, program: Program, x: np.ndarray) -> np.ndarray:
        results = program.run(self._inputs.arguments(x, self._order)).results
        return self._results.pack([dtypes.widen(result) for result in results]).reshape(self._results.size)

    def _autodiff(self) -> tuple[Program, Program] | None:
        """The program, and that of the function without its casts."""
        source, surface = self._truth.sources.tangent(self._point, self._order), self._surface
        try:
            program = source.build(False)
            raw = self._run(program, surface.point)
            smooth = source.build(True) if program.rounds_to else program
            sharp, wrong = self._compare(raw, self._measured)
            self._is_smooth = bool((sharp | self._undefined).all() and not wrong.any())
            if not self._is_smooth:
                aside = surface.clip(surface.aside(_ASIDE))
                there = self._slopes(self._inputs.arguments(aside, self._order))
                sharp, wrong = self._compare(self._run(smooth, aside), there)
        except Exception:
            # It cannot be traced, or differentiated often enough.
            return None
        self.rounding = Rounding(program, self._point, self._order, self._results.unpack(raw))
        own_error = self._results.spread(self.rounding.own_error(2)) if self._order > 1 else 0.0
        if (own_error > _AGREES * _size(self._measured))[sharp].any():
            # Its formula is far worse conditioned than the function.
            return None
        # One that shares its rules with the op under test has only the slopes to speak for it.
        unproven = not source.independent and self._point.is_declared and np.count_nonzero(sharp) * 2 < sharp.size
        return None if wrong.any() or unproven else (program, smooth)

    def _compare(self, claimed: np.ndarray, measured: Slopes) -> tuple[np.ndarray, np.ndarray]:
        """Where the slopes are sharp, and where they contradict what is claimed."""
        size = _size(measured)
        sharp = (measured.errors <= _SHARP * size) & ~self._undefined
        return sharp, sharp & ~(np.abs(claimed - measured.values) <= 4 * measured.errors + _AGREES * size)

    # What is expected

    def expectations(self, actual: Arrays, policy: Policy, precision: str, first: int) -> Iterator[Expected]:
        plain = partial(self._plain, policy, precision)
        if self._is_smooth:
            yield plain(first)
        for expected in efforts(first, actual, lambda effort: self._with_kinks(plain(effort), _LOOKS[0])):
            yield expected
        if any(wrong.any() for wrong in wrong_elements(actual, expected)):
            yield self._with_kinks(plain(expected.effort), _LOOKS[1])

    def _plain(self, policy: Policy, precision: str, effort: int) -> Expected:
        largest, label = dtypes.limits(precision).largest, self._truth.sources.reference.label
        if rounds_to := self.program.rounds_to:
            policy, precision = at_least(policy, rounds_to), dtypes.coarsest([precision, rounds_to])
        pairs = zip(self.rounding.arrays(policy, precision, effort), self._results.unpack(self._raw), strict=True)
        arrays = [replace(array, values=values) for array, values in pairs]
        oracle = f"autodiff of {label}, verified by numeric slopes"
        expected = Expected(arrays, self._order, largest * LEAST_COTANGENT**self._order, oracle=oracle, effort=effort)
        expected = expected.excusing(SINGULAR, self._results.gathered(self._undefined))
        expected = expected.excusing(OVERFLOW, [magnitudes(array.values) > largest / 2 for array in arrays])
        if not self.by_slopes:
            return expected
        errors = self._results.gathered(4 * self._measured.errors)
        shares = self._results.gathered(4 * self._measured.errors / _size(self._measured))
        arrays = [
            replace(x, allowed=x.allowed + error, resolution=x.resolution + upper_quartile(share[share < 1]), bias=None)
            for x, error, share in zip(expected.arrays, errors, shares, strict=True)
        ]
        expected = replace(expected, arrays=arrays, oracle=f"numeric slopes of {label}", by_slopes=True)
        return expected.excusing(UNRESOLVED if self._point.is_declared else KINK, [~(x < _JUMP) for x in shares])

    def _with_kinks(self, expected: Expected, count: int) -> Expected:
        if self._lower:
            # The tangent jumps at a kink, so it has no slope there at all.
            expected = expected.excusing(KINK, self._results.gathered(self._lower.jumps(count)))
        if self.by_slopes:
            return expected.excusing(KINK, self._results.gathered(self.jumps(count)))
        pieces = self._looked_at(count)
        values, slack = pieces.valid(self._raw, pieces.kinked)
        # An output may depend on so many kinks that a few looks show only a part of its range.
        slack += (pieces.kinked & pieces.several) * np.nan_to_num(pieces.high - pieces.low)
        arrays = []
        parts = map(self._results.gathered, (slack, pieces.kinked))
        for array, value, room, kinked in zip(expected.arrays, self._results.unpack(values), *parts, strict=True):
            replaced = (value != array.values).ravel()
            allowed = array.allowed + room + array.resolution * (magnitudes(value) + array.ordinary) * replaced
            bias = None if room.any() or replaced.any() else array.bias
            arrays.append(replace(array, values=value, allowed=allowed, ranged={KINK: kinked}, bias=bias))
        expected = replace(expected, arrays=arrays).excusing(SINGULAR, self._results.gathered(pieces.singular))
        return expected.excusing(KINK, self._results.gathered(pieces.kinked)) if self._lower else expected

    def jumps(self, count: int) -> np.ndarray:
        """The results that take other values beside the point."""
        if not self.by_slopes:
            pieces = self._looked_at(count)
            return pieces.kinked | pieces.singular
        if count == _LOOKS[0]:
            return np.zeros(self._raw.size, bool)
        surface, rng = self._surface, np.random.default_rng(0)
        moves = (_BESIDE * surface.reach * rng.uniform(-1, 1, surface.point.size) for _ in range(count // 4))
        beside = np.stack([self._run(self.program, surface.clip(surface.point + move)) for move in moves])
        return ~(np.abs(beside - self._raw).max(0) <= _JUMP * (magnitudes(self._raw) + self._ordinary))

    def _looked_at(self, count: int) -> Pieces:
        if count not in self._pieces:
            looking = Looks(self.program, self._inputs, self._order, self._surface, self._results)
            # Along the tangents lie the largest and the smallest slope of a maximum or an absolute value.
            tangents = self._inputs.pack(self._point.stage(self._order).wide[-len(self._inputs.spans) :])
            moves = [looking.at_random(), tangents, *(looking.at_random() for _ in range(count // 2 - 1))]
            looks = [looking.along(side * move) for move in moves for side in (1, -1)]
            looks += [looking.along(moves[0], -1.0)] if looking.on_bound.any() else []
            pieces = looking.pieces(looks, moves[0], self._raw, self._ordinary)
            own = np.where(self._has_own_value() & np.isfinite(self._raw), self._raw, np.nan)
            low, high = np.fmin(pieces.low, own), np.fmax(pieces.high, own)
            kinked = pieces.kinked | (np.isfinite(own) & (high - low > SAME * pieces.size))
            singular = pieces.singular | (count > _LOOKS[0] and self._is_steep(moves[0]))
            self._pieces[count] = pieces._replace(low=low, high=high, kinked=kinked, singular=singular)
        return self._pieces[count]

    def _is_steep(self, move: np.ndarray) -> np.ndarray:
        """Infinite slopes may cancel along tangents of both signs, but their sum is no number."""
        program = _Unsigned(self.program, len(self._point.stage(0).arguments))
        looking = Looks(program, self._inputs, self._order, self._surface, self._results)
        return looking.pieces([looking.along(move), looking.along(-move)], move, self._raw, self._ordinary).singular

    def _has_own_value(self) -> bool:
        """If any output jumps, the point is a piece too, as that of a step at zero is."""
        surface = self._surface
        beside = surface.evaluate(surface.clip(surface.aside(_BESIDE**2)))
        return bool((np.abs(beside - surface.value) > SAME * (magnitudes(surface.value) + 1)).any())


class _Unsigned(Program):
    def __init__(self, program: Program, inputs: int) -> None:
        self._program, self._inputs = program, inputs

    def run(self, arrays: Arrays, audit: bool = False) -> Outcome:
        tangents = [np.asarray(np.abs(x), x.dtype) for x in arrays[self._inputs :]]
        return self._program.run([*arrays[: self._inputs], *tangents])


def _size(measured: Slopes) -> np.ndarray:
    sizes = magnitudes(measured.values * (np.abs(measured.values) > 4 * measured.errors))
    return sizes + min(float(thin(sizes).mean()) if sizes.any() else 1.0, 1.0)
