"""Ops whose result depends on sizes or on integers alone, and so has no gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, builtin, require
from optest.prim.kinds import as_dtype
from optest.prim.sizes import Size
from optest.prim.tensor import Tensor

eye = builtin("eye")
full_like, numel, one_hot = (builtin(name, tensors=("x",), widens=False) for name in ("full_like", "numel", "one_hot"))


def _check_size(op: str, argument: str, size: Any) -> None:
    is_size = isinstance(size, (int, np.integer, Size)) and size >= 0
    require(is_size, op, f"{argument}={size!r} must be an integer, and not negative")


@eye.check
def _(num_rows: int, num_columns: int | None) -> None:
    _check_size("eye", "num_rows", num_rows)
    _check_size("eye", "num_columns", num_rows if num_columns is None else num_columns)


@eye.kernel
def _(num_rows: int, num_columns: int | None = None, dtype: Any = "float32") -> Array:
    return np.eye(num_rows, num_columns, dtype=as_dtype(dtype))


@eye.composite
def _(num_rows: int, num_columns: int | None, dtype: Any) -> Tensor:
    return p.cast(p.iota(num_rows, 0, 2) == p.iota(num_rows if num_columns is None else num_columns), dtype)


@full_like.check
def _(fill_value: Any) -> None:
    is_number = isinstance(fill_value, (int, float, complex, np.generic, Size))
    require(is_number, "full_like", f"fill_value={fill_value!r:.80} must be a number")


@full_like.kernel
def _(x: Array, fill_value: Any, dtype: Any = None) -> Array:
    return np.full(x.shape, fill_value, x.dtype if dtype is None else as_dtype(dtype))


@full_like.composite
def _(x: Tensor, fill_value: Any, dtype: Any) -> Tensor:
    return p.full(x.shape, fill_value, x.dtype if dtype is None else dtype)


numel.kernel(lambda x: np.array(x.size, np.int64))
numel.composite(lambda x: p.cast(x.size, "int64"))


@one_hot.check
def _(x: Tensor, num_classes: int) -> None:
    require(x.dtype.kind in "iu", "one_hot", f"x has dtype {x.dtype}, not an integer one")
    _check_size("one_hot", "num_classes", num_classes)
    classes: Array = np.asarray(x)
    strays = classes[(classes < 0) | (classes >= num_classes)]
    require(not strays.size, "one_hot", f"x holds {strays[:1].sum()}, out of range for num_classes={num_classes}")


@one_hot.kernel
def _(x: Array, num_classes: int, dtype: Any = "float32") -> Array:
    out = np.zeros((x.size, num_classes), as_dtype(dtype))
    out[np.arange(x.size), x.ravel()] = 1
    return out.reshape(*x.shape, num_classes)


@one_hot.composite
def _(x: Tensor, num_classes: int, dtype: Any) -> Tensor:
    return p.cast(p.expand_dims(x, -1) == p.iota(num_classes), dtype)
