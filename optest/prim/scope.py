"""What is in force while ops are called: composite mode, the blacklist, and the trace being recorded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from optest.prim.errors import OpError

T = TypeVar("T")


@dataclass(frozen=True)
class Mode:
    decompose: bool = False
    blacklist: frozenset[str] = frozenset()
    # The ops whose composite rules are running, outermost first.
    rules: tuple[Any, ...] = ()


@dataclass
class Recording:
    """What a trace collects beside its graph."""

    # Values for the inputs and for what has been computed from them, by the tensor's number.
    # A kernel has no shape rule, so it is run on these.
    examples: dict[int, Any] = field(default_factory=dict)
    # Nodes that run even if no result depends on them.
    effects: list[Any] = field(default_factory=list)
    # The ops that were called outside any rule.
    ops: list[Any] = field(default_factory=list)
    # Ops whose results' sizes cannot be told from one example.
    opaque: frozenset[Any] = frozenset()
    sizes: int = 0

    def name_size(self) -> str:
        self.sizes += 1
        return f"?{self.sizes - 1}"


MODE: ContextVar[Mode] = ContextVar("optest.prim.mode", default=Mode())  # noqa: B039 (Mode is frozen)
RECORDING: ContextVar[Recording | None] = ContextVar("optest.prim.recording", default=None)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextmanager
def composite_mode(enabled: bool = True) -> Iterator[None]:
    """Within this block, ops and their gradients run as their composite rules where they have them."""
    with setting(MODE, replace(MODE.get(), decompose=enabled)):
        yield


@contextmanager
def blacklist(*names: str | Iterable[str]) -> Iterator[None]:
    """Within this block, the named ops, such as "pow_grad", stay kernels. Nested blocks add up."""
    flat = [name for item in names for name in (item if isinstance(item, (list, tuple, set, frozenset)) else [item])]
    for name in flat:
        if not isinstance(name, str):
            raise OpError(f"blacklist: expected the names of ops, such as 'pow_grad', got {name!r}")
    mode = MODE.get()
    with setting(MODE, replace(mode, blacklist=mode.blacklist.union(map(str, flat)))):
        yield
