"""Read a case's attributes into a Case, naming any mistake and its fix."""

from __future__ import annotations

import difflib
import dis
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from optest import backends, dtypes
from optest.api import runner, sweep
from optest.backends import autocast, modules, rules
from optest.errors import CaseError, OptestError, suggest
from optest.prim.rules import Rule
from optest.results.tolerance import Tolerance
from optest.samples import captured, probes
from optest.samples.case import COTANGENTS, FURTHER_ROUTES, Case, Origin, Reference
from optest.samples.errors import BadCall, Raises
from optest.samples.signature import Signature
from optest.samples.sizes import Pattern
from optest.samples.specs import Built, Float

REQUIRED = {
    "op_type": 'op_type = "my_op"',
    "inputs": 'inputs = {"x": Float((3, 4))}',
    "reference": "def reference(self, x): ...",
    "python_api": 'python_api = {"torch": my_op}',
}
OPTIONAL = (
    "attrs",
    "dtypes",
    "out_dtypes",
    "grad_order",
    "trust_gradient",
    "no_grad_set",
    "check_prim",
    "composite_api",
    "composite_grad_api",
    "prim_blacklist",
    "dynamic_shapes",
    "tolerance",
    "skip_probes",
    "reference_backend",
    "mutates",
    "sweep",
    "routes",
    "errors",
    "extra_probes",
    "opinfo",
)
ATTRIBUTES = (*REQUIRED, *OPTIONAL)
APIS = ("python_api", "composite_api")
# A short word is like too many that a case may have for its own use.
_SPELT = tuple(name for name in ATTRIBUTES if name not in ("mutates", "sweep", "routes", "errors", "opinfo"))
# Words from other tools, or short for ours, that are too far from the right spelling to be found by likeness.
_MISTAKEN = {
    "no_grad": "no_grad_set",
    "blacklist": "prim_blacklist",
    "attributes": "attrs",
    "check_composite": "check_prim",
    "rtol": "tolerance",
    "atol": "tolerance",
}
_PADDLES = (
    "it sets outputs, as a test for Paddle's own OpTest does. To run such a test as it is, take OpTest from op_test "
    "and pass --paddle-compat. A class of optest's declares op_type, inputs and python_api, and a reference for outputs"
)


class Incomplete(CaseError):
    """A required attribute is missing, as it may be in a base class for other cases."""


def check_spelling(namespace: Mapping[str, Any]) -> None:
    for name in namespace:
        if name.startswith(("_", "test")) or name in ATTRIBUTES or name in ("check_grad", "check_output"):
            continue
        close = difflib.get_close_matches(name.lower(), _SPELT, n=1, cutoff=0.8)
        meant = _MISTAKEN.get(name) or (close[0] if close else _meant_by_value(name, namespace[name]))
        if meant and meant not in namespace:
            raise CaseError(f"unknown attribute {name!r}; did you mean {meant!r}? If it is your own, name it '_{name}'")


def _meant_by_value(name: str, value: Any) -> str | None:
    """For names that are close to a short one, which a case may also have for its own use."""
    items = several(value) if type(value) in (list, tuple, str, Raises) else ()
    if name in ("error", "raises") and items and all(type(item) is Raises for item in items):
        return "errors"
    if name == "route" and items and all(type(item) is str and item in FURTHER_ROUTES for item in items):
        return "routes"
    return "sweep" if name == "sweeps" and type(value) is dict else None


def read(case: Any, name: str) -> list[Case]:
    """A Case for each variant of a class or an instance. A class gives ones whose reference is not yet bound."""
    for attribute, example in REQUIRED.items():
        if not hasattr(case, attribute) or (getattr(case, attribute) is None and attribute != "reference"):
            raise Incomplete(_PADDLES if _sets_outputs(case) else f"{attribute} is missing; add for example: {example}")
    try:
        given = _mapping(case.inputs, "inputs"), _mapping(case.attrs, "attrs")
        return [read_variant(case, name, each) for each in sweep.variants(case.sweep or {}, *given)]
    except OptestError as error:
        raise CaseError(str(error)) from None


def _sets_outputs(case: Any) -> bool:
    """As a class in Paddle's style does, mostly in setUp or in a method that setUp calls."""
    members = [x for base in (case if isinstance(case, type) else type(case)).__mro__ for x in vars(base).values()]
    steps = (step for member in members if inspect.isfunction(member) for step in dis.get_instructions(member))
    return hasattr(case, "outputs") or any((x.opname, x.argval) == ("STORE_ATTR", "outputs") for x in steps)


