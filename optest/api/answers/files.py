"""Import a problem or an answer, with some of the sizes at its top changed."""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection, Iterator, Mapping
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any


def parsed(path: Path) -> ast.Module:
    return ast.parse(decode_source(path.read_bytes()), str(path))


def settable(tree: ast.Module) -> set[str]:
    return {name for statement in tree.body for name in _assigned(statement)}


def load(path: Path, role: str, sizes: Mapping[str, Any]) -> ModuleType:
    """A new value follows each assignment to its name, so that sizes which are computed from it change too."""
    tree, body = parsed(path), []
    for statement in tree.body:
        body.append(statement)
        for name in sizes.keys() & {*_assigned(statement)}:
            change = ast.parse(f"{name} = __sizes__[{name!r}]").body[0]
            body.append(ast.increment_lineno(change, statement.lineno - 1))
    module = sys.modules[f"optest_{role}"] = ModuleType(f"optest_{role}")
    vars(module).update(__file__=str(path), __sizes__=sizes)
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(ast.Module(body, []), str(path), "exec", dont_inherit=True), vars(module))
    finally:
        sys.path.append(sys.path.pop(sys.path.index(str(path.parent))))
    return module


def missing(module: ModuleType, names: Collection[str]) -> str:
    """A sentence on those of the names that the file lacks, or nothing."""
    absent = [name for name in names if not callable(getattr(module, name, None))]
    return f"{Path(str(module.__file__)).name} does not define {' or '.join(absent)}" * bool(absent)


def _assigned(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        nodes = (node for target in targets for node in ast.walk(target))
        yield from (node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
