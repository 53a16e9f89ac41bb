"""Evidence for cases/known_faults/arithmetic.toml."""

import numpy as np

from shown.frameworks import jnp, paddle, torch
from shown.routes import STATIC, on_jax, on_paddle, on_torch
from shown.torch_routes import along

SMALL = 2.0**-12


def paddle_lerp_no_weight_gradient():
    return on_paddle(paddle.lerp, [1], [3], [0.5], order=1)[2], [3 - 1]


def paddle_complex_pow_conjugates_cotangent():
    return on_paddle(paddle.pow, [2], [2], order=1, seeds=[[1j]], dtype="complex128")[0], [4j]


def paddle_elementwise_pow_composite_zero_base():
    dx, dy = on_paddle(paddle.pow, [0, 0], [2, 0], order=1, variant=STATIC)
    return [dy[0], dx[1]], [0, 0]


def paddle_broadcast_empty_higher_order():
    on_paddle(paddle.multiply, np.ones((2, 1, 0)), np.ones((3, 1)), order=2)


def paddle_broadcast_empty_higher_order_shape():
    return on_paddle(paddle.multiply, np.ones((2, 1, 5)), np.ones((0, 1)), order=2)[0].shape, (2, 1, 5)


def paddle_atan2_broadcast_unknown_sizes():
    on_paddle(paddle.atan2, np.ones((2, 1, 5)), np.ones((3, 1)), shapes=[(-1, 1, -1), (-1, -1)])


def torch_pow_mixed_derivative_at_zero_exponent():
    return on_torch(torch.pow, [2], [0], order=2, seeds=[[1], [1, 0]])[1], [1 / 2]


def torch_pow_zero_base_order_2():
    return on_torch(torch.pow, [0], [2.5], order=2)[0], [0]


def jax_pow_zero_to_zero():
    return on_jax(jnp.power, 0, 0, order=1)[0], 0


def torch_pow_half_order_2_overflow():
    found = on_torch(torch.pow, SMALL, SMALL, order=2, wrt=[0], dtype="float16")
    return found[0], SMALL * (SMALL - 1) * SMALL ** (SMALL - 2)


def torch_atan2_half_range():
    return on_torch(torch.atan2, 300, 400, order=1, dtype="float16")[0], 400 / 500**2


def jax_pow_half_order_2_overflow():
    found = on_jax(jnp.power, SMALL, SMALL, order=2, wrt=[0], dtype="float16")
    return found[0], SMALL * (SMALL - 1) * SMALL ** (SMALL - 2)


def jax_atan2_half_range():
    return on_jax(jnp.atan2, 300, 400, order=1, dtype="float16")[0], 400 / 500**2


def torch_divide_half_overflow():
    return on_torch(torch.divide, [1], [2**-9], order=1, seeds=[[0.125]], dtype="float16")[1], [-0.125 * 2**18]


def jax_divide_half_range():
    return on_jax(jnp.divide, [300, 0], [400, 2**-9], order=1, dtype="float16")[1], [-300 / 400**2, 0]


def torch_pow_mixed_tangent_at_zero_exponent():
    return along(lambda v: v[0] ** v[1], [2, 0], [1, 0], [0, 1]), 1 / 2
