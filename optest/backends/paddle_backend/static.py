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
from optest.backends.paddle_backend.tracing import StaticProgram, Trace, names, trace
from optest.errors import RouteNotTaken, Unsupported


def build(request: Request, examples: Sequence[np.ndarray], place: Any) -> StaticProgram:
    route = {naming.FORWARD: _decomposed_forward, naming.STATIC: _static_gradient}.get(request.variant, _kernels)
    with mode(place, static=True, blacklist=naming.blacklist_of(request)), refusals.recognised(examples):
        traced, proof = route(request, examples)
        if request.shapes is not None:
            proof += " One program, traced with -1 for each unknown size, ran every size."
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
    return traced, proof


def _static_gradient(request: Request, examples: Sequence[np.ndarray]) -> tuple[Trace, str]:
    known = replace(request, order=1, shapes=None)
    plain = trace(known, examples)
    kernels = dict(zip(names(plain.stages[1]), plain.stages[1], strict=True))
    subjects = naming.judged(request.op, (step.name for step in plain.traced))
    ops = [op for op in subjects if f"{op}_grad" in kernels]
    if not ops:
        raise Unsupported(f"{listed(subjects)} has no gradient kernel for a composite rule to replace")
    gradients = [f"{op}_grad" for op in _allowed(ops, request, range(1, request.order + 1))]
    first = trace(known, examples, rules=True)
    left = names(first.stages[1])
    with_rules = [name for name in gradients if name not in left or private.has_gradient_rule(kernels[name])]
    if not with_rules:
        raise Unsupported(f"Paddle has no composite rule for {listed(gradients)}")
    # A fallback is named before a higher order can be refused for want of the kernel's own gradient.
    if request.shapes is not None:
        first = trace(replace(request, order=1), examples, rules=True)
    if kept := [name for name in with_rules if name in names(first.stages[1])]:
        raise _fallback(kept, request)
    traced = first if request.order == 1 else trace(request, examples, rules=True)
    proof = f"{listed(with_rules)} is in the plain program, and its composite rule replaced it in this one."
    if request.order > 1:
        proof += " The rule's primitives were then differentiated."
    if others := [f"{op}_grad" for op in ops if f"{op}_grad" not in with_rules]:
        proof += f" Still a kernel: {listed(others)}."
    return traced, proof
