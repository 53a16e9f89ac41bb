"""Guards around numpy arguments, and around the arrays that the user's code makes with `np.empty` and its kin."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from optest import dtypes
from optest.backends.base import FarApart, Unaligned, copy_with_strides
from optest.backends.framework import users_line
from optest.backends.guards import Memory, layout_of

_UNSET = ("empty", "empty_like")
_SET = ("zeros", "zeros_like", "ones", "ones_like", "full", "full_like", "ascontiguousarray")
# These get numpy's own functions. A compiler such as numba knows them by their identity.
_LIBRARIES = frozenset({"numpy", "scipy", "numba", "jax", "torch", "paddle", "triton", "ml_dtypes", "optest"})

Result = TypeVar("Result")
_watched = threading.local()


def placed(array: np.ndarray, owner: int | str, memory: Memory, is_unset: bool = False) -> np.ndarray:
    """A copy between guards, with the same strides."""
    is_plain = not isinstance(array, Unaligned | FarApart)
    if not (buffer := memory.buffer(owner, layout_of(array), np.empty, is_unset) if is_plain else None):
        return copy_with_strides(array)
    own = buffer.block.view(np.uint8)[buffer.start : buffer.end]
    copy: np.ndarray = np.ndarray(array.shape, array.dtype, own, strides=array.strides)
    if not is_unset:
        copy[...] = array
    return copy


def _allocate(name: str, *args: Any, **kwargs: Any) -> Any:
    array, memory = vars(np)[name](*args, **kwargs), getattr(_watched, "memory", None)
    if memory is None or type(array) is not np.ndarray or dtypes.name_of(array) not in dtypes.ALL:
        return array
    if not array.flags.owndata or (args and array is args[0]):
        return array
    return placed(array, f"np.{name}{users_line()}", memory, name in _UNSET)


def _looked_up(name: str, module: ModuleType) -> Callable[..., Any]:
    package = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
    return vars(module)[name] if package in _LIBRARIES or not hasattr(_watched, "memory") else partial(_allocate, name)


def _assigned(name: str, module: ModuleType, value: Any) -> None:
    vars(module)[name] = value


# numpy has no hook for allocations, but a module may be given a class with properties.
_Watched = type(
    "numpy", (ModuleType,), {x: property(partial(_looked_up, x), partial(_assigned, x)) for x in _UNSET + _SET}
)


def with_allocations_guarded(memory: Memory, call: Callable[[], Result]) -> Result:
    before, np.__class__ = np.__class__, _Watched  # type: ignore[assignment]
    outer, _watched.memory = getattr(_watched, "memory", None), memory
    try:
        return call()
    except ValueError as error:
        # An array between guards is a view.
        if "cannot resize" not in str(error):
            raise
    finally:
        np.__class__, _watched.memory = before, outer
    memory.unguarded = "it resizes them"
    return call()
