"""The programs that may give the truth of a case, each built once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from optest import backends, dtypes
from optest.arrays import Arrays
from optest.backends import Backend, Outcome, Program
from optest.backends.base import Composition, Function
from optest.backends.noise import Noise
from optest.backends.resident import forms, placed, widened
from optest.backends.rules import GRADIENT_RULE
from optest.backends.slices import Sliced, cut
from optest.errors import CaseError, Unsupported, tried
from optest.results.options import Observer, Options
from optest.samples.case import Case
from optest.samples.composed import composition
from optest.samples.point import Point, Transform
from optest.samples.sampler import Sample
from optest.truth import limits
from optest.truth.intent import Anchored, Intent, is_symmetric, with_origin
from optest.truth.regrouped import Regrouped


@dataclass(frozen=True)
class Source:
    """A way to compute a derivative in float64. It counts only once finite differences have confirmed it."""

    label: str
    # Given whether to lift every cast.
    build: Callable[[bool], Program]
    # It shares no code with the op under test.
    independent: bool = False
    # Its rules are optest's own, applied to a trace of a numpy reference.
    traced: bool = False
    # If it is the op under test, made of many of the framework's own rules with nothing stopped.
    composition: Composition | None = None
    # The user has said that it defines the gradient, so no slope is asked.
    is_definition: bool = False
    # If it is meant as the slope of another function than the forward: that function. `build(True)` differentiates it.
    meant: Callable[[], Program] | None = None


class Sources:
    """For a case that has a reference, if only its own forward."""

    def __init__(self, case: Case, options: Options, dtype: str = "float64", built: dict | None = None) -> None:
        """`built` holds programs, and may be shared with the sources for another dtype under test."""
        assert case.reference is not None
        self.case, self.reference, self._options = case, case.reference, options
        self.function = case.flat(self.reference.function)
        # The reference's autodiff defines the gradient.
        self.is_trusted = case.trust_gradient and not self.reference.own
        self._dtype, self._programs = dtype, {} if built is None else built

    @property
    def backend(self) -> Backend:
        return backends.for_run(self.reference.backend, self.reference.device or self._options.device)

    def forward(self, inputs: Arrays, sample: Sample | None = None, smooth: bool = False) -> Program:
        """For inputs that stand in for those of a `sample`, if one is given."""
        transform = Transform(0, (), (), sample.shared, slices=sample.slices) if sample else Transform(0, (), ())
        return self.of_reference(transform, inputs, smooth)

    def evaluate(self, inputs: Arrays, sample: Sample | None = None, smooth: bool = False) -> Arrays:
        """The reference's outputs for double-precision inputs."""
        outputs = self.forward(inputs, sample, smooth).run(inputs).results
        for output in placed(outputs):
            if getattr(output.dtype, "kind", "f") not in "fciub" and not dtypes.is_floating(output):
                kind = "a numpy array" if self.reference.backend == "numpy" else "a tensor"
                raise CaseError(f"reference must return {kind} or a tuple of them, not {output.tolist()!r:.80}")
        return outputs

    def of_reference(
        self, transform: Transform, arguments: Arrays, smooth: bool = False, wrt: tuple[int, ...] = ()
    ) -> Program:
        """`wrt` are all the inputs that any sample differentiates."""

        def build() -> Program:
            whole = transform._replace(shared=None, wrt=wrt or transform.wrt)
            if self.backend.compiles and whole != transform and transform.order <= 1 and not transform.nesting:
                return Regrouped(self.of_reference(whole, arguments, smooth), whole.wrt, transform)
            if slices := transform.slices:
                request = transform.request(self.case, self.function)
                first = cut(arguments, slices.of_request(request)[0], next(slices.windows()))
                program = self.of_reference(transform._replace(slices=None), first, smooth)
                return Sliced(program, request, slices, self.backend.put)
            inputs, plain = arguments[: len(self.case.signature.slots)], Transform(0, (), (), transform.shared)
            forward = self.of_reference(plain, inputs, smooth) if transform.order else None
            request = transform.request(self.case, self.function, drawn_in=self._dtype, forward=forward)
            names = [slot.name for slot in self.case.signature.slots]
            if narrowed := {names.index(name): dtype for name, dtype in self.reference.narrowed.items()}:
                return _Narrowed(partial(self.backend.build, request), arguments, narrowed)
            return self.backend.reference(request, arguments, smooth)

        return self._once(("reference", transform, smooth), arguments, build)

    def _once(self, key: Any, arguments: Arrays, build: Callable[[], Program]) -> Program:
        key = key, forms(arguments)
        if (program := self._programs.get(key) or self._programs.get((key, self._dtype))) is None:
            program = build()
            self._programs[(key, self._dtype) if program.draws else key] = program
        return program

    def autodiff(self, point: Point, order: int) -> Iterator[Source]:
        """The reference's: as the slope of its forward, and then as whatever else it may be meant to be."""
        reference, transform, stage = self.reference, point.transform(order), point.stage(order)
        if not reference.narrowed and (not stage.tangents or "jvp" in self.backend.routes):
            is_numpy = reference.backend == "numpy"
            label = f"{'a trace' if is_numpy and not stage.tangents else 'autodiff'} of {reference.label}"
            build = partial(
                self.of_reference,
                transform._replace(slices=point.sample.slices),
                stage.wide,
                wrt=point.sampler.differentiated,
            )
            plain = Source(
                label, build, not reference.own, is_numpy and not reference.own, is_definition=self.is_trusted
            )
            yield replace(plain, composition=self.composition(point))
            yield from (
                self._as_meant(plain, point, order, x) for x in (() if self.is_trusted else self._intents(point))
            )

    def others(self, point: Point, order: int, backend: str) -> Iterator[Source]:
        """The built-in engine precedes a framework, as its work serves every backend."""
        for name in dict.fromkeys(("numpy", backend)):
            yield from self.kernels(point, order, name, point.stage(order).wide)

    def composition(self, point: Point) -> Composition | None:
        """That of a function which is its own reference, if autodiff sees all of it."""
        is_asked = self.case.examples and self.reference.own
        found = composition(self.case, point.sampler, self.backend) if is_asked else None
        # The author of a call of another checker asks nothing about the framework.
        is_authors = found and (found.steps >= limits.COMPOSED or self.case.is_adopted)
        return found if found and found.is_whole and is_authors else None

    def _intents(self, point: Point) -> Iterator[Intent]:
        """A stop in the code under test may be a slip, so only an independent reference can mean one."""
        sample, sampler = point.sample, point.sampler

        def has_stops() -> bool:
            return bool(tried(partial(self.backend.has_stops, self.function, widened(sample.first_slice))))

        if stops := not self.reference.own and sampler.once(f"stops at {sample.shapes}", has_stops):
            yield Intent(stops)
        square = sampler.once(
            "symmetric", lambda: [at for at in sampler.differentiated if is_symmetric(sampler.base.arrays[at])]
        )
        if symmetric := tuple(at for at in square if sample.shapes[at][-1] == sample.shapes[at][-2]):
            yield Intent(stops, symmetric)

    def _as_meant(self, plain: Source, point: Point, order: int, intent: Intent) -> Source:
        def anchored(order: int) -> Program:
            transform, origin = point.transform(order), point.stage(0).wide
            function = intent.anchored(transform.sharing(self.function), self.backend)
            request = transform.request(self.case, function, drawn_in=self._dtype)
            request, arguments = (
                replace(request, function=function, arity=2 * request.arity),
                with_origin(point.stage(order).wide, origin),
            )
            return Anchored(
                self._once((intent, transform), arguments, partial(self.backend.reference, request, arguments, True)),
                origin,
            )

        def build(smooth: bool) -> Program:
            return anchored(order) if smooth else plain.build(False)

        return replace(plain, label=plain.label + intent.words, build=build, traced=False, meant=partial(anchored, 0))

    def kernels(self, point: Point, order: int, name: str, arguments: Arrays) -> Iterator[Source]:
        """The derivatives of the code under test on each of a backend's routes, for arguments like these."""
        case, tangents = self.case, point.stage(order).tangents
        routes = ["jvp"] if tangents else ["kernel", "composite"] if case.check_prim else ["kernel"]
        for route in routes if name in case.python_api else ():
            offered = variants(case, backends.for_run(name, self._options.device), route, order)
            for variant in offered[:1] if tangents else offered:
                yield self._kernel(name, route, variant, point.transform(order), arguments)

    def _kernel(self, name: str, route: str, variant: str, transform: Transform, arguments: Arrays) -> Source:
        label = " ".join(filter(None, ("the float64", name, route, variant and f"({variant})")))
        backend, observer = backends.for_run(name, self._options.device), self._options.observer

        def build() -> Program:
            request = route_request(self.case, name, route, variant, transform, drawn_in=self._dtype)
            is_wide = all(dtypes.wide(dtype) == dtype for dtype, _ in forms(arguments))
            lifts = is_wide and route == "kernel" and not variant and name != "numpy"
            make = backend.reference if lifts else backend.build
            return _Aid(f"{label}, order {transform.order}", observer, lambda: make(request, arguments))

        return Source(label, lambda _: self._once((label, transform), arguments, build))


