"""Keep freed memory in the process while a large case runs.

glibc hands large blocks back to the system at once, and touching them again costs more than most arithmetic on them.
"""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The parameters of mallopt; the most that glibc raises the first two to by itself, and its default for the third.
_TRIM, _MAP, _MAPS = -1, -3, -4
_MOST_TRIM, _MOST_MAP, _USUAL_MAPS = 2**26, 2**25, 2**16


@contextmanager
def kept() -> Iterator[None]:
    """Afterwards the allocator is as any program has it that has freed a large array. A user's own settings stay."""
    tuned = "GLIBC_TUNABLES" in os.environ or any(name.startswith("MALLOC_") for name in os.environ)
    if tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MAP, _MOST_MAP)
    mallopt(_MAPS, 0)
    mallopt(_TRIM, 2**31 - 1)
    try:
        yield
    finally:
        mallopt(_MAPS, _USUAL_MAPS)
        mallopt(_TRIM, _MOST_TRIM)
