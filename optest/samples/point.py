"""A sample with its cotangents: the arguments of every order, and the form of what each order returns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from optest import dtypes
from optest.backends.base import Function, Request, with_strides
from optest.backends.forward import JVP, JVP_OF_JVP
from optest.backends.guards import NAN, ZERO
from optest.results.records import TANGENT_OF
from optest.samples import layouts
from optest.samples.case import Case
from optest.samples.sampler import Sample, Sampler
from optest.samples.specs import each_part

LEAST_COTANGENT = 0.25
# Longer cotangents repeat. A prime, so that this forms no pattern along an axis.
_PERIOD = 2**16 + 1
# What is left of a cotangent outside its few rows. Zero would turn an infinite slope into NaN.
_FAINT = 2.0**-14
_UNBOUNDED = (-math.inf, math.inf)
# What is written to must not overlap itself, and is copied with its strides.
_READ_ONLY = ("broadcast", "far_apart")


class Transform(NamedTuple):
    """What is made of a function: `order` vector-Jacobian products, by some inputs and of some outputs."""

    order: int
    wrt: tuple[int, ...]
    outputs: tuple[int, ...]
    # The second of these inputs is the very tensor of the first.
    shared: tuple[int, int] | None = None
    path: str = ""
    # Empty, or the forward-mode derivative that is taken instead.
    nesting: str = ""

    def request(self, case: Case, function: Function, **fields: Any) -> Request:
        arity = len(case.signature.slots)
        fields |= {"path": self.path, "nesting": self.nesting}
        fields |= {"poison": ZERO if not case.reference or case.reference.own else NAN}
        return Request(case.op, self.sharing(function), arity, self.wrt, self.outputs, self.order, **fields)

    def sharing(self, function: Function) -> Function:
        if self.shared is None:
            return function
        first, second = self.shared
        return lambda *inputs: function(*inputs[:second], inputs[first], *inputs[second + 1 :])


@dataclass(frozen=True)
class Outputs:
    """What is known of an op's outputs beside their values."""

    # Empty, or for each its dtype, or None for the one under test.
    dtypes: tuple[str | None, ...] = ()
    # Those that are declared to have no gradient.
    constant: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Stage:
    """The function of one order, as backends/base.py lays it out."""

    order: int
    arguments: list[np.ndarray]
    argument_names: list[str]
    # The arguments that the next order differentiates, and the results that get cotangents there.
    wrt: tuple[int, ...]
    differentiable: tuple[int, ...]
    names: list[str]
    shapes: list[tuple[int, ...]]
    # None where any dtype of the right kind will do.
    dtypes: list[str | None]
    # Its results are tangents of the outputs, and not gradients of the arguments.
    tangents: bool = False
    # Its arguments are the first of these.
    lower: Stage | None = None

    @cached_property
    def wide(self) -> list[np.ndarray]:
        first = self.lower.wide if self.lower else []
        return [*first, *(_frozen(dtypes.widen(argument)) for argument in self.arguments[len(first) :])]


