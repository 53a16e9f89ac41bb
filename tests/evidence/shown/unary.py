"""Evidence for cases/known_faults/unary.toml."""

import numpy as np

from shown.frameworks import jnp, paddle, torch
from shown.routes import FORWARD, STATIC, jax_stripped, on_jax, on_paddle, on_torch
from shown.torch_routes import along

# The second derivative of sinc at 0. For |x| up to 1e-4 it holds to 7 digits, and the slope is this times x.
CURVATURE = -(np.pi**2) / 3


def sinc_curvature(x):
    """Two terms of the series."""
    return CURVATURE + np.pi**4 * x**2 / 10


def paddle_angle_composite_zero():
    return on_paddle(paddle.angle, [3 + 4j], order=1, dtype="complex128", variant=STATIC)[0], [1j * (3 + 4j) / 25]


def paddle_abs_complex_composite_order_2():
    found = on_paddle(paddle.abs, [3 + 4j], order=2, dtype="complex128", variant=STATIC)
    return found[0], [(4 * 4 - 3 * 4j) / 5**3]


def paddle_abs_complex_double_gradient():
    on_paddle(paddle.abs, [3 + 4j], order=2, dtype="complex128")


def paddle_complex_exp_overflow():
    return on_paddle(paddle.exp, [100 + 1j], dtype="complex128")[0], [np.exp(100 + 1j)]


def paddle_complex_expm1_cancels():
    return on_paddle(paddle.expm1, [1e-16], dtype="complex128")[0], [1e-16]


def paddle_scale_float32_static():
    return on_paddle(lambda x: paddle.scale(x, 0.1), [1], shapes="unknown")[0], [0.1]


def paddle_scale_float32_composite():
    return on_paddle(lambda x: paddle.scale(x, 0.1), [1], order=1, variant=STATIC)[0], [0.1]


def paddle_sinc_order_2_at_zero():
    return on_paddle(paddle.sinc, [0], order=2)[0], [CURVATURE]


def paddle_sinc_float32_pi():
    return on_paddle(paddle.sinc, [0.5], order=1, variant=STATIC)[0], [-4 / np.pi]


def paddle_sinc_cancels():
    return on_paddle(paddle.sinc, [1e-4], order=2, dtype="float32")[0], [CURVATURE]


def paddle_sinc_cancels_float64():
    return on_paddle(paddle.sinc, [1e-5], order=2)[0], [sinc_curvature(1e-5)]


def paddle_sinc_tiny():
    return on_paddle(paddle.sinc, [1e-16], order=2)[0], [CURVATURE]


def paddle_square_decomposed_complex_zero():
    return on_paddle(paddle.square, [0], order=2, dtype="complex128", variant=FORWARD)[0], [2]


def torch_sinc_order_2_at_zero():
    return on_torch(torch.sinc, [0], order=2)[0], [CURVATURE]


def torch_sinc_decomposed_at_zero():
    return on_torch(torch.sinc, [0], order=1, variant="forward")[0], [0]


def torch_sinc_cancels():
    return on_torch(torch.sinc, [1e-4], order=2, dtype="float32")[0], [CURVATURE]


def torch_sinc_cancels_float64():
    return on_torch(torch.sinc, [1e-5], order=2)[0], [sinc_curvature(1e-5)]


def torch_sinc_float16_overflow():
    return on_torch(torch.sinc, [1e-4], order=2, dtype="float16")[0], [CURVATURE]


def torch_sinc_tiny_order_2():
    return on_torch(torch.sinc, [1e-16], order=2)[0], [CURVATURE]


def torch_sinc_decomposed_tiny():
    return on_torch(torch.sinc, [1.3e-13], order=1, seeds=[[5]], variant="forward")[0], [5 * CURVATURE * 1.3e-13]


def jax_angle_real_zero():
    return on_jax(jnp.angle, 0.0, order=1)[0], 0.0


def jax_sinc_tiny():
    return on_jax(jnp.sinc, 1e-16, order=2)[0], CURVATURE


def jax_sinc_cancels():
    return on_jax(jnp.sinc, 1e-4, order=2, dtype="float32")[0], CURVATURE


def jax_sinc_cancels_float64():
    return on_jax(jnp.sinc, 1e-5, order=2)[0], sinc_curvature(1e-5)


def jax_sinc_cancels_half():
    return on_jax(jnp.sinc, 1e-3, order=2, dtype="bfloat16")[0], sinc_curvature(1e-3)


def jax_sinc_float16_overflow():
    return on_jax(jnp.sinc, 1e-4, order=1, dtype="float16")[0], CURVATURE * 1e-4


def jax_sinc_composite_at_zero():
    return on_jax(jax_stripped(jnp.sinc), 0, order=2)[0], CURVATURE


def jax_angle_half_underflow():
    return on_jax(jnp.angle, [1e-4], order=1, dtype="float16")[0], [0]


def torch_sinc_second_tangent_at_zero():
    return along(torch.sinc, [0], [1], [1]), [CURVATURE]


def torch_reciprocal_float16_powers():
    found = on_torch(torch.reciprocal, [2**-9], order=1, dtype="float16", seeds=[[2**-10]])
    return found[0], [-256]
