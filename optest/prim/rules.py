"""The calling convention of kernels and composite rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optest.errors import suggest
from optest.prim.errors import RuleError
from optest.prim.tensor import Tensor

_ARRAYS = (Tensor, np.ndarray)


@dataclass(frozen=True)
class Rule:
    """A function with its signature, read once."""

    function: Callable[..., Any]
    # For messages, as in "the kernel of pow_grad".
    title: str
    names: tuple[str, ...]
    defaults: Mapping[str, Any]
    positional_only: int = 0
    takes_all: bool = False

    @classmethod
    def of(cls, function: Callable[..., Any], title: str) -> Rule:
        if isinstance(function, np.ufunc):
            return cls(function, title, ("x", "y")[: function.nin], {}, function.nin)
        if not callable(function):
            raise RuleError(f"{title} must be a function, got {function!r}")
        parameters = list(inspect.signature(function).parameters.values())
        named = [item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
        return cls(
            function,
            title,
            tuple(item.name for item in named),
            {item.name: item.default for item in named if item.default is not item.empty},
            sum(item.kind is item.POSITIONAL_ONLY for item in named),
            any(item.kind is item.VAR_KEYWORD for item in parameters),
        )

    def select(self, available: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that the function names."""
        chosen = {name: available[name] for name in self.names if name in available}
        if len(chosen) < len(self.names):
            for name in self.names:
                if name not in chosen and name not in self.defaults:
                    raise RuleError(f"{self.title} takes {name!r}, which it is not given; {suggest(name, available)}")
        return dict(available) if self.takes_all else chosen

    def call(self, chosen: Mapping[str, Any]) -> Any:
        if not self.positional_only:
            return self.function(**chosen)
        rest = {**self.defaults, **chosen}
        return self.function(*[rest.pop(name) for name in self.names[: self.positional_only]], **rest)


def holds_arrays(value: Any) -> bool:
    """Whether an argument is an input (a tensor or a list of them) and not an attribute."""
    if isinstance(value, (list, tuple)):
        return any(isinstance(item, _ARRAYS) for item in value)
    return isinstance(value, _ARRAYS)


def leaves(value: Any) -> list[Any]:
    """The items of nested lists, tuples and dicts."""
    if isinstance(value, (list, tuple, dict)):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [] if value is None else [value]


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each of `leaves(value)`, keeping the structure."""
    if isinstance(value, dict):
        return {name: mapped(function, item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return None if value is None else function(value)


def refilled(structure: Any, items: Sequence[Any]) -> Any:
    remaining = iter(items)
    return mapped(lambda _: next(remaining), structure)


def forward_results(rule: Rule, returned: Any) -> Any:
    """Check what a forward kernel or composite returned."""
    if returned is None or isinstance(returned, dict):
        raise RuleError(f"{rule.title} must return an array or a tuple of arrays, but returned {returned!r:.80}")
    return returned


def gradient_results(rule: Rule, returned: Any, wanted: Mapping[str, Any], allowed: Collection[str]) -> list[Any]:
    """Check the dict that a gradient rule returned, and give one gradient or None for each leaf of `wanted`."""
    if not isinstance(returned, dict):
        example = ", ".join(f"{name!r}: ..." for name in wanted)
        raise RuleError(f"{rule.title} must return a dict such as {{{example}}}, not {type(returned).__name__}")
    for name, gradient in returned.items():
        if name not in allowed and gradient is not None:
            raise RuleError(f"{rule.title} returned a gradient for {name!r}, not an input; {suggest(name, wanted)}")
    gradients: list[Any] = []
    for name, value in wanted.items():
        if name not in returned:
            raise RuleError(f"{rule.title} returned no gradient for {name!r}; give one, or None for zero")
        gradient = returned[name]
        if not isinstance(value, (list, tuple)):
            gradients.append(gradient)
            continue
        gradient = [None] * len(value) if gradient is None else gradient
        if not isinstance(gradient, (list, tuple)) or len(gradient) != len(value):
            raise RuleError(f"{rule.title} must return a list of {len(value)} gradients for {name!r}")
        gradients += [item for item, x in zip(gradient, value, strict=True) if x is not None]
    return gradients
