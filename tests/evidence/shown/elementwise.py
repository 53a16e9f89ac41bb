"""Evidence for cases/known_faults/elementwise.toml."""

import numpy as np

from shown.frameworks import needs_onednn_bfloat16, paddle
from shown.routes import STATIC, on_paddle, paddle_ops


def paddle_complex_composite_unconjugated():
    return on_paddle(paddle.sin, [1 + 2j], order=1, dtype="complex128", variant=STATIC)[0], np.cos([1 - 2j])


def paddle_complex_double_gradient_unconjugated():
    return on_paddle(paddle.sin, [1 + 2j], order=2, dtype="complex128")[0], -np.sin([1 - 2j])


def paddle_complex_exp_in_float32():
    return on_paddle(paddle.exp, [1], dtype="complex128")[0], [np.e]


@needs_onednn_bfloat16
def paddle_bfloat16_multiply_overwrites():
    def products(x, y):
        u = x + y
        return u * y, x * u

    return on_paddle(products, [2], [3], dtype="bfloat16", variant=STATIC)[1], [2 * (2 + 3)]


@needs_onednn_bfloat16
def paddle_bfloat16_divide_swapped():
    return on_paddle(paddle.sqrt, [4, 16], order=1, dtype="bfloat16", variant=STATIC)[0], [1 / 4, 1 / 8]


def paddle_broadcast_composite_order_2():
    on_paddle(paddle.add, np.ones((2, 1, 5)), np.ones((3, 1)), order=2, variant=STATIC)


def paddle_elementwise_unknown_sizes():
    return "atan_grad" in paddle_ops(paddle.atan, [[1]], order=1, shapes="unknown"), False
