"""Forward mode and its nestings, written once on a framework's `jvp` and `vjp`.

    jvp          takes the inputs and a tangent for each of `wrt`; returns a tangent for each of `outputs`
    jvp of jvp   takes a second tangent for each; returns the same
    jvp of vjp   the arguments and results of reverse mode's order 2, which are the same numbers
    vjp of jvp   likewise

`jvp(function, arguments, wrt, tangents)` gives zeros for a result that does not depend on them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from optest.backends.base import Function, Request, Vjp, derivative, differentiable_outputs, stepped

JVP, JVP_OF_JVP, JVP_OF_VJP, VJP_OF_JVP = "jvp", "jvp of jvp", "jvp of vjp", "vjp of jvp"
SECOND_ORDER = (JVP_OF_JVP, JVP_OF_VJP, VJP_OF_JVP)

Jvp = Vjp
ZerosLike = Callable[[Any], Any]


def nested(request: Request, vjp: Vjp, jvp: Jvp, zeros_like: ZerosLike) -> Function:
    """The request's nesting, or its reverse-mode derivative if it has none."""
    if not request.nesting:
        return derivative(request, vjp)
    function, arity, wrt = differentiable_outputs(request), request.arity, request.wrt
    first = stepped(jvp, function, arity, wrt)
    if request.nesting == JVP:
        return first

    def twice_forward(*arguments: Any) -> Sequence[Any]:
        lower, second = arguments[: -len(wrt)], arguments[-len(wrt) :]
        # The first tangents stand still. They are named so that an inner vjp knows that it is differentiated.
        return jvp(first, lower, (*wrt, *range(arity, len(lower))), [*second, *map(zeros_like, second)])

    def mixed(*arguments: Any) -> Sequence[Any]:
        inputs, cotangents, tangents = arguments[:arity], arguments[arity : -len(wrt)], arguments[-len(wrt) :]
        if request.nesting == JVP_OF_VJP:
            by_inputs = jvp(stepped(vjp, function, arity, wrt), [*inputs, *cotangents], wrt, tangents)
        else:
            by_inputs = vjp(first, [*inputs, *tangents], wrt, cotangents)
        return (*by_inputs, *first(*inputs, *tangents))

    return twice_forward if request.nesting == JVP_OF_JVP else mixed


def transposed(vjp: Vjp, zeros_like: ZerosLike, reset: Callable[[], object] = lambda: None) -> Jvp:
    """A gradient is linear in its cotangents, so its gradient by those is the forward-mode derivative.

    That takes a first call to learn the shapes of the results, after which `reset` undoes what it has drawn.
    """

    def jvp(function: Function, arguments: Sequence[Any], wrt: Sequence[int], tangents: Sequence[Any]) -> Sequence[Any]:
        cotangents, count = [zeros_like(result) for result in function(*arguments)], len(arguments)
        reset()
        gradient = stepped(vjp, function, count, wrt)
        return vjp(gradient, [*arguments, *cotangents], range(count, count + len(cotangents)), tangents)

    return jvp


def by_reverse_mode(
    request: Request, vjp: Vjp, zeros_like: ZerosLike, reset: Callable[[], object] = lambda: None
) -> Function:
    """Whatever derivative the request asks for, from reverse mode alone."""
    return nested(request, vjp, transposed(vjp, zeros_like, reset), zeros_like)
