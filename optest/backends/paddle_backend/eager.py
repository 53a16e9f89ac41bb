"""Programs that run in eager mode: the kernel route, a case's own composite, and the eager composite rules."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from optest.backends import conditions
from optest.backends.base import INFERENCE, RECORDED, SEED, TWICE, Outcome, Program, Request, differentiable_outputs
from optest.backends.forward import JVP
from optest.backends.guards import Poison
from optest.backends.paddle_backend import naming, private, refusals, tensors
from optest.backends.paddle_backend.loading import paddle
from optest.backends.paddle_backend.modes import mode
from optest.errors import RouteNotTaken, Unsupported


class EagerProgram(Program):
    """The function and its gradients, with the eager composite rules on from the order `composite_from`."""

    def __init__(self, request: Request, place: Any, composite_from: int | None = None) -> None:
        self.request, self.place, self.composite_from = request, place, composite_from
        self.strided = tensors.has_strides()
        self.proof = "Ran in eager mode with Paddle's prim switches off."
        if request.order > 1:
            self.proof += " A higher gradient that has no kernel runs Paddle's composite rule even so."

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False, logs: list[str] | None = None) -> Outcome:
        with mode(self.place, static=False, blacklist=naming.blacklist_of(self.request)), refusals.recognised(arrays):
            watch = conditions.watch()
            # Only a view can lie between guards, and Paddle treats views differently. So a plain run gets none.
            memory = watch.memory if self.strided and watch.conditions.poison != Poison() else None
            arguments = [tensors.placed(x, at, memory, self.place, self.strided) for at, x in enumerate(arrays)]
            if (earlier := watch.conditions.earlier) is not None:
                tensors.write(arguments, earlier)
                self._evaluate(arguments, None)
                tensors.write(arguments, arrays)
            reseed()
            results = [tensors.to_numpy(result) for result in self._evaluate(arguments, logs)]
            return Outcome(results, [tensors.to_numpy(argument) for argument in arguments] if audit else None)

    def _evaluate(self, arguments: list[Any], logs: list[str] | None) -> Sequence[Any]:
        request = self.request
        if request.nesting:
            return _tangents(request, arguments)
        used = request.arity
        targets = [arguments[position] for position in request.wrt] if request.order or request.path == RECORDED else []
        for target in targets:
            target.stop_gradient = False
        with paddle.set_grad_enabled(request.path != INFERENCE):
            results = request.function(*arguments[:used])
        if request.order == 0:
            return results
        results = [results[position] for position in request.outputs]
        cotangents: list[Any] = []
        for order in range(1, request.order + 1):
            again = order < request.order
            earlier, cotangents = len(cotangents), arguments[used : used + len(results)]
            used += len(results)
            for cotangent in cotangents:
                cotangent.stop_gradient = not again
            private.set_switches({"eager": self.composite_from is not None and order >= self.composite_from})
            with nullcontext() if logs is None else private.verbose_log(logs):
                if request.path == TWICE:
                    pulled_back(results, targets, cotangents, again, keep=True)
                gradients = pulled_back(results, targets, cotangents, again)
            if order > 1:
                _require_recorded(results, targets, gradients[-earlier:], order - 1)
            results = [
                paddle.zeros(target.shape, target.dtype) if gradient is None else gradient
                for target, gradient in zip(targets, gradients, strict=True)
            ]
            targets = targets + cotangents
        return results


def reseed() -> None:
    paddle.seed(SEED)


def _tangents(request: Request, arguments: list[Any]) -> Sequence[Any]:
    """As `paddle.incubate.autograd.jvp` finds them: by differentiating the backward by its cotangents."""
    if request.nesting != JVP:
        raise Unsupported("Paddle's forward mode is made of two backward passes, and does not nest")
    targets = [arguments[position] for position in request.wrt]
    for target in targets:
        target.stop_gradient = False
    outputs = differentiable_outputs(request)(*arguments[: request.arity])
    cotangents = [paddle.ones_like(output).detach() for output in outputs]
    for cotangent in cotangents:
        cotangent.stop_gradient = False
    found = pulled_back(outputs, targets, cotangents, True)
    gradients = [paddle.zeros(x.shape, x.dtype) if dx is None else dx for x, dx in zip(targets, found, strict=True)]
    with refusals.partial_rules():
        tangents = pulled_back(gradients, cotangents, arguments[request.arity :], False)
    _require_recorded(gradients, cotangents, tangents, 1)
    return [paddle.zeros(y.shape, y.dtype) if dy is None else dy for y, dy in zip(outputs, tangents, strict=True)]


def pulled_back(
    results: Sequence[Any], targets: list[Any], cotangents: list[Any], again: bool, keep: bool = False
) -> list[Any]:
    outputs: list[Any] = []
    seeds = []
    for result, cotangent in zip(results, cotangents, strict=True):
        if not result.stop_gradient:
            # paddle.grad mishandles an output that is also an input, or that is given twice.
            repeated = any(result is other for other in (*targets, *outputs))
            outputs.append(paddle.assign(result) if repeated else result)
            seeds.append(cotangent)
    if not outputs:
        return [None] * len(targets)
    return paddle.grad(outputs, targets, seeds, retain_graph=again or keep, create_graph=again, allow_unused=True)


def _require_recorded(gradients: Sequence[Any], targets: list[Any], by_cotangent: list[Any], order: int) -> None:
    """Tell "does not depend" from "cannot differentiate", for both of which Paddle gives None.

    A gradient is linear in its cotangents, so one that autograd cannot trace back to them is zero or was computed
    behind its back.
    """
    cut_off = all(derivative is None for derivative in by_cotangent)
    for gradient in gradients:
        untracked = gradient.is_leaf and not any(gradient is target for target in targets)
        if (cut_off or untracked) and tensors.to_numpy(gradient).any():
            raise Unsupported(f"the gradient of order {order} is computed outside autograd, so it has no derivative")


def composite_program(request: Request, place: Any, examples: Sequence[np.ndarray], order: int) -> EagerProgram:
    """Run the rule of one order. Lower orders stay kernels: a decomposed `pow_grad` never reaches `pow_double_grad`."""
    program = EagerProgram(request, place, composite_from=order)
    # Reading the log diverts standard error, so a crash has to happen first, where its stack is seen.
    program.run(examples)
    logs: list[str] = []
    program.run(examples, logs=logs)
    traced = private.EAGER_NODE.findall(logs[0])
    if private.USER_NODE.search(logs[0]) and naming.plain(request.op) not in traced:
        raise Unsupported("a PyLayer or a custom op has no composite rule; give the case a composite_api")
    ops = naming.judged(request.op, traced)
    if not ops:
        raise Unsupported("no gradient node of a Paddle op ran, so there is nothing to decompose")
    blacklist = naming.blacklist_of(request)
    rules = [naming.at_order(op, order) for op in ops]
    calls = set(private.EAGER_CALL.findall(logs[order - 1]))
    if kept := [rule for rule in rules if ("Fused", rule) in calls and rule not in blacklist]:
        raise RouteNotTaken(f"{naming.listed(kept)} has an eager composite rule, but its kernel ran")
    ran = [rule for rule in rules if ("Composite", rule) in calls and rule not in blacklist]
    barred = [
        name for op in ops for name in {naming.at_order(op, order), naming.at_order(op, request.order)} & blacklist
    ]
    if barred and (not ran or order < request.order):
        raise Unsupported(f"the blacklist keeps {naming.listed(sorted(barred))} off the composite route")
    if not ran:
        raise Unsupported(f"Paddle has no eager composite rule for {naming.listed(rules)}")
    program.proof = f"Paddle's log shows that the eager composite rule of {naming.listed(ran)} ran, and not its kernel."
    program.proof += naming.stand_in(request.op, ops)
    if order < request.order:
        program.proof += " Its primitives were then differentiated."
    everything = [call for log in logs for call in private.EAGER_CALL.findall(log)]
    if ignored := sorted({name for kind, name in everything if kind == "Composite"} & blacklist):
        program.proof += f" The blacklist was not honoured for {naming.listed(ignored)}, which has no kernel."
    program.text = "\n".join(
        f"order {number}: {name} ({'composite' if kind == 'Composite' else 'kernel'})"
        for number, log in enumerate(logs, 1)
        for kind, name in private.EAGER_CALL.findall(log)
    )
    return program
