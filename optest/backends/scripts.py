"""The part of a standalone script that is the same for every framework with a `vjp`."""

from __future__ import annotations

from optest.backends.base import Request
from optest.backends.batching import GRADIENT_OF_VMAP
from optest.backends.forward import JVP, JVP_OF_JVP, JVP_OF_VJP, VJP_OF_JVP

_PULL_BACK = """
def pull_back(function, arity, wrt):
    return lambda *arguments: vjp(function, arguments[:arity], wrt, arguments[arity:])

"""


# Of the arguments `a`, the first `n` are inputs and the last `k` tangents.
_FORWARD = {
    JVP: "first",
    JVP_OF_JVP: "lambda *a: jvp(first, a[:-k], wrt, a[-k:])",
    JVP_OF_VJP: "lambda *a: [*jvp(lambda *b: vjp(chosen, b[:n], wrt, b[n:]), a[:-k], wrt, a[-k:]), "
    "*first(*a[:n], *a[-k:])]",
    VJP_OF_JVP: "lambda *a: [*vjp(first, [*a[:n], *a[-k:]], wrt, a[n:-k]), *first(*a[:n], *a[-k:])]",
}


def derivative_source(request: Request) -> str:
    """Define `derivative(function)` as the backend would nest it, on the script's own `vjp` and `jvp`."""
    if request.order == 0:
        return "\ndef derivative(function):\n    return function\n"
    chosen = f"[y for i, y in enumerate(function(*x)) if i in {list(request.outputs)}]"
    if request.nesting:
        lines = [
            f"n, k, wrt = {request.arity}, {len(request.wrt)}, {list(request.wrt)}",
            f"chosen = lambda *x: {chosen}",
            "first = lambda *a: jvp(chosen, a[:n], wrt, a[n:])",
            f"return {_FORWARD[request.nesting]}",
        ]
        return "\n    ".join(["\ndef derivative(function):", *lines]) + "\n"
    lines = ["def derivative(function):", f"    order0 = lambda *x: {chosen}"]
    arity, wrt, results = request.arity, list(request.wrt), len(request.outputs)
    for order in range(request.order):
        lines.append(f"    order{order + 1} = pull_back(order{order}, {arity}, {wrt})")
        arity, wrt, results = arity + results, [*wrt, *range(arity, arity + results)], len(wrt)
    return "\n".join([_PULL_BACK, *lines, f"    return order{request.order}\n"])


def batched_source(request: Request, vmap: str) -> str:
    """The program of the vmap route, given the name of the framework's function."""
    if request.variant == GRADIENT_OF_VMAP:
        return f"derivative({vmap}(function, {request.axes[: request.arity]}))"
    return f"{vmap}(derivative(function), {request.axes})"
