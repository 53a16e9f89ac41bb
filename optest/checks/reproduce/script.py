"""A standalone script that runs a failing input and prints the observed and the right values."""

from __future__ import annotations

import textwrap
from functools import reduce
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends import Request
from optest.checks.judgement import describe
from optest.checks.reproduce.shrink import Failure
from optest.checks.reproduce.source import CannotWrite, Writer
from optest.checks.subject import Subject
from optest.checks.trial import Trial
from optest.results.records import Record

# For what a backend cannot write without optest: the built-in engine's gradients, or a look at a cotangent afterwards.
_THROUGH_OPTEST = """from optest.backends import Request, Unknown, load


def evaluate(function, arrays, audit=False):
    backend = load({backend!r}, {device!r})
    request = Request({fields})
    with backend.scope():
        outcome = backend.build(request, arrays).run(arrays, audit)
    return outcome.arguments if audit else outcome.results
"""

_FUNCTION = """def function(*tensors):
{keep}    result = op({arguments})
    return tuple(flatten(result))


def flatten(result):
    return [leaf for item in result for leaf in flatten(item)] if isinstance(result, (tuple, list)) else [result]
"""

_ERROR = """try:
    evaluate(function, arrays)
    observed = None
except Exception as error:
    observed = error
print("observed:", repr(observed) if observed else "a result")
print("right:    a result")
shows = observed is not None"""


def script(record: Record, trial: Trial, failure: Failure) -> str:
    """Return no text if the function can be neither written out nor imported."""
    subject, point = trial.bench.subject, failure.point
    request = trial.bench.request(trial.way, trial.order, point)
    backend, stage = trial.bench.backend(trial.way.backend), point.stage(trial.order)
    name = (failure.judgement.worst or {}).get("name", "")
    # A script can look again only at the inputs of an eager call.
    eager = request.route == "kernel" and request.shapes is None
    hidden = record.symptom == "mutation" and (stage.argument_names.index(name) >= request.arity or not eager)
    own = None if hidden else backend.script(request)
    evaluate = own or _through_optest(request, backend.name, backend.device)
    try:
        imports, definitions, attrs = _op(
            subject, "composite_api" if request.own_composite else "python_api", backend.name
        )
    except CannotWrite:
        return ""

    arguments = [
        f"{input_name}=tensors[{at}]" if isinstance(at, int) else f"{input_name}=list(tensors[{at.start}:{at.stop}])"
        for input_name, at in subject.signature.places.items()
    ]
    if not all(input_name.isidentifier() for input_name in subject.signature.places):
        return ""
    keep = "    global seen\n    seen = tensors\n" if record.symptom == "mutation" and own else ""
    arrays = trial.arguments(point, failure.sample) or stage.arguments
    lines = [f"    {_array(array)},  # {label}" for label, array in zip(stage.argument_names, arrays, strict=True)]
    imports += ["import ml_dtypes"] * any(dtypes.name_of(array) == "bfloat16" for array in arrays)
    head, _, body = evaluate.partition("\n\n\n")
    imports = (
        list(dict.fromkeys(["import numpy as np", *head.splitlines(), *imports]))
        if _only_imports(head)
        else ["import numpy as np", *imports, head]
    )
    where = f"{backend.name} {backend.version}, {record.route} route {record.variant}".strip()
    title = f"{record.op}: {where}, {record.dtype}, order {record.order}. {failure.judgement.message.splitlines()[0]}"
    parts = [
        "\n".join(f"# {line}" for line in textwrap.wrap("".join(c if c.isprintable() else " " for c in title), 116))
        + "\n"
        + "\n".join(filter(None, imports)),
        *definitions,
        _FUNCTION.format(keep=keep, arguments=", ".join([*arguments, *attrs])),
        body,
        "\n".join(["arrays = [", *lines, "]", _observation(record, failure, stage.order, bool(own))]),
    ]
    ending = 'print("The fault shows." if shows else "The fault does not show.")'
    return "\n\n\n".join(part.strip("\n") for part in parts if part.strip()) + f"\n{ending}\n"


def _only_imports(text: str) -> bool:
    return all(line.startswith(("import ", "from ")) and not line.endswith("(") for line in text.splitlines() if line)


def _through_optest(request: Request, backend: str, device: str) -> str:
    fields = [repr(request.op), "function"]
    for name in ("arity", "wrt", "outputs", "order", "route", "variant", "own_composite", "blacklist", "shapes"):
        if (value := getattr(request, name)) or name in ("arity", "wrt", "outputs"):
            fields.append(f"{name}={value!r}")
    return _THROUGH_OPTEST.format(backend=backend, device=device, fields=", ".join(fields))


