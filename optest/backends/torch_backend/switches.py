"""PyTorch's global switches, which the code under test may set."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from operator import attrgetter
from typing import Any

import torch


def _attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _flushes_denormals() -> bool:
    """PyTorch has no getter, but the mode is the processor's and so shows in Python's own arithmetic."""
    return sys.float_info.min / 2 == 0


def _precision_owners() -> Iterator[Any]:
    """What has an `fp32_precision`, from PyTorch 2.9. Each comes after the one whose value it may inherit."""
    if hasattr(torch.backends, "fp32_precision"):
        yield torch.backends
        for name in ("cudnn", "cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"):
            with suppress(AttributeError):
                yield attrgetter(name)(torch.backends)


_get_cudnn_tf32, _by_attribute = _attribute(torch.backends.cudnn, "allow_tf32")
# The attribute cannot be set once PyTorch's own test utilities have been imported.
_set_cudnn_tf32 = getattr(torch._C, "_set_cudnn_allow_tf32", _by_attribute)
_PRECISIONS = list(_precision_owners())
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
    *(_attribute(torch.backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")),
    (_get_cudnn_tf32, _set_cudnn_tf32),
    *(_attribute(owner, "fp32_precision") for owner in _PRECISIONS),
]


def _read(get: Callable[[], Any]) -> Any:
    """None if the switch was set through a newer interface, which makes its older getter raise."""
    try:
        return get()
    except RuntimeError:
        return None


@contextmanager
def switches_kept() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch 2.9 warns of the older names for TF32.
        saved = [(get, put, _read(get)) for get, put in _SWITCHES]
    try:
        yield
    finally:
        for get, put, value in saved:
            # Some setters have side effects, such as an import or a new thread pool.
            if value is not None and _read(get) != value:
                with suppress(RuntimeError):
                    put(value)


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Keep every switch, and set those for TF32. Left to itself, cuDNN uses it in convolutions."""
    with switches_kept():
        torch.set_float32_matmul_precision("high" if allowed else "highest")
        _set_cudnn_tf32(allowed)
        for owner in () if allowed else _PRECISIONS:
            if owner.fp32_precision not in ("none", "ieee"):
                owner.fp32_precision = "ieee"
        yield


def made_current(device: torch.device) -> AbstractContextManager[object]:
    """Kernels that are launched by hand, streams, and tensors made on "cuda" all go to the current device."""
    if device.type == "cpu" or device.index is None:
        return nullcontext()
    switch = getattr(torch.get_device_module(device), "device", None)
    return switch(device.index) if switch else nullcontext()


@contextmanager
def generators_kept(device: torch.device) -> Iterator[None]:
    fork = torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)
    fork.__enter__()
    try:
        yield
    finally:
        # A device that the op has left unusable takes no state back, and its error would hide the op's.
        with suppress(RuntimeError):
            fork.__exit__(None, None, None)
