"""Open one object that may hold tensors: say what is in it, and how to make it again with other contents."""

from __future__ import annotations

import dataclasses
import sys
import unittest
from argparse import Namespace
from collections import ChainMap, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from optest.backends import bytecode, framework_of
from optest.backends.modules import framework_of_module

Children = Sequence[tuple[str, Any]]

ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})
# Their own objects and globals lead to much that is no business of an op's.
_LIBRARIES = frozenset(
    {
        *"numpy scipy torch jax jaxlib paddle optest pytest _pytest".split(),
        *"triton numba llvmlite cupy warp taichi tilelang cutlass tvm sympy".split(),
        *sys.stdlib_module_names,
    }
)
# Those whose instances keep their items where no attribute shows them. Each comes before its own base.
_BASES = (OrderedDict, defaultdict, dict, deque, list, set, SimpleNamespace, object)
_WRAPPERS = (UserDict, UserList, ChainMap)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules", "_sub_layers")


class Kind(Enum):
    # A list, a tuple or a dict.
    PLAIN = auto()
    # One of their kin, such as an `OrderedDict` or a `deque`.
    COLLECTION = auto()
    # Named fields and no more, such as a dataclass. Nothing in it is derived from another field.
    RECORD = auto()
    # A class that is registered with JAX, such as a module of flax or equinox.
    PYTREE = auto()
    OBJECT = auto()
    # One of PyTorch or Paddle.
    MODULE = auto()
    # A function, a method, a `partial` or a class.
    CODE = auto()


class Holder(NamedTuple):
    kind: Kind
    # Each with the text that leads to it from the holder's name.
    children: Children = ()
    # Given the result of `empty`, or the original if there is none, and new children, returns the copy.
    fill: Callable[[Any, list[Any]], Any] = lambda original, _: original
    empty: Callable[[], Any] | None = None
    # What it also leads to, and a copy still would.
    fixed: Children = ()


def opened(value: Any) -> Holder | None:
    cls = type(value)
    if cls in ATOMS or cls is ModuleType or framework_of(value):
        return None
    if code := _code(value):
        return code
    if isinstance(value, tuple | frozenset):
        return Holder(
            Kind.PLAIN if cls is tuple or hasattr(cls, "_make") else Kind.COLLECTION, _numbered(value), _frozen
        )
    if cls is MappingProxyType:
        return Holder(Kind.COLLECTION, [("", dict(value))], lambda _, items: MappingProxyType(items[0]))
    if cls not in _BASES and not framework_of_module(value) and (tree := pytree(value)):
        children, rebuild = tree
        return Holder(Kind.PYTREE, children, lambda _, items: rebuild(items))
    kind = _kind(value)
    if kind is Kind.OBJECT and _is_librarys(cls):
        # A jitted function, for one, or a distribution.
        inner = [(step, x) for step, x in _attributes(value) if step == "__wrapped__" or framework_of(x)]
        return Holder(Kind.CODE, fixed=[(f".{step}", x) for step, x in inner])
    return _instance(value, kind)


def pytree(value: Any) -> tuple[Children, Callable[[list[Any]], Any]] | None:
    """The named children of an object whose class is registered with JAX, and a function that makes it from others."""
    if (trees := sys.modules.get("jax.tree_util")) is None or type(value) in ATOMS:
        return None
    children, structure = trees.tree_flatten_with_path(value, is_leaf=lambda node: node is not value)
    if trees.treedef_is_leaf(structure):
        return None
    return [(trees.keystr(path), child) for path, child in children], structure.unflatten


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES and not str(module).startswith(("__main__", "test."))


def _is_librarys(cls: type) -> bool:
    return is_library(getattr(cls, "__module__", "builtins"))


def _kind(value: Any) -> Kind:
    if framework_of_module(value):
        return Kind.MODULE
    if isinstance(value, (dict, list, deque, set, *_WRAPPERS)):
        return Kind.PLAIN if type(value) in (dict, list) else Kind.COLLECTION
    cls = type(value)
    has_fields = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")
    derives = hasattr(cls, "__post_init__") or hasattr(cls, "__attrs_post_init__")
    registered = getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", ())
    is_record = (has_fields and not derives and not _is_librarys(cls)) or cls in registered
    return Kind.RECORD if is_record or isinstance(value, SimpleNamespace | Namespace) else Kind.OBJECT


def _numbered(items: Any) -> Children:
    return [(f"[{at}]", item) for at, item in enumerate(items)]


def _frozen(original: Any, items: list[Any]) -> Any:
    cls = type(original)
    # A named tuple takes its items one by one, and other subclasses take what they like.
    return tuple.__new__(cls, items) if isinstance(original, tuple) and not hasattr(cls, "n_fields") else cls(items)


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """Read past the class's own hooks, as they are also written."""
    found: dict[str, Any] = {}
    with suppress(AttributeError):
        found |= object.__getattribute__(value, "__dict__")
    for name, slot in _slots(type(value)).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return list(found.items())


def _slots(cls: type) -> dict[str, Any]:
    owners = [base for base in cls.__mro__ if "__slots__" in vars(base) or base is defaultdict]
    return {name: x for base in owners for name, x in vars(base).items() if type(x) is MemberDescriptorType}


