"""Results that depend on a choice which a tie or rounding decides: an order, a comparison, or a cast to few digits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.arrays import (
    Array,
    Arrays,
    beside,
    flat,
    is_floating,
    largest,
    magnitudes,
    namespace,
    norm,
    taken,
    times,
    typical,
    zeroed,
    zeros,
)
from optest.backends.choices import Reordering
from optest.judge import Comparison, compare, indices
from optest.judge.expected import TIE, Expected, ExpectedArray
from optest.results.tolerance import ONCE, Standard
from optest.truth import limits
from optest.truth.allowance import Allowances, flushed
from optest.truth.perturb import Perturbed, difference, grown


def with_tied_indices(expected: Expected, perturbed: Perturbed) -> Expected:
    """Mark the integers, such as a sort's indices, that another order among equal inputs would change."""
    if not any(integers := ["int" in dtypes.name_of(x.values) for x in expected.arrays]):
        return expected
    inputs, expected = [*perturbed.point.stage(0).wide], expected.on_host()
    keys = [at for at, x in enumerate(inputs) if x.dtype.kind == "f"]
    keys = keys or [at for at, x in enumerate(inputs) if x.dtype.kind in "iu"]
    for at in keys:
        runs = [perturbed.run([*inputs[:at], moved, *inputs[at + 1 :]]) for moved in _untied(inputs[at])]
        for which in np.flatnonzero(integers).tolist() if all(runs) else ():
            array, choices = expected.arrays[which], np.stack([run[which] for run in runs if run])
            if choices.dtype.kind in "iu" and (is_open := (choices != choices[0]).any(0).ravel()).any():
                ties = indices.positions_in(inputs[at] * 1.0, array.values, choices) if len(keys) == 1 else None
                expected = expected.replacing(which, replace(array.widened(TIE, 0.0, is_open), ties=ties))
    return expected


def _untied(keys: np.ndarray) -> Iterator[np.ndarray]:
    """All values move the same way, by amounts so unlike that sums of tied terms fall in any order too."""
    values, rng = keys.astype(np.float64), np.random.default_rng(0)
    step = limits.UNTYING * np.maximum(np.abs(values), typical(magnitudes(values)) or 1.0)
    for share in (rng.random(values.shape) for _ in range(limits.ORDERS)):
        yield from (np.asarray(values + step * limits.UNTYING_RANGE**each) for each in (share, 1 - share))


def appeal(comparison: Comparison, allowances: Allowances, standard: Standard) -> Comparison:
    """An element may be off by as far as noise on those choices makes it jump."""
    if max(comparison.by_element, comparison.by_sum) <= 1:
        return comparison
    expected, perturbed = comparison.expected, allowances.focused
    models = [allowances.model(standard, dtype) for dtype in standard.dtypes]
    # A change that the steps explain is no jump.
    least = [2 * array.allowed + limits.SAME**2 * array.ordinary for array in expected.arrays]
    valid = [array.values for array in expected.arrays]
    noisy = {model: _rooms(comparison, perturbed, perturbed.jumps(model, valid, least)) for model in set(models)}
    reordered = _rooms(comparison, perturbed, _reordered(expected, perturbed, standard))
    extras = [grown(noisy[model][which], reordered[which]) for which, model in enumerate(models)]
    for which, (array, extra) in enumerate(zip(expected.arrays, extras, strict=True)):
        if not is_floating(array.values):
            expected = expected.replacing(which, array.excusing(TIE, extra > 0))
        elif largest(extra):
            expected = expected.replacing(which, array.widened(TIE, extra * (1 + array.resolution), extra > 0))
    if sums := expected.sums:
        more = np.bincount(sums.labels, taken(extras, sums.members), sums.allowed.size)
        expected = replace(expected, sums=replace(sums, allowed=sums.allowed + more))
    return compare(comparison.actual, expected) if any(map(largest, extras)) else comparison


