"""A numpy rule run as unfused PyTorch code would run it.

numpy's own half-precision arithmetic will not do, since it also accumulates sums in half precision.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.detection.kernel import Kernel


def _call(rule: Any, arrays: Sequence[np.ndarray], **named: np.ndarray) -> list[np.ndarray]:
    """Each step on half-precision values is computed in float32, and its result is rounded."""
    half = next((array.dtype for array in arrays if array.itemsize == 2), None)

    class Stored(np.ndarray):
        """float32 values that half precision can hold."""

        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
            if "out" in options:
                options["out"] = tuple(map(plain, options["out"]))
            return stored(getattr(ufunc, method)(*map(plain, inputs), **options))

        def __array_function__(self, *call: Any) -> Any:
            return stored(super().__array_function__(*call))

    def plain(value: Any) -> Any:
        return value.view(np.ndarray) if isinstance(value, Stored) else value

    def stored(value: Any) -> Any:
        if half is None or getattr(value, "dtype", None) not in (half, np.float32):
            return value
        return np.asarray(value).astype(half).astype(np.float32).view(Stored)

    with np.errstate(all="ignore"):
        results = rule(*(stored(array.copy()) for array in arrays), **{name: stored(x) for name, x in named.items()})
    return [np.asarray(result) for result in (results if isinstance(results, tuple) else [results])]


def results(twin: Kernel, arrays: Sequence[np.ndarray], cotangent: np.ndarray) -> list[np.ndarray]:
    """The reference's output, and the gradients by the correct backward."""
    (out,) = _call(twin.truth, arrays)
    return [out, *_call(twin.backward, [*arrays, cotangent], **({"out": out} if twin.saves_output else {}))]
