"""Input specs: what a case declares in `inputs`, and how ordinary values are drawn from it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from optest import dtypes
from optest.arrays import assembled, in_blocks
from optest.errors import CaseError, UsageError

Shape = tuple[int, ...]

# Where values are drawn when a bound is left out.
_ORDINARY = 2.0
_ORDINARY_INTEGER = 9
_NEARLY = 0.97


class Size(int):
    """A size in a shape, with what the op supports: at least `min`, a `multiple`, or `fixed` as it is."""

    min: int
    multiple: int
    fixed: bool

    def __new__(cls, size: int, min: int = 0, multiple: int = 1, fixed: bool = False) -> Size:
        if not isinstance(size, int | np.integer):
            raise CaseError(f"Size({size!r}) needs a whole number first: the size that is declared")
        self = super().__new__(cls, size)
        self.min, self.multiple, self.fixed = min, multiple, fixed
        return self

    @property
    def limits(self) -> tuple[int, int, bool]:
        return self.min, self.multiple, self.fixed

    def validate(self) -> None:
        whole = all(isinstance(each, int | np.integer) for each in (self.min, self.multiple))
        if not whole or self.min < 0 or self.multiple < 1 or not isinstance(self.fixed, bool):
            raise CaseError(f"in {self!r}, min must be a whole number from 0, multiple one from 1, and fixed a bool")
        if self.nearest(self) != self:
            raise CaseError(f"{self!r} rules out its own size; declare one that the op supports")

    def nearest(self, size: int) -> int:
        """The first supported size from this one on."""
        return -(-max(size, self.min) // self.multiple) * self.multiple

    def __repr__(self) -> str:
        given = zip(("min", "multiple", "fixed"), self.limits, (0, 1, False), strict=True)
        return f"Size({int(self)}{''.join(f', {name}={value!r}' for name, value, usual in given if value != usual)})"

    def __str__(self) -> str:
        return str(int(self))


@dataclass(frozen=True)
class Spec:
    """An input that optest draws. Mistakes are raised by `validate`, so that they name the case."""

    shape: Any

    def __post_init__(self) -> None:
        sizes = (self.shape,) if isinstance(self.shape, int | np.integer) else self.shape
        if isinstance(sizes, list | tuple):
            object.__setattr__(self, "shape", tuple(int(n) if isinstance(n, np.integer) else n for n in sizes))

    def validate(self) -> None:
        if isinstance(self.shape, tuple) and None in self.shape:
            raise CaseError(f"shape {self.shape} holds None; give real sizes here and put None in dynamic_shapes")
        if not isinstance(self.shape, tuple) or not all(type(n) in (int, Size) and n >= 0 for n in self.shape):
            raise CaseError(f"shape {self.shape!r} must be a tuple of whole numbers, none negative")
        for size in self.shape:
            if isinstance(size, Size):
                size.validate()


@dataclass(frozen=True)
class Float(Spec):
    """Values in the dtype under test, between inclusive bounds. Without bounds they are signed.

    `distinct` rules out ties and `nonzero` rules out zeros. `dtype` fixes the dtype; "real" keeps the input real
    when the dtype under test is complex. The bounds of a complex input hold for each part.
    """

    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    distinct: bool = False
    nonzero: bool = False
    dtype: Any = None

    def validate(self) -> None:
        super().validate()
        for bound in (self.low, self.high):
            if bound is not None and (not isinstance(bound, Real) or math.isnan(bound)):
                raise CaseError(f"the bound {bound!r} must be a real number or None")
        if self.bounds[0] >= self.bounds[1]:
            raise CaseError(f"low={self.low} must be below high={self.high}; for fixed values give a numpy array")
        if self.dtype not in (None, "real") and _dtype_name(self.dtype) not in dtypes.FLOATING:
            raise CaseError(f"Float cannot have dtype {self.dtype!r}; use Int or Bool")

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.low is None else float(self.low), math.inf if self.high is None else float(self.high)

    def dtype_under(self, tested: str) -> str:
        if self.dtype is None:
            return tested
        return dtypes.real_part(tested) if self.dtype == "real" else dtypes.canonical(self.dtype)

    def ordinary_range(self, reach: float = _ORDINARY) -> tuple[float, float]:
        low, high = self.bounds
        if math.isinf(low):
            low = min(-reach, high - max(reach, abs(high))) if high <= 0 else -reach
        if math.isinf(high):
            high = low + max(reach, low) if low >= 0 else reach
        return low, high

    def draw(self, rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        if dtype in dtypes.EXACT:
            return self._draw_exact(rng, shape, dtype)
        low, high = self.ordinary_range()
        largest = dtypes.limits(dtype).largest
        low, high = (min(max(bound, -largest), largest) for bound in (low, high))
        if self.distinct and dtype in dtypes.REAL:
            return self._draw_distinct(rng, shape, dtype, low, high)
        return self.fit(each_part(lambda: rng.uniform(low, high, shape), dtype), dtype)

    def fit(self, values: np.ndarray, dtype: str) -> np.ndarray:
        """Round to the dtype without leaving the bounds."""
        if dtype in dtypes.COMPLEX:
            part = dtypes.real_part(dtype)
            return dtypes.round_to(self.fit(values.real, part) + 1j * self.fit(values.imag, part), dtype)
        if self.low is not None or self.high is not None:
            values = np.clip(values, *self._held_bounds(dtype))
        rounded = dtypes.round_to(values, dtype)
        if self.nonzero:
            low, high = self.ordinary_range()
            rounded = np.where(rounded == 0, dtypes.round_to(np.array((high or low) / 2), dtype), rounded)
        return rounded

    def _held_bounds(self, dtype: str) -> tuple[float, float]:
        """The outermost values of the dtype that lie within the bounds."""
        held = []
        for bound, inward in zip(self.bounds, (math.inf, -math.inf), strict=True):
            value = dtypes.round_to(np.array(bound), dtype)
            if float(value) != bound and (float(value) < bound) == (inward > 0):
                value = np.nextafter(value, dtypes.round_to(np.array(inward), dtype))
            held.append(float(value))
        if held[0] > held[1]:
            raise CaseError(f"{dtype} has no value between low={self.low} and high={self.high}; drop it from dtypes")
        return held[0], held[1]

    def _draw_distinct(self, rng: np.random.Generator, shape: Shape, dtype: str, low: float, high: float) -> np.ndarray:
        count = math.prod(shape)
        for draws in (2 * count + 8, 64 * count + 8):
            pool = np.unique(dtypes.widen(self.fit(rng.uniform(low, high, draws), dtype)))
            if len(pool) >= count:
                return dtypes.round_to(rng.permutation(pool)[:count].reshape(shape), dtype)
        raise CaseError(f"{dtype} has too few values between {low} and {high} for {count} distinct ones")

    def _draw_exact(self, rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        if dtype == "bool":
            return np.asarray(rng.random(shape) < (1 if self.nonzero else 0.5))
        info = np.iinfo(dtype)
        low, high = self.ordinary_range(_ORDINARY_INTEGER)
        first, last = max(math.ceil(low), info.min), min(math.floor(high), info.max)
        if first > last:
            raise CaseError(f"{dtype} has no value between low={self.low} and high={self.high}; drop it from dtypes")
        values = np.asarray(rng.integers(first, last, shape, dtype=dtype, endpoint=True))
        return np.where(values == 0, last or first, values).astype(dtype) if self.nonzero else values


@dataclass(frozen=True)
class Index(Spec):
    """Positions along an axis of another input. With a tuple of axes, the last axis holds coordinates along them.

    `unique` rules out repeats: in the whole array where there is room, else along `axis`. Some entries hold the value
    `ignore` if one is given, and with `outside` some lie out of range.
    """

    into: str = "x"
    axis: Any = 0
    negative: bool = False
    _: KW_ONLY
    unique: bool = False
    dtype: Any = "int64"
    ignore: int | None = None
    outside: bool = False

    def validate(self) -> None:
        super().validate()
        if self.ignore is not None and (type(self.ignore) is bool or not isinstance(self.ignore, int | np.integer)):
            raise CaseError(f"ignore={self.ignore!r} must be the whole number that the op ignores, such as -100")
        if not all(isinstance(axis, int | np.integer) for axis in self.axes):
            raise CaseError(f"axis={self.axis!r} must be a whole number or a tuple of them")
        if self.holds_coordinates and self.shape[-1:] != (len(self.axes),):
            raise CaseError(
                f"with axis={self.axis} the last size must be {len(self.axes)}, but the shape is {self.shape}"
            )
        if not _dtype_name(self.dtype).startswith("int" if self.negative else ("int", "uint")):
            raise CaseError(f"dtype {self.dtype!r} cannot hold these indices; use 'int64' or 'int32'")
        held = np.iinfo(dtypes.canonical(self.dtype))
        if not held.min <= (self.ignore or 0) <= held.max:
            raise CaseError(f"dtype {self.dtype!r} cannot hold ignore={self.ignore}")

    @property
    def holds_coordinates(self) -> bool:
        return isinstance(self.axis, tuple | list)

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(self.axis) if self.holds_coordinates else (self.axis,)

    def positions(self, rng: np.random.Generator, shape: Shape, target: Shape) -> np.ndarray:
        """Draw flat positions in the indexed axes, one for each index or coordinate tuple."""
        room = math.prod(target[axis] for axis in self.axes)
        shape = shape[:-1] if self.holds_coordinates else shape
        count = math.prod(shape)
        if count and not room:
            raise CaseError(f"there is nothing to index: {self.into} has shape {target}")
        if not self.unique:
            return np.asarray(rng.integers(0, max(room, 1), shape))
        if count <= room:
            return rng.permutation(room)[:count].reshape(shape)
        if self.holds_coordinates or len(shape) != len(target) or shape[self.axis] > room:
            raise CaseError(f"{self.into} of shape {target} has too few positions for unique indices of shape {shape}")
        lines = list(shape)
        lines[self.axis] = room
        return rng.random(lines).argsort(self.axis).take(range(shape[self.axis]), self.axis)

    def spell(
        self, rng: np.random.Generator, positions: np.ndarray, target: Shape, negative: float = 0.5
    ) -> np.ndarray:
        """Turn flat positions into indices, that share of them counted from the end if negative ones are allowed."""
        sizes = np.array([max(target[axis], 1) for axis in self.axes])
        indices = np.stack(np.unravel_index(positions.ravel(), sizes), -1).reshape(*positions.shape, len(sizes))
        if self.negative:
            indices = indices - sizes * (rng.random(indices.shape) < negative)
        dtype = dtypes.canonical(self.dtype)
        if sizes.max() - 1 > np.iinfo(dtype).max:
            raise CaseError(f"{dtype} cannot hold indices into {self.into} of shape {target}")
        if self.outside or self.ignore is not None:
            self._mark(rng, indices.reshape(-1, len(sizes)), sizes, np.iinfo(dtype))
        return np.asarray(indices if self.holds_coordinates else indices[..., 0]).astype(dtype)

    def _mark(self, rng: np.random.Generator, rows: np.ndarray, sizes: np.ndarray, held: np.iinfo[Any]) -> None:
        """A quarter of the entries each, and at least one as long as another stays in range."""
        order, count = rng.permutation(len(rows)), max(1, len(rows) // 4)
        if self.ignore is not None:
            ignored, order = np.split(order, [min(count, max(len(order) - 1, 0))])
            rows[ignored] = self.ignore
        for turn, row in enumerate(order[: min(max(count, 2), len(order) - 1)] if self.outside else ()):
            # The first past the end, where an off-by-one goes wrong, then the other end, then further out.
            axis = int(rng.integers(len(sizes)))
            beyond = sizes[axis] + turn // 2 * 3 + turn % 2 * (1 if self.negative else 2)
            rows[row, axis] = max(-beyond, held.min) if self.negative and turn % 2 else min(beyond, held.max)


@dataclass(frozen=True)
class Int(Spec):
    """Whole numbers between inclusive bounds: in the dtype under test if that is an integer one, else in int64."""

    low: int = -_ORDINARY_INTEGER
    high: int = _ORDINARY_INTEGER
    _: KW_ONLY
    dtype: Any = None

    def validate(self) -> None:
        super().validate()
        try:
            if operator.index(self.low) > operator.index(self.high):
                raise CaseError(f"low={self.low} must not be above high={self.high}")
        except TypeError:
            raise CaseError(f"low={self.low!r} and high={self.high!r} must be whole numbers") from None
        if self.dtype is not None:
            _dtype_name(self.dtype)

    def draw(self, rng: np.random.Generator, shape: Shape, tested: str) -> np.ndarray:
        dtype = dtypes.canonical(self.dtype or (tested if "int" in tested else "int64"))
        low, high = self.low, self.high
        if "int" in dtype:
            low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
        if low > high:
            raise CaseError(f"{dtype} has no value between low={self.low} and high={self.high}; drop it from dtypes")
        return dtypes.round_to(np.asarray(rng.integers(low, high, shape, endpoint=True)), dtype)


@dataclass(frozen=True)
class Bool(Spec):
    """A mask."""


@dataclass(frozen=True)
class Built(Spec):
    """An input made by `function(rng, shape)`. Probes change its shape and layout, never its values."""

    function: Callable[[np.random.Generator, Shape], Any]

    def validate(self) -> None:
        super().validate()
        if not callable(self.function):
            raise CaseError("Built needs a function of (rng, shape) that returns a numpy array")


@dataclass(frozen=True, eq=False)
class Example(Float):
    """A tensor that stands for its kind: these are the declared values, and probes choose others within the bounds."""

    _: KW_ONLY
    values: np.ndarray

    @staticmethod
    def of(values: np.ndarray) -> Example:
        """The bounds keep its sign, and its range if that lies within 1 of zero."""
        least, most, _ = ends(values)
        reach = 1.0 if least >= -1 and most <= 1 else None
        low = 0.0 if least >= 0 else reach and -reach
        high = 0.0 if most <= 0 and least < 0 else reach
        return Example(values.shape, low, high, nonzero=least > 0 or most < 0, dtype=values.dtype, values=values)

    @staticmethod
    def can_be(values: np.ndarray) -> bool:
        """One that holds a single number beside its infinities is a mask."""
        if not (dtypes.is_floating(values) and values.size):
            return False
        return (found := ends(values)).is_finite or found.least < found.most

    @cached_property
    def is_masked(self) -> bool:
        """Whether it holds NaN or an infinity. Those stay where they are."""
        return not ends(self.values).is_finite

    @cached_property
    def adds_up_along(self) -> int | None:
        """The axis along which it holds probabilities, if there is one. They always add up to 1."""
        if self.low != 0 or self.high != 1 or self.is_masked or self.values.dtype.kind == "c":
            return None
        values, room = self.values, 4 * max(dtypes.limits(dtypes.name_of(self.values)).eps, 1e-6)
        axes = [axis for axis in (-1, 1) if axis < values.ndim and values.size > 2 and values.shape[axis] > 1]
        return next((axis for axis in axes if np.allclose(values.sum(axis, np.float64), 1, 0, room)), None)

    def draw(self, rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        """Near its own values, since nothing else says what the op accepts, yet without their ties."""
        own = self.values[np.isfinite(self.values)] if self.is_masked else self.values.ravel()

        def piece(window: slice) -> np.ndarray:
            chosen = dtypes.widen(own[rng.integers(own.size, size=(size := window.stop - window.start))])
            return dtypes.round_to(chosen * rng.uniform(_NEARLY, 1, size), dtype)

        return self._of_its_kind(assembled(np.broadcast_to(0, math.prod(shape)), piece).reshape(shape))

    def fit(self, values: np.ndarray, dtype: str) -> np.ndarray:
        return self._of_its_kind(super().fit(values, dtype))

    def _of_its_kind(self, array: np.ndarray) -> np.ndarray:
        if (axis := self.adds_up_along) is not None and array.size:
            wide = dtypes.widen(array)
            wide = wide + (wide.sum(axis, keepdims=True) == 0)
            return dtypes.round_to(wide / wide.sum(axis, keepdims=True), dtypes.name_of(array))
        if not self.is_masked:
            return array
        own = repeat_to(self.values, array.shape)
        return np.where(np.isfinite(own), array, dtypes.round_to(own, dtypes.name_of(array)))


@dataclass(frozen=True, eq=False)
class Exact(Spec):
    """A tensor that keeps its values and its dtype."""

    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Discrete(Exact):
    """An integer or bool example. Only the probes of integers choose other values, from among its own."""


@dataclass(frozen=True, eq=False)
class Keep:
    """An example whose values and sizes the probes leave alone. Its gradient is still checked."""

    tensor: Any


class Ends(NamedTuple):
    """The least and the greatest of an array's finite numbers or their parts, and whether all are finite."""

    least: float
    most: float
    is_finite: bool


