"""Trace a call of an op: choose its kernel or its composite, and say how the results are differentiated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from optest.prim import kernels
from optest.prim import primitives as p
from optest.prim.autodiff import Gradients, backward, or_zeros, watch
from optest.prim.definition import Definition
from optest.prim.errors import RuleError
from optest.prim.kinds import FLOAT32, FLOATING, HALVES
from optest.prim.primitives.layout import stretches
from optest.prim.rules import Rule, forward_results, gradient_results, holds_arrays, leaves, mapped, refilled
from optest.prim.scope import MODE, Mode
from optest.prim.sizes import broadcast_shapes
from optest.prim.tensor import Node, Tensor, lift, redirect

D = TypeVar("D", bound=Definition)


def choose(op: Definition, mode: Mode, below: str | None = None) -> str | None:
    """Which of an op's rules runs, given the choice for the op whose gradient it is. None: differentiate that op."""
    has = op.rules
    if op.order == 0 and op in mode.rules:
        # A rule that calls its own op gets the kernel, and does not recurse.
        order = ["kernel"]
    elif not mode.decompose or op.name in mode.blacklist:
        order = ["kernel", "composite"]
    elif op.order == 0:
        order = ["lowering", "composite", "kernel"] if mode.rules else ["composite", "lowering", "kernel"]
    else:
        order = ["composite", "kernel"] if below == "kernel" else ["composite"]
    return next((kind for kind in order if kind in has), None)


@dataclass(frozen=True)
class Call:
    """An op, forward or gradient, with its arguments."""

    op: Definition
    mode: Mode
    # The tensors, by parameter. For a gradient op they include `out` and the cotangents so far.
    inputs: dict[str, Any]
    attrs: dict[str, Any]
    # For a gradient op, the inputs that it gives gradients for.
    wanted: tuple[str, ...] = ()
    below: Call | None = None

    def run(self, kind: str, check: Node | None = None) -> Any:
        if kind != "kernel":
            results = self._decomposed(self.op.rules[kind], self.inputs)
            if choose(self.op.grad, self.mode, kind) is None:
                return results
        elif self.op.order:
            wanted = {name: self.inputs[name] for name in self.wanted}
            results = refilled(wanted, kernels.gradient_node(self.op, self.inputs, self.attrs, wanted, self._keys()))
        else:
            results = kernels.forward_node(self.op, self.inputs, self.attrs, check)
        outputs: Any = refilled(
            results,
            redirect(
                leaves(results),
                leaves(self.inputs),
                lambda cotangents, needed: self._pull(kind, outputs, cotangents, needed),
            ),
        )
        return outputs

    def _keys(self) -> set[str]:
        """The keys that a gradient rule may return. A built-in's rule need not know which inputs were numbers."""
        if self.op.builtin:
            return {*self.inputs, *self.attrs} - {"out"}
        return {*self.inputs, *(name for name, value in self.attrs.items() if value is None)} - {"out"}

    def _decomposed(self, rule: Rule, inputs: dict[str, Any]) -> Any:
        widens = not self.op.builtin
        chosen = rule.select({**self.attrs, **(mapped(kernels.widened, inputs) if widens else inputs)})
        token = MODE.set(Mode(True, self.mode.blacklist, (*self.mode.rules, self.op)))
        try:
            returned = rule.call(chosen)
        finally:
            MODE.reset(token)
        if self.op.order == 0:
            results = mapped(lift, forward_results(rule, returned))
            return kernels.rounded(results, kernels.half_of(leaves(inputs)) if widens else None)
        wanted = {name: inputs[name] for name in self.wanted}
        gradients = gradient_results(rule, returned, wanted, self._keys())
        return refilled(wanted, list(map(self._fitted, gradients, leaves(wanted))))

    def _fitted(self, gradient: Any, x: Tensor) -> Tensor:
        """Undo broadcasting and widening. Any other mismatch in a user's rule is left for the checks to see."""
        if gradient is None:
            return p.zeros_like(x)
        gradient = lift(gradient)
        if self.op.builtin or gradient.weak:
            gradient = p.broadcast_to(gradient, broadcast_shapes(gradient.shape, x.shape))
        if stretches(x.shape, gradient.shape):
            gradient = p.sum_to(gradient, x.shape)
        rounds = self.op.builtin or (gradient.dtype == FLOAT32 and x.dtype in HALVES)
        return p.cast(gradient, x.dtype) if rounds else gradient

    def _pull(self, kind: str, outputs: Any, cotangents: list[Any], needed: list[bool]) -> Gradients:
        op, gradient_op = self.op, self.op.grad
        choice = choose(gradient_op, self.mode, kind)
        if choice is None and composite_below(op) is None:
            path = "@op" + ".grad" * op.order
            raise RuleError(
                f"{op.forward.name} has no derivative of order {op.order + 1}: {gradient_op.name} has no kernel and no "
                f"composite, and there is no composite below it to differentiate. Add {path}.grad.kernel, "
                f"{path}.grad.composite or {path}.composite"
            )
        if choice is None:
            return self._pull_through_composite(self.inputs, cotangents, needed)
        given = refilled(outputs, or_zeros(cotangents, leaves(outputs)))
        if op.order == 0:
            added = {"out": outputs, "out_grad": given}
        else:
            # A rule of higher order gets zeros for the cotangent of a gradient that nobody wanted.
            added = {
                op.cotangent_name(name): given[name] if name in given else mapped(p.zeros_like, value)
                for name, value in self.inputs.items()
                if name != "out" and any(x.dtype in FLOATING for x in leaves(value))
            }
        for name in added:
            if name in self.inputs or name in self.attrs:
                raise RuleError(f"{op.forward.name} has a parameter {name!r}, a name that its gradient rules need")
        # `out` is a function of the inputs, and a rule gives their whole gradient, so nothing is pulled back to it.
        needs = refilled(self.inputs, needed)
        wanted = tuple(name for name in self.inputs if name != "out" and any(leaves(needs[name])))
        attrs = {**self.attrs, "wanted": frozenset(wanted)}
        gradients = Call(gradient_op, self.mode, {**self.inputs, **added}, attrs, wanted, self).run(choice)
        return [
            gradient
            for name, value in self.inputs.items()
            for gradient in (leaves(gradients[name]) if name in gradients else [None] * len(leaves(value)))
        ]

    def _pull_through_composite(
        self, inputs: dict[str, Any], cotangents: Sequence[Any], needed: list[bool]
    ) -> Gradients:
        operands = [watch(x) if need else x for x, need in zip(leaves(inputs), needed, strict=True)]
        results = leaves(self._in_primitives(refilled(inputs, operands)))
        if len(results) != len(cotangents):
            raise RuleError(f"{self.op.name}: the composite gives {len(results)} results, the kernel {len(cotangents)}")
        pulled = iter(backward(results, cotangents, [x for x, need in zip(operands, needed, strict=True) if need]))
        return [next(pulled) if need else None for need in needed]

    def _in_primitives(self, inputs: dict[str, Any]) -> Any:
        """This op's results from its own composite, or else from differentiating the nearest one below."""
        rule, below = self.op.rules.get("composite") or self.op.rules.get("lowering"), self.below
        if rule is not None:
            return self._decomposed(rule, inputs)
        assert below is not None
        earlier = {name: inputs[name] for name in below.inputs}
        given = [inputs[below.op.cotangent_name(name)] for name in below.wanted or ("out",)]
        needed = [name in self.wanted and x.dtype in FLOATING for name in earlier for x in leaves(earlier[name])]
        pulled = or_zeros(below._pull_through_composite(earlier, leaves(given), needed), leaves(earlier))
        return {name: gradient for name, gradient in refilled(earlier, pulled).items() if name in self.wanted}


