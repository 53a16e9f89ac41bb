"""Numpy kernels and composite rules, run by `optest.prim`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from optest import prim
from optest.backends import conditions, forward
from optest.backends.base import TWICE, Backend, FarApart, Outcome, Program, Request, Unknown
from optest.backends.far_apart import gaps_spared
from optest.backends.numpy_backend.memory import placed, with_allocations_guarded
from optest.backends.numpy_backend.reference import ReferenceProgram, ones_like, reseed
from optest.errors import RouteNotTaken, Unsupported, UsageError
from optest.prim.autodiff import backward, or_zeros, pull_back, watch
from optest.prim.calls import choose, composite_below, in_float32
from optest.prim.ops import builtins
from optest.prim.scope import MODE, Mode, setting
from optest.prim.tensor import lift


class _Runner(Program):
    strided = True

    def __init__(self, function: Callable[[list[np.ndarray]], Sequence[Any]], proof: str, source: object = "") -> None:
        self._function, self.proof, self._source = function, proof, source

    @cached_property
    def text(self) -> str:  # type: ignore[override]
        return str(self._source)

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        watch = conditions.watch()
        copies = [placed(array, position, watch.memory) for position, array in enumerate(arrays)]

        def call() -> Sequence[Any]:
            if (earlier := watch.conditions.earlier) is not None:
                _write(copies, earlier)
                self._function(copies)
                _write(copies, arrays)
            reseed()
            return self._function(copies)

        try:
            with gaps_spared(any(isinstance(x, FarApart) for x in arrays)):
                results = with_allocations_guarded(watch.memory, call)
        except prim.UnknownSizeError as error:
            raise RouteNotTaken(str(error)) from error
        return Outcome(results, copies if audit else None)


class NumpyBackend(Backend):
    name = "numpy"
    version = np.__version__
    paths = frozenset({TWICE})
    conditions = frozenset({"poison", "earlier", "far_apart"})
    routes = frozenset({"kernel", "composite", "jvp"})

    def __init__(self, device: str = "cpu") -> None:
        if device != "cpu":
            raise UsageError(f"the numpy backend runs only on 'cpu', not on {device!r}")
        super().__init__(device)

    @contextmanager
    def scope(self) -> Iterator[None]:
        state = np.random.get_state()
        try:
            with setting(MODE, Mode()):
                yield
        finally:
            np.random.set_state(state)

    def variants(self, route: str, order: int, own_composite: bool) -> tuple[str, ...]:
        return forward.SECOND_ORDER if route == "jvp" and order == 2 else ("",)

    def decomposable_ops(self) -> frozenset[str]:
        return frozenset(
            name for name, op in builtins().items() if any("composite" in item.rules for item in op.family())
        )

    def build(self, request: Request, examples: Sequence[np.ndarray]) -> Program:
        composite = request.route == "composite"
        reseed()
        if request.order == 0 and not composite:
            # With no trace, a plain numpy function gets plain arrays, and what it does to them is seen.
            proof = "called on numpy arrays; each op ran its kernel, or its composite if it has no kernel"
            return _Runner(lambda arrays: _call(request.function, arrays), proof)
        mode = Mode(True, frozenset(request.blacklist)) if composite else Mode()
        if composite and request.own_composite:
            given, mode = request.function, replace(mode, rules=(prim.Op("composite_api"),))
            request = replace(request, function=lambda *inputs: in_float32(lambda wide: given(*wide), inputs))
        try:
            vjp = _pull_back_twice if request.path == TWICE else pull_back
            function = forward.by_reverse_mode(request, vjp, ones_like, reseed)
            program = prim.Program(function, _specs(request, examples), examples, mode)
        except (prim.TraceError, prim.RuleError, AttributeError) as error:
            if request.nesting and isinstance(error, prim.RuleError) and "has no derivative of order" in str(error):
                raise Unsupported(f"forward mode needs the derivative of the backward: {error}") from error
            # An order with nothing to decompose is no failure of the composite route, whatever stopped the trace.
            if composite and not request.own_composite:
                _judged(request, _called(request, examples), mode)
            if isinstance(error, prim.UnknownSizeError):
                raise RouteNotTaken(str(error)) from error
            raise
        proof = _composite_proof(request, examples, program, mode) if composite else _kernel_proof(request, program)
        if request.nesting:
            proof = "the gradient of the backward by its cotangents gave the tangents"
        if request.shapes is not None:
            proof += "; traced with unknown sizes, which no rule can read"
        if request.path == TWICE:
            return _Runner(lambda arrays: program.run(arrays)[len(request.wrt) :], proof, program)
        return _Runner(program.run, proof, program)

    def reference(self, request: Request, examples: Sequence[np.ndarray], smooth: bool = False) -> Program:
        return ReferenceProgram(request)

    def script(self, request: Request) -> str | None:
        # The engine is part of optest, so only a forward function runs without it.
        if request.order or request.route != "kernel":
            return None
        return (
            "import numpy as np\n\n\n"
            "def evaluate(function, arrays):\n"
            "    return [np.asarray(result) for result in function(*arrays)]\n"
        )


def _write(targets: Sequence[np.ndarray], arrays: Sequence[np.ndarray]) -> None:
    for target, array in zip(targets, arrays, strict=True):
        target[...] = array


def _call(function: Callable[..., Sequence[Any]], arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        results = [np.asarray(result) for result in function(*arrays)]
    for result in results:
        if result.dtype == object:
            raise TypeError(f"the function must return an array or a tuple of them, not {result.tolist()!r:.80}")
    return results


def _pull_back_twice(
    function: Callable[..., Sequence[Any]], arguments: Sequence[Any], wrt: Sequence[int], cotangents: Sequence[Any]
) -> list[Any]:
    """The gradients of both passes, since a program would leave out a pass that nothing reads."""
    watched = [watch(x) if position in wrt else x for position, x in enumerate(arguments)]
    inputs, outputs = [watched[position] for position in wrt], [lift(out) for out in function(*watched)]
    return [gradient for _ in range(2) for gradient in or_zeros(backward(outputs, cotangents, inputs), inputs)]


def _specs(request: Request, examples: Sequence[np.ndarray]) -> list[prim.Spec]:
    if request.shapes is None:
        return [prim.Spec(example.shape, example.dtype) for example in examples]
    # Only sizes that the case tied by name share a symbol. A cotangent takes its result's sizes when it meets them.
    shapes: list[tuple[Any, ...]] = [
        tuple((size.group if size.named else None) if isinstance(size, Unknown) else size for size in shape)
        for shape in request.shapes[: request.arity]
    ]
    shapes += [(None,) * example.ndim for example in examples[request.arity :]]
    return [prim.Spec(shape, example.dtype) for shape, example in zip(shapes, examples, strict=True)]


def _called(request: Request, examples: Sequence[np.ndarray]) -> Sequence[prim.Op]:
    """The ops that the function calls, as far as it can be traced."""
    inputs = examples[: request.arity]

    def forward(*tensors: Any) -> None:
        # What stops a trace is reported by the check that runs the function.
        with suppress(prim.TraceError, prim.RuleError, AttributeError):
            request.function(*tensors)

    return prim.Program(forward, [prim.Spec(x.shape, x.dtype) for x in inputs], inputs, Mode()).called


def _at_order(op: prim.Op, order: int, mode: Mode) -> tuple[prim.Op, str | None, prim.Op]:
    """The op judged at this order, the kind of rule that computes it (None if nothing does), and whose rule that is."""
    kind, source = choose(op, mode), op
    for _ in range(order):
        op = op.grad
        # Once a composite has been differentiated, the rules of higher orders are out of the picture.
        own = choose(op, mode, kind) if source.grad is op else None
        below = composite_below(source)
        kind, source = (own, op) if own else ("composite", below) if below else (None, source)
    return op, kind, source


def _describe(op: prim.Op, source: prim.Op, kind: str | None) -> str:
    return f"{op.name} ran its {kind}" if op is source else f"{op.name} came from the composite of {source.name}"


def _kernel_proof(request: Request, program: prim.Program) -> str:
    plans = [_at_order(op, request.order, Mode()) for op in program.called]
    return "; ".join(_describe(op, source, kind) for op, kind, source in plans) or "the function is made of primitives"


def _judged(request: Request, called: Sequence[prim.Op], mode: Mode) -> list[tuple[prim.Op, prim.Op]]:
    """The ops that this order decomposes, each with the op whose rule does it. The case's own op decides, if called."""
    plans = [_at_order(op, request.order, mode) for op in [op for op in called if op.name == request.op] or called]
    judged = [(op, source) for op, kind, source in plans if kind == "composite" and op.name not in mode.blacklist]
    if not judged:
        reasons = [
            f"{op.name} is on the blacklist" if op.name in mode.blacklist else f"{op.name} has no composite rule"
            for op, _, _ in plans
        ]
        raise Unsupported("; ".join(reasons) or "the function calls no prim.Op, so there is nothing to decompose")
    return judged


def _composite_proof(request: Request, examples: Sequence[np.ndarray], program: prim.Program, mode: Mode) -> str:
    kernels = program.kernels
    if request.own_composite:
        proof = "the case's own composite was traced"
        replaced = _called(replace(request, function=request.kernel), examples) if kernels and request.kernel else ()
        for op in kernels:
            if op.order == request.order and (op.forward.name == request.op or (op.forward,) == replaced):
                if op.name in mode.blacklist:
                    raise Unsupported(f"{op.name} is on the blacklist")
                raise RouteNotTaken(f"the case's own composite runs the kernel of {op.name}:\n{program}")
    else:
        judged = _judged(request, program.called, mode)
        for op, _ in judged:
            if op in kernels:
                raise RouteNotTaken(f"the kernel of {op.name} is still in the decomposed program:\n{program}")
        proof = "; ".join(_describe(op, source, "composite") for op, source in judged)
    kept = f"the only kernels left are {', '.join(op.name for op in kernels)}" if kernels else "no kernel is left"
    return f"{proof}; {kept} among the program's {len(program.ops)} steps"
