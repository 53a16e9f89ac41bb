"""PyTorch's global switches, which the code under test may set."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch


def _flushes_denormals() -> bool:
    """PyTorch has no getter, but the mode is the processor's and so shows in Python's own arithmetic."""
    return sys.float_info.min / 2 == 0


def _pair(name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """The attributes of `torch.backends` cannot be set once PyTorch's own test utilities have been imported."""
    put = getattr(torch._C, f"_set_{name}")
    return getattr(torch._C, f"_get_{name}"), lambda value: put(*value) if type(value) is tuple else put(value)


def _autocast(kind: str) -> list[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    return [
        (partial(torch.is_autocast_enabled, kind), partial(torch.set_autocast_enabled, kind)),
        (partial(torch.get_autocast_dtype, kind), partial(torch.set_autocast_dtype, kind)),
    ]


# Those with a `_get_` and a `_set_` in `torch._C`. Older releases lack some.
_PAIRS = (
    "cublas_allow_fp16_reduced_precision_reduction cublas_allow_bf16_reduced_precision_reduction "
    "cublas_allow_fp16_accumulation cpu_allow_fp16_reduced_precision_reduction math_sdp_allow_fp16_bf16_reduction "
    "sdp_priority_order cudnn_enabled cudnn_benchmark cudnn_deterministic cudnn_depthwise_kernel mkldnn_enabled "
    "mkldnn_deterministic onednn_allow_tf32 nnpack_enabled deterministic_fill_uninitialized_memory "
    "linalg_preferred_backend blas_preferred_backend qengine"
).split()
_ATTENTION = ("flash", "mem_efficient", "math", "cudnn")
_SWITCHES: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_default_device, lambda device: torch.set_default_device(None if device.type == "cpu" else device)),
    (
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda pair: torch.use_deterministic_algorithms(pair[0], warn_only=pair[1]),
    ),
    (
        lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda pair: torch.set_anomaly_enabled(*pair),
    ),
    (_flushes_denormals, torch.set_flush_denormal),
    (torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
    (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled),
    *(switch for kind in ("cpu", "cuda", "xpu", "mps") for switch in _autocast(kind)),
    *(_pair(name) for name in _PAIRS if hasattr(torch._C, f"_get_{name}")),
    *(
        (getattr(torch.backends.cuda, f"{name}_sdp_enabled"), getattr(torch.backends.cuda, f"enable_{name}_sdp"))
        for name in _ATTENTION
    ),
]


def _read(get: Callable[[], Any]) -> Any:
    """None if this build lacks what the switch is for."""
    try:
        return get()
    except RuntimeError:
        return None


@contextmanager
def switches_kept() -> Iterator[None]:
    saved = [(get, put, _read(get)) for get, put in _SWITCHES]
    try:
        yield
    finally:
        for get, put, value in saved:
            # Some setters have side effects, such as an import or a new thread pool.
            if value is not None and _read(get) != value:
                with suppress(RuntimeError):
                    put(value)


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
