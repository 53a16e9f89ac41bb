"""Evidence for cases/known_faults/scattering.toml."""

import numpy as np

from shown.frameworks import paddle
from shown.routes import STATIC, on_paddle


def assigned(x, index, value):
    out = x.clone()
    out[index] = value
    return out


def paddle_setitem_value_gradient():
    _, dvalue = on_paddle(assigned, [1, 1, 1], np.array([2, 0]), [1, 1], order=1, seeds=[[[1, 2, 3]]])
    return dvalue, [3, 1]


def paddle_scatter_nd_add_empty():
    on_paddle(paddle.scatter_nd_add, [1, 2], np.zeros((0, 1), "int64"), [])


def paddle_scatter_scalar_index():
    _, dupdates = on_paddle(paddle.scatter, np.ones((2, 2)), np.array(1), [3, 4], order=1, variant=STATIC)
    return dupdates.shape, (2,)


def paddle_index_put_broadcast():
    inputs = np.ones((2, 2)), np.array([[0], [1]]), np.array([0, 1]), np.ones((2, 2))
    on_paddle(lambda x, i, j, value: paddle.index_put(x, (i, j), value), *inputs, order=1, variant=STATIC)


def paddle_index_put_mask():
    inputs = [1, 2], np.array([True, False]), [5]
    on_paddle(lambda x, mask, value: paddle.index_put(x, (mask,), value), *inputs, order=1, variant=STATIC)


def paddle_index_put_mask_order_2():
    inputs = np.ones((2, 3)), np.array([True, False]), np.ones(3)
    on_paddle(lambda x, mask, value: paddle.index_put(x, (mask,), value), *inputs, order=2, variant=STATIC)


def paddle_setitem_empty_index():
    on_paddle(lambda x, index: assigned(x, index, 0.1), np.ones((2, 2)), np.zeros(0, "int64"))
