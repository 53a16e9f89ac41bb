"""An entry of PyTorch's op database as the cases that run in the place of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from optest import backends, dtypes
from optest.api.arguments import Arguments
from optest.api.opinfo import database, forms
from optest.api.opinfo.database import torch
from optest.backends.framework import first_line
from optest.errors import CaseError, Unsupported
from optest.results.options import Options
from optest.results.records import Check
from optest.samples import probes
from optest.samples.case import Case, Reference
from optest.samples.errors import BadCall
from optest.samples.signature import Signature, element_count, generator, repeat_to
from optest.samples.sizes import Pattern
from optest.samples.specs import Exact, Example
from optest.samples.template import leaves

# How many samples a check takes at most: the kernel up to order 1 in the first dtype, and any other.
_MOST_SAMPLES, _FEW_SAMPLES = 64, 6
# The probes run on the largest sample of at most so many elements.
_PROBED_SIZE = 512
_PROBES = frozenset(probes.NAMES) - {*probes.GROUPS["shapes"], "errors"}
_OF_VALUES = frozenset({*probes.GROUPS["values"], *probes.GROUPS["extremes"], "broadcast", "same_tensor", "repeatable"})
# In a whole run of the database, order 2 and the routes beyond the kernel are checked in these alone.
_THOROUGH = ("float64", "float32", "complex128")


@dataclass
class _Samples:
    """In one dtype."""

    key: tuple[str, int, str]
    plain: list[Case] = field(default_factory=list)
    probed: Case | None = None
    forms: list[Case] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


class Entry:
    """`whole` checks PyTorch's own op in all its forms. Otherwise the case's function is held to that op."""

    def __init__(self, entry: Any, case: Case, whole: bool) -> None:
        self._entry, self._case, self._whole = entry, case, whole
        self._latest: _Samples | None = None

    def offers(self, check: Check) -> bool:
        if self._whole and (check.dtype not in _THOROUGH and (check.order > 1 or check.route != "kernel")):
            return False
        return (not check.dynamic or check.dtype == self._case.dtypes[0]) and (
            not check.order or database.differentiates(self._entry, check.dtype)
        )

    def remarks(self, check: Check) -> list[str]:
        tests = database.expected_failures(self._entry, check) if self._whole else []
        return [f"PyTorch's own tests expect a failure here: {', '.join(tests)}"] * bool(tests)

    def cases(self, check: Check, options: Options) -> Sequence[Case]:
        entry = self._entry
        if entry.has_nondeterministic_output and "empty" in entry.name:
            raise Unsupported("the entry says that its output is not determined")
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
        if not samples.probed:
            raise Unsupported("; ".join(dict.fromkeys(samples.left_out)) or f"the entry has no sample in {check.dtype}")
        if check.dynamic:
            return [self._with_unknown_sizes(samples.probed)]
        plain = check.route == "kernel" and check.order <= 1
        most = _MOST_SAMPLES if plain and (check.dtype == self._case.dtypes[0] or not self._whole) else _FEW_SAMPLES
        chosen = [samples.probed, *_spread(samples.plain, 1 if check.route == "compiled" else most - 1)]
        chosen += samples.forms * plain
        return [case for case in chosen if check.order <= case.grad_order] or [samples.probed]

    def _samples(self, dtype: str, options: Options) -> _Samples:
        """The checks of one dtype follow each other, so only the latest are kept."""
        key = dtype, options.seed, options.device
        if self._latest and self._latest.key == key:
            return self._latest
        entry, found = self._entry, _Samples(key)
        with database.seeded(int(generator(options.seed, self._case.op).integers(2**31))):
            given = list(
                entry.sample_inputs_func(entry, "cpu", getattr(torch, dtype), database.differentiates(entry, dtype))
            )
            pairs = []
            for number, sample in _spread(list(enumerate(given)), _MOST_SAMPLES):
                try:
                    pairs.append((self._member(sample, dtype, options, f"sample {number}"), sample))
                except CaseError as error:
                    found.left_out.append(str(error))
            if pairs:
                probed, sample = max(pairs, key=lambda pair: _worth_probing(pair[0]))
                found.plain = [case for case, _ in pairs if case is not probed]
                found.probed = replace(probed, only_probes=self._probes())
                found.forms = [*self._forms(probed, sample), *self._with_errors(probed, dtype)]
        self._latest = found
        return found

    def _probes(self) -> frozenset[str]:
        name = self._entry.name
        left = _PROBES - _OF_VALUES if name.startswith(database.STRUCTURED) else _PROBES
        return left - {*probes.GROUPS["layouts"]} if name.startswith(database.BY_STRIDES) else left

    def _member(self, sample: Any, dtype: str, options: Options, variant: str) -> Case:
        entry, parent, on_cpu = self._entry, self._case, options.device == "cpu"
        arguments = _read(sample)
        op = forms.as_tested(entry, sample, entry.op)
        try:
            outputs = list(leaves(forms.on_copies(op, sample)))
        except Exception as error:
            raise CaseError(f"PyTorch's op raises on its own sample: {first_line(error)}") from None
        reference = Reference(op, "torch", label="PyTorch's op in float64", device=None if on_cpu else "cpu")
        if self._whole:
            reference = forms.numpy_reference(entry, sample, outputs) or replace(reference, own=on_cpu)
        wrap = {name: forms.as_tested(entry, sample, function) for name, function in parent.python_api.items()}
        signature = self._within_domain(arguments.signature)
        return replace(
            parent,
            signature=signature,
            template=arguments.template,
            reference=reference,
            python_api=wrap,
            composite_api={name: forms.as_tested(entry, sample, x) for name, x in parent.composite_api.items()},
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
            domains = [{"low": low if low is None else low + 1e-5, "high": high if high is None else high - 1e-5}]
        for at, slot in enumerate(signature.slots):
            source, domain = slot.source, domains[at] if at < len(domains) else None
            if isinstance(source, Example | Exact) and entry.name.startswith(database.BY_STRIDES):
                source = replace(source, values=np.array(source.values, order="C"))
            if isinstance(source, Example) and domain is not None:
                low, high = domain.get("low"), domain.get("high")
                wider = replace(source, low=low, high=high, nonzero=bool(domain.get("exclude_zero")))
                values = dtypes.widen(source.values).real
                source = wider if wider.bounds[0] <= values.min() and values.max() <= wider.bounds[1] else source
            changed[slot.name] = source
        return Signature(changed)

    def _forms(self, case: Case, sample: Any) -> Iterator[Case]:
        """In place and with `out=`, against the plain form."""
        assert case.reference is not None
        reference = replace(case.reference, own=False)
        # Only the plain form of a random op starts from the entry's own seed.
        has_forms = self._whole and self._entry.name not in database.DISTRIBUTIONS
        for name, function, order in forms.others(self._entry, sample) if has_forms else ():
            python_api = {"torch": function}
            yield replace(
                case, reference=reference, variant=name, python_api=python_api, grad_order=order, check_prim=False
            )

    def _with_errors(self, case: Case, dtype: str) -> Iterator[Case]:
        """A function of the user's need not word its errors as PyTorch does, nor take `out`."""
        assert case.reference is not None
        entry, calls, tested = self._entry, [], case.python_api["torch"] if self._whole else case.reference.function
        has_errors = entry.error_inputs_func is not None and dtype == self._case.dtypes[0]
        for error in entry.error_inputs_func(entry, "cpu") if has_errors else ():
            sample = error.sample_input
            with suppress(CaseError):
                arguments = _read(sample)
                names = tuple(arguments.signature.places)
                match = error.error_regex if self._whole else ""
                call = BadCall((error.error_type,), match, arguments.signature, arguments.template, names)
                if (self._whole or "out" not in sample.kwargs) and forms.survives_copying(tested, entry.op, sample):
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
            try:
                backend.build(backends.Request(case.op, function, len(grown), (), ()), grown).run(grown)
            except Exception:
                return False
            return True

        unknown: set[int] = set()
        for size in sorted({size for shape in shapes for size in shape if size > 1}):
            unknown |= {size} if accepts({*unknown, size}) else set()
        if not unknown or self._entry.name.startswith((*database.STRUCTURED, *database.BY_STRIDES)):
            raise Unsupported("with its other arguments, the sample has no size that may change")
        pattern: Pattern = tuple(tuple(f"n{n}" if n in unknown else n for n in shape) for shape in shapes)
        return replace(case, patterns=(pattern,), kept_sizes=frozenset(), only_probes=frozenset())


def _read(sample: Any) -> Arguments:
    def call(input: Any, *args: Any, **kwargs: Any) -> None: ...

    return Arguments(call, (sample.input, *sample.args), sample.kwargs, "torch", None, needs_tensor=False)


def _spread(items: list[Any], count: int) -> list[Any]:
    return items if len(items) <= count else [items[at] for at in np.linspace(0, len(items) - 1, count).astype(int)]


def _worth_probing(case: Case) -> tuple[bool, bool, int]:
    count = element_count(case.signature.shapes)
    return 0 not in (size for shape in case.signature.shapes for size in shape), count <= _PROBED_SIZE, count


def _floating_dtype(output: Any) -> str | None:
    name = str(getattr(output, "dtype", "float64" if isinstance(output, float) else "")).removeprefix("torch.")
    return name if name in dtypes.FLOATING else "complex128" if isinstance(output, complex) else None
