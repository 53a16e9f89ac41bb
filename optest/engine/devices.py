"""Whether an accelerator can still be used.

After an illegal address or a failed assertion in a CUDA kernel, every later call of that process fails.
"""

from __future__ import annotations

import numpy as np

from optest import backends
from optest.backends.framework import first_line
from optest.errors import Unsupported
from optest.results.options import is_accelerator

# By backend and device, a program that copies a number there and back. None if the backend has none.
_trips: dict[tuple[str, str], backends.Program | None] = {}


def begin(backend: str, device: str) -> None:
    """Before any check. A backend that fails its first trip can show nothing by failing a later one."""
    if (backend, device) not in _trips and fault(backend, device):
        _trips[backend, device] = None


def fault(backend: str, device: str) -> str:
    """Why the device can no longer be used; empty if it can."""
    if not is_accelerator(device):
        return ""
    key, arrays = (backend, device), [np.ones(1, np.float32)]
    try:
        if key not in _trips:
            request = backends.Request("identity", lambda x: (x,), arity=1, wrt=(), outputs=())
            _trips[key] = backends.for_run(backend, device).build(request, arrays)
        if trip := _trips[key]:
            trip.run(arrays)
    except Unsupported:
        _trips[key] = None
    except Exception as error:
        return f"{device} can no longer be used by this process: {first_line(error)}"
    return ""


def any_fault() -> str:
    return next(filter(None, (fault(*key) for key in list(_trips))), "")
