"""PyTorch's global switches, which the code under test may set."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch


def _attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _flushes_denormals() -> bool:
    """PyTorch has no getter, but the mode is the processor's and so shows in Python's own arithmetic."""
    return sys.float_info.min / 2 == 0


_SWITCHES: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_default_device, lambda device: torch.set_default_device(None if device.type == "cpu" else device)),
    (
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda pair: torch.use_deterministic_algorithms(pair[0], warn_only=pair[1]),
    ),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (
        lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda pair: torch.set_anomaly_enabled(*pair),
    ),
    (_flushes_denormals, torch.set_flush_denormal),
    _attribute(torch.backends.mkldnn, "enabled"),
    *(_attribute(torch.backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic", "allow_tf32")),
]


@contextmanager
def switches_kept() -> Iterator[None]:
    saved = []
    for get, put in _SWITCHES:
        # A getter raises if its switch was set through a newer interface.
        with suppress(RuntimeError):
            saved.append((get, put, get()))
    try:
        yield
    finally:
        for get, put, value in saved:
            # Some setters have side effects, such as an import or a new thread pool.
            with suppress(RuntimeError):
                if get() != value:
                    put(value)
