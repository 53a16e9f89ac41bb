"""The samples and programs of one case, kept from check to check so that their work is done once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from optest import backends, dtypes, settings
from optest.backends import Backend, Program, Request, Unknown
from optest.checks.point import Point
from optest.checks.subject import Subject
from optest.errors import CaseError, RouteNotTaken, Unsupported
from optest.results import config
from optest.samples import probes
from optest.samples.sampler import Sample, Sampler
from optest.samples.shapes import Resizing, resizing
from optest.samples.signature import Shapes, element_count

# Above this many elements, the samples of only one dtype are kept.
_WORTH_KEEPING = 2**16


class Way(NamedTuple):
    """One way to compute a case's op."""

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


class Bench:
    _latest: Bench | None = None

    def __init__(self, subject: Subject, seed: int, device: str) -> None:
        self.subject, self.seed, self.device = subject, seed, device
        self.config = config.load(subject.file.parent) if subject.file else None
        self._samples: dict[str, tuple[Sampler, dict[Any, Any]]] = {}
        self._programs: dict[Any, Program | Exception] = {}

    @classmethod
    def of(cls, subject: Subject) -> Bench:
        wanted = subject, settings.current.seed, settings.current.device
        latest = Bench._latest
        if latest is None or (latest.subject, latest.seed, latest.device) != wanted:
            latest = Bench._latest = cls(*wanted)
        return latest

    def backend(self, name: str) -> Backend:
        return backends.for_run(name, self.device)

    def sampler(self, dtype: str) -> Sampler:
        subject = self.subject
        limit = settings.current.max_elements or (self.config or config.Config).max_elements
        for slot, shape in zip(subject.signature.slots, subject.signature.shapes, strict=True):
            if element_count([shape]) > limit:
                raise CaseError(
                    f"input {slot.name!r} of shape {shape} has {element_count([shape]):,} elements, above the limit of "
                    f"{limit:,}; raise it with --max-elements, or max_elements in [tool.optest]"
                )
        if dtype not in self._samples:
            if element_count(subject.signature.shapes) > _WORTH_KEEPING:
                self.forget()
            resizable = not any(name in subject.skipped_probes for name in probes.GROUPS["shapes"])
            seed = self.seed, subject.name
            sampler = Sampler(
                subject.signature, subject.evaluate, dtype, seed, subject.attrs, subject.patterns, resizable
            )
            _check_reference(sampler, subject)
            self._samples[dtype] = sampler, {}
        return self._samples[dtype][0]

    def forget(self) -> None:
        """Free the samples now. They refer to themselves, and the cycle collector does not weigh their arrays."""
        for sampler, _ in self._samples.values():
            if point := sampler.base.memory.pop("point", None):
                point.memory.clear()
        self._samples.clear()

    def samples(self, dtype: str, probe: str) -> list[Sample]:
        sampler = self.sampler(dtype)
        made = self._samples[dtype][1]
        if probe not in made:
            made[probe] = probes.PROBES[probe](sampler)
        return made[probe]

    def resizings(self, dtype: str) -> list[Resizing]:
        sampler = self.sampler(dtype)
        made = self._samples[dtype][1]
        if Resizing not in made:
            made[Resizing] = [resizing(sampler, pattern) for pattern in self.subject.patterns]
        return made[Resizing]

    def ways(self, backend: str, route: str, order: int) -> list[Way]:
        variants = self.backend(backend).variants(route, order, backend in self.subject.composite_api)
        if self.subject.choose_variants:
            variants = self.subject.choose_variants(route, order, variants)
        return [Way(backend, route, variant) for variant in variants]

    def request(self, way: Way, order: int, point: Point) -> Request:
        subject, forward = self.subject, point.stage(0)
        kernel = subject.flat(subject.python_api[way.backend])
        own = way.route == "composite" and way.backend in subject.composite_api
        return Request(
            op=subject.op,
            function=subject.flat(subject.composite_api[way.backend]) if own else kernel,
            arity=len(forward.arguments),
            wrt=forward.wrt,
            outputs=forward.differentiable,
            order=order,
            route=way.route,
            variant=way.variant,
            own_composite=own,
            kernel=kernel if own else None,
            blacklist=subject.blacklist if way.route == "composite" else (),
            shapes=way.shapes,
        )

    def program(self, way: Way, order: int, point: Point, arguments: Sequence[np.ndarray]) -> Program:
        """The program for arguments like these. One with unknown sizes is built once for all of them."""
        key = way, order, tuple((array.dtype, array.ndim if way.shapes else array.shape) for array in arguments)
        if key not in self._programs:
            try:
                self._programs[key] = self.backend(way.backend).build(self.request(way, order, point), arguments)
            except (Unsupported, RouteNotTaken) as refusal:
                self._programs[key] = refusal
        program = self._programs[key]
        if isinstance(program, Exception):
            raise program.with_traceback(None)
        return program


@contextmanager
def aid(name: str) -> Iterator[bool]:
    """Surround a run that only helps to judge. Yields False if an earlier attempt crashed in it."""
    observer = settings.current.observer
    allowed = observer.begin_aid(name)
    try:
        yield allowed
    finally:
        if allowed:
            observer.end_aid()


def _check_reference(sampler: Sampler, subject: Subject) -> None:
    try:
        outputs = sampler.base.outputs
    except CaseError:
        raise
    except Exception as error:
        raise CaseError(f"reference raised {type(error).__name__} on the declared inputs: {error}") from error
    if not outputs:
        raise CaseError("reference returned no output")
    if len(subject.out_dtypes) not in (0, 1, len(outputs)):
        raise CaseError(
            f"out_dtypes has {len(subject.out_dtypes)} entries, but reference returns {len(outputs)} outputs"
        )
    if any(position >= len(outputs) for position in subject.grad_outputs or ()):
        raise CaseError(f"outputs={subject.grad_outputs} is out of range: reference returns {len(outputs)}")
    for output in outputs if sampler.dtype in dtypes.FLOATING else ():
        name = dtypes.name_of(output)
        if dtypes.wide(name) != name and name in dtypes.ALL and (output != np.round(output)).any():
            raise CaseError(
                f"reference returned {name}, which is too coarse to be the truth; compute in {dtypes.wide(name)}, and "
                "if the op's output has a dtype of its own, say so in out_dtypes"
            )
