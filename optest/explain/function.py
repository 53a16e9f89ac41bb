"""The code under test as a script gets it: written out, imported from its case, or else stored beside the script."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from optest.backends import Request
from optest.explain import project
from optest.explain.data import Data
from optest.explain.source import CannotWrite, Writer
from optest.samples.case import Case, Origin
from optest.samples.signature import Signature
from optest.samples.template import Hole, holes

# The names that the rest of a script defines.
_TAKEN = frozenset(
    "evaluate function flatten arrays vjp derivative pull_back tensor tensors values to_tensor to_array decomposed "
    "observed right jvp of_wrt bits watch imposed".split()
)
_FURTHER = frozenset({"gradient", "data", "project", "places", "Path"})
_IMPORT_CASE = """\
spec = importlib.util.spec_from_file_location({module!r}, project / {file!r})
module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
case = module.{cls}()
case.setUpClass()
case.setUp()"""


@dataclass
class Source:
    """Its definitions end by naming the function `op`, and the case's gradient rule, if it is wanted, `gradient`."""

    imports: list[str]
    definitions: list[str]
    # Those of the call, in terms of `tensors`. None if `case.flat(op)` makes the call.
    arguments: list[str] | None
    # It imports modules of the user's project.
    is_in_project: bool = False


def source(case: Case, backend: str, request: Request, places: Sequence[int], data: Data) -> Source:
    origin, attribute = case.origin, "composite_api" if request.own_composite else "python_api"
    if origin.source:
        imports, definitions = origin.source(_TAKEN)
        is_in_project = any("project /" in each for each in definitions)
        return Source(imports, definitions, [f"tensors[{place}]" for place in places], is_in_project)
    if origin.file and origin.namespace and not (case.parameters or case.autocast or case.template.restorers):
        for way in (_written_out, _from_its_class):
            with suppress(CannotWrite):
                return way(case, backend, attribute, bool(request.gradient), places)
    if case.member_of:
        raise CannotWrite
    return _stored(case, backend, attribute, bool(request.gradient), data)


def _writer(case: Case, backend: str) -> Writer:
    assert case.origin.file is not None
    packages = {
        "numpy",
        "ml_dtypes",
        "scipy",
        "triton",
        backend,
        {"jax": "jaxlib", "numpy": "optest"}.get(backend, backend),
    }
    return Writer(case.origin.file, case.origin.namespace, frozenset(packages))


def _argument(value: Any, writer: Writer, places: Sequence[int]) -> str:
    if isinstance(value, Hole):
        return f"tensors[{places[value.position]}]"
    if not holes(value):
        return writer.expression(value)
    if type(value) is dict:
        return "{" + ", ".join(f"{key!r}: {_argument(item, writer, places)}" for key, item in value.items()) + "}"
    if type(value) not in (list, tuple):
        raise CannotWrite
    items = "".join(f"{_argument(item, writer, places)}, " for item in value)
    return f"[{items[:-2]}]" if isinstance(value, list) else f"({items})"


def _keyword(name: str, text: str) -> str:
    return f"{name}={text}" if name.isidentifier() else f"**{{{name!r}: {text}}}"


def _rule(case: Case, backend: str, expression: str, arguments: Sequence[str]) -> str:
    keywords = f"lambda *tensors: dict({', '.join(arguments)})"
    return f"gradient = GradientRule({expression}, {keywords}, {case.gradient_rule(backend).positions!r})"


def _written_out(case: Case, backend: str, attribute: str, with_rule: bool, places: Sequence[int]) -> Source:
    writer, function = _writer(case, backend), getattr(case, attribute)[backend]
    taken = case.template.as_taken_by(function)
    arguments = [_argument(value, writer, places) for value in taken.args]
    arguments += [_keyword(name, _argument(value, writer, places)) for name, value in taken.kwargs.items()]
    op = writer.expression(function)
    rule = _rule(case, backend, writer.expression(case.composite_grad_api[backend]), arguments) if with_rule else ""
    is_in_project = bool(writer.others)
    if writer.names & (_TAKEN | (_FURTHER if rule or is_in_project else {"data"})) or (
        "op" in writer.names and op != "op"
    ):
        raise CannotWrite
    definitions = ["\n".join(writer.others), *writer.definitions(), f"op = {op}" * (op != "op"), rule]
    return Source(writer.imports, definitions, arguments, is_in_project)


def _from_its_class(case: Case, backend: str, attribute: str, with_rule: bool, places: Sequence[int]) -> Source:
    origin, template, writer = case.origin, case.template, _writer(case, backend)
    path = origin.class_name.split(".")
    cls: Any = reduce(lambda owner, name: getattr(owner, name, None), path[1:], origin.namespace.get(path[0]))
    if case.member_of or not hasattr(cls, "check_prim") or origin.file is None:
        raise CannotWrite
    inputs = [_keyword(name, _argument(x, writer, places)) for name, x in template.kwargs.items() if holes(x)]
    swept = [
        f"{name!r}: case.sweep{''.join(f'[{key!r}]' for key in keys)}"
        for name, keys in origin.swept.items()
        if not holes(template.kwargs[name])
    ]
    arguments = [*inputs, f"**{{**case.attrs, {', '.join(swept)}}}" if swept else "**case.attrs"]
    module = ".".join(origin.file.relative_to(project.import_root(origin.file)).with_suffix("").parts)
    file = origin.file.relative_to(project.root_of(origin.file)).as_posix()
    lines = [
        _IMPORT_CASE.format(module=module, file=file, cls=origin.class_name),
        f"op = case.{attribute}[{backend!r}]",
    ]
    lines += [_rule(case, backend, f"case.composite_grad_api[{backend!r}]", arguments)] if with_rule else []
    return Source(["import importlib.util"], ["\n".join(lines)], arguments, True)


def _stored(case: Case, backend: str, attribute: str, with_rule: bool, data: Data) -> Source:
    """With as much of the case as it takes to call the function on a list of tensors."""
    function = getattr(case, attribute)[backend]
    names = {slot.name: np.zeros(0) for slot in case.signature.slots}
    bare = Case(case.name, case.op, Signature(names), replace(case.template), None, {}, origin=Origin())
    bare = replace(bare, parameters=case.parameters, autocast=case.autocast, mutates=case.mutates, written=case.written)
    lines = [f"case, op = {data.of(bare)}, {data.of(function)}"]
    if with_rule:
        rule, positions = case.composite_grad_api[backend], case.gradient_rule(backend).positions
        lines.append(f"gradient = GradientRule({data.of(rule)}, lambda *x: case.template.fill(x)[1], {positions!r})")
    return Source([], ["\n".join(lines)], None, True)