def read_variant(case: Any, name: str, variant: sweep.Variant) -> Case:
    try:
        return _read(case, name + variant.label, variant)
    except OptestError as error:
        raise CaseError(f"{error}{variant.label and f' (in the variant {variant.label} of sweep)'}") from None


def _read(case: Any, name: str, variant: sweep.Variant) -> Case:
    if not isinstance(case.op_type, str) or not case.op_type.strip():
        raise CaseError(f"op_type must be the op's name as text, not {case.op_type!r}")
    signature, attrs = Signature(variant.inputs), variant.attrs
    if both := set(attrs) & set(signature.places):
        raise CaseError(f"{min(both)!r} is in both inputs and attrs; keep one")
    keywords = [*signature.places, *attrs]
    cls: Any = case if isinstance(case, type) else type(case)
    unbound = case is cls and inspect.isfunction(inspect.getattr_static(cls, "reference"))
    reference = None
    require_backend(case.reference_backend, "reference_backend")
    if case.reference is not None:
        _check_parameters(case.reference, keywords, "reference", takes_self=unbound)
        reference = Reference(case.reference, modules.framework_of_module(case.reference) or case.reference_backend)
    python_api, composite_api = (_apis(case, attribute, keywords) for attribute in APIS)
    if not python_api:
        raise CaseError(
            f"python_api names no backend, so nothing would be tested; add for example: {REQUIRED['python_api']}"
        )
    gradient_rules = _gradient_rules(case, keywords, python_api)
    for attribute, apis in (("composite_api", composite_api), (rules.TITLE, gradient_rules)):
        if alone := apis.keys() - python_api.keys():
            raise CaseError(f"{attribute} has {min(alone)!r}, but python_api does not; add its kernel there")
    tested = tuple(dict.fromkeys(map(dtypes.canonical, several(case.dtypes))))
    if not tested:
        raise CaseError('dtypes is empty, so nothing would be tested; add for example: dtypes = ("float64",)')
    if type(case.grad_order) is not int or case.grad_order < 0:
        raise CaseError(f"grad_order must be 0 (forward only), 1, 2 or more, not {case.grad_order!r}")
    blacklist = several(case.prim_blacklist)
    if not all(isinstance(op, str) for op in blacklist):
        raise CaseError(f'prim_blacklist must hold op names, such as ("pow_grad",), not {case.prim_blacklist!r}')
    scratch = COTANGENTS in several(case.mutates) and COTANGENTS not in signature.places
    written = _input_names([x for x in several(case.mutates) if x != COTANGENTS or not scratch], signature, "mutates")
    template = signature.by_keyword(attrs)
    trained = any(captured.weights(function, template, backend) for backend, function in python_api.items())
    source = cls._namespace.get("__file__")
    return Case(
        name=name,
        op=case.op_type,
        signature=signature,
        template=template,
        reference=reference,
        python_api=python_api,
        composite_api=composite_api,
        composite_grad_api=gradient_rules,
        dtypes=tested,
        out_dtypes=tuple(None if each is None else dtypes.canonical(each) for each in several(case.out_dtypes)),
        grad_order=case.grad_order,
        no_grad=_no_grad(
            case.no_grad_set,
            signature,
            case.grad_order > 0 and not trained and any(each in dtypes.FLOATING for each in tested),
        ),
        trust_gradient=switch(case.trust_gradient, "trust_gradient"),
        check_prim=bool(gradient_rules) if case.check_prim is None else switch(case.check_prim, "check_prim"),
        blacklist=blacklist,
        patterns=tuple(_pattern(each, signature) for each in several(case.dynamic_shapes)),
        tolerances=tolerances(case.tolerance),
        skipped_probes=skipped_probes(case.skip_probes),
        mutates=tuple(at for at, slot in enumerate(signature.slots) if {slot.name, slot.input} & written),
        mutates_cotangents=scratch,
        autocast=autocast.current(python_api, runner.for_cases().options.device),
        routes=routes(case.routes),
        errors=tuple(_bad_call(each, signature, attrs) for each in several(case.errors)),
        extra_probes=frozenset(probes.named(several(case.extra_probes), "extra_probes")),
        origin=Origin(Path(source).resolve() if source else None, cls._namespace, cls.__qualname__, variant.sources),
    )


