"""Code that goes through `torch.compile`: on the compiled route, or because the user's own function does."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np
import torch

from optest.backends.base import RAISING, Outcome, Program, Request, Unknown, derivative
from optest.backends.framework import first_line
from optest.backends.torch_backend import dynamo
from optest.backends.torch_backend.autograd import marked, vjp
from optest.backends.torch_backend.exchange import run_on_copies, to_tensor
from optest.backends.torch_backend.registration import require_fakes
from optest.errors import RouteNotTaken, ToolMissing, Unsupported

_DISABLED = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")


class CompiledProgram(Program):
    """The user's function as one graph, with Inductor."""

    strided = compiled = True

    def __init__(self, request: Request, device: torch.device) -> None:
        if device.type == "cpu" and (missing := dynamo.missing_compiler()):
            raise ToolMissing(f"torch.compile needs a C++ compiler; install g++, or name one in CXX ({missing})")
        if switch := next((name for name in _DISABLED if os.environ.get(name) == "1"), None):
            raise RouteNotTaken(f"{switch} is set, so torch.compile would run the function eagerly")
        self._request, self._device = request, device
        self._calls = 0
        assert request.wrapped is not None
        self._function = derivative(replace(request, function=request.wrapped(self._compile)), vjp)
        self.proof = "Dynamo captured the function as one graph, and the code that Inductor made of it was called."

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        # Dynamo counts compilations by code object, so each program gets its own.
        own = FunctionType(call.__code__.replace(), call.__globals__, "call", None, call.__closure__)
        # An error of the function's own leaves a compiled one through a break in the graph.
        whole = self._request.path != RAISING
        return torch.compile(own, backend=self._inductor, fullgraph=whole, dynamic=False)

    def _inductor(self, graph: Any, examples: Sequence[Any]) -> Callable[..., Any]:
        compiled = dynamo.inductor(graph, examples)
        self.text = self.text or graph.code.strip()

        def counted(*arguments: Any) -> Any:
            self._calls += 1
            return compiled(*arguments)

        return counted

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        before = self._calls
        try:
            with dynamo.strict(), _explained():
                outcome = run_on_copies(self._with_unknown_sizes, arrays, self._device, audit)
        except Unsupported:
            require_fakes(derivative(self._request, vjp), [to_tensor(array, self._device) for array in arrays])
            raise
        if self._calls == before and self._request.path != RAISING:
            raise Unsupported("no compiled code ran: the function has no op to compile, or compiling is turned off")
        return outcome

    def _with_unknown_sizes(self, *tensors: Any) -> Sequence[Any]:
        request = self._request
        tensors = tuple(marked(tensors, request.wrt))
        for tensor, shape in zip(tensors, request.shapes or (), strict=False):
            for axis in (axis for axis, size in enumerate(shape) if isinstance(size, Unknown) and not size.pinned):
                if tensor.shape[axis] < 2:
                    raise Unsupported("PyTorch compiles sizes of 0 and 1 apart, as known ones")
                dynamo.mark_unknown(tensor, axis)
        return self._function(*tensors)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        with _explained_limit():
            yield
    except dynamo.errors("specialised") as error:
        raise RouteNotTaken(f"torch.compile fixed a size that is declared unknown: {error!s:.600}") from error
    except dynamo.errors("uncaptured") as error:
        raise Unsupported(f"Dynamo cannot capture the function as one graph: {first_line(error)}") from error


class OwnCompilation:
    """Watches the runs of one program for a `torch.compile` of the user's, which must not fall back to eager."""

    def __init__(self) -> None:
        self.seen = False

    def run(self, call: Callable[[], Outcome], has_work: bool) -> Outcome:
        if "torch._dynamo" not in sys.modules:
            outcome = call()
            if "torch._dynamo" not in sys.modules:
                return outcome
        first, graphs, entered = not self.seen, dynamo.graphs_captured(), False

        def on_entry() -> None:
            nonlocal entered
            if not entered:
                entered = True
                stack.enter_context(dynamo.strict())
                stack.enter_context(_explained_limit())
                if not self.seen:
                    # Earlier calls may have used up its recompilations, or made its sizes unknown.
                    self.seen = True
                    dynamo.forget()

        with ExitStack() as stack, dynamo.entries_noted(on_entry):
            outcome = call()
        if first and self.seen and has_work and dynamo.graphs_captured() == graphs:
            self.seen = False
            raise RouteNotTaken("the function is under torch.compile, but no graph was captured, so it ran eagerly")
        return outcome


@contextmanager
def _explained_limit() -> Iterator[None]:
    try:
        yield
    except dynamo.errors("limit") as error:
        raise RouteNotTaken("Dynamo reached its limit of recompilations, and would have run eagerly") from error
