"""Narrow allowances for large results, which take no further run of the reference, or few. They fail no result.

An element is first allowed `rtol` alone. Among millions, a few are small by chance and need more. Further draws of
noise would give each what its row and its column have, so it gets that at once, as far as chance explains how many such
elements there are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from optest import dtypes
from optest.judge.compare import blocks
from optest.judge.expected import Bias, ExpectedArray
from optest.results.tolerance import POLICIES, Policy
from optest.samples.point import Point
from optest.samples.signature import element_count
from optest.truth import floors
from optest.truth.bias import bias_limit, common_weights
from optest.truth.numeric.surface import thin
from optest.truth.rounding import Rounding, rounding_noise
from optest.truth.sizes import magnitudes
from optest.truth.sources import Sources

Arrays = Sequence[np.ndarray]

# How many roundings of its accumulator a kernel that rounds only its result may leave in an element.
_ROUNDED_ONCE = 16
# No line of a result that is alike throughout is this many times larger than the whole.
_STEADY = 4
# So many more elements may be tiny than chance explains, but none so tiny that its chance is below this.
_LUCKY, _UNLIKELY = 2, 0.05
# Shorter axes are taken together, since the mean of a few elements is often small by chance.
_LINE = 16
# The largest move of an element in many draws is twice this many times its mean move.
_TYPICAL_MOVE = 1.5
# No further draw is spent on an error that is more than this many allowances off.
_MOST_DRAWS, _WITHIN_REACH = 3, 3
# Among fewer elements than this, chance cannot be told from design.
_FEW = 1024
# Inputs and results that are within this factor of the ordinary ones are rounded much as those are.
_ALIKE = 3
# A bias or a pattern shows in this many elements as well as in all.
_ENOUGH = 2**14


def suits_a_glance(point: Point, order: int) -> bool:
    """Whether the full allowances would be no narrower, and would judge no more than the values."""
    sample, forward = point.sample, point.stage(0)
    odd = sample.extreme or sample.cotangents == "everywhere" or point.case.written or point.stage(order).tangents
    is_defined = order or all(np.isfinite(thin(output.ravel())).any() for output in point.outputs)
    return bool(is_defined) and not odd and not {*forward.dtypes} & {*dtypes.FLOAT8}


def usual_resolution(
    sources: Sources, point: Point, order: int, actual: Arrays, policy: Policy, precision: str
) -> float | None:
    """That of the ordinary sample, which is measured once, if that sample can stand for this one.

    It stands for larger inputs of its kind, and for a probe whose inputs and results have sizes like its own.
    """
    ordinary = point.sampler.ordinary
    is_larger = element_count(ordinary.shapes) < element_count(point.sample.shapes)
    if point.is_declared and (sources.reference.own or not is_larger):
        return None
    if (key := (ordinary.shapes, point.form, order, policy, precision)) not in sources.usual:
        sources.usual[key] = _usual(sources, point, order, policy, precision)
    if (usual := sources.usual[key]) is None:
        return None
    resolution, sizes = usual
    if point.sample.arrays is point.sampler.base.arrays and is_larger:
        return resolution
    pairs = ((size, sizes.get(key, 0.0)) for key, size in _sizes(point, order, actual).items())
    return resolution if all(one <= _ALIKE * other and other <= _ALIKE * one for one, other in pairs) else None


def _usual(
    sources: Sources, point: Point, order: int, policy: Policy, precision: str
) -> tuple[float, dict[int | str, float]] | None:
    try:
        small = Point(point.case, point.sampler, point.sampler.ordinary, point.form)
        arguments = small.stage(order).wide
        program = sources.of_reference(small.transform(order), arguments)
        values = [dtypes.widen(x) for x in program.run(arguments).results] if order else small.outputs
    except Exception:
        return None
    arrays = Rounding(program, small, order, values).arrays(policy, precision, 0)
    return max((array.resolution for array in arrays), default=0.0), _sizes(small, order, values)


def _sizes(point: Point, order: int, results: Arrays) -> dict[int | str, float]:
    """Of each floating input by its position, and of each result by its name."""
    arrays: list[tuple[int | str, np.ndarray]] = [*enumerate(point.stage(0).wide)]
    arrays += zip(point.stage(order).names, results, strict=True)
    return {key: _size(thin(array.ravel())) for key, array in arrays if array.dtype.kind in "fc" and array.size}


def _size(some: np.ndarray) -> float:
    return math.sqrt(np.vdot(some, some).real / some.size)


def glance(
    rounding: Rounding, actual: Arrays, policy: Policy, precision: str, resolution: float, widens: bool
) -> list[ExpectedArray] | None:
    """None if the results exceed them. Unless it `widens`, they are `rtol` alone.

    `resolution` is that of the full allowances, which decide a failure.
    """
    least, arrays, suspects, errors = floors.flushed(precision), [], [], []
    for found, values, name in zip(actual, rounding.values, rounding.names, strict=True):
        allowed, beyond = _by_rtol(found.ravel(), values.ravel(), policy.rtol, least)
        bias = _bias(found, values, policy, precision) if rounding.point.is_declared else None
        arrays.append(ExpectedArray(name, values, allowed, resolution=resolution, bias=bias))
        suspects.append(beyond)
        errors.append(np.abs(found.ravel()[beyond] - values.ravel()[beyond]) if beyond.size else beyond)

    if not any(at.size for at in suspects):
        return arrays
    if not widens or any(at.size and found.size < _FEW for found, at in zip(actual, suspects, strict=True)):
        return None

    def too_far(times: float = 1.0) -> bool:
        return any((error > times * x.allowed[at]).any() for x, at, error in zip(arrays, suspects, errors, strict=True))

    share = min(_ROUNDED_ONCE * floors.accumulator(precision), policy.scale)
    for array, at, error in zip(arrays, suspects, errors, strict=True):
        # Where more than the accumulator's rounding is wrong, this would be work in vain.
        if at.size and error.max() <= share * _STEADY * magnitudes(thin(array.values.ravel())).mean():
            array.allowed[at] += share * _of_its_lines(array.values, at, array.values.size)
    for draw in range(_MOST_DRAWS):
        if not too_far():
            return arrays
        moves = rounding.linear_moves(rounding_noise(policy, precision), draw)
        if moves is None:
            return None
        for array, moved, at in zip(arrays, moves, suspects, strict=True):
            if at.size:
                # A small value does not make a small move, so chance has only these few to choose from.
                usual = _of_its_lines(moved.reshape(array.values.shape), at, at.size)
                wider = np.maximum(moved[at], _TYPICAL_MOVE * usual)
                array.allowed[at] = np.maximum(array.allowed[at], wider)
        if too_far(_WITHIN_REACH):
            return None
    return None if too_far() else arrays


def _by_rtol(found: np.ndarray, values: np.ndarray, rtol: float, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The allowances, and the positions of the elements that exceed them."""
    if values.dtype.kind not in "fc":
        return np.zeros(values.size), np.zeros(0, int)
    allowed, beyond = np.empty(values.size), [np.zeros(0, int)]
    for block in blocks(values.size):
        own = np.abs(values[block], out=allowed[block])
        if not math.isfinite(own.max()):
            own[~np.isfinite(own)] = 0
        own *= rtol
        own += least
        beyond.append(np.flatnonzero(np.abs(found[block] - values[block]) > own) + block.start)
    return allowed, np.concatenate(beyond)


