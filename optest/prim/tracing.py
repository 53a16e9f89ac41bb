"""Trace a function to a program, with known or unknown sizes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optest.prim.errors import OpError, RuleError, TraceError
from optest.prim.kernels import WrongGuess
from optest.prim.kinds import FLOATING, as_dtype
from optest.prim.program import Code
from optest.prim.rules import leaves, mapped, refilled
from optest.prim.scope import MODE, RECORDING, Mode, Recording, setting
from optest.prim.sizes import Size
from optest.prim.tensor import Tensor, lift


@dataclass(frozen=True)
class Spec:
    """An argument of a traced function. A size is an integer, None if unknown, or a name that ties unknown sizes."""

    shape: tuple[int | str | None, ...]
    dtype: Any = "float64"

    def __post_init__(self) -> None:
        sizes: Any = self.shape if isinstance(self.shape, (tuple, list)) else [-1]
        if not all(size is None or isinstance(size, str) or _is_length(size) for size in sizes):
            raise OpError(f"shape={self.shape!r} must be a tuple of sizes: integers from 0, None, or names")
        object.__setattr__(self, "shape", tuple(int(size) if _is_length(size) else size for size in sizes))
        object.__setattr__(self, "dtype", as_dtype(self.dtype))


def _is_length(size: Any) -> bool:
    return isinstance(size, (int, np.integer)) and bool(size >= 0)


class Program:
    """A traced function. Call it on arrays, or print it."""

    def __init__(
        self, function: Callable[..., Any], specs: Sequence[Spec], examples: Sequence[np.ndarray], mode: Mode
    ) -> None:
        self._function, self._specs, self._mode = function, specs, mode
        self._opaque: frozenset[Any] = frozenset()
        self._trace(examples)

    def _trace(self, examples: Sequence[np.ndarray]) -> None:
        recording = Recording(opaque=self._opaque)
        named: dict[str, Size] = {}
        inputs = []
        for spec, example in zip(self._specs, examples, strict=True):
            x = Tensor((), spec.dtype)
            for axis, size in enumerate(spec.shape):
                if not isinstance(size, int):
                    name = size or recording.name_size()
                    size = named.setdefault(name, Size(name, None, (x, axis), True))  # type: ignore[assignment]
                x.shape += (size,)
            recording.examples[x.number] = example
            inputs.append(x)
        with setting(RECORDING, recording), setting(MODE, self._mode):
            results = mapped(lift, self._function(*inputs))
        self._code = Code(inputs, leaves(results), recording.effects)
        self._structure = mapped(lambda _: 0, results)
        #: The ops that the function called itself, and not through a rule.
        self.called = tuple(dict.fromkeys(recording.ops))

    @property
    def kernels(self) -> tuple[Any, ...]:
        """The ops that run as kernels."""
        nodes = [item.node for item in self._code.instructions if item.node.results]
        return tuple(dict.fromkeys(node.primitive.op for node in nodes if node.primitive and node.primitive.op))

    @property
    def ops(self) -> tuple[str, ...]:
        """The name of each primitive and kernel, in running order."""
        nodes = [item.node for item in self._code.instructions if item.node.results]
        return tuple(node.primitive.name for node in nodes if node.primitive)

    def decompose(self, blacklist: Sequence[str] = ()) -> Program:
        """The same function in composite mode, with the named ops kept as kernels."""
        names = frozenset([blacklist] if isinstance(blacklist, str) else blacklist)
        return _trace_specs(self._function, self._specs, Mode(True, self._mode.blacklist | names))

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Run on arrays that are known to fit, and give the results as a flat list."""
        while True:
            try:
                return self._code.run(arrays)
            except WrongGuess as wrong:
                self._opaque |= {wrong.op}
                self._trace(arrays)

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != len(self._specs):
            raise OpError(f"the program takes {len(self._specs)} arrays, but got {len(arguments)}")
        arrays = []
        named: dict[str, int] = {}
        for position, (argument, spec) in enumerate(zip(arguments, self._specs, strict=True)):
            array = np.asarray(argument, None if isinstance(argument, np.ndarray) else spec.dtype)
            fits = array.ndim == len(spec.shape) and all(
                size is None or actual == (named.setdefault(size, actual) if isinstance(size, str) else size)
                for size, actual in zip(spec.shape, array.shape, strict=True)
            )
            if not fits or array.dtype != spec.dtype:
                raise OpError(
                    f"argument {position} is {array.dtype.name} of shape {array.shape}, but the program was traced "
                    f"for {spec.dtype.name} of shape {spec.shape}{f' with {named}' if named else ''}"
                )
            arrays.append(array)
        results = self.run(arrays)
        return refilled(self._structure, results)

    def __str__(self) -> str:
        return self._code.text(_parameter_names(self._function, len(self._specs)))

    __repr__ = __str__


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    code = function.__code__ if inspect.isfunction(function) else None
    names = list(code.co_varnames[: code.co_argcount]) if code else []
    return [*names, *(f"arg{position}" for position in range(len(names), count))][:count]


def trace(function: Callable[..., Any], *arguments: Any) -> Program:
    """Trace a function once. Each argument is an example array, a `Spec`, or the shape of a float64 array.

    The program keeps the composite mode and the blacklist that are in force now.
    """
    specs = [
        item if isinstance(item, Spec) else Spec(item.shape, item.dtype) if hasattr(item, "dtype") else Spec(item)
        for item in arguments
    ]
    return _trace_specs(function, specs, MODE.get(), [item if hasattr(item, "strides") else None for item in arguments])


def _trace_specs(function: Callable[..., Any], specs: Sequence[Spec], mode: Mode, given: Sequence[Any] = ()) -> Program:
    """A kernel needs an example, so make some up. An unknown size may have to match a known one: try those too."""
    known = [size for spec in specs for size in spec.shape if isinstance(size, int)]
    unknown = len(known) < sum(len(spec.shape) for spec in specs)
    failures = []
    for length in dict.fromkeys([7, *known, 12, 1] if unknown else [0]):
        examples = [
            np.full(
                [size if isinstance(size, int) else length for size in spec.shape], 0.5 * (spec.dtype in FLOATING)
            ).astype(spec.dtype)
            for spec in specs
        ]
        examples[: len(given)] = [made if real is None else real for made, real in zip(examples, given, strict=False)]
        try:
            return Program(function, specs, examples, mode)
        except (TraceError, RuleError):
            raise
        except (ValueError, IndexError) as failure:
            failures.append(failure)
    raise failures[0]


def evaluate(function: Callable[[], Any]) -> Any:
    """Trace a function whose arrays are all constants, and give its results as arrays."""
    return Program(function, (), (), MODE.get())()
