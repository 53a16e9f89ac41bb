"""Exact conversion between numpy arrays and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from optest import dtypes
from optest.backends.base import Function, Given, Outcome, copy_with_strides
from optest.backends.torch_backend.refusals import REFUSALS
from optest.errors import CaseError

_BFLOAT16 = dtypes.to_numpy("bfloat16")


def run_on_copies(
    function: Function, arrays: Sequence[np.ndarray], device: torch.device, audit: bool, strided: bool = True
) -> Outcome:
    tensors = [to_tensor(array, device, strided) for array in arrays]
    with REFUSALS.recognised(arrays):
        results = [to_array(result) for result in function(*tensors)]
    return Outcome(results, [to_array(tensor) for tensor in tensors] if audit else None)


def torch_dtype(array: np.ndarray) -> torch.dtype:
    return getattr(torch, dtypes.name_of(array))


def to_tensor(array: np.ndarray, device: torch.device, strided: bool = True) -> torch.Tensor:
    """Copy an array once, keeping its strides unless told otherwise."""
    copy = copy_with_strides(array) if strided else array.copy()
    if copy.dtype == _BFLOAT16:
        tensor = torch.from_numpy(copy.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(copy)
    if device.type == "cpu":
        return tensor
    # Moving the tensor itself would close its gaps and undo its broadcasting.
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.as_strided((length,), (1,)).to(device).as_strided(tensor.shape, tensor.stride())


def to_array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.layout != torch.strided:
        value = value.detach().to_dense()
    if value.dtype == torch.bfloat16:
        return value.detach().resolve_neg().view(torch.int16).numpy(force=True).view(_BFLOAT16)
    return value.numpy(force=True)


def given(tensor: torch.Tensor) -> Given:
    if tensor.is_meta:
        raise CaseError("it is a meta tensor, which has no values; make it on a real device")
    if tensor.is_nested or tensor.layout != torch.strided:
        kind = "nested" if tensor.is_nested else "sparse"
        raise CaseError(f"it is a {kind} tensor; pass a dense one, and convert it inside the function")
    if str(tensor.dtype).removeprefix("torch.") not in dtypes.ALL:
        raise CaseError(f"its dtype {tensor.dtype} cannot be checked; pass another, and cast it inside the function")
    return Given(copy_with_strides(to_array(tensor)), str(tensor.device), tensor.requires_grad)