class Point:
    """`cotangents` gives those of the first orders; the others are drawn."""

    def __init__(
        self,
        case: Case,
        sampler: Sampler,
        sample: Sample,
        form: Outputs,
        cotangents: Sequence[Sequence[np.ndarray]] = (),
    ) -> None:
        self.case, self.sampler, self.sample, self.form, self.cotangents = case, sampler, sample, form, cotangents
        self.outputs = [dtypes.widen(output) for output in sample.outputs]
        self._stages = [self._forward()]

    def _forward(self) -> Stage:
        case, sample, outputs = self.case, self.sample, self.outputs
        wanted = range(len(outputs)) if case.grad_outputs is None else case.grad_outputs
        returned = len(outputs) - len(case.written)
        names = ["out"] if returned == 1 else [f"out[{position}]" for position in range(returned)]
        return Stage(
            0,
            [_frozen(array) for array in sample.arrays],
            [slot.name for slot in case.signature.slots],
            tuple(at for at in self.sampler.differentiated if at not in sample.frozen),
            tuple(
                at
                for at in wanted
                if dtypes.is_floating(outputs[at]) and at not in self.form.constant and at not in sample.unused
            ),
            list(case.output_names) or [*names, *(case.signature.slots[at].name for at in case.written)],
            [output.shape for output in outputs],
            [self._output_dtype(position) for position in range(len(outputs))],
        )

    def _output_dtype(self, position: int) -> str | None:
        declared, tested, kind = self.form.dtypes, self.sampler.dtype, self.outputs[position].dtype.kind
        written = dict(enumerate(self.case.written, len(self.outputs) - len(self.case.written)))
        if position in written and kind in "fc":
            return dtypes.name_of(self.sample.arrays[written[position]])
        if declared and (given := declared[min(position, len(declared) - 1)]):
            return given
        if kind not in "fc" or tested not in dtypes.FLOATING:
            return None
        return dtypes.complex_of(tested) if kind == "c" else dtypes.real_part(tested)

    def stage(self, order: int) -> Stage:
        while len(self._stages) <= order:
            self._stages.append(self._above(self._stages[-1]))
        return self._stages[order]

    def _above(self, lower: Stage) -> Stage:
        cotangents, first = self._cotangents(lower), len(lower.arguments)
        suffix = f"_grad_grad{lower.order if lower.order > 1 else ''}" if lower.order else "_grad"
        return Stage(
            lower.order + 1,
            [*lower.arguments, *map(_frozen, cotangents)],
            lower.argument_names + [lower.names[position] + suffix for position in lower.differentiable],
            (*lower.wrt, *range(first, first + len(cotangents))),
            tuple(range(len(lower.wrt))),
            [lower.argument_names[position] for position in lower.wrt],
            [lower.arguments[position].shape for position in lower.wrt],
            [dtypes.name_of(lower.arguments[position]) for position in lower.wrt],
            lower=lower,
        )

    def transform(self, order: int, path: str = "") -> Transform:
        forward = self.stage(0)
        wanted = bool(order or path)
        return Transform(order, forward.wrt * wanted, forward.differentiable * wanted, self.sample.shared, path)

    def arguments(self, order: int, sample: Sample) -> list[np.ndarray] | None:
        """The arguments in the layout of this sample or a twin, or None if it has nothing to show at this order."""
        if not sample.orders[0] <= order <= sample.orders[1]:
            return None
        arguments, inputs = self.stage(order).arguments, len(sample.arrays)
        if not sample.layout:
            given = self.case.signature.strides if self.sample.is_base else {}
            strides = {at: steps for at, steps in given.items() if all(steps) or at not in self.case.mutates}
            return [with_strides(x, strides[at]) if at in strides else x for at, x in enumerate(arguments)]
        positions = {"all": range(len(arguments)), "cotangents": range(inputs, len(arguments))}.get(
            str(sample.layout_of), [sample.layout_of] if len(arguments) > 1 or sample.is_beyond else []
        )
        chosen = [at for at in map(int, positions) if sample.layout not in _READ_ONLY or not self.case.may_write(at)]
        return layouts.arrange(arguments, sample.layout, chosen)

    def _cotangents(self, lower: Stage) -> Sequence[np.ndarray]:
        if lower.order < len(self.cotangents):
            return self.cotangents[lower.order]
        sample = self.sample
        forms = [(lower.shapes[at], lower.dtypes[at] or "float64") for at in lower.differentiable]
        drawn = self._weights(lower.order, forms)
        for number, position in enumerate(() if lower.order else lower.differentiable):
            output = self.outputs[position]
            weighed = ~np.isnan(output) if sample.cotangents == "everywhere" else np.isfinite(output)
            if position in sample.unweighted or not weighed.all():
                zero = np.zeros((), drawn[number].dtype)
                drawn[number] = np.where(weighed & (position not in sample.unweighted), drawn[number], zero)
        return drawn

    def _weights(self, order: int, forms: Sequence[tuple[tuple[int, ...], str]]) -> list[np.ndarray]:
        """Random, of both signs and never near zero, so that no element of a result goes unweighted."""
        sample = self.sample
        salt = 0 if sample.is_declared else [array.flat[:4].tobytes() for array in sample.arrays]
        rng = self.sampler.rng("cotangents", order, salt)
        drawn = []
        for shape, dtype in forms:
            if math.prod(shape) > _PERIOD and sample.cotangents in ("random", "ones"):
                some = each_part(partial(_signed, rng, (_PERIOD,), sample.is_declared), dtype)
                some = np.ones_like(some) if sample.cotangents == "ones" else some
                drawn.append(np.resize(dtypes.round_to(some, dtype), shape))
                continue
            values = each_part(partial(_signed, rng, shape, sample.is_declared), dtype)
            if sample.cotangents == "zeros":
                values = np.where(rng.permutation(values.size).reshape(shape) % 2, values, 0)
            elif sample.cotangents == "broadcast":
                values = layouts.repeat_first(values)
            elif sample.cotangents == "ones":
                values = np.ones_like(values)
            elif sample.cotangents == "few" and values.size > 1:
                rows = values.reshape(-1, shape[-1] if len(shape) > 1 else 1)
                rows[np.setdiff1d(np.arange(len(rows) - 2), [0, *rng.integers(len(rows), size=2)])] *= _FAINT
            elif sample.cotangents == "negative":
                values = -np.abs(values)
            drawn.append(dtypes.round_to(values, dtype))
        return drawn

    def plain(self) -> Point:
        """The same point with the usual cotangents."""
        return Point(self.case, self.sampler, replace(self.sample, cotangents="random"), self.form)

    @cached_property
    def precision(self) -> str:
        """The coarsest floating dtype involved, which sets the tolerance."""
        forward = self.stage(0)
        given = [self.sampler.dtype, self.case.lowered(self.sampler.dtype), *map(dtypes.name_of, forward.arguments)]
        # An input in float8 is exact, and says nothing of what the op computes in.
        return dtypes.coarsest(
            [*("float32" if name in dtypes.FLOAT8 else name for name in given), *filter(None, forward.dtypes)]
        )

    def bounds(self, order: int) -> list[tuple[float, float]]:
        declared = [self.sample.specs.get(at, slot).bounds for at, slot in enumerate(self.case.signature.slots)]
        return declared + [_UNBOUNDED] * (len(self.stage(order).arguments) - len(declared))


