"""An op: a kernel and a composite rule, and a gradient that is an op too."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from optest.errors import suggest
from optest.prim.calls import call
from optest.prim.definition import Definition
from optest.prim.errors import OpError, RuleError
from optest.prim.kernels import run_kernel
from optest.prim.kinds import FLOATING, promote
from optest.prim.rules import Rule, holds_arrays, leaves, mapped
from optest.prim.scope import MODE, RECORDING
from optest.prim.tensor import Tensor, lift
from optest.prim.tracing import evaluate

F = TypeVar("F", bound=Callable[..., Any])

_SUFFIXES = ("", "_grad", "_double_grad", "_triple_grad")


class Op(Definition):
    """An operator for the numpy backend. Give it rules with `@op.kernel` and `@op.composite`, and `op.grad` likewise.

    Called on arrays it returns arrays; called on traced tensors it returns tensors.
    """

    def __repr__(self) -> str:
        return f"prim.Op({self.name!r})"

    @cached_property
    def grad(self) -> Op:
        """The op that computes this one's gradients."""
        order = self.order + 1
        gradient = Op(self.forward.name + (_SUFFIXES[order] if order < len(_SUFFIXES) else f"_order{order}_grad"))
        gradient.order, gradient.forward, gradient.builtin = order, self.forward, self.builtin
        return gradient

    def kernel(self, function: F) -> F:
        """Register a function of numpy arrays."""
        return self._register("kernel", function)

    def composite(self, function: F) -> F:
        """Register a function of prim tensors."""
        return self._register("composite", function)

    def check(self, function: F) -> F:
        """Register a function that raises for wrong arguments, on every route.

        It runs while tracing. If it needs an unknown size or the elements, it runs with the program instead.
        """
        return self._register("check", function)

    def lowering(self, function: F) -> F:
        """Register the primitives that stand for this op inside other rules. It is not judged as a composite."""
        return self._register("lowering", function)

    def _register(self, kind: str, function: F) -> F:
        if self.builtin and kind in self.rules and kind != "lowering":
            raise RuleError(f"the built-in {self.name} has its {kind}; to try another, make a prim.Op of your own")
        self.rules[kind] = Rule.of(function, f"the {kind} of {self.name}")
        self.forward.__dict__.pop("_signature", None)
        return function

    @cached_property
    def _signature(self) -> tuple[Rule, dict[str, Any], frozenset[str] | None]:
        """The rule that orders the parameters, their defaults, and the keywords that some rule takes."""
        forwards = [self.rules[kind] for kind in ("kernel", "composite") if kind in self.rules]
        if not forwards:
            raise RuleError(f"{self.name} has nothing to run; give it @op.kernel or @op.composite")
        defaults = {name: value for rule in reversed(forwards) for name, value in rule.defaults.items()}
        rules = [*forwards, *(rule for op in self.family() if op.order for rule in op.rules.values())]
        names = frozenset(name for rule in rules for name in rule.names)
        return forwards[0], defaults, None if forwards[0].takes_all else names

    def _bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        first, defaults, known = self._signature
        if len(arguments) > len(first.names):
            raise OpError(f"{self.name} takes {', '.join(first.names)}, but got {len(arguments)} arguments")
        given = dict(zip(first.names, arguments, strict=False))
        for name, value in keywords.items():
            if known is not None and name not in known:
                if name != "keepdims" or "keepdim" not in known:
                    raise OpError(f"{self.name} has no parameter {name!r}; {suggest(name, first.names)}")
                name = "keepdim"
            if name in given:
                raise OpError(f"{self.name} got {name!r} twice")
            given[name] = value
        given = {**defaults, **given}
        for name in first.names:
            if name not in given:
                raise OpError(f"{self.name} needs the argument {name!r}; it takes {', '.join(first.names)}")
        for name in self.tensors:
            if given[name] is not None and not holds_arrays(given[name]):
                given[name] = _as_input(given[name], [given[other] for other in self.tensors])
        return given

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self.order:
            raise OpError(f"{self.name} is not called directly; use prim.grad or prim.vjp on {self.forward.name}")
        given = self._bind(arguments, keywords)
        if RECORDING.get() is not None:
            return call(self, given)
        if "kernel" in self.rules and not MODE.get().decompose:
            return run_kernel(self, given)
        return evaluate(lambda: call(self, given))


def _as_input(value: Any, inputs: list[Any]) -> Any:
    """Make an array of a number or nested list. A number takes the dtype of the floating inputs, or else of any."""
    tensor = lift(value)
    others = [x.dtype for x in leaves(inputs) if isinstance(x, (Tensor, np.ndarray))]
    others = [dtype for dtype in others if dtype in FLOATING] or others
    if tensor.weak:
        tensor = tensor.astype(promote(tuple(others), (tensor.dtype,)))
    return mapped(lambda x: x if x.value is None else x.value, tensor)
