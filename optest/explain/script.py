"""A standalone script that runs a failing input and prints the observed and the right values."""

from __future__ import annotations

import os
import textwrap
from pathlib import Path

from optest import dtypes
from optest.backends import Backend, Request
from optest.backends.guards import Poison
from optest.explain import function, project
from optest.explain.data import IMPORTS as DATA_IMPORTS
from optest.explain.data import Data
from optest.explain.observation import observation
from optest.explain.shrink import Attempt
from optest.results.records import Record
from optest.samples.case import Case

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

_STORED = """def flat(wrap=lambda op: op):
    call = case.flat(op, wrap)
    return lambda *tensors: call(*[tensors[i] for i in {places}])


function = flat()
"""

_MARKERS = {"unaligned": "Unaligned", "far_apart": "FarApart"}
_RECORDED = 'getattr(x, "requires_grad", not getattr(x, "stop_gradient", True))'


def script(record: Record, failure: Attempt, backend: Backend, request: Request, folder: Path | None) -> None:
    """Give the record its script, and write that script's data into the folder. Raises `CannotWrite`."""
    point, case, data = failure.point, failure.point.case, Data(folder)
    stage, name = point.stage(request.order), failure.verdict.name
    data.require_room(stage.forms)
    places = list(range(request.arity))
    if failure.sample.shared:
        places[failure.sample.shared[1]] = failure.sample.shared[0]
    op = function.source(case, backend.name, request, places, data)
    # A script can look again only at the inputs of an eager call.
    eager = request.route == "kernel" and request.shapes is None
    hidden = record.symptom == "mutation" and (stage.argument_names.index(name) >= request.arity or not eager)
    marker, conditions = _MARKERS.get(failure.sample.layout), _conditions(failure, data)
    needs_optest = hidden or request.path or request.gradient or marker or conditions or op.arguments is None
    own = None if needs_optest else backend.script(request)
    evaluate = own or _through_optest(request, backend, conditions, is_stored=op.arguments is None)

    arrays, member = point.arguments(request.order, failure.sample) or stage.arguments, ""
    if failure.batched:
        arrays = failure.batched.batch(arrays)
        member = f"[{failure.batched.member}]" if failure.batched.member >= 0 else ""
    lines = [f"    {data.array(x)},  # {label}" for label, x in zip(stage.argument_names, arrays, strict=True)]
    ending = observation(record, failure, stage.order, bool(own), member)
    record.data, loading = data.save(case.origin.namespace) if data else ("", "")
    setup = project.path_setup(case.origin.file, project.own_modules()) if op.is_in_project and case.origin.file else ""

    imports = [*op.imports, *project.IMPORTS * bool(setup), *DATA_IMPORTS * bool(data)]
    imports += ["import ml_dtypes"] * any(dtypes.name_of(array) in dtypes.BORROWED for array in arrays)
    imports += [f"from optest.backends.base import {marker}"] * bool(marker)
    imports += ["from optest.backends.rules import GradientRule"] * bool(request.gradient)
    head, _, body = evaluate.partition("\n\n\n")
    imports = [*head.splitlines(), *imports] if _only_imports(head) else [*imports, head]
    imports = list(dict.fromkeys(["import numpy as np", *imports]))
    if os.environ.get("TRITON_INTERPRET") == "1" and (op.is_in_project or any("triton" in line for line in imports)):
        imports = ["import os", 'os.environ["TRITON_INTERPRET"] = "1"', *imports]
    parts = [
        "\n".join([*_title(record, failure, backend), *filter(None, imports)]),
        setup,
        loading,
        *op.definitions,
        _flat(case, op.arguments, places, keeps_inputs=record.symptom == "mutation" and bool(own)),
        body,
        "\n".join(["arrays = [", *lines, "]", ending]),
    ]
    verdict = 'print("The fault shows." if shows else "The fault does not show.")'
    record.script = "\n\n\n".join(part.strip("\n") for part in parts if part.strip()) + f"\n{verdict}\n"


def _title(record: Record, failure: Attempt, backend: Backend) -> list[str]:
    where = f"{backend.name} {backend.version}, {record.route} route {record.variant}".strip()
    title = f"{record.op}: {where}, {record.dtype}, order {record.order}. {failure.verdict.message.splitlines()[0]}"
    return [f"# {line}" for line in textwrap.wrap("".join(c if c.isprintable() else " " for c in title), 116)]


def _flat(case: Case, arguments: list[str] | None, places: list[int], keeps_inputs: bool) -> str:
    """Source that defines `function`, which takes the inputs by position and returns a tuple."""
    if arguments is None:
        return _STORED.format(places=places)
    keep, returned = "    global seen\n    seen = tensors\n" * keeps_inputs, "tuple(flatten(result))"
    if mutates := case.mutates:
        keep += f"    tensors = [x * 1 if i in {list(mutates)} and {_RECORDED} else x for i, x in enumerate(tensors)]\n"
        returned = f"(*flatten([result]), *(tensors[i] for i in {list(case.written)}))"
    return _FUNCTION.format(keep=keep, arguments=", ".join(arguments), returned=returned)


def _only_imports(text: str) -> bool:
    return all(line.startswith(("import ", "from ")) and not line.endswith("(") for line in text.splitlines() if line)


def _conditions(failure: Attempt, data: Data) -> str:
    """Source for the conditions of the run, if the failure may need them."""
    given = failure.conditions
    configs = tuple({launch.kernel: launch.config for launch in failure.launches if launch.config >= 0}.items())
    fields = [f"Poison({given.poison.kind!r})"] * (failure.needs_guards or given.poison != Poison())
    fields += [f"earlier=[{', '.join(map(data.array, given.earlier))}]"] if given.earlier else []
    fields += [f"configs={configs!r}"] * bool(configs)
    fields += [f"{name}=True" for name in ("untuned", "side_stream") if getattr(given, name)]
    return f"Conditions({', '.join(fields)})" if fields else ""


def _through_optest(request: Request, backend: Backend, conditions: str, is_stored: bool) -> str:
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
        wrapped = "flat" if is_stored else "lambda wrap: (lambda op: lambda *x: function(*x, op=op))(wrap(op))"
        fields.append(f"wrapped={wrapped}")
    further = {
        "imports": "\nfrom optest.backends.conditions import Conditions, imposed"
        "\nfrom optest.backends.guards import Poison",
        "watch": "\n    global watch",
        "imposed": f", imposed({conditions}) as watch",
    }
    further = {name: text * bool(conditions) for name, text in further.items()}
    return _THROUGH_OPTEST.format(backend=backend.name, device=backend.device, fields=", ".join(fields), **further)
