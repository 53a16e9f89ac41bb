"""A function as the truth: in float64 throughout, and with its steps open to noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from optest import dtypes
from optest.arrays import Arrays
from optest.backends.base import Outcome, Program, Request
from optest.backends.choices import Choices, Reordering
from optest.backends.forward import by_reverse_mode
from optest.backends.jax_backend import private, rounding
from optest.backends.jax_backend.autodiff import vjp
from optest.backends.jax_backend.target import Target, outlines, specs, x64_set
from optest.backends.noise import Noise, Step
from optest.errors import tried

_ORDERING = frozenset({"argmax", "argmin", "reduce_max", "reduce_min", "sort", "top_k"})
_DTYPE_PARAMETERS = ("new_dtype", "dtype", "preferred_element_type", "out_dtype")


class _Noisy(NamedTuple):
    """A compiled program that takes a table of errors and the amplitudes of its steps before the arguments."""

    compiled: Callable[..., Any]
    steps: list[Step]


class ReferenceProgram(Program):
    def __init__(self, request: Request, forward: Any, examples: Arrays, target: Target, smooth: bool) -> None:
        self._request, self._target = request, target
        self.draws = any(each.primitive.name == "random_bits" for each in private.equations(forward.jaxpr))
        if self.draws and dtypes.wide(request.drawn_in) != request.drawn_in:
            # With 64 bits on, a key gives other numbers than those that the op under test gets.
            with x64_set(False):
                forward = jax.make_jaxpr(lambda *inputs: request.function(*inputs))(*specs(examples[: request.arity]))
        lifting = _Lifting(smooth, [each.dtype for each in forward.in_avals])
        self._closed = _traced(replace(request, function=private.interpreted(forward, lifting.step)), examples)
        self.lifted, self.rounds_to, self.short_constants = lifting.lifted, lifting.rounds_to, lifting.short_constants
        self._examples = outlines(examples, [*map(dtypes.name_of, examples)])
        self._exact = target.compile(private.interpreted(self._closed, private.apply), examples)
        # By the dtypes of the arguments, and by whether ties of the arguments are broken.
        self._noisy: dict[tuple[str, ...], _Noisy] = {}
        self._shows_dtypes: dict[tuple[str, ...], bool] = {}
        self._choosing: dict[bool, Any] = {}

    def _compiled(self, closed: Any, apply: Any, examples: Arrays, given: Sequence[str], shows_dtypes: bool) -> _Noisy:
        steps = rounding.steps_of(closed, given, shows_dtypes)
        arguments = [np.zeros(rounding.TABLE), rounding.amplitudes_of(steps, None), *examples]
        compiled = self._target.compile(lambda *x: rounding.noisy(closed, apply, *x[:2])(*x[2:]), arguments)
        return _Noisy(compiled, steps)

    @cached_property
    def _wide(self) -> _Noisy:
        """It takes several times as long to compile as the exact program, and many probes pass without it."""
        with self._target.entered():
            names = [*map(dtypes.name_of, self._examples)]
            return self._compiled(self._closed, private.apply, self._examples, names, False)

    def run(self, arrays: Arrays, audit: bool = False) -> Outcome:
        return Outcome(self._target.run(self._exact, arrays, False).results, arrays if audit else None)

    def run_noisy(self, arrays: Arrays, noise: Noise) -> Arrays:
        if noise.arguments not in self._noisy:
            as_written = (
                None if noise.uniform or self.draws else tried(partial(self._as_written, outlines(arrays), noise))
            )
            self._noisy[noise.arguments] = as_written or self._wide._replace(
                steps=rounding.steps_of(self._closed, noise.arguments, False)
            )
            self._shows_dtypes[noise.arguments] = bool(as_written)
        compiled, steps = self._noisy[noise.arguments]
        self.rounds_constants = self._shows_dtypes[noise.arguments]
        numbers = [noise.errors((rounding.TABLE,)), rounding.amplitudes_of(steps, noise)]
        return self._target.run(compiled, arrays, False, numbers).results

    def _as_written(self, arrays: Arrays, noise: Noise) -> _Noisy | None:
        """A trace in the real dtypes shows them. It runs in float64, which a loop or a kernel in it would prevent."""
        with self._target.entered():
            closed = _traced(self._request, outlines(arrays, noise.arguments))
            if self.rounds_to or any(
                _is_fixed(x) and not private.plain_body(x) for x in private.equations(closed.jaxpr)
            ):
                return None
            return self._compiled(closed, _Lifting(smooth=True).step, arrays, noise.arguments, True)

    def run_choosing(self, arrays: Arrays, reordering: Reordering) -> Arrays | None:
        sizes = np.array([reordering.amplitude, reordering.least, reordering.share or 0.0])
        arguments = [reordering.errors(rounding.TABLE), sizes, *outlines(arrays)]
        if (key := reordering.share is None) not in self._choosing:
            function = partial(_choosing, self._closed, reordering)
            with self._target.entered():
                is_met = bool(jax.eval_shape(function, *arguments))
                self._choosing[key] = self._target.compile(function, arguments) if is_met else None
        compiled = self._choosing[key]
        return compiled and self._target.run(compiled, arrays, False, arguments[:2]).results


def _traced(request: Request, examples: Arrays) -> Any:
    function = by_reverse_mode(request, vjp, jnp.ones_like)
    return jax.make_jaxpr(lambda *arguments: list(function(*arguments)))(*specs(examples))


def _is_fixed(equation: Any) -> bool:
    """A loop or a kernel is fixed to its dtypes."""
    name = equation.primitive.name
    has_body = bool(private.inner_jaxprs(equation)) and name != "scatter-add"
    return has_body or name.endswith(("callback", "call", "bitcast_convert_type"))


class _Lifting:
    """Runs equations in float64. With `smooth`, casts to half precision are lifted too.

    So are the dtypes of the `inputs` that the equations were traced with.
    """

    def __init__(self, smooth: bool, inputs: Sequence[Any] = ()) -> None:
        self._smooth, self._inputs = smooth, inputs
        self.lifted, self.rounds_to, self.short_constants = False, "", False

    def _wide(self, dtype: Any) -> Any:
        if dtype is None or jax.dtypes.issubdtype(dtype, jax.dtypes.extended) or not jnp.issubdtype(dtype, jnp.inexact):
            return dtype
        if jnp.issubdtype(dtype, jnp.complexfloating):
            return np.dtype(np.complex128)
        if np.dtype(dtype).itemsize >= 4 or self._smooth or dtype in self._inputs:
            return np.dtype(np.float64)
        self.rounds_to = dtypes.coarsest(["float16" if dtype == np.float16 else "bfloat16", self.rounds_to])
        return dtype

    def _widened(self, values: Sequence[Any]) -> list[Any]:
        return [_as(value, self._wide(jnp.result_type(value))) for value in values]

    def step(self, equation: Any, operands: Sequence[Any]) -> Sequence[Any]:
        inner = (each for jaxpr in private.inner_jaxprs(equation) for each in private.equations(jaxpr))
        kinds = [getattr(x.aval, "dtype", None) for each in (equation, *inner) for x in (*each.invars, *each.outvars)]
        if [self._wide(kind) for kind in kinds] == kinds:
            return private.apply(equation, operands)
        self.lifted = True
        if body := private.plain_body(equation):
            return private.interpreted(body, self.step)(*operands)
        if equation.primitive.name == "scatter-add":
            # Its addition is a jaxpr of the narrow dtype, which this makes anew.
            options = {key: equation.params[key] for key in ("indices_are_sorted", "unique_indices", "mode")}
            return [jax.lax.scatter_add(*self._widened(operands), equation.params["dimension_numbers"], **options)]
        if _is_fixed(equation):
            narrow = [_as(value, x.aval.dtype) for value, x in zip(operands, equation.invars, strict=True)]
            return self._widened(private.apply(equation, narrow))
        params = {
            key: self._wide(value) if key in _DTYPE_PARAMETERS else value for key, value in equation.params.items()
        }
        literals = map(private.is_literal, equation.invars)
        operands = [self._read_back(x) if literal else x for x, literal in zip(operands, literals, strict=True)]
        return private.apply(equation.replace(params=params), self._widened(operands))

    def _read_back(self, literal: Any) -> Any:
        """Tracing has rounded a number that met a float32 array. One of a few digits can be read back."""
        if jnp.result_type(literal) != np.float32 or np.ndim(literal):
            return literal
        rounded = np.float32(literal)
        short = np.float64(f"{rounded:.6g}")
        if np.float32(short) == rounded:
            return short
        self.short_constants = True
        return literal


def _as(value: Any, dtype: Any) -> Any:
    return value if jnp.result_type(value) == dtype else jnp.asarray(value, dtype)


def _choosing(closed: Any, reordering: Reordering, table: Any, sizes: Any, *arguments: Any) -> list[Any]:
    """One program serves all draws, whose numbers come in `table` and `sizes`. No results if it has no such choice."""
    turns, draw = count(), Reordering(sizes[0], 0, sizes[1], reordering.share and sizes[2])
    choices = Choices(draw, lambda shape: rounding.errors(table, shape, next(turns)), jnp)

    def step(equation: Any, operands: list[Any]) -> Sequence[Any]:
        if body := private.plain_body(equation):
            return private.interpreted(body, step)(*operands)
        name, apply = equation.primitive.name, partial(private.apply, equation)
        results = choices.step(apply, operands) if name in _ORDERING else apply(operands)
        choices.mark(results, name in rounding.KINDS, operands)
        return results

    results = private.interpreted(closed, step)(*arguments)
    return results if choices.met else []
