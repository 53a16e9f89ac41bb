"""Everything that the backend uses of `jax.extend`, of jaxpr parameters and of XLA's options. None of it is stable."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from optest.backends.framework import private_lookup

_CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr")


_api = private_lookup(f"JAX {jax.__version__}", tested="0.6 to 0.12")


def _core(name: str) -> Any:
    return _api("jax.extend.core", name)


def export(name: str) -> Any:
    """A member of `jax.export`, which in JAX 0.6.0 cannot be imported unless absl-py happens to be installed."""
    return _api("jax.export", name)


def x64_in_thread(enabled: bool) -> Any:
    return _api("jax" if hasattr(jax, "enable_x64") else "jax.experimental", "enable_x64")(enabled)


@cache
def quick_options(own_generator: bool) -> dict[str, Any] | None:
    """Options that make a small program cheap to compile on CPU, or None if this XLA does not know them.

    They skip LLVM's optimiser. XLA's older code generator halves the time again, but its `tanh` and the like are not
    the ones that users get, so it is only for programs whose arithmetic is checked elsewhere.
    """
    options = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
    if not own_generator:
        options["xla_cpu_use_fusion_emitters"] = False
    try:
        jax.jit(lambda: 0).lower().compile(options)
    except RuntimeError:
        return None if own_generator else quick_options(True)
    return options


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


def inner_jaxprs(equation: Any) -> list[Any]:
    values = [item for value in equation.params.values() for item in (value if isinstance(value, tuple) else [value])]
    kinds = (_core("ClosedJaxpr"), _core("Jaxpr"))
    return [getattr(value, "jaxpr", value) for value in values if isinstance(value, kinds)]


def equations(jaxpr: Any) -> Iterator[Any]:
    """The equations of a jaxpr, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_jaxprs(equation):
            yield from equations(inner)


def release_constants(closed: Any) -> None:
    """Give a trace copies of the user's numpy arrays.

    JAX 0.10 wraps each in a `TypedNdArray`, and hands out that one for as long as it lives, with 64 bits on or off.
    """
    inner = (x for each in equations(closed.jaxpr) for x in each.params.values() if isinstance(x, _core("ClosedJaxpr")))
    wide = []
    for consts in (each.consts for each in (closed, *inner) if isinstance(each.consts, list)):
        for at in (at for at in range(len(consts)) if type(consts[at]).__name__ == "TypedNdArray"):
            wide += [weakref.ref(consts[at])] * (consts[at].dtype.name in ("float64", "int64", "uint64", "complex128"))
            consts[at] = np.array(consts[at])
    if any(each() is not None for each in wide):
        jax.clear_caches()


def map_equations(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change the equations of any jaxpr in a value. What has not changed keeps its identity, and so JAX's caches."""
    # From JAX 0.11 the two are one class, whose `jaxpr` is itself.
    if isinstance(value, _core("Jaxpr")):
        changed = [change(equation) for equation in value.eqns]
        return value if _same(changed, value.eqns) else value.replace(eqns=changed)
    if isinstance(value, _core("ClosedJaxpr")):
        jaxpr = map_equations(value.jaxpr, change)
        return value if jaxpr is value.jaxpr else value.replace(jaxpr=jaxpr)
    if isinstance(value, tuple):
        items = tuple(map_equations(item, change) for item in value)
        return value if _same(items, value) else items
    return value


def _same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))


def with_barriers(closed: Any) -> Callable[..., Any]:
    """The jaxpr as a function in which XLA may not simplify across equations, since eager mode compiles each alone.

    Under a plain jit, `log(exp(x))` never overflows, `x + 1 - 1` is `x`, and bfloat16 is rounded less often.
    """

    def step(equation: Any, operands: Sequence[Any]) -> Sequence[Any]:
        if body := custom_body(equation) or _called(equation):
            return with_barriers(body)(*operands)
        if equation.primitive.name == "dot_general":
            return _flat_barrier(apply(equation, _flat_barrier(operands)))
        return apply(equation, jax.lax.optimization_barrier(operands))

    return interpreted(closed, step)


def interpreted(closed: Any, step: Callable[[Any, list[Any]], Sequence[Any]]) -> Callable[..., Any]:
    """The jaxpr as a function in which `step(equation, operands)` gives the results of each equation."""

    def evaluate(*arguments: Any) -> list[Any]:
        jaxpr = closed.jaxpr
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*closed.consts, *arguments), strict=True))

        def read(variables: Sequence[Any]) -> list[Any]:
            return [variable.val if is_literal(variable) else values[variable] for variable in variables]

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, step(equation, read(equation.invars)), strict=True))
        return read(jaxpr.outvars)

    return evaluate


def is_literal(variable: Any) -> bool:
    return isinstance(variable, _core("Literal"))


def plain_body(equation: Any) -> Any:
    """What an equation calls once on its own operands, if it is such a call."""
    if equation.primitive.name in ("jit", "pjit"):
        return equation.params["jaxpr"]
    if equation.primitive.name in ("checkpoint", "remat", "remat2"):
        return _core("ClosedJaxpr")(equation.params["jaxpr"], ())
    return custom_body(equation) or _called(equation)


def _flat_barrier(values: Sequence[Any]) -> list[Any]:
    """A barrier that carries no layout. XLA on CPU aborts when one passes a transposed layout to a batched product."""
    flat = jax.lax.optimization_barrier([jax.numpy.ravel(value) for value in values])
    return [array.reshape(jax.numpy.shape(value)) for array, value in zip(flat, values, strict=True)]


def _called(equation: Any) -> Any:
    return equation.params["call_jaxpr"] if equation.primitive.name == "closed_call" else None


def apply(equation: Any, operands: Sequence[Any]) -> Sequence[Any]:
    params = equation.primitive.get_bind_params(equation.params)
    # Older releases pass an equation's inner functions by position.
    functions, params = params if isinstance(params, tuple) else ((), params)
    with equation.ctx.manager:
        results = equation.primitive.bind(*functions, *operands, **params)
    return results if equation.primitive.multiple_results else [results]


def has_rule_of_jax(equation: Any) -> bool:
    """Whether JAX itself says how the equation is differentiated."""
    if body := custom_body(equation):
        return "/jax/_src/" in str(getattr(body.jaxpr.debug_info, "func_src_info", "")).replace("\\", "/")
    return bool(plain_body(equation)) or is_primitive(equation)


def is_plain_call(equation: Any) -> bool:
    return bool(plain_body(equation)) and not custom_body(equation)


def is_primitive(equation: Any) -> bool:
    return equation.primitive.name in _primitives_of_jax()


@cache
def _primitives_of_jax() -> frozenset[str]:
    found = (x for home in (jax.lax, jax.lax.linalg) for name, x in vars(home).items() if name.endswith("_p"))
    return frozenset({"stop_gradient", "add_any", *(primitive.name for primitive in found)}) - {"custom_linear_solve"}
