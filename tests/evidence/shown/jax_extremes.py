"""JAX's faults on NaN, infinities, signed zeros and values near the limits of a dtype."""

from math import inf

from shown.extremes import HUGE, ROOT, single
from shown.frameworks import jax, jnp
from shown.routes import on_jax


def jax_leaky_relu_sign_of_zero():
    return on_jax(lambda x: jax.nn.leaky_relu(x, -0.5), [-0.0])[0], [-0.5 * -0.0]


def jax_norm_variance_overflows():
    return single(on_jax, lambda x: jax.nn.standardize(x, algorithm="stable"), [-ROOT, ROOT]), [-1, 1]


def jax_squares_overflow():
    return single(on_jax, jnp.linalg.vector_norm, [ROOT, 0.0]), ROOT


def jax_mean_sum_overflows():
    return single(on_jax, jnp.mean, [HUGE, HUGE]), HUGE


def jax_prod_partial_overflow():
    return single(on_jax, jnp.prod, [HUGE, 2.0, 0.25]), HUGE / 2


def jax_pow_bfloat16_exponent():
    return on_jax(lambda x: jnp.power(x, 2.7), [2.0**47], dtype="bfloat16")[0], [2.0 ** (47 * 2.7)]


def jax_sinc_argument_overflows():
    return single(on_jax, jnp.sinc, [HUGE]), [0]


def jax_cumprod_underflow_meets_infinity():
    return on_jax(jnp.cumprod, [inf] + [0.25] * 63, dtype="float16")[0], [inf] * 64


def jax_divide_by_broadcast_reciprocal():
    return on_jax(jnp.divide, [1e308] * 64, [1e308])[0], [1] * 64
