"""A sample with its cotangents: the arguments of every order, and what each order should return."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from optest import dtypes
from optest.checks.subject import Subject
from optest.oracle.terrain import Packing, Terrain
from optest.samples import layouts
from optest.samples.sampler import Sample, Sampler
from optest.samples.specs import each_part

_UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Stage:
    """The function of one order, as backends/base.py lays it out."""

    order: int
    arguments: list[np.ndarray]
    argument_names: list[str]
    # The arguments that the next order differentiates, and the results that get cotangents there.
    wrt: tuple[int, ...]
    differentiable: tuple[int, ...]
    names: list[str]
    shapes: list[tuple[int, ...]]
    # None where any dtype of the right kind will do.
    dtypes: list[str | None]

    @cached_property
    def wide(self) -> list[np.ndarray]:
        return [_frozen(dtypes.widen(argument)) for argument in self.arguments]


class Point:
    """`cotangents` gives those of the first orders; the others are drawn."""

    def __init__(
        self, subject: Subject, sampler: Sampler, sample: Sample, cotangents: Sequence[Sequence[np.ndarray]] = ()
    ) -> None:
        self.subject, self.sampler, self.sample, self.cotangents = subject, sampler, sample, cotangents
        self.outputs = [dtypes.widen(output) for output in sample.outputs]
        self.memory: dict[Any, Any] = {}
        self._stages = [self._forward()]

    @classmethod
    def of(cls, subject: Subject, sampler: Sampler, sample: Sample) -> Point:
        sample = sample.twin or sample
        if "point" not in sample.memory:
            given = [subject.cotangents] if subject.cotangents and sample is sampler.base else []
            sample.memory["point"] = cls(subject, sampler, sample, given)
        return sample.memory["point"]

    def _forward(self) -> Stage:
        subject, arrays, outputs = self.subject, self.sample.arrays, self.outputs
        slots = subject.signature.slots
        wanted = range(len(outputs)) if subject.grad_outputs is None else subject.grad_outputs
        return Stage(
            0,
            [_frozen(array) for array in arrays],
            [slot.name for slot in slots],
            tuple(
                position
                for position, slot in enumerate(slots)
                if dtypes.is_floating(arrays[position]) and not {slot.input, slot.name} & subject.no_grad
            ),
            tuple(position for position in wanted if dtypes.is_floating(outputs[position])),
            list(subject.output_names)
            or (["out"] if len(outputs) == 1 else [f"out[{position}]" for position in range(len(outputs))]),
            [output.shape for output in outputs],
            [self._output_dtype(position) for position in range(len(outputs))],
        )

    def _output_dtype(self, position: int) -> str | None:
        declared, tested, kind = self.subject.out_dtypes, self.sampler.dtype, self.outputs[position].dtype.kind
        if declared and (given := declared[min(position, len(declared) - 1)]):
            return given
        if kind not in "fc" or tested not in dtypes.FLOATING:
            return None
        return dtypes.complex_of(tested) if kind == "c" else dtypes.real_part(tested)

    def stage(self, order: int) -> Stage:
        while len(self._stages) <= order:
            lower = self._stages[-1]
            cotangents = self._cotangents(lower)
            suffix = "_grad_grad" if lower.order else "_grad"
            names = [
                f"{lower.names[position]}{suffix}{lower.order if lower.order > 1 else ''}"
                for position in lower.differentiable
            ]
            first = len(lower.arguments)
            self._stages.append(
                Stage(
                    lower.order + 1,
                    [*lower.arguments, *map(_frozen, cotangents)],
                    lower.argument_names + names,
                    (*lower.wrt, *range(first, first + len(cotangents))),
                    tuple(range(len(lower.wrt))),
                    [lower.argument_names[position] for position in lower.wrt],
                    [lower.arguments[position].shape for position in lower.wrt],
                    [dtypes.name_of(lower.arguments[position]) for position in lower.wrt],
                )
            )
        return self._stages[order]

    def _cotangents(self, lower: Stage) -> Sequence[np.ndarray]:
        """Random, of both signs and never near zero, so that no element of a result goes unweighted."""
        if lower.order < len(self.cotangents):
            return self.cotangents[lower.order]
        sample = self.sample
        is_base = sample is self.sampler.base
        salt = 0 if is_base else [array.flat[:4].tobytes() for array in sample.arrays]
        rng = self.sampler.rng("cotangents", lower.order, salt)
        drawn = []
        for position in lower.differentiable:
            shape, dtype = lower.shapes[position], lower.dtypes[position] or "float64"
            values = each_part(partial(_signed, rng, shape, is_base), dtype)
            if sample.cotangents == "zeros":
                values = np.where(rng.permutation(values.size).reshape(shape) % 2, values, 0)
            elif sample.cotangents == "broadcast":
                values = layouts.repeat_first(values)
            if not lower.order and not (defined := np.isfinite(self.outputs[position])).all():
                values = np.where(defined, values, 0)
            drawn.append(dtypes.round_to(values, dtype))
        return drawn

    @cached_property
    def precision(self) -> str:
        """The coarsest floating dtype involved, which sets the tolerance."""
        forward = self.stage(0)
        involved = [self.sampler.dtype, *map(dtypes.name_of, forward.arguments), *forward.dtypes]
        floating = [dtypes.real_part(name) for name in involved if name in dtypes.FLOATING]
        return max(floating, key=lambda name: dtypes.limits(name).eps, default="float64")

    def bounds(self, order: int) -> list[tuple[float, float]]:
        declared = [slot.bounds for slot in self.subject.signature.slots]
        return declared + [_UNBOUNDED] * (len(self.stage(order).arguments) - len(declared))

    def coordinates(self, order: int) -> Packing:
        """The flat layout of the results of an order above 0."""
        if ("coordinates", order) not in self.memory:
            lower = self.stage(order - 1)
            self.memory["coordinates", order] = Packing([lower.arguments[position] for position in lower.wrt])
        return self.memory["coordinates", order]

    def terrain(
        self,
        order: int,
        function: Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]],
        results: Sequence[np.ndarray],
        copy: bool = False,
    ) -> Terrain:
        """The terrain whose gradient is the given order, from a function of the order below and its results here."""
        lower, coordinates = self.stage(order - 1), self.coordinates(order)
        cotangents = self.stage(order).wide[len(lower.arguments) :]
        outputs = Packing(cotangents)
        fixed = [position for position in range(len(lower.arguments)) if position not in lower.wrt] if copy else []

        def flat_function(x: np.ndarray) -> np.ndarray:
            arguments = list(lower.wide)
            for position in fixed:
                arguments[position] = arguments[position].copy()
            for position, moved in zip(lower.wrt, coordinates.unpack(x), strict=True):
                arguments[position] = moved
            values = function(arguments)
            return outputs.pack([values[position] for position in lower.differentiable])

        declared = [self.bounds(order - 1)[position] for position in lower.wrt]
        bounds = None
        if any(bound != _UNBOUNDED for bound in declared):
            lengths = [span.stop - span.start for span in coordinates.spans]
            low, high = (np.repeat(side, lengths) for side in zip(*declared, strict=True))
            bounds = low, high
        value = outputs.pack([results[position] for position in lower.differentiable])
        blur: np.ndarray | float = 0.0
        if self.subject.noise and value.size:
            size = np.nan_to_num(np.abs(value), posinf=0.0)
            blur = self.subject.noise * (size + size.mean())
        return Terrain(
            flat_function,
            coordinates.pack([lower.wide[position] for position in lower.wrt]),
            value,
            outputs.pack(cotangents),
            coordinates.spans,
            bounds,
            blur,
        )


def _signed(rng: np.random.Generator, shape: tuple[int, ...], first_negative: bool) -> np.ndarray:
    values = rng.uniform(-1.0, 1.0, math.prod(shape))
    values += np.copysign(0.25, values)
    # A few random signs could all be positive, and pass a backward that takes the cotangent's magnitude.
    if values.size and (first_negative or values.size > 1):
        values[-1], values[0] = abs(values[-1]), -abs(values[0])
    return values.reshape(shape)


def _frozen(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array, order="C")
    array.flags.writeable = False
    return array
