"""The built-in engine: primitives, ops with kernels and composite rules, derivatives of any order, and tracing.

`prim.<name>` is the built-in op of that name, or else the function of that name that lowers to primitives.
"""

from __future__ import annotations

import inspect
from typing import Any

from optest.errors import suggest
from optest.prim import operators, primitives
from optest.prim.errors import OpError, RuleError, TraceError, UnknownSizeError
from optest.prim.op import Op
from optest.prim.ops import builtins
from optest.prim.primitives.define import PRIMITIVES
from optest.prim.scope import blacklist, composite_mode
from optest.prim.tensor import Tensor
from optest.prim.tracing import Program, Spec, trace
from optest.prim.transforms import grad, on_arrays, vjp

__all__ = [
    "PRIMITIVES",
    "Op",
    "OpError",
    "Program",
    "RuleError",
    "Spec",
    "Tensor",
    "TraceError",
    "UnknownSizeError",
    "blacklist",
    "composite_mode",
    "grad",
    "trace",
    "vjp",
]

operators.install()

_FUNCTIONS = dict(inspect.getmembers(primitives, inspect.isfunction))


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module 'optest.prim' has no attribute {name!r}")
    if name not in builtins() and name not in _FUNCTIONS:
        raise AttributeError(f"module 'optest.prim' has no attribute {name!r}; {suggest(name, __dir__())}")
    globals()[name] = builtins().get(name) or on_arrays(_FUNCTIONS[name])
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *builtins(), *_FUNCTIONS})
