"""Write a case's function out as source, with just the parts of its file that it needs."""

from __future__ import annotations

import ast
import builtins
import inspect
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from optest.backends.contents import Contents
from optest.backends.holders import Kind
from optest.backends.lazy import LazyModule
from optest.explain.project import own_modules
from optest.samples.captured import is_tensor

# The names of modules that no other process can import by them.
_NO_PACKAGES = ("__main__", "optest_cases_", "conftest")


class CannotWrite(Exception):
    """Something that a script needs cannot be had. The text, if there is any, says what."""


@dataclass
class Writer:
    """Collects imports and definitions. `namespace` holds the globals of the case's file."""

    file: Path
    namespace: Mapping[str, Any]
    packages: frozenset[str]
    imports: list[str] = field(default_factory=list)
    # The imports of other packages and of the user's own modules.
    others: list[str] = field(default_factory=list)
    assignments: list[str] = field(default_factory=list)
    statements: set[ast.stmt] = field(default_factory=set)
    names: set[str] = field(default_factory=set)

    def definitions(self) -> list[str]:
        ordered = sorted(self.statements, key=lambda statement: statement.lineno)
        return [*self.assignments, *(ast.unparse(statement) for statement in ordered)]

    def expression(self, value: Any) -> str:
        """Source that evaluates to the value, once the imports and definitions have run."""
        if (text := plain_value(value)) is not None:
            return text
        if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "memory_format", "layout", "Size"):
            self._import("import torch")
            return repr(value)
        if imported := self._importable(value):
            module, name = imported
            self._import(f"import {module}" if module != "optest.prim" else "from optest import prim")
            return f"{module.removeprefix('optest.')}.{name}"
        for name, other in self.namespace.items():
            if other is value and name != "_":
                self._define(name)
                return name
        if inspect.ismethod(value):
            return f"{self.expression(value.__self__)}.{value.__name__}"
        if home := self._home(value):
            self.others += {f"import {home[0]}"} - {*self.others}
            return ".".join(home)
        if inspect.isfunction(value) and value.__name__ == "<lambda>":
            return self._lambda(value)
        raise CannotWrite

    def _importable(self, value: Any) -> tuple[str, str] | None:
        name = getattr(value, "__name__", None) or getattr(value, "name", None)
        if not isinstance(name, str):
            return None
        home = (getattr(value, "__module__", None) or "numpy").split(".")
        if home[0] not in self.packages and home[0] not in sys.stdlib_module_names:
            return None
        public = ("torch.nn.functional", "torch.linalg", "torch.special", "paddle.nn.functional", "jax.numpy", "jax.nn")
        for module in (home[0], *public, *(".".join(home[:length]) for length in range(2, len(home) + 1))):
            if getattr(sys.modules.get(module), name, None) is value:
                return module, name
        return None

    def _home(self, value: Any) -> tuple[str, str] | None:
        """The module that has the value, in a package that the script is to import, and its name there."""
        for module in (sys.modules.get(getattr(value, "__module__", None) or ""), *own_modules()):
            if module and vars(module) is not self.namespace and not module.__name__.startswith(_NO_PACKAGES):
                for name in [name for name, other in list(vars(module).items()) if other is value][:1]:
                    return module.__name__, name
        return None

    def _lambda(self, function: Any) -> str:
        code = function.__code__
        if code.co_filename != self.namespace.get("__file__"):
            # It was inherited from a case in another file.
            raise CannotWrite
        candidates = [
            node
            for node in ast.walk(_parse(self.file))
            if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
        ]
        if len(candidates) > 1:
            candidates = [node for node in candidates if _fingerprint(_compiled(node)) == _fingerprint(code)]
        if len({ast.dump(node) for node in candidates}) != 1:
            raise CannotWrite
        node = candidates[0]
        enclosed = inspect.getclosurevars(function).nonlocals
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        if (
            any(
                not isinstance(default, ast.Constant)
                for default in [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            )
            and defaults
        ):
            raise CannotWrite
        for name in _free_names(node):
            if name in enclosed:
                self.assignments.append(f"{name} = {self.expression(enclosed[name])}")
            else:
                self._define(name)
        return ast.unparse(node)

    def _import(self, line: str) -> None:
        if line not in self.imports:
            self.imports.append(line)

    def _define(self, name: str) -> None:
        if name in self.names or (name not in self.namespace and hasattr(builtins, name)):
            return None
        if name not in self.namespace or name.startswith("__"):
            raise CannotWrite
        self.names.add(name)
        value = self.namespace[name]
        if isinstance(value, ModuleType | LazyModule):
            module = value.__name__
            line = f"import {module}" + (f" as {name}" if name != module else "")
            if module.startswith(_NO_PACKAGES):
                raise CannotWrite
            if module.partition(".")[0] in self.packages | sys.stdlib_module_names:
                return self._import(line)
            inner = (x for x in _imported(_parse(self.file)) if x.startswith(f"{module}.") and name == module)
            self.others += [line, *(f"import {each}" for each in inner)]
            return None
        statements = [statement for statement in _parse(self.file).body if name in set(_concerns(statement))]
        if not any(name in set(_binds(statement)) for statement in statements):
            imported = self._importable(value)
            if imported or plain_value(value) is not None:
                return self.assignments.append(f"{name} = {self.expression(value)}")
            if not (home := self._home(value)):
                raise CannotWrite
            return self.others.append(f"from {home[0]} import {home[1]}" + f" as {name}" * (name != home[1]))
        # Made again, a tensor or a module would have other values.
        if Contents(value, is_tensor, closed=(Kind.CODE,)).found and any(map(_draws, statements)):
            raise CannotWrite
        self.statements.update(statements)
        for statement in statements:
            for needed in _free_names(statement):
                self._define(needed)
        return None


def _imported(tree: ast.Module) -> list[str]:
    return [alias.name for statement in tree.body if isinstance(statement, ast.Import) for alias in statement.names]


def _draws(statement: ast.stmt) -> bool:
    """Whether it may: it calls anything but a constructor of arrays from their values."""
    called = (ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call))
    is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
    return not is_definition and not all(name.endswith(("array", "tensor", "arange")) for name in called)


