"""The vmap route: a sample is run in a batch beside others, and must get the result that it gets alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from optest import dtypes
from optest.backends import Outcome, Program
from optest.backends.batching import GRADIENT_OF_VMAP
from optest.errors import CaseError
from optest.samples.case import Case
from optest.samples.sampler import Sample, Sampler

Arrays = Sequence[np.ndarray]

FIRST_AXIS, LAST_AXIS, ONE, EMPTY, COTANGENTS = "axis 0", "last axis", "size 1", "size 0", "only the cotangents"
MIXED = "mixed axes"
MEMBERS = 3
_MOST_ALONE = 4


def variants(case: Case, order: int) -> tuple[str, ...]:
    names = [slot.name for slot in case.signature.slots]
    # What an op writes to must be batched with whatever it is computed from.
    alone = [f"only {name}" for name in names[:_MOST_ALONE]] * (len(names) > 1 and not case.mutates)
    return (
        FIRST_AXIS,
        LAST_AXIS,
        *[MIXED] * (len(names) > 1),
        *alone,
        *[COTANGENTS, GRADIENT_OF_VMAP] * order,
        ONE,
        EMPTY,
    )


def axes(case: Case, variant: str, count: int) -> tuple[int | None, ...]:
    """For each of so many arguments, the axis that holds the batch."""
    names = [f"only {slot.name}" for slot in case.signature.slots]
    if variant.startswith("only "):
        return *(0 if name == variant else None for name in names), *[0] * (count - len(names))
    if variant == MIXED:
        return tuple(-(at % 2) for at in range(count))
    return (-1 if variant == LAST_AXIS else 0,) * count


class Batched(Program):
    """Takes one sample's arguments and gives its results, but runs the program that `build` gives for the batch."""

    def __init__(
        self, build: Callable[[Arrays], Program], case: Case, sampler: Sampler, sample: Sample, variant: str
    ) -> None:
        self._build, self._case, self._sampler, self._sample, self._variant = build, case, sampler, sample, variant
        self._size = {ONE: 1, EMPTY: 0}.get(variant, MEMBERS)
        self.member = min(sample.member, self._size - 1)

    def batch(self, arrays: Arrays) -> list[np.ndarray]:
        others = [self._other(arrays, number) for number in range(self._size - 1)]
        members = [*others[: self.member], arrays, *others[self.member :]]
        return [
            array if axis is None else np.stack([each[at] for each in members], axis).take(range(self._size), axis)
            for at, (array, axis) in enumerate(zip(arrays, axes(self._case, self._variant, len(arrays)), strict=True))
        ]

    def _other(self, arrays: Arrays, number: int) -> list[np.ndarray]:
        sampler, shapes = self._sampler, self._sample.shapes
        try:
            inputs = sampler.signature.draw(sampler.rng("batch", number), sampler.dtype, shapes)
        except CaseError:
            inputs = list(self._sample.arrays)
        scaled = (np.roll(dtypes.widen(x), number + 1) * (-0.5, 0.75)[number] for x in arrays[len(inputs) :])
        return [*inputs, *(np.asarray(x, like.dtype) for x, like in zip(scaled, arrays[len(inputs) :], strict=True))]

    def run(self, arrays: Arrays, audit: bool = False) -> Outcome:
        """An empty batch gives zeros of the shapes and dtypes that a member would have."""
        batch = self.batch(arrays)
        program = self._build(batch)
        self.proof = f"{program.proof} Its batch had {self._size} members."
        outcome = program.run(batch, audit)
        results = [self._own(result) for result in outcome.results]
        pairs = zip(arrays, batch, outcome.arguments or (), strict=False)
        # What differs from the sample's own argument stands for one that was overwritten.
        after = [own if x.tobytes() == y.tobytes() else y[None] for own, x, y in pairs]
        return Outcome(results, after if audit else None)

    def _own(self, result: np.ndarray) -> np.ndarray:
        if result.shape[:1] != (self._size,):
            raise ValueError(f"a batch of {self._size} gave a result of shape {result.shape}")
        return np.asarray(result[self.member]) if self._size else np.zeros(result.shape[1:], result.dtype)