def narrow(case: Case, inputs: Any, outputs: Any, no_grad_set: Any, order: Any) -> Case:
    """Apply the arguments of a `check_grad` call."""
    signature = case.signature
    excluded = set(case.no_grad if no_grad_set is None else several(no_grad_set))
    if inputs is not None:
        wanted = _input_names(inputs, signature, "inputs_to_check")
        excluded = set(several(no_grad_set))
        excluded |= {slot.name for slot in signature.slots if not {slot.name, slot.input} & wanted}
    positions = []
    for name in several(outputs):
        if not (match := re.fullmatch(r"out(?:\[(\d+)\])?", str(name).lower())):
            raise CaseError(f"output_names has {name!r}; write 'out' for every output, or 'out[0]' for the first")
        positions.append(None if match[1] is None else int(match[1]))
    order = max(case.grad_order, 1) if order is None else order
    if type(order) is not int or order < 1:
        raise CaseError(f"order must be 1 or more, not {order!r}")
    return replace(
        case,
        no_grad=_no_grad(excluded, signature, needs_gradient=True),
        grad_outputs=None if None in positions else tuple(sorted({at for at in positions if at is not None})) or None,
        grad_order=order,
    )


def _mapping(value: Any, attribute: str) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise CaseError(f"{attribute} must be a dict with names as keys, not {value!r:.80}")
    return dict(value)


def several(value: Any) -> tuple[Any, ...]:
    """One value, or a collection of them: `("float32")` without its comma is an easy slip."""
    if isinstance(value, set | frozenset):
        return tuple(sorted(value, key=str))
    return () if value is None else tuple(value) if isinstance(value, list | tuple) else (value,)


def require_backend(name: Any, where: str) -> None:
    if name not in backends.names():
        raise CaseError(f"unknown backend {name!r} in {where}; {suggest(str(name).lower(), backends.names())}")


def _by_backend(case: Any, attribute: str) -> dict[str, Callable[..., Any]]:
    given = getattr(case, attribute)
    if callable(given):
        raise CaseError(f'{attribute} must say which backend it is for, as in {attribute} = {{"torch": my_op}}')
    apis = _mapping(given, attribute)
    for backend in apis:
        require_backend(backend, attribute)
    return apis


def _apis(case: Any, attribute: str, keywords: list[str]) -> dict[str, Callable[..., Any]]:
    for backend, function in (apis := _by_backend(case, attribute)).items():
        _check_parameters(function, keywords, f"{attribute}[{backend!r}]", plain_only=True)
    return apis


def _gradient_rules(case: Any, keywords: list[str], kernels: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
    for backend, function in (given := _by_backend(case, rules.TITLE)).items():
        what = f"{rules.TITLE}[{backend!r}]"
        if backend not in ("paddle", "torch", "jax"):
            raise CaseError(f"{what}: only paddle, torch and jax take one; a prim.Op has @op.grad.composite")
        if modules.has_tensors(kernels.get(backend)):
            raise CaseError(f"{what} cannot reach a module's parameters; make them inputs of a function")
        if taken := set(keywords) & set(rules.OFFERED):
            raise CaseError(f"{what} gets {min(taken)!r} from optest, so rename the input or attr of that name")
        if case.grad_order == 0:
            raise CaseError(f"{what} would never run, since grad_order is 0")
        Rule.of(function, what).select(dict.fromkeys([*keywords, *rules.OFFERED]))
    return given


def _check_parameters(
    function: Any, keywords: list[str], what: str, takes_self: bool = False, plain_only: bool = False
) -> None:
    if not callable(function):
        raise CaseError(f"{what} must be callable, not {function!r:.80}")
    if isinstance(function, np.ufunc):
        names = ", ".join(keywords)
        raise CaseError(
            f"{what} is the ufunc {function.__name__}, which takes no inputs by keyword; "
            f"write lambda {'' if plain_only else 'self, '}{names}: np.{function.__name__}({names})"
        )
    # The signatures of frameworks' own functions hide aliases, and are left for the call to settle.
    if plain_only and not (inspect.isfunction(function) and not hasattr(function, "__wrapped__")):
        return
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*[None] * takes_self, **dict.fromkeys(keywords))
    except TypeError as error:
        wanted = ", ".join(["self"] * takes_self + keywords)
        raise CaseError(
            f"{what} takes ({', '.join(signature.parameters)}), but the inputs and attrs reach it by keyword "
            f"({error}); make it take ({wanted})"
        ) from None


def _input_names(given: Any, signature: Signature, attribute: str) -> frozenset[str]:
    known = {name for slot in signature.slots for name in (slot.name, slot.input)}
    for name in several(given):
        if not isinstance(name, str) or name not in known:
            raise CaseError(f"{attribute} names {name!r}, which is not an input; {suggest(name, known)}")
    return frozenset(several(given))


