"""The backend itself: which program serves which request."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optest import dtypes
from optest.arrays import on_host
from optest.backends import forward
from optest.backends.base import RECORDED, Backend, Composition, Function, Given, Program, Request, derivative
from optest.backends.batching import batched
from optest.backends.framework import first_line
from optest.backends.jax_backend import stops
from optest.backends.jax_backend.autodiff import composition, jvp, recorded, under_jvp, vjp
from optest.backends.jax_backend.composite import composite_route, decomposable_names
from optest.backends.jax_backend.dynamic import DynamicProgram
from optest.backends.jax_backend.programs import EagerProgram, JitProgram, try_compile, try_trace
from optest.backends.jax_backend.reference import ReferenceProgram
from optest.backends.jax_backend.refusals import NEEDS_VALUES
from optest.backends.jax_backend.script import script_source
from optest.backends.jax_backend.target import (
    Target,
    find_device,
    global_value,
    needs_x64,
    outlines,
    specs,
    tf32,
    x64_set,
)
from optest.backends.state import python_state_kept
from optest.errors import CaseError, Unsupported

# Eager mode keeps every op that it has compiled, at about a megabyte each, and tracing keeps a little too.
_EAGER_WEIGHT, _CACHE_BUDGET = 20, 1000

on_host.register(jax.Array, np.asarray)


class JaxBackend(Backend):
    name = "jax"
    compiles = flushes_subnormals = True
    version = jax.__version__
    paths = frozenset({RECORDED})
    routes = frozenset({"kernel", "composite", "jvp", "vmap", "compiled"})

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        self._device = find_device(device)
        self._cached = 0
        # On a CPU, numpy is faster for the judge's few operations than XLA, which compiles each for each shape.
        self.keeps_arrays = self._device.platform == "gpu"
        # While arrays are kept, 64 bits are on. This is what the user had set.
        self._users_x64: bool | None = None

    def put(self, array: np.ndarray) -> Any:
        return jax.device_put(array, self._device) if self.keeps_arrays else None

    def free_memory(self) -> int | None:
        memory = self._device.memory_stats() or {}
        return memory["bytes_limit"] - memory["bytes_in_use"] if "bytes_limit" in memory else None

    @contextmanager
    def _in_float64(self) -> Iterator[None]:
        before, self._users_x64 = (
            self._users_x64,
            jax.config.jax_enable_x64 if self._users_x64 is None else self._users_x64,
        )
        try:
            with x64_set(True), jax.default_device(self._device):
                yield
        finally:
            self._users_x64 = before

    def build(self, request: Request, examples: Sequence[np.ndarray]) -> Program:
        if request.route not in self.routes:
            raise Unsupported(f"the JAX backend has no {request.route} route")
        pairs = zip_longest(examples := outlines(examples), request.axes)
        single = [x if axis is None else np.zeros(np.delete(x.shape, axis), x.dtype) for x, axis in pairs]
        with nullcontext() if self._users_x64 is None else x64_set(self._users_x64):
            target = self._target(examples, needs_x64(request, single))
        with target.entered():
            function, proof = _on_route(request, examples)
            if request.shapes is not None:
                return DynamicProgram(request, function, proof, examples, target)
            program: Program
            if request.route == "compiled":
                try:
                    return JitProgram(function, examples, target)
                except NEEDS_VALUES as error:
                    raise Unsupported(f"jax.jit cannot trace the function: {first_line(error)}") from error
            closed = None if jax.config.jax_disable_jit else try_trace(function, examples)
            if closed and (compiled := try_compile(closed, examples, target)):
                program = compiled
                program.proof = f"{proof} Barriers kept XLA from simplifying across ops, as in eager mode."
                program.text = str(closed) if request.route == "composite" else ""
            else:
                self._cached += _EAGER_WEIGHT
                program = EagerProgram(function, request.order, target)
                program.proof = f"{proof} It ran eagerly."
            return program

    def reference(self, request: Request, examples: Sequence[np.ndarray], smooth: bool = False) -> Program:
        target = self._target(examples := outlines(examples), x64=True)
        with target.entered():
            traced = try_trace(request.function, examples[: request.arity])
        if traced := traced or self._traced_as_tested(request, examples[: request.arity]):
            with target.entered():
                return ReferenceProgram(request, traced, examples, target, smooth)
        self._cached += _EAGER_WEIGHT
        return EagerProgram(forward.by_reverse_mode(request, vjp, jnp.ones_like), request.order, target)

    def _traced_as_tested(self, request: Request, inputs: Sequence[np.ndarray]) -> Any:
        """`lax` refuses to mix float64 with a function's own narrower arrays. Their trace can be lifted as a whole."""
        if (tested := dtypes.real_part(request.drawn_in)) not in ("float32", "float16", "bfloat16"):
            return None
        narrow = {"float64": tested, "complex128": "complex64"}
        inputs = outlines(inputs, [narrow.get(name, name) for name in map(dtypes.name_of, inputs)])
        with self._target(inputs, needs_x64(request, inputs)).entered():
            return try_trace(request.function, inputs)

    def composition(self, request: Request, examples: Sequence[np.ndarray]) -> Composition | None:
        with self._target(examples := outlines(examples), needs_x64(request, examples)).entered():
            return (closed := try_trace(request.function, examples)) and composition(closed)

    def has_stops(self, function: Function, examples: Sequence[np.ndarray]) -> bool:
        with self._target(examples := outlines(examples), x64=True).entered():
            return bool(closed := try_trace(function, examples)) and stops.has_stops(closed)

    def holding(self, function: Function) -> Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]:
        return stops.holding(function)

    def variants(self, route: str, order: int, own_composite: bool) -> tuple[str, ...]:
        return forward.SECOND_ORDER if route == "jvp" and order == 2 else ("",)

    def _target(self, examples: Sequence[np.ndarray], x64: bool) -> Target:
        self._cached += 1
        return Target(self._device, x64, [np.zeros(0, example.dtype) for example in examples])

    @staticmethod
    def given(tensor: Any) -> Given:
        if isinstance(tensor, jax.core.Tracer):
            raise CaseError("it is being traced, and has no values; call optest.check outside jit, grad and vmap")
        device = min(tensor.devices(), key=lambda each: each.id)
        name = f"{device.platform}:{jax.devices(device.platform).index(device)}"
        return Given(np.array(tensor), name.removesuffix(":0"), True)

    @contextmanager
    def scope(self) -> Iterator[None]:
        options = global_value(_options)
        with python_state_kept():
            try:
                # Its own frames tell an error in a user's rule from a refusal.
                jax.config.update("jax_traceback_filtering", "off")
                with tf32(False), self._in_float64() if self.keeps_arrays else nullcontext():
                    yield
            finally:
                for name, value in global_value(_options).items():
                    if name in options and value != options[name]:
                        jax.config.update(name, options[name])
                if self._cached > _CACHE_BUDGET:
                    self._cached = 0
                    jax.clear_caches()

    def with_tf32(self) -> AbstractContextManager[object]:
        return tf32(True)

    def decomposable_ops(self) -> frozenset[str]:
        return decomposable_names()

    def script(self, request: Request) -> str | None:
        return None if request.route == "jvp" and not request.order else script_source(request, self.device)


def _options() -> dict[str, Any]:
    return dict(jax.config.values)


def _on_route(request: Request, examples: Sequence[np.ndarray]) -> tuple[Function, str]:
    if request.route == "composite":
        return composite_route(request, specs(examples))
    if request.route == "vmap":
        return batched(request, jax.vmap, vjp), "The function ran under jax.vmap."
    if request.route == "jvp":
        function = forward.nested(request, vjp, jvp)
        return function if request.order else under_jvp(function, request.wrt), "jax.jvp ran the op's own rules."
    function = recorded(request.function, request.wrt) if request.path == RECORDED else derivative(request, vjp)
    return function, "The function and its own derivative rules ran as they are."
