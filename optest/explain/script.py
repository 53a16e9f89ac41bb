"""A standalone script that runs a failing input and prints the observed and the right values."""

from __future__ import annotations

import os
import textwrap
from functools import reduce
from typing import Any

from optest import dtypes
from optest.backends import Backend, Request
from optest.backends.guards import Poison
from optest.explain.literals import array_source, literal
from optest.explain.shrink import Attempt
from optest.explain.source import CannotWrite, Writer
from optest.judge.verdict import describe
from optest.results.records import Record
from optest.samples.case import Case, Origin
from optest.samples.template import Hole, holes

# For what a backend cannot write without optest: the built-in engine's gradients, or a look at a cotangent afterwards.
_THROUGH_OPTEST = """from optest.backends import Request, Unknown, load{imports}


def evaluate(function, arrays, audit=False):{watch}
    backend = load({backend!r}, {device!r})
    request = Request({fields})
    with backend.scope(){imposed}:
        outcome = backend.build(request, arrays).run(arrays, audit)
    return outcome.arguments if audit else outcome.results
"""

_FUNCTION = """def function(*tensors, op=op):
{keep}    result = op({arguments})
    return {returned}


def flatten(result):
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result, key=str)]
    if isinstance(result, (tuple, list)):
        return [leaf for item in result if item is not None for leaf in flatten(item)]
    return [result]
"""

_MARKERS = {"unaligned": "Unaligned", "far_apart": "FarApart"}
_RECORDED = 'getattr(x, "requires_grad", not getattr(x, "stop_gradient", True))'

_ERROR = """try:
    evaluate(function, arrays)
    observed = None
except Exception as error:
    observed = error
print("observed:", repr(observed) if observed else "a result")
print("right:    a result")
shows = observed is not None"""


def script(record: Record, failure: Attempt, backend: Backend, request: Request) -> str:
    """Return no text if the function can be neither written out nor imported."""
    point, name = failure.point, failure.verdict.name
    stage = point.stage(request.order)
    # A script can look again only at the inputs of an eager call.
    eager = request.route == "kernel" and request.shapes is None
    hidden = record.symptom == "mutation" and (stage.argument_names.index(name) >= request.arity or not eager)
    marker, conditions = _MARKERS.get(failure.sample.layout), _conditions(failure)
    own = None if hidden or request.path or request.gradient or marker or conditions else backend.script(request)
    evaluate = own or _through_optest(request, backend.name, backend.device, conditions)
    places = list(range(request.arity))
    if failure.sample.shared:
        places[failure.sample.shared[1]] = failure.sample.shared[0]
    attribute = "composite_api" if request.own_composite else "python_api"
    try:
        imports, definitions, arguments = _op(point.case, attribute, backend.name, places, bool(request.gradient))
    except CannotWrite:
        return ""

    if request.gradient:
        imports.append("from optest.backends.rules import GradientRule")
        keywords = f"lambda *tensors: dict({', '.join(arguments)})"
        definitions.append(f"gradient = GradientRule(gradient, {keywords}, {request.gradient.positions!r})")
    keep = "    global seen\n    seen = tensors\n" if record.symptom == "mutation" and own else ""
    returned = "tuple(flatten(result))"
    if mutates := point.case.mutates:
        keep += f"    tensors = [x * 1 if i in {list(mutates)} and {_RECORDED} else x for i, x in enumerate(tensors)]\n"
        returned = f"(*flatten([result]), *(tensors[i] for i in {list(point.case.written)}))"
    arrays = point.arguments(request.order, failure.sample) or stage.arguments
    member = ""
    if failure.batched:
        arrays = failure.batched.batch(arrays)
        member = f"[{failure.batched.member}]" if failure.batched.member >= 0 else ""
    lines = [
        f"    {array_source(array)},  # {label}" for label, array in zip(stage.argument_names, arrays, strict=True)
    ]
    imports += ["import ml_dtypes"] * any(dtypes.name_of(array) in dtypes.BORROWED for array in arrays)
    imports += [f"from optest.backends.base import {marker}"] * bool(marker)
    head, _, body = evaluate.partition("\n\n\n")
    imports = (
        list(dict.fromkeys(["import numpy as np", *head.splitlines(), *imports]))
        if _only_imports(head)
        else ["import numpy as np", *imports, head]
    )
    if os.environ.get("TRITON_INTERPRET") == "1" and any("triton" in line for line in imports):
        imports = ["import os", 'os.environ["TRITON_INTERPRET"] = "1"', *imports]
    where = f"{backend.name} {backend.version}, {record.route} route {record.variant}".strip()
    title = f"{record.op}: {where}, {record.dtype}, order {record.order}. {failure.verdict.message.splitlines()[0]}"
    parts = [
        "\n".join(f"# {line}" for line in textwrap.wrap("".join(c if c.isprintable() else " " for c in title), 116))
        + "\n"
        + "\n".join(filter(None, imports)),
        *definitions,
        _FUNCTION.format(keep=keep, arguments=", ".join(arguments), returned=returned),
        body,
        "\n".join(["arrays = [", *lines, "]", _observation(record, failure, stage.order, bool(own), member)]),
    ]
    ending = 'print("The fault shows." if shows else "The fault does not show.")'
    return "\n\n\n".join(part.strip("\n") for part in parts if part.strip()) + f"\n{ending}\n"


