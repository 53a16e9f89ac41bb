"""numpy's and scipy's arithmetic, written in `prim`'s primitives. Parameters have numpy's names."""

from __future__ import annotations

import math
import string
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.tensor import Primitive, Tensor, lift, redirect

_LN2, _SQRT2 = math.log(2), math.sqrt(2)
# Below this angle, sinc's quotient cancels in its derivatives and its series has converged.
_SERIES_RANGE = 0.5


def _with_slope(function: np.ufunc, slope: Callable[[Tensor], Tensor]) -> Callable[[Any], Tensor]:
    primitive = Primitive(
        function.__name__, function, lambda x: (x.shape, x.dtype), lambda g, out, _, x: g * p.conj(slope(x))
    )
    return lambda x: primitive(lift(x))


def _logaddexp(x: Any, y: Any) -> Tensor:
    top = _finite_or_zero(p.maximum(x, y))
    first, second = p.subtract(x, top), p.subtract(y, top)
    # The larger exponent is 0, and expm1 keeps the digits of the smaller term beside it.
    larger, smaller = p.where(first > second, first, second), p.where(first > second, second, first)
    return top + p.log1p(p.expm1(larger) + p.exp(smaller))


def _finite_or_zero(x: Tensor) -> Tensor:
    return p.stop_gradient(p.where(p.isfinite(x), x, 0))


def _expit(x: Any) -> Tensor:
    out = p.exp(-_logaddexp(0.0, p.negative(x)))
    return out + _cancelling(lift(x), out * out / 8)


def _tanh(x: Any) -> Tensor:
    out = p.tanh(x)
    return out + _cancelling(lift(x), out)


def _cancelling(x: Tensor, size: Tensor) -> Tensor:
    """Zeros whose slope has two terms that cancel, for noise to meet: kernels take slopes as 1 - y² and y - y²."""
    return redirect([p.zeros_like(size)], [x], lambda cotangents, _: [cotangents[0] * size - size * cotangents[0]])[0]


def _sinc(x: Any) -> Tensor:
    angle = math.pi * lift(x)
    near = p.abs(angle) < _SERIES_RANGE
    small, large = p.where(near, angle, 0), p.where(near, 1, angle)
    square = small * small
    series = reduce(lambda rest, n: 1 - rest * square / (2 * n * (2 * n + 1)), range(9, 0, -1), lift(1.0))
    return p.where(near, series, p.sin(large) / large)


def _sinh(x: Any) -> Tensor:
    return (p.expm1(x) - p.expm1(p.negative(x))) / 2


_tan: Callable[[Any], Tensor] = _with_slope(np.tan, lambda x: 1 + _tan(x) ** 2)
_cbrt: Callable[[Any], Tensor] = _with_slope(np.cbrt, lambda x: 1 / (3 * _cbrt(x) ** 2))

_SAME_NAME = (
    "add subtract multiply divide negative power exp expm1 log log1p sqrt sin cos erf erfc maximum minimum sign "
    "remainder floor_divide floor ceil trunc matmul less less_equal greater greater_equal equal not_equal "
    "logical_and logical_or logical_not isnan isfinite"
)
# By the name of a ufunc, or of a function of `math`.
UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(p, name) for name in _SAME_NAME.split()},
    **dict.fromkeys(("absolute", "fabs"), p.abs),
    "float_power": p.power,
    "conjugate": p.conj,
    "arccos": p.acos,
    "arctan": p.atan,
    "arctan2": p.atan2,
    "bitwise_and": p.logical_and,
    "bitwise_or": p.logical_or,
    "invert": p.logical_not,
    "positive": lift,
    "square": lambda x: p.power(x, 2),
    "reciprocal": lambda x: p.divide(1, x),
    "exp2": lambda x: p.exp(p.multiply(x, _LN2)),
    "log2": lambda x: p.log(x) / _LN2,
    "log10": lambda x: p.log(x) / math.log(10),
    "deg2rad": lambda x: p.multiply(x, math.pi / 180),
    "rad2deg": lambda x: p.multiply(x, 180 / math.pi),
    "tan": _tan,
    "cbrt": _cbrt,
    "sinh": _sinh,
    "cosh": lambda x: (p.exp(x) + p.exp(p.negative(x))) / 2,
    "arcsin": _with_slope(np.arcsin, lambda x: 1 / p.sqrt((1 - x) * (1 + x))),
    "arcsinh": _with_slope(np.arcsinh, lambda x: 1 / p.sqrt(1 + x * x)),
    "arccosh": _with_slope(np.arccosh, lambda x: 1 / (p.sqrt(x - 1) * p.sqrt(x + 1))),
    "arctanh": _with_slope(np.arctanh, lambda x: 1 / ((1 - x) * (1 + x))),
    "hypot": lambda x, y: p.sqrt(p.multiply(x, x) + p.multiply(y, y)),
    "copysign": lambda x, y: p.abs(x) * p.where(p.less(y, 0), -1.0, 1.0),
    "fmod": lambda x, y: p.subtract(x, p.trunc(p.divide(x, y)) * y),
    "fmax": lambda x, y: p.where(p.isnan(x), y, p.where(p.isnan(y), x, p.maximum(x, y))),
    "fmin": lambda x, y: p.where(p.isnan(x), y, p.where(p.isnan(y), x, p.minimum(x, y))),
    "heaviside": lambda x, y: p.where(p.equal(x, 0), y, p.where(p.greater(x, 0), 1.0, 0.0)),
    "vecdot": lambda x, y, axis=-1: p.sum(p.conj(x) * y, axis),
    "logaddexp": _logaddexp,
    "expit": _expit,
    "tanh": _tanh,
    "log_expit": lambda x: -_logaddexp(0.0, p.negative(x)),
    "logit": lambda x: p.log(x) - p.log1p(p.negative(x)),
    "ndtr": lambda x: p.erfc(p.divide(x, -_SQRT2)) / 2,
    "xlogy": lambda x, y: x * p.log(p.where(p.equal(x, 0) & p.equal(y, 0), 1, y)),
}


