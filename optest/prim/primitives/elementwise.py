"""Primitives that work element by element, with broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from optest.prim.errors import OpError
from optest.prim.kinds import BOOL, FLOAT32, FLOAT64, FLOATING, HALVES, INT64, DType, as_dtype, promote, real_dtype
from optest.prim.primitives.define import PRIMITIVES, define
from optest.prim.sizes import Size, broadcast_shapes
from optest.prim.tensor import SIZE, Tensor, lift

Function = Callable[..., Tensor]

_NUMBERS = {bool: BOOL, int: INT64, float: FLOAT64, complex: np.dtype("complex128")}


def _convert(x: np.ndarray, dtype: DType) -> np.ndarray:
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "cb" else x).astype(dtype)


# Every gradient is cast to its operand's dtype centrally, which is all that this VJP needs.
_cast = define("cast", _convert, lambda x, dtype: (x.shape, dtype), lambda g, *_, dtype: g)
PRIMITIVES[SIZE.name] = SIZE


def cast(x: Any, dtype: Any) -> Tensor:
    x, dtype = lift(x), as_dtype(dtype)
    return x if x.dtype == dtype and not x.weak else _cast(x, dtype=dtype)


def size(value: int | Size) -> Tensor:
    """A size, known or not, as a 0-d integer tensor."""
    return SIZE(value=value)


def stop_gradient(x: Any) -> Tensor:
    x = lift(x)
    return x if x.value is not None else Tensor(x.shape, x.dtype, None, x)


@lru_cache(maxsize=1024)
def _number(value: Any, spelling: str, dtype: DType) -> Tensor:
    """A shared constant. The spelling tells -0.0 from 0.0, which are equal as keys."""
    with np.errstate(over="ignore"):
        return lift(np.array(value, dtype))


def unify(*values: Any, floating: bool = False) -> tuple[list[Tensor], bool]:
    """Bring values to one dtype, and say if all were weak. Numbers beside half precision keep float32 precision."""
    first = values[0]
    if all(type(x) is Tensor and not x.weak and x.dtype is first.dtype for x in values) and first.dtype in FLOATING:
        return list(values), False
    tensors = [value if type(value) in _NUMBERS else lift(value) for value in values]
    strong = tuple([x.dtype for x in tensors if type(x) is Tensor and not x.weak])
    weak = tuple([x.dtype if type(x) is Tensor else _NUMBERS[type(x)] for x in tensors if getattr(x, "weak", True)])
    dtype = promote(strong, (*weak, FLOAT64) if floating else weak)
    for position, x in enumerate(tensors):
        target = FLOAT32 if dtype in HALVES and getattr(x, "weak", True) else dtype
        if type(x) is not Tensor:
            tensors[position] = _number(x, repr(x), target)
        elif x.dtype != target:
            tensors[position] = _cast(x, dtype=target)
    return tensors, not strong


def _pointwise(
    name: str,
    evaluate: Callable[..., Any],
    *vjps: Callable[..., Any],
    floating: bool = False,
    result: Callable[[DType], DType] = lambda dtype: dtype,
) -> Any:
    """Define a primitive from one `vjp(cotangent, out, *operands)` per operand. With none, its gradient is zero."""
    primitive = define(
        name,
        evaluate,
        lambda *operands: (broadcast_shapes(*[x.shape for x in operands]), result(operands[0].dtype)),
        (lambda g, out, position, *operands: vjps[position](g, out, *operands)) if vjps else None,
        widens=True,
    )

    def apply(*values: Any) -> Tensor:
        operands, weak = unify(*values, floating=floating)
        out = primitive(*operands)
        out.weak = weak
        return out

    function: Any = (lambda x, y: apply(x, y)) if getattr(evaluate, "nin", 1) == 2 else (lambda x: apply(x))
    function.__name__ = function.__qualname__ = name
    return function


def _smooth(name: str, evaluate: Callable[..., Any], slope: Callable[[Tensor, Tensor], Tensor]) -> Function:
    return _pointwise(name, evaluate, lambda g, out, x: g * conj(slope(x, out)), floating=True)


def _predicate(name: str, evaluate: Callable[..., Any]) -> Function:
    return _pointwise(name, evaluate, result=lambda dtype: BOOL)


def from_math(function: Callable[[float], float]) -> Callable[[np.ndarray], np.ndarray]:
    """Apply a function of `math` that numpy lacks to each element."""
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _if_complex(function: Function, otherwise: Callable[[Tensor], Tensor]) -> Function:
    return lambda x: function(x) if lift(x).dtype.kind == "c" else otherwise(lift(x))


def _share(g: Tensor, winner: Tensor, loser: Tensor) -> Tensor:
    return where(winner > loser, g, where(winner == loser, 0.5 * g, 0))


def _atan2_slope(top: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # Scaled, because the squares overflow long before the slope does.
    scale = stop_gradient(maximum(abs(x), abs(y)))
    scale = where(scale == 0, 1, scale)
    squares = (x / scale) ** 2 + (y / scale) ** 2
    return top / scale / where(squares == 0, 1, squares) / scale


def _tanh_slope(x: Tensor, out: Tensor) -> Tensor:
    # 1 - out² cancels to nothing once tanh saturates.
    decay = exp(-2 * where(real(x) < 0, -x, x))
    return where(abs(real(x)) < 1, 1 - out * out, 4 * decay / (1 + decay) ** 2)


add: Function = _pointwise("add", np.add, lambda g, *_: g, lambda g, *_: g)
subtract: Function = _pointwise("subtract", np.subtract, lambda g, *_: g, lambda g, *_: -g)
multiply: Function = _pointwise(
    "multiply", np.multiply, lambda g, out, x, y: g * conj(y), lambda g, out, x, y: g * conj(x)
)
divide: Function = _pointwise(
    "divide",
    np.divide,
    lambda g, out, x, y: g / conj(y),
    lambda g, out, x, y: -(g / conj(y)) * conj(out),
    floating=True,
)
negative: Function = _pointwise("negative", np.negative, lambda g, *_: -g)
floor_divide: Function = _pointwise("floor_divide", np.floor_divide)
maximum: Function = _pointwise(
    "maximum", np.maximum, lambda g, out, x, y: _share(g, x, y), lambda g, out, x, y: _share(g, y, x)
)
minimum: Function = _pointwise(
    "minimum", np.minimum, lambda g, out, x, y: _share(g, y, x), lambda g, out, x, y: _share(g, x, y)
)
atan2: Function = _pointwise(
    "atan2",
    np.arctan2,
    lambda g, out, x, y: g * _atan2_slope(y, x, y),
    lambda g, out, x, y: g * _atan2_slope(-x, x, y),
    floating=True,
)
_power: Function = _pointwise(
    "power",
    np.power,
    lambda g, out, x, y: g * conj(y * _power(where((x == 0) & (y == 0), 1, x), y - 1)),
    lambda g, out, x, y: g * conj(out * log(where(x == 0, 1, x))),
)

exp = _smooth("exp", np.exp, lambda x, out: out)
expm1 = _smooth("expm1", np.expm1, lambda x, out: exp(x))
sin = _smooth("sin", np.sin, lambda x, out: cos(x))
cos: Function = _smooth("cos", np.cos, lambda x, out: -sin(x))
tanh = _smooth("tanh", np.tanh, _tanh_slope)
acos = _smooth("acos", np.arccos, lambda x, out: -1 / sqrt((1 - x) * (1 + x)))
atan = _smooth("atan", np.arctan, lambda x, out: 1 / (1 + x * x))
erf = _smooth("erf", from_math(math.erf), lambda x, out: 2 / math.sqrt(math.pi) * exp(-x * x))
erfc = _smooth("erfc", from_math(math.erfc), lambda x, out: -2 / math.sqrt(math.pi) * exp(-x * x))
log: Function = _pointwise("log", np.log, lambda g, out, x: g / conj(x), floating=True)
log1p: Function = _pointwise("log1p", np.log1p, lambda g, out, x: g / conj(1 + x), floating=True)
sqrt: Function = _pointwise("sqrt", np.sqrt, lambda g, out, x: g / conj(2 * out), floating=True)
abs: Function = _pointwise("abs", np.abs, lambda g, out, x: g * sign(x), result=real_dtype)
_floor: Function = _pointwise("floor", np.floor)

sign: Function = _if_complex(lambda x: x / where(lift(x) == 0, 1, abs(x)), _pointwise("sign", np.sign))
conj: Function = _if_complex(_pointwise("conj", np.conj, lambda g, *_: conj(g)), lambda x: x)
real = _if_complex(lambda x: cast(x, real_dtype(lift(x).dtype)), lambda x: x)
imag = _if_complex(_pointwise("imag", np.imag, lambda g, *_: g * 1j, result=real_dtype), lambda x: where(False, x, 0))

equal = _predicate("equal", np.equal)
less = _predicate("less", np.less)
less_equal = _predicate("less_equal", np.less_equal)
logical_and = _predicate("logical_and", np.logical_and)
logical_or = _predicate("logical_or", np.logical_or)
logical_not = _predicate("logical_not", np.logical_not)

_where = define(
    "where",
    np.where,
    lambda condition, x, y: (broadcast_shapes(condition.shape, x.shape, y.shape), x.dtype),
    lambda g, out, position, condition, x, y: where(condition, g, 0) if position == 1 else where(condition, 0, g),
    widens=True,
)


def where(condition: Any, x: Any, y: Any) -> Tensor:
    """Choose x or y. The gradient of the one not chosen is exactly 0, but 0 times an infinite slope is still NaN."""
    operands, weak = unify(x, y)
    out = _where(cast(condition, BOOL), *operands)
    out.weak = weak
    return out


def _raise_to(x: np.ndarray, y: Any) -> np.ndarray:
    if x.dtype in FLOATING and x.dtype.char not in "dD" and np.complex64(y).item() != y:
        # Rounding the exponent would cost a relative error that grows with log(x).
        return np.power(x, y, dtype=np.promote_types(x.dtype, FLOAT64)).astype(x.dtype)
    return np.power(x, y)


_pow = define(
    "pow",
    _raise_to,
    lambda x, y: (x.shape, x.dtype),
    lambda g, out, position, x, y: None if y == 0 else g * conj(y * power(x, y - 1)),
    widens=True,
)


def power(x: Any, y: Any) -> Tensor:
    """x to the power y. A Python number as the exponent keeps float64 precision, and its derivatives end in exact 0."""
    if not isinstance(y, (int, float, complex, np.number)):
        return _power(x, y)
    y = y.item() if isinstance(y, np.number) else y
    (x, _), weak = unify(x, y, floating=y.real < 0)
    if y == 1:
        return x
    out = _pow(x, y=y)
    out.weak = weak
    return out


def pow(x: Any, y: Any) -> Tensor:
    return power(x, y)


def floor(x: Any) -> Tensor:
    x = lift(x)
    if x.dtype.kind == "c":
        raise OpError(f"floor: x has dtype {x.dtype}, which has no order")
    return _floor(x) if x.dtype in FLOATING else x


def ceil(x: Any) -> Tensor:
    return -floor(negative(x))


def trunc(x: Any) -> Tensor:
    return sign(x) * floor(abs(x))


def remainder(x: Any, y: Any) -> Tensor:
    return subtract(x, floor_divide(x, y) * y)


def not_equal(x: Any, y: Any) -> Tensor:
    return logical_not(equal(x, y))


def greater(x: Any, y: Any) -> Tensor:
    return less(y, x)


def greater_equal(x: Any, y: Any) -> Tensor:
    return less_equal(y, x)


def isnan(x: Any) -> Tensor:
    return not_equal(x, x)


def isfinite(x: Any) -> Tensor:
    return abs(x) < math.inf