def variants(case: Case, backend: Backend, route: str, order: int) -> tuple[str, ...]:
    offered = backend.variants(route, order, backend.name in case.composite_api) if route in backend.routes else ()
    if route == "composite" and backend.name in case.composite_grad_api:
        # The case's own rule is what is under test, and not those that the framework may have for the op.
        offered = offered * (backend.name in case.composite_api) + (GRADIENT_RULE,) * bool(order)
    return case.choose_variants(route, order, offered) if case.choose_variants else offered


def route_request(case: Case, backend: str, route: str, variant: str, transform: Transform, **fields: Any) -> Any:
    kernel: Function = case.flat(case.python_api[backend])
    own = route == "composite" and backend in case.composite_api
    return transform.request(
        case,
        case.flat(case.composite_api[backend]) if own else kernel,
        route=route,
        variant=variant,
        own_composite=own,
        kernel=kernel if own else None,
        gradient=case.gradient_rule(backend) if variant == GRADIENT_RULE else None,
        wrapped=lambda wrap: transform.sharing(case.flat(case.python_api[backend], wrap)),
        blacklist=case.blacklist if route == "composite" else (),
        **fields,
    )


class _Aid(Program):
    """Code under test that runs only to help. A crash in it is not held against the check."""

    def __init__(self, name: str, observer: Observer, build: Callable[[], Program]) -> None:
        self._name, self._observer = name, observer
        self._program: Program = self._guarded(build)
        self.draws = self._program.draws

    def _guarded(self, action: Callable[[], Any]) -> Any:
        with self._observer.aid(self._name) as allowed:
            if not allowed:
                raise Unsupported("it crashed before")
            return action()

    def run(self, arrays: Arrays, audit: bool = False) -> Outcome:
        # Copies, since it may hand out memory that it reuses.
        return Outcome([result.copy() for result in self._guarded(lambda: self._program.run(arrays)).results])

    def run_noisy(self, arrays: Arrays, noise: Noise) -> Arrays | None:
        return self._guarded(lambda: self._program.run_noisy(arrays, noise))


class _Narrowed(Program):
    """A reference that takes some arguments, by position, only in these dtypes."""

    def __init__(self, build: Callable[[Arrays], Program], examples: Arrays, narrowed: dict[int, str]) -> None:
        self._narrowed = narrowed
        self._program = build(self._narrow(examples))

    def _narrow(self, arrays: Arrays) -> Arrays:
        return [dtypes.round_to(x, self._narrowed[at]) if at in self._narrowed else x for at, x in enumerate(arrays)]

    def run(self, arrays: Arrays, audit: bool = False) -> Outcome:
        return Outcome([dtypes.widen(x) for x in self._program.run(self._narrow(arrays)).results])