def _only_imports(text: str) -> bool:
    return all(line.startswith(("import ", "from ")) and not line.endswith("(") for line in text.splitlines() if line)


def _conditions(failure: Attempt) -> str:
    """Source for the conditions of the run, if the failure may need them."""
    given = failure.conditions
    configs = tuple({launch.kernel: launch.config for launch in failure.launches if launch.config >= 0}.items())
    fields = [f"Poison({given.poison.kind!r})"] * (failure.needs_guards or given.poison != Poison())
    fields += [f"earlier=[{', '.join(map(array_source, given.earlier))}]"] if given.earlier else []
    fields += [f"configs={configs!r}"] * bool(configs)
    fields += [f"{name}=True" for name in ("untuned", "side_stream") if getattr(given, name)]
    return f"Conditions({', '.join(fields)})" if fields else ""


def _through_optest(request: Request, backend: str, device: str, conditions: str) -> str:
    fields = [repr(request.op), "function"]
    for name in (
        "arity",
        "wrt",
        "outputs",
        "order",
        "route",
        "variant",
        "own_composite",
        "blacklist",
        "shapes",
        "path",
        "nesting",
        "axes",
    ):
        if (value := getattr(request, name)) or name in ("arity", "wrt", "outputs"):
            fields.append(f"{name}={value!r}")
    fields += ["gradient=gradient"] * bool(request.gradient)
    if request.route == "compiled":
        fields.append("wrapped=lambda wrap: (lambda op: lambda *x: function(*x, op=op))(wrap(op))")
    further = {
        "imports": "\nfrom optest.backends.conditions import Conditions, imposed"
        "\nfrom optest.backends.guards import Poison",
        "watch": "\n    global watch",
        "imposed": f", imposed({conditions}) as watch",
    }
    further = {name: text * bool(conditions) for name, text in further.items()}
    return _THROUGH_OPTEST.format(backend=backend, device=device, fields=", ".join(fields), **further)


_TAKEN = frozenset(
    "evaluate function flatten arrays vjp derivative pull_back tensor tensors values to_tensor to_array decomposed "
    "observed right jvp of_wrt bits watch imposed".split()
)


def _op(
    case: Case, attribute: str, backend: str, places: list[int], with_rule: bool
) -> tuple[list[str], list[str], list[str]]:
    """Imports, definitions that end by naming the function `op` and its rule `gradient`, and its call's arguments."""
    origin, template = case.origin, case.template
    if origin.source:
        return *origin.source(_TAKEN), [f"tensors[{place}]" for place in places]
    if origin.file is None or not origin.namespace or case.parameters or case.autocast or template.restorers:
        raise CannotWrite
    packages = frozenset(
        {
            "numpy",
            "ml_dtypes",
            "scipy",
            "triton",
            backend,
            *["jaxlib"] * (backend == "jax"),
            *["optest"] * (backend == "numpy"),
        }
    )
    writer = Writer(origin.file, origin.namespace, packages)

    def source(value: Any) -> str:
        if isinstance(value, Hole):
            return f"tensors[{places[value.position]}]"
        if not _has_holes(value):
            return writer.expression(value)
        if type(value) is dict:
            return "{" + ", ".join(f"{key!r}: {source(item)}" for key, item in value.items()) + "}"
        if type(value) not in (list, tuple):
            raise CannotWrite
        items = "".join(f"{source(item)}, " for item in value)
        return f"[{items[:-2]}]" if isinstance(value, list) else f"({items})"

    def keyword(name: str, value: Any) -> str:
        return f"{name}={source(value)}" if name.isidentifier() else f"**{{{name!r}: {source(value)}}}"

    try:
        taken = template.as_taken_by(function := getattr(case, attribute)[backend])
        arguments = [*map(source, taken.args), *(keyword(*item) for item in taken.kwargs.items())]
        op = writer.expression(function)
        rule = f"gradient = {writer.expression(case.composite_grad_api[backend])}" if with_rule else ""
        if not writer.names & (_TAKEN | ({"gradient"} if rule else set())) and ("op" not in writer.names or op == "op"):
            return writer.imports, [*writer.definitions(), f"op = {op}" * (op != "op"), rule], arguments
    except CannotWrite:
        pass
    if case.member_of:
        raise CannotWrite
    rule = f"\ngradient = case.composite_grad_api[{backend!r}]" * with_rule
    definition = _import_case(origin, f"op = case.{attribute}[{backend!r}]{rule}")
    inputs = [keyword(name, value) for name, value in template.kwargs.items() if _has_holes(value)]
    swept = [
        f"{name!r}: case.sweep{''.join(f'[{key!r}]' for key in keys)}"
        for name, keys in origin.swept.items()
        if not _has_holes(template.kwargs[name])
    ]
    attrs = f"**{{**case.attrs, {', '.join(swept)}}}" if swept else "**case.attrs"
    return ["import importlib.util", "import sys"], [definition], [*inputs, attrs]


