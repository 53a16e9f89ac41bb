"""Sets of inputs that the reference accepts, with what it returns for them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from optest import dtypes
from optest.arrays import Array, Arrays, flat, in_blocks, is_finite, largest, namespace, zeroed
from optest.backends.conditions import Conditions
from optest.backends.framework import first_line
from optest.backends.resident import Resident, can_stay, placed, widened
from optest.backends.slices import Slices
from optest.errors import CaseError, tried
from optest.samples import slicing
from optest.samples.fewer_rows import fewer_rows
from optest.samples.pointers import past_the_end
from optest.samples.signature import Shapes, Signature, element_count, generator
from optest.samples.sizes import Pattern, Sizes
from optest.samples.specs import Example, Float

Found = TypeVar("Found")
Reference = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]

# Probes of larger cases run on smaller inputs: a special value shows its fault at any size.
_LARGE = 2**15
# With more elements than this, a sample stays on the reference's device.
_RESIDENT = 2**17
# The lowest and the highest order at which a sample is run.
FORWARD, FIRST_ORDER, GRADIENTS = (0, 0), (1, 1), (1, math.inf)


@dataclass(frozen=True, eq=False)
class Sample:
    """Inputs in the dtype under test, and the reference's outputs for them. Large ones are `Resident`."""

    arrays: Sequence[np.ndarray]
    outputs: Sequence[np.ndarray]
    # Whether the inputs are the declared ones, and not a probe's.
    is_declared: bool = False
    # "random", "zeros" (half of them), "broadcast", "ones", "negative", "few" (faint but for a few rows), or
    # "everywhere" (on infinite outputs too).
    cotangents: str = "random"
    # The strides that the code under test gets: "", or the name of a probe of layouts.
    layout: str = ""
    # On "all" arguments, the "cotangents", or the input at one position.
    layout_of: str | int = "all"
    orders: tuple[float, float] = (0, math.inf)
    # The inputs that get no gradient, the outputs that get no cotangent, and those that get zeros.
    frozen: frozenset[int] = frozenset()
    unused: frozenset[int] = frozenset()
    unweighted: frozenset[int] = frozenset()
    # Two inputs that are one tensor.
    shared: tuple[int, int] | None = None
    # Empty, or one of a backend's paths.
    path: str = ""
    # The group of sizes that a probe of shapes is about.
    varied: str = ""
    # Empty, or the probe of extreme values that made it.
    extreme: str = ""
    # On the vmap route, its place in the batch.
    member: int = 1
    # It goes beyond what the case shows, so the forward may refuse it by raising.
    is_beyond: bool = False
    # By position, the specs that its values were chosen within, where those are not the declared ones.
    specs: Mapping[int, Float] = field(default_factory=dict)
    conditions: Conditions = field(default_factory=Conditions)
    # Its tensors have held other values in an earlier call.
    is_updated: bool = False
    # The op is first called so often on the ordinary inputs.
    calls_before: int = 0
    # A sample that differs only in layout, path or conditions, and so has the same truth.
    twin: Sample | None = None

    @property
    def first_slice(self) -> Arrays:
        """It shows as much of a reference as all rows would. Without slices, it is the whole."""
        return self.slices.first(self.arrays) if self.slices else self.arrays

    @property
    def shapes(self) -> Shapes:
        return tuple(tuple(array.shape) for array in placed(self.arrays))

    @property
    def slices(self) -> Slices | None:
        return self.arrays.slices if isinstance(self.arrays, Resident) else None

    @property
    def is_base(self) -> bool:
        """Whether it is the call just as it was declared, by which a check stands or falls."""
        is_varied = self.twin or self.layout or self.path or self.frozen or self.unused or self.unweighted
        return self.is_declared and self.cotangents == "random" and not is_varied


