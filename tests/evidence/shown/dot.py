"""Evidence for cases/known_faults/dot.toml."""

import numpy as np

from shown.frameworks import paddle
from shown.routes import STATIC, on_paddle


def paddle_dot_complex_composite():
    return on_paddle(paddle.dot, [1 + 2j], [3 + 4j], order=1, dtype="complex128", variant=STATIC)[0], [3 - 4j]


def paddle_dot_empty_unknown_order_2():
    x = np.zeros((0, 3))
    on_paddle(paddle.dot, x, x, order=2, variant=STATIC, shapes="unknown", seeds=[[np.zeros(0)], [x, x]])