def _reduction(function: Callable[..., Tensor], pair: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Tensor:
        result = function(a, axis, keepdims)
        return result if initial is None else pair(result, initial)

    return reduced


def _mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return p.mean(a, axis, keepdims)


def _var(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False, correction: float = 0) -> Tensor:
    centred = a - p.mean(a, axis, True)
    return p.sum(p.real(centred * p.conj(centred)), axis, keepdims) / max(p.count(a, axis) - ddof - correction, 0)


def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    sizes = p.abs(x)
    if ord in (math.inf, -math.inf):
        return (p.max if ord > 0 else p.min)(sizes, axis, keepdims)
    if ord == 0:
        return p.sum(p.where(sizes == 0, 0.0, 1.0), axis, keepdims)
    powers = p.power(x, 2) if ord == 2 and x.dtype.kind == "f" else p.power(sizes, ord)
    return p.power(p.sum(powers, axis, keepdims), 1 / ord)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    if ord not in (None, "fro") and len(p.all_axes(axis, x.ndim)) > 1:
        raise NotImplementedError("a matrix norm")
    return _vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)


def _lowered(x: Any, axis: Any) -> tuple[Tensor, Tensor]:
    top = _finite_or_zero(p.max(x, axis, True))
    return x - top, top


def _softmax(x: Any, axis: Any = None) -> Tensor:
    weights = p.exp(_lowered(x, axis)[0])
    return weights / p.sum(weights, axis, True)


def _log_softmax(x: Any, axis: Any = None) -> Tensor:
    lowered, _ = _lowered(x, axis)
    return lowered - p.log(p.sum(p.exp(lowered), axis, True))


def _logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    lowered, top = _lowered(a, axis)
    return p.sum(top + p.log(p.sum(p.exp(lowered), axis, True)), axis, keepdims)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    for bound, limit in ((a_min, p.maximum), (min, p.maximum), (a_max, p.minimum), (max, p.minimum)):
        a = a if bound is None else limit(a, bound)
    return a


def _sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    a, axis = (p.reshape(a, -1), 0) if axis is None else (a, axis)
    return p.gather_at(a, p.along_axis(p.sort_order(a, axis), axis, a.shape))


