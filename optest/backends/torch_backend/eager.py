"""A function that is called as it is, under the conditions of the run."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch

from optest.arrays import count
from optest.backends import conditions
from optest.backends.base import Outcome, Program, Request
from optest.backends.resident import placed
from optest.backends.torch_backend import dynamo
from optest.backends.torch_backend.autograd import marked
from optest.backends.torch_backend.compiled import OwnCompilation
from optest.backends.torch_backend.composite import Route
from optest.backends.torch_backend.exchange import reseed, run_on_copies, write
from optest.backends.torch_backend.memory import Allocations, is_resizing
from optest.backends.torch_backend.registration import uncompiled
from optest.backends.torch_backend.streams import on_busy_stream

_COMPILED = "compiled code allocates for itself"


class EagerProgram(Program):
    strided = True

    def __init__(self, request: Request, route: Route, device: torch.device) -> None:
        self._function, self._device, self._wrt = route.function, device, request.wrt * bool(request.order)
        self.proof, self.text = route.proof, route.text
        self._own = OwnCompilation() if request.route == "kernel" else None
        # Why what the op allocates gets no guards.
        self._obstacle = "" if request.route != "composite" else "it is a traced program"

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        imposed = conditions.watch().conditions
        is_guarded = not (self._obstacle or imposed.side_stream or imposed.is_bare)
        if is_guarded and (outcome := self._with_allocations_guarded(arrays, audit)):
            return outcome
        conditions.watch().memory.unguarded = self._obstacle
        call = partial(self._call, arrays, audit, None)
        if self._own is None:
            return call()
        outcome = self._own.run(call, has_work=all(map(count, placed(arrays))))
        if self._own.seen:
            self.compiled, self.proof = True, "The function's own torch.compile captured a graph, and never fell back."
        return outcome

    def _with_allocations_guarded(self, arrays: Sequence[np.ndarray], audit: bool) -> Outcome | None:
        """None if the guards were in the op's way, so that it must run again without."""
        had_compiler, modes, outcome = "torch._dynamo" in sys.modules, list[Allocations](), None

        def meet_compiled_code() -> None:
            self._obstacle = _COMPILED

        try:
            with ExitStack() as stack:
                if had_compiler:
                    stack.enter_context(uncompiled())
                    stack.enter_context(dynamo.entries_noted(meet_compiled_code))
                outcome = self._call(arrays, audit, modes)
        except Exception as error:
            self._obstacle = self._obstacle or "it resizes them" * is_resizing(error)
            if not self._obstacle and had_compiler == ("torch._dynamo" in sys.modules):
                raise
        if had_compiler != ("torch._dynamo" in sys.modules):
            return self._with_allocations_guarded(arrays, audit)
        self._obstacle = self._obstacle or modes[0].obstacle
        return None if self._obstacle else outcome

    def _call(self, arrays: Sequence[np.ndarray], audit: bool, modes: list[Allocations] | None) -> Outcome:
        watch = conditions.watch()

        def once(*tensors: Any) -> Sequence[Any]:
            if modes is None:
                return self._function(*tensors)
            modes[:] = modes or [Allocations(watch.memory, self._device)]
            with modes[0]:
                return self._function(*tensors)

        def function(*tensors: Any) -> Sequence[Any]:
            if (earlier := watch.conditions.earlier) is not None:
                tensors = tuple(marked(tensors, self._wrt))
                write(tensors, earlier)
                once(*tensors)
                write(tensors, arrays)
                reseed(self._device)
            if watch.conditions.side_stream:
                return on_busy_stream(torch.get_device_module(self._device), once, tensors)
            return once(*tensors)

        return run_on_copies(
            function, arrays, self._device, audit, memory=None if watch.conditions.is_bare else watch.memory
        )