def _no_grad(names: Any, signature: Signature, needs_gradient: bool) -> frozenset[str]:
    excluded = _input_names(names, signature, "no_grad_set")
    sources = (slot.source for slot in signature.slots if not {slot.name, slot.input} & excluded)
    if needs_gradient and not any(
        isinstance(source, Float | Built) or (isinstance(source, np.ndarray) and dtypes.is_floating(source))
        for source in sources
    ):
        raise CaseError("no floating input is left to get a gradient; set grad_order = 0 for a forward-only case")
    return excluded


def _pattern(variant: Any, signature: Signature) -> Pattern:
    given: dict[str, tuple[Any, ...]] = {}
    for name, shape in _mapping(variant, "each variant of dynamic_shapes").items():
        members = [slot.name for slot in signature.slots if name in (slot.input, slot.name)]
        if not members:
            raise CaseError(f"dynamic_shapes names {name!r}, which is not an input; {suggest(name, signature.places)}")
        if not isinstance(shape, list | tuple):
            raise CaseError(f"dynamic_shapes gives {name!r} {shape!r}; write a tuple of sizes, such as (None, 4)")
        one_each = bool(shape) and all(isinstance(each, list | tuple) for each in shape)
        if one_each and len(shape) != len(members):
            raise CaseError(f"dynamic_shapes gives {name!r} {len(shape)} shapes, but it has {len(members)} arrays")
        given |= {member: tuple(shape[at] if one_each else shape) for at, member in enumerate(members)}

    named: dict[str, int] = {}
    pattern = []
    for slot, declared in zip(signature.slots, signature.shapes, strict=True):
        shape = tuple(None if size == -1 else size for size in given.get(slot.name, declared))
        problem = f"dynamic_shapes gives {slot.name!r} the shape {shape}, but it is declared as {declared}"
        if len(shape) != len(declared):
            raise CaseError(f"{problem}, of rank {len(declared)}; give one entry for each axis")
        for size, actual in zip(shape, slot.source.shape, strict=True):
            if getattr(actual, "fixed", False) and (size is None or isinstance(size, str)):
                raise CaseError(f"{problem}; {actual!r} cannot be unknown, so write {actual} in its place")
            if isinstance(size, str) and named.setdefault(size, actual) != actual:
                raise CaseError(f"{problem}; the name {size!r} ties sizes {named[size]} and {actual}, which differ")
            if size is not None and not isinstance(size, str) and size != actual:
                raise CaseError(f"{problem}; write {actual}, None or a name in place of {size!r}")
        pattern.append(tuple(size if size is None or isinstance(size, str) else int(size) for size in shape))
    if all(isinstance(size, int) for shape in pattern for size in shape):
        raise CaseError(f"the variant {variant!r} of dynamic_shapes has no unknown size; write None for one")
    return tuple(pattern)


def routes(given: Any) -> tuple[str, ...]:
    for route in several(given):
        if route == "composite":
            raise CaseError("routes has 'composite', which is asked for with check_prim = True in a class")
        if route != "kernel" and route not in FURTHER_ROUTES:
            raise CaseError(f"routes has the unknown route {route!r}; {suggest(route, FURTHER_ROUTES)}")
    return tuple(route for route in FURTHER_ROUTES if route in several(given))


def _bad_call(given: Any, signature: Signature, attrs: Mapping[str, Any]) -> BadCall:
    if not isinstance(given, Raises):
        raise CaseError(f'errors must be a list such as [Raises(ValueError, attrs={{"axis": 9}})], not {given!r:.80}')
    return given.call(signature, attrs)


def tolerances(given: Any) -> tuple[Tolerance, ...]:
    overrides = several(given)
    for override in overrides:
        if not isinstance(override, Tolerance):
            raise CaseError(f'tolerance must be Tolerance(rtol=..., reason="...") or a list of them, not {override!r}')
        override.validate()
        probes.named(override.selection("probe"), "tolerance")
        for backend in override.selection("backend"):
            require_backend(backend, "tolerance")
    return overrides


def switch(given: Any, name: str) -> bool:
    if not isinstance(given, bool):
        raise CaseError(f"{name} must be True or False, not {given!r}")
    return given


def skipped_probes(given: Any) -> dict[str, str]:
    skipped: dict[str, str] = {}
    if not isinstance(given, Mapping):
        raise CaseError('skip_probes must give a reason for each probe, as in {"size_0": "the op needs a row"}')
    for name, reason in given.items():
        if name not in probes.GROUPS:
            raise CaseError(f"skip_probes names the unknown probe {name!r}; {suggest(name, probes.GROUPS)}")
        if not isinstance(reason, str) or not reason.strip():
            raise CaseError(f"skip_probes needs a reason for {name!r}, which the report shows")
        skipped |= dict.fromkeys(probes.GROUPS[name], reason)
    return skipped
