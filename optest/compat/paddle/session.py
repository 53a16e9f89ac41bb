"""One call of `check_output` or `check_grad`, turned into cases and run by the ordinary checks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from optest import backends, dtypes, engine
from optest.api import runner
from optest.backends.paddle_backend import private
from optest.backends.paddle_backend.loading import paddle
from optest.compat.paddle import binding, forward, operands, reference, unknown_sizes
from optest.compat.paddle.flags import Flags
from optest.compat.paddle.forward import Forward
from optest.compat.paddle.relay import relayed
from optest.compat.paddle.script import Source
from optest.errors import CaseError, OptestError, Unsupported
from optest.results.records import Check, Record
from optest.results.tolerance import POLICIES, Tolerance
from optest.samples.case import Case, Origin
from optest.samples.signature import Signature
from optest.truth.limits import ROUGH

# Two roundings to float32.
_SINGLE = 2.4e-7


@dataclass(frozen=True)
class Prepared:
    """A case for one route, with what was learnt on the way to it."""

    case: Case
    forward: Forward
    route: str
    truth: reference.Substitute
    notes: Sequence[str]
    # A failure can be shown by one call, and on other inputs than the test's too.
    has_script: bool = True
    shrinks: bool = True


def case_name(test: Any) -> str:
    cls = type(test)
    return f"{(_file(cls) or Path(cls.__module__)).stem}.{test._testMethodName}.{cls.__name__}"


def is_selected(dtype: str) -> bool:
    options = runner.for_cases().options
    return "paddle" in (options.backends or ["paddle"]) and dtype in (options.dtypes or [dtype])


def _file(cls: type) -> Path | None:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return Path(file).resolve() if file else None


@dataclass
class Session:
    test: Any
    flags: Flags
    device: str
    order: int
    # `python_api` and `public_python_api`, as `setUp` left them.
    apis: Mapping[str, Any]
    no_check_set: Collection[str] = ()
    records: list[Record] = field(default_factory=list)
    _tried: dict[int, Forward] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(getattr(self.test, "op_type", None), str):
            raise CaseError('op_type is missing; set it in setUp, as in self.op_type = "relu"')
        self.dtype = operands.dtype_of(self.test)

    @contextmanager
    def _in_eager_mode(self) -> Iterator[None]:
        """Leaving static mode costs more than most ops do, so it is left once and not for each call."""
        backend = backends.load("paddle", self.device)
        eager = nullcontext() if paddle.in_dynamic_mode() else private.eager_mode(private.find_place(backend.device))
        with backend.scope(), eager:
            yield

    def each_route(self, check: Callable[[str], None]) -> list[Record]:
        """Run `check` on each route that the flags ask for, and record what could not be."""
        with self._in_eager_mode():
            for route in self.flags.routes:
                try:
                    check(route)
                except Unsupported as refusal:
                    self.refuse(route, str(refusal))
        for flag, reason in self.flags.not_honoured():
            self.refuse(self.flags.routes[-1 if flag == "check_prim" else 0], reason, probe=flag)
        return self.records

    def _check(self, route: str, order: int | None = None, dynamic: bool = False) -> Check:
        order = self.order if order is None else order
        return Check(case_name(self.test), self.test.op_type, "paddle", self.dtype, route, order, dynamic)

    def refuse(self, route: str, reason: str, *, probe: str = "base", **which: Any) -> None:
        self.records.append(Record(*self._check(route, **which), probe, "unsupported", reason, device=self.device))
        runner.for_cases().options.observer.record(self.records[-1])

    def try_out(self, route: str) -> Forward:
        """Call the route's API once. Where that raises, the check will too, and so reports it."""
        test = self.test
        names = ("python_api", "public_python_api")[:: 1 if route == "kernel" else -1]
        api = next((found for name in names if callable(found := getattr(test, name, None))), None)
        if api is None:
            raise Unsupported("the test sets no python_api, so it can only run as an operator of the old IR")
        if id(api) in self._tried:
            return self._tried[id(api)]
        inputs = operands.read(getattr(test, "inputs", {}), "inputs")
        bound = binding.bind(test, api, inputs, operands.read(test.outputs, "outputs"))
        bound = replace(bound, differentiated=bool(self.order))
        try:
            tried = forward.try_out(bound, self.device)
        except (Unsupported, OptestError):
            raise
        except Exception as error:
            tried = Forward(bound, bound.outputs.arrays, error=error)
        if not self.flags.vouches_for_api and (reason := tried.departure(self.no_check_set)):
            raise Unsupported(f"the test turns python_api off with check_dygraph=False, and it {reason}")
        if tried.binding.reads_inputs_back and (reason := tried.departure(self.no_check_set)):
            raise Unsupported(f"python_api returns none of the outputs, and what it leaves in its inputs {reason}")
        self._tried[id(api)] = tried
        return tried

    def error(self) -> Exception | None:
        """What the API raises on the test's inputs, unless that is a refusal."""
        try:
            with self._in_eager_mode():
                return self.try_out(self.flags.routes[0]).error
        except Unsupported:
            return None

    def prepare(
        self, route: str, tried: Forward, names: Sequence[str], wrt: Collection[str] = (), as_stored: bool = False
    ) -> Prepared:
        """The case that is about these outputs, and their gradients by these inputs.

        With `as_stored`, the stored outputs stand in for the reference.
        """
        bound, cls = tried.binding, type(self.test)
        notes = ["the op is random, so every call started from one seed"] if tried.random else []
        if bound.trailing_axes:
            notes.append("python_api has no axis, so the smaller input was given trailing axes of size 1")
        attribute = next((name for name, api in self.apis.items() if api == bound.api), "")
        source = Source(self.test, tried, names, attribute, runner.for_cases().options.seed)
        signature = Signature({name: operands.spec(array) for name, array in bound.inputs.arrays.items()})
        case = Case(
            name=case_name(self.test),
            op=bound.op,
            signature=signature,
            template=signature.by_keyword({}),
            reference=None,
            no_grad=frozenset(bound.inputs.arrays.keys() - wrt),
            python_api={"paddle": tried.function(names)},
            dtypes=(self.dtype,),
            out_dtypes=tuple(tried.dtype_of(name, self.dtype) for name in names),
            check_prim=self.flags.composite,
            skipped_probes={"unchanged": "the op works in place"} if tried.in_place else {},
            output_names=tuple(names),
            choose_variants=self.flags.variants,
            origin=Origin(_file(cls), class_name=cls.__name__, test=self.test._testMethodName, source=source),
        )
        if as_stored:
            truth = reference.constant(bound.outputs.arrays, names, "the outputs have other shapes than are stored")
        elif not self.order and not runner.for_cases().options.paddle_extra and tried.is_large_and_exact(names):
            truth = reference.constant(tried.results, names, "the outputs are large, and exactly as stored")
        else:
            truth = reference.find(case, tried, names, wrt)
        case = replace(case, reference=truth.reference, tolerances=tuple(self._tolerances(bound, truth)))
        shrinks = not (truth.missing or tried.random or bound.inputs.lengths)
        return Prepared(case, tried, route, truth, notes, shrinks=shrinks)

    def _tolerances(self, bound: binding.Binding, truth: reference.Substitute) -> Iterator[Tolerance]:
        if self.dtype not in dtypes.FLOATING:
            return
        policy = POLICIES[dtypes.real_part(self.dtype)]
        if policy.rtol < _SINGLE and (rounded := bound.rounded_attributes):
            reason = f"Paddle holds most attributes in float32, which rounds {rounded[0]}"
            yield Tolerance(rtol=_SINGLE, scale=_SINGLE, reason=reason)
            policy = replace(policy, rtol=_SINGLE, scale=_SINGLE)
        if self.order and truth.coarse and policy.rtol < ROUGH:
            yield Tolerance(rtol=ROUGH, scale=ROUGH, reason=f"the oracle differentiates {truth.reference.label}")
            policy = replace(policy, rtol=ROUGH, scale=ROUGH)
        prefix = "rev_comp" if self.order else "fw_comp"
        rtol, atol = (float(getattr(self.test, f"{prefix}_{kind}", None) or 0) for kind in ("rtol", "atol"))
        if rtol > policy.rtol or atol > policy.scale:
            reason = f"the test sets {prefix}_rtol={rtol:g} and {prefix}_atol={atol:g}"
            yield Tolerance(
                rtol=max(rtol, policy.rtol), scale=max(atol, policy.scale), route="composite", reason=reason
            )

    def run(self, prepared: Prepared, order: int | None = None, dynamic: bool = False, **changes: Any) -> list[Record]:
        case = replace(prepared.case, **changes) if changes else prepared.case
        base_only = bool(not prepared.truth.exact or case.cotangents or prepared.forward.random)
        options = relayed(self.device, prepared.notes, base_only, prepared.shrinks, prepared.has_script)
        records = list(engine.run(case, options, [self._check(prepared.route, order, dynamic)]))
        self.records += records
        return records

    def run_with_unknown_sizes(self, prepared: Prepared, orders: Collection[int], **changes: Any) -> None:
        """On the composite route if there is one, as for any case."""
        if prepared.route != self.flags.routes[-1]:
            return
        pattern = None
        if not prepared.truth.missing and not prepared.forward.binding.inputs.lengths:
            pattern = unknown_sizes.find(prepared.case, prepared.forward.binding.operands, runner.for_cases().options)
        variants = partial(self.flags.variants, static=False)
        case = replace(prepared.case, patterns=(pattern or (),), choose_variants=variants, **changes)
        for order in orders:
            if pattern is None:
                reason = prepared.truth.missing or "with these attributes the op accepts no other size of its inputs"
                self.refuse(prepared.route, reason, order=order, dynamic=True)
            else:
                self.run(replace(prepared, case=case), order, dynamic=True)
