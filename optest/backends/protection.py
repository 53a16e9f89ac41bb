"""Put back the user's tensors that the code under test reaches by itself, as through a closure, and may write to."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from optest.backends import framework_of
from optest.backends.contents import Contents
from optest.backends.holders import Kind


@contextmanager
def protected(contents: Contents) -> Iterator[None]:
    """Afterwards the tensors have their values and gradients again, and their modules their attributes."""
    savers = {"torch": _torch, "paddle": _paddle, "numpy": _numpy}
    tensors = [(framework_of(each.value), each.value) for each in contents.found.values()]
    restorers = [savers[framework](tensor) for framework, tensor in tensors if framework in savers]
    # A module may put a new tensor in a buffer's place, or count its calls. A lazy one has yet to make its own.
    modules = [x for x in contents.holders(Kind.MODULE) if not hasattr(x, "_initialize_hook")]
    tables = [(table, dict(table)) for x in modules for table in (vars(x), x._parameters, x._buffers)]
    try:
        yield
    finally:
        for table, saved in tables:
            table.update(saved)
            for name in table.keys() - saved.keys():
                del table[name]
        for restore in filter(None, restorers):
            # A device that the op has left unusable takes nothing back, and its error would hide the op's.
            with suppress(RuntimeError):
                restore()


def _numpy(array: np.ndarray) -> Callable[[], None] | None:
    if not array.flags.writeable or array.dtype.hasobject or isinstance(array, np.memmap):
        return None
    plain = np.asarray(array)
    saved = plain.copy()

    def restore() -> None:
        if plain.tobytes() != saved.tobytes():
            plain[...] = saved

    return restore


def _torch(tensor: Any) -> Callable[[], None] | None:
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(tensor) or not _has_plain_memory(torch, tensor):
        return None
    # Writes to `data` leave the version alone, so that a graph of the user's can still be run backward.
    memory, wanted = tensor.data, tensor.requires_grad
    saved, gradient = memory.clone(), tensor.grad if tensor.is_leaf else None
    restore_gradient = None if gradient is None else _torch(gradient)

    def restore() -> None:
        if (tensor.data_ptr(), tensor.shape, tensor.stride()) != (memory.data_ptr(), memory.shape, memory.stride()):
            tensor.data = memory
        if tensor.is_leaf:
            tensor.requires_grad, tensor.grad = wanted, gradient
        if restore_gradient:
            restore_gradient()
        bits = [x.resolve_conj().resolve_neg().flatten().contiguous() for x in (memory, saved)]
        if not torch.equal(*(x.as_strided(x.shape, (1,)).view(torch.uint8) for x in bits)):
            once = tuple(slice(None if step else 1) for step in memory.stride())
            with torch.inference_mode(memory.is_inference()):
                memory[once].copy_(saved[once])

    return restore


def _has_plain_memory(torch: Any, tensor: Any) -> bool:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return False
    try:
        return bool(tensor.data_ptr())
    except RuntimeError:
        # A tracer's tensor, which a function has kept from an earlier call.
        return False


def _paddle(tensor: Any) -> Callable[[], None] | None:
    paddle = sys.modules["paddle"]
    if not (tensor.is_dense() and tensor._is_initialized() and paddle.in_dynamic_mode()):
        return None
    saved, stopped, gradient = tensor.detach().clone(), tensor.stop_gradient, tensor.grad
    restore_gradient = None if gradient is None else _paddle(gradient)

    def restore() -> None:
        tensor.stop_gradient = stopped
        if gradient is None and tensor.grad is not None:
            tensor.clear_gradient(False)
        if restore_gradient:
            restore_gradient()
        if tensor.numpy().tobytes() != saved.numpy().tobytes():
            paddle.assign(saved, tensor.detach())

    return restore
