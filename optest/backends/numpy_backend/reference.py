"""A numpy reference as a program: its own forward, and derivatives of any order from a trace of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from optest import dtypes
from optest.arrays import Arrays
from optest.backends.base import SEED, Outcome, Program, Request
from optest.backends.choices import Choices, Reordering
from optest.backends.forward import by_reverse_mode
from optest.backends.guards import ZERO, Memory, Poison
from optest.backends.noise import Kind, Noise, Precision, Step, kinds
from optest.backends.numpy_backend.memory import placed, with_allocations_guarded
from optest.backends.numpy_backend.rebinding import Rebinder
from optest.backends.numpy_backend.traced import STEPWISE, Trace, Traced, tensors
from optest.errors import Unsupported, tried
from optest.prim import primitives
from optest.prim.autodiff import pull_back
from optest.prim.program import Code
from optest.prim.tensor import Node, Tensor, lift

_KINDS = kinds(
    exact="abs argsort broadcast cast concat conj equal floor floor_divide gather imag less less_equal max maximum min "
    f"minimum negative reshape round scatter_max sign slice transpose unslice where {' '.join(STEPWISE)}",
    arithmetic="multiply divide sqrt",
    addition="add subtract",
    elementary="acos atan atan2 cos erf erfc exp expm1 log log1p pow power sin tanh",
    sum="cumprod cumsum prod recurrence scatter_add sum sum_to",
    matrix_product="matmul",
)
_ORDERING = frozenset({"argmax", "argmin", "argpartition", "argsort", "max", "min"})
# How closely a trace must reproduce the function, as a share of its largest output, to be the same function.
_FAITHFUL = 1e-6


def reseed() -> None:
    np.random.seed(SEED)


def ones_like(value: Any) -> Tensor:
    return primitives.zeros_like(lift(value)) + 1


@dataclass(frozen=True)
class _Recording:
    # Gives the results, and then what the trace assumed.
    code: Code
    assumed: Arrays
    # The arguments that are not floating, whose values are part of the code.
    fixed: dict[int, np.ndarray]

    def results(self, arrays: Arrays, step: Callable[..., Any] | None = None) -> list[np.ndarray] | None:
        """None if the trace does not hold for these arguments."""
        if not all(arrays[at] is array or np.array_equal(arrays[at], array) for at, array in self.fixed.items()):
            return None
        results = self.code.run_through(arrays, step) if step else self.code.run(arrays)
        count = len(results) - len(self.assumed)
        return results[:count] if step or all(map(np.array_equal, results[count:], self.assumed)) else None


class ReferenceProgram(Program):
    def __init__(self, request: Request) -> None:
        self._request = request
        self._recording: _Recording | None = None
        self._refusal = ""

    def run(self, arrays: Arrays, audit: bool = False) -> Outcome:
        if not self._request.order:
            return Outcome(self._forward(arrays))
        recording, results = self._traced(arrays)
        if not all(math.isfinite(abs(result.sum())) for result in results):
            results = recording.results(arrays, _keeping_zero) or results
        return Outcome(results)

    def run_noisy(self, arrays: Arrays, noise: Noise) -> Arrays | None:
        recording = self._recording
        if recording is None or recording.assumed or recording.fixed:
            recording, _ = self._traced(arrays)
        if noise.may_branch and recording.assumed:
            # What the function was told of the values is part of the code, so it is traced anew.
            recording = self._record(arrays, _Noisy(noise, repeats=True))
            return recording.results(arrays, _Noisy(noise, recording.code, repeats=True))
        return recording.results(arrays, _Noisy(noise, recording.code))

    def run_choosing(self, arrays: Arrays, reordering: Reordering) -> Arrays | None:
        # It is traced anew, since the indices that a choice gives are part of the code.
        if not any(item.node.primitive.name in _ORDERING for item in self._traced(arrays)[0].code.instructions):  # type: ignore[union-attr]
            return None
        choices = Choices(reordering, lambda shape: reordering.errors(math.prod(shape)).reshape(shape), np)
        step = partial(_choosing, choices)
        results = self._record(arrays, step).results(arrays, step)
        return results if choices.met else None

    def _forward(self, arrays: Arrays) -> list[np.ndarray]:
        reseed()
        memory, is_the_op = Memory(Poison(self._request.poison)), self._request.poison == ZERO
        copies = [placed(np.asarray(x), at, memory) if is_the_op else np.array(x) for at, x in enumerate(arrays)]
        return list(map(np.asarray, with_allocations_guarded(memory, partial(self._request.function, *copies))))

    def _traced(self, arrays: Arrays) -> tuple[_Recording, list[np.ndarray]]:
        if self._refusal:
            raise Unsupported(self._refusal)
        try:
            if self._recording and (results := self._recording.results(arrays)) is not None:
                return self._recording, results
        except (ValueError, IndexError):
            pass  # A mask of another size: the trace does not hold here either.
        errors: list[Exception] = []
        if (recording := tried(partial(self._record, arrays), errors.append)) is None:
            reason = f"the reference cannot be traced: {errors[0]}"
            self._refusal = "" if self._recording else reason
            raise Unsupported(reason) from errors[0]
        self._recording = recording
        return recording, recording.results(arrays) or []

    def _record(self, arrays: Arrays, step: Callable[..., Any] | None = None) -> _Recording:
        request = self._request
        inputs = [Tensor(array.shape, array.dtype) for array in arrays]
        fixed = {at: array for at, array in enumerate(arrays) if not dtypes.is_floating(array)}
        trace = Trace(inputs, arrays, step)
        function = Rebinder(trace)(request.function)
        outputs: list[Tensor] = []

        def forward(*given: Tensor) -> list[Tensor]:
            arguments = (fixed[at].copy() if at in fixed else Traced(x, trace) for at, x in enumerate(given))
            outputs[:] = map(lift, tensors(function(*arguments)))
            return outputs

        reseed()
        results = by_reverse_mode(replace(request, function=forward), pull_back, ones_like, reseed)(*inputs)
        self.rounds_to = dtypes.coarsest(trace.casts) if trace.casts else ""
        if not step:
            self._require_faithful(Code(inputs, outputs).run(arrays), arrays[: request.arity])
        code = Code(inputs, [*results, *(tensor for tensor, _ in trace.assumed)])
        return _Recording(code, [value for _, value in trace.assumed], fixed)

    def _require_faithful(self, outputs: Arrays, inputs: Arrays) -> None:
        """A write through a view, for one, is lost in the trace."""
        share = max(_FAITHFUL, 64 * dtypes.limits(self.rounds_to or "float64").eps)
        for traced, real in zip(outputs, self._forward(inputs), strict=True):
            real = dtypes.widen(real) * 1.0
            room = share * np.abs(real[np.isfinite(real)]).clip(max=1).max(initial=0.0)
            if traced.shape != real.shape or not np.allclose(traced, real, share, room + 1e-12, equal_nan=True):
                raise NotImplementedError("its trace gives other values")


class _Noisy:
    """Runs the steps of a trace with noise. Dtypes are not seen, so a step gets those of the arguments that reach it.

    While a function is traced, a step runs several times. With `repeats`, it gets the same errors each time.
    """

    def __init__(self, noise: Noise, code: Code | None = None, repeats: bool = False) -> None:
        self._noise, self._repeats = noise, repeats
        arguments = [Precision.of(dtype) for dtype in noise.arguments]
        self._of_all = Precision.promoted(arguments)
        self._precisions: dict[int, Precision] = {}
        if code and not noise.uniform and not repeats:
            slots = dict(enumerate(arguments))
            for item in code.instructions:
                precision = Precision.promoted(slots.get(slot, Precision()) for slot in item.reads)
                slots[item.writes[0]] = self._precisions[item.node.number] = precision

    def __call__(self, node: Node, function: Callable[..., Any], operands: list[np.ndarray]) -> Any:
        assert node.primitive is not None
        name = node.primitive.name
        if (kind := _KINDS.get(name, Kind.COMPOUND)) is Kind.EXACT or node.results[0].dtype.kind not in "fc":
            result = function(*operands)
            if name == "max" and result.dtype.kind == "f":
                self._noise.softmax.meet_maximum(result)
                # Its derivative goes to the elements that equal it.
                return np.nextafter(result, np.inf) if self._noise.detaches else result
            return result
        if name == "exp":
            self._noise.softmax.meet_exponential()
        noise = replace(self._noise) if self._repeats else self._noise
        terms = _terms(name, kind, operands[0].shape if operands else (), node.results[0].shape)
        amplitudes = noise.amplitudes(Step(kind, self._precisions.get(node.number, self._of_all), terms))
        # An exponent that is off would make the power of a negative number NaN.
        for at, x in enumerate(node.operands[: 1 if name == "power" else None]):
            if x.dtype.kind in "fc" and (x.value is None or x.shape):
                operands[at] = noise.moved(operands[at], amplitudes.operands)
            if x.dtype.kind in "fc" and x.value is not None and amplitudes.rounding:
                # Unfused code rounds a constant to the dtype of the array that it meets.
                operands[at] = noise.stored(operands[at], amplitudes, np)
        return noise.stored(_keeping_zero(node, function, operands), amplitudes, np)


def _terms(name: str, kind: Kind, operand: tuple[int, ...], result: tuple[Any, ...]) -> int:
    if kind is Kind.MATRIX_PRODUCT:
        return operand[-1]
    if name in ("cumprod", "cumsum", "recurrence"):
        return max(operand, default=1)
    return math.prod(operand) // max(math.prod(result), 1) if kind is Kind.SUM else 1


def _choosing(choices: Choices, node: Node, function: Callable[..., Any], operands: list[np.ndarray]) -> Any:
    assert node.primitive is not None
    name = node.primitive.name
    if name in _ORDERING:
        (result,) = choices.step(lambda moved: [function(*moved)], operands)
    else:
        result = _keeping_zero(node, function, operands)
    choices.mark([result], _KINDS.get(name) is not Kind.EXACT, operands)
    return result


def _keeping_zero(node: Node, function: Callable[..., Any], operands: list[np.ndarray]) -> Any:
    """A cotangent of zero stays zero at an infinite slope, as in the branch that `np.where` did not choose."""
    assert node.primitive is not None
    result = function(*operands)
    if node.primitive.name in ("multiply", "divide") and math.isnan(abs(result.sum())):
        return np.where(operands[0] == 0, 0, result)
    return result
