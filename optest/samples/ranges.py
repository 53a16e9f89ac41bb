"""Probes of values outside an example's range. That it came from `torch.rand` is no promise about its sign or size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from optest import dtypes
from optest.samples import values
from optest.samples.sampler import Sample, Sampler
from optest.samples.specs import Example


def other_signs(sampler: Sampler) -> list[Sample]:
    return _with_specs(sampler, _unbounded(sampler, lambda spec: spec.low == 0), values.both_signs)


def range_ends(sampler: Sampler) -> list[Sample]:
    """Zeros, which a positive example lacks. Without a reference, only one that lies between 0 and 1 gets them."""
    specs = {
        position: replace(spec, nonzero=False)
        for position, spec in _examples(sampler).items()
        if spec.nonzero and spec.low == 0 and (sampler.has_reference or spec.high == 1)
    }
    return _with_specs(sampler, specs, lambda each: [*values.zeros(each), *values.zero_row(each)])


def past_range(sampler: Sampler) -> list[Sample]:
    """Large values, for an example that lies within 1 of zero."""
    specs = _unbounded(sampler, lambda spec: spec.high == 1)
    found = _with_specs(sampler, specs, lambda each: values.large(each)[:1])
    positive = {position: replace(spec, low=0.0) for position, spec in specs.items()}
    return found or _with_specs(sampler, positive, values.large)


def _examples(sampler: Sampler) -> dict[int, Example]:
    """Those whose range may be chance. A single number, a negative tensor and rows of probabilities are meant."""

    def is_meant(spec: Example) -> bool:
        wide = dtypes.widen(spec.values)
        adds_up = (
            wide.ndim and spec.low == 0 and any(np.allclose(wide.sum(axis), 1, 0, 0.02) for axis in (-1, 1 % wide.ndim))
        )
        return wide.size == 1 or spec.high == 0 or bool(adds_up)

    return {
        position: spec
        for position, spec in sampler.floats()
        if isinstance(spec, Example)
        and sampler.signature.slots[position].name not in sampler.parameters
        and not is_meant(spec)
    }


def _unbounded(sampler: Sampler, where: Callable[[Example], bool]) -> dict[int, Example]:
    """Only an independent reference can tell whether the op is defined there."""
    examples = _examples(sampler) if sampler.has_reference else {}
    return {at: replace(spec, low=None, high=None, nonzero=False) for at, spec in examples.items() if where(spec)}


def _with_specs(sampler: Sampler, specs: dict[int, Example], probe: Callable[[Sampler], list[Sample]]) -> list[Sample]:
    """The samples of a probe of values in which only these inputs change."""
    samples = probe(sampler.choosing(specs)) if specs else []
    return [replace(sample, specs=specs, is_beyond=True) for sample in samples]
