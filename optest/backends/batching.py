"""The vmap route, written once on a framework's `vmap` and `vjp`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from optest.backends.base import Function, Request, Vjp, derivative

# The variant that differentiates the batched op. The others batch the gradient.
GRADIENT_OF_VMAP = "gradient of vmap"


def batched(request: Request, vmap: Callable[..., Function], vjp: Vjp) -> Function:
    if request.variant == GRADIENT_OF_VMAP:
        return derivative(replace(request, function=vmap(request.function, request.axes[: request.arity])), vjp)
    return vmap(derivative(request, vjp), request.axes)
