"""What is expected on extreme values, where a reference can fail too and an absolute floor would hide a fault."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.judge import Expected, ExpectedArray
from optest.judge.expected import OVERFLOW, UNDEFINED
from optest.samples.point import Point

Arrays = Sequence[np.ndarray]

# A subnormal result of at least this many steps must keep this share of its value.
_STEPS, _KEPT = 8, 3 / 4
_BESIDE_ZERO, _FARTHER = 1e-100, 1e10
_NUDGE = 1 - 2.0**-20
# The root of float16's largest number, and two ordinary values.
_EXTREME, _IN_PLACE_OF_EXTREME = 256, (0.7, 2.5)
_IN_PLACE_OF_NAN = (0.7, 0.0, -1e30, 1e30)


def adjusted(expected: Expected, point: Point, evaluate: Callable[[Arrays], Arrays], noise: float) -> Expected:
    """`noise` is the share of its terms that an element is allowed for their rounding."""
    stage, probe = point.stage(0), point.sample.extreme
    shapes = [x.shape for x in stage.wide if x.dtype.kind == "f"]
    arrays = list(expected.arrays)
    for which, array in enumerate(arrays):
        if array.values.dtype.kind in "iu" and (lost := _cast_in_vain(which, array.values, stage.wide, evaluate)).any():
            arrays[which] = replace(array, excused={**array.excused, UNDEFINED: lost})
        if array.values.dtype.kind != "f" or not array.values.size:
            continue
        values, held = array.values.ravel(), dtypes.limits(stage.dtypes[which] or "float64")
        pointwise = (
            probe not in ("nan", "infinities")
            and _broadcast_to(shapes, array.values.shape)
            and not _combines(which, point.sampler.ordinary.arrays, evaluate)
        )
        excused = dict(array.excused)
        if probe != "nan":
            # Its formula may have met inf - inf or have overflowed, where another one finds the limit.
            excused[UNDEFINED] = np.isnan(values) if probe == "infinities" else ~np.isfinite(values)
        else:
            excused[UNDEFINED] = np.isnan(values) & _regardless_of_nan(which, array.values, stage.wide, evaluate)
        if probe.startswith("near_") and not pointwise:
            # In some order of adding them up, its terms overflow.
            excused[OVERFLOW] = (np.abs(values) > held.largest) | (array.allowed > noise * held.largest)
        array = replace(array, excused={reason: mask for reason, mask in excused.items() if mask.any()})
        if probe == "subnormals" and pointwise:
            subnormal = (np.abs(values) < held.smallest_normal) & (np.abs(values) >= _STEPS * held.smallest)
            array = replace(array, allowed=np.where(subnormal, (1 - _KEPT) * np.abs(values), array.allowed))
        if probe == "signed_zeros" and pointwise:
            array = _with_signs(array, which, stage.wide, evaluate)
        arrays[which] = array
    return replace(expected, arrays=arrays)


def _broadcast_to(shapes: Sequence[tuple[int, ...]], shape: tuple[int, ...]) -> bool:
    try:
        return np.broadcast_shapes(*shapes) == shape
    except ValueError:
        return False


def _combines(which: int, ordinary: Arrays, evaluate: Callable[[Arrays], Arrays]) -> bool:
    """Whether an element depends on several of one input, as in a running sum: it then moves with either half."""
    inputs = [dtypes.widen(x) for x in ordinary]

    def result(at: int, moved: np.ndarray) -> np.ndarray:
        return evaluate([*inputs[:at], np.where(moved, inputs[at] * _NUDGE, inputs[at]), *inputs[at + 1 :]])[which]

    try:
        start = evaluate(inputs)[which]
        for at, x in enumerate(inputs):
            if x.dtype.kind == "f" and x.size > 1:
                half = np.indices(x.shape).sum(0) % 2 == 0
                if ((np.abs(result(at, half) - start) > 0) & (np.abs(result(at, ~half) - start) > 0)).any():
                    return True
    except Exception:
        # The reference rejects these inputs, and the shapes alone decide.
        return False
    return False


def _cast_in_vain(which: int, output: np.ndarray, inputs: Arrays, evaluate: Callable[[Arrays], Arrays]) -> np.ndarray:
    """If the reference casts to an integer what none can hold, the elements that the extreme values reach.

    Such a cast has no defined result, and processors differ in what they give.
    """
    reached, warnings = np.zeros(output.size, bool), io.StringIO()
    try:
        with np.errstate(invalid="log", call=warnings):
            evaluate(inputs)
        for value in _IN_PLACE_OF_EXTREME if "in cast" in warnings.getvalue() else ():
            tame = [np.where(np.abs(x) < _EXTREME, x, value) if x.dtype.kind == "f" else x for x in inputs]
            reached |= evaluate(tame)[which].ravel() != output.ravel()
    except Exception:
        return np.zeros(output.size, bool)
    return reached


def _regardless_of_nan(
    which: int, output: np.ndarray, inputs: Arrays, evaluate: Callable[[Arrays], Arrays]
) -> np.ndarray:
    """The elements that no number in the place of a NaN would change. A formula such as 0 * x still gives them NaN."""
    try:
        first, *others = (
            evaluate([np.where(np.isnan(x), value, x) if x.dtype.kind == "f" else x for x in inputs])[which].reshape(
                output.shape
            )
            for value in _IN_PLACE_OF_NAN
        )
    except Exception:
        return np.zeros(output.size, bool)
    return np.all([other == first for other in others], axis=0).ravel()


def _with_signs(
    array: ExpectedArray, which: int, inputs: Arrays, evaluate: Callable[[Arrays], Arrays]
) -> ExpectedArray:
    """A zero's sign counts where the reference gives that of the limit, whichever input's zeros are approached last."""
    with_zeros = [at for at, x in enumerate(inputs) if x.dtype.kind == "f" and (x == 0).any()]
    signed = (array.values == 0) & bool(with_zeros)
    for last in with_zeros:
        beside = list(inputs)
        for at in with_zeros:
            distance = _BESIDE_ZERO * (_FARTHER if at == last else 1)
            beside[at] = np.where(inputs[at] == 0, np.copysign(distance, inputs[at]), inputs[at])
        try:
            limit = evaluate(beside)[which].reshape(array.values.shape)
        except Exception:
            return array
        signed &= (limit != 0) & (np.signbit(limit) == np.signbit(array.values))
    return replace(array, signed=signed.ravel())
