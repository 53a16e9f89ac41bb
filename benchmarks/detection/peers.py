"""What the peers make of a kernel, on the inputs that optest draws for its declared specs."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from benchmarks.detection import flash_rule, through_jax, through_torch
from benchmarks.detection.kernel import MEMORY, Fault, Kernel
from benchmarks.detection.through_optest import declared_inputs
from optest import dtypes

# Each takes the kernel, its inputs and its correct twin.
PEERS: dict[str, Callable[..., None]] = {
    "gradcheck": lambda kernel, arrays, twin: through_torch.gradcheck(kernel, arrays, fast=False),
    "gradcheck fast": lambda kernel, arrays, twin: through_torch.gradcheck(kernel, arrays, fast=True),
    "check_grads": lambda kernel, arrays, twin: through_jax.check_grads(kernel, arrays),
    "assert_close": through_torch.assert_close,
    flash_rule.NAME: through_torch.twice_the_error,
}

# JAX arrays have no strides and cannot be written to.
_INEXPRESSIBLE = {("check_grads", "strides"), ("check_grads", "mutation")}

_TWINS: dict[tuple[str, str, int], str] = {}


def applies(peer: str, kind: str, kernel: Kernel) -> bool:
    return (peer, kind) not in _INEXPRESSIBLE and _runs_in(peer, kernel.dtype)


def catches(peer: str, fault: Fault, seed: int) -> bool:
    """Whether it fails the fault and passes the twin: in the declared dtype, or else in double precision."""
    return any(
        not alarm(peer, fault.twin.at(dtype), seed) and _complaint(peer, fault.wrong.at(dtype), fault.twin, seed)
        for dtype in dict.fromkeys([fault.twin.dtype, dtypes.wide(fault.twin.dtype)])
        if _runs_in(peer, dtype)
    )


def alarm(peer: str, correct: Kernel, seed: int) -> str:
    """The peer's complaint about correct code, if any."""
    key = peer, correct.title, seed
    if key not in _TWINS:
        _TWINS[key] = _complaint(peer, correct, correct, seed)
    return _TWINS[key]


def _runs_in(peer: str, dtype: str) -> bool:
    """Flash attention's rule needs a truth that is more precise than the kernel."""
    return peer != flash_rule.NAME or dtype != dtypes.wide(dtype)


def _complaint(peer: str, kernel: Kernel, twin: Kernel, seed: int) -> str:
    arrays = declared_inputs(twin.at(kernel.dtype), seed)
    MEMORY.clear()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            PEERS[peer](kernel, arrays, twin)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split()):.120}"
    return ""
