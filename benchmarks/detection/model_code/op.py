"""The form of model code: a function, its PyTorch reference and ordinary tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from benchmarks.detection.kernel import Fault

Function = Callable[..., Any]

HALVES = (torch.bfloat16, torch.float16)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple) else (results,)


def widened(tensor: Any) -> Any:
    return tensor.float() if tensor is not None and tensor.dtype in HALVES else tensor


@dataclass(frozen=True, eq=False)
class Fused:
    """A kernel with a backward of its own. Half precision is computed in float32 and rounded once.

    `backward` takes the inputs and then the cotangents. It may also name `needs`, which says of each input whether it
    wants a gradient.
    """

    forward: Function
    backward: Function
    # Whether the cotangent of an unused output is zeros, and not None.
    materializes: bool = True

    def __call__(self, *inputs: Any) -> Any:
        return _Rules.apply(self, *inputs)


class _Rules(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Fused, *inputs: Any) -> Any:
        ctx.kernel = kernel
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(kernel.materializes)
        outputs = tuple(out.to(inputs[0].dtype) for out in as_tuple(kernel.forward(*map(widened, inputs))))
        return outputs if len(outputs) > 1 else outputs[0]

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        rule = ctx.kernel.backward
        named = {"needs": ctx.needs_input_grad[1:]} if "needs" in inspect.signature(rule).parameters else {}
        return None, *as_tuple(rule(*map(widened, (*ctx.saved_tensors, *cotangents)), **named))


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    # Draws the arguments. Every floating one is then cast to `dtype`, and wants a gradient unless `order` is 0.
    draw: Callable[[], Sequence[Any]]
    function: Function
    reference: Function
    dtype: torch.dtype = torch.float32
    # Why optest is known not to pass it, though it is correct. It is run and counted like the others.
    limit: str = ""
    # The positions of arguments that are not cast, such as an optimizer's state.
    float32_inputs: tuple[int, ...] = ()
    order: int = 1

    @property
    def title(self) -> str:
        return f"{self.name}, {str(self.dtype).removeprefix('torch.')}"

    def inputs(self, seed: int) -> tuple[Any, ...]:
        with torch.random.fork_rng(devices=()):
            torch.manual_seed(seed)
            drawn = self.draw()
        return tuple(
            x.to(torch.float32 if position in self.float32_inputs else self.dtype).requires_grad_(self.order > 0)
            if x.is_floating_point()
            else x
            for position, x in enumerate(drawn)
        )

    def fault(
        self, mistake: str, function: Function | None = None, *, raises: bool = False, limit: str = "", **rules: Any
    ) -> Fault:
        """Give the wrong function, or the rules of a `Fused` that differ."""
        return Fault(mistake, replace(self, function=function or replace(self.function, **rules)), self, raises, limit)


def fused(
    name: str,
    draw: Callable[[], Sequence[Any]],
    forward: Function,
    backward: Function,
    dtype: torch.dtype = torch.float32,
    reference: Function | None = None,
    materializes: bool = True,
) -> Op:
    """Without a reference, the correct forward is one, with the gradient that autograd gives it."""
    return Op(name, draw, Fused(forward, backward, materializes), reference or forward, dtype)


def normal(*shapes: tuple[int, ...]) -> Callable[[], list[Any]]:
    return lambda: [torch.randn(shape) for shape in shapes]
