"""Probes of NaN, infinities, signed zeros and values near the limits of a dtype, for the forward alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from optest import dtypes
from optest.dtypes import Limits
from optest.samples import shapes
from optest.samples.sampler import Sample, Sampler
from optest.samples.specs import Float

# A run fills two of the widest vectors of half-precision numbers. The size leaves ordinary values and a tail beside it.
_RUN, _LONG = 64, 131
# A result counts as just below overflow from this share of the largest number to that one.
_NEARLY_TOO_LARGE = 0.55, 0.9
_BISECTIONS = 70


def nan(sampler: Sampler) -> list[Sample]:
    return _planted(sampler, "nan", lambda _: [math.nan])


def infinities(sampler: Sampler) -> list[Sample]:
    return _planted(sampler, "infinities", lambda _: [math.inf, -math.inf])


def signed_zeros(sampler: Sampler) -> list[Sample]:
    return _planted(sampler, "signed_zeros", lambda _: [-0.0, 0.0])


def subnormals(sampler: Sampler) -> list[Sample]:
    return _planted(sampler, "subnormals", lambda held: [held.smallest_normal / 2, -held.smallest_normal / 4])


def near_maximum(sampler: Sampler) -> list[Sample]:
    return _planted(sampler, "near_maximum", lambda held: [0.75 * held.largest, -0.75 * held.largest])


def near_root(sampler: Sampler) -> list[Sample]:
    """Just past where a square overflows."""
    return _planted(sampler, "near_root", lambda held: [side * 1.25 * math.sqrt(held.largest) for side in (1, -1)])


def near_overflow(sampler: Sampler) -> list[Sample]:
    """The value at which the result all but overflows, if there is one."""
    found = []
    for start, places in _starts(sampler):
        for inputs in _choices(sampler):
            for side in (1, -1):
                if value := _last_that_fits(sampler, start, places, inputs, side):
                    found.append(_sample(sampler, "near_overflow", start, places, dict.fromkeys(inputs, value)))
    return [sample for sample in found if sample]


def _planted(sampler: Sampler, probe: str, values: Callable[[Limits], Sequence[float]]) -> list[Sample]:
    """Each value in each input and in all. Where all take part, the first also gets another value than the rest."""
    found = []
    for start, places in _starts(sampler):
        for inputs in _choices(sampler):
            choices = {at: values(dtypes.limits(dtypes.name_of(start.arrays[at]))) for at in inputs}
            count = len(choices[inputs[0]])
            for first, rest in ((a, b) for a in range(count) for b in range(count) if a == b or len(inputs) > 1):
                given = {at: each[first if at == inputs[0] else rest] for at, each in choices.items()}
                found.append(_sample(sampler, probe, start, places, given))
    return [sample for sample in found if sample]


Places = Callable[[int], "slice | list[int]"]


def _starts(sampler: Sampler) -> Iterator[tuple[Sample, Places]]:
    """Two lone places in the ordinary sample, which scalar code gets; then a run, in a sample long enough for it."""
    yield sampler.ordinary, lambda size: [size // 3, size - 1]
    yield shapes.longer(sampler, _LONG) or sampler.ordinary, lambda size: slice(min(_RUN, (size + 1) // 2))


def _choices(sampler: Sampler) -> list[list[int]]:
    real = [at for at, _ in sampler.floats() if dtypes.name_of(sampler.ordinary.arrays[at]) in dtypes.REAL]
    return [*([at] for at in real[:4]), *[real] * (len(real) > 1)]


def _sample(sampler: Sampler, probe: str, start: Sample, places: Places, values: dict[int, float]) -> Sample | None:
    arrays = list(start.arrays)
    for at, value in values.items():
        spec, array = sampler.signature.slots[at].source, arrays[at].copy()
        assert isinstance(spec, Float)
        outside = value < spec.bounds[0] or value > spec.bounds[1] or (spec.nonzero and value == 0)
        where = places(array.size)
        # Copies of one number would be ties.
        array.flat[np.arange(array.size)[where][:1] if spec.distinct else where] = value
        if outside or (math.isinf(value) and not np.isinf(array).any()):
            return None
        arrays[at] = array
    if sampler.dtype != "float64" or not probe.startswith("near_"):
        return sampler.accept(arrays, probe)
    if not sampler.shows_overflow:
        sampler.rejections.append("a reference in a framework could overflow float64 unseen")
        return None
    with np.errstate(over="raise"):
        return sampler.accept(arrays, probe)


def _last_that_fits(sampler: Sampler, start: Sample, places: Places, inputs: list[int], side: int) -> float | None:
    """By bisection on the exponent, between an ordinary value and the largest that is allowed."""
    held = dtypes.limits(sampler.dtype).largest if sampler.dtype in dtypes.REAL else math.inf
    name = dtypes.name_of(start.arrays[inputs[0]])

    def share(value: float) -> float:
        """Of the largest number, that the largest result takes."""
        sample = _sample(sampler, "near_overflow", start, places, dict.fromkeys(inputs, side * value))
        sizes = [np.abs(x).max(initial=0.0) for x in sample.outputs if x.dtype.kind == "f"] if sample else [math.inf]
        return float(np.max(sizes, initial=0.0)) / held

    rejections = len(sampler.rejections)
    low, high, found = 2.0, dtypes.limits(name).largest, None
    if share(low) < _NEARLY_TOO_LARGE[0] and not share(high) <= 1:
        for _ in range(_BISECTIONS):
            middle = float(dtypes.round_to(np.array(math.sqrt(low) * math.sqrt(high)), name))
            if not low < middle < high:
                break
            if not (taken := share(middle)) <= _NEARLY_TOO_LARGE[1]:
                high = middle
            elif taken < _NEARLY_TOO_LARGE[0]:
                low = middle
            else:
                found = side * middle
                break
    del sampler.rejections[rejections:]
    return found
