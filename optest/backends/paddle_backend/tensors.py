"""Exact exchange of arrays with Paddle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends.base import Given, Unaligned, copy_with_strides, with_strides
from optest.backends.guards import Memory, layout_of
from optest.backends.paddle_backend.loading import paddle
from optest.errors import CaseError, Unsupported

_BFLOAT16 = dtypes.to_numpy("bfloat16")
_ABSENT = {np.dtype(name) for name in ("uint16", "uint32", "uint64")}
_FLOAT8 = {getattr(paddle, name, None): dtypes.to_numpy(name) for name in dtypes.FLOAT8}


def encode(array: np.ndarray) -> np.ndarray:
    """Paddle reads a uint16 array as the bits of bfloat16, so a real one cannot be given to it."""
    if array.dtype in _ABSENT or array.dtype in _FLOAT8.values():
        raise Unsupported(f"Paddle cannot make a {array.dtype} tensor from an array")
    return array.view(np.uint16) if array.dtype == _BFLOAT16 else array


def decode(array: np.ndarray) -> np.ndarray:
    return array.view(_BFLOAT16) if array.dtype == np.uint16 else array


def has_strides() -> bool:
    return bool(paddle.get_flags("FLAGS_use_stride_kernel")["FLAGS_use_stride_kernel"])


def to_tensor(array: np.ndarray, place: Any, strided: bool) -> Any:
    """An eager tensor in memory of its own."""
    if array.dtype in _FLOAT8.values():
        return paddle.to_tensor(array.astype(np.float32, order="C"), place=place).astype(dtypes.name_of(array))
    array = encode(array)
    if isinstance(array, Unaligned) and strided:
        return paddle.to_tensor(copy_with_strides(array).base, place=place)[1:].reshape(array.shape).detach()
    if array.flags.c_contiguous or not strided:
        return paddle.to_tensor(np.asarray(array, order="C"), place=place)
    memory = paddle.to_tensor(np.asarray(copy_with_strides(array).base).view(array.dtype), place=place)
    steps = [step // array.itemsize for step in array.strides]
    return paddle.as_strided(memory, list(array.shape), steps).detach()


def placed(array: np.ndarray, position: int, memory: Memory | None, place: Any, strided: bool) -> Any:
    """With `memory`, a view of a tensor that holds guards too."""
    is_plain = array.flags.c_contiguous and array.dtype not in _FLOAT8.values() and array.ndim
    if not (memory and is_plain and (buffer := memory.buffer(position, layout_of(array), np.empty))):
        return to_tensor(array, place, strided)
    block, start = buffer.block.view(array.dtype), buffer.start // array.itemsize
    block[start : start + array.size] = array.ravel()
    whole = to_tensor(block, place, strided)
    buffer.block = _Words(whole, buffer.word)
    return whole[start : start + array.size].reshape(array.shape).detach()


class _Words:
    """A tensor's bits, as they are when they are asked for."""

    def __init__(self, tensor: Any, word: np.dtype[Any]) -> None:
        self._tensor, self._word = tensor, word

    def __getitem__(self, part: slice) -> np.ndarray:
        return self._tensor.numpy().view(self._word)[part]


def write(tensors: Sequence[Any], arrays: Sequence[np.ndarray]) -> None:
    """In place, as an optimizer does."""
    with paddle.no_grad():
        for tensor, array in zip(tensors, arrays, strict=True):
            tensor.copy_(to_tensor(array, tensor.place, strided=False), True)


def to_numpy(tensor: Any) -> np.ndarray:
    """A function may return a plain number, such as a count, beside its tensors."""
    if isinstance(tensor, int | float | complex):
        return np.asarray(tensor)
    array = decode(tensor.numpy())
    return array.view(_FLOAT8[tensor.dtype]) if array.itemsize == 1 and tensor.dtype in _FLOAT8 else array


def given(tensor: Any) -> Given:
    if not tensor.is_dense():
        raise CaseError("it is a sparse tensor; pass a dense one, and convert it inside the function")
    array = to_numpy(tensor)
    if not tensor.is_contiguous():
        steps = [step * array.itemsize for step in tensor.get_strides()]
        array = with_strides(array, steps if min(steps) >= 0 else array.strides)
    return Given(array, str(tensor.place).removeprefix("Place(").removesuffix(")"), not tensor.stop_gradient)
