"""A kernel as a `jax.custom_vjp`, checked by `check_grads` with its default step and tolerances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.test_util import check_grads as jax_check_grads

from benchmarks.detection.kernel import Kernel, floating


def check_grads(kernel: Kernel, arrays: Sequence[np.ndarray]) -> None:
    """Only the reverse mode is checked, because a `custom_vjp` has no other."""
    places = floating(arrays)
    fixed = {position: array for position, array in enumerate(arrays) if position not in places}

    def rule(order: int) -> Any:
        @jax.custom_vjp
        def function(out: Any, *given: Any) -> Any:
            arguments = [np.array(each) for each in given]
            for position, array in fixed.items():
                arguments.insert(position, array.copy())
            saved = None if out is None else np.array(out)
            return tuple(jax.device_put(np.array(result)) for result in kernel.call(order, arguments, saved))

        def forward(out: Any, *given: Any) -> Any:
            results = function(out, *given)
            return results, (results[0] if kernel.saves_output else None, *given)

        def backward(saved: Any, cotangents: Any) -> Any:
            # JAX's complex gradients are the conjugates of PyTorch's.
            return None, *_conjugates(rules[order + 1](*saved, *_conjugates(cotangents)))

        function.defvjp(forward, backward)
        return function

    rules = [rule(order) for order in range(len(kernel.rules))]
    with jax.enable_x64(True):
        jax_check_grads(
            lambda *given: rules[0](None, *given)[0],
            [arrays[position] for position in places],
            order=len(rules) - 1,
            modes=("rev",),
        )


def _conjugates(arrays: Sequence[Any]) -> list[Any]:
    return [array.conj() if array.dtype.kind == "c" else array for array in arrays]
