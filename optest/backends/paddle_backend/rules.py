"""A case's composite gradient rule: eager for known sizes, and in one static program for unknown ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from optest.backends import rules
from optest.backends.base import Function, Program, Request
from optest.backends.op_names import blacklist_note, refuse_blacklisted
from optest.backends.paddle_backend import eager, naming, refusals, tensors, tracing
from optest.backends.paddle_backend.loading import paddle
from optest.backends.paddle_backend.modes import mode, without_call_stacks
from optest.backends.sizes import argument_shapes
from optest.errors import RouteNotTaken


def build(request: Request, examples: Sequence[np.ndarray], place: Any) -> Program:
    refuse_blacklisted(request, range(1, request.order + 1))
    if request.shapes is None:
        program: Program = _EagerRule(request, place)
        program.proof = _proof(request, _ops_at_known_sizes(request, examples, place))
        return program
    with mode(place, static=True), refusals.recognised(examples):
        with _traced() as (main, startup):
            inputs = [tracing.declare(at, shape, examples[at]) for at, shape in enumerate(request.shapes)]
            with _layers_inlined():
                outputs = refusals.call_traced(request.function, inputs)
            shapes = argument_shapes(request, [x.shape for x in inputs], [x.shape for x in outputs])
            arguments = inputs + [
                tracing.declare(at, shapes[at], examples[at]) for at in range(len(inputs), len(shapes))
            ]
            results = _call_rule(request, [*map(_constant, outputs)], arguments)
            traced = tracing.Trace(main, startup, arguments, tracing.distinct(results, arguments), (), ())
        ops = _ops(request, [*zip(shapes, examples, strict=True)], [(x.shape, x.dtype) for x in outputs])
        return tracing.StaticProgram(traced, place, f"{_proof(request, ops)} {tracing.ONE_PROGRAM}")


class _EagerRule(eager.EagerProgram):
    def _evaluate(self, arguments: list[Any], logs: list[str] | None) -> Sequence[Any]:
        inputs = [x.clone() for x in arguments[: self.request.arity]]
        outputs = [*map(_detached, self.request.function(*inputs))]
        return rules.derived(self.request, _vjp, _zeros_like)(outputs, *arguments)


def _vjp(function: Function, arguments: Sequence[Any], wrt: Sequence[int], cotangents: Sequence[Any]) -> list[Any]:
    leaves = [_variable(x) if at in wrt and x.stop_gradient else x for at, x in enumerate(arguments)]
    results, targets = function(*leaves), [leaves[at] for at in wrt]
    if not paddle.in_dynamic_mode():
        tracing.require_differentiable(paddle.static.default_main_program().global_block().ops)
        return tracing.gradients(tracing.distinct(results, leaves), targets, cotangents)
    found = eager.pulled_back(results, targets, list(cotangents), again=not all(x.stop_gradient for x in cotangents))
    return [_zeros_like(target) if x is None else x for target, x in zip(targets, found, strict=True)]


def _detached(output: Any) -> Any:
    return paddle.to_tensor(output) if np.isscalar(output) else output.detach()


def _variable(x: Any) -> Any:
    copy = x.detach() if paddle.in_dynamic_mode() else paddle.assign(x)
    copy.stop_gradient = False
    return copy


def _constant(x: Any) -> Any:
    x.stop_gradient = True
    return x


def _zeros_like(x: Any) -> Any:
    return _constant(paddle.zeros_like(x))


@contextmanager
def _traced() -> Iterator[tuple[Any, Any]]:
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup), without_call_stacks():
        yield main, startup


@contextmanager
def _layers_inlined() -> Iterator[None]:
    """A PyLayer cannot be traced for the sake of its backward. The rule stands for that, so its forward is enough."""

    def apply(layer: Any, *args: Any, **kwargs: Any) -> Any:
        ignored = ("save_for_backward", "mark_not_inplace", "mark_non_differentiable", "set_materialize_grads")
        return layer.forward(SimpleNamespace(**dict.fromkeys(ignored, lambda *_: None)), *args, **kwargs)

    with patch.object(paddle.autograd.PyLayer, "apply", classmethod(apply)):
        yield


def _call_rule(request: Request, outputs: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """A forward that cannot be traced is only beyond this route. A rule that cannot is no composite rule."""
    try:
        return refusals.call_traced(partial(rules.derived(request, _vjp, _zeros_like), outputs), arguments)
    except refusals.Untraceable as error:
        raise RouteNotTaken(str(error).replace("the function", rules.TITLE)) from error


def _ops(request: Request, arguments: Sequence[Any], outputs: Sequence[Any]) -> list[str]:
    """What the rule alone is traced to, given (shape, example) of each argument and (shape, dtype) of each output."""
    with _traced() as (main, _):
        count = request.arity + len(request.outputs)
        given = [tracing.declare(at, shape, example) for at, (shape, example) in enumerate(arguments[:count])]
        out = [paddle.static.data(f"out_{at}", shape, dtype) for at, (shape, dtype) in enumerate(outputs)]
        _call_rule(replace(request, order=1), out, given)
        return naming.computing(tracing.names(main.global_block().ops))


def _ops_at_known_sizes(request: Request, examples: Sequence[np.ndarray], place: Any) -> list[str]:
    with ExitStack() as stack:
        stack.enter_context(refusals.recognised(examples))
        with mode(place, static=False):
            outputs = request.function(*(tensors.to_tensor(x, place, False) for x in examples[: request.arity]))
            forms = [(x.shape, x.dtype.name.lower()) for x in map(_detached, outputs)]
        stack.enter_context(mode(place, static=True))
        return _ops(request, [(x.shape, x) for x in examples], forms)


def _proof(request: Request, ops: Sequence[str]) -> str:
    others = [op for op in ops if op not in naming.PRIMITIVES]
    kernels = [op for op in ops if op == naming.at_order(naming.plain(request.op), 1)]
    return rules.proof(request, ops, others, kernels) + blacklist_note(request)
