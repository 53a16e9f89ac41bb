"""Evidence for cases/known_faults/joining.toml."""

from shown.frameworks import paddle
from shown.routes import on_paddle


def paddle_join_order_2_without_gradient():
    on_paddle(lambda a, b: paddle.concat([a, b]), [1], [1], order=2, wrt=[1])


def paddle_meshgrid_frozen_input():
    on_paddle(paddle.meshgrid, [1, 2], [3], order=1, wrt=[1])


def paddle_unused_output_crash():
    on_paddle(lambda x: paddle.unstack(x)[0], [[1], [2]], order=1)
