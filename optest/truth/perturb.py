"""Run a program again with something changed, and see how far its results move: Monte Carlo arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from optest import arrays, dtypes
from optest.arrays import (
    Array,
    Arrays,
    beside,
    blockwise,
    count,
    flat,
    in_blocks,
    is_floating,
    largest,
    magnitudes,
    namespace,
    norm,
    thin,
    zeroed,
)
from optest.backends import Program
from optest.backends.choices import Reordering
from optest.backends.noise import Amplitudes, Kind, Noise, Precision, Step, irregular
from optest.backends.resident import placed, placed_like
from optest.backends.slices import Sliced
from optest.errors import tried
from optest.samples.point import Point
from optest.samples.stand_ins import stand_ins
from optest.truth import limits
from optest.truth.levels import Level, Model

_DOUBLE = dtypes.roundoff("float64")


class Perturbed:
    """A program at a point, where it gives `values`. Every change is flat, and None if the program rejects it."""

    def __init__(self, program: Program, point: Point, order: int, values: Arrays) -> None:
        self.program, self.point, self.order, self.values = program, point, order, placed(values)
        self.peaks, stage = list(map(arrays.peak, self.values)), point.stage(order)
        self.typical = list(map(arrays.typical, self.values, self.peaks))
        self._arguments, self.dtypes = stage.wide, stage.argument_dtypes
        self._precision = Precision.promoted(map(Precision.of, self.dtypes))
        kinds = {dtypes.real_part(name) for name in (*self.dtypes, *stage.dtypes) if name in dtypes.FLOATING}
        self._uniform = len(kinds) <= 1 and kinds <= {"float32", "float64"}
        # Until a run shows otherwise. That is so of the program, whichever run comes first.
        self.sees_steps = True
        self._start: Arrays | None = None
        self._whole: Perturbed | None = None

    def run(self, arguments: Arrays) -> Arrays | None:
        return self._alike(tried(lambda: self.program.run(arguments).results))

    def focused(self, wanted: Arrays) -> Perturbed | None:
        """One under which only the rows with these elements change, if that saves work."""
        if not isinstance(self.program, Sliced) or not (program := self.program.focused(wanted, self.values)):
            return None
        other = copy(self)
        other.program, other._whole = program, self
        return other

    def _alike(self, results: Arrays | None) -> Arrays | None:
        same = results is not None and [x.shape for x in placed(results)] == [x.shape for x in self.values]
        return [*map(dtypes.widen, placed(results or ()))] if same else None

    def _noisy(self, amplitudes: Callable[[Step], Amplitudes], draw: int, **manner: Any) -> Arrays | None:
        noise = partial(Noise, cache(amplitudes), draw, self.dtypes, self._uniform, **manner)
        if self.sees_steps:
            if results := self._alike(tried(lambda: self.program.run_noisy(self._arguments, noise()))):
                return [*map(beside, results, self.values)]
            if self._without_noise() is not None:
                return None
        return self._as_one_step(noise())

    def _without_noise(self) -> Arrays | None:
        """What noisy runs start from. If that is not the truth, the function has steps that noise cannot follow."""
        if self._whole:
            self._start, self.sees_steps = self._whole._without_noise(), self._whole.sees_steps
        elif self._start is None and self.sees_steps:
            silence = Noise(lambda _: Amplitudes(), 0, self.dtypes, self._uniform)
            start = self._alike(tried(lambda: self.program.run_noisy(self._arguments, silence)))
            is_rough = self.program.rounds_to or self.program.rounds_constants
            share = limits.ROUGHLY_FAITHFUL if is_rough else limits.FAITHFUL
            misses = [arrays.quantile(magnitudes(thin(x)), 1 / 2) for x in map(difference, start or (), self.values)]
            self.sees_steps = bool(start) and all(np.less_equal(misses, share * np.array(self.typical) + limits.EXACT))
            is_same = self.sees_steps and not any(map(norm, map(difference, start or (), self.values)))
            start = start and [*map(beside, start, self.values)]
            self._start = self.values if is_same else start if self.sees_steps else None
        return self._start

    def _as_one_step(self, noise: Noise) -> Arrays | None:
        """Where the steps cannot be seen, the whole program is a compound step."""
        terms = max(map(count, placed(self._arguments)), default=1) // max(1, *map(count, self.values))
        moved = []
        for x, dtype, bounds in zip(self._arguments, self.dtypes, self.point.bounds(self.order), strict=True):
            if is_floating(x):
                parts = np.ascontiguousarray(x).ravel().view(np.float64)
                amplitude = noise.amplitudes(Step(Kind.COMPOUND, Precision.of(dtype), terms)).operands
                x = np.clip(noise.moved(parts, amplitude), *bounds).view(x.dtype).reshape(x.shape)
            moved.append(x)
        results, amplitudes = self.run(moved), noise.amplitudes(Step(Kind.COMPOUND, self._precision))
        return results and [noise.stored(x, amplitudes, namespace(x)) if is_floating(x) else x for x in results]

    def _faint(self, model: Model) -> tuple[float, float]:
        """The error of a step under faint noise, and its share of the model's."""
        strongest = max(model.noise(Step(Kind.ARITHMETIC, self._precision), 1.0))
        return (faint := min(max(strongest, limits.FAINTEST), limits.FAINT)), faint / (strongest or faint)

    def under_noise(self, model: Model, draw: int) -> list[Array] | None:
        """The change that is linear in the noise. It is measured with faint noise, which crosses no kink."""
        (faint, scale), saw_steps = self._faint(model), self.sees_steps
        if (results := self._noisy(partial(model.noise, scale=scale), draw)) is None:
            return None
        changes = list(map(difference, results, self.values))
        if self.program.rounds_constants or self._broke_tie(changes, faint):
            start = self._without_noise()
            if saw_steps and not self.sees_steps:
                return self.under_noise(model, draw)
            changes = list(map(difference, results, start or self.values))
        if self._broke_tie(changes, faint):
            # That is a kink, and no rounding.
            twin = self._noisy(partial(model.noise, scale=scale * limits.TWIN), draw)
            changes, scale = list(map(difference, twin or results, results)), scale * (limits.TWIN - 1)
        return _divided(changes, scale)

    def rearranged(self, model: Model, draw: int) -> list[Array] | None:
        """The change of a derivative where errors that cancel in the reference do not, as in flash attention.

        Cotangents get other signs, since a kernel may add up in another order. Nothing flows through a maximum.
        """
        other, inputs, scale = copy(self), len(self.point.sample.arrays), self._faint(model)[1]
        given = placed(self._arguments)
        signs = (namespace(x).sign(irregular(count(x), 997 * draw, x)) for x in given[inputs:])
        weights = [
            dtypes.round_to(dtypes.widen(x) * each.reshape(x.shape), dtypes.name_of(x))
            for x, each in zip(given[inputs:], signs, strict=True)
        ]
        other._arguments = placed_like(self._arguments, [*given[:inputs], *weights])
        one, two = (other._noisy(partial(model.noise, scale=scale * x), draw, detaches=True) for x in (1, 2))
        return _divided([*map(difference, two, one)], scale) if one and two else None

    def _broke_tie(self, changes: list[Array], faint: float) -> bool:
        most = limits.JUMP * faint
        return any(
            largest(moves) > most * size and largest(moves - most * (magnitudes(x) + size)) > 0
            for change, values, size in zip(changes, self.values, self.typical, strict=True)
            for moves, x in ((magnitudes(each), x) for each, x in in_blocks(change, flat(values)))
        )

    def unfused(self, model: Model) -> list[Array] | None:
        """The errors when each step is really rounded. Unlike under noise, equal values and constants err alike."""
        rounds = model.rounding(Step(Kind.ARITHMETIC, self._precision)).rounding
        results = self._noisy(model.rounding, 0) if self.sees_steps and (rounds or not self._uniform) else None
        return list(map(difference, results, self.values)) if results else None

    def jumps(self, model: Model, valid: Arrays, least: list[Array]) -> Iterator[list[Array]]:
        """Each draw's changes beyond `least`, under noise that is strong enough to cross a threshold.

        Draws come in opposite pairs. Faint noise of the same pattern breaks exact ties alike, so those do not show,
        unless the forward comes to its tie through a value that must be rounded. No noise is faint beside float64's, so
        there the `valid` values stand for it: beside a tie, the search for kinks has found those.
        """

        def run(draw: int, scale: float, amplitudes: Callable[..., Amplitudes] = model.noise) -> Arrays | None:
            noise = partial(amplitudes, scale=limits.OF_DRAWS * (-1) ** draw * scale)
            return self._noisy(noise, draw // 2, may_branch=True)

        def beyond(far: Arrays, near: Arrays) -> list[Array]:
            return [
                zeroed(x, magnitudes(x) <= beside(each, x))
                for x, each in zip(map(difference, far, near), least, strict=True)
            ]

        is_dear = sum(map(count, self.values)) > limits.LARGE
        for draw in range(limits.CHOICE_DRAWS):
            if (far := run(draw, 1.0)) and any(map(norm, beyond(far, self.values))):
                faint = min(limits.FAINTEST / model.finest, limits.FAINT**0.5)
                yield beyond(far, valid if model.coarsest == _DOUBLE else run(draw, faint) or far)
                if not self.order and self.sees_steps and (rounded := run(draw, 1.0, model.where_inexact)):
                    yield beyond(rounded, self.values)
            elif is_dear and not draw and self.sees_steps and not self.program.can_jump:
                return

    def reordered(self, reordering: Reordering) -> Arrays | None:
        """The results, with noise on the values that the program puts in order."""
        return self._alike(tried(lambda: self.program.run_choosing(self._arguments, reordering)))

    def on_ordinary_inputs(self, number: int) -> Arrays | None:
        """The results for other inputs of the declared kind."""
        if (inputs := tried(lambda: stand_ins(self.point.sampler, self.point.sample, number))) is None:
            return None
        return self.run(placed_like(self._arguments, [*inputs, *placed(self._arguments)[len(inputs) :]]))

    @cached_property
    def own_error(self) -> list[Array]:
        """How far float64's rounding may have moved the values themselves, with a wide margin."""
        errors = [*map(arrays.zeros, self.values)]
        for draw in range(2):
            changes = self.under_noise(Model(Level.FUSED, _DOUBLE, _DOUBLE, _DOUBLE), draw) or errors
            errors = [*map(grown, errors, changes)]
        return errors

    @cached_property
    def ordinary(self) -> list[float]:
        """For each result the size of an ordinary element or, if it is zero, of the terms that cancel. At most 1."""
        sizes = self.typical
        if any(0 < size < limits.SHARP for size in sizes):
            terms = [largest(errors) / _DOUBLE for errors in self.own_error]
            sizes = [size if size > limits.FLAT * term else term for size, term in zip(sizes, terms, strict=True)]
        return [min(size, 1.0) or 1.0 for size in sizes]


def grown(sizes: Array, change: Array, times: float = 1.0) -> Array:
    """The larger of the sizes and so many times the magnitudes."""
    return blockwise(lambda x, y: namespace(x).maximum(x, magnitudes(y) * times), sizes, flat(beside(change, sizes)))


def difference(one: Array, other: Array) -> Array:
    """As a flat vector, where the second lives."""
    xp, one = namespace(other), beside(one, other)
    return flat(one - other if is_floating(other) else xp.astype(one, xp.float64) - xp.astype(other, xp.float64))


def _divided(changes: list[Array], scale: float) -> list[Array]:
    """In place, where the library allows."""
    return [operator.itruediv(change, scale) for change in changes]
