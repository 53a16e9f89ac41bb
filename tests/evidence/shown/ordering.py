"""Evidence for cases/known_faults/ordering.toml."""

import numpy as np

from shown.frameworks import paddle
from shown.routes import STATIC, on_paddle


def paddle_sort_second_order():
    return on_paddle(paddle.sort, [2, 3, 1], order=2, seeds=[[1], [[2, 3, 5]]], variant=STATIC)[1], [5, 2, 3]


def paddle_sort_empty_second_order():
    on_paddle(paddle.sort, np.ones((3, 0)), order=2, variant=STATIC)


def paddle_topk_empty_static():
    on_paddle(lambda x: paddle.topk(x, 2)[0], np.ones((0, 5)), shapes="unknown")
