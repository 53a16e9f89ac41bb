"""The samples, truths and programs of one case, kept from check to check so that their work is done once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from optest import backends
from optest.arrays import Arrays
from optest.backends import Backend, Program, Request, Unknown
from optest.backends.resident import forms, widened
from optest.engine import batching, outputs, room
from optest.engine.parts import parts
from optest.errors import CaseError, RouteNotTaken, ToolMissing, Unsupported
from optest.results import config
from optest.results.options import Options, is_accelerator
from optest.results.records import Check
from optest.samples import probes
from optest.samples.case import Case
from optest.samples.point import Outputs, Point, TangentPoint, Transform
from optest.samples.sampler import Sample, Sampler
from optest.samples.shapes import Resizing, resizing
from optest.samples.signature import Shapes, element_count
from optest.samples.specs import Exact, Example
from optest.truth.expect import Truth
from optest.truth.limits import HUGE
from optest.truth.sources import Sources, route_request

Kept = TypeVar("Kept")

# Above this many elements, only the declared inputs of one dtype are kept.
_WORTH_KEEPING = 2**17
# A spec of more elements is more likely a slip than meant.
_MOST_DRAWN = 2**28


class Mode(NamedTuple):
    """How an op is run: on which backend and route, and with which sizes unknown."""

    backend: str
    route: str = "kernel"
    variant: str = ""
    shapes: tuple[tuple[int | Unknown, ...], ...] | None = None

    def fits(self, shapes: Shapes) -> bool:
        """Whether its program accepts inputs of these shapes."""
        groups: dict[str, int] = {}
        return self.shapes is None or all(
            found == (size if isinstance(size, int) else groups.setdefault(size.group, found))
            for wanted, shape in zip(self.shapes, shapes, strict=True)
            for size, found in zip(wanted, shape, strict=True)
        )


class Cache:
    def __init__(self, case: Case, options: Options) -> None:
        self.case, self.options = case, options
        self._parts: dict[tuple[Case, str], list[Part]] = {}
        self._shared: dict[Case, Part] = {}

    def parts(self, check: Check) -> list[Part]:
        """Backends that see the same case share its samples and its truth."""
        members = self.case.members.cases(check, self.options) if self.case.members else [self.case]
        return [part for member in members for part in self._parts_of(member, check.backend)]

    def _parts_of(self, member: Case, backend: str) -> list[Part]:
        if (key := (member, backend)) not in self._parts:
            cases = parts(member, backend, self.options)
            self._parts[key] = [self._shared.setdefault(case, Part(case, self.options)) for case in cases]
        return self._parts[key]

    def clear(self) -> None:
        for part in self._shared.values():
            part.clear()


class Part:
    """What is kept for a case that has a reference. It is all in one cache, whose keys start with what they hold."""

    def __init__(self, case: Case, options: Options) -> None:
        assert case.reference is not None
        self.case, self.options, self.reference = case, options, case.reference
        self.config = config.load(case.origin.file.parent) if case.origin.file else None
        self._kept: dict[tuple[Any, ...], Any] = {}
        self.has_failed = False

    def _once(self, key: tuple[Any, ...], make: Callable[[], Kept]) -> Kept:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def _forget(self, *kinds: type) -> None:
        for key in [key for key in self._kept if key[0] in kinds]:
            # A truth refers to itself, and the cycle collector does not weigh the arrays that it holds.
            if isinstance(kept := self._kept.pop(key), Truth):
                kept.clear()

    def clear(self) -> None:
        """Free the arrays now. Programs stay."""
        self._forget(Truth, probes.Probe, Resizing, Sampler)

    def backend(self, name: str) -> Backend:
        return backends.for_run(name, self.options.device)

    def sources(self, dtype: str) -> Sources:
        programs: dict[Any, Program] = self._once((Sources,), dict)
        return self._once((Sources, dtype), lambda: Sources(self.case, self.options, dtype, programs))

    def draws(self, dtype: str) -> bool:
        """Whether the reference draws random numbers."""
        ordinary = self.sampler(dtype).ordinary
        return self.sources(dtype).forward(widened(ordinary.arrays), ordinary).draws

    def make_room_for(self, dtype: str) -> None:
        """Of a large case, only the arrays of one dtype are kept."""
        if (Sampler, dtype) not in self._kept and element_count(self.case.signature.shapes) > _WORTH_KEEPING:
            self.clear()

    def sampler(self, dtype: str) -> Sampler:
        return self._once((Sampler, dtype), partial(self._new_sampler, dtype))

    def _new_sampler(self, dtype: str) -> Sampler:
        case = self.case
        self._require_room()
        sampler = Sampler(
            case.signature,
            self.sources(dtype).evaluate,
            dtype,
            # A call of `check` is named after its test, and must draw the same wherever it is made.
            (self.options.seed, case.op if case.examples else case.name),
            case.template.numbers(),
            case.patterns,
            resizable=not any(name in case.skipped_probes for name in ("past_block", "whole_blocks", "ragged_rows")),
            least_size=2
            if {"size_0", "size_1"} <= case.skipped_probes.keys()
            or (case.examples and "one_row" in case.skipped_probes)
            else 0,
            kept_sizes={*case.parameters, *case.kept_sizes},
            no_grad=case.no_grad,
            has_rows=not case.member_of,
            cuts_rows=bool(case.kept_sizes) and not case.member_of,
            parameters=case.parameters,
            written_to=[at for at in range(len(case.signature.slots) + 1) if case.may_write(at)],
            written=case.written,
            compiles=self.backend(self.reference.backend).compiles,
            has_reference=not self.reference.own,
            fragile=self.reference.own or is_accelerator(self.options.device),
            shows_overflow=self.reference.backend == "numpy",
            put=(lambda _: None) if self.reference.narrowed else self.sources(dtype).backend.put,
            build=None if self.reference.own or self.sources(dtype).backend.compiles else self.sources(dtype).forward,
        )
        outputs.require_sound(case, sampler)
        return sampler

    def keep_rows(self, dtype: str) -> None:
        """From now on, probes have the declared sizes."""
        self.sampler(dtype).keep_rows()
        self._forget(probes.Probe)

    def _require_room(self) -> None:
        """Tensors that were given have no limit but memory, unless the user sets one."""
        signature, chosen = self.case.signature, self.options.max_elements or (self.config and self.config.max_elements)
        shapes = {slot.name: shape for slot, shape in zip(signature.slots, signature.shapes, strict=True)}
        for slot, shape in zip(signature.slots, signature.shapes, strict=True):
            is_given = isinstance(slot.source, Example | Exact | np.ndarray)
            if element_count([shape]) > (limit := chosen or (math.inf if is_given else _MOST_DRAWN)):
                raise CaseError(
                    f"input {slot.name!r} of shape {shape} has {element_count([shape]):,} elements, above the limit of "
                    f"{limit:,}; raise it with --max-elements, or max_elements in [tool.optest]"
                )
        backend, has_gradient = self.sources("float64").backend, self.case.grad_order > 0
        if element_count(signature.shapes) <= _WORTH_KEEPING or backend.put(np.zeros(1)) is None:
            room.require(shapes, room.ON_HOST[has_gradient])
        else:
            room.require(shapes, room.ON_DEVICE[has_gradient], backend.free_memory(), backend.device)

    def probe(self, dtype: str, name: str) -> probes.Probe:
        probe = self._kept.get((probes.Probe, dtype, name)) or probes.make(self.sampler(dtype), name)
        self._kept[str, dtype, name] = probe.rejections
        if all(element_count(sample.shapes) <= _WORTH_KEEPING for sample in probe.samples):
            self._kept[probes.Probe, dtype, name] = probe
        return probe

    def rejections(self, dtype: str, name: str) -> tuple[str, ...]:
        """Why a probe that was made lacks some samples."""
        return self._kept.get((str, dtype, name), ())

    def resizings(self, dtype: str) -> list[Resizing]:
        return self._once((Resizing, dtype), lambda: [resizing(self.sampler(dtype), x) for x in self.case.patterns])

    def outputs(self, backend: str, dtype: str, order: int) -> Outputs:
        find = partial(outputs.find, self.sources(dtype), self.sampler(dtype), self.backend(backend), self.options)
        return self._once((Outputs, backend, dtype, order > 0), partial(find, order > 0))

    @contextmanager
    def truth(
        self,
        sampler: Sampler,
        sample: Sample,
        form: Outputs,
        cotangents: Sequence[Arrays] | None = None,
        tangents: bool = False,
        trusted: str = "",
    ) -> Iterator[Truth]:
        """With `cotangents`, even none, it is for one use."""
        sample = sample.twin or sample

        def make() -> Truth:
            is_given = self.case.cotangents and sample.is_base and not tangents
            given = [self.case.cotangents] if is_given else cotangents or ()
            point = (TangentPoint if tangents else Point)(self.case, sampler, sample, form, given)
            return Truth(self.sources(sampler.dtype), point, trusted)

        if cotangents is None and element_count(sample.shapes) <= (HUGE if sample.is_base else _WORTH_KEEPING):
            yield self._once((Truth, sample, form, tangents), make)
        else:
            yield (truth := make())
            truth.clear()

    def request(self, mode: Mode, transform: Transform) -> Request:
        count = len(self.case.signature.slots) + transform.order * len(transform.outputs)
        axes = batching.axes(self.case, mode.variant, count) if mode.route == "vmap" else ()
        return route_request(
            self.case, mode.backend, mode.route, mode.variant, transform, shapes=mode.shapes, axes=axes
        )

    def program(self, mode: Mode, transform: Transform, arguments: Arrays) -> Program:
        """The program for arguments like these. One with unknown sizes is built once for all of them."""
        kinds = tuple((dtype, len(shape) if mode.shapes else shape) for dtype, shape in forms(arguments))

        def build() -> Program | Exception:
            try:
                if self.case.elsewhere:
                    return self.case.elsewhere(self.case, transform)
                return self.backend(mode.backend).build(self.request(mode, transform), arguments)
            except (Unsupported, RouteNotTaken, ToolMissing) as refusal:
                return refusal

        if isinstance(program := self._once((Program, mode, transform, kinds), build), Exception):
            raise program.with_traceback(None)
        return program