def _instance(value: Any, kind: Kind) -> Holder:
    """A copy is made without the class's constructor, which may check its arguments or derive others."""
    cls, attributes = type(value), _attributes(value)
    base: Any = next(base for base in _BASES if issubclass(cls, base))
    keys = list(base.keys(value)) if issubclass(base, dict) else []
    items = [(f"[{key!r}]", dict.__getitem__(value, key)) for key in keys]
    items += _numbered(base.__iter__(value)) if base in (deque, list, set) else []
    tables = {name: type(x) for name, x in attributes if kind is Kind.MODULE and name in _MODULE_TABLES}
    # A module shows what is in its tables as attributes, and a `UserDict` what is in its `data` as items.
    unnamed = {"data"} if isinstance(value, _WRAPPERS) else tables.keys()
    children = items + [
        ("" if name in unnamed else f".{name}", SimpleNamespace(**x) if name in tables else x) for name, x in attributes
    ]
    # A case's class holds its inputs and every backend's function.
    fixed = [] if cls in _BASES or isinstance(value, unittest.TestCase) else [(cls.__name__, cls)]

    def fill(copy: Any, new: list[Any]) -> Any:
        if issubclass(base, dict):
            for key, item in zip(keys, new, strict=False):
                base.__setitem__(copy, key, item)
        elif base in (deque, list, set):
            base.__init__(copy, new[: len(items)], *([value.maxlen] if base is deque else []))
        slots = _slots(cls) if attributes else {}
        for (name, _), item in zip(attributes, new[len(items) :], strict=True):
            if name in slots:
                slots[name].__set__(copy, item)
            else:
                object.__getattribute__(copy, "__dict__")[name] = tables[name](vars(item)) if name in tables else item
        return copy

    if not hasattr(cls, "__del__"):
        # An extension type has state that Python cannot see, and a copy with `__del__` would free the original's.
        with suppress(TypeError):
            base.__new__(cls)
            return Holder(kind, children, fill, partial(base.__new__, cls), fixed)
    return Holder(kind, fixed=[*children, *fixed])


def _code(value: Any) -> Holder | None:
    cls = type(value)
    if cls is FunctionType:
        return _function(value)
    if cls is MethodType:
        return Holder(Kind.CODE, [("", value.__func__), ("", value.__self__)], lambda _, new: MethodType(*new))
    if cls is partial:
        count = 1 + len(value.args)
        children = [("", value.func), *((f"args[{at}]", x) for at, x in enumerate(value.args)), *value.keywords.items()]
        return Holder(
            Kind.CODE,
            children,
            lambda _, new: partial(new[0], *new[1:count], **dict(zip(value.keywords, new[count:], strict=True))),
        )
    if cls is BuiltinMethodType:
        return Holder(Kind.CODE, fixed=[("", value.__self__)])
    if cls in (staticmethod, classmethod):
        return Holder(Kind.CODE, fixed=[("", value.__func__)])
    if issubclass(cls, type):
        own = [] if _is_librarys(value) else [(f".{name}", x) for name, x in vars(value).items()]
        return Holder(Kind.CODE, fixed=[*own, *(("", base) for base in value.__bases__)])
    return None


def _function(function: FunctionType) -> Holder:
    code, space = function.__code__, function.__globals__
    if is_library(space.get("__name__")):
        # A decorator of a framework's may keep what it has traced or compiled.
        return Holder(Kind.CODE, fixed=[("", vars(function).get("__wrapped__"))])
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    enclosed = {}
    for name, cell in cells.items():
        with suppress(ValueError):
            enclosed[name] = cell.cell_contents
    words = bytecode.names(code)
    named = {name: space[name] for name in words if name in space}
    if "-packages" in code.co_filename:
        # The functions and classes that an installed package names lead through the whole of it.
        named = {name: value for name, value in named.items() if framework_of(value)}
    named = {name: value for name, value in named.items() if name in bytecode.globals_read(code)}
    defaults, keywords = function.__defaults__ or (), function.__kwdefaults__ or {}
    defaulted = zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False)
    of_modules = [
        (f"{name}.{word}", vars(module)[word])
        for name, module in {**named, **enclosed}.items()
        if type(module) is ModuleType and not is_library(module.__name__)
        for word in words
        if word in vars(module)
    ]

    def fill(_: Any, new: list[Any]) -> FunctionType:
        """What is not replaced stays shared, so that the function's writes to its variables still arrive."""
        rest = iter(new)
        closure = cells | {name: CellType(x) for name, old in enclosed.items() if (x := next(rest)) is not old}
        changed = {name: x for name, old in named.items() if (x := next(rest)) is not old}
        copy = FunctionType(code, space | changed if changed else space, None, None, tuple(closure.values()))
        copy.__defaults__ = tuple(next(rest) for _ in defaults)
        copy.__kwdefaults__ = {name: next(rest) for name in keywords}
        return copy

    return Holder(Kind.CODE, [*enclosed.items(), *named.items(), *defaulted, *keywords.items()], fill, None, of_modules)
