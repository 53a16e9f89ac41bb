"""Test tensor operators against a reference.

Names load on first use, because pytest imports this package in every run and must not pay for numpy.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optest import prim
    from optest.api.answers.judging import verify
    from optest.api.function import check
    from optest.api.op_test import OpTest
    from optest.backends.lazy import lazy_import
    from optest.errors import CaseError, CheckError, OptestError
    from optest.results.tolerance import Tolerance
    from optest.samples.errors import Raises
    from optest.samples.specs import Bool, Built, Float, Index, Int, Keep, Size

__version__ = "0.2.0"

__all__ = [
    "Bool",
    "Built",
    "CaseError",
    "CheckError",
    "Float",
    "Index",
    "Int",
    "Keep",
    "OpTest",
    "OptestError",
    "Raises",
    "Size",
    "Tolerance",
    "check",
    "lazy_import",
    "prim",
    "verify",
]

_HOMES = {
    "OpTest": "api.op_test",
    "check": "api.function",
    "verify": "api.answers.judging",
    "Tolerance": "results.tolerance",
    "Raises": "samples.errors",
    "lazy_import": "backends.lazy",
    **dict.fromkeys(("CaseError", "CheckError", "OptestError"), "errors"),
    **dict.fromkeys(("Bool", "Built", "Float", "Index", "Int", "Keep", "Size"), "samples.specs"),
}


def __getattr__(name: str) -> Any:
    if name == "prim":
        return import_module("optest.prim")
    if name in _HOMES:
        return getattr(import_module(f"optest.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'optest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
