"""Differentiable products with the Jacobian, in PyTorch's convention for complex numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optest.backends.base import Composition, Function
from optest.backends.forward import of_wrt
from optest.backends.jax_backend import private, stops

_MOVING = frozenset(
    "broadcast_in_dim convert_element_type custom_jvp_call jit pjit reshape slice squeeze transpose".split()
)
_CHOOSING = frozenset("abs clamp cummax cummin max min reduce_max reduce_min reduce_window_max sort top_k".split())


def vjp(function: Function, arguments: Sequence[Any], wrt: Sequence[int], cotangents: Sequence[Any]) -> list[Any]:
    results, pull_back = _linearised(function, arguments, wrt)
    weights = [_suited(_conjugate(cotangent), result) for cotangent, result in zip(cotangents, results, strict=True)]
    return [_conjugate(gradient) for gradient in pull_back(tuple(weights))]


def recorded(function: Function, wrt: Sequence[int]) -> Function:
    """The forward that training runs, which for a `custom_vjp` or `custom_jvp` is code of its own."""
    return lambda *inputs: _linearised(function, inputs, wrt)[0]


def jvp(function: Function, arguments: Sequence[Any], wrt: Sequence[int], tangents: Sequence[Any]) -> Any:
    return jax.jvp(of_wrt(function, arguments, wrt), [arguments[at] for at in wrt], list(tangents))[1]


def under_jvp(function: Function, wrt: Sequence[int]) -> Function:
    """The outputs that forward mode returns, which a `custom_jvp` computes in its rule."""

    def outputs(*inputs: Any) -> Sequence[Any]:
        primals = [inputs[at] for at in wrt]
        return jax.jvp(of_wrt(function, inputs, wrt), primals, primals)[0]

    return outputs


def _linearised(function: Function, arguments: Sequence[Any], wrt: Sequence[int]) -> Any:
    return jax.vjp(of_wrt(function, arguments, wrt), *(arguments[position] for position in wrt))


def _conjugate(value: Any) -> Any:
    return jax.lax.conj(value) if jnp.iscomplexobj(value) else value


def _suited(cotangent: Any, result: Any) -> Any:
    """A result of the wrong dtype is for the check of that result to report, not a reason to have no gradient."""
    dtype = jnp.result_type(result)
    if not jnp.issubdtype(dtype, jnp.inexact):
        return np.zeros(jnp.shape(result), jax.dtypes.float0)
    return cotangent if cotangent.dtype == dtype else cotangent.astype(dtype)


def composition(closed: Any) -> Composition | None:
    names = [equation.primitive.name for equation in private.equations(closed.jaxpr)]
    if not all(map(private.has_rule_of_jax, private.equations(closed.jaxpr))):
        return None
    return Composition(
        sum(name not in _MOVING for name in names),
        sum((name in _CHOOSING) + (name in ("sort", "top_k")) for name in names),
        any(name in ("eig", "eigh", "svd") for name in names),
        is_whole=not stops.contains_stops(closed),
    )
