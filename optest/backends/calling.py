"""What a function calls its parameters, also if it is a module or an autograd function."""

from __future__ import annotations

import inspect
from typing import Any

from optest.backends.modules import framework_of_module


def parameter_names(function: Any) -> list[str]:
    """Of its positional arguments, as far as it says."""
    owner = _applied(function)
    if framework_of_module(function):
        function = function.forward
    elif owner:
        function = owner.forward
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    # The forward of an autograd function takes a context first, unless it has a `setup_context`.
    sets_up = any("setup_context" in vars(base) for base in getattr(owner, "__mro__", ()) if not _is_pytorchs(base))
    return names[1:] if owner and not sets_up else names


def argument_names(function: Any, count: int) -> list[str]:
    names = parameter_names(function)
    return [*names, *(f"arg{at}" for at in range(len(names), count))][:count]


def refuses_keywords(function: Any) -> bool:
    """The `apply` of an autograd function does in older releases of PyTorch."""
    return any(map(_is_pytorchs, getattr(_applied(function), "__mro__", ())))


def _applied(function: Any) -> Any:
    """The autograd function whose `apply` this is, if any."""
    owner = getattr(function, "__self__", None)
    is_apply = isinstance(owner, type) and hasattr(owner, "forward") and getattr(function, "__name__", "") == "apply"
    return owner if is_apply else None


def _is_pytorchs(cls: type) -> bool:
    return str(vars(cls).get("__module__")).startswith("torch.autograd")
