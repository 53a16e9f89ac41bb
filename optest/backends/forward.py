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
Like = Callable[[Any], Any]


def of_wrt(function: Function, arguments: Sequence[Any], wrt: Sequence[int]) -> Function:
    """As a function of the arguments at `wrt` alone."""

    def partial(*chosen: Any) -> Sequence[Any]:
        given = dict(zip(wrt, chosen, strict=True))
        return tuple(function(*(given.get(at, x) for at, x in enumerate(arguments))))

    return partial


def nested(request: Request, vjp: Vjp, jvp: Jvp, reset: Callable[[], object] = lambda: None) -> Function:
    """The request's nesting, or its reverse-mode derivative if it has none."""
    if not request.nesting:
        return derivative(request, vjp)
    function, arity, wrt = differentiable_outputs(request), request.arity, request.wrt
    first = stepped(jvp, function, arity, wrt)
    if request.nesting == JVP:
        return first
    if request.nesting == JVP_OF_JVP:
        return stepped(jvp, first, arity + len(wrt), wrt)

    def mixed(*arguments: Any) -> Sequence[Any]:
        inputs, cotangents, tangents = arguments[:arity], arguments[arity : -len(wrt)], arguments[-len(wrt) :]
        if request.nesting == JVP_OF_VJP:
            by_inputs = jvp(stepped(vjp, function, arity, wrt), [*inputs, *cotangents], wrt, tangents)
        else:
            by_inputs = vjp(first, [*inputs, *tangents], wrt, cotangents)
        # A random op must draw the same in both calls.
        reset()
        return (*by_inputs, *first(*inputs, *tangents))

    return mixed


def by_reverse_mode(
    request: Request, vjp: Vjp, ones_like: Like, reset: Callable[[], object] = lambda: None
) -> Function:
    """Whatever derivative the request asks for, from reverse mode alone.

    A gradient is linear in its cotangents, so its gradient by those is the forward-mode derivative. That takes a first
    call to learn the shapes of the results, after which `reset` undoes what the call has drawn.
    """

    def transposed(function: Function, arguments: Sequence[Any], wrt: Sequence[int], *tangents: Sequence[Any]) -> Any:
        cotangents, count = [ones_like(result) for result in function(*arguments)], len(arguments)
        reset()
        given = [*arguments, *cotangents]
        function = stepped(vjp, function, count, wrt)
        for earlier in tangents[:-1]:
            function, given = stepped(vjp, function, len(given), wrt), [*given, *earlier]
        # Earlier tangents are named too, so that an inner vjp knows that it is differentiated.
        return vjp(function, given, range(count, len(given)), tangents[-1])[: len(cotangents)]

    if request.nesting != JVP_OF_JVP:
        return nested(request, vjp, transposed, reset)
    function, arity, wrt = differentiable_outputs(request), request.arity, request.wrt
    return lambda *given: transposed(function, given[:arity], wrt, given[arity : -len(wrt)], given[-len(wrt) :])
