"""A function as the truth: in float64 throughout, and with its steps open to noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optest import dtypes
from optest.backends.base import Outcome, Program, Request
from optest.backends.choices import COMPARISON, ORDER, Choices, Sway
from optest.backends.forward import by_reverse_mode
from optest.backends.jax_backend import private
from optest.backends.jax_backend.autodiff import vjp
from optest.backends.jax_backend.target import Target, specs, x64_set
from optest.backends.noise import Noise, Shake

# Primitives that round. All others move, choose or compare values.
_ARITHMETIC = frozenset(
    "acos acosh add add_any asin asinh atan atan2 atanh cbrt conv_general_dilated cos cosh cumlogsumexp cumprod cumsum "
    "digamma div dot_general erf erf_inv erfc exp exp2 expm1 fft integer_pow lgamma log log1p logistic mul pow "
    "reduce_prod reduce_sum reduce_window_sum rsqrt scatter-add sin sinh sqrt square sub tan tanh triangular_solve "
    "cholesky lu scan custom_linear_solve".split()
)
_CHOOSING = {
    **dict.fromkeys(("argmax", "argmin", "reduce_max", "reduce_min", "sort", "top_k"), ORDER),
    **dict.fromkeys(("ge", "gt", "le", "lt"), COMPARISON),
}
_DTYPE_PARAMETERS = ("new_dtype", "dtype", "preferred_element_type", "out_dtype")
# One table of factors serves every step, each from a place of its own. A prime length avoids a pattern along an axis.
_TABLE, _STRIDE = 8191, 997


class ReferenceProgram(Program):
    def __init__(
        self, request: Request, forward: Any, examples: Sequence[np.ndarray], target: Target, smooth: bool
    ) -> None:
        self._target, self._smooth = target, smooth
        self.draws = any(each.primitive.name == "random_bits" for each in private.equations(forward.jaxpr))
        if self.draws and dtypes.wide(request.drawn_in) != request.drawn_in:
            # With 64 bits on, a key gives other numbers than those that the op under test gets.
            with x64_set(False):
                forward = jax.make_jaxpr(lambda *inputs: request.function(*inputs))(*specs(examples[: request.arity]))
        lifted = private.interpreted(forward, self._lifted_step)
        function = by_reverse_mode(replace(request, function=lifted), vjp, jnp.ones_like)
        closed = jax.make_jaxpr(lambda *arguments: list(function(*arguments)))(*specs(examples))
        self._closed, self._choosing = closed, dict[tuple[str, bool], Any]()
        self._ones = np.ones((2, _TABLE))
        self._compiled = target.compile(lambda table, *x: _noisy(closed, table)(*x), [self._ones, *examples])

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        return Outcome(
            self._target.run(self._compiled, [self._ones, *arrays], False).results, arrays if audit else None
        )

    def run_noisy(self, arrays: Sequence[np.ndarray], noise: Noise) -> Sequence[np.ndarray]:
        return self._target.run(
            self._compiled, [np.stack([noise.factors((_TABLE,)), noise.signs((_TABLE,))]), *arrays], False
        ).results

    def run_choosing(self, arrays: Sequence[np.ndarray], sway: Sway) -> Sequence[np.ndarray] | None:
        arguments = [sway.noise.factors((_TABLE,)), np.array([sway.least, sway.share or 0.0]), *arrays]
        if (key := (sway.kind, sway.share is None)) not in self._choosing:
            function = partial(_choosing, self._closed, sway)
            with self._target.entered():
                is_met = bool(jax.eval_shape(function, *arguments))
                self._choosing[key] = self._target.compile(function, arguments) if is_met else None
        compiled = self._choosing[key]
        return compiled and self._target.run(compiled, arguments, False).results

    def _wide(self, dtype: Any) -> Any:
        if dtype is None or jax.dtypes.issubdtype(dtype, jax.dtypes.extended) or not jnp.issubdtype(dtype, jnp.inexact):
            return dtype
        if jnp.issubdtype(dtype, jnp.complexfloating):
            return np.dtype(np.complex128)
        if np.dtype(dtype).itemsize >= 4 or self._smooth:
            return np.dtype(np.float64)
        self.rounds_to = dtypes.coarsest(["float16" if dtype == np.float16 else "bfloat16", self.rounds_to])
        return dtype

    def _widened(self, values: Sequence[Any]) -> list[Any]:
        return [_as(value, self._wide(jnp.result_type(value))) for value in values]

    def _lifted_step(self, equation: Any, operands: Sequence[Any]) -> Sequence[Any]:
        inner = (each for jaxpr in private.inner_jaxprs(equation) for each in private.equations(jaxpr))
        kinds = [getattr(x.aval, "dtype", None) for each in (equation, *inner) for x in (*each.invars, *each.outvars)]
        if [self._wide(kind) for kind in kinds] == kinds:
            return private.apply(equation, operands)
        self.lifted = True
        if body := private.plain_body(equation):
            return private.interpreted(body, self._lifted_step)(*operands)
        if private.inner_jaxprs(equation) or equation.primitive.name.endswith(
            ("callback", "call", "bitcast_convert_type")
        ):
            # A loop or a kernel is fixed to its dtypes.
            narrow = [_as(value, x.aval.dtype) for value, x in zip(operands, equation.invars, strict=True)]
            return self._widened(private.apply(equation, narrow))
        params = {
            key: self._wide(value) if key in _DTYPE_PARAMETERS else value for key, value in equation.params.items()
        }
        literals = map(private.is_literal, equation.invars)
        operands = [self._as_written(x) if literal else x for x, literal in zip(operands, literals, strict=True)]
        return private.apply(equation.replace(params=params), self._widened(operands))

    def _as_written(self, literal: Any) -> Any:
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


def _places(shape: tuple[int, ...], turn: int) -> Any:
    return ((jnp.arange(math.prod(shape)) + _STRIDE * turn) % _TABLE).reshape(shape)


def _choosing(closed: Any, sway: Sway, table: Any, sizes: Any, *arguments: Any) -> list[Any]:
    """One program serves all draws, whose numbers come in `table` and `sizes`. No results if it has no such choice."""
    turns, sway = count(), sway._replace(least=sizes[0], share=sway.share and sizes[1])
    choices = Choices(sway, lambda shape: table[_places(shape, next(turns))], jnp)

    def step(equation: Any, operands: list[Any]) -> Sequence[Any]:
        if body := private.plain_body(equation):
            return private.interpreted(body, step)(*operands)
        name, apply = equation.primitive.name, partial(private.apply, equation)
        results = choices.step(_CHOOSING[name], apply, operands) if name in _CHOOSING else apply(operands)
        choices.mark(results, name in _ARITHMETIC, operands)
        return results

    results = private.interpreted(closed, step)(*arguments)
    return results if choices.met else []


def _noisy(closed: Any, table: Any) -> Any:
    """As `Noise.through` does it, within one compiled program. The table has a row of factors and one of signs."""
    tape: list[Any] = []
    turns = count()

    def shake(value: Any) -> Any:
        turn = next(turns)
        factors, signs = table[:, _places(value.shape, turn)]
        return tape[turn] * factors + jnp.where(value == tape[turn], 0, value - tape[turn]) * signs

    def run(*arguments: Any) -> Any:
        _shaken(closed, lambda value: tape.append(value) or value)(*arguments)  # type: ignore[func-returns-value]
        return _shaken(closed, shake)(*arguments)

    return run


def _shaken(closed: Any, shake: Shake) -> Any:
    def step(equation: Any, operands: list[Any]) -> Sequence[Any]:
        if body := private.plain_body(equation):
            return private.interpreted(body, step)(*operands)
        if equation.primitive.name in _ARITHMETIC:
            # An exponent that is off would make the power of a negative number NaN.
            for at, x in enumerate(equation.invars[: 1 if equation.primitive.name == "pow" else None]):
                if not private.is_literal(x) and x.aval.dtype in (np.float64, np.complex128):
                    operands[at] = shake(operands[at])
        return private.apply(equation, operands)

    return private.interpreted(closed, step)
