"""Modules that are imported on first use, so that a case file loads where a framework is missing."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any


class LazyModule:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        # Test collectors look for private and pytest-specific markers on every global of a module.
        if attribute.startswith(("__", "_pytest", "pytest", "_fixture", "_mock")):
            raise AttributeError(attribute)
        # torch.compile can follow a look into sys.modules, but not an import.
        name = self.__name__
        module = sys.modules[name] if name in sys.modules else None  # noqa: SIM401
        return getattr(module or import_module(name), attribute)

    def __repr__(self) -> str:
        return f"lazy_import({self.__name__!r})"


def lazy_import(name: str) -> Any:
    """Stand in for a module until one of its attributes is read, as in `lambda x: torch.sin(x)`."""
    return LazyModule(name)
