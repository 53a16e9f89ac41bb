"""Guards around PyTorch's arguments, and around the tensors that the op makes with `torch.empty` and its kin."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from optest import dtypes
from optest.backends.framework import users_line
from optest.backends.guards import Buffer, Memory
from optest.backends.torch_backend import private

_TENSOR = torch.Tensor
_UNSET = frozenset({torch.empty, torch.empty_like, torch.empty_strided, _TENSOR.new_empty, _TENSOR.new_empty_strided})
_SET = frozenset(
    {torch.zeros, torch.zeros_like, torch.ones, torch.ones_like, torch.full, torch.full_like, torch.clone}
    | {_TENSOR.new_zeros, _TENSOR.new_ones, _TENSOR.new_full, _TENSOR.clone, _TENSOR.contiguous}
)
_ADDRESSES = frozenset(
    {_TENSOR.data_ptr, _TENSOR.numpy, _TENSOR.__array__, _TENSOR.untyped_storage, _TENSOR.__dlpack__}
)
_DTYPES = {getattr(torch, name): dtypes.to_numpy(name) for name in dtypes.ALL}
_IN_TORCH = {dtype: name for name, dtype in _DTYPES.items()}


def _buffer(memory: Memory, owner: int | str, like: Any, device: torch.device, is_unset: bool) -> Buffer | None:
    def allocate(count: int, word: np.dtype[Any]) -> torch.Tensor:
        return torch.empty(count, dtype=getattr(torch, f"int{8 * word.itemsize}"), device=device)

    memory.fetch = partial(_TENSOR.numpy, force=True)
    return memory.buffer(owner, like, allocate, is_unset)


def _move(tensor: torch.Tensor, buffer: Buffer) -> torch.Tensor:
    """The storage is a slice of the block's, so the tensor has no offset and shows nothing of its guards."""
    return tensor.set_(buffer.block.untyped_storage()[buffer.start : buffer.end], 0, buffer.shape, buffer.steps)


def between_guards(layout: Any, position: int, memory: Memory, device: torch.device) -> torch.Tensor | None:
    """An argument of this shape, dtype and steps, still without its values."""
    buffer = _buffer(memory, position, layout, device, False)
    return buffer and _move(torch.empty(0, dtype=_IN_TORCH[layout[1]], device=device), buffer)


class Allocations(TorchFunctionMode):
    """Sees the calls that are made from Python, in a forward, a backward or a custom op."""

    def __init__(self, memory: Memory, device: torch.device) -> None:
        super().__init__()
        self._memory, self._device = memory, device
        # The op took a tensor's address or unset memory, as the wrapper of a kernel does.
        self.is_low_level = False
        # Why the op would have run otherwise without this mode.
        self.obstacle = ""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        # A mode is off within the calls that it sees, and these two run the user's code.
        if function is torch.autograd.grad:
            with self, private.grad_unseen_by_modes():
                return function(*args, **kwargs)
        if not types and (custom := private.custom_op_unseen_by_modes(function)):
            with self:
                return custom(*args, **kwargs)
        result = function(*args, **kwargs)
        self.is_low_level |= function in _ADDRESSES or function in _UNSET
        self.is_low_level |= function is _TENSOR.tolist and args[0].is_floating_point()
        if function is torch.nn.functional.multi_head_attention_forward and not result[0].requires_grad:
            self.obstacle = "PyTorch's attention modules would leave their fast path"
        elif (function in _UNSET or function in _SET) and not any(result is x for x in (*args[:1], kwargs.get("out"))):
            self._guard(result, function.__name__, function in _UNSET)
        return result

    def _guard(self, tensor: Any, maker: str, is_unset: bool) -> None:
        if not _is_plain(tensor) or tensor.device.type != self._device.type:
            return
        on_cpu, like = tensor.device.type == "cpu", (tensor.shape, _DTYPES[tensor.dtype], tensor.stride())
        if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
            return
        if buffer := _buffer(self._memory, f"{maker}{users_line()}", like, tensor.device, is_unset):
            values = tensor.detach()
            _move(tensor, buffer)
            if not is_unset:
                tensor.copy_(values)
            if not on_cpu:
                # The op may go on to use it on another stream.
                torch.get_device_module(tensor.device).synchronize()


def _is_plain(tensor: Any) -> bool:
    """Whether its memory can be exchanged without anybody noticing."""
    return (
        type(tensor) is _TENSOR
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and tensor.layout == torch.strided
        and tensor.dtype in _DTYPES
        and not private.is_transformed(tensor)
    )


def is_resizing(error: BaseException) -> bool:
    """The memory between guards has one size."""
    return "not resizable" in str(error)
