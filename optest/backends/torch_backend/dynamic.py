"""Programs with unknown sizes: a symbolic trace of the whole derivative, reused wherever its guards hold."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from optest.backends import rules
from optest.backends.base import Outcome, Program, Request
from optest.backends.framework import first_line
from optest.backends.sizes import argument_shapes, describe_group, shapes_with, unknown_sizes
from optest.backends.torch_backend import private
from optest.backends.torch_backend.composite import Route
from optest.backends.torch_backend.exchange import run_on_copies, torch_dtype
from optest.backends.torch_backend.refusals import REFUSALS
from optest.errors import RouteNotTaken, Unsupported, tried

_UNTRACEABLE = re.compile(
    r"numpy\(\) is not supported for tensor subclasses|tolist\(\) is not supported|Cannot access data pointer"
    r"|no fake impl|on tensor with symbolic sizes/strides|its data is not allocated yet|Can't export tensors"
    r"|SymIntArrayRef expected to contain only concrete integers"
)


@dataclass(frozen=True)
class _Trace:
    graph: Any
    sizes: dict[str, int]
    guards_hold: Callable[[dict[str, int]], bool]

    def serves(self, sizes: dict[str, int]) -> bool:
        # A symbol is assumed to be 2 or more without any guard saying so.
        return all(min(size, 2) == min(self.sizes[name], 2) for name, size in sizes.items()) and self.guards_hold(sizes)

    def fixed(self) -> list[str]:
        """The groups for which the guards allow no other size nearby, even if the other groups follow."""
        larger = {name: (n + 1, n * 2, n * 2 - 1, n) if n > 1 else (n,) for name, n in self.sizes.items()}
        smaller = {name: (n - 1, n) if n > 2 else (n,) for name, n in self.sizes.items()}

        def moves(group: str, options: Mapping[str, tuple[int, ...]]) -> bool:
            choices = {**options, group: options[group][:-1]}
            return any(self.guards_hold(dict(zip(choices, sizes, strict=True))) for sizes in product(*choices.values()))

        return [name for name, n in self.sizes.items() if n > 1 and not (moves(name, larger) or moves(name, smaller))]


class DynamicProgram(Program):
    def __init__(self, request: Request, route: Route, examples: Sequence[np.ndarray], device: torch.device) -> None:
        self._request, self._function, self._device = request, route.function, device
        self._traces: list[_Trace] = []
        self._graphs: dict[tuple[int, ...], Any] = {}
        # The groups that some trace has left open.
        self._open: set[str] = set()
        self._route_proof = route.proof
        self._graph_for(examples)
        self.text = re.sub(r";  \w+( = \w+)* = None", "", self._traces[-1].graph.code).strip()

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        # The graph was traced on contiguous tensors, and its views rely on that.
        return run_on_copies(self._graph_for(arrays), arrays, self._device, audit, strided=False)

    def _graph_for(self, arrays: Sequence[np.ndarray]) -> Any:
        sizes = unknown_sizes(self._request, arrays)
        key = tuple(sizes.values())
        if key not in self._graphs:
            trace = next((trace for trace in self._traces if trace.serves(sizes)), None) or self._add(arrays, sizes)
            self._graphs[key] = trace.graph
        return self._graphs[key]

    def _add(self, arrays: Sequence[np.ndarray], sizes: dict[str, int]) -> _Trace:
        trace = self._trace(arrays, sizes)
        fixed = trace.fixed()
        self._open.update(name for name, size in sizes.items() if size > 1 and name not in fixed)
        for name in fixed:
            if not self._is_special_case(arrays, sizes, name):
                where, culprit = describe_group(self._request, name), self._culprit(arrays, sizes, name)
                raise RouteNotTaken(f"tracing fixed the unknown size on {where} to {sizes[name]}{culprit}")
            self._open.add(name)
        self._traces.append(trace)
        self.proof = (
            f"{self._route_proof} One symbolic trace serves every size that its guards allow. As PyTorch demands, "
            f"sizes 0 and 1 and the other side of a guard are traced again (traces so far: {len(self._traces)})."
        )
        return trace

    def _is_special_case(self, arrays: Sequence[np.ndarray], sizes: dict[str, int], name: str) -> bool:
        """A size that happens to equal an attribute may take a branch of its own. The sizes after it do not."""
        for step in (1, 2, 3):
            if (trace := tried(partial(self._trace, arrays, {**sizes, name: sizes[name] + step}))) is None:
                # Either the code needs this very size, or the group cannot change without another.
                return name in self._open
            if name not in trace.fixed():
                self._traces.append(trace)
                return True
        return False

    def _culprit(self, arrays: Sequence[np.ndarray], sizes: dict[str, int], name: str) -> str:
        """Say where a size was fixed. For a formula written in C++ no Python stack would show it."""
        symbols, places, rule = private.Symbols(), [], self._request.gradient and rules.TITLE

        def watch(op: Any, args: Any, kwargs: Any) -> Any:
            if symbols.is_number(name):
                node = private.running_backward()
                places.append(f", in {node.name()}" if node else f", in {rule or 'the forward'}")
            return op(*args, **kwargs)

        with _tracing():
            arguments = self._fakes(symbols, arrays, sizes)
            if symbols.is_number(name):
                return ", in the forward"
            with symbols.faking(), private.intercept(watch):
                self._function(*arguments)
        return places[0] if places else ""

    def _trace(self, arrays: Sequence[np.ndarray], sizes: dict[str, int]) -> _Trace:
        symbols = private.Symbols()
        with _tracing(), REFUSALS.recognised(arrays):
            arguments = self._fakes(symbols, arrays, sizes)
            graph = symbols.trace(lambda *tensors: tuple(self._function(*tensors)), arguments)
        return _Trace(graph, sizes, symbols.guards())

    def _fakes(self, symbols: private.Symbols, arrays: Sequence[np.ndarray], sizes: dict[str, int]) -> list[Any]:
        """Arguments without values. A cotangent's sizes are those of its result, in the same symbols."""

        def empty(shapes: Sequence[Any]) -> list[Any]:
            pairs = zip(shapes, arrays, strict=False)
            return [torch.empty(shape, dtype=torch_dtype(array), device=self._device) for shape, array in pairs]

        request = self._request
        symbolic = {name: symbols.size(name, size) if size > 1 else size for name, size in sizes.items()}
        shapes = shapes_with(request, arrays, symbolic)
        with symbols.faking():
            if request.order:
                outputs = request.function(*empty(shapes))
                shapes = argument_shapes(request, shapes, [getattr(output, "shape", ()) for output in outputs])
            return empty(shapes)


@contextmanager
def _tracing() -> Iterator[None]:
    try:
        with private.tracer_silenced():
            yield
    except (RuntimeError, TypeError) as error:
        if isinstance(error, private.untraceable_errors()) or _UNTRACEABLE.search(str(error)):
            reason = f"{type(error).__name__}: {first_line(error)}"
            raise Unsupported(f"PyTorch cannot trace this function without values or sizes ({reason})") from error
        raise
