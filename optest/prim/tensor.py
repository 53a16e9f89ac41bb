"""The graph that tracing builds: tensors, the nodes that make them, and primitives."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, NoReturn

import numpy as np

from optest.prim import sizes
from optest.prim.errors import OpError, TraceError, blamed_line
from optest.prim.kinds import FLOAT32, FLOATING, HALVES, INT64, DType
from optest.prim.scope import RECORDING
from optest.prim.sizes import Shape, Size

# Numbers rise in order of creation, so sorting by number puts a graph in running order.
_numbers = count()

Method = Callable[..., "Tensor"]


class PlainNumpy(TraceError):
    """numpy was given a traced tensor."""


def _refuse(what: str, advice: str, error: type[TraceError] = TraceError) -> NoReturn:
    raise error(f"{what} needs the elements of a traced tensor, at {blamed_line()}\n{advice}")


def refuse_numpy(what: str) -> NoReturn:
    _refuse(
        what,
        "Plain numpy code can be neither differentiated nor decomposed. Write it with prim functions, "
        "or make it the kernel of a prim.Op and give that op a gradient.",
        PlainNumpy,
    )


class Tensor:
    """A traced value. Its dtype and rank are known; its elements, and perhaps some sizes, are not."""

    __slots__ = ("dtype", "node", "number", "original", "shape", "value", "weak")

    # These are primitives, so `operators` supplies them.
    T: Tensor
    real: Tensor
    imag: Tensor
    astype: Method
    conj: Method
    reshape: Method
    transpose: Method
    sum: Method
    mean: Method
    prod: Method
    cumsum: Method
    max: Method
    min: Method
    any: Method
    all: Method
    __neg__: Method
    __abs__: Method
    __invert__: Method
    __getitem__: Method
    __array_ufunc__: Method
    __add__: Method
    __radd__: Method
    __sub__: Method
    __rsub__: Method
    __mul__: Method
    __rmul__: Method
    __truediv__: Method
    __rtruediv__: Method
    __floordiv__: Method
    __rfloordiv__: Method
    __mod__: Method
    __rmod__: Method
    __pow__: Method
    __rpow__: Method
    __matmul__: Method
    __rmatmul__: Method
    __and__: Method
    __rand__: Method
    __or__: Method
    __ror__: Method
    __lt__: Method
    __gt__: Method
    __le__: Method
    __ge__: Method
    __eq__: Callable[..., Any]
    __ne__: Callable[..., Any]

    def __init__(self, shape: Shape, dtype: DType, node: Node | None = None, original: Tensor | None = None) -> None:
        self.number = next(_numbers)
        self.shape, self.dtype, self.node = shape, dtype, node
        # The tensor that holds this one's elements, where this one differs only in how it is differentiated.
        self.original: Tensor | None = None if original is None else original.root
        # The elements, if they are constant.
        self.value: Any = None
        # Like a Python number, a weak tensor takes the dtype of what it meets.
        self.weak = False

    @property
    def root(self) -> Tensor:
        return self if self.original is None else self.original

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __pos__(self) -> Tensor:
        return self

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d tensor")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return f"Tensor({self.dtype.name}[{', '.join(map(str, self.shape))}])"

    def __bool__(self) -> bool:
        _refuse("bool()", "Choose between values with prim.where.")

    def __float__(self) -> float:
        _refuse("conversion to a Python number", "Keep it as a tensor, and use prim functions on it.")

    def __setitem__(self, key: Any, value: Any) -> None:
        refuse_numpy("assignment in place")

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        refuse_numpy("conversion to a numpy array")

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in (np.ndim, np.shape, np.iscomplexobj):
            refuse_numpy(f"numpy.{function.__name__}")
        return self.dtype.kind == "c" if function is np.iscomplexobj else getattr(self, function.__name__)


@dataclass(frozen=True, eq=False)
class Primitive:
    """One of the engine's closed set of operations, or a kernel posing as one."""

    name: str
    # (*arrays, **parameters) -> array
    evaluate: Callable[..., Any]
    # (*operands, **parameters) -> (shape, dtype)
    infer: Callable[..., Any] | None = None
    # (cotangent, result, position, *operands, **parameters) -> that operand's gradient, still broadcast, or None
    vjp: Callable[..., Any] | None = None
    # It does arithmetic, so half precision is computed in float32.
    widens: bool = False
    # It is a kernel: it returns a sequence of arrays, and is neither merged with an equal call nor run early.
    op: Any = None
    # How many of its last operands only tell a gradient kernel's shapes, and so are not printed.
    hidden: int = 0

    def __call__(self, *operands: Tensor, **parameters: Any) -> Tensor:
        constant = True
        for operand in operands:
            if self.widens and operand.dtype in HALVES:
                result = self(*(x.astype(FLOAT32) if x.dtype in HALVES else x for x in operands), **parameters)
                return result.astype(operand.dtype) if result.dtype == FLOAT32 else result
            if operand.value is None:
                constant = False
        assert self.infer is not None
        shape, dtype = self.infer(*operands, **parameters)
        node = Node(self, operands, parameters)
        if constant and not node.sources:
            # In a trace, a bad index is left for the run, where the op's own check comes first and explains it.
            with np.errstate(all="ignore"), suppress(*(IndexError,) if RECORDING.get() else ()):
                return _constant(np.asarray(self.evaluate(*(x.value for x in operands), **parameters)))
        result = Tensor(shape, dtype, node)
        node.results = (result,)
        return result


class Node:
    """One application of a primitive. With `pull`, it says instead how its results are differentiated."""

    __slots__ = ("number", "operands", "parameters", "primitive", "pull", "results", "sources")

    def __init__(
        self,
        primitive: Primitive | None,
        operands: Sequence[Tensor],
        parameters: dict[str, Any],
        pull: Callable[[list[Any], list[bool]], Sequence[Any]] | None = None,
    ) -> None:
        self.number = next(_numbers)
        self.primitive, self.operands, self.parameters, self.pull = primitive, tuple(operands), parameters, pull
        self.results: tuple[Tensor, ...] = ()
        # Tensors that are read only for their shapes.
        self.sources: tuple[Tensor, ...] = ()
        if parameters:
            self.sources = tuple({x.number: x for x in sizes.sources(parameters.values())}.values())


# The one primitive that `lift` needs: a size as a 0-d integer tensor.
SIZE = Primitive("size", lambda value: np.int64(value), lambda value: ((), INT64))


def _constant(array: np.ndarray) -> Tensor:
    tensor = Tensor(array.shape, array.dtype)
    tensor.value = array.view()
    tensor.value.flags.writeable = False
    return tensor


def lift(value: Any) -> Tensor:
    """Make a tensor of an array, a number or an unknown size."""
    if type(value) is Tensor:
        return value
    if type(value) is Size:
        tensor = SIZE(value=value)
    else:
        array = np.asarray(value)
        if array.dtype.kind not in "biu" and array.dtype not in FLOATING:
            raise OpError(f"expected a tensor, an array or a number, got {value!r}")
        tensor = _constant(array)
    tensor.weak = not tensor.shape and not isinstance(value, np.ndarray)
    return tensor


def redirect(values: Sequence[Tensor], operands: Sequence[Tensor], pull: Callable[..., Sequence[Any]]) -> list[Tensor]:
    """The same values, differentiated by `pull(cotangents, needed)`, which gives a gradient or None per operand."""
    node = Node(None, operands, {}, pull)
    node.results = tuple(Tensor(value.shape, value.dtype, node, value) for value in values)
    return list(node.results)
