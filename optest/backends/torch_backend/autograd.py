"""A differentiable vector-Jacobian product on torch.autograd."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from optest.backends.base import Function
from optest.errors import Unsupported


def vjp(
    function: Function,
    arguments: Sequence[Any],
    wrt: Sequence[int],
    cotangents: Sequence[Any],
    around_backward: Callable[[bool], AbstractContextManager[object]] = nullcontext,
    twice: bool = False,
) -> list[Any]:
    """Pull the cotangents back. `around_backward` is told whether a higher order follows."""
    # Only an enclosing vjp marks cotangents. The outermost runs the plain backward that training runs, since several
    # ops swap their gradient kernel for a formula once a graph is asked for.
    nested = any(cotangent.requires_grad for cotangent in cotangents)
    leaves = marked(arguments, wrt)
    with torch.enable_grad():
        results = function(*leaves)
        live = [position for position, result in enumerate(results) if getattr(result, "requires_grad", False)]
        outputs, inputs = [results[position] for position in live], [leaves[position] for position in wrt]
        gradients: Sequence[Any] = [None] * len(inputs)
        if live and inputs:
            with around_backward(nested):
                weights = [cotangents[position] for position in live]
                if twice:
                    _backward_keeping_graph(outputs, inputs, weights)
                gradients = torch.autograd.grad(outputs, inputs, weights, create_graph=nested, allow_unused=True)
    # autograd.grad skips this node in silence, because it leads to none of the inputs.
    if nested and any(node.name() == "torch::autograd::Error" for node in graph_nodes(gradients)):
        raise Unsupported("the backward is declared to be differentiable only once (once_differentiable)")
    return [
        torch.zeros_like(leaf) if gradient is None else gradient
        for leaf, gradient in zip(inputs, gradients, strict=True)
    ]


def _backward_keeping_graph(outputs: Sequence[Any], inputs: Sequence[Any], weights: Sequence[Any]) -> None:
    try:
        torch.autograd.grad(outputs, inputs, weights, retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        if "donated buffers" in str(error):
            raise Unsupported("torch.compile gave this backward its buffers, so it runs only once") from error
        raise


def marked(arguments: Sequence[Any], wrt: Sequence[int]) -> list[Any]:
    """The arguments, with those that get a gradient requiring one. Memory and strides are shared."""
    return [
        argument.detach().requires_grad_() if position in wrt and not argument.requires_grad else argument
        for position, argument in enumerate(arguments)
    ]


def graph_nodes(results: Iterable[Any], known: Container[Any] = ()) -> Iterator[Any]:
    """Every node of the autograd graph behind the results, as far as the known ones."""
    pending: list[Any] = [getattr(result, "grad_fn", None) for result in results]
    seen: set[Any] = {None}
    while pending:
        node = pending.pop()
        if node not in seen and node not in known:
            seen.add(node)
            yield node
            pending.extend(parent for parent, _ in node.next_functions)
