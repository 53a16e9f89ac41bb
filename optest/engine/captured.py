"""Protect, judge or name the tensors that a call reaches without getting them as inputs.

The user's function runs as it is, and such tensors are put back afterwards. Their gradients are judged in a further
part of the case, where they are inputs of a copy of the function. What cannot be judged so is named in the records.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from optest import backends, dtypes
from optest.backends import modules, subclasses
from optest.backends.contents import Contents, Found, afresh
from optest.backends.holders import Kind
from optest.backends.protection import protected
from optest.errors import tolerating
from optest.results.options import Options
from optest.results.records import NOT_JUDGED, Check, Record
from optest.samples.captured import is_floating, is_tensor, reached, wants_gradient
from optest.samples.case import Case, Reference
from optest.samples.point import Transform
from optest.samples.signature import generator
from optest.samples.specs import Exact, Example
from optest.samples.template import Hole, Template
from optest.truth.sources import Sources

# The variant of the further part.
CAPTURED = "captured tensors"
_UNSEEN = "a tensor that the function reaches by itself"
# Their tensors say whether they require a gradient, and their outputs whether they have one.
_MARKING = ("torch", "paddle")
_MOST_NAMED = 8


def protection(case: Case) -> AbstractContextManager[object]:
    if case.members or case.member_of:
        return nullcontext()
    functions = [
        case.python_api,
        case.composite_api,
        case.composite_grad_api,
        case.reference and case.reference.function,
    ]
    template = case.template
    return protected(Contents([functions, template.args, template.kwargs, template.restorers], is_tensor))


def with_captured(parts: list[Case], backend: str, own: Reference, options: Options) -> list[Case]:
    """The parts of a case, and a further one if there are gradients of captured tensors that can be judged."""
    case, function = parts[0], own.function
    if case.member_of or case.is_adopted or not case.grad_order:
        return parts
    contents, inputs = reached(function, case.template), set(map(id, modules.parameters(function).values()))
    wanting = {key: x for key, x in contents.found.items() if wants_gradient(x.value, backend) and key not in inputs}
    if not wanting:
        return parts
    further, left = None, set(wanting)
    with options.observer.aid("a look at the captured tensors") as allowed, protection(case):
        # A module is copied whole for its parameters, and takes no other tensors.
        if allowed and not modules.has_tensors(function):
            # A function that cannot take other tensors in these places, or cannot run in float64, leaves them named.
            with tolerating():
                further, left = _further(case, backend, own, contents, wanting, options)
    unjudged = tuple(dict.fromkeys(wanting[key].name if key in wanting else _UNSEEN for key in left))
    apart = tuple(x.name for key, x in wanting.items() if key not in left) if further else ()
    parts = [replace(part, unjudged=tuple(sorted(unjudged)), judged_apart=apart) for part in parts]
    return [*parts, replace(further, unjudged=parts[0].unjudged, judged_apart=apart)] if further else parts


def takes_part(case: Case, check: Check) -> bool:
    """The further part is for gradients on the kernel route."""
    is_further = bool(check.order) and check.route == "kernel" and not check.dynamic
    if case.variant == CAPTURED:
        return is_further
    # paddle.grad raises if it is not asked for every gradient that a PyLayer gives. The further part asks for all.
    return not (is_further and case.judged_apart and check.backend == "paddle")


def _further(
    case: Case, backend: str, own: Reference, contents: Contents, wanting: Mapping[int, Found], options: Options
) -> tuple[Case | None, set[int]]:
    """The further part, and the tensors that it leaves unjudged. 0 stands for one that was not found."""
    assert case.reference is not None
    replaceable = contents.replaceable()
    # A module's buffers come along, since they must follow its parameters into float64.
    held = [
        each
        for key, each in contents.found.items()
        if key in replaceable and (key in wanting or (Kind.MODULE in each.within and is_floating(each.value, backend)))
    ]
    keys = [id(each.value) for each in held]
    if not wanting.keys() & keys:
        return None, set(wanting)
    first, further = len(case.signature.slots), _as_inputs(case, backend, held, wanting)
    function = _taking(own.function, keys)
    further = replace(further, python_api={backend: function}, reference=replace(own, function=function))
    positions = [at for at, key in enumerate(keys, first) if key in wanting]
    judged = _with_gradient(further, backend, function, positions, options)
    hidden = _reaches_others(further, backend, _declared(further), options)
    if not case.reference.own and case.reference.backend == backend and not hidden:
        theirs = _counterparts(held, reached(case.reference.function, case.template), backend)
        reference = replace(case.reference, function=_taking(case.reference.function, theirs))
        paired = [at for at in positions if theirs[at - first]]
        with tolerating():
            expected = _with_gradient(further, backend, reference.function, paired, options)
            if expected >= judged:
                further, judged = replace(further, reference=reference), expected
    # Autodiff has shown whether the tensors that could not be replaced matter.
    left = (wanting.keys() - replaceable or {0}) if hidden else set()
    left |= {key for key in wanting if key in replaceable or backend not in _MARKING}
    left -= {keys[at - first] for at in judged}
    if not judged:
        return None, left
    outputs = Sources(further, options).evaluate([dtypes.widen(array) for array in _declared(further)])
    if backend == "numpy" and any(dtypes.wide(name) != name for name in map(dtypes.name_of, outputs)):
        return None, set(wanting)
    frozen = (slot.name for at, slot in enumerate(further.signature.slots) if at >= first and at not in judged)
    return replace(further, no_grad=further.no_grad | set(frozen)), left


def _as_inputs(case: Case, backend: str, held: Sequence[Found], wanting: Collection[int]) -> Case:
    """With a list of these tensors as the first argument. Only a module's parameters get other values."""
    sources: dict[str, Any] = {}
    for each in held:
        array, name = backends.given(each.value).array, each.name
        while name in sources or name in case.signature.places:
            name += "'"
        is_parameter = id(each.value) in wanting and each.within & {Kind.MODULE, Kind.PYTREE}
        varies = is_parameter and array.size and np.isfinite(array).all()
        sources[name] = Example.of(array) if varies else Exact(array.shape, array)
    holes = {id(each.value): Hole(at) for at, each in enumerate(held, len(case.signature.slots))}
    restorers = {holes[id(x.value)].position: f for x in held if (f := subclasses.restorer(x.value, backend))}
    arguments = Contents((case.template.args, dict(case.template.kwargs)), is_tensor)
    args, kwargs = arguments.copier(holes)(lambda each: holes[id(each.value)])
    return replace(
        case,
        signature=case.signature.with_more(sources),
        template=Template((list(holes.values()), *args), kwargs, {**case.template.restorers, **restorers}),
        parameters=(*case.parameters, *sources),
        mutates=(*case.mutates, *(hole.position for key, hole in holes.items() if key not in wanting)),
        variant=CAPTURED,
        composite_api={},
        composite_grad_api={},
        check_prim=False,
        patterns=(),
        errors=(),
    )


