"""The composite route: JAX differentiates a function's body in place of its `custom_jvp` or `custom_vjp` rule."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp

from optest.backends import rules
from optest.backends.base import Function, Request, derivative
from optest.backends.framework import first_line
from optest.backends.jax_backend import private
from optest.backends.jax_backend.autodiff import vjp
from optest.backends.jax_backend.refusals import NEEDS_VALUES
from optest.backends.op_names import blacklist_note, blacklisted, names_at, refuse_blacklisted
from optest.errors import RouteNotTaken, Unsupported

_GLUE = ("convert_element_type", "copy", "copy_p", "reshape", "broadcast_in_dim", "squeeze", "stop_gradient")


@dataclass
class _Stripper:
    request: Request
    stripped: set[str] = field(default_factory=set)
    honoured: set[str] = field(default_factory=set)

    def strip(self, closed: Any) -> Any:
        return private.map_equations(closed, self._change)

    def _change(self, equation: Any) -> Any:
        name = private.function_name(equation)
        if entries := blacklisted(self.request, names_at(name, range(self.request.order + 1))):
            self.honoured.update(entries)
            return equation
        if body := private.custom_body(equation):
            # Around an identity, the rule is the whole op: a gradient that is stopped, scaled or clipped.
            if not _work(body.jaxpr):
                return equation
            self.stripped.add(name)
            return private.as_plain_call(equation, self.strip(body))
        params = {key: private.map_equations(value, self._change) for key, value in equation.params.items()}
        changed = any(params[key] is not value for key, value in equation.params.items())
        return equation.replace(params=params) if changed else equation


def _work(jaxpr: Any) -> list[str]:
    """The primitives that compute something, at any depth."""
    leaves = (equation for equation in private.equations(jaxpr) if not private.inner_jaxprs(equation))
    return [equation.primitive.name for equation in leaves if equation.primitive.name not in _GLUE]


def _trace(function: Function, inputs: Sequence[Any]) -> Any:
    # JAX caches traces by function, and would keep them for as long as the case lives.
    return jax.make_jaxpr(lambda *arguments: function(*arguments))(*inputs)


def composite_route(request: Request, arguments: Sequence[Any]) -> tuple[Function, str]:
    """The derivative on the composite route, and its proof."""
    inputs = arguments[: request.arity]
    if request.gradient:
        return rules.derivative(request, vjp, jnp.zeros_like), _proof_of_rule(request, arguments)
    if request.own_composite:
        _refuse_same_op(request, inputs)
        return derivative(request, vjp), "JAX's autodiff over composite_api." + blacklist_note(request)
    if request.order == 0:
        raise Unsupported("JAX has no decomposition of a forward: it is made of primitives already")
    refuse_blacklisted(request, range(1, request.order + 1))
    stripper = _Stripper(request)
    try:
        stripper.strip(_trace(request.function, inputs))
    except NEEDS_VALUES as error:
        raise Unsupported(f"JAX cannot trace this function to find its rules: {first_line(error)}") from error
    if not stripper.stripped:
        if stripper.honoured:
            raise Unsupported(f"prim_blacklist keeps {', '.join(sorted(stripper.honoured))} as a kernel")
        raise Unsupported("nothing to decompose: the function has no custom_jvp or custom_vjp rule to strip")

    def plain(*arguments: Any) -> Sequence[Any]:
        return private.as_function(_Stripper(request).strip(_trace(request.function, arguments)))(*arguments)

    proof = f"The custom rule of {', '.join(sorted(stripper.stripped))} is gone from the jaxpr that was differentiated."
    return derivative(replace(request, function=plain), vjp), proof + blacklist_note(request, stripper.honoured)


def _proof_of_rule(request: Request, arguments: Sequence[Any]) -> str:
    refuse_blacklisted(request, range(1, request.order + 1))
    inputs, first = arguments[: request.arity], rules.derived(replace(request, order=1), vjp, jnp.zeros_like)
    try:
        outputs = _trace(request.function, inputs).out_avals
    except NEEDS_VALUES:
        outputs = request.function(*(jnp.ones(x.shape, x.dtype) for x in inputs))
    try:
        closed = _trace(first, [outputs, *arguments[: request.arity + len(request.outputs)]])
    except NEEDS_VALUES as error:
        raise RouteNotTaken(f"{rules.TITLE} cannot be traced: {first_line(error)}") from error
    equations = [each for each in private.equations(closed.jaxpr) if not private.is_plain_call(each)]
    names = [private.function_name(x) if private.custom_body(x) else x.primitive.name for x in equations]
    others = [name for name, x in zip(names, equations, strict=True) if not private.is_primitive(x)]
    return rules.proof(request, names, others, ()) + blacklist_note(request)


def _refuse_same_op(request: Request, inputs: Sequence[Any]) -> None:
    traces = []
    # What cannot be traced is reported by the route that it belongs to.
    with suppress(Exception):
        traces = [_trace(function, inputs).jaxpr for function in (request.kernel, request.function) if function]
    if len(traces) < 2:
        return
    kernel, composite = traces
    called = {_identity(equation) for equation in private.equations(composite) if private.custom_body(equation)}
    for equation in private.equations(kernel):
        # A rule that covers only a part of the kernel, such as a relu inside it, is a fair building block.
        body = private.custom_body(equation)
        if body and _identity(equation) in called and _work(body.jaxpr) == _work(kernel):
            name = private.function_name(equation)
            raise RouteNotTaken(f"composite_api calls {name} with its custom rule, the op that it should decompose")
    if str(kernel) == str(composite):
        raise Unsupported("composite_api traces to the very same program as python_api")


def _identity(equation: Any) -> tuple[str, str]:
    return equation.primitive.name, private.function_name(equation)


def decomposable_names() -> frozenset[str]:
    """The public functions that are themselves a custom rule. JAX has no table of those that call one."""
    names = set()
    for module in map(import_module, ("jax.nn", "jax.numpy", "jax.numpy.linalg", "jax.scipy.special")):
        for name, value in vars(module).items():
            layers = (value, getattr(value, "__wrapped__", None))
            if not name.startswith("_") and any(isinstance(each, (jax.custom_jvp, jax.custom_vjp)) for each in layers):
                names.add(name)
    return frozenset(names)
