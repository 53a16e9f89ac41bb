"""Hold what a function stops at its values for other inputs, so that its slopes are what its autodiff means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress, repeat
from typing import Any

import jax

from optest.backends.base import Function
from optest.backends.jax_backend import private


def has_stops(closed: Any) -> bool:
    return contains_stops(closed) and any(_moving(closed, [True] * len(closed.jaxpr.invars)))


def _moving(closed: Any, inputs: Sequence[bool]) -> list[bool]:
    """Which outputs these inputs reach by a way that is not stopped."""
    reached = {id(variable) for variable in compress(closed.jaxpr.invars, inputs)}
    for each in closed.jaxpr.eqns:
        operands, body = [id(variable) in reached for variable in each.invars], _body_with_stops(each)
        passes = any(operands) and each.primitive.name != "stop_gradient"
        reached.update(map(id, compress(each.outvars, _moving(body, operands) if body else repeat(passes))))
    return [id(variable) in reached for variable in closed.jaxpr.outvars]


def contains_stops(closed: Any) -> bool:
    return any(each.primitive.name == "stop_gradient" or _body_with_stops(each) for each in closed.jaxpr.eqns)


def _body_with_stops(equation: Any) -> Any:
    """What a function with a rule of its own does within is a matter for that rule."""
    body = None if private.custom_body(equation) else private.plain_body(equation)
    return body if body and contains_stops(body) else None


def holding(function: Function) -> Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]:
    def run(closed: Any, inputs: Sequence[Any], stop: Callable[[Any], Any]) -> Sequence[Any]:
        def step(equation: Any, operands: list[Any]) -> Sequence[Any]:
            if equation.primitive.name == "stop_gradient":
                return [stop(operands[0])]
            body = _body_with_stops(equation)
            return run(body, operands, stop) if body else private.apply(equation, operands)

        return private.interpreted(closed, step)(*inputs)

    def held(inputs: Sequence[Any], origin: Sequence[Any]) -> Sequence[Any]:
        closed, values = jax.make_jaxpr(lambda *arguments: function(*arguments))(*origin), list[Any]()

        def note(value: Any) -> Any:
            values.append(value)
            return value

        run(closed, origin, note)
        return run(closed, inputs, lambda _: values.pop(0))

    return held
