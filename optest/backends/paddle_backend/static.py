"""The routes that go through a static program, each with its proof."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optest.backends.base import Request
from optest.backends.paddle_backend import naming, private, refusals
from optest.backends.paddle_backend.modes import mode
from optest.backends.paddle_backend.naming import listed
from optest.backends.paddle_backend.tracing import ONE_PROGRAM, StaticProgram, Trace, names, trace
from optest.errors import RouteNotTaken, Unsupported


def build(request: Request, examples: Sequence[np.ndarray], place: Any) -> StaticProgram:
    route = {naming.FORWARD: _decomposed_forward, naming.STATIC: _static_gradient}.get(request.variant, _kernels)
    with mode(place, static=True, blacklist=naming.blacklist_of(request)), refusals.recognised(examples):
        traced, proof = route(request, examples)
        if request.shapes is not None:
            proof += f" {ONE_PROGRAM}"
        return StaticProgram(traced, place, proof)


def _kernels(request: Request, examples: Sequence[np.ndarray]) -> tuple[Trace, str]:
    return trace(request, examples), "Ran as a static program with Paddle's prim switches off."


def _allowed(ops: Sequence[str], request: Request, orders: range) -> list[str]:
    """The ops that the blacklist keeps as a kernel at none of these orders."""
    blacklist = naming.blacklist_of(request)
    barred = {op: sorted({naming.at_order(op, order) for order in orders} & blacklist) for op in ops}
    if ops and all(barred.values()):
        raise Unsupported(f"the blacklist keeps {listed(name for op in ops for name in barred[op])} as a kernel")
    return [op for op in ops if not barred[op]]


def _fallback(kernels: Sequence[str], request: Request) -> RouteNotTaken:
    sizes = "" if request.shapes is None else " with unknown sizes"
    return RouteNotTaken(f"{listed(kernels)} has a composite rule, but{sizes} Paddle left the kernel in the program")


def _decomposed_forward(request: Request, examples: Sequence[np.ndarray]) -> tuple[Trace, str]:
    # Most ops have no forward rule, which the forward alone shows, before any gradient can fail for another reason.
    forward = trace(replace(request, order=0), examples)
    ops = naming.judged(request.op, (step.name for step in forward.traced))
    with_rules = [op for op in ops if any(step.has_rule and step.name == op for step in forward.traced)]
    if not with_rules:
        raise Unsupported(f"Paddle has no composite forward rule for {listed(ops)}")
    with_rules = _allowed(with_rules, request, range(request.order + 1))
    traced = trace(request, examples, decompose=True, rules=True)
    left = {op.id() for op in traced.stages[0]}
    if kept := [op for op in with_rules if any(step.name == op and step.identity in left for step in traced.traced)]:
        raise _fallback(kept, request)
    proof = f"{listed(with_rules)} was in the traced program, and decomposition replaced it."
    if request.order:
        proof += " The primitives were then differentiated."
    if others := [op for op in ops if op not in with_rules]:
        proof += f" Not decomposed: {listed(others)}."
    return traced, proof + naming.stand_in(request.op, ops)


def _logged_rules(request: Request, examples: Sequence[np.ndarray]) -> list[str]:
    logs: list[str] = []
    with private.verbose_log(logs):
        trace(request, examples, rules=True)
    return private.STATIC_RULE.findall(logs[0])


def _static_gradient(request: Request, examples: Sequence[np.ndarray]) -> tuple[Trace, str]:
    first_order = replace(request, order=1)
    known = replace(first_order, shapes=None)
    plain = trace(known, examples)
    kernels = {name.removesuffix("_grad"): op for name, op in _gradient_kernels(plain).items()}
    subjects = naming.judged(request.op, (step.name for step in plain.traced))
    ops = _allowed(subjects, request, range(1, request.order + 1))

    def replaced(wanted: Request) -> tuple[Trace, list[str]]:
        traced = trace(wanted, examples, rules=True)
        left = _gradient_kernels(traced)
        # The plain gradient of a few ops is another forward op, so only Paddle's log can show that a rule ran.
        logged = [] if kernels.keys() >= set(ops) else _logged_rules(wanted, examples)
        return traced, [op for op in ops if (f"{op}_grad" not in left if op in kernels else op in logged)]

    traced, ran = replaced(known)
    with_rules = [op for op in ops if op in ran or (op in kernels and private.has_gradient_rule(kernels[op]))]
    if not with_rules:
        raise Unsupported(f"Paddle has no composite gradient rule for {listed(ops)}")
    # A fallback is named before a higher order can be refused for want of the kernel's own gradient.
    if request.shapes is not None:
        traced, ran = replaced(first_order)
    if kept := [f"{op}_grad" for op in with_rules if op not in ran]:
        raise _fallback(kept, request)
    proof = f"The composite rule of {listed(f'{op}_grad' for op in ran)} ran, and its kernel is not in the program."
    if request.order > 1:
        traced = trace(request, examples, rules=True)
        proof += " The rule's primitives were then differentiated."
    if others := [f"{op}_grad" for op in subjects if op in kernels and op not in ran]:
        proof += f" Still a kernel: {listed(others)}."
    return traced, proof + naming.stand_in(request.op, subjects)


def _gradient_kernels(traced: Trace) -> dict[str, Any]:
    ops = traced.stages[1]
    return {name: op for name, op in zip(names(ops), ops, strict=True) if name.endswith("_grad")}
