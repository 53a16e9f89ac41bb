"""Turn a graph into a flat list of instructions, and run or print it."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from optest.prim import sizes
from optest.prim.errors import TraceError
from optest.prim.tensor import Node, Tensor

# Below this many elements, dropping a dead array costs more than it saves.
_WORTH_FREEING = 4096


def schedule(tensors: Iterable[Tensor], effects: Iterable[Node] = (), known: Container[int] = ()) -> list[Node]:
    """The nodes that these tensors and effects need, in running order."""
    found = {node.number: node for node in effects}
    pending = [*tensors, *(x for node in found.values() for x in node.operands + node.sources)]
    while pending:
        x = pending.pop().root
        if x.node is not None and x.node.number not in found and x.number not in known:
            found[x.node.number] = x.node
            pending += x.node.operands + x.node.sources
    return [found[number] for number in sorted(found)]


def bound(node: Node) -> Callable[..., Any]:
    """A node's function of the arrays of its operands and sources."""
    assert node.primitive is not None
    evaluate, count = node.primitive.evaluate, len(node.operands)
    if not node.sources:
        return partial(evaluate, **node.parameters) if node.parameters else evaluate
    positions = {x.number: count + position for position, x in enumerate(node.sources)}
    resolvers = [(name, sizes.resolver(value, positions)) for name, value in node.parameters.items()]
    return lambda *arrays: evaluate(*arrays[:count], **{name: resolve(arrays) for name, resolve in resolvers})


@dataclass(frozen=True)
class Instruction:
    node: Node
    reads: tuple[int, ...]
    writes: tuple[int, ...]


class Code:
    """Instructions over numbered slots, without dead or repeated work."""

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], effects: Iterable[Node] = ()) -> None:
        self.inputs = list(inputs)
        self.instructions: list[Instruction] = []
        self._initial: list[Any] = [None] * len(inputs)
        self._slots = {x.number: slot for slot, x in enumerate(inputs)}
        self._seen: dict[Any, Any] = {}
        for node in schedule(outputs, effects):
            self._add(node)
        self._outputs = [self._slot(x) for x in outputs]
        self._steps = self._plan()

    def _slot(self, x: Tensor) -> int:
        x = x.root
        if x.number not in self._slots:
            if x.value is None:
                raise TraceError(f"{x} belongs to another trace; pass it in as an argument")
            key = (x.dtype, x.value.tobytes()) if not x.shape else x.number
            if key not in self._seen:
                self._seen[key] = len(self._initial)
                self._initial.append(x.value)
            self._slots[x.number] = self._seen[key]
        return self._slots[x.number]

    def _add(self, node: Node) -> None:
        assert node.primitive is not None
        reads = tuple([self._slot(x) for x in node.operands + node.sources])
        key: Any = node.number
        if node.primitive.op is None:
            key = (node.primitive, reads, repr(node.parameters) if node.sources else tuple(node.parameters.values()))
        if key not in self._seen:
            self._seen[key] = tuple(range(len(self._initial), len(self._initial) + len(node.results)))
            self._initial += [None] * len(node.results)
            self.instructions.append(Instruction(node, reads, self._seen[key]))
        for result, slot in zip(node.results, self._seen[key], strict=True):
            self._slots[result.number] = slot

    def _plan(self) -> list[tuple[Any, ...]]:
        large = {
            slot
            for item in self.instructions
            for slot, x in zip(item.writes, item.node.results, strict=True)
            if not sizes.is_known(x.shape) or math.prod(x.shape) >= _WORTH_FREEING
        }.difference(self._outputs)
        steps = []
        for item in reversed(self.instructions):
            dead = large.intersection(item.reads + item.writes)
            large -= dead
            # Primitives of one or two operands are most of a program, and are called without building a list.
            form = len(item.reads) if item.node.primitive and item.node.primitive.op is None else -1
            first, second = (*item.reads, 0, 0)[:2]
            target = item.writes if form < 0 else item.writes[0]
            steps.append((form, bound(item.node), first, second, item.reads, target, tuple(dead)))
        return steps[::-1]

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        slots = self._initial.copy()
        slots[: len(self.inputs)] = arrays
        with np.errstate(all="ignore"):
            for form, function, first, second, reads, target, dead in self._steps:
                if form == 2:
                    slots[target] = function(slots[first], slots[second])
                elif form == 1:
                    slots[target] = function(slots[first])
                elif form >= 0:
                    slots[target] = function(*[slots[slot] for slot in reads])
                else:
                    for position, array in zip(target, function(*[slots[slot] for slot in reads]), strict=True):
                        slots[position] = array
                for slot in dead:
                    slots[slot] = None
        results = [np.asarray(slots[slot]) for slot in self._outputs]
        # A read-only result is a constant or a broadcast view, and the caller is owed an array of its own.
        return [result if result.flags.writeable else result.copy() for result in results]

    def run_through(self, arrays: Sequence[np.ndarray], step: Callable[..., Any]) -> list[np.ndarray]:
        """Run a program without kernels, each instruction by `step(node, function, operands)`."""
        slots = self._initial.copy()
        slots[: len(self.inputs)] = arrays
        with np.errstate(all="ignore"):
            for item, (_, function, _, _, reads, target, dead) in zip(self.instructions, self._steps, strict=True):
                slots[target] = step(item.node, function, [slots[slot] for slot in reads])
                for slot in dead:
                    slots[slot] = None
        return [np.asarray(slots[slot]) for slot in self._outputs]

    def text(self, input_names: Sequence[str]) -> str:
        names = dict(enumerate(input_names))
        lines = [f"program({', '.join(f'{names[at]}: {_type(x)}' for at, x in enumerate(self.inputs))}):"]

        def show(slot: int) -> str:
            return names.get(slot) or _literal(self._initial[slot])

        for item in self.instructions:
            node, primitive = item.node, item.node.primitive
            assert primitive is not None
            for slot in item.writes:
                names[slot] = f"%{len(names) - len(self.inputs)}"
            arguments = [show(slot) for slot in item.reads[: len(node.operands) - primitive.hidden]]
            arguments += [f"{name}={_literal(value)}" for name, value in node.parameters.items()]
            results = ", ".join(f"{names[slot]}: {_type(x)}" for slot, x in zip(item.writes, node.results, strict=True))
            kind = "kernel " if primitive.op is not None and node.results else ""
            lines.append(f"  {results and results + ' = '}{kind}{primitive.name}({', '.join(arguments)})")
        return "\n".join([*lines, f"  return {', '.join(map(show, self._outputs))}"])


_DTYPE_NAMES: dict[Any, str] = {}


def _type(x: Tensor | np.ndarray) -> str:
    # numpy works a dtype's name out afresh on every read, which would dominate the cost of printing.
    name = _DTYPE_NAMES.get(x.dtype) or _DTYPE_NAMES.setdefault(x.dtype, x.dtype.name)
    return f"{name}[{', '.join(map(str, x.shape))}]"


def _literal(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"constant {_type(value)}" if value.shape else str(value[()])
    return value.name if isinstance(value, np.dtype) else repr(value)
