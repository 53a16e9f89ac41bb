"""See that a case's `composite_api` is a decomposition, and not its kernel again."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from optest.backends.base import Function, Request
from optest.backends.paddle_backend import naming, private, tensors
from optest.backends.paddle_backend.modes import mode
from optest.backends.paddle_backend.tracing import trace
from optest.errors import RouteNotTaken, Unsupported


def _traced_ops(function: Function, request: Request, examples: Sequence[np.ndarray], place: Any) -> list[str]:
    # An error is reported by the route that it belongs to.
    with suppress(Exception), mode(place, static=True):
        return [step.name for step in trace(replace(request, function=function, order=0, shapes=None), examples).traced]
    return []


def _layers(function: Function, request: Request, examples: Sequence[np.ndarray], place: Any) -> set[str]:
    """The PyLayers that make the function's outputs. One further inside is a fair building block."""
    with suppress(Exception), mode(place, static=False):
        inputs = [tensors.to_tensor(array, place, strided=False) for array in examples[: request.arity]]
        for position in request.wrt:
            inputs[position].stop_gradient = False
        nodes = [output.grad_fn.name() for output in function(*inputs) if output.grad_fn is not None]
        return {node for node in nodes if private.USER_NODE.search(node)}
    return set()


def require_decomposed(request: Request, examples: Sequence[np.ndarray], place: Any) -> None:
    blacklist = naming.blacklist_of(request)
    if (judged := naming.at_order(request.op, request.order)) in blacklist:
        raise Unsupported(f"the blacklist keeps {judged} as a kernel")
    if request.kernel is None:
        return
    functions = (request.kernel, request.function)
    kernel, composite = (_traced_ops(function, request, examples, place) for function in functions)
    if kernel and kernel == composite:
        raise Unsupported("composite_api calls the very same ops as python_api")
    shared = ({*kernel} & {*composite} & {naming.plain(request.op)}) - blacklist
    if not kernel and not composite:
        shared = set.intersection(*(_layers(function, request, examples, place) for function in functions))
    if shared:
        raise RouteNotTaken(f"composite_api calls {naming.listed(sorted(shared))}, the op that it should decompose")
