"""The tensors that a call reaches without getting them as inputs.

They are in a closure, a global, a `partial`, a method's object, a module among the arguments, or a case's attrs.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from optest import backends, dtypes
from optest.backends.calling import argument_names
from optest.backends.contents import Contents
from optest.samples.template import Template


def is_tensor(value: Any) -> bool:
    return backends.framework_of(value) is not None


def reached(function: Callable[..., Any], template: Template) -> Contents:
    """Each is named by the argument or the variable that leads to it."""
    names = argument_names(function, len(template.args))
    roots = {"": function, **dict(zip(names, template.args, strict=True)), **template.kwargs}
    return Contents(SimpleNamespace(**roots), is_tensor)


def is_floating(tensor: Any, framework: str) -> bool:
    return backends.framework_of(tensor) == framework and dtype_of(tensor) in dtypes.FLOATING


def wants_gradient(tensor: Any, framework: str) -> bool:
    """In JAX and numpy nothing tells a weight from a constant, so every floating array does."""
    return is_floating(tensor, framework) and getattr(
        tensor, "requires_grad", not getattr(tensor, "stop_gradient", False)
    )


def weights(function: Callable[..., Any], template: Template, framework: str) -> list[Any]:
    """Those that want a gradient."""
    return [each.value for each in reached(function, template).found.values() if wants_gradient(each.value, framework)]


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]
