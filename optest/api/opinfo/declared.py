"""Read a class that names an entry into a Case."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from optest.api import sweep
from optest.api.declaration import APIS, ATTRIBUTES, REQUIRED, Incomplete, read_variant
from optest.api.opinfo import database
from optest.api.opinfo.members import Entry
from optest.errors import CaseError
from optest.samples.case import Case
from optest.samples.specs import Float


def read(case: Any, name: str) -> Case:
    """The entry gives what the class would otherwise declare."""
    if not getattr(case, "python_api", None):
        raise Incomplete(f"python_api is missing; add for example: {REQUIRED['python_api']}")
    entry, whole = database.find(case.opinfo), getattr(case, "_whole_entry", False)
    cls: Any = case if isinstance(case, type) else type(case)
    own = {x for base in cls.__mro__ if "optest_case" not in vars(base) for x in vars(base)} | set(vars(case))
    if clash := own & {"inputs", "attrs", "reference", "sweep", "errors", "mutates", "dynamic_shapes", "no_grad_set"}:
        raise CaseError(f"opinfo supplies the inputs and the reference, so leave {min(clash)} out")
    if case.composite_grad_api:
        raise CaseError(
            "an entry's inputs have no names for composite_grad_api to take; declare inputs in place of opinfo"
        )
    if callable(case.python_api) or {*case.python_api} != {"torch"}:
        raise CaseError('with opinfo, python_api takes PyTorch\'s tensors; write python_api = {"torch": my_op}')
    supported = database.dtype_names(entry.supported_dtypes("cpu")) or ("float32",)
    functions = {x: {"torch": _taking_anything(getattr(case, x)["torch"])} for x in APIS if getattr(case, x)}
    supplied = {
        **{attribute: getattr(case, attribute, None) for attribute in ATTRIBUTES},
        "op_type": getattr(case, "op_type", case.opinfo),
        "inputs": {"input": Float(())},
        "dtypes": case.dtypes if "dtypes" in own else supported,
        **functions,
    }
    stand_in = type("Supplied", (), {**supplied, "_namespace": cls._namespace, "__qualname__": cls.__qualname__})
    parent = read_variant(stand_in, name, sweep.Variant("", supplied["inputs"], {}, {}))
    if missing := [dtype for dtype in parent.dtypes if dtype not in supported]:
        raise CaseError(f"the entry {case.opinfo!r} has no {missing[0]}; its dtypes are {', '.join(supported)}")
    parent = replace(
        parent, patterns=((),) * parent.check_prim, python_api=case.python_api, composite_api=case.composite_api
    )
    return replace(parent, members=Entry(entry, parent, whole))


def _taking_anything(function: Any) -> Any:
    """Its parameters are those of the entry's samples, which only a call can settle."""
    return (lambda **_: None) if callable(function) else function
