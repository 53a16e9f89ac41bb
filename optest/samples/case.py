"""A case as the engine takes it, from whichever front end, and the checks that it calls for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Number
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from optest import dtypes
from optest.backends import modules
from optest.backends.autocast import Autocast
from optest.backends.base import Function, Program, Wrap
from optest.backends.contents import afresh
from optest.backends.rules import GradientRule
from optest.results.options import Options
from optest.results.records import Check, Record
from optest.results.tolerance import Tolerance
from optest.samples.budget import Budget
from optest.samples.errors import BadCall
from optest.samples.signature import Signature
from optest.samples.sizes import Pattern
from optest.samples.template import Template, mapped, places

# What `mutates` calls the cotangents.
COTANGENTS = "out_grad"
# The routes that a case may ask for, with the lowest and the highest order that each checks.
FURTHER_ROUTES = {"jvp": (1, 2), "vmap": (0, 1), "compiled": (0, 1)}


@dataclass(frozen=True, eq=False)
class Reference:
    """The function that gives the truth. It takes the same arguments as the op, as tensors of its backend."""

    function: Callable[..., Any]
    backend: str = "numpy"
    # It is the op under test itself, and so no evidence for its own float64 forward.
    own: bool = False
    # What records call it.
    label: str = "the reference"
    # Where it runs, if not on the device under test.
    device: str | None = None
    # The inputs that it takes only in a narrower dtype than float64.
    narrowed: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    """Where a case is written: the file, its globals, and the class if there is one."""

    file: Path | None = None
    namespace: Mapping[str, Any] = field(default_factory=dict)
    class_name: str = ""
    # For each name that is swept, the keys that lead to its value in the class's `sweep`.
    swept: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    # The test that runs it, where that is not one generated for each check.
    test: str = ""
    # What the code itself adds to the run's seed.
    own_seed: int = 0
    # Writes a function that the front end has made. Given the names that a script defines, it returns imports, and
    # definitions that end with `op`, which takes the inputs by position.
    source: Callable[[Collection[str]], tuple[list[str], list[str]]] | None = None


class Members(Protocol):
    """Stands for a case whose samples each have arguments of their own, and so are cases themselves."""

    def offers(self, check: Check) -> bool:
        """Whether the check is one to be run at all."""

    def cases(self, check: Check, options: Options) -> Sequence[Case]:
        """Each is told apart by its `variant`. Raises `Unsupported` with the reason if there is none."""

    def remarks(self, failure: Record) -> Sequence[str]:
        """What to note on a failure."""


@dataclass(frozen=True, eq=False)
class Case:
    """Everything is valid and in its canonical spelling."""

    name: str
    op: str
    signature: Signature
    template: Template
    # None leaves the truth to each function's own float64 forward.
    reference: Reference | None
    python_api: Mapping[str, Callable[..., Any]]
    composite_api: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    composite_grad_api: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    dtypes: tuple[str, ...] = ("float64", "float32")
    # For each output its dtype, or None for the usual one.
    out_dtypes: tuple[str | None, ...] = ()
    # It is given by example tensors. Parameters then keep their dtypes, and outputs may choose a sensible one.
    examples: bool = False
    # It is a call of another checker, which asks for the gradients of its arguments alone.
    is_adopted: bool = False
    budget: Budget = field(default_factory=Budget)
    grad_order: int = 1
    # The reference's autodiff defines the gradient, whatever the slopes of its forward are.
    trust_gradient: bool = False
    no_grad: frozenset[str] = frozenset()
    # The outputs that get a cotangent; None for all floating ones.
    grad_outputs: tuple[int, ...] | None = None
    check_prim: bool = False
    routes: tuple[str, ...] = ()
    errors: tuple[BadCall, ...] = ()
    # Those that are off by default.
    extra_probes: frozenset[str] = frozenset()
    blacklist: tuple[str, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    tolerances: tuple[Tolerance, ...] = ()
    skipped_probes: Mapping[str, str] = field(default_factory=dict)
    # The inputs that are a module's parameters, whose sizes never change, and those whose sizes probes leave alone.
    parameters: tuple[str, ...] = ()
    kept_sizes: frozenset[str] = frozenset()
    # Of the tensors that it reaches without getting them as inputs: those whose gradients are not judged, or None if
    # none that wants one was found; and those that a further part judges, on the kernel route alone.
    unjudged: tuple[str, ...] | None = None
    judged_apart: tuple[str, ...] = ()
    # For the records of the declared inputs.
    notes: tuple[str, ...] = ()
    # The caller's, and its dtype if it changes what the op computes.
    autocast: Autocast | None = None
    computes_in: str = ""
    # The positions of the inputs that the op may write to, and of those that then count as further outputs.
    mutates: tuple[int, ...] = ()
    written: tuple[int, ...] = ()
    # The backward may use its cotangents as scratch.
    mutates_cotangents: bool = False
    # Tells its records from those of the case that it is a part of.
    variant: str = ""
    # The cases that run in its place. For one of those: their source, and the only probes that it gets.
    members: Members | None = None
    member_of: Members | None = None
    only_probes: frozenset[str] | None = None
    # For a case written in another style: what the outputs are called, the cotangents of the declared inputs, and
    # which variants of a route to take, given (route, order, the backend's).
    output_names: tuple[str, ...] = ()
    cotangents: tuple[np.ndarray, ...] = ()
    choose_variants: Callable[[str, int, tuple[str, ...]], tuple[str, ...]] | None = None
    # Judges the results on the declared inputs in place of the truth, given (results, truth, standard).
    referee: Callable[..., Any] | None = None
    # Given the case and a `Transform`, makes the programs of a function that runs in another process.
    elsewhere: Callable[[Case, Any], Program] | None = None
    # The op is to replace its reference, so it may refuse nothing but a layout.
    must_accept: bool = False
    # It was written for the given sizes, and a failure at others is only listed.
    one_size: bool = False
    # The first failure is all that is wanted.
    ends_at_failure: bool = False
    # The buffers that a reference module updates are compared afterwards.
    compares_buffers: bool = True
    # What a reference module calls the parameters and buffers that have other names in the module under test.
    renamed: Mapping[str, str] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    # The keys and the Nones of the first result, which is the reference's.
    _first: dict[str, Any] = field(default_factory=dict, init=False)

    def checks(self) -> Iterator[Check]:
        """Unknown sizes are checked on the composite route if there is one, since that is where rules meet them."""
        routes = ("kernel", "composite") if self.check_prim else ("kernel",)
        ways = [(route, False) for route in routes] + [(routes[-1], True)] * bool(self.patterns)
        ways += [(route, False) for route in self.routes]
        ways += [("compiled", True)] * bool(self.patterns and "compiled" in self.routes)
        for backend in self.python_api:
            for dtype in self.dtypes:
                for order in range(self.grad_order + 1 if dtype in dtypes.FLOATING else 1):
                    for route, dynamic in ways:
                        lowest, highest = FURTHER_ROUTES.get(route, (0, order))
                        check = Check(self.name, self.op, backend, dtype, route, order, dynamic)
                        if lowest <= order <= highest and (not self.members or self.members.offers(check)):
                            yield check

    @cached_property
    def declared(self) -> frozenset[Check]:
        return frozenset(self.checks())

    def lowered(self, dtype: str) -> str:
        """What the op computes in when it is given this dtype. Autocast leaves float64 alone."""
        return self.computes_in if self.computes_in and dtypes.wide(dtype) != dtype else dtype

    def may_write(self, position: int) -> bool:
        """Whether the op may write to this argument, of any order."""
        return position in self.mutates or (self.mutates_cotangents and position >= len(self.signature.slots))

    def with_routes(self, routes: Collection[str]) -> Case:
        """As if it declared these too."""
        further = tuple(route for route in FURTHER_ROUTES if route in (*self.routes, *routes))
        check_prim = self.check_prim or "composite" in routes
        same = (further, check_prim) == (self.routes, self.check_prim)
        return self if same else replace(self, routes=further, check_prim=check_prim)

    def gradient_rule(self, backend: str) -> GradientRule:
        positions = {name: mapped(lambda hole, _: hole.position, at) for name, at in self.signature.places.items()}
        return GradientRule(self.composite_grad_api[backend], lambda *x: self.template.fill(x)[1], positions)

    def flat(self, function: Callable[..., Any], wrap: Wrap = lambda function: function) -> Function:
        """A function with the op's arguments, as one that takes the inputs by position and returns a tuple.

        `wrap` is applied to the user's own function or module, as they would apply a compiler.
        """
        renamed = self.renamed if self.reference and function is self.reference.function else {}
        function, template = self.template.bound(function)
        fill, mutates, written = template.fill, self.mutates, self.written
        positions = {renamed.get(name, name): self.signature.position(name) for name in self.parameters}
        module = modules.functional(function, wrap) if positions and modules.has_tensors(function) else None
        function = function if module else wrap(afresh(function))
        autocast = self.autocast.entered if self.autocast else nullcontext

        def call(*given: Any) -> Sequence[Any]:
            self.budget.require()
            inputs = [_writable(x) if at in mutates else x for at, x in enumerate(given)] if mutates else given
            args, kwargs = fill(inputs)
            with autocast():
                if module:
                    result = module({name: inputs[at] for name, at in positions.items()}, *args, **kwargs)
                else:
                    result = function(*args, **kwargs)
            self._require_first_form(result)
            found = {name: leaf for name, leaf in places(result, "out") if leaf is not None}
            outputs = {name: leaf for name, leaf in found.items() if is_numeric(leaf)} or found
            if "names" not in self._first:
                self._first["names"] = [*outputs] if any("'" in name or "." in name for name in outputs) else []
                self._first["left out"] = [name for name in found if name not in outputs]
            return (*([None] if result is None and not mutates else outputs.values()), *(inputs[at] for at in written))

        return call

    @property
    def keyed_outputs(self) -> list[str]:
        """Once a function has run: the names of its outputs, if some have keys."""
        return self._first.get("names", [])

    @property
    def left_out(self) -> list[str]:
        """Likewise, those of its outputs that are no numbers, such as a cache."""
        return self._first.get("left out", [])

    def _require_first_form(self, result: Any) -> None:
        """Results are compared as flat tuples, which show neither. A reference without any None need not place them."""
        if isinstance(result, Mapping) and (keys := self._first.setdefault("keys", {*result})) != {*result}:
            raise KeyError(f"the result has the keys {sorted(result, key=str)}, not {sorted(keys, key=str)}")
        form = ["None" if leaf is None else "tensor" for _, leaf in places(result)]
        first = self._first.setdefault("form", form)
        tensors = [[at for at, leaf in enumerate(each) if leaf != "None"] for each in (form, first)]
        if "None" in first and len(tensors[0]) == len(tensors[1]) and tensors[0] != tensors[1]:
            raise TypeError(f"the result is ({', '.join(form)}), but the reference's is ({', '.join(first)})")


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, Number) or (hasattr(leaf, "shape") and hasattr(leaf, "dtype"))


def _writable(tensor: Any) -> Any:
    """No framework lets an op write to a leaf that gets a gradient, nor to a tensor that a transform has captured."""
    if not hasattr(tensor, "new_empty_strided"):
        return tensor if getattr(tensor, "stop_gradient", True) else tensor.clone()
    if (copy := tensor.clone()).stride() == tensor.stride() and not tensor.storage_offset():
        return copy
    if not tensor.requires_grad:
        return tensor
    # A clone closes the gaps.
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor) if all(tensor.stride()) else copy
