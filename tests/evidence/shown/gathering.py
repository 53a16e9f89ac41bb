"""Evidence for cases/known_faults/gathering.toml."""

from functools import partial

import numpy as np

from shown.frameworks import jnp, paddle, torch
from shown.routes import FORWARD, STATIC, on_jax, on_paddle, on_torch


def paddle_index_select_negative():
    return on_paddle(paddle.index_select, [1, 2, 3], np.array([-1]), order=1, seeds=[[5]])[0], [0, 0, 5]


def paddle_index_select_empty():
    found = on_paddle(partial(paddle.index_select, axis=-1), np.ones((0, 1)), np.array([0]), variant=FORWARD)
    return found[0].shape, (0, 1)


def paddle_gather_scalar_index():
    on_paddle(partial(paddle.gather, axis=1), np.ones((2, 3)), np.array(1), order=1, variant=STATIC)


def paddle_index_sample_empty():
    on_paddle(paddle.index_sample, np.ones((2, 3)), np.zeros((2, 0), "int64"), variant=FORWARD)


def paddle_embedding_empty():
    on_paddle(paddle.nn.functional.embedding, np.zeros((0, 4), "int64"), np.ones((5, 3)), variant=FORWARD)


def paddle_embedding_unknown_rows():
    on_paddle(paddle.nn.functional.embedding, np.array([0]), [[1]], shapes=[(1,), (-1, -1)])


def torch_embedding_padding_decomposed():
    embedding = partial(torch.nn.functional.embedding, padding_idx=0)
    found = on_torch(embedding, np.array([0, 1]), [[0], [1]], order=1, seeds=[[[[2], [3]]]], variant="forward")
    return found[0], [[0], [3]]


def torch_embedding_empty_order_2():
    on_torch(torch.nn.functional.embedding, np.zeros(0, "int64"), [[0], [1]], order=2)


def paddle_embedding_half_sum():
    found = on_paddle(paddle.nn.functional.embedding, np.zeros(4096, "int64"), [[1]], order=1, dtype="float16")
    return found[0], [[4096]]


def paddle_embedding_scalar_index_shape():
    return on_paddle(paddle.nn.functional.embedding, np.array(1), [[2], [3]], variant=FORWARD)[0].shape, (1,)


def paddle_embedding_scalar_index_gradient():
    on_paddle(paddle.nn.functional.embedding, np.array(1), np.ones((2, 2)), order=1, variant=FORWARD)


def torch_embedding_half_sum():
    found = on_torch(torch.nn.functional.embedding, np.zeros(4096, "int64"), [[0]], order=1, dtype="float16")
    return found[0], [[4096]]


def paddle_index_select_half_sum():
    found = on_paddle(paddle.index_select, [0], np.zeros(512, "int64"), order=1, dtype="bfloat16")
    return found[0], [512]


def jax_index_select_half_sum():
    found = on_jax(jnp.take, [0], np.zeros(512, "int64"), order=1, dtype="bfloat16")
    return found[0], [512]


def torch_index_select_half_sum():
    found = on_torch(lambda x, at: x[at], [0], np.zeros(512, "int64"), order=1, dtype="bfloat16")
    return found[0], [512]
