"""A kernel as a `torch.autograd.Function`, checked by PyTorch's tools with their default settings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from benchmarks.detection import flash_rule, unfused
from benchmarks.detection.kernel import Kernel
from optest import dtypes

_BFLOAT16 = dtypes.to_numpy("bfloat16")


def gradcheck(kernel: Kernel, arrays: Sequence[np.ndarray], fast: bool) -> None:
    """`gradcheck` for order 1, `gradgradcheck` for order 2, and `gradgradcheck` of the gradient for order 3."""
    torch.manual_seed(0)
    inputs = _leaves(arrays)

    def function(*tensors: Any) -> Any:
        return _Rule.apply(kernel, 0, None, *tensors)[0]

    def gradient(*tensors: Any) -> Any:
        *given, cotangent = tensors
        wanted = [tensor for tensor in given if tensor.requires_grad]
        return torch.autograd.grad(function(*given), wanted, cotangent, create_graph=True)

    torch.autograd.gradcheck(function, inputs, fast_mode=fast)
    if kernel.double:
        torch.autograd.gradgradcheck(function, inputs, fast_mode=fast)
    if kernel.triple:
        cotangent = torch.randn_like(function(*inputs)).requires_grad_()
        torch.autograd.gradgradcheck(gradient, [*inputs, cotangent], fast_mode=fast)


def assert_close(kernel: Kernel, arrays: Sequence[np.ndarray], twin: Kernel) -> None:
    """The output against the reference, and the gradient against the correct twin's in double precision."""
    torch.manual_seed(0)
    wide = [dtypes.widen(array) for array in arrays]
    truth = _tensor(np.asarray(kernel.truth(*(array.copy() for array in wide))))
    results, cotangent = [], None
    for subject, inputs in ((kernel, _leaves(arrays)), (twin, _leaves(wide))):
        (out,) = _Rule.apply(subject, 0, None, *inputs)
        if cotangent is None:
            torch.testing.assert_close(out, truth.to(out.dtype))
            cotangent = torch.randn_like(out)
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        results.append(torch.autograd.grad(out, wanted, cotangent.to(out.dtype, copy=True)))
    for narrow, exact in zip(*results, strict=True):
        torch.testing.assert_close(narrow, exact.to(narrow.dtype))


def twice_the_error(kernel: Kernel, arrays: Sequence[np.ndarray], twin: Kernel) -> None:
    torch.manual_seed(0)
    inputs = _leaves(arrays)
    (out,) = _Rule.apply(kernel, 0, None, *inputs)
    cotangent = torch.randn_like(out)
    gradients = torch.autograd.grad(out, [tensor for tensor in inputs if tensor.requires_grad], cotangent.clone())
    baseline = unfused.results(twin, arrays, _array(cotangent))
    exact = unfused.results(twin, [dtypes.widen(array) for array in arrays], dtypes.widen(_array(cotangent)))
    flash_rule.require([out, *gradients], [*map(_tensor, baseline)], [*map(_tensor, exact)])


class _Rule(torch.autograd.Function):
    """The rule of one order, whose backward is the rule of the next. Memory and strides are shared, as with C code."""

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, order: int, out: np.ndarray | None, *tensors: Any) -> Any:
        results = kernel.call(order, [_array(tensor) for tensor in tensors], out)
        ctx.kernel, ctx.order, ctx.out = kernel, order, results[0]
        ctx.save_for_backward(*tensors)
        return tuple(map(_tensor, results))

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        tensors = ctx.saved_tensors
        gradients = iter(_Rule.apply(ctx.kernel, ctx.order + 1, ctx.out, *tensors, *cotangents))
        return None, None, None, *(next(gradients) if _is_floating(tensor) else None for tensor in tensors)


def _is_floating(tensor: Any) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _leaves(arrays: Sequence[np.ndarray]) -> list[Any]:
    return [_tensor(array.copy()).requires_grad_(dtypes.is_floating(array)) for array in arrays]


def _array(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return tensor.view(torch.int16).numpy().view(_BFLOAT16) if tensor.dtype == torch.bfloat16 else tensor.numpy()


def _tensor(array: np.ndarray) -> Any:
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()
    if array.dtype == _BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