class TangentPoint(Point):
    """A sample with tangents, for forward mode once and twice. `cotangents` gives those."""

    def _above(self, lower: Stage) -> Stage:
        forward, order = self.stage(0), lower.order + 1
        forms = [(forward.arguments[at].shape, dtypes.name_of(forward.arguments[at])) for at in forward.wrt]
        given = self.cotangents[lower.order : order]
        return Stage(
            order,
            [*lower.arguments, *map(_frozen, given[0] if given else self._weights(lower.order, forms))],
            lower.argument_names + [f"{forward.argument_names[at]}_tangent{'2' * (order > 1)}" for at in forward.wrt],
            forward.wrt,
            tuple(range(len(forward.differentiable))),
            [TANGENT_OF + forward.names[at] for at in forward.differentiable],
            [forward.shapes[at] for at in forward.differentiable],
            [forward.dtypes[at] or "float64" for at in forward.differentiable],
            tangents=True,
            lower=lower,
        )

    def transform(self, order: int, path: str = "") -> Transform:
        return super().transform(order, path)._replace(nesting=("", JVP, JVP_OF_JVP)[order])


def _signed(rng: np.random.Generator, shape: tuple[int, ...], first_negative: bool) -> np.ndarray:
    values = rng.uniform(-1.0, 1.0, math.prod(shape))
    values += np.copysign(LEAST_COTANGENT, values)
    # A few random signs could all be positive, and pass a backward that takes the cotangent's magnitude.
    if values.size and (first_negative or values.size > 1):
        values[-1], values[0] = abs(values[-1]), -abs(values[0])
    return values.reshape(shape)


def _frozen(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array, order="C")
    array.flags.writeable = False
    return array
