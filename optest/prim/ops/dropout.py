"""Dropout with a reproducible mask: an element is kept where `default_rng(seed).random(x.shape) >= p`."""

from __future__ import annotations

from numbers import Real

import numpy as np

from optest.prim import primitives
from optest.prim.authoring import Array, Gradients, builtin, check_choice, require
from optest.prim.ops.reductions import require_real
from optest.prim.tensor import Tensor

dropout = builtin("dropout", tensors=("x",))


@dropout.check
def _(x: Tensor, p: float, mode: str, seed: int) -> None:
    require_real("dropout", x=x)
    require(isinstance(p, Real) and 0 <= p <= 1, "dropout", f"p={p!r} is not a probability from 0 to 1")
    check_choice("dropout", "mode", mode, ("upscale_in_train", "downscale_in_infer"))
    require(isinstance(seed, (int, np.integer)) and seed >= 0, "dropout", f"seed={seed!r} is not a whole number from 0")


def _thinned(x: Array, p: float = 0.5, training: bool = True, mode: str = "upscale_in_train", seed: int = 0) -> Array:
    upscales, out = mode == "upscale_in_train", np.array(x)
    if not training:
        return out if upscales else np.multiply(out, 1 - p, out=out)
    kept = np.random.default_rng(seed).random(x.shape) >= p
    out[~kept] = 0
    return np.divide(out, 1 - p, out=out, where=kept & upscales)


def _masked(x: Tensor, p: float, training: bool, mode: str, seed: int) -> Tensor:
    if not training:
        return x if mode == "upscale_in_train" else x * (1 - p)
    scale = 1 / (1 - p) if mode == "upscale_in_train" and p < 1 else 1
    return primitives.where(primitives.uniform(x.shape, seed) < p, 0, x * scale)


dropout.kernel(_thinned)
dropout.composite(_masked)


@dropout.grad.kernel
def _(out_grad: Array, p: float, training: bool, mode: str, seed: int) -> Gradients:
    return {"x": _thinned(out_grad, p, training, mode, seed)}


@dropout.grad.composite
def _(out_grad: Tensor, p: float, training: bool, mode: str, seed: int) -> Gradients:
    return {"x": _masked(out_grad, p, training, mode, seed)}
