"""A case as one backend sees it: with a reference in any event, and with a module's parameters as inputs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from optest import backends, dtypes
from optest.backends import matching, modules
from optest.engine import captured, same_op
from optest.errors import CaseError, tolerating, tried
from optest.results.options import Options
from optest.samples import calls
from optest.samples.case import Case, Reference
from optest.samples.point import Transform
from optest.samples.signature import generator
from optest.samples.specs import Exact, Example
from optest.truth.sources import Sources

OWN_FORWARD = "its own float64 forward"
# The variant that holds a module's gradients to its own forward, where the reference has no parameters.
PARAMETERS = "parameters"


def parts(case: Case, backend: str, options: Options) -> list[Case]:
    """The case itself, if it needs no change. A reference that knows nothing of the parameters leaves a second part."""
    function = case.python_api[backend]
    own = Reference(function, backend, own=True, label=OWN_FORWARD)
    alone: dict[str, Any] = {"python_api": {backend: function}}
    if case.reference is None:
        case = replace(case, reference=own, **alone)
    elif not (case.reference.own or case.reference.device) and same_op.calls(case.reference.function, function):
        label = "the reference, which is the op itself"
        case = replace(case, reference=replace(case.reference, own=True, label=label), **alone)
    if case.trust_gradient and case.reference and case.reference.own:
        raise CaseError(
            "trust_gradient takes the gradient from the reference, so it needs one that is not the op itself"
        )
    if case.autocast and _autocast_matters(case, backend, options):
        case = replace(case, computes_in=case.autocast.dtype, **alone)
    return captured.with_captured(_of_module(case, function, own, alone, options), backend, own, options)


def _autocast_matters(case: Case, backend: str, options: Options) -> bool:
    """An op that autocast leaves alone keeps the tolerance of its own dtype."""
    narrowest = dtypes.coarsest([name for name in case.dtypes if name in dtypes.FLOATING] or ["float64"])
    arrays = case.signature.draw(generator(case.name), narrowest, case.signature.shapes, declared=True)
    results = []
    with options.observer.aid("a look at autocast") as allowed, captured.protection(case), tolerating():
        for each in (replace(case), replace(case, autocast=None)) if allowed else ():
            request = Transform(0, (), ()).request(each, each.flat(each.python_api[backend]))
            outcome = backends.for_run(backend, options.device).build(request, arrays).run(arrays)
            results.append([result.copy() for result in outcome.results])
    return len(results) == 1 or (len(results) == 2 and not _same(*results))


def _same(these: list[np.ndarray], those: list[np.ndarray]) -> bool:
    return [(x.dtype, x.tobytes()) for x in these] == [(x.dtype, x.tobytes()) for x in those]


def _of_module(case: Case, function: Any, own: Reference, alone: dict[str, Any], options: Options) -> list[Case]:
    if not modules.has_tensors(function):
        return [_with_written(case, options)]
    assert case.reference is not None
    case = replace(case, renamed=_renamed(function, case.reference.function), **alone)
    # Of the buffers, only those that the reference updates become inputs, to be compared afterwards.
    found = [_with_written(part, options) for part in _with_parameters(case, function, own, modules.buffers(function))]
    written = {part.signature.slots[at].name for part in found for at in part.written}
    # So do those that are yet to be used, if the reference has them too: they get other values.
    assert case.reference is not None
    theirs, mine = modules.buffers(case.reference.function), modules.buffers(function)
    written |= {name for name, x in mine.items() if _is_fresh(x, theirs.get(case.renamed.get(name, name)))}
    if modules.buffers(function).keys() <= written or not modules.parameters(function):
        return found
    return [_with_written(part, options) for part in _with_parameters(case, function, own, written)]


def _renamed(module: Any, reference: Any) -> dict[str, str]:
    """Tensors are matched by name if all the names agree, and otherwise by their values, or by order and shape."""
    renamed: dict[str, str] = {}
    for tensors in (modules.parameters, modules.buffers):
        if (mine := tensors(module)).keys() != (theirs := tensors(reference)).keys() and theirs:
            one, other = ({name: backends.given(x).array for name, x in each.items()} for each in (mine, theirs))
            renamed |= {name: found.name for name, found in matching.match(one, other, reshapes=False).items()}
    return renamed


def _is_fresh(*buffers: Any) -> bool:
    arrays = [tried(lambda x=buffer: None if x is None else backends.given(x).array) for buffer in buffers]  # type: ignore[misc]
    return all(array is not None and calls.is_fresh(array) for array in arrays)


def _with_parameters(case: Case, module: Any, own: Reference, updated: Collection[str]) -> list[Case]:
    assert case.reference is not None
    reference, parameters = case.reference.function, modules.parameters(module)
    theirs = modules.parameters(reference)
    if theirs and sorted(theirs) != sorted(case.renamed.get(name, name) for name in parameters):
        shapes = [{name: tuple(x.shape) for name, x in each.items()} for each in (theirs, parameters)]
        raise CaseError("the reference has the parameters {}, but the module has {}; they must pair up".format(*shapes))
    buffers = {name: x for name, x in modules.buffers(module).items() if name in updated or not parameters}
    given = {name: backends.given(tensor) for name, tensor in {**parameters, **buffers}.items()}
    if clash := given.keys() & case.signature.places.keys():
        raise CaseError(f"{min(clash)!r} is both an input and a parameter of the module; rename the input")
    fixed = {name for name, each in given.items() if not each.wants_gradient}
    # Paddle keeps running statistics among the parameters.
    state = fixed if modules.framework_of_module(module) == "paddle" else buffers.keys()

    def with_inputs(varied: bool, no_grad: set[str], **changes: Any) -> Case:
        inputs = {name: _source(x.array, varied and name not in state, case.examples) for name, x in given.items()}
        signature = case.signature.with_more(inputs)
        return replace(
            case,
            signature=signature,
            parameters=(*case.parameters, *given),
            no_grad=frozenset({*case.no_grad, *no_grad}),
            mutates=(*case.mutates, *sorted(map(signature.position, state))),
            **changes,
        )

    if theirs or (not parameters and modules.has_tensors(reference)):
        return [with_inputs(True, fixed)]
    found = [with_inputs(False, set(given))]
    if len(fixed) < len(given):
        found.append(with_inputs(True, fixed, reference=own, variant=PARAMETERS))
    return found


def _source(array: np.ndarray, varied: bool, keeps_dtype: bool) -> Any:
    if varied and dtypes.is_floating(array) and array.size and np.isfinite(array).all():
        return Example.of(array) if keeps_dtype else replace(Example.of(array), dtype=None)
    return Exact(array.shape, array) if keeps_dtype else array


def _with_written(case: Case, options: Options) -> Case:
    """An input that the reference writes to is compared afterwards. The contents of the others are free."""
    if not (case.mutates and case.compares_buffers):
        return case
    watching = replace(case, written=case.mutates)
    arrays = case.signature.draw(generator(case.name), case.dtypes[0], case.signature.shapes, declared=True)
    inputs = [dtypes.widen(array) for array in arrays]
    if (after := tried(lambda: Sources(watching, options).evaluate(inputs)[-len(case.mutates) :])) is None:
        # The declared inputs will show the same error, and name it.
        return case
    changed = (not np.array_equal(inputs[at], x, equal_nan=True) for at, x in zip(case.mutates, after, strict=True))
    return replace(case, written=tuple(at for at, differs in zip(case.mutates, changed, strict=True) if differs))