def _of_its_lines(array: np.ndarray, at: np.ndarray, among: int) -> np.ndarray:
    """For the elements at these positions, the least mean size of the lines through each. A zero gets nothing.

    If more are tiny than chance explains `among` so many, they are tiny by design, and all get that much less.
    """
    sizes = magnitudes(array).reshape(array.shape)
    places = np.concatenate([at, np.arange(0, array.size, array.size // _ENOUGH | 1)])
    own, nearby = sizes.ravel()[places], np.full(places.size, math.inf if array.size > 1 else 0.0)
    index, lengths = np.unravel_index(places, array.shape or 1), dict(enumerate(array.shape))
    short = tuple(axis for axis, length in lengths.items() if 1 < length < _LINE)
    for axes in filter(None, [short, *((axis,) for axis, length in lengths.items() if length >= _LINE)]):
        means = np.broadcast_to(sizes.mean(axes, keepdims=True), array.shape)
        nearby = np.minimum(nearby, means[index])
    ratios = np.divide(own, nearby, out=np.zeros(own.size), where=nearby > 0)
    crowding = max(_crowding(ratios[: at.size], among), _crowding(ratios[at.size :], places.size - at.size))
    return (nearby * (own > 0))[: at.size] / crowding


def _crowding(ratios: np.ndarray, among: int) -> float:
    """Of so many elements, chance puts a share of t below t times their mean. How many times more there are."""
    ratios = np.sort(ratios[(ratios > 0) & (ratios < 1)])
    counts = np.maximum(np.arange(1, ratios.size + 1) - _LUCKY, _UNLIKELY)
    return float((counts / (among * ratios)).max(initial=1.0))


def _bias(found: np.ndarray, values: np.ndarray, policy: Policy, precision: str) -> Bias | None:
    """Of a share of the elements. Those that are exact may only have been copied, and would hide a bias of the rest."""
    limit, step = bias_limit(policy, POLICIES[precision]), values.size // _ENOUGH | 1
    if values.dtype.kind not in "fc" or limit is None or limit >= policy.rtol:
        return None
    some = values.ravel()[::step]
    weights = common_weights(some, found.ravel()[::step] != some)
    return None if weights is None else Bias(weights, limit, step)