def plain_value(value: Any) -> str | None:
    """Source for an attribute's value that needs nothing but numpy, as `np`."""
    if isinstance(value, np.ndarray | np.generic):
        text = plain_value(value.tolist())
        return text and f"np.array({text}, {value.dtype.name!r})" + "[()]" * isinstance(value, np.generic)
    if type(value) is float and not math.isfinite(value):
        return f"float({str(value)!r})"
    if value is None or value is ... or type(value) in (bool, int, float, complex, str, bytes, slice, range):
        return repr(value)
    if type(value) not in (list, tuple, dict):
        return None
    items = [plain_value(item) for item in (value.items() if isinstance(value, dict) else value)]
    if None in items:
        return None
    text = ", ".join(map(str, items))
    return (
        f"dict([{text}])"
        if type(value) is dict
        else f"[{text}]"
        if type(value) is list
        else f"({text}{',' * (len(items) == 1)})"
    )


@cache
def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (OSError, SyntaxError):
        raise CannotWrite from None


def _compiled(node: ast.Lambda) -> CodeType:
    outer = compile(ast.Expression(node), "", "eval")
    return next(constant for constant in outer.co_consts if isinstance(constant, CodeType))


def _fingerprint(code: CodeType) -> tuple[Any, ...]:
    constants = [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
    return code.co_names, code.co_varnames, constants, code.co_code


def _free_names(node: ast.AST) -> list[str]:
    """The names that a statement reads and that nothing inside it binds."""
    read = [each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)]
    bound = set()
    for each in ast.walk(node):
        if isinstance(each, ast.arg):
            bound.add(each.arg)
        elif isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load):
            bound.add(each.id)
        elif isinstance(each, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler | ast.alias):
            bound.add(getattr(each, "asname", None) or (each.name or "").partition(".")[0])
    return [name for name in dict.fromkeys(read) if name not in bound]


def _binds(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        yield statement.name
    elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        yield from (each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name))


def _concerns(statement: ast.stmt) -> Iterator[str]:
    """The names that a statement binds or registers something with, as `op.defvjp(...)` and `@op.kernel` do."""
    yield from _binds(statement)
    calls = [statement.value] if isinstance(statement, ast.Expr) else getattr(statement, "decorator_list", [])
    # A test that is parametrized by a function registers nothing with it.
    for call in [call for call in calls if not ast.unparse(call).startswith("pytest.")]:
        yield from (each.id for each in ast.walk(call) if isinstance(each, ast.Name))
