"""Evidence for cases/known_faults/reductions.toml."""

import numpy as np

from shown.frameworks import paddle, torch
from shown.routes import FORWARD, STATIC, on_paddle, on_torch


def paddle_prod_at_zero():
    return on_paddle(paddle.prod, [0, 3], order=1)[0], [3, 0]


def paddle_prod_complex():
    return on_paddle(paddle.prod, [1 + 2j, 3 + 4j], order=1, dtype="complex128")[0], [3 - 4j, 1 - 2j]


def paddle_prod_second_order():
    return on_paddle(paddle.prod, [2, 3, 5], order=2, variant=STATIC)[0], [3 + 5, 2 + 5, 2 + 3]


def paddle_any_composite_dtype():
    return on_paddle(paddle.any, [0, 2], variant=FORWARD)[0].dtype.name, "bool"


def paddle_reduce_as_composite_rank():
    on_paddle(paddle.reduce_as, np.ones((2, 3, 4)), np.ones((3, 1)), order=1, wrt=[0], variant=STATIC)


def paddle_var_empty_second_order():
    on_paddle(lambda x: paddle.var(x, -1), np.ones((0, 5)), order=2)


def paddle_mean_all_bfloat16_sum():
    return on_paddle(paddle._C_ops.mean_all, [256, 1, -256], dtype="bfloat16")[0], 1 / 3


def torch_prod_second_order_rounding():
    found = on_torch(torch.prod, [0.003, 1.7, 1.3], order=2, seeds=[[1], [[1, 0, 0]]], dtype="bfloat16")
    return found[0], [0, 1.3, 1.7]


def paddle_max_composite_near_tie():
    return on_paddle(paddle.max, [0, 1e-16], order=1, variant=STATIC)[0], [0, 1]


def paddle_mean_all_bfloat16_gradient_tail():
    gradient = on_paddle(paddle._C_ops.mean_all, [1] * 1025, order=1, dtype="bfloat16")[0]
    return gradient[-1].astype("float32") == gradient[0].astype("float32"), True


def torch_logsumexp_half_backward():
    return on_torch(lambda x: torch.logsumexp(x, 0), [1024, 1024], order=1, dtype="bfloat16")[0], [0.5, 0.5]
