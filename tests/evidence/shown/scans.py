"""Evidence for cases/known_faults/scans.toml."""

import numpy as np

from shown.frameworks import jax, jnp, paddle, torch
from shown.routes import STATIC, on_jax, on_paddle, on_torch, paddle_static, torch_fixed_sizes


def paddle_cumprod(x):
    return paddle.cumprod(x, -1)


def paddle_logcumsumexp(x):
    return paddle.logcumsumexp(x, x.ndim - 1)


def torch_cumprod(x):
    return torch.cumprod(x, -1)


def torch_logcumsumexp(x):
    return torch.logcumsumexp(x, -1)


def paddle_cumprod_exclusive_reversed():
    (dx,) = on_paddle(lambda x: paddle._C_ops.cumprod(x, -1, True, True), [2, 3, 5], order=1, variant=STATIC)
    return dx, [0, 5, 3 + 1]


def paddle_cumprod_complex():
    (dx,) = on_paddle(paddle_cumprod, [1 + 2j, 3 + 4j], order=1, seeds=[[[0, 1]]], dtype="complex128", variant=STATIC)
    return dx, [3 - 4j, 1 - 2j]


def paddle_cumprod_second_order():
    return on_paddle(paddle_cumprod, [0, 0], order=2, seeds=[[[0, 1]]], variant=STATIC)[0], [1, 1]


def paddle_cumprod_second_order_rounding():
    return on_paddle(paddle_cumprod, [1e-16, 2e-16], order=2, variant=STATIC)[0], [1, 1]


def paddle_cumsum_flattened_unknown_sizes():
    with paddle_static():
        return paddle.cumsum(paddle.static.data("x", [-1, -1])).shape, [-1]


def paddle_logcumsumexp_second_order():
    return on_paddle(paddle_logcumsumexp, np.zeros((2, 2)), order=2, variant=STATIC)[0], np.zeros((2, 2))


def paddle_logcumsumexp_zero_cotangent():
    found = on_paddle(paddle_logcumsumexp, [0, 1], order=2, seeds=[[[0, 1]], [[1, 0]]], variant=STATIC)
    return found[1], [1, 1 / (1 + np.e)]


def torch_logcumsumexp_zero_cotangent():
    return on_torch(torch_logcumsumexp, [0, 1], order=2, seeds=[[[0, 1]], [[1, 0]]])[1], [1, 1 / (1 + np.e)]


def torch_logcumsumexp_half_backward():
    return on_torch(torch_logcumsumexp, [150, 150], order=1, dtype="bfloat16")[0], [1.5, 0.5]


def torch_cumprod_second_order_tiny():
    return on_torch(torch_cumprod, [1e-16, 2e-16], order=2)[0], [1, 1]


def torch_cumprod_second_order_tiny_below_float64():
    return on_torch(torch_cumprod, [1e-8, 2e-8], order=2, dtype="float32")[0], [1, 1]


def torch_cumprod_second_order_rounding():
    found = on_torch(torch_cumprod, [0.003, 1.7, 1.3], order=2, seeds=[[[0, 0, 1]], [[1, 0, 0]]], dtype="bfloat16")
    return found[0], [0, 1.3, 1.7]


def torch_cumprod_fixes_sizes():
    return torch_fixed_sizes(torch_cumprod, np.ones((3, 5)), order=2, variant="forward"), []


def torch_cumprod_float16_second_order_overflow():
    return on_torch(torch_cumprod, [1e-5, 1], order=2, dtype="float16")[0], [1, 1]


def torch_cumprod_float16_underflow():
    return on_torch(torch_cumprod, [1e-4, 1e-4], order=1, seeds=[[[0, 1]]], dtype="float16")[0], [1e-4, 1e-4]


def torch_logcumsumexp_float32_backward():
    return on_torch(torch_logcumsumexp, [4096, 4096], order=1, dtype="float32")[0], [1.5, 0.5]


def paddle_logcumsumexp_float32_composite():
    found = on_paddle(lambda x: paddle.logcumsumexp(x, 0), [4096, 4096], order=1, dtype="float32", variant=STATIC)
    return found[0], [1.5, 0.5]


def jax_cumsum_half_partial_sums():
    return on_jax(jnp.cumsum, [2048, 1, -2048], dtype="float16")[0][-1], 1


def jax_logcumsumexp_half_partial_sums():
    return on_jax(jax.lax.cumlogsumexp, [8] + [0] * 255, dtype="bfloat16")[0][-1], np.log(np.exp(8) + 255)