def ends(values: np.ndarray) -> Ends:
    least, most, is_finite = math.inf, -math.inf, True
    for (block,) in in_blocks(values.ravel("K")):
        parts = np.ascontiguousarray(dtypes.widen(block)).view(np.float64)
        low, high = parts.min(initial=least), parts.max(initial=most)
        if not (math.isfinite(low) and math.isfinite(high)):
            is_finite &= bool((finite := np.isfinite(parts)).all())
            low, high = parts.min(initial=least, where=finite), parts.max(initial=most, where=finite)
        least, most = float(low), float(high)
    return Ends(least, most, is_finite)


def repeat_to(array: np.ndarray, shape: Shape) -> np.ndarray:
    """Crop or repeat a given array along each axis, so that it keeps its values at another size."""
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            if not array.shape[axis]:
                raise CaseError("an empty array cannot be made larger")
            array = array.take(range(size), axis, mode="wrap")
    return array


def is_sorted(values: np.ndarray) -> bool:
    """Along the last axis. A column of single numbers is not."""
    return (values.ndim == 1 or values.shape[-1:] > (1,)) and bool((values[..., 1:] >= values[..., :-1]).all())


def each_part(draw: Callable[[], Any], dtype: str) -> np.ndarray:
    """Draw once for a real dtype, and once for each part of a complex one."""
    return np.asarray(draw() + 1j * draw() if dtype in dtypes.COMPLEX else draw())


def _dtype_name(spelling: Any) -> str:
    try:
        return dtypes.canonical(spelling)
    except UsageError as error:
        raise CaseError(str(error)) from None
