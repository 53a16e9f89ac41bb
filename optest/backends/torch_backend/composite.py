"""The composite routes, each with the evidence that it is one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from optest.backends import rules
from optest.backends.base import Function, Request, derivative
from optest.backends.op_names import blacklist_note, blacklisted, names_at, plain_name, refuse_blacklisted
from optest.backends.torch_backend import private
from optest.backends.torch_backend.autograd import vjp
from optest.backends.torch_backend.lowering import Ledger, Lowering, with_decomposed_forward
from optest.backends.torch_backend.ops import (
    Survey,
    has_rule,
    is_glue,
    is_primitive,
    is_view_gradient,
    listing,
    may_draw,
    name_of,
    survey,
)
from optest.errors import RouteNotTaken, Unsupported

FORWARD, BACKWARD = "forward", "backward"


@dataclass(frozen=True)
class Route:
    """The derivative that a request asks for, as a function of tensors."""

    function: Function
    proof: str
    text: str = ""


class _Blacklist:
    """Answers whether an op stays a kernel, and remembers which entries were the reason."""

    def __init__(self, request: Request, orders: range) -> None:
        self._request, self._orders = request, orders
        self.honoured: set[str] = set()

    def keeps(self, op: Any) -> bool:
        if not self._request.blacklist:
            return False
        entries = blacklisted(self._request, names_at(name_of(op), self._orders))
        self.honoured.update(entries)
        return bool(entries)


def composite_route(request: Request, tensors: Sequence[Any]) -> Route:
    inputs = tensors[: request.arity]
    if request.gradient:
        return _by_rule(request, tensors)
    if request.own_composite:
        return _own(request, inputs)
    # Replacing the forward replaces every gradient too. Replacing the backward leaves the forward a kernel.
    refuse_blacklisted(request, range(request.variant == BACKWARD, request.order + 1))
    found = survey(request.function, request, inputs)
    custom = [op for op in found.custom_ops if not has_rule(op)]
    if found.functions or custom:
        raise Unsupported(f"{_custom_names(found.functions, custom)} has no decomposition; give one as composite_api")
    return _backward(request, tensors) if request.variant == BACKWARD else _forward(request, found, inputs)


def _custom_names(functions: frozenset[Any], ops: Sequence[Any]) -> str:
    return ", ".join(sorted(kind.__name__.removesuffix("Backward") for kind in functions)) or listing(ops)


def _by_rule(request: Request, tensors: Sequence[Any]) -> Route:
    def handle(op: Any, args: Any, kwargs: Any) -> Any:
        ops.append(op)
        return op(*args, **kwargs)

    refuse_blacklisted(request, range(1, request.order + 1))
    ops: list[Any] = []
    outputs = request.function(*tensors[: request.arity])
    first = rules.derived(replace(request, order=1), vjp, torch.zeros_like)
    with private.intercept(handle):
        first(outputs, *tensors[: request.arity + len(request.outputs)])
    names = {op: str(op.overloadpacket) for op in ops}
    others = [names[op] for op in ops if not (is_primitive(op) or is_glue(op))]
    kernels = [names[op] for op in ops if plain_name(name_of(op)) in names_at(request.op, range(1, 2))]
    proof = rules.proof(request, names.values(), others, kernels) + blacklist_note(request)
    return Route(rules.derivative(request, vjp, torch.zeros_like), proof, "\n".join(map(str, ops)))


def _own(request: Request, inputs: Sequence[Any]) -> Route:
    found = survey(request.function, request, inputs)
    kernel = _survey_kernel(request, inputs)
    functions = found.functions & kernel.functions
    custom = [op for op in found.custom_ops if op in kernel.ops]
    if functions or custom:
        raise RouteNotTaken(f"composite_api calls {_custom_names(functions, custom)}, the op that it should decompose")
    if len(kernel.ops) == 1 and not kernel.functions and kernel.ops[0] in found.ops:
        raise Unsupported(f"composite_api calls {listing(kernel.ops)}, which is all that python_api does")
    proof = f"Autograd over composite_api, which calls {listing(found.ops) or 'only views and copies'}."
    return Route(derivative(request, vjp), proof + blacklist_note(request), "\n".join(map(str, found.ops)))


def _survey_kernel(request: Request, inputs: Sequence[Any]) -> Survey:
    nothing = Survey((), frozenset())
    try:
        return survey(request.kernel, request, inputs) if request.kernel else nothing
    except Exception:
        # The kernel route reports this. A composite that runs where its kernel does not is not that kernel.
        return nothing


def _forward(request: Request, found: Survey, inputs: Sequence[Any]) -> Route:
    blacklist = _Blacklist(request, range(request.order + 1))
    whole = [op for op in found.ops if not has_rule(op)]
    # A rule that fires beside the op that does the work says nothing about that op.
    blocking = [op for op in whole if not is_primitive(op) or plain_name(name_of(op)) == plain_name(request.op)]
    if blocking := [op for op in blocking if not blacklist.keeps(op)]:
        raise Unsupported(f"PyTorch has no decomposition of {listing(blocking)} into simpler ops")
    wanted = {op for op in found.ops if has_rule(op) and not blacklist.keeps(op)}
    if not wanted:
        if blacklist.honoured:
            raise Unsupported(f"prim_blacklist keeps {', '.join(sorted(blacklist.honoured))} as a kernel")
        raise Unsupported(f"nothing to decompose: the function calls only {listing(whole) or 'views and copies'}")

    ledger = Ledger()
    with_decomposed_forward(request.function, wanted.__contains__, blacklist.keeps, ledger)(*inputs)
    if left := wanted - ledger.replaced():
        raise Unsupported(f"PyTorch's rule for {listing(left)} leads back to the same kernel for these arguments")
    if (random := list(filter(may_draw, wanted))) and any(map(may_draw, ledger.kernels - {*found.ops})):
        raise Unsupported(f"PyTorch's rule for {listing(random)} need not draw the numbers that its kernel draws")
    # A tracer may call another op in the place of a wanted one, as it does for batch_norm.
    function = with_decomposed_forward(
        request.function, lambda op: op in wanted or op not in ledger.kernels, blacklist.keeps, None
    )
    proof = f"The rule for {listing(wanted)} fired and the op is gone from the forward that autograd differentiates."
    return Route(
        derivative(replace(request, function=function), vjp),
        proof + blacklist_note(request, blacklist.honoured),
        "\n".join(ledger.lines),
    )


def _backward(request: Request, tensors: Sequence[Any]) -> Route:
    blacklist = _Blacklist(request, range(1))

    def wanted(op: Any) -> bool:
        if "_backward" not in name_of(op):
            return False
        return not is_view_gradient(op) or plain_name(name_of(op)) == f"{plain_name(request.op)}_grad"

    def nested(last: Ledger | None) -> Function:
        def around(inner: bool) -> AbstractContextManager[object]:
            return Lowering(wanted, blacklist.keeps, None if inner else last).mode

        pull_back: Callable[..., Any] = partial(vjp, around_backward=around)
        return derivative(request, pull_back)

    ledger = Ledger()
    nested(ledger)(*tensors)
    replaced = [op for op in ledger.replaced() if wanted(op)]
    if not replaced:
        if blacklist.honoured:
            raise Unsupported(f"prim_blacklist keeps {', '.join(sorted(blacklist.honoured))} as a kernel")
        raise Unsupported(f"the backward pass of order {request.order} calls no gradient kernel that has a rule")
    proof = f"The rule for {listing(replaced)} fired and the op is gone from the backward pass of this order."
    return Route(nested(None), proof + blacklist_note(request, blacklist.honoured), "\n".join(ledger.lines))
