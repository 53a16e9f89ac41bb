"""Triton's `tl.dot` goes by a switch of its own for TF32, whichever framework launches the kernel."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH = "TRITON_F32_DEFAULT"


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    before = os.environ.get(_SWITCH)
    os.environ[_SWITCH] = "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        os.environ.pop(_SWITCH, None)
        if before is not None:
            os.environ[_SWITCH] = before


def may_ignore_switch(backend: str) -> bool:
    """A kernel reads it only when it is compiled, and only where `tl.dot` is given no precision."""
    return backend != "numpy" and "triton" in sys.modules
