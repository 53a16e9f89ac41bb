"""Exact conversion between numpy arrays and tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from optest import dtypes
from optest.backends.base import copy_with_strides

_BFLOAT16 = dtypes.to_numpy("bfloat16")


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