@dataclass(eq=False)
class Sampler:
    """Makes the samples of one case in one dtype."""

    signature: Signature
    reference: Reference
    dtype: str
    seed: tuple[object, ...]
    # The plain values among the op's arguments.
    attrs: Sequence[Any] = ()
    patterns: Sequence[Pattern] = ()
    # False where the case has turned a probe of larger sizes off, and so may hold only at its declared ones.
    resizable: bool = True
    # The leading axes of given tensors are rows, whose number may change.
    has_rows: bool = True
    # Below this, the case has turned the probes of sizes off.
    least_size: int = 0
    # The inputs whose sizes stay, those that get no gradient, and the positions of those that the op may write to.
    kept_sizes: Collection[str] = ()
    no_grad: Collection[str] = ()
    written_to: Collection[int] = ()
    # The positions of those that the reference writes to, which are its last outputs.
    written: Sequence[int] = ()
    # Whether each new shape costs the reference a slow compilation.
    compiles: bool = False
    # Whether the reference is other code than the op.
    has_reference: bool = True
    # Whether large example tensors may lose rows for the probes all the same, and those that never do.
    cuts_rows: bool = False
    parameters: Collection[str] = ()
    # Whether an overflow inside the reference can be seen, as it can in numpy.
    shows_overflow: bool = False
    # Whether an index out of bounds may spoil the device or, with only the op to refuse it, the process.
    fragile: bool = False
    # Brings an array to the reference's device, or gives None. And the reference's program, if it may get slices.
    put: Callable[[np.ndarray], Array | None] = lambda array: None
    build: slicing.Build | None = None
    # Why samples were turned down, since the list was last emptied.
    rejections: list[str] = field(default_factory=list)
    # By group of sizes, the shapes of the outputs when it is doubled.
    grown: dict[str, list[tuple[int, ...]] | None] = field(default_factory=dict)
    # If there are any, probes choose values for these inputs alone, within these specs.
    chosen: Mapping[int, Float] = field(default_factory=dict)
    _kept: dict[str, Any] = field(default_factory=dict)

    def once(self, name: str, make: Callable[[], Found]) -> Found:
        """For what several probes need to know."""
        if name not in self._kept:
            self._kept[name] = make()
        return self._kept[name]

    def quietly(self, search: Callable[[], Found]) -> Found:
        """For a search, whose rejected tries are no samples that a probe lacks."""
        count = len(self.rejections)
        found = search()
        del self.rejections[count:]
        return found

    def choosing(self, specs: Mapping[int, Float]) -> Sampler:
        other = copy(self)
        other.chosen = specs
        return other

    def rng(self, *purpose: object) -> np.random.Generator:
        return generator(*self.seed, *purpose)

    @cached_property
    def base(self) -> Sample:
        arrays = self.signature.draw(self.rng("base"), self.dtype, self.signature.shapes, declared=True)
        return Sample(*self._placed(arrays, self._propose_slices), is_declared=True)

    def _propose_slices(self, inputs: Resident) -> Slices | None:
        def is_safe(slices: Slices) -> bool:
            is_named = any(isinstance(x, Integral) and x in (*slices.sizes, slices.total) for x in self.attrs)
            return not (self.fragile and (is_named or slicing.may_stray(inputs, slices)))

        return self.build and slicing.propose(inputs, self.build, is_safe)

    def _placed(self, arrays: Arrays, propose: Callable[[Resident], Slices | None]) -> tuple[Arrays, Arrays]:
        """The inputs and the outputs, on the device if they are large."""
        if not isinstance(arrays, Resident):
            is_large = sum(array.size for array in arrays) > _RESIDENT and can_stay(arrays)
            moved = [*map(self.put, arrays)] if is_large else [None]
            if any(array is None for array in moved):
                return arrays, self.evaluate(arrays)
            arrays = Resident(moved, fetched=dict(enumerate(arrays)))
        wide = Resident(arrays.arrays, is_wide=True)
        slices = propose(wide) if self.build else None
        if self.build and slices and (outputs := tried(partial(slicing.confirmed_outputs, wide, self.build, slices))):
            return replace(arrays, slices=slices), Resident(outputs)
        found = self.reference(wide)
        return (arrays, found) if can_stay(found) else ([*arrays], [*found])

    @cached_property
    def differentiated(self) -> tuple[int, ...]:
        """The positions of the inputs that get a gradient."""
        pairs = enumerate(zip(self.signature.slots, self.base.arrays, strict=True))
        return tuple(
            at for at, (slot, x) in pairs if dtypes.is_floating(x) and not {slot.input, slot.name} & set(self.no_grad)
        )

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(self.signature, self.patterns, self.kept_sizes, self.least_size)

    @cached_property
    def ordinary(self) -> Sample:
        """What probes start from: the base sample, or a smaller one like it."""
        if not self.resizable or element_count(self.signature.shapes) <= _LARGE:
            return self.base
        shapes = self.signature.shapes
        smaller = {self.sizes.reduced(shapes, _LARGE // 2)} - {shapes}
        cuts = self.cuts_rows and not self.sizes.groups
        tried = fewer_rows(self.signature, self.attrs, self.parameters, _LARGE // 2) if cuts else smaller
        return next(filter(None, (self.resized(each, "ordinary") for each in tried)), self.base)

    @property
    def has_fewer_rows(self) -> bool:
        """Whether probes start from sizes that the op has not been declared to support."""
        return self.cuts_rows and not self.sizes.groups and not self.ordinary.is_declared

    def keep_rows(self) -> None:
        self.cuts_rows = False
        self._kept.clear()
        for name in ("ordinary", "other"):
            vars(self).pop(name, None)

    @cached_property
    def other(self) -> Sample | None:
        """Other values of the ordinary sample's shapes."""
        sample = self.resized(self.ordinary.shapes, "other")
        alike = sample and [x.shape for x in sample.outputs] == [x.shape for x in self.ordinary.outputs]
        return sample if alike else None

    @cached_property
    def landmarks(self) -> list[float]:
        """The numbers among the attributes, where an op is likely to change its formula."""
        return [float(value) for value in self.attrs if isinstance(value, Real) and 1e-3 <= abs(float(value)) <= 1e3]

    def evaluate(self, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return self.reference(widened(arrays))

    def accept(self, arrays: Sequence[np.ndarray], extreme: str = "") -> Sample | None:
        """A sample, unless the reference rejects the inputs or the result of ordinary ones does not fit the dtype."""
        if self.fragile and (name := past_the_end(self.signature, self.attrs, arrays)):
            return self._reject(f"{name} may reach past the end of a smaller input")

        def rejected(error: Exception) -> None:
            self._reject(f"the reference raised {type(error).__name__}: {first_line(error)}")

        def slices(inputs: Resident) -> Slices | None:
            """Special values can hide how rows depend on each other, so only the declared inputs propose any."""
            return self.base.slices and slicing.resized(self.base.slices, inputs)

        found = tried(lambda: (arrays, self.evaluate(arrays)) if extreme else self._placed(arrays, slices), rejected)
        if found is None:
            return None
        if not (sample := Sample(*found)).outputs:
            return self._reject("the reference returned no output")
        if extreme:
            return replace(sample, orders=FORWARD, extreme=extreme)
        # The outputs for float8 inputs are wider as a rule.
        held = "float32" if self.dtype in dtypes.FLOAT8 else self.dtype
        most = dtypes.limits(held).largest / 2 if held in dtypes.FLOATING else math.inf
        for output in filter(dtypes.is_floating, placed(sample.outputs)):
            if (size := max(self._largest(block, most) for (block,) in in_blocks(flat(output)))) >= most:
                return self._reject(
                    f"the true result {f'does not fit {self.dtype}' if size < math.inf else 'is not finite'}"
                )
        return sample

    def _largest(self, output: Array, most: float) -> float:
        """Without the infinities or NaN that the declared inputs give too, as a mask of minus infinity does."""
        xp = namespace(output)
        if (size := largest(sizes := xp.abs(output))) < most:
            return size
        for test in self.ordinarily_not_finite:
            sizes = zeroed(sizes, getattr(xp, test)(output))
        return math.inf if math.isnan(size := largest(sizes)) else size

    def _reject(self, reason: str) -> Sample | None:
        self.rejections.append(reason)
        return None

    @cached_property
    def ordinarily_not_finite(self) -> list[str]:
        """Which of `isinf` and `isnan` hold for an output of the declared inputs."""
        odd = [x for x in placed(self.base.outputs) if dtypes.is_floating(x) and not is_finite(x)]
        return [test for test in ("isinf", "isnan") if any(getattr(namespace(x), test)(x).any() for x in odd)]

    def resized(self, shapes: Shapes, purpose: str, keeping: bool = False) -> Sample | None:
        """With `keeping`, the inputs whose shapes stay have the ordinary sample's values."""
        try:
            arrays = self.signature.draw(self.rng(purpose, shapes), self.dtype, shapes)
        except CaseError as error:
            return self._reject(str(error))
        if keeping:
            arrays = [
                old if old.shape == new.shape else new for old, new in zip(self.ordinary.arrays, arrays, strict=True)
            ]
        return self.accept(arrays)

    def floats(self, where: Callable[[Float], bool] = lambda spec: True) -> list[tuple[int, Float]]:
        """The non-empty inputs whose values a probe may choose."""
        specs: Mapping[int, Any] = self.chosen or {
            position: slot.source for position, slot in enumerate(self.signature.slots)
        }
        return [
            (at, x) for at, x in specs.items() if isinstance(x, Float) and self.ordinary.arrays[at].size and where(x)
        ]

    def replacing(self, changes: Mapping[int, np.ndarray]) -> list[Sample]:
        """The ordinary sample with all these inputs replaced or, if that is rejected, with each alone."""
        return [*self.each_replacing(changes, self.ordinary)]

    def each_replacing(self, changes: Mapping[int, Array], start: Sample) -> Iterator[Sample]:
        """The changes are on the host, or where that sample lives."""
        is_here = all(isinstance(array, np.ndarray | np.generic) for array in changes.values())

        def attempt(positions: Collection[int]) -> Sample | None:
            given = start.arrays if is_here else placed(start.arrays)
            arrays = [changes[at] if at in positions else array for at, array in enumerate(given)]
            sample = self.accept(arrays if is_here else Resident(arrays))
            sources = [self.signature.slots[at].source for at in positions]
            is_beyond = any(isinstance(source, Example) and source.is_masked for source in sources)
            return replace(sample, is_beyond=True) if sample and is_beyond else sample

        if changes and (together := attempt(changes)):
            yield together
        elif len(changes) > 1:
            yield from filter(None, (attempt([position]) for position in changes))
