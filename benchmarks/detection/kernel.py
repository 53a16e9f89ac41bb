"""The one form in which a fault is written, so that every tool judges the same code."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from optest import dtypes

Rule = Callable[..., Any]

# What kernels keep between calls. It is emptied before each tool gets a kernel.
MEMORY: dict[Any, Any] = {}


@dataclass(frozen=True, eq=False)
class Kernel:
    """An op with one output, and its derivatives, as positional numpy functions.

    Each rule takes the arguments of the rule before it and then a cotangent for each of that rule's results. It returns
    a gradient for each floating argument of that rule. `backward` may also name `out`, the saved output.
    """

    name: str
    inputs: Mapping[str, Any]
    forward: Rule
    backward: Rule
    double: Rule | None = None
    triple: Rule | None = None
    # Without one, the correct forward is the reference, in float64.
    reference: Rule | None = None
    dtype: str = "float64"
    # Whether half precision is computed in float32 and rounded once.
    widens: bool = True
    # Why optest is known not to pass it, though it is correct. It is run and counted like the others.
    limit: str = ""

    @cached_property
    def rules(self) -> list[Rule]:
        return [rule for rule in (self.forward, self.backward, self.double, self.triple) if rule]

    @cached_property
    def saves_output(self) -> bool:
        return "out" in inspect.signature(self.backward).parameters

    @property
    def truth(self) -> Rule:
        return self.reference or self.forward

    @property
    def title(self) -> str:
        return f"{self.name}, {self.dtype}"

    def at(self, dtype: str) -> Kernel:
        return replace(self, dtype=dtype)

    def fault(self, mistake: str, raises: bool = False, limit: str = "", **changes: Any) -> Fault:
        return Fault(mistake, replace(self, reference=self.truth, **changes), self, raises, limit)

    def call(self, order: int, arguments: Sequence[np.ndarray], out: np.ndarray | None = None) -> list[np.ndarray]:
        if saved := order == 1 and self.saves_output:
            arguments = [*arguments, out]
        halves = [array.dtype for array in arguments if array.itemsize == 2]
        if halves and self.widens:
            arguments = [array.astype(np.float32) if array.itemsize == 2 else array for array in arguments]
        with np.errstate(all="ignore"):
            results = self.rules[order](*arguments[:-1], out=arguments[-1]) if saved else self.rules[order](*arguments)
            arrays = [np.asarray(result) for result in (results if isinstance(results, tuple) else [results])]
            return [array.astype(halves[0]) for array in arrays] if halves else arrays


@dataclass(frozen=True, eq=False)
class Fault:
    """`wrong` differs from `twin` by one mistake. They have the same name, and so get the same inputs."""

    mistake: str
    # Two kernels, or two ops of model code.
    wrong: Any
    twin: Any
    # Whether it shows as an exception.
    raises: bool = False
    # Why optest is known to miss it. It is run and counted like the others.
    limit: str = ""

    @property
    def title(self) -> str:
        return f"{self.twin.title}: {self.mistake}"


def floating(arrays: Sequence[np.ndarray]) -> list[int]:
    return [position for position, array in enumerate(arrays) if dtypes.is_floating(array)]
