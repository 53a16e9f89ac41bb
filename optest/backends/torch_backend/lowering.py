"""Applying ATen's decomposition rules as ops are dispatched.

Nothing is traced, so there is no cost per shape and no value can be baked in. Rules are applied until core ATen ops
are reached: going on to `prims` would blame an op for the rules of the ops that it is made of.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from optest.backends.base import Function
from optest.backends.torch_backend import private
from optest.backends.torch_backend.ops import has_rule, name_of


@dataclass
class Ledger:
    """What one run did: the ops whose rule fired, and the ops that ran as kernels."""

    fired: set[Any] = field(default_factory=set)
    kernels: set[Any] = field(default_factory=set)
    lines: list[str] = field(default_factory=list)
    _names: dict[int, tuple[str, Any]] = field(default_factory=dict)

    def note(self, op: Any, args: Any, kwargs: Any, results: Any) -> None:
        self.kernels.add(op)
        given = [*map(self._show, args), *(f"{key}={self._show(value)}" for key, value in kwargs.items())]
        self.lines.append(f"{self._show(results)} = {op}({', '.join(given)})")

    def replaced(self) -> set[Any]:
        """The ops whose rule fired and that no rule called again."""
        remaining = {op.overloadpacket for op in self.kernels}
        return {op for op in self.fired if op.overloadpacket not in remaining}

    def _show(self, value: Any) -> str:
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(map(self._show, value))}]"
        if isinstance(value, torch.Tensor):
            return self._names.setdefault(id(value), (f"t{len(self._names)}", value))[0]
        return str(value)


class Lowering:
    """A dispatch handler that replaces the wanted ops by their rules and hands every other op to `execute`."""

    def __init__(
        self,
        wanted: Callable[[Any], bool],
        kept: Callable[[Any], bool],
        ledger: Ledger | None,
        execute: Callable[[Any, Any, Any], Any] = lambda op, args, kwargs: op(*args, **kwargs),
    ) -> None:
        self._wanted, self._kept, self._ledger, self._execute = wanted, kept, ledger, execute
        self._as_outside = private.dispatch_as_here()
        self._expanding: list[Any] = []
        self.mode = private.intercept(self._handle)

    def _handle(self, op: Any, args: Any, kwargs: Any) -> Any:
        if rule := self._rule(op):
            self._expanding.append(op)
            try:
                with self._as_outside(), self.mode:
                    # In a backward pass the arguments have a history, which autograd is already continuing for `op`.
                    bare_args, bare_kwargs = private.map_tensors(_without_history, (args, kwargs))
                    results = rule(*bare_args, **bare_kwargs)
            finally:
                self._expanding.pop()
            if results is not NotImplemented:
                if self._ledger and op.namespace != "prims":
                    self._ledger.fired.add(op)
                return results
        results = self._execute(op, args, kwargs)
        if self._ledger:
            self._ledger.note(op, args, kwargs, results)
        return results

    def _rule(self, op: Any) -> Callable[..., Any] | None:
        if op.namespace == "prims":
            return private.prim_as_aten(op)
        if op in self._expanding or not has_rule(op):
            return None
        if not self._expanding:
            chosen = self._wanted(op)
        elif self._expanding[-1].namespace == "prims":
            chosen = False
        else:
            chosen = self._wanted(op) or torch.Tag.core not in op.tags or name_of(op) == name_of(self._expanding[0])
        return private.rules()[op] if chosen and not self._kept(op) else None


def _without_history(tensor: Any) -> Any:
    return tensor.detach() if tensor.requires_grad else tensor


class _Twins:
    """Autograd over what a handler runs, although a handler sits below autograd.

    The function sees tensors without history. Each has a twin on the same memory that has one, and every op that is
    not replaced runs on the twins.
    """

    def __init__(self) -> None:
        self._pairs: dict[int, tuple[Any, Any]] = {}
        self._as_outside = private.dispatch_as_here()

    def bare(self, twin: Any) -> Any:
        # Unlike detach, `data` has a version counter of its own, so a write is not counted twice against the twin.
        bare = twin.data
        self._pairs[id(bare)] = (bare, twin)
        return bare

    def twin(self, bare: Any) -> Any:
        if id(bare) not in self._pairs:
            self._pairs[id(bare)] = (bare, bare.data)
        return self._pairs[id(bare)][1]

    def release(self, outputs: Any) -> Any:
        """The twins of the outputs, after which none is held.

        The handler is in a cycle. Collecting it would clear the weak references by which PyTorch 2.6's tracer knows
        the tensors that autograd has saved.
        """
        twins = private.map_tensors(self.twin, outputs)
        self._pairs.clear()
        return twins

    def execute(self, op: Any, args: Any, kwargs: Any) -> Any:
        with self._as_outside():
            twin_args, twin_kwargs = private.map_tensors(self.twin, (args, kwargs))
            results = op(*twin_args, **twin_kwargs)
            if not private.mutates(op):
                return private.map_tensors(self.bare, results)
            written = {id(self.twin(bare)): bare for bare in private.tensors_in((args, kwargs))}
            results = private.map_tensors(lambda t: written[id(t)] if id(t) in written else self.bare(t), results)
        # A change of shape in place is not shared through memory.
        return op(*args, **kwargs) if torch.Tag.inplace_view in op.tags else results


def with_decomposed_forward(
    function: Function, wanted: Callable[[Any], bool], kept: Callable[[Any], bool], ledger: Ledger | None
) -> Function:
    """The function with the wanted ops replaced before autograd sees them, so their backward rules play no part."""

    def decomposed(*inputs: Any) -> Sequence[Any]:
        twins = _Twins()
        bare = [twins.bare(tensor) for tensor in inputs]
        with Lowering(wanted, kept, ledger, twins.execute).mode:
            outputs = function(*bare)
        return twins.release(tuple(outputs))

    return decomposed
