"""An entry of PyTorch's op database as the cases that run in the place of one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from optest import backends, dtypes
from optest.api.arguments import Arguments
from optest.api.opinfo import database, depth, forms
from optest.api.opinfo.database import torch
from optest.backends.framework import first_line
from optest.errors import CaseError, Unsupported, tried
from optest.results.options import Options
from optest.results.records import Check, Record
from optest.samples import probes
from optest.samples.case import Case, Reference
from optest.samples.errors import BadCall
from optest.samples.signature import Signature, generator, repeat_to
from optest.samples.sizes import Pattern
from optest.samples.specs import Exact, Example
from optest.samples.template import leaves

# How far an entry's values stay from the ends of its domain.
_INSIDE = 1e-5
_OF_VALUES = frozenset({*probes.GROUPS["values"], *probes.GROUPS["extremes"], "broadcast", "same_tensor", "repeatable"})


@dataclass
class _Samples:
    """In one dtype. Each is made a case when a check first takes it."""

    key: tuple[str, int, str]
    given: list[Any]
    # By number: the case, or why the sample is left out.
    members: dict[int, Case | str] = field(default_factory=dict)
    probed: dict[frozenset[str], Case] = field(default_factory=dict)
    forms: list[Case] | None = None


class Entry:
    """`whole` checks PyTorch's own op in all its forms. Otherwise the case's function is held to that op."""

    def __init__(self, entry: Any, case: Case, whole: bool) -> None:
        self._entry, self._case, self._whole = entry, case, whole
        self._latest: _Samples | None = None

    def _depth(self, check: Check) -> depth.Depth | None:
        return depth.of_database(check, self._case.dtypes[0]) if self._whole else depth.of_own_function(check)

    def offers(self, check: Check) -> bool:
        if self._depth(check) is None or (check.dynamic and check.dtype != self._case.dtypes[0]):
            return False
        return not check.order or database.differentiates(self._entry, check.dtype)

    def remarks(self, failure: Record) -> list[str]:
        tests = database.expected_failures(self._entry, failure) if self._whole else []
        return [f"PyTorch's own tests expect a failure here: {', '.join(tests)}"] * bool(tests)

    def cases(self, check: Check, options: Options) -> Sequence[Case]:
        entry = self._entry
        if "empty" in entry.name:
            raise Unsupported("its output is not determined")
        if (
            entry.name == "normal"
            and (check.order or check.dtype != "float64")
            and entry.variant_test_name != "in_place"
        ):
            raise Unsupported("its draws depend on the dtype, and PyTorch defines its gradient as zero")
        claims = (True, entry.supports_forward_ad, entry.supports_fwgrad_bwgrad)
        if self._whole and check.route == "jvp" and not claims[check.order]:
            raise Unsupported(f"the entry claims no forward mode at order {check.order}")
        samples = self._samples(check.dtype, options)
        count, wanted = self._depth(check) or depth.Depth(1)
        sizes = [[x.numel() for x in forms.tensors_of(sample)] for sample in samples.given]
        ranked = sorted(range(len(sizes)), key=lambda at: _worth_probing(sizes[at]), reverse=True)
        main, case = next(self._members(samples, ranked, options), (0, None))
        if case is None:
            reasons = dict.fromkeys(map(str, samples.members.values()))
            raise Unsupported("; ".join(reasons) or f"the entry has no sample in {check.dtype}")
        if check.dynamic:
            return [self._with_unknown_sizes(case)]
        most = depth.most_elements(check, self._case.dtypes[0]) if self._whole else math.inf
        others = _spread([at for at, each in enumerate(sizes) if at != main and sum(each) <= most], count - 1)
        chosen = [each for _, each in self._members(samples, others, options)]
        if check.route == "kernel" and check.order <= 1:
            with self._seeded(options):
                if samples.forms is None:
                    further = self._forms(case, samples.given[main], options)
                    samples.forms = [*further, *self._with_errors(case, check.dtype)]
            chosen += [form for form in samples.forms if check.order <= form.grad_order]
        if wanted := self._fitting(depth.PROBES if options.all_probes else wanted, check.order):
            case = samples.probed.setdefault(wanted, replace(case, only_probes=wanted))
        return [case, *chosen]

    def _seeded(self, options: Options) -> AbstractContextManager[None]:
        return database.seeded(int(generator(options.seed, self._case.op).integers(2**31)))

    def _samples(self, dtype: str, options: Options) -> _Samples:
        """The checks of one dtype follow each other, so only the latest are kept."""
        entry, key = self._entry, (dtype, options.seed, options.device)
        if not self._latest or self._latest.key != key:
            with self._seeded(options):
                wants_gradient = database.differentiates(entry, dtype)
                given = list(entry.sample_inputs_func(entry, "cpu", getattr(torch, dtype), wants_gradient))
            self._latest = _Samples(key, given)
        return self._latest

    def _members(self, samples: _Samples, numbers: list[int], options: Options) -> Iterator[tuple[int, Case]]:
        for number in numbers:
            if number not in samples.members:
                try:
                    made = self._member(samples.given[number], samples.key[0], options, f"sample {number}")
                    samples.members[number] = made
                except CaseError as error:
                    samples.members[number] = str(error)
            if isinstance(member := samples.members[number], Case):
                yield number, member

    def _fitting(self, wanted: frozenset[str], order: int) -> frozenset[str]:
        name = self._entry.name
        keeps_values = name.startswith(database.STRUCTURED) or (order and name in database.COUNTING)
        left = wanted - _OF_VALUES if keeps_values else wanted
        return left - {*probes.GROUPS["layouts"]} if name.startswith(database.BY_STRIDES) else left

    def _member(self, sample: Any, dtype: str, options: Options, variant: str) -> Case:
        entry, parent, on_cpu = self._entry, self._case, options.device == "cpu"
        arguments = _read((sample.input, *sample.args), sample.kwargs)
        op = forms.as_tested(entry, sample, entry.op)
        errors: list[Exception] = []
        if (outputs := tried(lambda: list(leaves(forms.on_copies(op, sample))), errors.append)) is None:
            raise CaseError(f"PyTorch's op raises on its own sample: {first_line(errors[0])}")
        if any(getattr(output, "dtype", None) == torch.complex32 for output in outputs):
            raise CaseError("its output has dtype complex32, which cannot be checked")
        reference = Reference(op, "torch", label="PyTorch's op in float64", device=None if on_cpu else "cpu")
        if self._whole:
            reference = forms.numpy_reference(entry, sample, outputs) or replace(reference, own=on_cpu)

        def tested(functions: Mapping[str, forms.Function]) -> dict[str, forms.Function]:
            return {name: _placed(forms.as_tested(entry, sample, x), options) for name, x in functions.items()}

        signature = self._within_domain(arguments.signature)
        return replace(
            parent,
            signature=signature,
            template=arguments.template,
            reference=reference,
            python_api=tested(parent.python_api),
            composite_api=tested(parent.composite_api),
            dtypes=(dtype,),
            out_dtypes=tuple(map(_floating_dtype, outputs)),
            examples=True,
            no_grad=arguments.no_grad(0),
            patterns=(),
            kept_sizes=arguments.tensors,
            mutates=forms.written(op, sample) if entry.name in database.WRITING else (),
            variant=variant,
            members=None,
            member_of=self,
            only_probes=frozenset(),
        )

    def _within_domain(self, signature: Signature) -> Signature:
        """The entries of elementwise ops say what they accept. For others a tensor stands for its kind."""
        entry, changed = self._entry, {}
        domains = [getattr(entry, f"{side}_make_tensor_kwargs", None) for side in ("lhs", "rhs")]
        if hasattr(entry, "domain"):
            low, high = entry.domain
            domains = [{"low": low if low is None else low + _INSIDE, "high": high if high is None else high - _INSIDE}]
        for at, slot in enumerate(signature.slots):
            source, domain = slot.source, domains[at] if at < len(domains) else None
            if isinstance(source, Example | Exact) and entry.name.startswith(database.BY_STRIDES):
                source = replace(source, values=np.array(source.values, order="C"))
            if isinstance(source, Example) and domain is not None:
                low, high = domain.get("low"), domain.get("high")
                wider = replace(source, low=low, high=high, nonzero=bool(domain.get("exclude_zero")))
                values, dtype = dtypes.widen(source.values), dtypes.name_of(source.values)
                inside = np.clip(values.real, *wider.bounds)
                if np.array_equal(inside, values.real):
                    source = wider
                elif np.allclose(inside, values.real, dtypes.limits(dtype).eps, 2 * _INSIDE):
                    # Rounding has put a value on the edge, which may be a pole.
                    source = replace(wider, values=wider.fit(values, dtype))
            changed[slot.name] = source
        return Signature(changed)

    def _forms(self, case: Case, sample: Any, options: Options) -> Iterator[Case]:
        """In place and with `out=`, against the plain form."""
        assert case.reference is not None
        reference = replace(case.reference, own=False)
        for name, function, order in forms.others(self._entry, sample) if self._whole and not case.mutates else ():
            python_api = {"torch": _placed(function, options)}
            yield replace(
                case, reference=reference, variant=name, python_api=python_api, grad_order=order, check_prim=False
            )

    def _with_errors(self, case: Case, dtype: str) -> Iterator[Case]:
        """A function of the user's need not word its errors as PyTorch does, nor take `out`."""
        assert case.reference is not None
        entry, calls, tested = self._entry, [], case.python_api["torch"] if self._whole else case.reference.function
        has_errors = entry.error_inputs_func is not None and dtype == self._case.dtypes[0]
        for number, error in enumerate(entry.error_inputs_func(entry, "cpu") if has_errors else ()):
            sample = error.sample_input
            # Some have more axes than numpy can hold.
            with suppress(CaseError, ValueError):
                # Reading pins a tensor's memory, as it is in a check. An op that tries to resize it leaves it unsafe.
                arguments = _read(*(copy := forms.plain_copy(sample)))
                names = tuple(arguments.signature.places)
                match = error.error_regex if self._whole else ""
                label = (f"error input {number}",)
                call = BadCall((error.error_type,), match, arguments.signature, arguments.template, names, label)
                if (self._whole or "out" not in sample.kwargs) and forms.survives_copying(
                    tested, copy, entry.op, sample
                ):
                    calls.append(call)
        if calls:
            yield replace(
                case, errors=tuple(calls), grad_order=0, variant="error inputs", only_probes=frozenset({"errors"})
            )

    def _with_unknown_sizes(self, case: Case) -> Case:
        """Each size is unknown that PyTorch's op accepts twice as large, with the same plain arguments."""
        assert case.reference is not None
        shapes, backend = case.signature.shapes, backends.load(case.reference.backend)
        function = case.flat(case.reference.function)
        arrays = [dtypes.widen(slot.source.values) for slot in case.signature.slots]  # type: ignore[union-attr]

        def accepts(sizes: set[int]) -> bool:
            grown = [repeat_to(x, tuple(n * (1 + (n in sizes)) for n in x.shape)) for x in arrays]
            request = backends.Request(case.op, function, len(grown), (), ())
            return tried(lambda: backend.build(request, grown).run(grown)) is not None

        if backend.reference(backends.Request(case.op, function, len(arrays), (), ()), arrays, False).draws:
            raise Unsupported("it draws random numbers, and a trace with unknown sizes may draw them in another way")
        unknown: set[int] = set()
        for size in sorted({size for shape in shapes for size in shape if size > 1}):
            unknown |= {size} if accepts({*unknown, size}) else set()
        if not unknown or self._entry.name.startswith((*database.STRUCTURED, *database.BY_STRIDES)):
            raise Unsupported("with its other arguments, the sample has no size that may change")
        pattern: Pattern = tuple(tuple(f"n{n}" if n in unknown else n for n in shape) for shape in shapes)
        return replace(case, patterns=(pattern,), kept_sizes=frozenset(), only_probes=frozenset())


def _placed(function: forms.Function, options: Options) -> forms.Function:
    return function if options.device == "cpu" else forms.on_device(function, options.device.replace("gpu", "cuda"))


def _read(args: Any, kwargs: Any) -> Arguments:
    def call(input: Any, *args: Any, **kwargs: Any) -> None: ...

    return Arguments(call, args, kwargs, "torch", None, needs_tensor=False)


def _spread(items: list[Any], count: int) -> list[Any]:
    return items if len(items) <= count else [items[at] for at in np.linspace(0, len(items) - 1, count).astype(int)]


def _worth_probing(sizes: list[int]) -> tuple[bool, bool, int]:
    """The largest of the small samples, or else the smallest."""
    small = sum(sizes) <= depth.SMALL
    return 0 not in sizes, small, sum(sizes) if small else -sum(sizes)


def _floating_dtype(output: Any) -> str | None:
    name = str(getattr(output, "dtype", "float64" if isinstance(output, float) else "")).removeprefix("torch.")
    return name if name in dtypes.FLOATING else "complex128" if isinstance(output, complex) else None
