"""An array that records what numpy does to it, as a graph of `prim`'s primitives.

Only floating values and the masks made from them are traced. An integer that depends on them is computed at once,
and the trace then holds only for arguments that give the same integer.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partialmethod
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends.numpy_backend.formulas import FUNCTIONS, REDUCTIONS, SCANS, UFUNCS
from optest.prim import primitives as p
from optest.prim.program import Code
from optest.prim.tensor import Primitive, Tensor, lift

# A reference that loops over elements in Python would cost more to trace than numeric slopes do.
_MOST_STEPS, _MOST_READS = 4000, 64
# Functions that only move the elements of their first argument, or fill in zeros.
_MOVING = frozenset(
    "array_split atleast_1d atleast_2d atleast_3d column_stack compress delete diag diagflat diagonal dsplit dstack "
    "flip fliplr flipud hsplit hstack moveaxis pad ravel repeat resize roll rollaxis rot90 sliding_window_view split "
    "squeeze take take_along_axis tile tril triu unstack vsplit vstack".split()
)
STEPWISE = frozenset(("rint", "round", "around", "fix"))
_LIKE = {"zeros_like": 0, "empty_like": 0, "ones_like": 1}


@dataclass
class Trace:
    """What one call of a function has learnt."""

    inputs: Sequence[Tensor]
    arrays: Sequence[np.ndarray]
    # What runs each step, where that is not its own function.
    step: Callable[..., Any] | None = None
    # What the function was told about the values, and the dtypes that it cast them to.
    assumed: list[tuple[Tensor, np.ndarray]] = field(default_factory=list)
    casts: set[str] = field(default_factory=set)
    steps: int = 0

    def value(self, tensor: Tensor) -> np.ndarray:
        code = Code(self.inputs, [tensor])
        return (code.run_through(self.arrays, self.step) if self.step else code.run(self.arrays))[0]

    def read(self, tensor: Tensor) -> np.ndarray:
        if len(self.assumed) >= _MOST_READS:
            raise NotImplementedError("it reads too many single values")
        self.assumed.append((tensor, self.value(tensor)))
        return self.assumed[-1][1].copy()

    def wrap(self, result: Any) -> Any:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise NotImplementedError("it takes too many steps")
        tensor = lift(result)
        return self.read(tensor)[()] if tensor.dtype.kind in "iu" else Traced(tensor, self)


def mapped(function: Callable[[Traced], Any], value: Any) -> Any:
    """The value with each traced array in it replaced."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(mapped(function, item) for item in value)
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    return function(value) if isinstance(value, Traced) else value


def traced_in(value: Any) -> list[Traced]:
    found: list[Traced] = []
    mapped(found.append, value)
    return found


def tensors(value: Any) -> Any:
    return mapped(lambda x: x.tensor, value)


