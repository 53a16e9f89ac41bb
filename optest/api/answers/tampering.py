"""Notice an answer that replaces functions of PyTorch or numpy, as one does to bend a comparison or a reference."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

_MODULES = (
    *("torch", "torch.nn", "torch.nn.functional", "torch.nn.init", "torch.linalg", "torch.special", "torch.fft"),
    *("torch.autograd", "torch.cuda", "torch.testing", "numpy", "numpy.linalg", "numpy.random", "numpy.testing"),
)
# Parts of these packages replace each other's functions when they are first used, as the compiler does.
_HOMES = tuple(Path(str(package.__file__)).parent for package in (torch, np))


class Originals:
    def __init__(self) -> None:
        owners: dict[str, Any] = {name: import_module(name) for name in _MODULES}
        owners |= {f"torch.nn.{name}": x for name, x in vars(torch.nn).items() if isinstance(x, type)}
        owners |= {"torch.Tensor": torch.Tensor, "torch.cuda.Event": torch.cuda.Event}
        self._saved = [(name, owner, dict(vars(owner))) for name, owner in owners.items()]
        self._known = {id(value) for *_, saved in self._saved for value in saved.values()}

    def replaced(self) -> str:
        """The name of the first that is no longer itself, or nothing."""
        for prefix, owner, saved in self._saved:
            now = vars(owner)
            for name in {name for name, x in saved.items() if now.get(name) is not x} | (now.keys() - saved.keys()):
                inherited = None if isinstance(owner, ModuleType) else getattr(super(owner, owner), name, None)
                if callable(saved.get(name, inherited)) and not self._is_the_packages_own(now.get(name)):
                    return f"{prefix}.{name}"
        return ""

    def _is_the_packages_own(self, value: Any) -> bool:
        if isinstance(value, type):
            file = getattr(sys.modules.get(value.__module__), "__file__", None)
        else:
            file = getattr(getattr(getattr(value, "__func__", value), "__code__", None), "co_filename", None)
        return id(value) not in self._known and any(Path(file or "").is_relative_to(home) for home in _HOMES)
