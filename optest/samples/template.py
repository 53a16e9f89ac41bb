"""The arguments of a call, with a hole for each input."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from optest.backends.calling import parameter_names, refuses_keywords


@dataclass(frozen=True)
class Hole:
    """Stands for the input at this position."""

    position: int


_PLAIN = frozenset({Hole, int, float, bool, str, type(None), np.ndarray})


@dataclass(frozen=True)
class Template:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def fill(self, inputs: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Lists are made afresh, since code that normalises its axes in place would change them for later calls."""

        def filled(value: Any, _: str = "") -> Any:
            return inputs[value.position] if type(value) is Hole else value

        def whole(value: Any) -> Any:
            return filled(value) if type(value) in _PLAIN else mapped(filled, value)

        return tuple(map(whole, self.args)), {name: whole(value) for name, value in self.kwargs.items()}

    def as_taken_by(self, function: Any) -> Template:
        if not refuses_keywords(function):
            return self
        moved = list(takewhile(self.kwargs.__contains__, parameter_names(function)[len(self.args) :]))
        others = {name: value for name, value in self.kwargs.items() if name not in moved}
        return Template((*self.args, *(self.kwargs[name] for name in moved)), others)

    def numbers(self) -> list[Any]:
        """The plain values."""
        return [leaf for leaf in leaves([self.args, dict(self.kwargs)]) if type(leaf) is not Hole]


def mapped(function: Callable[[Any, str], Any], value: Any, name: str = "") -> Any:
    """Apply `function(leaf, its name)` inside lists, tuples, dicts and the containers that are registered with JAX."""
    kind = type(value)
    if kind is dict:
        return {key: mapped(function, item, f"{name}[{key!r}]") for key, item in value.items()}
    if kind is list or kind is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
        items = [mapped(function, item, f"{name}[{at}]") for at, item in enumerate(value)]
        return getattr(kind, "_make", kind)(items)
    if node := _jax_node(value):
        children, rebuild = node
        return rebuild([mapped(function, child, name + key) for key, child in children])
    return function(value, name)


def _jax_node(value: Any) -> tuple[list[tuple[str, Any]], Callable[[list[Any]], Any]] | None:
    """The named children of a pytree such as a model, and a function that makes it from others."""
    if type(value) in _PLAIN or (trees := sys.modules.get("jax.tree_util")) is None:
        return None
    children, structure = trees.tree_flatten_with_path(value, is_leaf=lambda node: node is not value)
    if trees.treedef_is_leaf(structure):
        return None
    return [(trees.keystr(path), child) for path, child in children], structure.unflatten


def leaves(value: Any) -> Iterator[Any]:
    """What a function returned, without the Nones among it. A dict is taken in the order of its keys."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    elif not isinstance(value, tuple | list) and not hasattr(value, "shape") and (node := _jax_node(value)):
        value = [child for _, child in node[0]]
    if isinstance(value, tuple | list):
        yield from (leaf for item in value if item is not None for leaf in leaves(item))
    else:
        yield value
