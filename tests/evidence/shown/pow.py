"""Evidence for cases/known_faults/pow.toml."""

from shown.frameworks import jnp, paddle
from shown.routes import EAGER, STATIC, on_jax, on_paddle


def paddle_pow_one_double_gradient():
    return on_paddle(lambda x: paddle.pow(x, 1.0), [0], order=2, variant=EAGER)[0], [0]


def paddle_pow_zero_exponent():
    return on_paddle(lambda x: paddle.pow(x, 0.0), [0], order=1, variant=STATIC)[0], [0]


def paddle_pow_float32_exponent():
    return on_paddle(lambda x: paddle.pow(x, 2.7), [1.5])[0], [1.5**2.7]


def jax_pow_at_zero():
    return on_jax(lambda x: jnp.power(x, 1.0), 0, order=2)[0], 0
