"""The four ops that every tool checks, at any size."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import torch

from optest import Float, Index

jax.config.update("jax_enable_x64", True)

SHAPES = {100: (10, 10), 6_000: (30, 200), 10_000: (100, 100), 10**6: (1000, 1000), 10**7: (10_000, 1000)}


@dataclass(frozen=True)
class Op:
    """Each function takes the inputs in order. A fault is planted in the gradient of the first."""

    name: str
    inputs: Callable[[tuple[int, int]], dict]
    numpy: Callable
    torch: Callable
    jax: Callable

    def arrays(self, size):
        rng, shape = np.random.default_rng(0), SHAPES[size]
        return [
            rng.uniform(-2, 2, spec.shape) if isinstance(spec, Float) else rng.integers(0, shape, spec.shape)
            for spec in self.inputs(shape).values()
        ]


def softmax(x):
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def gather(x, index):
    return x[index[:, 0], index[:, 1]]


OPS = (
    Op(
        "p-norm",
        lambda shape: {"x": Float(shape)},
        lambda x: np.linalg.norm(x, 2.7, 1),
        lambda x: torch.linalg.vector_norm(x, 2.7, 1),
        lambda x: jnp.linalg.norm(x, 2.7, 1),
    ),
    Op(
        "dot",
        lambda shape: {"x": Float(shape), "y": Float(shape)},
        lambda x, y: (x * y).sum(-1),
        lambda x, y: torch.linalg.vecdot(x, y),
        lambda x, y: jnp.vecdot(x, y),
    ),
    Op(
        "gather_nd",
        lambda shape: {"x": Float(shape), "index": Index((shape[0] * shape[1], 2), into="x", axis=(0, 1))},
        gather,
        gather,
        gather,
    ),
    Op("softmax", lambda shape: {"x": Float(shape)}, softmax, lambda x: torch.softmax(x, -1), jax.nn.softmax),
)
