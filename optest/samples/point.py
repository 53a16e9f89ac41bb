"""A sample with its cotangents: the arguments of every order, and the form of what each order returns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from optest import dtypes
from optest.arrays import Array, Arrays, flat, is_finite, namespace, on_host, tiled, zeroed
from optest.backends.base import Function, Request, with_strides
from optest.backends.forward import JVP, JVP_OF_JVP
from optest.backends.guards import NAN, ZERO
from optest.backends.resident import Resident, forms, placed, placed_like, widened
from optest.backends.slices import Slices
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
    # How a reference may take its rows.
    slices: Slices | None = None
    # A second set of inputs follows the first, and the function is called on it between the forward and the backward.
    is_interrupted: bool = False

    def request(self, case: Case, function: Function, **fields: Any) -> Request:
        arity = len(case.signature.slots)
        fields |= {"path": self.path, "nesting": self.nesting}
        fields |= {"poison": ZERO if not case.reference or case.reference.own else NAN}
        function = self.arranged(function, arity)
        return Request(case.op, function, self.arity(arity), self.wrt, self.outputs, self.order, **fields)

    def arity(self, inputs: int) -> int:
        return inputs * (1 + self.is_interrupted)

    def arranged(self, function: Function, inputs: int) -> Function:
        def interrupted(*both: Any) -> Sequence[Any]:
            outputs = function(*both[:inputs])
            function(*both[inputs:])
            return outputs

        return interrupted if self.is_interrupted else self.sharing(function)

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
    arguments: Arrays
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
    def wide(self) -> Arrays:
        if isinstance(self.arguments, Resident):
            return widened(self.arguments)
        first = self.lower.wide if self.lower else []
        return [*first, *(_frozen(dtypes.widen(argument)) for argument in self.arguments[len(first) :])]

    @cached_property
    def forms(self) -> tuple[tuple[str, tuple[int, ...]], ...]:
        """The dtype and the shape of each argument."""
        return forms(self.arguments)

    @property
    def argument_dtypes(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.forms)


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
        self.outputs = placed_like(sample.outputs, [*map(dtypes.widen, placed(sample.outputs))])
        self._stages = [self._forward()]

    def _forward(self) -> Stage:
        case, sample, outputs = self.case, self.sample, placed(self.outputs)
        wanted = range(len(outputs)) if case.grad_outputs is None else case.grad_outputs
        returned = len(outputs) - len(case.written)
        names = ["out"] if returned == 1 else [f"out[{position}]" for position in range(returned)]
        names = case.keyed_outputs if len(case.keyed_outputs) == returned else names
        return Stage(
            0,
            sample.arrays if isinstance(sample.arrays, Resident) else [*map(_frozen, sample.arrays)],
            [slot.name for slot in case.signature.slots],
            tuple(at for at in self.sampler.differentiated if at not in sample.frozen),
            tuple(
                at
                for at in wanted
                if dtypes.is_floating(outputs[at]) and at not in self.form.constant and at not in sample.unused
            ),
            list(case.output_names) or [*names, *(case.signature.slots[at].name for at in case.written)],
            [tuple(output.shape) for output in outputs],
            [self._output_dtype(position) for position in range(len(outputs))],
        )

    def _output_dtype(self, position: int) -> str | None:
        declared, tested, found = self.form.dtypes, self.sampler.dtype, dtypes.name_of(placed(self.outputs)[position])
        written = dict(enumerate(self.case.written, len(self.outputs) - len(self.case.written)))
        if position in written and found in dtypes.FLOATING:
            return forms(self.sample.arrays)[written[position]][0]
        if declared and (given := declared[min(position, len(declared) - 1)]):
            return given
        if found not in dtypes.FLOATING or tested not in dtypes.FLOATING:
            return None
        return dtypes.complex_of(tested) if found in dtypes.COMPLEX else dtypes.real_part(tested)

    def stage(self, order: int) -> Stage:
        while len(self._stages) <= order:
            self._stages.append(self._above(self._stages[-1]))
        return self._stages[order]

    def _above(self, lower: Stage) -> Stage:
        cotangents, first = self._cotangents(lower), len(lower.arguments)
        suffix = f"_grad_grad{lower.order if lower.order > 1 else ''}" if lower.order else "_grad"
        return Stage(
            lower.order + 1,
            self._with(lower.arguments, cotangents),
            lower.argument_names + [lower.names[position] + suffix for position in lower.differentiable],
            (*lower.wrt, *range(first, first + len(cotangents))),
            tuple(range(len(lower.wrt))),
            [lower.argument_names[position] for position in lower.wrt],
            [lower.forms[position][1] for position in lower.wrt],
            [lower.forms[position][0] for position in lower.wrt],
            lower=lower,
        )

    def _with(self, arguments: Arrays, more: Sequence[Array]) -> Arrays:
        if isinstance(arguments, Resident):
            return Resident([*arguments.arrays, *map(self._put, more)], fetched=dict(arguments.fetched))
        return [*arguments, *map(_frozen, more)]

    def _put(self, array: Array) -> Array:
        """Beside the sample's inputs."""
        is_away = isinstance(self.sample.arrays, Resident) and isinstance(array, np.ndarray | np.generic)
        return self.sampler.put(np.asarray(array)) if is_away else array

    def transform(self, order: int, path: str = "") -> Transform:
        forward = self.stage(0)
        wanted = bool(order or path)
        return Transform(order, forward.wrt * wanted, forward.differentiable * wanted, self.sample.shared, path)

    def arguments(self, order: int, sample: Sample) -> Arrays | None:
        """The arguments in the layout of this sample or a twin, or None if it has nothing to show at this order."""
        if not sample.orders[0] <= order <= sample.orders[1]:
            return None
        arguments, inputs = self.stage(order).arguments, len(sample.arrays)
        if not sample.layout:
            given = self.case.signature.strides if self.sample.is_base else {}
            strides = {at: steps for at, steps in given.items() if all(steps) or at not in self.case.mutates}
            arranged = {at: self._put(with_strides(arguments[at], steps)) for at, steps in strides.items()}
            return placed_like(arguments, [arranged.get(at, x) for at, x in enumerate(placed(arguments))])
        positions = {"all": range(len(arguments)), "cotangents": range(inputs, len(arguments))}.get(
            str(sample.layout_of), [sample.layout_of] if len(arguments) > 1 or sample.is_beyond else []
        )
        chosen = [at for at in map(int, positions) if sample.layout not in _READ_ONLY or not self.case.may_write(at)]
        return layouts.arrange(arguments, sample.layout, chosen)

    def _cotangents(self, lower: Stage) -> Sequence[np.ndarray]:
        if lower.order < len(self.cotangents):
            return self.cotangents[lower.order]
        sample = self.sample
        kinds = [(lower.shapes[at], lower.dtypes[at] or "float64") for at in lower.differentiable]
        drawn = self._weights(lower.order, kinds)
        for number, position in enumerate(() if lower.order else lower.differentiable):
            output, xp = placed(self.outputs)[position], namespace(drawn[number])
            if position in sample.unweighted:
                drawn[number] = xp.zeros_like(drawn[number])
            elif not is_finite(output):
                weighed = ~xp.isnan(output) if sample.cotangents == "everywhere" else xp.isfinite(output)
                drawn[number] = dtypes.round_to(zeroed(dtypes.widen(drawn[number]), ~weighed), kinds[number][1])
        return drawn

    def _weights(self, order: int, kinds: Sequence[tuple[tuple[int, ...], str]]) -> list[np.ndarray]:
        """Random, of both signs and never near zero, so that no element of a result goes unweighted."""
        sample = self.sample
        salt = 0 if sample.is_declared else [on_host(flat(array)[:4]).tobytes() for array in placed(sample.arrays)]
        rng = self.sampler.rng("cotangents", order, salt)
        drawn = []
        for shape, dtype in kinds:
            if math.prod(shape) > _PERIOD and sample.cotangents in ("random", "ones"):
                some = each_part(partial(_signed, rng, (_PERIOD,), sample.is_declared), dtype)
                some = np.ones_like(some) if sample.cotangents == "ones" else some
                drawn.append(tiled(self._put(dtypes.round_to(some, dtype)), shape))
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
            drawn.append(self._put(dtypes.round_to(values, dtype)))
        return drawn

    def plain(self) -> Point:
        """The same point with the usual cotangents."""
        return Point(self.case, self.sampler, replace(self.sample, cotangents="random"), self.form)

    @cached_property
    def precision(self) -> str:
        """The coarsest floating dtype involved, which sets the tolerance."""
        forward = self.stage(0)
        given = [self.sampler.dtype, self.case.lowered(self.sampler.dtype), *forward.argument_dtypes]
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
        kinds = [(forward.forms[at][1], forward.forms[at][0]) for at in forward.wrt]
        given = self.cotangents[lower.order : order]
        return Stage(
            order,
            self._with(lower.arguments, given[0] if given else self._weights(lower.order, kinds)),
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
