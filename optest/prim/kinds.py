"""Which dtype a result has."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from optest import dtypes

DType = np.dtype[Any]

BOOL, INT64, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))
HALVES = frozenset({dtypes.to_numpy("float16"), dtypes.to_numpy("bfloat16")})
FLOATING = frozenset(map(dtypes.to_numpy, dtypes.FLOATING))


def as_dtype(spelling: Any) -> DType:
    return spelling if isinstance(spelling, np.dtype) else dtypes.to_numpy(dtypes.canonical(spelling))


def real_dtype(dtype: DType) -> DType:
    return dtype if dtype.kind != "c" else FLOAT32 if dtype.itemsize == 8 else FLOAT64


def _level(dtype: DType) -> int:
    return 3 if dtype.kind == "c" else 2 if dtype in FLOATING else 0 if dtype == BOOL else 1


@cache
def promote(strong: tuple[DType, ...], weak: tuple[DType, ...] = ()) -> DType:
    """The common dtype of tensors (strong) and Python numbers (weak). Integers never widen a floating dtype."""
    if not strong:
        return max(weak, key=_level)
    candidates = {dtype for dtype in strong if dtype in FLOATING} or set(strong)
    if len(candidates) > 1:
        candidates = {np.result_type(*(FLOAT32 if dtype in HALVES else dtype for dtype in candidates))}
    result = candidates.pop()
    highest = max(weak, key=_level, default=BOOL)
    if _level(highest) <= _level(result):
        return result
    return np.dtype("complex64") if result in FLOATING and result != FLOAT64 else highest
