"""The Paddle backend: which route a request takes, and on which device."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from optest.backends.base import INFERENCE, RECORDED, TWICE, Backend, Given, Program, Request
from optest.backends.paddle_backend import (
    eager,
    modes,
    naming,
    own,
    private,
    reference,
    rules,
    scripts,
    static,
    tensors,
)
from optest.backends.paddle_backend.compiled import CompiledProgram, WatchedProgram
from optest.backends.paddle_backend.loading import paddle
from optest.errors import Unsupported, UsageError


def _find_device(spelling: str) -> tuple[str, Any]:
    """Paddle's own name for a device, and its place."""
    name = re.sub(r"^cuda\b", "gpu", spelling.strip().lower())
    if name in ("cpu", "cpu:0"):
        return "cpu", paddle.CPUPlace()
    name = name if ":" in name else f"{name}:0"
    # Asked first, because Paddle ends the process on making a place for a device that is not there.
    with private.quiet():
        found = [*(paddle.device.get_available_device() or ()), *(paddle.device.get_available_custom_device() or ())]
    available = sorted({"cpu", *(device if ":" in device or device == "cpu" else f"{device}:0" for device in found)})
    if name not in available:
        raise UsageError(f"Paddle {paddle.__version__} has no device {spelling!r} here; it has {', '.join(available)}")
    return name, private.find_place(name)


class PaddleBackend(Backend):
    name = "paddle"
    paths = frozenset({RECORDED, INFERENCE, TWICE})
    conditions = frozenset({"poison", "earlier"})
    routes = frozenset({"kernel", "composite", "jvp", "compiled"})
    unknown_sizes = "In Paddle, x.shape gives -1 for an unknown size, so code that needs one must ask paddle.shape(x)."

    def __init__(self, device: str = "cpu") -> None:
        device, self._place = _find_device(device)
        super().__init__(device)
        self.version = paddle.__version__
        # Requests of order 3 that ran the rule of order 2 for want of their own, so that their scripts do the same.
        self._rule_orders: dict[tuple[str, int, tuple[str, ...]], int] = {}

    def variants(self, route: str, order: int, own_composite: bool) -> tuple[str, ...]:
        if route == "jvp" and order == 2:
            return ()
        if route != "composite" or own_composite:
            return ("",)
        return (naming.FORWARD, naming.STATIC, naming.EAGER)[: order + 1]

    def build(self, request: Request, examples: Sequence[np.ndarray]) -> Program:
        if request.route not in self.routes:
            raise Unsupported(f"the Paddle backend has no {request.route} route")
        if request.route == "compiled":
            return CompiledProgram(request, examples, self._place)
        if request.gradient:
            return rules.build(request, examples, self._place)
        variants = self.variants(request.route, request.order, request.own_composite)
        if request.variant not in variants and (request.route, request.variant) != ("kernel", naming.PROGRAM):
            raise ValueError(f"variant {request.variant!r} is not one of {variants}")
        is_own = request.route == "composite" and request.own_composite
        if is_own:
            own.require_decomposed(request, examples, self._place)
        if request.variant == naming.EAGER:
            return self._eager_composite(request, examples)
        program: Program
        if _is_static(request):
            program = static.build(request, examples, self._place)
        else:
            program = WatchedProgram(request, self._place)
        if is_own:
            program.proof = f"The function is the case's own decomposition. {program.proof}"
            if request.blacklist:
                program.proof += " The blacklist changes nothing: each op in it is a kernel."
        return program

    def reference(self, request: Request, examples: Sequence[np.ndarray], smooth: bool = False) -> Program:
        return reference.ReferenceProgram(request, self._place, smooth)

    def without_gradient(self, request: Request, examples: Sequence[np.ndarray], declared: bool) -> frozenset[int]:
        return reference.without_gradient(request, examples, self._place, declared)

    @staticmethod
    def given(tensor: Any) -> Given:
        return tensors.given(tensor)

    def _eager_composite(self, request: Request, examples: Sequence[np.ndarray]) -> Program:
        if request.shapes is not None:
            raise Unsupported("Paddle's higher composite rules are eager, and eager mode has no unknown sizes")
        order = request.order
        while True:
            self._rule_orders[request.op, request.order, request.blacklist] = order
            try:
                return eager.composite_program(request, self._place, examples, order)
            except Unsupported:
                if order == 2:
                    raise
            order -= 1

    def scope(self) -> AbstractContextManager[object]:
        return modes.state_kept(self.device)

    def with_tf32(self) -> AbstractContextManager[object]:
        return modes.tf32(True)

    def decomposable_ops(self) -> frozenset[str]:
        return private.ops_with_rules()

    def script(self, request: Request) -> str | None:
        if request.route not in ("kernel", "composite"):
            return None
        if _is_static(request):
            return scripts.static(request, self.device)
        order = self._rule_orders.get((request.op, request.order, request.blacklist), request.order)
        return scripts.eager(request, self.device, order if request.variant == naming.EAGER else None)


def _is_static(request: Request) -> bool:
    return request.shapes is not None or request.variant in (naming.FORWARD, naming.STATIC, naming.PROGRAM)