def _known(value: Any) -> Any:
    """Masks by their values, for use as indices."""
    return mapped(lambda x: x.trace.read(x.tensor), value)


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, tensor: Tensor, trace: Trace) -> None:
        self.tensor, self.trace = tensor, trace
        self.shape, self.dtype, self.ndim, self.size = tensor.shape, tensor.dtype, tensor.ndim, tensor.size

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        if self.dtype.kind != "b":
            raise NotImplementedError("it makes a plain array")
        return self.trace.read(self.tensor)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None, **options: Any) -> Any:
        name, where = ufunc.__name__, options.pop("where", True)
        options.pop("dtype", None)
        if method == "at" and name == "add" and isinstance(target := operands[0], Traced):
            places = target._places()[_known(operands[1])]
            added = p.scatter_add(tensors(operands[2]), [np.asarray(places)], (target.size,))
            target.tensor = target.tensor + p.reshape(added, target.shape)
            return None
        if method == "outer":
            first, second = map(lift, tensors(operands))
            result = UFUNCS[name](p.reshape(first, (*first.shape, *[1] * second.ndim)), second)
        elif method == "reduce" and name in REDUCTIONS:
            result = FUNCTIONS[REDUCTIONS[name]](tensors(operands[0]), **{"axis": 0, **options})
        elif method == "accumulate":
            result = SCANS[name](tensors(operands[0]), **{"axis": 0, **options})
        elif method == "__call__" and name in UFUNCS:
            result = UFUNCS[name](*tensors(operands), **options)
        else:
            return self._without_slope(getattr(ufunc, method), name, operands, options)
        if out and where is not True:
            result = p.where(tensors(where), result, tensors(out[0]))
        if out and isinstance(out[0], Traced):
            out[0].tensor = p.broadcast_to(result, out[0].shape)
            return out[0]
        return self.trace.wrap(result)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        name = function.__name__
        if name in FUNCTIONS and not (name == "where" and len(arguments) == 1):
            given = {key: value for key, value in options.items() if key != "dtype"}
            return self.trace.wrap(FUNCTIONS[name](*tensors(arguments), **tensors(given)))
        if name in _MOVING:
            return self._moved(function, arguments[0], _known(arguments[1:]), _known(options))
        if name in ("shape", "ndim", "size", "iscomplexobj", "isrealobj", "result_type"):
            return function(*mapped(lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), arguments), **options)
        if name in (*_LIKE, "full_like"):
            fill = _LIKE[name] if name in _LIKE else (*arguments, options.get("fill_value"))[1]
            kind = options.get("dtype") or self.dtype
            return self.trace.wrap(p.full(options.get("shape") or self.shape, fill, kind))
        if name == "broadcast_arrays":
            shape = np.broadcast_shapes(*map(np.shape, arguments))
            return tuple(np.broadcast_to(x, shape) for x in arguments)
        if name == "trace":
            return np.diagonal(*arguments, **options).sum(-1)
        if name == "put_along_axis" and isinstance(target := arguments[0], Traced):
            given = dict(zip(("indices", "values", "axis"), arguments[1:], strict=False), **options)
            return target._write(np.take_along_axis(target._places(), given["indices"], given["axis"]), given["values"])
        return self._without_slope(function, name, arguments, options)

    def _without_slope(self, function: Callable[..., Any], name: str, arguments: Any, options: Any) -> Any:
        """Any function at all, if its result is integers, a mask or a staircase."""
        operands = [x.tensor for x in traced_in((arguments, options))]

        def evaluate(*arrays: np.ndarray) -> Any:
            remaining = iter(arrays)
            filled, keywords = mapped(lambda _: next(remaining), (arguments, options))
            return np.asarray(function(*filled, **keywords))

        example = evaluate(*map(self.trace.value, operands))
        if example.dtype.kind not in "biu" and name not in STEPWISE:
            raise NotImplementedError(f"it calls {name}")
        result = self.trace.wrap(Primitive(name, evaluate, lambda *_: (example.shape, example.dtype))(*operands))
        return tuple(result) if name in ("nonzero", "where") else result

    def _moved(self, function: Callable[..., Any], source: Any, arguments: Any, options: Any) -> Any:
        """Let numpy itself say where each element goes, by moving the numbers 1, 2, 3 and so on."""
        fill = options.pop("constant_values", 0)
        several = isinstance(source, list | tuple)
        parts = [lift(part) for part in tensors(source if several else [source])]
        starts = np.cumsum([1, *(part.size for part in parts)])
        numbers = [start + np.arange(part.size).reshape(part.shape) for start, part in zip(starts, parts, strict=False)]
        pool = p.concat([p.full((1,), fill, parts[0].dtype), *(p.reshape(part, part.size) for part in parts)])
        moved = function(numbers if several else numbers[0], *arguments, **options)
        if isinstance(moved, list | tuple):
            return [self.trace.wrap(p.gather_at(pool, [each])) for each in moved]
        return self.trace.wrap(p.gather_at(pool, [np.asarray(moved)]))

    def _places(self) -> np.ndarray:
        return np.arange(self.size).reshape(self.shape)

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if all(item is None or item is Ellipsis or type(item) in (slice, int) for item in items):
            return self.trace.wrap(p.subscript(self.tensor, key))
        return self._moved(lambda numbers, known: numbers[known], self, [_known(key)], {})

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, Traced) and key.shape == self.shape and not np.ndim(value):
            self.tensor = p.where(key.tensor, tensors(value), self.tensor)
        else:
            self._write(np.asarray(self._places()[_known(key)]), value)

    def _write(self, places: np.ndarray, value: Any) -> None:
        numbers = np.arange(self.size)
        numbers[places.ravel()] = self.size + np.arange(places.size)
        written = p.reshape(p.broadcast_to(p.cast(tensors(value), self.dtype), places.shape), places.size)
        pool = p.concat([p.reshape(self.tensor, self.size), written])
        self.tensor = self.trace.wrap(p.gather_at(pool, [numbers.reshape(self.shape)])).tensor

    def astype(self, dtype: Any, *arguments: Any, **options: Any) -> Any:
        """A cast to float32 is lifted. One to a narrower format rounds, and passes the gradient straight through."""
        name = np.dtype(dtype).name
        if name in dtypes.EXACT:
            return self._without_slope(lambda x: x.astype(dtype), "astype", (self,), {})
        wide = p.cast(self.tensor, dtypes.wide(name))
        if self.dtype.kind != "b" and name != dtypes.wide(name):
            self.trace.casts.add(dtypes.real_part(name))
        if np.dtype(dtype).itemsize == 2:
            rounding = Primitive("round", lambda x: dtypes.widen(x.astype(dtype)), lambda x: (x.shape, x.dtype), _same)
            wide = rounding(wide)
        return Traced(wide, self.trace)

    def _call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        return getattr(np, name)(self, *arguments, **options)

    def reshape(self, *shape: Any) -> Any:
        return self._call("reshape", shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return self._call("transpose", axes[0] if len(axes) == 1 and not np.isscalar(axes[0]) else axes or None)

    def flatten(self) -> Any:
        return self.reshape(math.prod(self.shape))

    ravel = flatten
    T = property(transpose)
    mT = property(lambda self: np.swapaxes(self, -1, -2))  # type: ignore[call-overload]
    real, imag = property(np.real), property(np.imag)

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.trace.read(self.tensor != 0))

    def __int__(self) -> int:
        return int(self.astype(np.int64))


def _same(cotangent: Tensor, *_: Any) -> Tensor:
    return cotangent


_METHODS = (
    "all any argmax argmin argsort clip conj conjugate copy cumprod cumsum diagonal dot max mean min nonzero prod "
    "repeat round squeeze std sum swapaxes take var"
)
for _name in _METHODS.split():
    setattr(Traced, _name, partialmethod(Traced._call, _name))
