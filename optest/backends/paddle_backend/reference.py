"""A function as the truth, in float64 throughout, and the outputs that it gives no gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends.base import RECORDED, Outcome, Request
from optest.backends.paddle_backend import private
from optest.backends.paddle_backend.eager import EagerProgram
from optest.backends.paddle_backend.loading import paddle
from optest.backends.state import replaced
from optest.errors import is_machine_error

_NAMES = {paddle.float32: "float32", paddle.float16: "float16", paddle.bfloat16: "bfloat16"}


class ReferenceProgram(EagerProgram):
    """Paddle has no hook on its steps, so only casts are lifted and only the arguments can be given noise."""

    def __init__(self, request: Request, place: Any, smooth: bool) -> None:
        super().__init__(request, place)
        self._smooth, self._lifts = smooth, True

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False, logs: list[str] | None = None) -> Outcome:
        lifted: list[str] = []

        def lifting(cast: Callable[..., Any]) -> Callable[..., Any]:
            def wide_cast(x: Any, dtype: Any) -> Any:
                name = _NAMES.get(dtype, "")
                if name and (name == "float32" or self._smooth):
                    lifted.append(name)
                    self.lifted = True
                    return cast(x, paddle.float64)
                self.rounds_to = (name and dtypes.coarsest([name, self.rounds_to])) or self.rounds_to
                return cast(x, dtype)

            return wide_cast

        if self._lifts:
            try:
                with replaced(private.eager_ops(), "cast", lifting):
                    return super().run(arrays, audit)
            except Exception as error:
                if not lifted or is_machine_error(error):
                    raise
        # An op that it calls insists on float32.
        outcome = super().run(arrays, audit)
        self._lifts = False
        return outcome


def without_gradient(request: Request, examples: Sequence[np.ndarray], place: Any, declared: bool) -> frozenset[int]:
    marked: list[Any] = []
    bare: set[int] = set()

    def noting(original: Callable[..., None]) -> Callable[..., None]:
        def mark_non_differentiable(context: Any, *tensors: Any) -> None:
            marked.extend(tensors)
            original(context, *tensors)

        return mark_non_differentiable

    def function(*inputs: Any) -> Sequence[Any]:
        for at, output in enumerate(request.function(*inputs)):
            if getattr(output, "stop_gradient", True) and (not declared or any(output is x for x in marked)):
                bare.add(at)
        return ()

    with replaced(paddle.autograd.PyLayerContext, "mark_non_differentiable", noting):
        EagerProgram(replace(request, function=function, path=RECORDED), place).run(examples)
    return frozenset(bare)
