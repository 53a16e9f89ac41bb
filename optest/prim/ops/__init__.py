"""The built-in ops, one family to a module. Every module here is imported when the first op is asked for."""

from __future__ import annotations

import pkgutil
from functools import cache
from importlib import import_module

from optest.prim.authoring import BUILTINS
from optest.prim.op import Op


@cache
def builtins() -> dict[str, Op]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return BUILTINS
