"""Code that goes through `to_static`: on the compiled route, or because the user's own function does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends.base import TWICE, Outcome, Request, Unknown
from optest.backends.paddle_backend import private, refusals
from optest.backends.paddle_backend.eager import EagerProgram
from optest.backends.paddle_backend.loading import paddle
from optest.errors import RouteNotTaken, Unsupported


class CompiledProgram(EagerProgram):
    """The user's function as one program, with CINN where the build has it."""

    compiled = True

    def __init__(self, request: Request, examples: Sequence[np.ndarray], place: Any) -> None:
        assert request.wrapped is not None
        # As to_static would, turn the user's branches on tensors into ops, but leave optest's own code alone.
        function = request.wrapped(paddle.jit.dy2static.Call)
        # For each time that the function was entered, whether that was in eager mode.
        self._entries: list[bool] = []

        @paddle.jit.not_to_static
        def traced(inputs: Sequence[Any]) -> list[Any]:
            self._entries.append(paddle.in_dynamic_mode())
            return list(function(*inputs)) if self._entries[-1] else refusals.call_traced(function, inputs)

        def entry(inputs: Sequence[Any]) -> list[Any]:
            return traced(inputs)

        cinn = paddle.is_compiled_with_cinn()
        specs = request.shapes and [[_spec(request, at, examples[at]) for at in range(request.arity)]]
        static = paddle.jit.to_static(entry, specs or None, backend="CINN" if cinn else None, full_graph=True)
        super().__init__(replace(request, function=lambda *inputs: static(list(inputs))), place)
        self.strided = False
        self.proof = f"to_static traced the function into one program, which ran {'with' if cinn else 'without'} CINN."

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False, logs: list[str] | None = None) -> Outcome:
        outcome = super().run(arrays, audit)
        if any(self._entries):
            raise RouteNotTaken("to_static is turned off, so the function ran in eager mode")
        return outcome


def _spec(request: Request, position: int, example: np.ndarray) -> Any:
    assert request.shapes is not None
    sizes = zip(request.shapes[position], example.shape, strict=True)
    shape = [None if isinstance(size, Unknown) and not size.pinned else actual for size, actual in sizes]
    return paddle.static.InputSpec(shape, dtypes.name_of(example), stop_gradient=position not in request.wrt)


class WatchedProgram(EagerProgram):
    """The kernel route, where a `to_static` of the user's must not fall back to eager mode."""

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False, logs: list[str] | None = None) -> Outcome:
        # Earlier calls may have used up its translations, or left one that stays in eager mode.
        for afresh in (False, True):
            with private.to_static_watched(afresh) as seen:
                try:
                    outcome = super().run(arrays, audit, logs)
                except RuntimeError as error:
                    if self.request.path == TWICE and "program" in seen and "holds no memory" in str(error):
                        raise Unsupported("to_static frees what its backward needs, so that runs only once") from error
                    raise
            if "program" in seen:
                self.compiled, self.proof = True, "The function's own to_static made a program, which ran."
            # Paddle leaves empty tensors to eager mode by design.
            if seen != {"entry"} or not all(array.size for array in arrays):
                return outcome
        raise RouteNotTaken("the function is under to_static, but no static program ran, so it ran in eager mode")
