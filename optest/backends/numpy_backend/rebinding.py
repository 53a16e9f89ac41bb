"""A copy of a function that can be traced where numpy offers no hook, as in `np.asarray`, `np.zeros` and scipy.

The copy looks its names up in a namespace of its own, so neither the function nor any module is changed.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends import bytecode
from optest.backends.numpy_backend.formulas import FUNCTIONS, UFUNCS
from optest.backends.numpy_backend.traced import Trace, Traced, tensors, traced_in

_LIBRARIES = ("numpy", "scipy", "math")
_MAKERS = (np.zeros, np.ones, np.empty, np.full)
_CONVERTERS = (np.asarray, np.array, np.asanyarray, np.ascontiguousarray)


class _Module:
    def __init__(self, module: ModuleType, rebind: Callable[[Any], Any]) -> None:
        self._module, self._rebind = module, rebind

    def __getattr__(self, name: str) -> Any:
        return self._rebind(getattr(self._module, name))


class Rebinder:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._copies: dict[FunctionType, FunctionType] = {}

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind is ModuleType:
            return _Module(value, self) if value.__name__.partition(".")[0] in _LIBRARIES else value
        if kind is MethodType:
            return MethodType(self(value.__func__), value.__self__)
        if kind is partial:
            return partial(self(value.func), *value.args, **value.keywords)
        if kind is np.vectorize:
            return self._vectorize(value.pyfunc)
        if value is np.vectorize:
            return self._vectorize
        if any(value is maker for maker in _MAKERS):
            return partial(self._make, value)
        if any(value is converter for converter in _CONVERTERS):
            return partial(_convert, value)
        if kind is type(math.erf) and value.__self__ is math and value.__name__ in UFUNCS:
            return partial(self._either, value, UFUNCS[value.__name__])
        if kind is not FunctionType:
            return value
        home = (value.__module__ or "").partition(".")[0]
        if home == "scipy" and value.__name__ in FUNCTIONS:
            return partial(self._either, value, FUNCTIONS[value.__name__])
        return value if home in _LIBRARIES or home in sys.stdlib_module_names - {"__main__"} else self._copy(value)

    def _copy(self, function: FunctionType) -> FunctionType:
        if function not in self._copies:
            namespace = dict(function.__globals__)
            cells = tuple(CellType() for _ in function.__closure__ or ())
            copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, cells)
            copy.__kwdefaults__ = function.__kwdefaults__
            self._copies[function] = copy
            namespace |= {
                name: self(namespace[name]) for name in bytecode.names(function.__code__) if name in namespace
            }
            for cell, original in zip(cells, function.__closure__ or (), strict=True):
                cell.cell_contents = self(original.cell_contents)
        return self._copies[function]

    def _either(self, plain: Callable[..., Any], formula: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not traced_in(arguments):
            return plain(*arguments, **options)
        return self._trace.wrap(formula(*tensors(arguments), **options))

    def _vectorize(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """A function of single numbers mostly works on traced arrays as it is."""
        return lambda *arguments: (self(function) if traced_in(arguments) else np.vectorize(function))(*arguments)

    def _make(self, maker: Callable[..., np.ndarray], *arguments: Any, **options: Any) -> Any:
        """A new floating array may be about to be filled with traced values."""
        array = (np.zeros if maker is np.empty else maker)(*arguments, **options)
        return self._trace.wrap(dtypes.widen(array)) if dtypes.is_floating(array) else array


def _convert(converter: Callable[..., Any], value: Any, dtype: Any = None, **options: Any) -> Any:
    if not traced_in(value):
        return converter(value, dtype, **options)
    array = value.copy() if isinstance(value, Traced) else np.stack([_convert(converter, item) for item in value])  # type: ignore[attr-defined]
    return array if dtype is None else array.astype(dtype)
