"""The samples, truths and programs of one case, kept from check to check so that their work is done once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from optest import backends, dtypes
from optest.backends import Backend, Program, Request, Unknown
from optest.engine import batching, outputs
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
from optest.truth.sources import Sources, route_request
from optest.truth.tangent import TangentTruth
from optest.truth.truth import Truth

# Above this many elements, only the declared inputs of one dtype are kept.
_WORTH_KEEPING = 2**17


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
    """What is kept for a case that has a reference."""

    def __init__(self, case: Case, options: Options) -> None:
        assert case.reference is not None
        self.case, self.options, self.reference = case, options, case.reference
        self._references: dict[Any, Program] = {}
        self._sources: dict[str, Sources] = {}
        self.config = config.load(case.origin.file.parent) if case.origin.file else None
        self._draws: dict[str, bool] = {}
        self._samplers: dict[str, Sampler] = {}
        self._probes: dict[tuple[str, str], probes.Probe] = {}
        self._rejections: dict[tuple[str, str], tuple[str, ...]] = {}
        self._resizings: dict[str, list[Resizing]] = {}
        self._outputs: dict[tuple[str, str, bool], Outputs] = {}
        self._truths: dict[tuple[Sample, Outputs, bool], Truth] = {}
        self._programs: dict[Any, Program | Exception] = {}

    def backend(self, name: str) -> Backend:
        return backends.for_run(name, self.options.device)

    def sources(self, dtype: str) -> Sources:
        if dtype not in self._sources:
            self._sources[dtype] = Sources(self.case, self.options, dtype, self._references)
        return self._sources[dtype]

    def draws(self, dtype: str) -> bool:
        """Whether the reference draws random numbers."""
        if dtype not in self._draws:
            inputs = [dtypes.widen(array) for array in self.sampler(dtype).ordinary.arrays]
            self._draws[dtype] = self.sources(dtype).forward(inputs).draws
        return self._draws[dtype]

    def clear(self) -> None:
        """Free the arrays now. Truths refer to themselves, and the cycle collector does not weigh what they hold."""
        for truth in self._truths.values():
            truth.clear()
        for kept in (self._truths, self._probes, self._resizings, self._samplers):
            kept.clear()

    def sampler(self, dtype: str) -> Sampler:
        if dtype not in self._samplers:
            case = self.case
            self._require_room()
            if element_count(case.signature.shapes) > _WORTH_KEEPING:
                self.clear()
            sampler = Sampler(
                case.signature,
                self.sources(dtype).evaluate,
                dtype,
                # A call of `check` is named after its test, and must draw the same wherever it is made.
                (self.options.seed, case.op if case.examples else case.name),
                case.template.numbers(),
                case.patterns,
                resizable=not any(name in case.skipped_probes for name in ("past_block", "whole_blocks")),
                least_size=2 if {"size_0", "size_1"} <= case.skipped_probes.keys() else 0,
                kept_sizes={*case.parameters, *case.kept_sizes},
                no_grad=case.no_grad,
                cuts_rows=bool(case.kept_sizes) and not case.member_of,
                parameters=case.parameters,
                written_to=[at for at in range(len(case.signature.slots) + 1) if case.may_write(at)],
                fragile=is_accelerator(self.options.device),
                shows_overflow=self.reference.backend == "numpy",
            )
            outputs.require_sound(case, sampler)
            self._samplers[dtype] = sampler
        return self._samplers[dtype]

    def keep_rows(self, dtype: str) -> None:
        """From now on, probes have the declared sizes."""
        self.sampler(dtype).keep_rows()
        self._probes.clear()

    def _require_room(self) -> None:
        limit = self.options.max_elements or (self.config or config.Config).max_elements
        for slot, shape in zip(self.case.signature.slots, self.case.signature.shapes, strict=True):
            if element_count([shape]) > limit:
                raise CaseError(
                    f"input {slot.name!r} of shape {shape} has {element_count([shape]):,} elements, above the limit of "
                    f"{limit:,}; raise it with --max-elements, or max_elements in [tool.optest]"
                )

    def probe(self, dtype: str, name: str) -> probes.Probe:
        if (dtype, name) in self._probes:
            return self._probes[dtype, name]
        probe = probes.make(self.sampler(dtype), name)
        self._rejections[dtype, name] = probe.rejections
        if all(element_count(sample.shapes) <= _WORTH_KEEPING for sample in probe.samples):
            self._probes[dtype, name] = probe
        return probe

    def rejections(self, dtype: str, name: str) -> tuple[str, ...]:
        """Why a probe that was made lacks some samples."""
        return self._rejections.get((dtype, name), ())

    def resizings(self, dtype: str) -> list[Resizing]:
        if dtype not in self._resizings:
            self._resizings[dtype] = [resizing(self.sampler(dtype), pattern) for pattern in self.case.patterns]
        return self._resizings[dtype]

    def outputs(self, backend: str, dtype: str, order: int) -> Outputs:
        if (key := (backend, dtype, order > 0)) not in self._outputs:
            self._outputs[key] = outputs.find(
                self.sources(dtype), self.sampler(dtype), self.backend(backend), self.options, order > 0
            )
        return self._outputs[key]

    @contextmanager
    def truth(
        self,
        sampler: Sampler,
        sample: Sample,
        form: Outputs,
        cotangents: Sequence[Sequence[np.ndarray]] | None = None,
        tangents: bool = False,
    ) -> Iterator[Truth]:
        """With `cotangents`, even none, it is for one use."""
        sample = sample.twin or sample
        is_base = sample is sampler.base
        keep = cotangents is None and (is_base or element_count(sample.shapes) <= _WORTH_KEEPING)
        truth = self._truths.get((sample, form, tangents)) if keep else None
        if truth is None:
            given = [self.case.cotangents] if self.case.cotangents and is_base and not tangents else cotangents or ()
            kinds = (TangentTruth, TangentPoint) if tangents else (Truth, Point)
            truth = kinds[0](self.sources(sampler.dtype), kinds[1](self.case, sampler, sample, form, given))
        if keep:
            self._truths[sample, form, tangents] = truth
        yield truth
        if not keep:
            truth.clear()

    def request(self, mode: Mode, transform: Transform) -> Request:
        count = len(self.case.signature.slots) + transform.order * len(transform.outputs)
        axes = batching.axes(self.case, mode.variant, count) if mode.route == "vmap" else ()
        return route_request(
            self.case, mode.backend, mode.route, mode.variant, transform, shapes=mode.shapes, axes=axes
        )

    def program(self, mode: Mode, transform: Transform, arguments: Sequence[np.ndarray]) -> Program:
        """The program for arguments like these. One with unknown sizes is built once for all of them."""
        key = mode, transform, tuple((array.dtype, array.ndim if mode.shapes else array.shape) for array in arguments)
        if key not in self._programs:
            try:
                self._programs[key] = self.backend(mode.backend).build(self.request(mode, transform), arguments)
            except (Unsupported, RouteNotTaken, ToolMissing) as refusal:
                self._programs[key] = refusal
        program = self._programs[key]
        if isinstance(program, Exception):
            raise program.with_traceback(None)
        return program
