"""The backend itself: which program serves which request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optest.backends import forward
from optest.backends.base import RECORDED, Backend, Function, Given, Program, Request, derivative
from optest.backends.batching import batched
from optest.backends.framework import first_line
from optest.backends.jax_backend.autodiff import jvp, recorded, under_jvp, vjp
from optest.backends.jax_backend.composite import composite_route, decomposable_names
from optest.backends.jax_backend.dynamic import DynamicProgram
from optest.backends.jax_backend.programs import EagerProgram, JitProgram, try_compile, try_trace
from optest.backends.jax_backend.reference import ReferenceProgram
from optest.backends.jax_backend.refusals import NEEDS_VALUES
from optest.backends.jax_backend.script import script_source
from optest.backends.jax_backend.target import Target, find_device, global_value, needs_x64, specs, tf32
from optest.backends.state import python_state_kept
from optest.errors import CaseError, Unsupported

# Eager mode keeps every op that it has compiled, at about a megabyte each, and tracing keeps a little too.
_EAGER_WEIGHT, _CACHE_BUDGET = 20, 1000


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

    def build(self, request: Request, examples: Sequence[np.ndarray]) -> Program:
        if request.route not in self.routes:
            raise Unsupported(f"the JAX backend has no {request.route} route")
        pairs = zip_longest(examples, request.axes)
        single = [x if axis is None else np.zeros(np.delete(x.shape, axis), x.dtype) for x, axis in pairs]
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
        target = self._target(examples, x64=True)
        with target.entered():
            if traced := try_trace(request.function, examples[: request.arity]):
                return ReferenceProgram(request, traced, examples, target, smooth)
        self._cached += _EAGER_WEIGHT
        return EagerProgram(forward.by_reverse_mode(request, vjp, jnp.ones_like), request.order, target)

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
                with tf32(False):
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
        return composite_route(request, specs(examples[: request.arity]))
    if request.route == "vmap":
        return batched(request, jax.vmap, vjp), "The function ran under jax.vmap."
    if request.route == "jvp":
        function = forward.nested(request, vjp, jvp)
        return function if request.order else under_jvp(function, request.wrt), "jax.jvp ran the op's own rules."
    function = recorded(request.function, request.wrt) if request.path == RECORDED else derivative(request, vjp)
    return function, "The function and its own derivative rules ran as they are."