def _median(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    length = p.count(a, axis)
    middle = p.narrow(_sort(a, axis), axis or 0, (length - 1) // 2, 2 - length % 2)
    return p.reshape(p.mean(middle, axis), p.kept_shape(a.shape, axis)) if keepdims else p.mean(middle, axis)


def _diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    for _ in range(n):
        a = p.narrow(a, axis, 1, a.shape[axis] - 1) - p.narrow(a, axis, 0, a.shape[axis] - 1)
    return a


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = lift(a), lift(b)
    pairs = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    left, right = ([int(axis) % x.ndim for axis in np.atleast_1d(side)] for side, x in zip(pairs, (a, b), strict=True))
    rows, columns = ([axis for axis in range(x.ndim) if axis not in side] for side, x in ((left, a), (right, b)))
    inner, before, after = p.count(a, left), [a.shape[at] for at in rows], [b.shape[at] for at in columns]
    first = p.reshape(p.transpose(a, rows + left), (math.prod(before), inner))
    return p.reshape(first @ p.reshape(p.transpose(b, right + columns), (inner, math.prod(after))), before + after)


def _dot(a: Any, b: Any) -> Tensor:
    a, b = lift(a), lift(b)
    return _tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


def _einsum(subscripts: str, *operands: Any, optimize: Any = None) -> Tensor:
    """Contract from left to right, each pair by one batched matrix product."""
    tensors = [lift(operand) for operand in operands]
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    extras = [x.ndim - len(labels.replace("...", "")) for labels, x in zip(given.split(","), tensors, strict=True)]
    terms = [labels.replace("...", spare[:n][::-1]) for labels, n in zip(given.split(","), extras, strict=True)]
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in set(given) - set(".,") if given.count(letter) == 1))
    wanted = wanted.replace("...", spare[: max(extras)][::-1])
    if any(len(set(labels)) < len(labels) for labels in terms):
        raise NotImplementedError("a diagonal in einsum")

    def arranged(x: Tensor, labels: str, *groups: list[str]) -> Tensor:
        kept = [letter for group in groups for letter in group]
        x = p.sum(x, [axis for axis, letter in enumerate(labels) if letter not in kept])
        return p.transpose(x, [[letter for letter in labels if letter in kept].index(letter) for letter in kept])

    total, labels = tensors[0], terms[0]
    for number, (x, own) in enumerate(zip(tensors[1:], terms[1:], strict=True), 2):
        needed = wanted + "".join(terms[number:])
        batch, inner = ([a for a in labels if a in own and (a in needed) == keep] for keep in (True, False))
        rows, columns = (
            [a for a in one if a not in other and a in needed] for one, other in ((labels, own), (own, labels))
        )
        left, right = arranged(total, labels, batch, rows, inner), arranged(x, own, batch, inner, columns)
        at, tall, wide = len(batch), left.shape[len(batch) :][: len(rows)], right.shape[len(batch) + len(inner) :]
        depth = math.prod(left.shape[at + len(rows) :])
        left = p.reshape(left, (*left.shape[:at], math.prod(tall), depth))
        product = left @ p.reshape(right, (*right.shape[:at], depth, math.prod(wide)))
        total, labels = p.reshape(product, (*product.shape[:at], *tall, *wide)), "".join(batch + rows + columns)
    return arranged(total, labels, list(wanted))


def _swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return p.transpose(a, order)


def _cumulative_logsumexp(a: Any, axis: int = 0) -> Tensor:
    reach = 1
    while reach < a.shape[axis]:
        a, reach = _logaddexp(a, p.shift(a, axis, reach, -math.inf)), 2 * reach
    return a


_inverse: Primitive = Primitive(
    "inv", np.linalg.inv, lambda a: (a.shape, a.dtype), lambda g, out, _, a: -p.adjoint(out) @ g @ p.adjoint(out)
)

# By the name of a function of numpy, numpy.linalg or scipy.special.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": _reduction(p.sum, p.add),
    "prod": _reduction(p.prod, p.multiply),
    **dict.fromkeys(("max", "amax"), _reduction(p.max, p.maximum)),
    **dict.fromkeys(("min", "amin"), _reduction(p.min, p.minimum)),
    **{name: getattr(p, name) for name in ("where", "real", "imag", "broadcast_to", "expand_dims")},
    "mean": _mean,
    "var": _var,
    "std": lambda *arguments, **options: p.sqrt(_var(*arguments, **options)),
    "cumsum": lambda a, axis=None: p.cumsum(a, axis),
    "cumprod": lambda a, axis=None: p.cumprod(a, axis),
    "norm": _norm,
    "vector_norm": _vector_norm,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "clip": _clip,
    "sort": _sort,
    "median": _median,
    "diff": _diff,
    "sinc": _sinc,
    "angle": lambda z: p.atan2(p.imag(z), p.real(z)),
    "dot": _dot,
    "tensordot": _tensordot,
    "einsum": _einsum,
    "inner": lambda a, b: _tensordot(a, b, (-1, -1)),
    "outer": lambda a, b: p.reshape(a, (-1, 1)) * p.reshape(b, -1),
    "vdot": lambda a, b: p.sum(p.conj(p.reshape(a, -1)) * p.reshape(b, -1)),
    "inv": lambda a: _inverse(a),
    "solve": lambda a, b: _inverse(lift(a)) @ b,
    "polyval": lambda terms, x: reduce(lambda total, term: total * x + term, terms, p.zeros_like(x)),
    "reshape": lambda a, shape: p.reshape(a, shape),
    "transpose": lambda a, axes=None: p.transpose(a, axes),
    "swapaxes": _swapaxes,
    "matrix_transpose": lambda x: _swapaxes(x, -1, -2),
    "concatenate": lambda arrays, axis=0: p.concat(list(arrays), axis),
    "stack": lambda arrays, axis=0: p.concat([p.expand_dims(array, axis) for array in arrays], axis),
    "copy": lambda a, order="K": a,
}

# `ufunc.reduce` and `ufunc.accumulate`.
REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "logaddexp": "logsumexp"}
SCANS: dict[str, Callable[..., Any]] = {"add": p.cumsum, "multiply": p.cumprod, "logaddexp": _cumulative_logsumexp}
