"""Evidence for cases/known_faults/windows.toml."""

import numpy as np

from shown.frameworks import paddle
from shown.routes import FORWARD, STATIC, on_paddle, paddle_ops
from shown.shapes import kernels_left


def padded(value):
    return lambda x: paddle.nn.functional.pad(x, [1, 0], value=value)


def paddle_pad_order_2():
    return on_paddle(padded(7.0), [1], order=2, seeds=[[1], [2]])[1], [0, 2]


def paddle_pad_value_float32():
    return on_paddle(padded(0.1), [1], shapes="unknown")[0], [0.1, 1]


def paddle_diag_padding_float32():
    return on_paddle(lambda x: paddle.diag(x, padding_value=0.1), [1, 2])[0], [[1, 0.1], [0.1, 2]]


def paddle_diag_empty_diagonal():
    on_paddle(lambda x: paddle.diag(x, -1), [[1, 2]], variant=FORWARD)


def paddle_slice_start_beyond_end():
    on_paddle(lambda x: paddle.slice(x, [0], [2], [9]), [1], order=1, variant=STATIC)


def paddle_slice_unknown_sizes():
    programs = [
        paddle_ops(lambda x: paddle.slice(x, [0], [1], [3]), np.ones(4), order=1, shapes=shapes)
        for shapes in ("unknown", None)
    ]
    return [program.count("slice_grad") for program in programs]


def paddle_diag_unknown_sizes():
    return kernels_left("diag", paddle.diag, (2, 3))


def paddle_pad_value_float32_compiled():
    def pad(x):
        return paddle.nn.functional.pad(x, [1, 0], value=0.1)

    return on_paddle(paddle.jit.to_static(pad, full_graph=True, backend=None), [1])[0], [0.1, 1]
