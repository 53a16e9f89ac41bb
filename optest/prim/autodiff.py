"""Reverse-mode differentiation of the graph. Gradients are graph too, so every order follows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from optest.prim import primitives as p
from optest.prim.errors import OpError
from optest.prim.kinds import FLOATING
from optest.prim.sizes import differ, same_shape
from optest.prim.tensor import Node, Tensor, lift, redirect

Gradients = list[Tensor | None]


def watch(x: Tensor) -> Tensor:
    """The same value under a new identity, so that only what is computed from here on counts as depending on it."""
    return redirect([x], [x], lambda cotangents, needed: cotangents)[0]


def backward(outputs: Sequence[Tensor], cotangents: Sequence[Any], inputs: Sequence[Tensor]) -> Gradients:
    """Pull cotangents back to watched inputs. None stands for zero, in both."""
    if not inputs:
        return []
    nodes = _nodes_after(max(x.number for x in inputs), outputs)
    dependent = {x.number for x in inputs}
    for node in nodes:
        differentiable = node.primitive is None or node.primitive.vjp is not None
        if differentiable and any(x.number in dependent for x in node.operands):
            dependent.update(result.number for result in node.results if result.dtype in FLOATING)

    gradients: dict[int, Tensor] = {}

    def accumulate(x: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            gradients[x.number] = gradients[x.number] + gradient if x.number in gradients else gradient

    for out, cotangent in zip(outputs, cotangents, strict=True):
        if cotangent is not None and out.number in dependent:
            accumulate(out, _shaped_like(lift(cotangent), out))
    for node in reversed(nodes):
        incoming = [gradients.pop(result.number, None) for result in node.results]
        if any(cotangent is not None for cotangent in incoming):
            needed = [x.number in dependent for x in node.operands]
            pulled = node.pull(incoming, needed) if node.pull else _pull_primitive(node, incoming[0], needed)
            for x, need, gradient in zip(node.operands, needed, pulled, strict=True):
                accumulate(x, gradient if need else None)
    return [gradients.get(x.number) for x in inputs]


def pull_back(
    function: Callable[..., Sequence[Any]], arguments: Sequence[Tensor], wrt: Sequence[int], cotangents: Sequence[Any]
) -> list[Tensor]:
    """The gradients of a flat function for the arguments at `wrt`, with zeros where it does not depend on one."""
    watched = [watch(x) if position in wrt else x for position, x in enumerate(arguments)]
    inputs = [watched[position] for position in wrt]
    return or_zeros(backward([lift(out) for out in function(*watched)], cotangents, inputs), inputs)


def or_zeros(gradients: Sequence[Tensor | None], inputs: Sequence[Tensor]) -> list[Tensor]:
    return [p.zeros_like(x) if gradient is None else gradient for gradient, x in zip(gradients, inputs, strict=True)]


def _nodes_after(start: int, outputs: Sequence[Tensor]) -> list[Node]:
    found: dict[int, Node] = {}
    pending = list(outputs)
    while pending:
        node = pending.pop().node
        if node is not None and node.number > start and node.number not in found:
            found[node.number] = node
            pending += node.operands
    return [found[number] for number in sorted(found)]


def _pull_primitive(node: Node, cotangent: Any, needed: Sequence[bool]) -> Gradients:
    assert node.primitive is not None and node.primitive.vjp is not None
    gradients: Gradients = []
    for position, x in enumerate(node.operands):
        gradient = None
        if needed[position]:
            gradient = node.primitive.vjp(cotangent, node.results[0], position, *node.operands, **node.parameters)
        gradients.append(None if gradient is None else p.cast(p.sum_to(gradient, x.shape), x.dtype))
    return gradients


def _shaped_like(cotangent: Tensor, out: Tensor) -> Tensor:
    """A cotangent has its result's shape, even where the two were given different unknown sizes."""
    if same_shape(cotangent.shape, out.shape):
        return cotangent
    if cotangent.ndim != out.ndim or any(map(differ, cotangent.shape, out.shape)):
        raise OpError(f"a result has shape {out.shape}, but its cotangent has shape {cotangent.shape}")
    renamed = watch(cotangent)
    renamed.shape = out.shape
    return renamed
