"""Derivatives of functions, for use on arrays or inside a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.autodiff import backward, or_zeros, watch
from optest.prim.errors import OpError
from optest.prim.kinds import FLOATING
from optest.prim.rules import holds_arrays, leaves, mapped, refilled
from optest.prim.scope import MODE, RECORDING, setting
from optest.prim.tensor import Tensor, lift
from optest.prim.tracing import evaluate


def _tensors(argument: Any) -> Any:
    """A list of arrays stays a list. A list of numbers is one array."""
    return mapped(lift, argument) if holds_arrays(argument) else lift(argument)


def _linearize(function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    watched = mapped(watch, [_tensors(argument) for argument in arguments])
    inputs = [x for x in leaves(watched) if x.dtype in FLOATING]
    outputs = mapped(lift, function(*watched))

    def pull(cotangent: Any) -> tuple[Any, ...]:
        results = leaves(outputs)
        given = [cotangent] if isinstance(outputs, Tensor) else cotangent
        if not isinstance(given, (list, tuple)) or len(given) != len(results):
            raise OpError(f"vjp: the function has {len(results)} results, so give a tuple of as many cotangents")
        cotangents = [
            None if item is None else p.cast(item, out.dtype) for item, out in zip(given, results, strict=True)
        ]
        gradients = iter(or_zeros(backward(results, cotangents, inputs), inputs))
        return tuple(refilled(watched, [next(gradients) if x.dtype in FLOATING else None for x in leaves(watched)]))

    return outputs, pull


def vjp(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Return `function(*arguments)` and a function from its cotangent to each argument's gradient (None for integers).

    Complex gradients follow PyTorch's convention.
    """
    if RECORDING.get() is not None:
        return _linearize(function, arguments)
    mode = MODE.get()
    arguments = tuple(mapped(np.array, argument) if holds_arrays(argument) else argument for argument in arguments)

    def pull(cotangent: Any) -> tuple[Any, ...]:
        with setting(MODE, mode):
            return _now(lambda: _linearize(function, arguments)[1](cotangent))

    return evaluate(lambda: _linearize(function, arguments)[0]), pull


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The gradient of a function with one real 0-d result, for the arguments at `argnums`. Nest it for any order."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def traced(arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if not all(0 <= position < len(arguments) for position in positions):
            raise OpError(f"grad: argnums={argnums!r}, but {len(arguments)} arguments were given by position")

        def partial(*chosen: Any) -> Any:
            replaced = dict(zip(positions, chosen, strict=True))
            for position, x in replaced.items():
                if any(leaf.dtype not in FLOATING for leaf in leaves(x)):
                    raise OpError(f"grad: argument {position} is {x}, and only floating tensors have gradients")
            return function(*(replaced.get(at, argument) for at, argument in enumerate(arguments)), **keywords)

        out, pull = _linearize(partial, [arguments[position] for position in positions])
        if not isinstance(out, Tensor) or out.shape or out.dtype not in FLOATING or out.dtype.kind == "c":
            raise OpError(f"grad: the function must return one real 0-d tensor, not {out}; sum it, or use prim.vjp")
        gradients = pull(1.0)
        return gradients[0] if isinstance(argnums, int) else gradients

    return lambda *arguments, **keywords: _now(lambda: traced(arguments, keywords))


def _now(function: Callable[[], Any]) -> Any:
    return evaluate(function) if RECORDING.get() is None else function()


def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function of tensors give arrays when no trace is running. On arrays it folds to a constant."""

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        if RECORDING.get() is not None:
            return result
        return mapped(lambda x: x.value.copy() if isinstance(x, Tensor) and x.value is not None else x, result)

    wrapper.__name__, wrapper.__doc__ = function.__name__, function.__doc__
    return wrapper
