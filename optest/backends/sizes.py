"""Reading the unknown sizes of a request from the arrays of one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from optest.backends.base import Request, Unknown


def unknown_sizes(request: Request, arrays: Sequence[np.ndarray]) -> dict[str, int]:
    """The size of each group that may change."""
    return {
        declared.group: size
        for shape, array in zip(request.shapes or (), arrays, strict=False)
        for declared, size in zip(shape, array.shape, strict=True)
        if isinstance(declared, Unknown) and not declared.pinned
    }


def shapes_with(request: Request, arrays: Sequence[np.ndarray], sizes: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """The inputs' shapes, with the given numbers or symbols in place of their groups."""
    return [
        tuple(
            sizes.get(declared.group, size) if isinstance(declared, Unknown) and not declared.pinned else size
            for declared, size in zip(shape, array.shape, strict=True)
        )
        for shape, array in zip(request.shapes or (), arrays, strict=False)
    ]


def argument_shapes(request: Request, inputs: Sequence[Any], outputs: Sequence[Any] | Mapping[int, Any]) -> list[Any]:
    """The shape of each argument, cotangents included, from those of the function's inputs and outputs."""
    shapes, wrt = list(inputs), list(request.wrt)
    results = [outputs[position] for position in request.outputs] if request.order else []
    for _ in range(request.order):
        gradients = [shapes[position] for position in wrt]
        wrt += range(len(shapes), len(shapes) + len(results))
        shapes += results
        results = gradients
    return shapes


def describe_group(request: Request, group: str) -> str:
    for position, shape in enumerate(request.shapes or ()):
        for axis, declared in enumerate(shape):
            if isinstance(declared, Unknown) and declared.group == group:
                return f"axis {axis} of input {position}"
    return group
