"""A composite gradient rule in a framework's own ops, and derivatives of any order from it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from optest.errors import RouteNotTaken
from optest.prim.rules import Rule, gradient_results, leaves

if TYPE_CHECKING:
    from optest.backends.base import Function, Request, Vjp

# The variant of the composite route that runs such a rule.
GRADIENT_RULE = "gradient-rule"
TITLE = "composite_grad_api"
# What a rule may name besides the inputs and the attrs.
OFFERED = ("out", "out_grad", "wanted")

# Takes the op's outputs, and then the arguments of one order.
Derived = Callable[..., Sequence[Any]]


@dataclass(frozen=True)
class GradientRule:
    function: Callable[..., Any]
    # Given the inputs by position, the op's arguments by keyword.
    keywords: Callable[..., Mapping[str, Any]]
    # By keyword, the position of an input, or those of a list of inputs.
    positions: Mapping[str, Any]

    @property
    def takes_out(self) -> bool:
        rule = Rule.of(self.function, TITLE)
        return rule.takes_all or "out" in rule.names

    def __call__(
        self, inputs: Sequence[Any], wrt: Collection[int], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> dict[int, Any]:
        """By position, the gradients that are not None."""
        wanted = {name: at for name, at in self.positions.items() if any(each in wrt for each in leaves(at))}
        out, out_grad = (each[0] if len(each) == 1 else tuple(each) for each in (outputs, cotangents))
        rule = Rule.of(self.function, TITLE)
        given = {**self.keywords(*inputs), "out": out, "out_grad": out_grad, "wanted": frozenset(wanted)}
        gradients = gradient_results(rule, rule.call(rule.select(given)), wanted, self.positions)
        pairs = zip(leaves(wanted), gradients, strict=True)
        return {at: gradient for at, gradient in pairs if at in wrt and gradient is not None}


def derived(request: Request, vjp: Vjp, zeros_like: Callable[[Any], Any]) -> Derived:
    """The derivative of the request's order, as a function of the op's outputs and of that order's arguments.

    The outputs come in as constants. What a higher order pulls back to them, the rule takes on to the inputs, so the
    op's own backward never runs, and need not exist yet.
    """
    rule, arity = request.gradient, request.arity
    assert rule is not None

    def pulled(outputs: Sequence[Any], inputs: Sequence[Any], cotangents: Sequence[Any]) -> dict[int, Any]:
        given = dict(zip(request.outputs, cotangents, strict=True))
        every = [given[at] if at in given else zeros_like(output) for at, output in enumerate(outputs)]
        return rule(inputs, request.wrt, outputs, every)

    def first(outputs: Sequence[Any], *arguments: Any) -> Sequence[Any]:
        gradients = pulled(outputs, arguments[:arity], arguments[arity:])
        return [gradients[at] if at in gradients else zeros_like(arguments[at]) for at in request.wrt]

    def stepped(function: Derived, count: int, wrt: Sequence[int]) -> Derived:
        def flat(*both: Any) -> Sequence[Any]:
            return function(both[count:], *both[:count])

        def step(outputs: Sequence[Any], *arguments: Any) -> Sequence[Any]:
            through = [count + at for at in request.outputs] * rule.takes_out
            found = vjp(flat, [*arguments[:count], *outputs], [*wrt, *through], arguments[count:])
            further = pulled(outputs, arguments[:arity], found[len(wrt) :]) if through else {}
            return [x + further[at] if at in further else x for at, x in zip(wrt, found, strict=False)]

        return step

    function: Derived = first
    count, wrt, results = arity, request.wrt, len(request.outputs)
    for _ in range(request.order - 1):
        count, wrt, results = count + results, (*wrt, *range(count, count + results)), len(wrt)
        function = stepped(function, count, wrt)
    return function


def derivative(request: Request, vjp: Vjp, zeros_like: Callable[[Any], Any]) -> Function:
    """The same, with the forward run first."""
    function = derived(request, vjp, zeros_like)
    return lambda *arguments: tuple(function(request.function(*arguments[: request.arity]), *arguments))


def proof(request: Request, ops: Collection[str], others: Collection[str], kernels: Collection[str]) -> str:
    """`ops` are all that the rule calls: `others` are no primitives, and `kernels` are the op's own gradient."""
    if kernels:
        raise RouteNotTaken(f"{TITLE} calls {_listed(kernels)}, the gradient kernel that it should decompose")
    text = f"{TITLE} gave the gradient, and came down to {_listed(ops) or 'no op'}."
    text += f" Not primitives: {_listed(others)}." if others else " All are primitives." * bool(ops)
    return text + " The rule was then differentiated." * (request.order > 1)


def _listed(names: Collection[str]) -> str:
    return ", ".join(sorted(set(names)))
