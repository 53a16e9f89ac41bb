"""Paddle's own forward: tried once in the test's dtype, to learn what it returns and how it behaves."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from optest import backends, dtypes
from optest.backends import Request
from optest.backends.base import SEED
from optest.backends.framework import first_line
from optest.backends.paddle_backend.loading import paddle
from optest.compat.paddle.binding import Binding
from optest.errors import Unsupported
from optest.samples.template import leaves

Arrays = dict[str, np.ndarray]
_LARGE = 2**22
# The rtol and atol beyond which two results are plainly of different functions, in full and in half precision.
_PLAINLY = (1e-4, 1e-5), (5e-2, 5e-2)


@dataclass(frozen=True)
class Forward:
    """What one eager call showed."""

    binding: Binding
    results: Arrays
    # It draws random numbers. The backend starts each eager call from the same seed.
    random: bool = False
    # It is meant to overwrite an input, as an optimizer does.
    in_place: bool = False
    # What the call raised. The results are then the stored outputs.
    error: Exception | None = None
    # How many tensors it returned, and which of them each result is.
    count: int = 0
    positions: Mapping[str, int] = field(default_factory=dict)

    def departure(self, ignored: Collection[str] = ()) -> str:
        """How the call plainly differs from what the test stores, if it does."""
        if self.error:
            return f"raises: {first_line(self.error)}"
        for name, expected in self.binding.outputs.arrays.items():
            found = expected if name in ignored else self.results.get(name, expected)
            pair = dtypes.widen(found), dtypes.widen(expected)
            if found.shape != expected.shape or not np.allclose(*pair, *_PLAINLY[found.itemsize < 4], equal_nan=True):
                return f"does not reproduce the stored {name}"
        return ""

    def refutes(self, names: Sequence[str], wide: Sequence[np.ndarray]) -> bool:
        """Whether most of these float64 results are far from both the call's and the stored ones."""
        stored = self.binding.outputs.arrays
        for name, values in zip(names, wide, strict=False):
            found = self.results[name]
            if name in stored and found.shape == values.shape and dtypes.is_floating(found) and not self.random:
                close = np.isclose(values, dtypes.widen(found), *_PLAINLY[1], equal_nan=True)
                if 2 * close.sum() < close.size:
                    return not self.departure()
        return False

    def is_large_and_exact(self, names: Sequence[str]) -> bool:
        """A float64 forward would then cost much and add nothing."""
        expected = self.binding.outputs.arrays
        return sum(self.results[name].size for name in names) > _LARGE and all(
            name in expected and np.array_equal(self.results[name], expected[name]) for name in names
        )

    def dtype_of(self, name: str, tested: str) -> str:
        """The dtype that an output should have. Tests store theirs carelessly, so only a loss of precision counts."""
        found, expected = self.results[name], self.binding.outputs.arrays.get(name)
        if expected is None or dtypes.name_of(expected) != tested or tested not in dtypes.FLOATING:
            return dtypes.name_of(found)
        words = [*self.binding.attrs, *(parameter.name for parameter in self.binding.parameters)]
        chosen = not self.binding.operands or any("dtype" in word.lower() for word in words)
        narrowed = dtypes.wide(dtypes.name_of(found)) == dtypes.wide(tested) and found.itemsize < expected.itemsize
        return tested if narrowed and not chosen else dtypes.name_of(found)

    def function(self, names: Sequence[str], binding: Binding | None = None) -> Callable[..., list[Any]]:
        """The `python_api` of a Case: tensors by keyword to these outputs."""
        call = binding or self.binding

        def python_api(**tensors: Any) -> list[Any]:
            if self.random and not paddle.in_dynamic_mode():
                raise Unsupported("the op is random, and a static program would draw other numbers than eager mode")
            results = call(tensors)
            if not results and not paddle.in_dynamic_mode():
                raise Unsupported("python_api returns nothing in static mode")
            if binding is None and call.has_numbered_dtype:
                # The number means one dtype to eager mode and another to a static program.
                results = {name: paddle.cast(results[name], dtypes.name_of(self.results[name])) for name in names}
            if call.differentiated and not paddle.in_dynamic_mode():
                self._require_inferred_shapes(tensors, {name: results[name] for name in names})
            return [results[name] for name in names]

        return python_api

    def _require_inferred_shapes(self, tensors: Mapping[str, Any], results: Mapping[str, Any]) -> None:
        """Paddle only guesses where an axis or a size is a tensor, and then accepts no cotangent of the real shape."""
        if any(-1 in tensor.shape for tensor in tensors.values()):
            return
        for name, result in results.items():
            inferred, real = list(result.shape), list(self.results[name].shape)
            if len(inferred) != len(real) or any(a not in (-1, b) for a, b in zip(inferred, real, strict=True)):
                raise Unsupported(f"a static program infers the shape {inferred} for {name}, which has {real}")


def try_out(binding: Binding, device: str) -> Forward:
    names: list[str] = []
    facts: dict[str, Any] = {}

    def everything(**tensors: Any) -> list[Any]:
        untouched = _generator_states(device)
        results = binding.named(returned := binding.returned(tensors), tensors)
        names[:] = results
        flat = [id(leaf) for leaf in leaves(returned)]
        facts["count"] = len(flat)
        facts["positions"] = {name: flat.index(id(result)) for name, result in results.items() if id(result) in flat}
        facts["random"] = _generator_states(device) != untouched
        facts["in_place"] = bool(binding.updated or {*map(id, results.values())} & {*map(id, tensors.values())})
        return list(results.values())

    def from_another_seed(**tensors: Any) -> list[Any]:
        paddle.seed(SEED + 1)
        return list(binding(tensors).values())

    arrays = run_once(binding.op, everything, binding.inputs.arrays, device)
    if facts["random"]:
        # Dropout draws numbers even where its probability makes them moot.
        others = run_once(binding.op, from_another_seed, binding.inputs.arrays, device)
        facts["random"] = any(one.tobytes() != other.tobytes() for one, other in zip(arrays, others, strict=True))
    if binding.updated and not binding.reads_inputs_back and binding.outputs.arrays.keys().isdisjoint(names):
        return try_out(replace(binding, reads_inputs_back=True), device)
    return Forward(binding, dict(zip(names, arrays, strict=True)), **facts)


def _generator_states(device: str) -> bytes:
    return pickle.dumps(paddle.get_rng_state(device))


def run_once(
    op: str, function: Callable[..., Any], arrays: Mapping[str, np.ndarray], device: str
) -> Sequence[np.ndarray]:
    request = Request(op, lambda *tensors: function(**dict(zip(arrays, tensors, strict=True))), len(arrays), (), ())
    values = list(arrays.values())
    return backends.load("paddle", device).build(request, values).run(values).results
