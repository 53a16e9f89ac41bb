"""What an op consists of. Kernels and traces need only this; `op.Op` adds registering rules and being called."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from optest.prim.errors import OpError
from optest.prim.rules import Rule

if TYPE_CHECKING:
    from typing_extensions import Self


class Definition:
    """An op's name and rules, and its place among its forward op and the gradients of that."""

    # These are set only for the ops that ship with the engine; see `authoring.builtin`.
    builtin = False
    widens = False
    sized_by_values = False
    tensors: tuple[str, ...] = ()

    forward: Self

    def __init__(self: Self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise OpError(f"an op needs a name, as in prim.Op('gaussian'); got {name!r}")
        self.name = self.__name__ = name
        self.order = 0
        self.forward = self
        self.rules: dict[str, Rule] = {}

    @cached_property
    def grad(self) -> Self:
        """The op that computes this one's gradients. `Op` makes it on first use."""
        raise NotImplementedError

    def family(self) -> Iterator[Self]:
        """This op and those of its gradients that have been named."""
        yield self
        if "grad" in self.__dict__:
            yield from self.grad.family()

    def cotangent_name(self, result: str) -> str:
        """The parameter of `self.grad`'s rules that holds the cotangent of what this op returns under that key."""
        return f"{result}{self.name.removeprefix(self.forward.name)}_grad"
