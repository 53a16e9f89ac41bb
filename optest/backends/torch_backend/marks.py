"""Tell an output that is declared to have no gradient from one that was detached by mistake."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import FunctionCtx
from torch.overrides import TorchFunctionMode

from optest.backends.base import Function
from optest.backends.state import replaced
from optest.backends.torch_backend import private


class _Marks(TorchFunctionMode):
    """Follows the outputs that an op or a Function leaves without gradient, and what is computed from them alone."""

    def __init__(self) -> None:
        super().__init__()
        # By identity, and kept alive so that no other tensor takes it.
        self.marked: dict[int, Any] = {}

    def mark(self, tensors: Sequence[Any]) -> None:
        self.marked |= {id(tensor): tensor for tensor in tensors}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        outputs, inputs = private.tensors_in(result), private.tensors_in((args, kwargs))
        derived = any(id(x) in self.marked for x in inputs) and not any(x.requires_grad for x in inputs)
        if derived or any(output.requires_grad for output in outputs):
            self.mark([output for output in outputs if not output.requires_grad])
        return result


def without_gradient(function: Function, inputs: Sequence[Any], declared: bool) -> frozenset[int]:
    marks = _Marks()

    def noting(original: Callable[..., None]) -> Callable[..., None]:
        def mark_non_differentiable(context: Any, *tensors: Any) -> None:
            marks.mark(tensors)
            original(context, *tensors)

        return mark_non_differentiable

    with torch.enable_grad():
        bare = [at for at, output in enumerate(function(*inputs)) if not getattr(output, "requires_grad", False)]
        if not bare or not declared:
            return frozenset(bare)
        with replaced(FunctionCtx, "mark_non_differentiable", noting), marks:
            outputs = function(*inputs)
    return frozenset(at for at in bare if id(outputs[at]) in marks.marked)
