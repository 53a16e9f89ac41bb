"""The conditions of a run beyond its arguments, and what was seen during it.

They are in force around `Program.run`, so a program that knows nothing of them runs as it always does.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from optest.backends import tuning
from optest.backends.guards import Memory, Poison


class Conditions(NamedTuple):
    poison: Poison = Poison()
    # The op is first called on these, and the same tensors are then updated in place.
    earlier: Sequence[np.ndarray] | None = None
    # The names of Triton kernels, each with the number of the config that its autotuner must take.
    configs: tuple[tuple[str, int], ...] = ()
    # The autotuners start with an empty cache.
    untuned: bool = False
    # The op is called on a stream that has yet to deliver its arguments.
    side_stream: bool = False
    # Guards may be left out, to save their time.
    is_bare: bool = False


@dataclass
class Watch:
    conditions: Conditions = field(default_factory=Conditions)
    memory: Memory = field(default_factory=Memory)
    launches: list[tuning.Launch] = field(default_factory=list)


_WATCH: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextmanager
def imposed(conditions: Conditions) -> Iterator[Watch]:
    watch = Watch(conditions, Memory(conditions.poison))
    token = _WATCH.set(watch)
    try:
        with tuning.directed(dict(conditions.configs), conditions.untuned, watch.launches):
            yield watch
    finally:
        _WATCH.reset(token)


def watch() -> Watch:
    """For a program that is about to run. It has guards even if nobody will look at them."""
    current = _WATCH.get() or Watch()
    current.memory.buffers.clear()
    return current
