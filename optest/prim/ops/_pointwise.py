"""What the elementwise families share."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from optest.prim.authoring import Array, Function, check_broadcast, require
from optest.prim.kinds import promote
from optest.prim.op import Op
from optest.prim.primitives.elementwise import from_math
from optest.prim.tensor import Tensor


def check_real(op: str, **inputs: Array | Tensor) -> None:
    for name, x in inputs.items():
        require(x.dtype.kind != "c", op, f"{name} has dtype {x.dtype}, not a real one")


def check_numbers(op: str, **attrs: Any) -> None:
    for name, value in attrs.items():
        require(isinstance(value, Real) and not math.isnan(value), op, f"{name}={value!r} is not a real number")


def real_unary(op: Op) -> Op:
    """Refuse a complex `x`, and attributes that are not real numbers."""

    @op.check
    def _(x: Tensor, **attrs: Any) -> None:
        check_real(op.name, x=x)
        check_numbers(op.name, **attrs)

    return op


def check_real_pair(op: str, x: Tensor, y: Tensor) -> None:
    check_real(op, x=x, y=y)
    check_broadcast(op, x=x, y=y)


def unified(*arrays: Array) -> list[Array]:
    """Promote as the primitives do: numpy would let an integer array widen float32."""
    dtype = promote(tuple(x.dtype for x in arrays))
    return [x.astype(dtype, copy=False) for x in arrays]


def promoting(function: Function) -> Function:
    return lambda x, y: function(*unified(x, y))


def each(function: Function, x: Any) -> Array:
    """Apply a function of `math` that numpy lacks."""
    return from_math(function)(np.asarray(x * 1.0))