def _taking(function: Callable[..., Any], keys: Sequence[int]) -> Callable[..., Any]:
    """The function with a further first argument: tensors for the places of those that have these identities."""
    copy = Contents(function, is_tensor).copier(keys)

    def call(tensors: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
        given, taken = dict(zip(keys, tensors, strict=True)), Template(args, kwargs).as_taken_by(function)
        return afresh(copy(lambda each: given[id(each.value)]))(*taken.args, **taken.kwargs)

    return call


def _counterparts(held: Sequence[Found], theirs: Contents, backend: str) -> list[int]:
    """For each tensor the same one in the reference, or else its one copy there, or 0."""
    replaceable, ours = theirs.replaceable(), {id(each.value) for each in held}
    others = [theirs.found[key] for key in replaceable - ours if is_floating(theirs.found[key].value, backend)]

    def values(each: Found) -> np.ndarray:
        return dtypes.widen(backends.given(each.value).array)

    def counterpart(one: Found) -> int:
        if id(one.value) in replaceable:
            return id(one.value)
        alike = [x for x in others if tuple(x.value.shape) == tuple(one.value.shape)]
        alike = [x for x in alike if np.array_equal(values(x), values(one))]
        if len(alike) > 1:
            alike = [x for x in alike if x.name.partition(".")[2] == one.name.partition(".")[2]]
        return id(alike[0].value) if len(alike) == 1 else 0

    found = list(map(counterpart, held))
    return [key if found.count(key) == 1 else 0 for key in found]


def _declared(case: Case) -> list[np.ndarray]:
    return case.signature.draw(generator(case.op), case.dtypes[0], case.signature.shapes, declared=True)


def _with_gradient(case: Case, backend: str, function: Any, positions: Sequence[int], options: Options) -> set[int]:
    """Those of the inputs that get any. The others may be unused, or stopped on purpose."""
    runner, flat, arrays = backends.for_run(backend, options.device), case.flat(function), _declared(case)
    outputs = runner.build(Transform(0, (), ()).request(case, flat), arrays).run(arrays).results
    floating = tuple(at for at, output in enumerate(outputs) if dtypes.is_floating(output))
    rng = generator("cotangents")
    arrays += [np.asarray(rng.uniform(0.5, 1.5, outputs[at].shape)).astype(outputs[at].dtype) for at in floating]
    request = Transform(1, tuple(positions), floating).request(case, flat)
    gradients = runner.build(request, arrays).run(arrays).results
    return {at for at, gradient in zip(positions, gradients, strict=True) if dtypes.widen(gradient).any()}


def _reaches_others(case: Case, backend: str, arrays: Sequence[np.ndarray], options: Options) -> bool:
    """Whether an output has a gradient though no input requires one."""
    if backend not in _MARKING:
        return False
    flat, outputs = case.flat(case.python_api[backend]), list[Any]()

    def counted(*inputs: Any) -> Sequence[Any]:
        outputs[:] = flat(*inputs)
        return outputs

    request = Transform(0, (), ()).request(case, counted)
    return len(backends.for_run(backend, options.device).without_gradient(request, arrays, False)) < len(outputs)


def notes(case: Case, record: Record, arrays: Sequence[np.ndarray], options: Options) -> list[str]:
    """For a record of the declared inputs: the gradients that its check does not judge."""
    if not record.order or case.member_of or case.is_adopted:
        return []
    names, fix = list(case.unjudged or ()), "pass it in args or inputs to have it checked"
    if case.variant == CAPTURED:
        names += case.judged_apart if record.status in ("inconclusive", "unsupported", "skipped") else ()
    elif record.route != "kernel" or record.dynamic:
        names += case.judged_apart
    elif case.unjudged is None and record.status == "passed":
        with options.observer.aid("a look for further tensors") as allowed, tolerating():
            names = [_UNSEEN] * (allowed and _reaches_others(case, record.backend, arrays, options))
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return [f"{NOT_JUDGED}the gradient of {', '.join(names[:_MOST_NAMED])}{more}; {fix}"] if names else []
