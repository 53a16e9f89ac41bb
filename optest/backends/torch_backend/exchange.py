"""Exact conversion between numpy arrays and tensors, and runs on copies of either."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from optest import dtypes
from optest.arrays import on_host
from optest.backends.base import SEED, FarApart, Function, Given, Outcome, Unaligned, copy_with_strides
from optest.backends.far_apart import gaps_spared
from optest.backends.guards import Memory, layout_of
from optest.backends.resident import Resident, placed
from optest.backends.torch_backend import private
from optest.backends.torch_backend.memory import between_guards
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
    """With `memory`, the copies lie between guards. Results stay on the device if the arguments live there."""
    stays = strided and is_here(arrays, device)
    given, wide = (placed(arrays), getattr(arrays, "is_wide", False)) if stays else (arrays, False)
    tensors = [_copy(array, wide, at, device, strided, memory) for at, array in enumerate(given)]
    reseed(device)
    with REFUSALS.recognised(arrays), gaps_spared(any(isinstance(x, FarApart) for x in given)):
        results = function(*tensors)
        results = Resident([_dense(x, device) for x in results]) if stays else [*map(to_array, results)]
    if not audit:
        return Outcome(results)
    return Outcome(results, Resident([x.detach() for x in tensors]) if stays else [*map(to_array, tensors)])


def is_here(arrays: Sequence[np.ndarray], device: torch.device) -> bool:
    on_device = (isinstance(x, torch.Tensor) and x.device.type == device.type for x in placed(arrays))
    return isinstance(arrays, Resident) and all(on_device)


def copies(arrays: Sequence[np.ndarray], device: torch.device) -> list[torch.Tensor]:
    given, wide = (placed(arrays), getattr(arrays, "is_wide", False)) if is_here(arrays, device) else (arrays, False)
    return [_copy(array, wide, at, device, True, None) for at, array in enumerate(given)]


def _copy(array: Any, wide: bool, at: int, device: torch.device, strided: bool, memory: Memory | None) -> torch.Tensor:
    is_tensor = isinstance(array, torch.Tensor)
    if is_tensor:
        name = dtypes.wide(dtypes.name_of(array)) if wide else dtypes.name_of(array)
        layout = tuple(array.shape), dtypes.to_numpy(name), array.stride()
    else:
        name, layout = dtypes.name_of(array), layout_of(array)
    tensor = (
        between_guards(layout, at, memory, device) if memory and not isinstance(array, Unaligned | FarApart) else None
    )
    if tensor is None and not is_tensor:
        return to_tensor(array, device, strided)
    if tensor is None:
        tensor = torch.empty_strided(layout[0], layout[2], dtype=getattr(torch, name), device=device)
    if is_tensor or device.type != "cpu":
        write([tensor], [array])
    else:
        to_array(tensor)[...] = array
    return tensor


def write(tensors: Sequence[torch.Tensor], arrays: Sequence[Any]) -> None:
    """In place, as an optimizer does. A broadcast axis is written once."""
    for tensor, array in zip(tensors, arrays, strict=True):
        target = tensor.detach()
        if 0 in tensor.stride():
            once = tuple(slice(None if step else 1) for step in tensor.stride())
            target, array = target[once], array[once]
        if not isinstance(array, torch.Tensor):
            array = _sharing(array if array.flags.writeable else array.copy())
        target.copy_(array)


def put(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Nothing writes to it, so on a CPU it shares the array's memory."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return _moved(_sharing(array), device)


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
    return _moved(_sharing(copy_with_strides(array) if strided else np.array(array, order="C")), device)


def _moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    if device.type == "cpu":
        return tensor
    # Moving the tensor itself would close its gaps and undo its broadcasting.
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.as_strided((length,), (1,)).to(device).as_strided(tensor.shape, tensor.stride())


def _dense(value: Any, device: torch.device) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return put(array, device) if (array := np.array(value)).dtype.kind in "fciub" else array
    value = private.materialised(value) if value.layout == torch.strided else value.detach().to_dense()
    return value.detach().as_subclass(torch.Tensor).to(device)


@on_host.register(torch.Tensor)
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
