"""The part of a standalone script that is the same for every framework with a `vjp`."""

from __future__ import annotations

from optest.backends.base import Request

_PULL_BACK = """
def pull_back(function, arity, wrt):
    return lambda *arguments: vjp(function, arguments[:arity], wrt, arguments[arity:])

"""


def derivative_source(request: Request) -> str:
    """Define `derivative(function)` as `base.derivative` would nest it, on the script's own `vjp`."""
    if request.order == 0:
        return "\ndef derivative(function):\n    return function\n"
    chosen = f"[y for i, y in enumerate(function(*x)) if i in {list(request.outputs)}]"
    lines = ["def derivative(function):", f"    order0 = lambda *x: {chosen}"]
    arity, wrt, results = request.arity, list(request.wrt), len(request.outputs)
    for order in range(request.order):
        lines.append(f"    order{order + 1} = pull_back(order{order}, {arity}, {wrt})")
        arity, wrt, results = arity + results, [*wrt, *range(arity, arity + results)], len(wrt)
    return "\n".join([_PULL_BACK, *lines, f"    return order{request.order}\n"])
