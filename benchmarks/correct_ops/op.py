"""The form of a correct op, and what several of them share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

HALVES = ("float16", "bfloat16")
GPU_DTYPES = ("float32", *HALVES)
DTYPES = ("float64", *GPU_DTYPES)


@dataclass(frozen=True)
class Op:
    function: Callable[..., Any]
    # Takes the name of a dtype, and gives specs or tensors.
    draw: Callable[[str], Sequence[Any]]
    reference: Callable[..., Any] | None
    # Further arguments of `optest.check`.
    options: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Sequence[str] = DTYPES

    def inputs(self, dtype: str, seed: int) -> tuple[Any, ...]:
        torch.manual_seed(seed)
        return tuple(self.draw(dtype))


def leaf(values: Any, dtype: str) -> Any:
    return values.to(getattr(torch, dtype)).requires_grad_()


def normal(*shapes: tuple[int, ...]) -> Callable[[str], list[Any]]:
    return lambda dtype: [leaf(torch.randn(shape), dtype) for shape in shapes]


def wide(x: Any) -> Any:
    """In float32 at least."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def upcast(function: Callable[..., Any]) -> Callable[..., Any]:
    """As a fused kernel computes: in float32 at least, rounding once."""

    def kernel(x: Any, *others: Any) -> Any:
        return function(*(wide(each) if each.is_floating_point() else each for each in (x, *others))).to(x.dtype)

    return kernel
