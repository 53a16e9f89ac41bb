"""Write a test's `python_api` and attributes out as source. Tests often make the function inside `setUp`."""

from __future__ import annotations

import ast
import inspect
import textwrap
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from optest.backends.paddle_backend import private
from optest.backends.paddle_backend.loading import paddle
from optest.explain.source import CannotWrite, Writer

_PACKAGES = frozenset({"numpy", "scipy", "ml_dtypes", "paddle"})


@dataclass
class FunctionWriter(Writer):
    # Definitions of what is local to another function. They may use those of the file, and so come after them.
    local: list[str] = field(default_factory=list)

    @staticmethod
    def of(api: Any) -> FunctionWriter:
        """For the file that defines the function, which may be a neighbour of the test's."""
        while isinstance(api, partial):
            api = api.func
        namespace = getattr(api, "__globals__", {})
        if str(namespace.get("__name__")).partition(".")[0] in _PACKAGES:
            namespace = {}
        return FunctionWriter(Path(namespace.get("__file__", "")), namespace, _PACKAGES)

    def definitions(self) -> list[str]:
        return [*super().definitions(), *self.local]

    def expression(self, value: Any) -> str:
        if isinstance(value, partial):
            self._import("import functools")
            keywords = [f"{name}={self.expression(item)}" for name, item in value.keywords.items()]
            return f"functools.partial({', '.join([*map(self.expression, (value.func, *value.args)), *keywords])})"
        if isinstance(value, np.dtype):
            return f"np.dtype({value.name!r})"
        for kind in ("base.core.VarDesc.VarType", "base.core.DataType"):
            if isinstance(value, private.need(kind)):
                return f"paddle.{kind}.{value.name}"
        if isinstance(value, paddle.CPUPlace):
            return "paddle.CPUPlace()"
        name = value.__name__ if inspect.isbuiltin(value) else ""
        if name and getattr(private.need("_C_ops"), name, None) is value:
            return f"paddle._C_ops.{name}"
        try:
            return super().expression(value)
        except CannotWrite:
            if not inspect.isfunction(value) or value.__globals__ is not self.namespace:
                raise
            return self._nested(value)

    def _nested(self, function: Any) -> str:
        """A function that a method or another function defines, with the values that it has captured."""
        try:
            node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        except (OSError, SyntaxError):
            raise CannotWrite from None
        if not isinstance(node, ast.FunctionDef) or node.name != function.__code__.co_name:
            raise CannotWrite
        if any(ast.unparse(each) != "staticmethod" for each in node.decorator_list) or node.args.kwonlyargs:
            raise CannotWrite
        node.decorator_list = []
        node.args.defaults = [ast.Name(f"({self.expression(value)})") for value in function.__defaults__ or ()]
        captured = inspect.getclosurevars(function).nonlocals
        self._claim(node.name)
        for name, value in captured.items():
            self._claim(name)
            self.local.append(f"{name} = {self.expression(value)}")
        read = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        for name in sorted(read & self.namespace.keys() - set(function.__code__.co_varnames)):
            self._define(name)
        self.local.append(ast.unparse(node))
        return node.name

    def _claim(self, name: str) -> None:
        """A local name becomes a global one, and so must be free."""
        if name in self.names or name in self.namespace:
            raise CannotWrite
        self.names.add(name)
