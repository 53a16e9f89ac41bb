"""Call an op on a stream that is still busy, so that a kernel which is launched on another one runs too early."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from optest.errors import Unsupported

# About 50 ms, which outlasts the wrapper of a kernel that has been compiled.
_CYCLES = 100_000_000


def on_busy_stream(streams: Any, function: Callable[..., Sequence[Any]], tensors: Sequence[Any]) -> Sequence[Any]:
    """`streams` is the device's module, such as `torch.cuda`. Until the stream gets to them, the tensors hold zeros."""
    if not all(hasattr(streams, name) for name in ("Stream", "stream", "_sleep")):
        raise Unsupported("a stream of this device cannot be kept busy")
    stored = [x.detach()[tuple(slice(None if step else 1) for step in x.stride())] for x in tensors]
    values = [x.clone() for x in stored]
    for each in stored:
        each.zero_()
    streams.synchronize()
    with streams.stream(streams.Stream()):
        streams._sleep(_CYCLES)
        for each, value in zip(stored, values, strict=True):
            each.copy_(value)
        # Copies on this stream miss whatever the op has left running on another.
        results = [x.clone() if isinstance(x, torch.Tensor) else x for x in function(*tensors)]
    streams.synchronize()
    return results
