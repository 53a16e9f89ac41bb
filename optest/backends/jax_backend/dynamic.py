"""Programs with unknown sizes: one export of the whole derivative, compiled for each size that it meets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from optest.backends.base import Function, Outcome, Program, Request
from optest.backends.framework import first_line
from optest.backends.jax_backend import private
from optest.backends.jax_backend.refusals import NEEDS_VALUES, REFUSALS
from optest.backends.jax_backend.target import Target, specs
from optest.backends.moved import moved
from optest.backends.sizes import argument_shapes, shapes_with, unknown_sizes
from optest.errors import RouteNotTaken, Unsupported


class _Undecided(Unsupported):
    """JAX could not tell which of two sizes is larger."""


class DynamicProgram(Program):
    def __init__(
        self, request: Request, function: Function, proof: str, examples: Sequence[np.ndarray], target: Target
    ) -> None:
        self._request, self._function, self._target = request, function, target
        self._compiled: dict[tuple[int, ...], Callable[..., Any]] = {}
        # Each export with the least sizes that it allows.
        self._exports: list[tuple[dict[str, int], Any]] = []
        self.proof = f"{proof} One export with symbolic sizes is compiled for each size."
        sizes = self._first = _positive_sizes(request, examples)
        try:
            self._export(examples, dict.fromkeys(sizes, 1))
        except _Undecided:
            self.proof += " It needs a lower bound on them, so a size below the bound is exported again."
            self._export(examples, sizes)

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        sizes = _positive_sizes(self._request, arrays)
        key = tuple(sizes.values())
        if key not in self._compiled:
            with self._target.entered():
                valid = (each for least, each in self._exports if all(sizes[name] >= least[name] for name in sizes))
                exported = next(valid, None) or self._export(arrays, sizes)
                # The size that it was built for checks the arithmetic. The others check what is done with sizes.
                self._compiled[key] = self._target.compile(exported.call, arrays, own_generator=sizes == self._first)
        return self._target.run(self._compiled[key], arrays, audit)

    def _export(self, arrays: Sequence[np.ndarray], least: dict[str, int]) -> Any:
        try:
            with REFUSALS.recognised(arrays), jax.disable_jit(False):
                traced = jax.jit(lambda *arguments: self._function(*arguments))
                arguments = self._symbolic(arrays, least)
                exported = private.export("export")(traced, platforms=[self._target.platform])(*arguments)
        except Unsupported:
            raise
        except Exception as error:
            raise self._explain(error, arrays) from error
        if self._request.route == "composite" and not self.text:
            self.text = str(traced.trace(*arguments).jaxpr)
        self._exports.append((least, exported))
        return exported

    def _symbolic(self, arrays: Sequence[np.ndarray], least: dict[str, int]) -> list[Any]:
        request = self._request
        names = {group: f"n{number}" for number, group in enumerate(least)}
        scope = private.export("SymbolicScope")(
            [f"{names[group]} >= {size}" for group, size in least.items() if size > 1]
        )
        symbols = {group: private.export("symbolic_shape")(name, scope=scope)[0] for group, name in names.items()}

        def shaped(shapes: Sequence[Any]) -> list[Any]:
            return [jax.ShapeDtypeStruct(shape, spec.dtype) for shape, spec in zip(shapes, specs(arrays), strict=False)]

        shapes = shapes_with(request, arrays, symbols)
        if request.order:
            outputs = jax.eval_shape(lambda *inputs: request.function(*inputs), *shaped(shapes))
            shapes = argument_shapes(request, shapes, [output.shape for output in outputs])
        return shaped(shapes)

    def _explain(self, error: Exception, arrays: Sequence[np.ndarray]) -> Exception:
        """Blame the unknown sizes only if the function can be traced with known ones."""
        if reason := moved(error):
            return Unsupported(reason)
        try:
            closed = jax.make_jaxpr(lambda *arguments: self._function(*arguments))(*specs(arrays))
        except NEEDS_VALUES as cause:
            return Unsupported(f"JAX cannot trace this function without its values: {first_line(cause)}")
        if any(equation.primitive.name.endswith("_callback") for equation in private.equations(closed.jaxpr)):
            return Unsupported("JAX cannot export callbacks to Python")
        if "comparison" in str(error) and "inconclusive" in str(error):
            return _Undecided(f"JAX cannot export a branch on an unknown size: {first_line(error)}")
        return RouteNotTaken(f"the function traces with known sizes and not with unknown ones: {first_line(error)}")


def _positive_sizes(request: Request, arrays: Sequence[np.ndarray]) -> dict[str, int]:
    sizes = unknown_sizes(request, arrays)
    if 0 in sizes.values():
        raise Unsupported("an unknown size in a JAX export must be at least 1")
    return sizes
