"""Evidence for cases/known_faults/selection.toml."""

import numpy as np

from shown.frameworks import jnp, paddle, torch
from shown.routes import FORWARD, STATIC, on_jax, on_paddle, on_torch


def paddle_masked_fill_value_gradient():
    return on_paddle(paddle.masked_fill, [1, 2, 3], np.array([True, True, False]), 5, order=1)[1], 2


def paddle_extreme_double_gradient_ties():
    # dx is linear in dy, so its derivative in dy is its value at dy = 1.
    dx, _ = on_paddle(paddle.maximum, [1], [1], order=1)
    return on_paddle(paddle.maximum, [1], [1], order=2, seeds=[[1], [1, 0]])[2], dx


def paddle_fmax_composite_unknown_sizes():
    x, y, shapes = np.ones((1, 1, 2)), np.zeros((3, 1)), [(-1, 1, -1), (-1, -1)]
    found = on_paddle(paddle.fmax, x, y, order=1, seeds=[[np.ones((1, 3, 2))]], variant=STATIC, shapes=shapes)
    return found[1].shape, y.shape


def paddle_masked_fill_decomposed_unknown_sizes():
    inputs = np.ones((1, 1, 2)), np.ones((3, 1), bool), 5
    on_paddle(paddle.masked_fill, *inputs, variant=FORWARD, shapes=[(-1, 1, -1), (-1, 1), ()])


def paddle_clip_decomposed_float32_bounds():
    return on_paddle(lambda x: paddle.clip(x, 0.1), [0], variant=FORWARD)[0], [0.1]


def paddle_clip_to_one_value():
    return on_paddle(lambda x: paddle.clip(x, 0.5, 0.5), [0.5], order=1)[0], [0]


def torch_clip_to_one_value():
    return on_torch(lambda x: torch.clip(x, 0.5, 0.5), [0.5], order=1)[0], [0]


def jax_clip_to_one_value():
    return on_jax(lambda x: jnp.clip(x, 0.5, 0.5), [0.5], order=1)[0], [0]


def paddle_extreme_composite_near_tie():
    return on_paddle(paddle.maximum, [0], [1e-16], order=1, variant=STATIC), [[0], [1]]