def _op(subject: Subject, attribute: str, backend: str) -> tuple[list[str], list[str], list[str]]:
    """Imports, definitions that end by naming the function `op`, and the attributes as keyword arguments."""
    function = getattr(subject, attribute)[backend]
    if subject.file is None or not subject.namespace:
        raise CannotWrite
    packages = frozenset(
        {"numpy", "ml_dtypes", "scipy", backend, *["jaxlib"] * (backend == "jax"), *["optest"] * (backend == "numpy")}
    )
    writer = Writer(subject.file, subject.namespace, packages)
    try:
        attrs = [f"{name}={writer.expression(value)}" for name, value in subject.attrs.items()]
        op = writer.expression(function)
        taken = {
            "evaluate",
            "function",
            "flatten",
            "arrays",
            "vjp",
            "derivative",
            "pull_back",
            "tensor",
            "values",
            "to_tensor",
            "to_array",
            "decomposed",
            "observed",
            "right",
        }
        if (
            not writer.names & taken
            and ("op" not in writer.names or op == "op")
            and all(map(str.isidentifier, subject.attrs))
        ):
            return writer.imports, [*writer.definitions(), f"op = {op}" * (op != "op")], attrs
    except CannotWrite:
        pass
    return (
        ["import importlib.util", "import sys"],
        [_import_case(subject, f"op = case.{attribute}[{backend!r}]")],
        ["**case.attrs"],
    )


def _import_case(subject: Subject, ending: str) -> str:
    assert subject.file is not None
    path = subject.class_name.split(".")
    cls: Any = reduce(lambda owner, name: getattr(owner, name, None), path[1:], subject.namespace.get(path[0]))
    if not hasattr(cls, "check_prim"):
        raise CannotWrite
    root, module = subject.file.parent, [subject.file.stem]
    while (root / "__init__.py").is_file():
        root, module = root.parent, [root.name, *module]
    return "\n".join(
        [
            f"sys.path.insert(0, {str(root)!r})",
            f"spec = importlib.util.spec_from_file_location({'.'.join(module)!r}, {str(subject.file)!r})",
            "module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)",
            "spec.loader.exec_module(module)",
            f"case = module.{subject.class_name}()",
            "case.setUpClass()",
            "case.setUp()",
            ending,
        ]
    )


def _observation(record: Record, failure: Failure, order: int, standalone: bool) -> str:
    """Source that prints what is wrong, and sets `shows`."""
    judgement, stage = failure.judgement, failure.point.stage(order)
    name = (judgement.worst or {}).get("name", "")
    if record.symptom == "error":
        return _ERROR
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
    result, what = f"evaluate(function, arrays)[{position}]", describe(name, order)
    if record.symptom == "shape":
        return _report(f"the shape of {what}", f"{result}.shape", str(stage.shapes[position]), "observed != right")
    if record.symptom == "dtype":
        right = stage.dtypes[position] or dtypes.name_of(failure.point.outputs[position])
        return _report(f"the dtype of {what}", f"{result}.dtype.name", repr(right), "observed != right")
    if record.symptom == "unrepeatable":
        return _report(f"{what}, in two runs", result, result, "not np.array_equal(observed, right)")
    worst = judgement.worst or {}
    index, allowed = tuple(worst["index"]), float(worst["allowed"])
    if judgement.tied:
        terms = " + ".join(f"{sign} * results[{which}].ravel()[{at}]{part}" for sign, which, at, part in judgement.tied)
        report = _report(
            "the sum over the tied values",
            f"float({terms})",
            _number(worst["expected"]),
            f"not abs(observed - right) <= {allowed:.3g}",
        )
        return f"results = evaluate(function, arrays)\nprint({what + ':'!r}, results[{position}].tolist())\n{report}"
    element, right = f"[{', '.join(map(str, index)) or '()'}]", _number(worst["expected"])
    if judgement.right is None or judgement.right.size > 1024:
        shows = f"not abs(observed - right) <= {allowed:.3g}"
        return _report(f"{what} at {list(index)}", f"{result}{element}.item()", right, shows)
    shows = f"not np.abs(observed{element}.item() - {right}) <= {allowed:.3g}"
    whole = f"np.array({literal(judgement.right, digits=10 if order else 15)})"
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


def _array(array: np.ndarray) -> str:
    name = dtypes.name_of(array)
    dtype = "ml_dtypes.bfloat16" if name == "bfloat16" else repr(name)
    if not array.size:
        return f"np.zeros({array.shape}, {dtype})"
    if array.flags.c_contiguous:
        return f"np.array({literal(array)}, {dtype})"
    if 0 in array.strides:
        once = array[tuple(slice(None) if step else slice(1) for step in array.strides)]
        return f"np.broadcast_to(np.array({literal(once)}, {dtype}), {array.shape})"
    if array.flags.f_contiguous:
        return f"np.array({literal(array.T)}, {dtype}).T"
    spaced = np.zeros((*array.shape[:-1], 2 * array.shape[-1]), array.dtype)
    spaced[..., ::2] = array
    return f"np.array({literal(spaced)}, {dtype})[..., ::2]"


def literal(array: np.ndarray, digits: int | None = None) -> str:
    """Nested lists of the shortest numbers that read back as the same values, or of rounded ones."""
    if array.ndim:
        return f"[{', '.join(literal(row, digits) for row in array)}]"
    value = array.item()
    if isinstance(value, complex):
        real, imag = (literal(np.asarray(part), digits) for part in (array.real, array.imag))
        return (
            f"complex({real}, {imag})"
            if "np." in real + imag
            else f"{real}{'' if imag.startswith('-') else '+'}{imag}j"
        )
    if not isinstance(value, float):
        return repr(value)
    if not np.isfinite(value):
        return "np.nan" if np.isnan(value) else "np.inf" if value > 0 else "-np.inf"
    texts = (f"{value:.{length}g}" for length in range(digits or 1, 18))
    shortest = next(text for text in texts if digits or array.dtype.type(float(text)) == array)
    return repr(float(shortest))
