"""A `torch.nn.Module` or `paddle.nn.Layer` as a function of its parameters, which leaves the module as it was."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any


def framework_of_module(candidate: object) -> str | None:
    kinds = {"torch": ("torch.nn", "Module"), "paddle": ("paddle.nn", "Layer")}
    found = (
        name for name, (home, kind) in kinds.items() if isinstance(candidate, getattr(sys.modules.get(home), kind, ()))
    )
    return next(found, None)


def parameters(candidate: Any) -> dict[str, Any]:
    """Empty for anything but a module."""
    return dict(candidate.named_parameters()) if framework_of_module(candidate) else {}


def functional(module: Any, wrap: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    """A function of a mapping from the parameters' names to tensors, and then of the module's own arguments."""
    own = copy.deepcopy(module)
    buffers = dict(own.named_buffers())
    names = {id(parameter): name for name, parameter in own.named_parameters()}
    first, original = next(iter(own.named_parameters()))
    is_torch = framework_of_module(module) == "torch"
    layers = list(own.modules() if is_torch else own.sublayers(include_self=True))
    # Both frameworks keep these in the same private dictionaries. A tied parameter stands in several.
    places = [
        (x._parameters, key, names[id(value)])
        for x in layers
        for key, value in x._parameters.items()
        if value is not None
    ]
    held = {id(buffer): buffer for buffer in buffers.values()}
    buffer_places = [(x._buffers, key, value) for x in layers for key, value in x._buffers.items() if id(value) in held]

    run = wrap(own)

    def call(given: Mapping[str, Any], /, *arguments: Any, **keywords: Any) -> Any:
        dtype = given[first].dtype
        for home, key, name in places:
            home[key] = given[name]
        # A buffer follows the parameters' dtype, and starts afresh because a call may update it.
        for home, key, buffer in buffer_places:
            follows = buffer.dtype == original.dtype
            home[key] = (buffer.to(dtype) if follows else buffer).clone()
        return run(*arguments, **keywords)

    return call
