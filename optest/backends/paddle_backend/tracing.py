"""Trace a request into a static program, and run that."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends.base import Outcome, Program, Request, Unknown
from optest.backends.paddle_backend import naming, private, refusals, tensors
from optest.backends.paddle_backend.loading import paddle
from optest.backends.paddle_backend.modes import mode, without_call_stacks
from optest.errors import Unsupported

_CLUTTER = re.compile(r'(?:stop_gradient:\[[^\]]*\]|place:Place\([^)]*\)|comp_op_name:"[^"]*"),?')
ONE_PROGRAM = "One program, traced with -1 for each unknown size, ran every size."


@dataclass(frozen=True)
class Step:
    """What is kept of a traced op, which decomposition may erase."""

    name: str
    identity: int
    has_rule: bool


@dataclass(frozen=True)
class Trace:
    """A static program. `traced` is the forward as the function made it; `stages` holds the ops of each order."""

    program: Any
    startup: Any
    arguments: Sequence[Any]
    results: Sequence[Any]
    traced: Sequence[Step]
    stages: Sequence[Sequence[Any]]


def names(ops: Sequence[Any]) -> list[str]:
    return [naming.plain(op.name()) for op in ops]


def declare(position: int, shape: Sequence[int | Unknown], example: np.ndarray) -> Any:
    tensors.encode(example)
    sizes = [-1 if isinstance(size, Unknown) else size for size in shape]
    if any(size < -1 for size in sizes):
        raise ValueError(f"Paddle inferred the impossible shape {sizes} for an output from unknown sizes")
    return paddle.static.data(f"argument_{position}", sizes, dtypes.name_of(example))


def _zeros_like(value: Any) -> Any:
    zeros = paddle.zeros_like(value)
    zeros.stop_gradient = True
    return zeros


def gradients(results: Sequence[Any], targets: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    live = [pair for pair in zip(results, cotangents, strict=True) if not pair[0].stop_gradient]
    found = [None] * len(targets)
    if live:
        found = private.static_gradients([pair[0] for pair in live], targets, [pair[1] for pair in live])
    return [
        _zeros_like(target) if gradient is None else gradient for target, gradient in zip(targets, found, strict=True)
    ]


def distinct(results: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """Paddle keeps one cotangent for each value, so a result that is there twice would lose one."""
    found: list[Any] = []
    for result in results:
        repeated = any(result.is_same(other) for other in (*arguments, *found))
        found.append(paddle.assign(result) if repeated else result)
    return found


def trace(request: Request, examples: Sequence[np.ndarray], *, decompose: bool = False, rules: bool = False) -> Trace:
    """Trace in static mode: with `decompose` the forward is decomposed, and with `rules` gradients are composite."""
    program, startup = paddle.static.Program(), paddle.static.Program()
    block = program.global_block()
    shapes = request.shapes or [example.shape for example in examples[: request.arity]]
    with paddle.static.program_guard(program, startup), without_call_stacks():
        arguments = [declare(position, shape, examples[position]) for position, shape in enumerate(shapes)]
        targets = [arguments[position] for position in request.wrt] if request.order else []
        for target in targets:
            target.stop_gradient = False
        results = refusals.call_traced(request.function, arguments)
        traced = [Step(naming.plain(op.name()), op.id(), private.has_forward_rule(op)) for op in block.ops]
        if decompose and any(step.has_rule for step in traced):
            private.set_switches({"forward": True})
            results = private.decompose(program, distinct(results, arguments))
        private.set_switches({"forward": False, "backward": rules})
        stages = [block.ops]
        if request.order:
            results = [results[position] for position in request.outputs]
        # A cotangent has the inferred shape of its output, or that of the argument whose gradient it seeds.
        owners = results
        for order in range(1, request.order + 1):
            if order > 1:
                require_differentiable(stages[-1])
            results = distinct(results, arguments)
            first = len(arguments)
            cotangents = [declare(at, owner.shape, examples[at]) for at, owner in enumerate(owners, first)]
            for cotangent in cotangents:
                cotangent.stop_gradient = order == request.order
            earlier = {op.id() for op in block.ops}
            results = gradients(results, targets, cotangents)
            stages.append([op for op in block.ops if op.id() not in earlier])
            arguments, owners, targets = arguments + cotangents, targets, targets + cotangents
        return Trace(program, startup, arguments, distinct(results, arguments), traced, stages)


def require_differentiable(ops: Sequence[Any]) -> None:
    """Paddle would treat the results of some gradient kernels as constants, and drop their terms in silence."""
    for op, name in zip(ops, names(ops), strict=True):
        if name.endswith("_grad") and not private.has_gradient(op):
            raise Unsupported(f"Paddle cannot differentiate {name} in a static program")


class StaticProgram(Program):
    """A trace, lowered once. It is fed contiguous copies."""

    def __init__(self, traced: Trace, place: Any, proof: str) -> None:
        self.place, self.proof = place, proof
        self.text = _CLUTTER.sub("", str(traced.program)).replace(",}", "}").replace(" {}", "")
        self._shapes = {f"argument_{position}": value.shape for position, value in enumerate(traced.arguments)}
        self._execute = private.Executable(traced.program, traced.results, place, traced.startup)

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        feed = {}
        for (name, shape), array in zip(self._shapes.items(), arrays, strict=True):
            if len(shape) != array.ndim or any(a not in (-1, b) for a, b in zip(shape, array.shape, strict=True)):
                raise ValueError(f"the static program takes {name} in shape {shape}, not {list(array.shape)}")
            feed[name] = private.dense_tensor(tensors.encode(np.asarray(array, order="C")), self.place)
        with mode(self.place, static=True), refusals.recognised(arrays):
            results = [tensors.decode(result) for result in self._execute(feed)]
        return Outcome(results, [tensors.decode(np.array(tensor)) for tensor in feed.values()] if audit else None)
