"""Evidence for cases/known_faults/p_norm.toml."""

import numpy as np

from shown.frameworks import jnp, paddle, torch
from shown.routes import FORWARD, STATIC, on_jax, on_paddle, on_torch, torch_fixed_sizes


def paddle_norm(p, axis=-1):
    return lambda x: paddle.linalg.vector_norm(x, p, axis)


def torch_norm(p):
    return lambda x: torch.linalg.vector_norm(x, p, -1)


def jax_norm(p):
    return lambda x: jnp.linalg.vector_norm(x, ord=p, axis=-1)


def cube_norm_curvature(x, y):
    """The first row of the Hessian of the 3-norm at a positive (x, y)."""
    return 2 * x * y**2 * np.array([y, -x]) / (x**3 + y**3) ** (5 / 3)


def paddle_p_norm_infinity_ignores_sign():
    return on_paddle(paddle_norm(np.inf), [1, -3, 2], variant=FORWARD)[0], 3


def paddle_p_norm_infinity_as_vector_nan():
    (dx,) = on_paddle(paddle_norm(np.inf, None), [[1, -3], [2, 0.5]], order=1, variant=STATIC)
    return dx, [[0, -1], [0, 0]]


def paddle_p_norm_infinity_as_vector_ties():
    (dx,) = on_paddle(paddle_norm(np.inf, None), [[3, 3], [3, 3]], order=1, variant=STATIC)
    return dx.sum(), 1


def paddle_p_norm_infinity_kernel_ties():
    (dx,) = on_paddle(paddle_norm(np.inf), [3, -3, 1], order=1)
    return np.abs(dx).sum(), 1


def paddle_p_norm_zero_row_composite():
    return on_paddle(paddle_norm(3), [0, 0], order=1, variant=STATIC)[0], [0, 0]


def paddle_p_norm_below_one_at_zero():
    return on_paddle(paddle_norm(-1), [0, 2], order=1)[0], [0, 0]


def paddle_p_norm_gradient_epsilon():
    return on_paddle(paddle_norm(2), [3e-16, 4e-16], order=1)[0], [0.6, 0.8]


def paddle_p_norm_gradient_epsilon_rounding():
    return on_paddle(paddle_norm(-1), [1000, 1000], order=1)[0], [0.25, 0.25]


def paddle_p_norm_float32_order():
    return on_paddle(paddle_norm(3), [3, 4, 5])[0], 6


def paddle_p_norm_float32_order_tiny():
    found = on_paddle(paddle_norm(3), [4e-13, 1e-13], order=2, seeds=[[1], [[1, 0]]], variant=STATIC)
    return found[0], cube_norm_curvature(4e-13, 1e-13)


def paddle_p_norm_empty_second_order():
    return on_paddle(paddle_norm(2), np.zeros((1, 0)), order=2, variant=FORWARD)[1], [0]


def paddle_p_norm_infinity_near_ties():
    return on_paddle(paddle_norm(np.inf), [3.999e-16, 4e-16], order=1, variant=STATIC)[0], [0, 1]


def torch_p_norm_decomposed_at_zero():
    return on_torch(torch_norm(2), [0, 0], order=1, variant="forward")[0], [0, 0]


def torch_p_norm_second_order_at_zero():
    return on_torch(torch_norm(2.7), [0, 1], order=2)[0], [0, 0]


def torch_p_norm_empty_second_order():
    return on_torch(torch_norm(3), np.zeros((1, 0)), order=2)[1], [0]


def torch_p_norm_float16_powers():
    x = np.array([300, 400])
    return on_torch(torch_norm(3), x.astype("float16"), order=1)[0], x**2 / (x**3).sum() ** (2 / 3)


def torch_p_norm_half_second_order():
    found = on_torch(torch_norm(3), [1, 0.125], order=2, seeds=[[1], [[1, 0]]], dtype="bfloat16")
    return found[0], cube_norm_curvature(1, 0.125)


def torch_p_norm_fixes_sizes():
    return torch_fixed_sizes(torch_norm(3), np.ones((4, 6)), order=2, variant="forward"), []


def torch_p_norm_decomposed_empty_batch():
    on_torch(torch_norm(-1), np.zeros((0, 2)), variant="forward")


def jax_p_norm_float16_powers():
    return on_jax(jax_norm(2), [300, 400], dtype="float16")[0], 500


def jax_p_norm_bfloat16_order():
    return on_jax(jax_norm(3), [2**-24], order=1, dtype="bfloat16")[0], [1]


def jax_p_norm_at_zero():
    return on_jax(jax_norm(2), [0, 0], order=1)[0], [0, 0]


def jax_p_norm_empty_second_order():
    return on_jax(jax_norm(2), np.zeros((1, 0)), order=2)[1], [0]


def paddle_p_norm_empty_unknown_order_2():
    empty = np.zeros((0, 3))
    on_paddle(paddle_norm(2.0), empty, order=2, variant=FORWARD, shapes=[(-1, 3)])


def paddle_p_norm_composite_empty_minimum():
    on_paddle(paddle_norm(-np.inf), np.zeros((0, 2)), variant=FORWARD)


def paddle_p_norm_composite_zero_tiny():
    return on_paddle(paddle_norm(0.0), [[1e-13, 1]], variant=FORWARD)[0], [2]
