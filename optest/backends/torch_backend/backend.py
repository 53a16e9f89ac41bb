"""The backend itself: which program serves which request."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from optest.backends import forward
from optest.backends.base import (
    AUTOCAST,
    CHECKPOINTED,
    INFERENCE,
    RECORDED,
    TWICE,
    Backend,
    Composition,
    Function,
    Given,
    Program,
    Request,
    derivative,
)
from optest.backends.framework import first_line
from optest.backends.state import python_state_kept
from optest.backends.torch_backend import private, stops, transforms
from optest.backends.torch_backend.autograd import marked, vjp
from optest.backends.torch_backend.compiled import CompiledProgram
from optest.backends.torch_backend.composite import BACKWARD, FORWARD, Route, composite_route
from optest.backends.torch_backend.composition import composition
from optest.backends.torch_backend.draws import draws
from optest.backends.torch_backend.dynamic import DynamicProgram
from optest.backends.torch_backend.eager import EagerProgram
from optest.backends.torch_backend.exchange import copies, given, put, reseed, to_tensor
from optest.backends.torch_backend.marks import without_gradient
from optest.backends.torch_backend.ops import decomposable_names
from optest.backends.torch_backend.precision import tf32
from optest.backends.torch_backend.reference import ReferenceProgram
from optest.backends.torch_backend.refusals import REFUSALS
from optest.backends.torch_backend.registration import misregistered, uncompiled
from optest.backends.torch_backend.script import script_source
from optest.backends.torch_backend.switches import generators_kept, made_current, switches_kept
from optest.errors import Unsupported, UsageError, tried


class TorchBackend(Backend):
    name = "torch"
    version = str(torch.__version__)
    paths = frozenset({RECORDED, INFERENCE, TWICE, CHECKPOINTED, AUTOCAST})
    conditions = frozenset({"poison", "earlier", "side_stream", "far_apart"})
    routes = frozenset({"kernel", "composite", "jvp", "vmap", "compiled"})

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        # How forward mode last ran for an op and a nesting, so that its script does the same.
        self._by_duals: dict[tuple[str, str], bool] = {}
        try:
            self._device = torch.device("cuda" + device[3:] if device.startswith("gpu") else device)
            torch.zeros(1, device=self._device).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise UsageError(f"PyTorch {self.version} cannot use device {device!r}: {first_line(error)}") from error

    def build(self, request: Request, examples: Sequence[np.ndarray]) -> Program:
        if request.route == "kernel":
            route = Route(_on_path(request, self._device), "The function and its own backward rules ran as they are.")
        elif request.route == "composite":
            with REFUSALS.recognised(examples):
                route = composite_route(request, copies(examples, self._device))
        elif request.route == "jvp":
            with REFUSALS.recognised(examples):
                inputs = [to_tensor(array, self._device, False) for array in examples[: request.arity]]
                by_duals = self._by_duals[request.op, request.nesting] = transforms.needs_duals(request, inputs)
            route = Route(transforms.forward_mode(request, by_duals), "PyTorch's forward mode ran the op's own rules.")
        elif request.route == "vmap":
            route = Route(transforms.batched(request), "The function ran under torch.vmap.")
        elif request.route == "compiled":
            return CompiledProgram(request, self._device)
        else:
            raise Unsupported(f"the PyTorch backend has no {request.route} route")
        if request.shapes is None:
            return EagerProgram(request, route, self._device)
        return DynamicProgram(request, route, examples, self._device)

    def reference(self, request: Request, examples: Sequence[np.ndarray], smooth: bool = False) -> Program:
        return ReferenceProgram(request, examples, self._device, smooth)

    def put(self, array: np.ndarray) -> torch.Tensor | None:
        return put(array, self._device) if self._has_float64 else None

    @cached_property
    def _has_float64(self) -> bool:
        return tried(lambda: torch.ones(1, dtype=torch.float64, device=self._device).sqrt().item()) is not None

    def free_memory(self) -> int | None:
        module = torch.get_device_module(self._device)
        if not hasattr(module, "mem_get_info"):
            return None
        unused = module.memory_reserved(self._device) - module.memory_allocated(self._device)
        return int(module.mem_get_info(self._device)[0] + unused)

    def has_stops(self, function: Function, examples: Sequence[np.ndarray]) -> bool:
        with uncompiled():
            return stops.has_stops(function, copies(examples, self._device))

    def holding(self, function: Function) -> Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]:
        return stops.holding(function, partial(reseed, self._device))

    def without_gradient(self, request: Request, examples: Sequence[np.ndarray], declared: bool) -> frozenset[int]:
        tensors = marked(copies(examples, self._device), request.wrt)
        with uncompiled():
            return without_gradient(request.function, tensors, declared)

    def misregistered(self, request: Request, examples: Sequence[np.ndarray]) -> dict[str, str]:
        tensors = copies(examples, self._device)
        return misregistered(derivative(request, vjp), tensors, request.route == "compiled")

    def composition(self, request: Request, examples: Sequence[np.ndarray]) -> Composition | None:
        def look(*tensors: Any) -> Sequence[Any]:
            found.append(composition(request.function, marked(tensors, request.wrt)))
            return ()

        found: list[Composition | None] = []
        EagerProgram(request, Route(look, ""), self._device).run(examples)
        return found[-1]

    def draws(self, request: Request, examples: Sequence[np.ndarray]) -> list[np.ndarray]:
        return draws(request.function, examples, self._device)

    @staticmethod
    def given(tensor: Any) -> Given:
        return given(tensor)

    def variants(self, route: str, order: int, own_composite: bool) -> tuple[str, ...]:
        if route == "jvp" and order == 2:
            return forward.SECOND_ORDER
        if route != "composite" or own_composite:
            return ("",)
        return (FORWARD, BACKWARD) if order else (FORWARD,)

    @contextmanager
    def scope(self) -> Iterator[None]:
        # A caller's autocast belongs around the forward alone, where the case enters it again.
        kind = self._device.type
        autocast = torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()
        with (
            python_state_kept(),
            generators_kept(self._device),
            switches_kept(),
            tf32(False),
            made_current(self._device),
            torch.inference_mode(False),
            torch.enable_grad(),
            autocast,
        ):
            yield

    def with_tf32(self) -> AbstractContextManager[object]:
        return tf32(True)

    def decomposable_ops(self) -> frozenset[str]:
        try:
            return decomposable_names()
        except Unsupported:
            return frozenset()

    def script(self, request: Request) -> str | None:
        return script_source(request, str(self._device), self._by_duals.get((request.op, request.nesting), False))


def _on_path(request: Request, device: torch.device) -> Function:
    forward = request.function
    if request.path == CHECKPOINTED:
        request = replace(request, function=lambda *inputs: private.checkpointed(forward, marked(inputs, request.wrt)))
    if request.path == AUTOCAST:
        request = replace(request, function=torch.autocast(device.type, torch.bfloat16)(forward))
    if request.path == RECORDED:
        return lambda *inputs: request.function(*marked(inputs, request.wrt))
    if request.path == INFERENCE:
        return torch.no_grad()(request.function)
    return derivative(request, partial(vjp, twice=request.path == TWICE))
