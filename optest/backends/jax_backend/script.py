"""Source for a bug report: the same route in plain JAX."""

from __future__ import annotations

from optest.backends.base import Request, Unknown
from optest.backends.forward import JVP, JVP_OF_JVP
from optest.backends.op_names import plain_name
from optest.backends.scripts import batched_source, derivative_source
from optest.backends.sizes import argument_shapes

_IMPORTS = """import jax
import jax.numpy as jnp
import numpy as np

"""

_OF_WRT = """
def of_wrt(function, arguments, wrt):
    return lambda *x: list(function(*[x[wrt.index(i)] if i in wrt else a for i, a in enumerate(arguments)]))

"""

_JVP = """
def jvp(function, arguments, wrt, tangents):
    return jax.jvp(of_wrt(function, arguments, wrt), [arguments[i] for i in wrt], list(tangents))[1]

"""

_VJP = """
def vjp(function, arguments, wrt, cotangents):
    y, pull = jax.vjp(of_wrt(function, arguments, wrt), *[arguments[i] for i in wrt])
    # The conjugates give complex gradients in PyTorch's convention.
    return [dx.conj() for dx in pull([dy.conj().astype(out.dtype) for out, dy in zip(y, cotangents)])]

"""

_STRIP = '''

def stripped(function):
    """The function without its custom_jvp and custom_vjp rules."""
    from jax.extend import core

    def strip(value):
        if isinstance(value, core.Jaxpr):
            return value.replace(eqns=[plain(equation) for equation in value.eqns])
        if isinstance(value, core.ClosedJaxpr):
            return value.replace(jaxpr=strip(value.jaxpr))
        return tuple(map(strip, value)) if type(value) is tuple else value

    def plain(equation):
        body = equation.params.get("call_jaxpr") or equation.params.get("fun_jaxpr"){keep}
        if equation.primitive.name.startswith(("custom_jvp_call", "custom_vjp_call")) and body.eqns:
            return equation.replace(primitive=core.primitives.closed_call_p, params={{"call_jaxpr": strip(body)}})
        return equation.replace(params={{key: strip(value) for key, value in equation.params.items()}})

    return lambda *x: core.jaxpr_as_fun(strip(jax.make_jaxpr(function)(*x)))(*x)
'''

_KEEP = """
        if (equation.params.get("name") or body and body.jaxpr.debug_info.func_name) in {names}:
            return equation"""

_EXPORT = '''

def exported(program, function, x):
    """The program exported with unknown sizes."""
    scope = jax.export.SymbolicScope({bounds})
    shapes = [jax.export.symbolic_shape(text, scope=scope, like=a.shape) for text, a in zip({shapes}, x)]
    specs = [jax.ShapeDtypeStruct(shape, a.dtype) for shape, a in zip(shapes, x)]{cotangents}
    return jax.export.export(jax.jit(program){platforms})(*specs).call
'''

_COTANGENTS = """
    y = jax.eval_shape(function, *specs)
    specs += [y[i] for i in {outputs}]"""

_EVALUATE = """

def evaluate(function, arrays):
    floats = {{array.dtype.name for array in arrays if array.dtype.kind not in "iub"}}
    jax.config.update("jax_enable_x64", not floats or bool(floats & {{"float64", "complex128"}}))
    x = [jax.device_put(array, jax.devices({platform!r})[{index}]) for array in arrays]
    return [np.asarray(result) for result in {program}(*x)]
"""


def script_source(request: Request, device: str) -> str:
    steps = _OF_WRT + _JVP * bool(request.nesting) + _VJP * (request.nesting not in (JVP, JVP_OF_JVP))
    pieces = [_IMPORTS, steps * bool(request.order), derivative_source(request)]
    program = batched_source(request, "jax.vmap") if request.route == "vmap" else "derivative(function)"
    if request.route == "compiled":
        program = f"jax.jit({program})"
    if request.route == "composite" and not request.own_composite:
        names = sorted({plain_name(entry).removesuffix("_grad") for entry in request.blacklist})
        pieces.append(_STRIP.format(keep=_KEEP.format(names=names) if names else ""))
        program = "derivative(stripped(function))"
    if request.shapes is not None:
        pieces.append(_export_source(request, device))
        program = f"exported({program}, function, x)"
    platform, _, index = device.partition(":")
    return "".join(pieces) + _EVALUATE.format(platform=platform, index=index or 0, program=program)


def _export_source(request: Request, device: str) -> str:
    names: dict[str, str] = {}
    bounds = []
    shapes = []
    for position, shape in enumerate(request.shapes or ()):
        sizes = []
        for axis, size in enumerate(shape):
            if isinstance(size, Unknown) and not size.pinned:
                if size.group not in names:
                    names[size.group] = f"n{len(names)}"
                    bounds.append(f'f"{names[size.group]} >= {{x[{position}].shape[{axis}]}}"')
                sizes.append(names[size.group])
            else:
                sizes.append("_")
        shapes.append(", ".join(sizes))
    cotangents = _COTANGENTS.format(outputs=list(request.outputs)) if request.order else ""
    # A later cotangent is shaped like the argument whose gradient it weighs.
    count = request.arity + len(request.outputs)
    later = argument_shapes(
        request, range(request.arity), dict(zip(request.outputs, range(request.arity, count), strict=True))
    )
    if request.order > 1:
        cotangents += f"\n    specs += [specs[i] for i in {later[count:]}]"
    return _EXPORT.format(
        # The default is the machine's accelerator, if it has one.
        platforms=', platforms=["cpu"]' if device.startswith("cpu") else "",
        bounds=f"[{', '.join(bounds)}]",
        shapes=shapes,
        cotangents=cotangents,
    )
