"""What a run must know of accelerators: that their memory is shared, and that an error can leave one unusable."""

from __future__ import annotations

import os

import numpy as np

from optest import backends
from optest.backends.framework import first_line
from optest.errors import Unsupported
from optest.plugin.common import is_accelerator


def share_memory() -> None:
    """JAX would take 75% of each GPU in the first process that uses it."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class Devices:
    """After an illegal address or a failed assertion in a CUDA kernel, every later call of that process fails."""

    def __init__(self) -> None:
        # By backend and device, a program that copies a number there and back. None if the backend has none.
        self._trips: dict[tuple[str, str], backends.Program | None] = {}

    def begin(self, backend: str, device: str) -> None:
        """Before any check. A backend that fails the trip now can show nothing by failing it later."""
        if self.fault(backend, device):
            self._trips[backend, device] = None

    def fault(self, backend: str, device: str) -> str:
        """Why the device can no longer be used; empty if it can."""
        if not is_accelerator(device):
            return ""
        key, arrays = (backend, device), [np.ones(1, np.float32)]
        try:
            if key not in self._trips:
                request = backends.Request("identity", lambda x: (x,), arity=1, wrt=(), outputs=())
                self._trips[key] = backends.for_run(backend, device).build(request, arrays)
            if trip := self._trips[key]:
                trip.run(arrays)
        except Unsupported:
            self._trips[key] = None
        except Exception as error:
            return f"{device} can no longer be used by this process: {first_line(error)}"
        return ""

    def any_fault(self) -> str:
        return next(filter(None, (self.fault(*key) for key in list(self._trips))), "")
