"""Evidence for cases/known_faults/shapes.toml."""

import numpy as np

from shown.frameworks import paddle
from shown.routes import FORWARD, STATIC, on_paddle, paddle_ops


def kernels_left(name, function, shape):
    """How often the decomposed program holds the op: with unknown sizes, and with known ones."""
    declared = [size if size == 1 else -1 for size in shape]
    return [paddle_ops(function, np.ones(shape), variant=FORWARD, shapes=[s]).count(name) for s in (declared, shape)]


def paddle_expand_order_2():
    on_paddle(lambda x: paddle.expand(x, [2, 2, 3]), np.ones((2, 1)), order=2, variant=STATIC)


def paddle_flatten_unknown_sizes():
    return kernels_left("flatten", paddle.flatten, (2, 3))


def paddle_squeeze_unknown_sizes():
    return kernels_left("squeeze", lambda x: paddle.squeeze(x, 0), (1, 2, 3))


def paddle_unsqueeze_unknown_sizes():
    return kernels_left("unsqueeze", lambda x: paddle.unsqueeze(x, 0), (2, 3))
