"""Evidence for cases/known_faults/products.toml."""

import ctypes
import platform

import numpy as np

from shown.frameworks import needs_onednn_bfloat16, paddle, torch
from shown.routes import FORWARD, STATIC, on_paddle, paddle_static

M_PERTURB = -6


def ones(*shapes, dtype="float64"):
    return [np.ones(shape, dtype) for shape in shapes]


def transposed_linear(x, weight, bias):
    return paddle._C_ops.linear_v2(x, weight, bias, True)


def on_used_memory(compute, shape, dtype="float64"):
    """Several results, each computed after some blocks of its size were filled with sevens and freed.

    A result may still get a block that holds zeros, so glibc is also told to fill each one that it hands out.
    """
    mallopt = ctypes.CDLL(None).mallopt if platform.libc_ver()[0] == "glibc" else lambda *_: None
    results = []
    mallopt(M_PERTURB, 0xBF)
    try:
        for _ in range(8):
            blocks = [paddle.full(shape, 7, dtype) for _ in range(64)]
            blocks.clear()
            results.append(compute())
    finally:
        mallopt(M_PERTURB, 0)
    return np.array(results)


def paddle_matmul_unequal_ranks_backward():
    on_paddle(paddle.matmul, *ones((2, 1, 3, 4), (2, 4, 2)), order=1)


def paddle_matmul_unequal_ranks_static():
    x, y = ones((2, 1, 3, 4), (2, 4, 5))
    with paddle_static():
        return paddle.matmul(paddle.static.data("x", x.shape), paddle.static.data("y", y.shape)).shape, (x @ y).shape


def paddle_matmul_unequal_ranks_composite():
    on_paddle(paddle.matmul, *ones((2, 1, 3, 4), (2, 4, 5)), order=2, variant=STATIC)


def paddle_matmul_empty_batch_shape():
    x, y = ones((0, 1, 3, 4), (0, 4, 5))
    return on_paddle(paddle.matmul, x, y)[0].shape, (x @ y).shape


def paddle_matmul_complex_composite():
    dx, _ = on_paddle(paddle.matmul, [[1 + 2j]], [[3 + 4j]], order=1, dtype="complex128", variant=STATIC)
    return dx, [[3 - 4j]]


def paddle_matmul_complex_double_gradient():
    found = on_paddle(paddle.matmul, [[1 + 2j]], [[3 + 4j]], order=2, seeds=[[1], [1j, 0]], dtype="complex128")
    return found[1], [[-1j]]


def paddle_matmul_vector_double_gradient_shape():
    return on_paddle(paddle.matmul, [1, 2], [3, 4], order=2)[2].shape, ()


def paddle_matmul_vector_by_batch_double_gradient():
    on_paddle(paddle.matmul, *ones(4, (2, 4, 3)), order=2)


def paddle_bmm_empty_inner_size():
    found = on_used_memory(lambda: on_paddle(paddle.bmm, *ones((2, 3, 0), (2, 0, 3)))[0], (2, 3, 3))
    return found, np.zeros(found.shape)


def paddle_linear_empty_inner_size():
    found = on_used_memory(lambda: on_paddle(transposed_linear, *ones((1, 2, 0), (2, 0)), [1, 2])[0], (1, 2, 2))
    return found, np.broadcast_to([1, 2], found.shape)


@needs_onednn_bfloat16
def paddle_linear_bfloat16_empty_inner_size():
    linear, inputs = paddle.nn.functional.linear, ones((0, 64), (64, 64), 64, dtype="bfloat16")
    found = on_used_memory(lambda: on_paddle(linear, *inputs, order=1, variant=STATIC)[1], (64, 64), "bfloat16")
    return found, np.zeros(found.shape)


def paddle_linear_transposed_double_gradient():
    on_paddle(transposed_linear, *ones((2, 3, 4), (5, 4), 5), order=2)


def paddle_addmm_float32_factors():
    return on_paddle(lambda *x: paddle.addmm(*x, beta=0.3), [[1]], [[0]], [[0]])[0], [[0.3]]


def paddle_baddbmm_empty():
    on_paddle(paddle.baddbmm, *ones((1, 0, 1), (1, 0, 1), (1, 1, 1)))


def paddle_baddbmm_unknown_batch():
    on_paddle(paddle.baddbmm, *ones(*[(2, 2, 2)] * 3), variant=FORWARD, shapes="unknown")


def paddle_kron_empty_crash():
    on_paddle(paddle.kron, *ones((0, 1), (1, 1)), order=1, variant=STATIC)


def paddle_kron_empty_unknown_sizes():
    inputs, seeds = ones((0, 3), (4, 0)), [ones((0, 0))]
    on_paddle(paddle.kron, *inputs, order=1, seeds=seeds, wrt=[0], variant=STATIC, shapes="unknown")


@needs_onednn_bfloat16
def paddle_matmul_bfloat16_empty_inner_size():
    inputs = ones((64, 0), (0, 64), dtype="bfloat16")
    found = on_used_memory(lambda: on_paddle(paddle.matmul, *inputs, variant=STATIC)[0], (64, 64), "bfloat16")
    return found, np.zeros(found.shape)


def torch_kron_transposed():
    torch.kron(torch.ones(2, 3), torch.ones(2, 4).T)
