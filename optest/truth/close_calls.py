"""Results that depend on a choice which rounding decides: an order, a comparison, or which way a value is rounded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.arrays import Arrays, magnitudes
from optest.backends.choices import Reordering
from optest.judge.expected import TIE, Expected, ExpectedArray
from optest.results.tolerance import ONCE, Standard
from optest.truth import limits
from optest.truth.allowance import Allowances, flushed
from optest.truth.perturb import Perturbed


def allowing(expected: Expected, actual: Arrays, allowances: Allowances, standard: Standard) -> Expected:
    """An element may be off by as far as noise on those choices makes it jump."""
    perturbed, arrays = allowances.perturbed, expected.arrays
    extra = [np.zeros(array.values.size) for array in arrays]
    models = [allowances.model(standard, dtype) for dtype in standard.dtypes]
    for model in set(models):
        chosen = [each == model for each in models]
        draws = (perturbed.under_strong_noise(model, draw) for draw in range(limits.CHOICE_DRAWS))
        for jumps in _while_they_show(arrays, (x and [*map(_beyond_allowance, arrays, x)] for x in draws)):
            extra = [
                np.maximum(old, np.abs(new)) if is_own else old
                for old, new, is_own in zip(extra, jumps, chosen, strict=True)
            ]
    # A probe of values can make a whole line of them alike, and no few draws show all the orders of that.
    by_line = not perturbed.point.sample.is_declared and not perturbed.point.sample.varied
    for which, changes in enumerate(
        zip(*_while_they_show(arrays, _reordered(expected, perturbed, standard)), strict=True)
    ):
        if np.any(changes):
            extra[which] = np.maximum(
                extra[which], _along_lines(arrays[which], actual[which], np.stack(changes), by_line)
            )
    if sums := expected.sums:
        sums = replace(
            sums,
            allowed=sums.allowed + np.bincount(sums.labels, np.concatenate(extra)[sums.members], sums.allowed.size),
        )
    return replace(expected, arrays=[*map(_widened, arrays, extra)], sums=sums)


def _while_they_show(arrays: Sequence[ExpectedArray], draws: Iterator[Arrays | None]) -> Iterator[Arrays]:
    """Large results get further draws only if the first pair shows a jump."""
    is_worthwhile = sum(array.values.size for array in arrays) <= limits.LARGE
    for number, jumps in enumerate(draws, 1):
        if jumps is None:
            return
        yield jumps
        is_worthwhile = is_worthwhile or any(map(np.any, jumps))
        if number == 2 and not is_worthwhile:
            return


def _beyond_allowance(array: ExpectedArray, change: np.ndarray) -> np.ndarray:
    """A change that the steps explain is no jump."""
    return magnitudes(change) * (magnitudes(change) > 2 * array.allowed + limits.SAME**2 * array.ordinary)


def _reordered(expected: Expected, perturbed: Perturbed, standard: Standard) -> Iterator[Arrays | None]:
    """For each draw and result, by how much each element jumps."""
    arrays = expected.arrays
    dtype = dtypes.accumulator(standard.precision) if standard.given("rounds") == ONCE else standard.precision
    noise = max(limits.ORDER_ULPS[dtype == dtypes.accumulator(dtype)] * dtypes.limits(dtype).eps, limits.FAINTEST)

    def run(amplitude: float, draw: int) -> Arrays | None:
        # A forward may put equal inputs in any order. In a derivative they are a kink.
        least, share = (
            flushed(dtype) / noise * (amplitude == noise),
            None if expected.order else limits.FAINTEST / amplitude,
        )
        return perturbed.reordered(Reordering(amplitude * (-1) ** draw, draw // 2, least, share))

    def jump(array: ExpectedArray, far: np.ndarray, near: np.ndarray) -> np.ndarray:
        change = (far * 1.0 - near).ravel()
        # To choose a value that is nearly equal moves a result by no more than a few times the noise.
        least = (
            limits.MARGIN * noise * magnitudes(near) + limits.SAME * array.ordinary if near.dtype.kind in "fc" else 0
        )
        return np.where(magnitudes(change) > least, change, 0)

    for draw in range(limits.CHOICE_DRAWS):
        if (far := run(noise, draw)) is None:
            return
        jumps = [jump(array, x, array.values) for array, x in zip(arrays, far, strict=True)]
        if any(map(np.any, jumps)):
            apart = list(map(jump, arrays, far, run(limits.FAINTEST, draw) or far))
            # An index that is known to lie at a tie of the inputs is held to the places of that tie.
            jumps = [
                np.where(expected.order or x.ranged.get(TIE, False), *pair)
                for x, *pair in zip(arrays, apart, jumps, strict=True)
            ]
        yield jumps


def _along_lines(array: ExpectedArray, actual: np.ndarray, changes: np.ndarray, by_line: bool) -> np.ndarray:
    """How far another order may move each element. Lines run along the last axis."""
    values = np.atleast_1d(array.values)
    changes = changes.reshape(-1, *values.shape)
    sizes = np.abs(changes)
    room = sizes.max(0)
    if by_line:
        # A call between two values goes the other way in half of the draws at most.
        undecided = 2 * sizes.any(-1, keepdims=True).sum(0) > len(sizes)
        room = np.maximum(room, 2 * room.max(-1, keepdims=True) * undecided)
    if values.dtype.kind not in "iu":
        # Where every choice gives a line the same sum, to take both or neither of two candidates is wrong.
        allowed = array.allowed.reshape(values.shape).sum(-1) + limits.MARGIN * np.abs(changes.sum(-1)).max(0)
        room = room * ~(np.abs((actual.reshape(values.shape) * 1.0 - values).sum(-1)) > allowed)[..., None]
    return room.ravel()


def _widened(array: ExpectedArray, extra: np.ndarray) -> ExpectedArray:
    if array.values.dtype.kind not in "fc":
        return array.excusing(TIE, extra > 0)
    return array.widened(TIE, extra * (1 + array.resolution), extra > 0) if extra.any() else array
