"""Programs for known sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optest.backends.base import Function, Outcome, Program
from optest.backends.jax_backend import private
from optest.backends.jax_backend.target import Target, jit_enabled, specs
from optest.backends.moved import moved
from optest.errors import Unsupported


class CompiledProgram(Program):
    """What eager mode would run, compiled in one go, which is much cheaper than compiling each op."""

    def __init__(self, closed: Any, examples: Sequence[np.ndarray], target: Target) -> None:
        self._target = target
        self._compiled = target.compile(private.with_barriers(closed), examples)

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        return self._target.run(self._compiled, arrays, audit)


class JitProgram(Program):
    """What `jax.jit` makes of a function, with XLA's fusion and every optimisation on."""

    compiled = True
    proof = "The function was traced whole, and the executable that XLA made of it was called."

    def __init__(self, function: Function, examples: Sequence[np.ndarray], target: Target) -> None:
        self._target = target
        with jax.disable_jit(False):
            lowered = jax.jit(lambda *arguments: function(*arguments)).lower(*specs(examples))
        self._compiled = jit_enabled(lowered.compile())

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        return self._target.run(self._compiled, arrays, audit)


class EagerProgram(Program):
    """For code that looks at values: a Python branch, a boolean mask, a call to numpy."""

    def __init__(self, function: Function, order: int, target: Target) -> None:
        self._function, self._order, self._target = function, order, target

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        try:
            return self._target.run(self._call, arrays, audit)
        except jax.errors.TracerArrayConversionError as error:
            # At order 1 this is a mistake, such as np.sin for jnp.sin. Later it is a backward rule in numpy.
            if self._order < 2:
                raise
            raise Unsupported("the backward rule calls numpy, so JAX cannot differentiate it again") from error

    def _call(self, *arrays: np.ndarray) -> Sequence[Any]:
        return self._function(*map(jnp.asarray, arrays))


def try_compile(closed: Any, examples: Sequence[np.ndarray], target: Target) -> CompiledProgram | None:
    """None if this release of JAX has moved something that the barriers need. Eager mode needs none of it."""
    try:
        return CompiledProgram(closed, examples, target)
    except Exception as error:
        if isinstance(error, Unsupported) or moved(error):
            return None
        raise


def try_trace(function: Callable[..., Any], examples: Sequence[np.ndarray]) -> Any:
    """The function's jaxpr, or None where only running it can tell what it does, or what it raises."""
    try:
        closed = jax.make_jaxpr(lambda *arguments: function(*arguments))(*specs(examples))
    except Exception:
        return None
    private.release_constants(closed)
    return closed
