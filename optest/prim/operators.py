"""The operators and numpy-style methods of tensors, in primitives.

Primitives make tensors, so `Tensor` only declares these. The package calls `install` once, when it is imported.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.sizes import Size
from optest.prim.tensor import Tensor, lift, refuse_numpy

Function = Callable[..., Tensor]

_UFUNCS: dict[Any, Function] = {
    np.add: p.add,
    np.subtract: p.subtract,
    np.multiply: p.multiply,
    np.divide: p.divide,
    np.power: p.power,
    np.matmul: p.matmul,
    np.less: p.less,
    np.less_equal: p.less_equal,
    np.greater: p.greater,
    np.greater_equal: p.greater_equal,
    np.equal: p.equal,
    np.not_equal: p.not_equal,
    np.bitwise_and: p.logical_and,
    np.bitwise_or: p.logical_or,
}


def _ufunc(x: Tensor, function: Any, method: str, *operands: Any, **options: Any) -> Tensor:
    # `array * tensor` arrives here.
    if method != "__call__" or function not in _UFUNCS or options:
        refuse_numpy(f"numpy.{function.__name__}")
    return _UFUNCS[function](*operands)


def _reshape(x: Tensor, *shape: Any) -> Tensor:
    return p.reshape(x, shape[0] if len(shape) == 1 else shape)


def _transpose(x: Tensor, *perm: Any) -> Tensor:
    return p.transpose(x, perm[0] if len(perm) == 1 and not isinstance(perm[0], int) else perm or None)


def _unless_none(function: Function) -> Callable[..., Any]:
    return lambda x, other: NotImplemented if other is None else function(x, other)


def _reflected(function: Function) -> Function:
    return lambda x, other: function(other, x)


_METHODS: dict[str, Any] = {
    "T": property(p.transpose),
    "real": property(p.real),
    "imag": property(p.imag),
    "astype": p.cast,
    "reshape": _reshape,
    "transpose": _transpose,
    **{name: getattr(p, name) for name in ("conj", "sum", "mean", "prod", "cumsum", "max", "min", "any", "all")},
    "__neg__": p.negative,
    "__abs__": p.abs,
    "__invert__": p.logical_not,
    "__getitem__": p.subscript,
    "__array_ufunc__": _ufunc,
    "__eq__": _unless_none(p.equal),
    "__ne__": _unless_none(p.not_equal),
}

# An operator, its reflection, and the function of both.
_BINARY: tuple[tuple[str, str, Function], ...] = (
    ("__add__", "__radd__", p.add),
    ("__sub__", "__rsub__", p.subtract),
    ("__mul__", "__rmul__", p.multiply),
    ("__truediv__", "__rtruediv__", p.divide),
    ("__floordiv__", "__rfloordiv__", p.floor_divide),
    ("__mod__", "__rmod__", p.remainder),
    ("__pow__", "__rpow__", p.power),
    ("__matmul__", "__rmatmul__", p.matmul),
    ("__and__", "__rand__", p.logical_and),
    ("__or__", "__ror__", p.logical_or),
    ("__lt__", "__gt__", p.less),
    ("__le__", "__ge__", p.less_equal),
)


def install() -> None:
    for name, method in _METHODS.items():
        setattr(Tensor, name, method)
    for name, reflection, function in _BINARY:
        setattr(Tensor, name, function)
        setattr(Tensor, reflection, _reflected(function))
    Size.as_tensor = lift
