"""A function of `gradcheck`'s, as one that can be called on copies.

`gradcheck` passes the very tensors that it was given, and changes them in place. So a function may ignore an argument
and reach it through a module or a closure, register it as a parameter, or take a gradient by it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from optest.backends import modules
from optest.backends.calling import argument_names
from optest.backends.contents import Contents, Found
from optest.backends.torch_backend import private
from optest.backends.torch_backend.autograd import graph_nodes
from optest.errors import Unsupported, tried
from optest.samples.case import is_numeric
from optest.samples.template import leaves


@dataclass(frozen=True)
class _OnCopies:
    function: Callable[..., Any]
    originals: Sequence[Any]
    # The copies require a gradient even in a forward alone.
    marks: bool = False
    # They also take the places of the originals in all that the function holds.
    replaces: bool = False

    @property
    def __signature__(self) -> inspect.Signature:
        names = argument_names(self.function, len(self.originals))
        return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names])

    @cached_property
    def _copy(self) -> Callable[[Callable[[Found], Any]], Any]:
        contents = Contents(self.function, lambda value: any(value is x for x in filter(_is_trained, self.originals)))
        return contents.copier(contents.replaceable())

    def __reduce__(self) -> tuple[Any, ...]:
        """For a script. What was found by identity is looked for again there."""
        return _OnCopies, (self.function, self.originals, self.marks, self.replaces)

    def __call__(self, *args: Any) -> Any:
        copies = {id(x): copy for x, copy in zip(self.originals, args, strict=True) if _is_trained(x)}
        for original in filter(_is_trained, self.originals):
            if self.marks:
                copies[id(original)].requires_grad_()
            if isinstance(original, torch.nn.Parameter):
                private.mark_as_parameter(copies[id(original)])
        return (self._copy(lambda each: copies[id(each.value)]) if self.replaces else self.function)(*args)


def _is_trained(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def on_copies(function: Callable[..., Any], args: Sequence[Any]) -> tuple[Callable[..., Any], tuple[int, ...] | None]:
    """The function, changed no more than it must be, and those of its outputs that require a gradient, if any does."""

    def outputs(function: Callable[..., Any], is_marked: bool) -> list[Any]:
        copies = {id(x): x.detach().clone().requires_grad_(is_marked) for x in filter(_is_trained, args)}
        return [x for x in leaves(function(*(copies.get(id(x), x) for x in args))) if is_numeric(x)]

    adapted = plain = _OnCopies(function, args)
    if _reaches(found := outputs(adapted, True), args):
        adapted = replace(adapted, replaces=True)
        if _reaches(found := outputs(adapted, True), args):
            raise Unsupported("the function reaches an argument by a way in which no copy can take its place")
    if tried(partial(outputs, adapted, False)) is None:
        adapted = replace(adapted, marks=True)
    is_needed = adapted is not plain or any(isinstance(x, torch.nn.Parameter) for x in args)
    chosen = adapted if is_needed else modules.with_fixed_state(function)
    return chosen, tuple(at for at, output in enumerate(found) if _is_trained(output)) or None


def _reaches(outputs: Sequence[Any], args: Sequence[Any]) -> bool:
    """Whether a gradient of the outputs would flow to these tensors themselves."""
    ends = {torch.autograd.graph.get_gradient_edge(x).node for x in filter(_is_trained, args)}
    return any(x is y for x in filter(_is_trained, outputs) for y in args) or not ends.isdisjoint(graph_nodes(outputs))