def _reordered(expected: Expected, perturbed: Perturbed, standard: Standard) -> Iterator[Arrays]:
    """The jumps of each draw with noise only on values that are put in order. It reaches underflow and tied inputs."""
    dtype = dtypes.accumulator(standard.precision) if standard.given("rounds") == ONCE else standard.precision
    noise = max(limits.ORDER_ULPS[dtype == dtypes.accumulator(dtype)] * dtypes.limits(dtype).eps, limits.FAINTEST)

    def run(amplitude: float, draw: int, least: float = 0.0) -> Arrays | None:
        # A forward may put equal inputs in any order. In a derivative they are a kink.
        share = None if expected.order else limits.FAINTEST / amplitude
        return perturbed.reordered(Reordering(amplitude * (-1) ** draw, draw // 2, least, share))

    def jump(array: ExpectedArray, far: Array, near: Array) -> Array:
        # Ties that faint noise breaks too are kinks in a derivative, and a tied index is held to its tie.
        values, near = flat(array.values), flat(beside(near, array.values))
        if not expected.order:
            near = namespace(values).where(array.ranged[TIE], near, values) if TIE in array.ranged else values
        # To choose a value that is nearly equal moves a result by no more than a few times the noise.
        least = limits.MARGIN * noise * magnitudes(near) + limits.SAME * array.ordinary
        change = difference(flat(far), near)
        return zeroed(change, magnitudes(change) <= (least if is_floating(values) else 0))

    for draw in range(limits.CHOICE_DRAWS):
        if (far := run(noise, draw, flushed(dtype) / noise)) is None:
            return
        jumps = [jump(array, x, array.values) for array, x in zip(expected.arrays, far, strict=True)]
        near = run(limits.FAINTEST, draw) if any(map(norm, jumps)) else None
        yield list(map(jump, expected.arrays, far, near)) if near else jumps


def _rooms(comparison: Comparison, perturbed: Perturbed, draws: Iterable[Arrays]) -> list[Array]:
    """For each result, how far another order may move each element."""
    lines = [*map(_Lines, comparison.expected.arrays)]
    for changes in draws:
        for each, change in zip(lines, changes, strict=True):
            each.add(change)
    # A probe of values can make a whole line of them alike, and no few draws show all the orders of that.
    by_line = not perturbed.point.sample.is_declared and not perturbed.point.sample.varied
    return [each.room(actual, by_line) for each, actual in zip(lines, comparison.actual, strict=True)]


class _Lines:
    """What the draws have done to a result, whose lines run along its last axis."""

    def __init__(self, array: ExpectedArray) -> None:
        self._array, self._xp, self._shape = array, namespace(array.allowed), tuple(array.values.shape) or (1,)
        # The largest jump of each element. For each line: in how many draws it jumped, and the most that its sum did.
        self._room, self._draws, self._sums = zeros(array.allowed), 0.0, None

    def add(self, change: Array) -> None:
        xp, lines = self._xp, beside(change, self._room).reshape(self._shape)
        if norm(flat(lines)):
            sums = abs(xp.sum(lines, axis=-1, keepdims=True))
            self._room, self._sums = (
                grown(self._room, lines),
                sums if self._sums is None else xp.maximum(self._sums, sums),
            )
            self._draws += times(xp.any(lines != 0, axis=-1, keepdims=True), 1.0)

    def room(self, actual: Array, by_line: bool) -> Array:
        if self._sums is None:
            return self._room
        xp, array, room = self._xp, self._array, self._room.reshape(self._shape)
        if by_line:
            # A call between two values goes the other way in half of the draws at most.
            undecided = 2 * self._draws > limits.CHOICE_DRAWS
            room = xp.maximum(room, 2 * xp.max(room, axis=-1, keepdims=True) * undecided)
        if "int" not in dtypes.name_of(array.values):
            # Where every choice gives a line the same sum, to take both or neither of two candidates is wrong.
            errors = difference(dtypes.widen(actual), array.values)
            missed, allowed = (xp.sum(x.reshape(self._shape), axis=-1, keepdims=True) for x in (errors, array.allowed))
            room = room * ~(abs(missed) > allowed + limits.MARGIN * self._sums)
        return flat(room)
