"""Exact conversion between numpy arrays and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from optest import dtypes
from optest.backends.base import SEED, FarApart, Function, Given, Outcome, Unaligned, copy_with_strides
from optest.backends.guards import Memory
from optest.backends.torch_backend import private
from optest.backends.torch_backend.memory import placed
from optest.backends.torch_backend.refusals import REFUSALS
from optest.errors import CaseError

_BORROWED = {getattr(torch, name): dtypes.to_numpy(name) for name in dtypes.BORROWED}


def run_on_copies(
    function: Function,
    arrays: Sequence[np.ndarray],
    device: torch.device,
    audit: bool,
    strided: bool = True,
    memory: Memory | None = None,
) -> Outcome:
    """With `memory`, the copies lie between guards."""
    guarded = (memory and _guarded(array, at, memory, device) for at, array in enumerate(arrays))
    tensors = [to_tensor(array, device, strided) if x is None else x for array, x in zip(arrays, guarded, strict=True)]
    reseed(device)
    with REFUSALS.recognised(arrays):
        results = [to_array(result) for result in function(*tensors)]
    return Outcome(results, [to_array(tensor) for tensor in tensors] if audit else None)


def _guarded(array: np.ndarray, position: int, memory: Memory, device: torch.device) -> torch.Tensor | None:
    if isinstance(array, Unaligned | FarApart) or (tensor := placed(array, position, memory, device)) is None:
        return None
    if device.type == "cpu":
        to_array(tensor)[...] = array
    else:
        write([tensor], [array])
    return tensor


def write(tensors: Sequence[torch.Tensor], arrays: Sequence[np.ndarray]) -> None:
    """In place, as an optimizer does. A broadcast axis is written once."""
    for tensor, array in zip(tensors, arrays, strict=True):
        target = tensor.detach()
        if 0 in tensor.stride():
            once = tuple(slice(None if step else 1) for step in tensor.stride())
            target, array = target[once], array[once]
        target.copy_(_sharing(array if array.flags.writeable else array.copy()))


def _sharing(array: np.ndarray) -> torch.Tensor:
    if dtypes.name_of(array) in dtypes.BORROWED:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(torch_dtype(array))
    return torch.from_numpy(array)


def reseed(device: torch.device) -> None:
    """Only the generators that a check puts back afterwards."""
    torch.default_generator.manual_seed(SEED)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(SEED)


def torch_dtype(array: np.ndarray) -> torch.dtype:
    return getattr(torch, dtypes.name_of(array))


def to_tensor(array: np.ndarray, device: torch.device, strided: bool = True) -> torch.Tensor:
    """Copy an array once, keeping its strides unless told otherwise."""
    if isinstance(array, Unaligned) and strided:
        return to_tensor(copy_with_strides(array).base, device)[1:].view(array.shape)  # type: ignore[arg-type]
    tensor = _sharing(copy_with_strides(array) if strided else np.array(array, order="C"))
    if device.type == "cpu":
        return tensor
    # Moving the tensor itself would close its gaps and undo its broadcasting.
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.as_strided((length,), (1,)).to(device).as_strided(tensor.shape, tensor.stride())


def to_array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = private.materialised(value) if value.layout == torch.strided else value.detach().to_dense()
    if value.dtype in _BORROWED:
        bits = value.detach().resolve_neg().view(torch.int16 if value.itemsize == 2 else torch.int8)
        return bits.numpy(force=True).view(_BORROWED[value.dtype])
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
