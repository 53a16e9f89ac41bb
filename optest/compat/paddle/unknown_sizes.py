"""Which sizes of a test may be left unknown: those that the op lets change."""

from __future__ import annotations

from collections.abc import Collection

from optest.results.options import Options
from optest.samples.case import Case
from optest.samples.sampler import Sampler
from optest.samples.sizes import Pattern
from optest.truth.sources import Sources


def find(case: Case, operands: Collection[str], options: Options) -> Pattern | None:
    """Equal sizes change together. An input that is no operand holds an attribute, such as a shape, and is kept."""
    declared = case.signature.shapes
    free = [slot.name in operands for slot in case.signature.slots]
    sampler = Sampler(case.signature, Sources(case, options).evaluate, case.dtypes[0], (case.name,))

    def with_sizes(new: dict[int, int] | dict[int, None]) -> tuple:
        return tuple(
            tuple(new.get(size, size) if is_free else size for size in shape)
            for shape, is_free in zip(declared, free, strict=True)
        )

    unknown: dict[int, None] = {}
    for size in sorted({size for shape, is_free in zip(declared, free, strict=True) for size in shape if is_free}):
        with options.observer.aid(f"the float64 forward with another size than {size}") as allowed:
            others = (size + 1, 2 * size) if allowed and size > 1 else ()
            if any(sampler.resized(with_sizes({size: other}), "trial") for other in others):
                unknown[size] = None
    return with_sizes(unknown) if unknown else None