def _has_holes(value: Any) -> bool:
    return bool(holes(value))


def _import_case(origin: Origin, ending: str) -> str:
    assert origin.file is not None
    path = origin.class_name.split(".")
    cls: Any = reduce(lambda owner, name: getattr(owner, name, None), path[1:], origin.namespace.get(path[0]))
    if not hasattr(cls, "check_prim"):
        raise CannotWrite
    root, module = origin.file.parent, [origin.file.stem]
    while (root / "__init__.py").is_file():
        root, module = root.parent, [root.name, *module]
    return "\n".join(
        [
            f"sys.path.insert(0, {str(root)!r})",
            f"spec = importlib.util.spec_from_file_location({'.'.join(module)!r}, {str(origin.file)!r})",
            "module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)",
            "spec.loader.exec_module(module)",
            f"case = module.{origin.class_name}()",
            "case.setUpClass()",
            "case.setUp()",
            ending,
        ]
    )


def _observation(record: Record, failure: Attempt, order: int, standalone: bool, member: str) -> str:
    """Source that prints what is wrong, and sets `shows`. `member` picks the sample's results from a batch."""
    verdict, stage = failure.verdict, failure.point.stage(order)
    name = verdict.name
    if record.symptom == "error":
        return _ERROR
    if record.symptom == "stray_write":
        written = "evaluate(function, arrays) and sum(mark.written for mark in watch.memory.marks())"
        return _report("the elements written outside the buffers", written, "0", "observed != right")
    if not name:
        observed, right, shows = "len(evaluate(function, arrays))", str(len(stage.names)), "observed != right"
        return _report("the number of outputs", observed, right, shows)
    if record.symptom == "mutation":
        position = stage.argument_names.index(name)
        after = (
            f"evaluate(function, arrays) and np.array(seen[{position}].tolist())"
            if standalone
            else f"evaluate(function, arrays, audit=True)[{position}]"
        )
        before = f"before = arrays[{position}].copy()\n"
        return before + _report(f"{name} after the call", after, "before", "not np.array_equal(observed, right)")
    position = stage.names.index(name)
    result, what = f"evaluate(function, arrays)[{position}]{member}", describe(name, order)
    if record.symptom == "shape":
        return _report(f"the shape of {what}", f"{result}.shape", str(stage.shapes[position]), "observed != right")
    if record.symptom == "dtype":
        right = stage.dtypes[position] or dtypes.name_of(failure.point.outputs[position])
        return _report(f"the dtype of {what}", f"{result}.dtype.name", repr(right), "observed != right")
    if record.symptom == "unrepeatable":
        return _report(f"{what}, in two runs", result, result, "not np.array_equal(observed, right)")
    worst = verdict.worst or {}
    index, allowed = tuple(worst["index"]), float(worst["allowed"])
    if verdict.terms:
        terms = " + ".join(f"{sign} * results[{which}]{member}.ravel()[{at}]" for sign, which, at in verdict.terms)
        report = _report(
            "the sum over the tied values",
            f"float({terms})",
            _number(worst["expected"]),
            f"not abs(observed - right) <= {allowed:.3g}",
        )
        return f"results = evaluate(function, arrays)\nprint({what + ':'!r}, results[{position}].tolist())\n{report}"
    element, right = f"[{', '.join(map(str, index)) or '()'}]", _number(worst["expected"])
    if isinstance(worst["expected"], str) or worst["expected"] == worst["actual"]:
        # NaN, an infinity, or a zero of the other sign.
        right, shows = f"complex({worst['expected']!r}).real", "str(observed.real) != str(right)"
        if "j" not in str(worst["expected"]):
            return _report(f"{what} at {list(index)}", f"{result}{element}.item()", right, shows)
        right = _number(worst["expected"])
    if verdict.right is None or verdict.right.size > 1024:
        shows = f"not abs(observed - right) <= {allowed:.3g}"
        return _report(f"{what} at {list(index)}", f"{result}{element}.item()", right, shows)
    shows = f"not np.abs(observed{element}.item() - {right}) <= {allowed:.3g}"
    whole = f"np.array({literal(verdict.right, digits=10 if order else 15)})"
    return _report(f"{what}, wrong at {list(index)}", result, whole, shows, ".tolist()")


def _report(what: str, observed: str, right: str, shows: str, as_text: str = "") -> str:
    return "\n".join(
        [
            f"observed = {observed}",
            f"right = {right}",
            f"print({what!r})",
            f'print("observed:", observed{as_text})',
            f'print("right:   ", right{as_text})',
            f"shows = {shows}",
        ]
    )


def _number(value: Any) -> str:
    return f"complex({value!r})" if isinstance(value, str) else repr(value)
