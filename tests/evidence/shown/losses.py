"""Evidence for cases/known_faults/losses.toml."""

from functools import partial

import numpy as np

from shown.frameworks import paddle, torch
from shown.routes import FORWARD, STATIC, on_paddle, on_torch, paddle_ops, torch_fixed_sizes


def paddle_logit_loss_at_zero():
    loss = partial(paddle.nn.functional.binary_cross_entropy_with_logits, reduction="none")
    return on_paddle(loss, [0], [0], order=1, wrt=[0])[0], [0.5]


def paddle_bce_loss_unknown_sizes():
    ops = paddle_ops(paddle.nn.functional.binary_cross_entropy, [0.5], [1], order=1, wrt=[0], shapes="unknown")
    return "bce_loss_grad" in ops, False


def paddle_huber_loss_float32_delta():
    return on_paddle(partial(paddle.nn.functional.smooth_l1_loss, delta=0.3), [2], [0], order=1)[0], [0.3]


def paddle_kldiv_loss_float32_batch_size():
    loss = partial(paddle.nn.functional.kl_div, reduction="batchmean")
    return on_paddle(loss, [[-1], [0], [0]], np.ones((3, 1)), variant=FORWARD)[0], 1 / 3


def torch_huber_loss_decomposed_at_zero():
    return on_torch(torch.nn.functional.huber_loss, [0], [0], order=2, wrt=[0], variant="forward")[0], [1]


def torch_logit_loss_decomposed_at_zero():
    loss = torch.nn.functional.binary_cross_entropy_with_logits
    return on_torch(loss, [0], [0], order=2, wrt=[0], variant="forward")[0], [0.25]


def torch_bce_loss_double_backward_epsilon():
    return on_torch(torch.nn.functional.binary_cross_entropy, [0.001], [1], order=2, wrt=[0])[0], [1 / 0.001**2]


def torch_losses_fix_sizes():
    x = np.ones((3, 5))
    return torch_fixed_sizes(torch.nn.functional.huber_loss, x, x, order=2, variant="forward"), []


def paddle_kldiv_loss_unknown_batch_size():
    loss = partial(paddle.nn.functional.kl_div, reduction="batchmean")
    return on_paddle(loss, -np.ones((3, 1)), np.ones((3, 1)), variant=FORWARD, shapes="unknown")[0], 3 / 3


def paddle_bce_loss_second_order_cancels():
    x, loss = 0.9999, partial(paddle.nn.functional.binary_cross_entropy, reduction="none")
    return on_paddle(loss, [x], [1], order=2, wrt=[0], dtype="float32", variant=STATIC)[0], [1 / x**2]


def torch_bce_loss_float16_underflow():
    loss = partial(torch.nn.functional.binary_cross_entropy, reduction="none")
    return on_torch(loss, [2**-10], [0], order=1, dtype="float16", seeds=[[2**-16]])[0], [2**-16 / (1 - 2**-10)]
