"""A `torch.nn.Module` or `paddle.nn.Layer` as a function of its tensors, which leaves the module as it was."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any


def framework_of_module(candidate: object) -> str | None:
    kinds = {"torch": ("torch.nn", "Module"), "paddle": ("paddle.nn", "Layer")}
    found = (
        name for name, (home, kind) in kinds.items() if isinstance(candidate, getattr(sys.modules.get(home), kind, ()))
    )
    return next(found, None)


def parameters(candidate: Any) -> dict[str, Any]:
    """Empty for anything but a module."""
    return _by_name(candidate.named_parameters()) if framework_of_module(candidate) else {}


def buffers(candidate: Any) -> dict[str, Any]:
    return _by_name(candidate.named_buffers()) if framework_of_module(candidate) else {}


def has_tensors(candidate: Any) -> bool:
    return bool(parameters(candidate) or buffers(candidate))


def with_fixed_state(function: Any) -> Any:
    """Behind a partial, a module's parameters and buffers are not probed and get no gradient."""
    return partial(function) if has_tensors(function) else function


def _by_name(pairs: Any) -> dict[str, Any]:
    """As they were called before `torch.compile` wrapped their module."""
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in pairs}


def _places(module: Any) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Both frameworks keep their tensors in the same private dictionaries. A tied parameter stands in several."""
    layers = module.modules() if framework_of_module(module) == "torch" else module.sublayers(include_self=True)
    for layer in layers:
        yield from [(home, key, x) for home in (layer._parameters, layer._buffers) for key, x in home.items()]


@contextmanager
def substituted(module: Any, own: Any, other: Any) -> Iterator[None]:
    """Have the module use another tensor in the place of one of its own."""
    places = [(home, key) for home, key, value in _places(module) if value is own]
    try:
        for home, key in places:
            home[key] = other
        yield
    finally:
        for home, key in places:
            home[key] = own


def make_buffers(module: Any, names: Collection[str]) -> None:
    """Turn some parameters of a PyTorch module into buffers, which probes leave alone."""
    for name in names:
        path, _, key = name.rpartition(".")
        layer = module.get_submodule(path)
        layer._buffers[key] = layer._parameters.pop(key).detach()


def functional(module: Any, wrap: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    """A function of a mapping from names to tensors, and then of the module's own arguments.

    The mapping has every parameter, and any buffers that are to be updated.
    """
    own = copy.deepcopy(module)
    tensors = {**parameters(own), **buffers(own)}
    names = {id(tensor): name for name, tensor in tensors.items()}
    places = [(home, key, names[id(value)]) for home, key, value in _places(own) if id(value) in names]
    floating = [name for name, tensor in tensors.items() if tensor.is_floating_point()]
    run = wrap(own)

    def call(given: Mapping[str, Any], /, *arguments: Any, **keywords: Any) -> Any:
        first = next((name for name in floating if name in given), None)
        for home, key, name in places:
            # Any other buffer follows the parameters' dtype, and starts afresh because a call may update it.
            buffer = tensors[name]
            if name not in given and first and buffer.dtype == tensors[first].dtype:
                buffer = buffer.to(given[first].dtype)
            home[key] = given[name] if name in given else buffer.clone()
        result = run(*arguments, **keywords)
        for home, key, name in places:
            if name in given and home[key] is not given[name]:
                # The module has put a new tensor in the buffer's place.
                given[name][...] = home[key]
        return result

    return call
