"""Loads and stores at offsets from a tensor's address, as a kernel makes them.

They cannot harm the heap. Beside a tensor, a load gives 0 and a store is lost, as in the padding of a GPU's allocator.
Only where that memory is known to be safe to touch, because it is a guard, do they really reach it.
"""

import ctypes

import torch

from optest.backends import conditions

# In bytes, and less than the shortest guard.
_REACH = 1024


def load(tensor, offsets):
    memory, places, is_real = _reached(tensor, offsets)
    return memory[places].where(is_real, 0)


def store(tensor, offsets, values):
    memory, places, is_real = _reached(tensor, offsets)
    memory[places[is_real]] = values.expand(places.shape)[is_real]


def grid(shape, strides):
    """The offset of each element."""
    axes = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    return sum(axis * stride for axis, stride in zip(axes, strides, strict=True))


def rounded_up(size, block):
    return -(-size // block) * block


def _reached(tensor, offsets):
    storage = tensor.untyped_storage()
    reach = _REACH if _has_guards(storage) else 0
    window = (ctypes.c_char * (storage.nbytes() + 2 * reach)).from_address(storage.data_ptr() - reach)
    memory = torch.frombuffer(window, dtype=tensor.dtype)
    places = offsets + tensor.storage_offset() + reach // tensor.itemsize
    is_real = (places >= 0) & (places < len(memory))
    return memory, places.where(is_real, reach // tensor.itemsize), is_real


def _has_guards(storage):
    watch = conditions._WATCH.get()
    buffers = watch.memory.buffers if watch else ()
    return any(buffer.block.data_ptr() + buffer.start == storage.data_ptr() for buffer in buffers)
