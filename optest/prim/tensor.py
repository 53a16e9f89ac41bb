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
from optest.prim.kinds import FLOAT32, FLOATING, HALVES, DType
from optest.prim.scope import RECORDING
from optest.prim.sizes import Shape, Size

# Numbers rise in order of creation, so sorting by number puts a graph in running order.
_numbers = count()

_OPERATORS: dict[Any, str] = {
    np.add: "add",
    np.subtract: "subtract",
    np.multiply: "multiply",
    np.divide: "divide",
    np.power: "power",
    np.matmul: "matmul",
    np.less: "less",
    np.less_equal: "less_equal",
    np.greater: "greater",
    np.greater_equal: "greater_equal",
    np.equal: "equal",
    np.not_equal: "not_equal",
    np.bitwise_and: "logical_and",
    np.bitwise_or: "logical_or",
}


def _method(name: str) -> Callable[..., Tensor]:
    return lambda *arguments, **options: getattr(p, name)(*arguments, **options)


def _operators(name: str) -> tuple[Callable[[Any, Any], Tensor], Callable[[Any, Any], Tensor]]:
    return (lambda self, other: getattr(p, name)(self, other)), (lambda self, other: getattr(p, name)(other, self))


class Tensor:
    """A traced value. Its dtype and rank are known; its elements, and perhaps some sizes, are not."""

    __slots__ = ("dtype", "node", "number", "original", "shape", "value", "weak")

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

    @property
    def T(self) -> Tensor:
        return p.transpose(self)

    @property
    def real(self) -> Tensor:
        return p.real(self)

    @property
    def imag(self) -> Tensor:
        return p.imag(self)

    def reshape(self, *shape: Any) -> Tensor:
        return p.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *perm: Any) -> Tensor:
        return p.transpose(self, perm[0] if len(perm) == 1 and not isinstance(perm[0], int) else perm or None)

    astype, conj, cumsum = _method("cast"), _method("conj"), _method("cumsum")
    sum, mean, prod, max, min = map(_method, ("sum", "mean", "prod", "max", "min"))
    any, all = _method("any"), _method("all")
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("logical_not")
    __getitem__ = _method("subscript")
    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("power")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("logical_and")
    __or__, __ror__ = _operators("logical_or")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None else p.equal(self, other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None else p.not_equal(self, other)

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

    def _refuse(self, what: str, advice: str) -> NoReturn:
        raise TraceError(f"{what} needs the elements of a traced tensor, at {blamed_line()}\n{advice}")

    def _refuse_numpy(self, what: str) -> NoReturn:
        self._refuse(
            what,
            "Plain numpy code can be neither differentiated nor decomposed. Write it with prim functions, "
            "or make it the kernel of a prim.Op and give that op a gradient.",
        )

    def __bool__(self) -> bool:
        self._refuse("bool()", "Choose between values with prim.where.")

    def __float__(self) -> float:
        self._refuse("conversion to a Python number", "Keep it as a tensor, and use prim functions on it.")

    def __setitem__(self, key: Any, value: Any) -> None:
        self._refuse_numpy("assignment in place")

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        self._refuse_numpy("conversion to a numpy array")

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Tensor:
        # `array * tensor` arrives here.
        if method != "__call__" or function not in _OPERATORS or options:
            self._refuse_numpy(f"numpy.{function.__name__}")
        return getattr(p, _OPERATORS[function])(*operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in (np.ndim, np.shape, np.iscomplexobj):
            self._refuse_numpy(f"numpy.{function.__name__}")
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
                result = self(*(p.cast(x, FLOAT32) if x.dtype in HALVES else x for x in operands), **parameters)
                return p.cast(result, operand.dtype) if result.dtype == FLOAT32 else result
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
        tensor = p.size(value)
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


# Tensor's operators are primitives, and primitives make tensors.
from optest.prim import primitives as p  # noqa: E402
