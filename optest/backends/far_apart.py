"""Rows so far apart that an offset passes 2**31, in memory that is reserved but hardly touched."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakSet

import numpy as np

from optest.errors import ToolMissing

_WRAPS_AT = 2**31
# With fewer rows the stride itself would need 64 bits, and a kernel would be compiled for that.
LEAST_ROWS = 3
# Linux's MAP_NORESERVE, which Python names only from 3.13 on.
_NO_RESERVE = 0x4000
# Less than the rows of any half-precision argument span.
_MOST_ALLOCATED = 7 * 2**29
_reservations: WeakSet[mmap.mmap] = WeakSet()


def axis_of(shape: tuple[int, ...]) -> int | None:
    """The leading axis that is spread out, if there is one."""
    return next((axis for axis, size in enumerate(shape[:-1]) if size >= LEAST_ROWS), None) if all(shape) else None


@contextmanager
def gaps_spared(is_needed: bool) -> Iterator[None]:
    """An op that copies all the memory between the rows gets an error in its place, since it may fill the machine."""
    if not is_needed:
        yield
        return
    import psutil  # Most checks never get here.

    # The limit counts addresses, so a reservation that was freed meanwhile would make room for such a copy.
    held = list(_reservations)
    process = psutil.Process()
    soft, hard = process.rlimit(psutil.RLIMIT_AS)
    most = process.memory_info().vms + _MOST_ALLOCATED
    process.rlimit(psutil.RLIMIT_AS, (most if soft == psutil.RLIM_INFINITY else min(soft, most), hard))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_AS, (soft, hard))
        held.clear()


def far_apart(array: np.ndarray) -> np.ndarray:
    """A copy. As much is reserved before it, so that an offset that has wrapped reads zeros and does not crash."""
    axis = axis_of(array.shape)
    assert axis is not None
    rows = np.moveaxis(array, axis, 0)
    step = -(-_WRAPS_AT // (len(rows) - 1) // 64) * 64
    if step < rows[0].size:
        return array.copy()
    length = (_WRAPS_AT + len(rows) * step) * array.itemsize
    if sys.platform != "linux":
        raise ToolMissing("memory can be reserved without being committed on Linux only")
    try:
        memory = mmap.mmap(-1, length, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    except (OSError, OverflowError) as error:
        raise ToolMissing(f"{length >> 30} GiB of addresses could not be reserved ({type(error).__name__})") from None
    _reservations.add(memory)
    with suppress(OSError):
        # Each row would otherwise commit 2 MiB.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    strides = (step * array.itemsize, *np.empty(rows.shape[1:], array.dtype).strides)
    copy: np.ndarray = np.ndarray(rows.shape, array.dtype, memory, _WRAPS_AT * array.itemsize, strides)
    copy[...] = rows
    return np.moveaxis(copy, 0, axis)
