"""Forward mode and vmap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd import forward_ad

from optest.backends import batching, forward
from optest.backends.base import Function, Request
from optest.backends.torch_backend import private
from optest.backends.torch_backend.autograd import graph_nodes, marked, vjp
from optest.backends.torch_backend.exchange import reseed
from optest.backends.torch_backend.registration import custom_calls
from optest.errors import Unsupported


def forward_mode(request: Request, by_duals: bool) -> Function:
    reverse, along = (vjp, _dual_jvp) if by_duals else (_func_vjp, _func_jvp)

    def run(*arguments: Any) -> Sequence[Any]:
        function = forward.nested(request, reverse, along, lambda: reseed(arguments[0].device))
        if any(0 in x.stride() and x.numel() for x in arguments[: request.arity]):
            raise Unsupported("PyTorch gives no tangent to a tensor whose elements overlap")
        if not request.order:
            with _duals(arguments, request.wrt, [torch.ones_like(arguments[at]) for at in request.wrt]) as duals:
                return [x.detach() if isinstance(x, torch.Tensor) else x for x in request.function(*duals)]
        if by_duals and request.nesting == forward.JVP_OF_VJP:
            # Marking a dual would drop its tangent. With its cotangents marked, the backward is a differentiable one.
            arguments = tuple(marked(arguments, [*request.wrt, *range(request.arity, len(arguments))]))
        return function(*arguments)

    return run


def needs_duals(request: Request, inputs: Sequence[Any]) -> bool:
    """Dual tensors take any autograd Function. Nestings of other code go through `torch.func`, as users' do."""
    with custom_calls() as calls:
        outputs = request.function(*(x.clone() for x in marked(inputs, request.wrt)))
    if calls:
        with _duals(inputs, request.wrt, [torch.ones_like(inputs[at]) for at in request.wrt]) as duals:
            results = request.function(*duals)
            if any(forward_ad.unpack_dual(results[at]).tangent is None for at in request.outputs):
                raise Unsupported(f"the custom op {calls[0].op} has no forward-mode rule, so PyTorch drops its tangent")
    has_function = any(private.is_function_node(node) for node in graph_nodes(outputs))
    if has_function and request.nesting == forward.JVP_OF_JVP:
        raise Unsupported("PyTorch runs the jvp of an autograd Function with forward mode off, so it has none")
    return has_function or request.nesting not in forward.SECOND_ORDER


@contextmanager
def _duals(arguments: Sequence[Any], wrt: Sequence[int], tangents: Sequence[Any]) -> Iterator[list[Any]]:
    given = dict(zip(wrt, tangents, strict=True))
    with forward_ad.dual_level():
        yield [forward_ad.make_dual(x, given[at]) if at in given else x for at, x in enumerate(arguments)]


def _dual_jvp(function: Function, arguments: Sequence[Any], wrt: Sequence[int], tangents: Sequence[Any]) -> list[Any]:
    with _duals(arguments, wrt, tangents) as duals:
        pairs = [forward_ad.unpack_dual(result) for result in function(*duals)]
    return [torch.zeros_like(x) if tangent is None else tangent for x, tangent in pairs]


def _func_jvp(function: Function, arguments: Sequence[Any], wrt: Sequence[int], tangents: Sequence[Any]) -> Any:
    primals = tuple(arguments[at] for at in wrt)
    return torch.func.jvp(forward.of_wrt(function, arguments, wrt), primals, tuple(tangents))[1]


def _func_vjp(function: Function, arguments: Sequence[Any], wrt: Sequence[int], cotangents: Sequence[Any]) -> Any:
    return torch.func.vjp(forward.of_wrt(function, arguments, wrt), *(arguments[at] for at in wrt))[1](
        tuple(cotangents)
    )


def batched(request: Request) -> Function:
    step = vjp if request.variant == batching.GRADIENT_OF_VMAP else _func_vjp
    return private.looping_quietly()(batching.batched(request, torch.vmap, step))
