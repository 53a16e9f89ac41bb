"""Test tensor operators against a numpy reference.

Names load on first use, because pytest imports this package in every run and must not pay for numpy.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optest import prim
    from optest.case import OpTest
    from optest.errors import CaseError, OptestError
    from optest.inputs import Bool, Built, Float, Index, Int
    from optest.lazy import lazy_import
    from optest.tolerance import Tolerance

__version__ = "0.1.0"

__all__ = [
    "Bool",
    "Built",
    "CaseError",
    "Float",
    "Index",
    "Int",
    "OpTest",
    "OptestError",
    "Tolerance",
    "lazy_import",
    "prim",
]

_HOMES = {
    "OpTest": "case",
    "Tolerance": "tolerance",
    "lazy_import": "lazy",
    **dict.fromkeys(("CaseError", "OptestError"), "errors"),
    **dict.fromkeys(("Bool", "Built", "Float", "Index", "Int"), "inputs"),
}


def __getattr__(name: str) -> Any:
    if name == "prim":
        return import_module("optest.prim")
    if name in _HOMES:
        return getattr(import_module(f"optest.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'optest' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
