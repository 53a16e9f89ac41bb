"""A caller's autocast. A backend's scope turns it off, and it is entered again around each forward call."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Autocast:
    dtype: str
    entered: Callable[[], AbstractContextManager[object]]


def current(frameworks: Collection[str], device: str) -> Autocast | None:
    """The one that is on in this thread for a device, in any of these frameworks. None is imported to find out."""
    if "torch" in frameworks and (torch := sys.modules.get("torch")):
        kind = device.replace("gpu", "cuda").partition(":")[0]
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            dtype = torch.get_autocast_dtype(kind)
            return Autocast(str(dtype).removeprefix("torch."), partial(torch.autocast, kind, dtype))
    if "paddle" in frameworks and "paddle" in sys.modules:
        from optest.backends.paddle_backend import private

        if state := private.autocast():
            return Autocast(state["_amp_dtype"], partial(private.autocast_set, state))
    return None
