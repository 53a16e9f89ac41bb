"""Everything that the backend uses of `jax.extend`, of jaxpr parameters and of XLA's options. None of it is stable."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any

import jax

from optest.errors import Unsupported

# Small programs run a few times, so compiling is nearly all of their cost. This skips LLVM's optimiser and keeps
# XLA's own passes and code generator.
QUICK = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
# This pass removes optimisation barriers before the last rounds of simplifying and fusing.
KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}

_CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr")


@cache
def _api(module: str, name: str) -> Any:
    try:
        return attrgetter(name)(import_module(module))
    except (ImportError, AttributeError) as error:
        raise Unsupported(
            f"this route needs {module}.{name}, which JAX {jax.__version__} lacks; it is known to work with 0.10"
        ) from error


def _core(name: str) -> Any:
    return _api("jax.extend.core", name)


def as_function(closed: Any) -> Callable[..., Any]:
    return _core("jaxpr_as_fun")(closed)


def custom_body(equation: Any) -> Any:
    """The plain function behind a `custom_jvp` or `custom_vjp`, or None for any other equation."""
    if equation.primitive.name not in _CUSTOM_RULES:
        return None
    return equation.params.get("call_jaxpr") or equation.params["fun_jaxpr"]


def function_name(equation: Any) -> str:
    """The name of the function that an equation calls, if it calls one."""
    if body := custom_body(equation):
        return getattr(body.jaxpr.debug_info, "func_name", "") or "a function"
    return equation.params.get("name") or ""


def as_plain_call(equation: Any, body: Any) -> Any:
    return equation.replace(primitive=_core("primitives.closed_call_p"), params={"call_jaxpr": body})


def inner_jaxprs(value: Any) -> Iterator[Any]:
    """The open jaxprs in a parameter of an equation."""
    if isinstance(value, (tuple, list)):
        for item in value:
            yield from inner_jaxprs(item)
    elif isinstance(value, (_core("ClosedJaxpr"), _core("Jaxpr"))):
        yield getattr(value, "jaxpr", value)


def map_equations(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change the equations of any jaxpr in a value. What has not changed keeps its identity, and so JAX's caches."""
    if isinstance(value, _core("ClosedJaxpr")):
        jaxpr = map_equations(value.jaxpr, change)
        return value if jaxpr is value.jaxpr else value.replace(jaxpr=jaxpr)
    if isinstance(value, _core("Jaxpr")):
        equations = [change(equation) for equation in value.eqns]
        return value if _same(equations, value.eqns) else value.replace(eqns=equations)
    if isinstance(value, tuple):
        items = tuple(map_equations(item, change) for item in value)
        return value if _same(items, value) else items
    return value


def _same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))


def with_barriers(closed: Any) -> Callable[..., Any]:
    """The jaxpr as a function in which XLA may not look from one equation into another.

    Eager mode compiles each of them alone. Fused, a float16 square would not overflow and `x + 1 - 1` would be `x`.
    """
    literal = _core("Literal")

    def evaluate(*arguments: Any) -> list[Any]:
        jaxpr = closed.jaxpr
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*closed.consts, *arguments), strict=True))

        def read(variables: Sequence[Any]) -> list[Any]:
            return [variable.val if isinstance(variable, literal) else values[variable] for variable in variables]

        for equation in jaxpr.eqns:
            if body := custom_body(equation):
                results = with_barriers(body)(*read(equation.invars))
            else:
                operands = jax.lax.optimization_barrier(read(equation.invars))
                with equation.ctx.manager:
                    results = equation.primitive.bind(*operands, **equation.params)
                results = results if equation.primitive.multiple_results else [results]
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    return evaluate
