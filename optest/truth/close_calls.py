"""Results that depend on the order of computed values, or on a comparison of them, where rounding decides that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.backends import Program
from optest.backends.choices import COMPARISON, ORDER, Sway
from optest.backends.noise import Noise
from optest.judge.expected import TIE, Expected, ExpectedArray
from optest.results.tolerance import Policy
from optest.samples.point import Point
from optest.truth.floors import flushed
from optest.truth.looks import SAME
from optest.truth.rounding import rounding_noise
from optest.truth.sizes import magnitudes

Arrays = Sequence[np.ndarray]

# Draws come in opposite pairs. One pair shows both sides of a comparison, and an order has more outcomes.
_DRAWS = {COMPARISON: 2, ORDER: 16}
# Results of more elements than this get further draws only if the first pair shows a jump.
_DEAR = 2**16
# A draw this faint breaks exact ties, and moves nothing else.
_FAINT = 2.0**-42
# To choose a value that is nearly equal moves a result by less than this many times the noise.
_NO_JUMP = 4
# An order that no draw showed may change a line's sum by this many times as much as those that they did.
_UNSEEN = 4


def allowing(
    expected: Expected, actual: Arrays, program: Program, point: Point, policy: Policy, precision: str
) -> Iterator[Expected]:
    """A wider look, if there is any such result."""
    arrays, sample = expected.arrays, point.sample
    if not (noise := rounding_noise(policy, precision)):
        return
    # A probe of values can make a whole line of them alike, and no few draws show all the orders of that.
    by_line = sample.arrays is not point.sampler.base.arrays and not sample.varied
    extra = [np.zeros(array.values.size) for array in arrays]
    for kind in _DRAWS:
        draws = _changes(expected, program, point.stage(expected.order).wide, kind, max(noise, _FAINT), precision)
        for which, changes in enumerate(zip(*draws, strict=True)):
            room = np.abs(changes).max(0)
            if kind == ORDER and room.any():
                room = _along_lines(arrays[which], actual[which], np.stack(changes), by_line)
            extra[which] = np.maximum(extra[which], room)
    if not any(each.any() for each in extra):
        return
    if sums := expected.sums:
        room = np.bincount(sums.labels, np.concatenate(extra)[sums.members], sums.allowed.size)
        sums = replace(sums, allowed=sums.allowed + room)
    yield replace(expected, arrays=[*map(_widened, arrays, extra)], sums=sums)


def _changes(
    expected: Expected, program: Program, arguments: Arrays, kind: str, noise: float, precision: str
) -> Iterator[list[np.ndarray]]:
    """For each draw and result, by how much each element jumps."""
    arrays = expected.arrays
    # A forward may put equal values in any order. In a derivative they are a kink, and a comparison must be exact.
    with_ties = kind == ORDER and not expected.order
    least = flushed(precision) / noise * (kind == ORDER)

    def run(amplitude: float, number: int) -> Arrays | None:
        draw = Noise(amplitude * (-1) ** number, number // 2)
        sway = Sway(kind, draw, least * (amplitude == noise), _FAINT / amplitude if with_ties else None)
        try:
            results = program.run_choosing(arguments, sway)
        except Exception:
            # The reference rejects what follows from these choices.
            return None
        alike = results is not None and [x.shape for x in results] == [x.values.shape for x in arrays]
        return [dtypes.widen(x) for x in results or ()] if alike else None

    is_dear = sum(array.values.size for array in arrays) > _DEAR
    for number in range(_DRAWS[kind] * (with_ties or noise > _FAINT)):
        if (is_dear and number == 2) or (far := run(noise, number)) is None:
            return
        jumps = [_jump(array, x, array.values, noise) for array, x in zip(arrays, far, strict=True)]
        if any(each.any() for each in jumps):
            near = run(_FAINT, number) or far
            apart = [_jump(array, one, other, noise) for array, one, other in zip(arrays, far, near, strict=True)]
            jumps = [*map(_beyond_tied_indices, arrays, jumps, apart)] if with_ties else apart
            is_dear &= not any(each.any() for each in jumps)
        yield jumps


def _jump(array: ExpectedArray, far: np.ndarray, near: np.ndarray, noise: float) -> np.ndarray:
    if array.values.dtype.kind not in "fc":
        return far.ravel() * 1.0 - near.ravel()
    change = (far - near).ravel()
    return np.where(magnitudes(change) > _NO_JUMP * noise * magnitudes(near) + SAME * array.ordinary, change, 0)


def _beyond_tied_indices(array: ExpectedArray, jumps: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """An index that is known to lie at a tie of the inputs is held to the places of that tie."""
    return np.where(array.ranged.get(TIE, False), apart, jumps)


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
        allowed = array.allowed.reshape(values.shape).sum(-1) + _UNSEEN * np.abs(changes.sum(-1)).max(0)
        room = room * ~(np.abs((actual.reshape(values.shape) * 1.0 - values).sum(-1)) > allowed)[..., None]
    return room.ravel()


def _widened(array: ExpectedArray, extra: np.ndarray) -> ExpectedArray:
    if not (moved := extra > 0).any():
        return array
    if array.values.dtype.kind not in "fc":
        return replace(array, excused={**array.excused, TIE: moved | array.excused.get(TIE, False)})
    bias = array.bias and replace(array.bias, weights=array.bias.weights * ~moved[:: array.bias.step])
    allowed = array.allowed + extra * (1 + array.resolution)
    return replace(array, allowed=allowed, ranged={**array.ranged, TIE: moved}, bias=bias)
