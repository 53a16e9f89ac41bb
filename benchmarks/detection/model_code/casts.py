"""A PyTorch reference with its casts to float32 changed: lifted to give the truth, or removed to give unfused code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from benchmarks.detection.model_code.op import HALVES, Function, as_tuple


class _Casts(TorchFunctionMode):
    """Calls `instead` on each tensor that `.float()` or `.to()` would make float32."""

    def __init__(self, instead: Function) -> None:
        super().__init__()
        self.instead = instead

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_cast = func in (torch.Tensor.float, torch.Tensor.to) and result.dtype == torch.float32
        return self.instead(args[0]) if is_cast else result


def in_double(inputs: Sequence[Any]) -> list[Any]:
    return [
        x.detach().to(torch.float64, copy=True).requires_grad_(x.requires_grad) if x.is_floating_point() else x
        for x in inputs
    ]


def lifted(reference: Function) -> Function:
    """Given float64 tensors, it stays in float64."""

    def call(*inputs: Any) -> Any:
        with _Casts(torch.Tensor.double):
            return reference(*inputs)

    return call


def unfused(reference: Function) -> Function:
    """Half precision is not upcast, except on the way to an output that the reference returns in a wider dtype."""

    def call(*inputs: Any) -> tuple[Any, ...]:
        as_written = as_tuple(reference(*inputs))
        if not any(out.dtype in HALVES for out in as_written):
            return as_written
        with _Casts(lambda x: x if x.dtype in HALVES else x.float()):
            narrow = as_tuple(reference(*inputs))
        return tuple(low if out.dtype in HALVES else out for out, low in zip(as_written, narrow, strict=True))

    return call
