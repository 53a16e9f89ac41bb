"""Unknown sizes: opaque symbols, and arithmetic on them that is carried out when a program runs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from optest.prim.errors import OpError, UnknownSizeError, blamed_line

Shape = tuple[Any, ...]

_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
}


def _arithmetic(symbol: str, function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, (int, np.integer, Size)) and symbol not in ("/", "**"):
            other = other if isinstance(other, Size) else int(other)
            return _combine(symbol, function, *((other, self) if reflected else (self, other)))
        return function(other, self.as_tensor()) if reflected else function(self.as_tensor(), other)

    return method


def _comparison(symbol: str, function: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, (int, float, np.number, Size)):
            return NotImplemented
        if same(self, other):
            return function(0, 0)
        # Every length is at least 0, which settles tests such as `size == -1` and `size >= 0`.
        if self.natural and not isinstance(other, Size) and (other < 0 or (other == 0 and symbol in ("<", ">="))):
            return function(0, other)
        return self.refuse(f"`{self} {symbol} {other}`")

    return method


class Size:
    """A size known only at run time: an axis of a tensor, or a function of other sizes.

    Arithmetic with integers gives a Size. With floats or tensors it gives a tensor.
    """

    __slots__ = ("arguments", "function", "natural", "text")

    # Tensors have sizes, so `operators` supplies the way back.
    as_tensor: Callable[..., Any]

    def __init__(self, text: str, function: Callable[..., int] | None, arguments: tuple[Any, ...], natural: bool):
        # Sizes with the same text are equal. Without a function, the arguments are a tensor and one of its axes.
        self.text, self.function, self.arguments, self.natural = text, function, arguments, natural

    def refuse(self, what: str) -> NoReturn:
        raise UnknownSizeError(
            f"{what} needs the value of the unknown size {self}, at {blamed_line()}\n"
            "Keep the size as it is: it works in arithmetic, shapes and slices, and prim.where can choose on it."
        )

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __int__(self) -> int:
        self.refuse("int()")

    def __index__(self) -> int:
        self.refuse("use as a Python integer")

    def __float__(self) -> float:
        self.refuse("float()")

    def __bool__(self) -> bool:
        self.refuse("bool()")

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        self.refuse("a numpy function")

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Any:
        # `numpy value * size` arrives here.
        if method != "__call__" or function not in _REFLECTED or operands[-1] is not self:
            self.refuse(f"numpy.{function.__name__}")
        other = operands[0]
        return getattr(self, _REFLECTED[function])(other[()] if isinstance(other, np.ndarray) else other)

    def __neg__(self) -> Any:
        return 0 - self

    __add__, __radd__ = _arithmetic("+", operator.add), _arithmetic("+", operator.add, True)
    __sub__, __rsub__ = _arithmetic("-", operator.sub), _arithmetic("-", operator.sub, True)
    __mul__, __rmul__ = _arithmetic("*", operator.mul), _arithmetic("*", operator.mul, True)
    __mod__, __rmod__ = _arithmetic("%", operator.mod), _arithmetic("%", operator.mod, True)
    __pow__, __rpow__ = _arithmetic("**", operator.pow), _arithmetic("**", operator.pow, True)
    __truediv__, __rtruediv__ = _arithmetic("/", operator.truediv), _arithmetic("/", operator.truediv, True)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv), _arithmetic("//", operator.floordiv, True)
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)


def _combine(symbol: str, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if symbol in "+*" and not isinstance(left, Size):
        left, right = right, left
    if not isinstance(right, Size) and symbol != "%" and right == (0 if symbol in "+-" else 1):
        return left
    if (symbol == "*" and same(right, 0)) or (symbol == "-" and same(left, right)):
        return 0
    natural = symbol != "-" and all(item.natural if isinstance(item, Size) else item >= 0 for item in (left, right))
    texts = sorted(map(str, (left, right))) if symbol in "+*" else (left, right)
    return Size(f"({texts[0]} {symbol} {texts[1]})", function, (left, right), natural)


def derived(name: str, function: Callable[..., int], *arguments: Any) -> Any:
    """A length that is any Python function of other sizes, such as `derived("min", min, rows, columns)`."""
    if not any(isinstance(argument, Size) for argument in arguments):
        return function(*arguments)
    return Size(f"{name}({', '.join(map(str, arguments))})", function, arguments, True)


def same(left: Any, right: Any) -> bool:
    """Whether two sizes are certainly equal. Unlike `==`, this never raises."""
    if type(left) is Size:
        return type(right) is Size and left.text == right.text
    return type(right) is not Size and left == right


def differ(left: Any, right: Any) -> bool:
    """Whether two sizes are certainly different."""
    return type(left) is not Size and type(right) is not Size and left != right


def same_shape(left: Shape, right: Shape) -> bool:
    return left is right or (len(left) == len(right) and all(map(same, left, right)))


def is_known(shape: Sequence[Any]) -> bool:
    return Size not in map(type, shape)


def _stretched(*lengths: int) -> int:
    return next((length for length in lengths if length != 1), 1)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that these broadcast to. An unknown size may turn out to be 1, so it is not assumed to match."""
    result = shapes[0]
    for shape in shapes[1:]:
        if not shape or same_shape(result, shape):
            continue
        if not result:
            result = shape
            continue
        extra = len(shape) - len(result)
        pairs = list(zip((1,) * extra + result, (1,) * -extra + shape, strict=True))
        if any(differ(left, right) and left != 1 and right != 1 for left, right in pairs):
            raise OpError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result = tuple(_broadcast(left, right) for left, right in pairs)
    return result


def _broadcast(left: Any, right: Any) -> Any:
    if not isinstance(left, Size):
        return right if left == 1 else left
    if not isinstance(right, Size):
        return left if right == 1 else right
    # Flattening makes the result independent of order and repetition, so that equal shapes are seen to be equal.
    parts = {
        part.text: part
        for size in (left, right)
        for part in (size.arguments if size.function is _stretched else (size,))
    }
    return left if len(parts) == 1 else derived("broadcast", _stretched, *(parts[text] for text in sorted(parts)))


def sources(values: Iterable[Any]) -> list[Any]:
    """The tensors whose shapes give the unknown sizes in these parameters."""
    found: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is Size:
            found += sources(value.arguments) if value.function else value.arguments[:1]
        elif kind is tuple or kind is list:
            found += sources(value)
    return found


def resolver(value: Any, positions: dict[int, int]) -> Callable[[Sequence[Any]], Any]:
    """A function from a node's arrays to this parameter, with its unknown sizes filled in."""
    if type(value) is Size:
        function = value.function
        if function is None:
            position, axis = positions[value.arguments[0].number], value.arguments[1]
            return lambda arrays: arrays[position].shape[axis]
        arguments = resolver(value.arguments, positions)
        return lambda arrays: function(*arguments(arrays))
    if not sources([value]):
        return lambda arrays: value
    kind, parts = type(value), [resolver(item, positions) for item in value]
    return lambda arrays: kind([part(arrays) for part in parts])
