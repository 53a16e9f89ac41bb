"""Global state that belongs to no framework, and that a framework or the code under test may change."""

from __future__ import annotations

import logging
import random
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


@contextmanager
def replaced(owner: Any, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> Iterator[None]:
    """Put `wrap(original)` in the place of a framework's function, for calls from this thread."""
    original, thread = getattr(owner, name), threading.get_ident()
    wrapped = wrap(original)
    setattr(owner, name, lambda *a, **k: (wrapped if threading.get_ident() == thread else original)(*a, **k))
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def python_state_kept() -> Iterator[None]:
    """Put back the warning filters, the root logger and the global random generators of Python and numpy."""
    root = logging.getLogger()
    level, handlers, disabled = root.level, root.handlers[:], root.manager.disable
    python_random, numpy_random = random.getstate(), np.random.get_state()
    try:
        with warnings.catch_warnings():
            yield
    finally:
        random.setstate(python_random)
        np.random.set_state(numpy_random)
        root.handlers[:] = handlers
        # Setting a level clears the cache of every logger, which is slow with a framework's hundreds.
        if root.level != level:
            root.setLevel(level)
        if root.manager.disable != disabled:
            logging.disable(disabled)