def composite_below(op: D) -> D | None:
    """The nearest op, from this one down to the forward, that can be written in primitives."""
    family = [item for item in op.forward.family() if item.order <= op.order]
    return next((item for item in reversed(family) if {"composite", "lowering"} & set(item.rules)), None)


def call(op: Definition, given: dict[str, Any]) -> Any:
    """Trace a forward op."""
    mode = MODE.get()
    inputs = {name: mapped(lift, value) for name, value in given.items() if holds_arrays(value)}
    attrs = {name: value for name, value in given.items() if name not in inputs}
    kind = choose(op, mode)
    if kind is None:
        raise RuleError(f"the composite of {op.name} calls {op.name} itself, which has no kernel")
    if not mode.rules:
        kernels.recording().ops.append(op)

    def run(inputs: dict[str, Any]) -> Any:
        checked = "check" in op.rules and not (mode.rules and op.builtin and mode.rules[-1].builtin)
        return Call(op, mode, inputs, attrs).run(kind, kernels.add_check(op, inputs, attrs) if checked else None)

    # Widening outside the op keeps `out`, and the sums of every order of gradient, in float32 until the end.
    return in_float32(run, inputs) if op.widens else run(inputs)


def in_float32(function: Callable[[Any], Any], inputs: Any) -> Any:
    """Call a function of tensors with half precision widened, and round its results once."""
    tensors = leaves(inputs)
    if not any(x.dtype in HALVES for x in tensors):
        return function(inputs)
    return kernels.rounded(mapped(lift, function(mapped(kernels.widened, inputs))), kernels.half_of(tensors))
