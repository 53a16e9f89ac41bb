"""Example tensors that share memory. Each is copied on its own, so the copies do not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations
from types import SimpleNamespace
from typing import Any

import numpy as np

from optest import backends

# Whether strided arrays have an element in common is NP-complete. Ordinary views are settled in a few steps.
_MOST_STEPS = 100_000


def overlapping(tensors: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The pairs of names whose tensors have an element in common. The chunks of one tensor have none."""
    extents = {name: extent for name, tensor in tensors.items() if (extent := _extent(tensor)) is not None}
    for one, other in combinations(extents, 2):
        try:
            shared = np.shares_memory(extents[one], extents[other], max_work=_MOST_STEPS)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            shared = True
        if shared:
            yield one, other


def _extent(tensor: Any) -> np.ndarray | None:
    """An array at the tensor's addresses, which may be a device's and so must never be read."""
    framework = backends.framework_of(tensor)
    if framework == "numpy":
        return tensor
    if framework == "jax" or 0 in tensor.shape or not tensor.data_ptr():
        return None
    size, steps = tensor.element_size(), tensor.stride() if framework == "torch" else tensor.get_strides()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{size}",
        "shape": tuple(tensor.shape),
        "strides": tuple(step * size for step in steps),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
