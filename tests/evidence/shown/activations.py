"""Evidence for cases/known_faults/activations.toml."""

from functools import partial
from math import erf, exp, pi, sqrt

from shown.frameworks import jax, paddle, torch
from shown.routes import FORWARD, STATIC, on_jax, on_paddle, on_torch


def jax_silu_half_order_2_rounding():
    s = 1 / (1 + exp(-6))
    return on_jax(jax.nn.silu, 6, order=2, dtype="float16")[0], s * (1 - s) * (2 + 6 * (1 - 2 * s))


def paddle_silu_large_negative():
    return on_paddle(paddle.nn.functional.silu, [-100], order=1, dtype="float32")[0], [-99 * exp(-100)]


def paddle_complex_sigmoid_large_negative():
    return on_paddle(paddle.nn.functional.sigmoid, [-750 + 1j], order=1, dtype="complex128")[0], [0]


def paddle_elu_decomposed_large_positive():
    return on_paddle(paddle.nn.functional.elu, [750], order=1, variant=FORWARD)[0], [1]


def paddle_elu_order_2_large_positive():
    return on_paddle(paddle.nn.functional.elu, [750], order=2)[0], [0]


def paddle_elu_float32_alpha():
    return on_paddle(partial(paddle.nn.functional.elu, alpha=0.1), [-1], order=1)[0], [0.1 * exp(-1)]


def paddle_hardsigmoid_float32_slope():
    return on_paddle(partial(paddle.nn.functional.hardsigmoid, slope=1 / 6), [1], order=1)[0], [1 / 6]


def paddle_gelu_float32_constants():
    right = (1 + erf(sqrt(0.5))) / 2 + exp(-0.5) / sqrt(2 * pi)
    return on_paddle(paddle.nn.functional.gelu, [1], order=1, variant=STATIC)[0], [right]


def paddle_relu_decomposed_scalar():
    return on_paddle(paddle.nn.functional.relu, 1, order=1, variant=FORWARD)[0].shape, ()


def paddle_swiglu_unknown_width():
    on_paddle(paddle.nn.functional.swiglu, [[1, 2]], shapes="unknown")


def torch_sigmoid_decomposed_large_negative():
    return on_torch(torch.sigmoid, [-750], order=1, variant="forward")[0], [0]


def torch_complex_sigmoid_large_negative():
    return on_torch(torch.sigmoid, [-750 + 1j] * 8, order=1, dtype="complex128")[0], [0] * 8


def torch_elu_decomposed_large_positive():
    return on_torch(torch.nn.functional.elu, [750], order=1, variant="forward")[0], [1]


def torch_hardsigmoid_float32_slope():
    return on_torch(torch.nn.functional.hardsigmoid, [1], order=1)[0], [1 / 6]


def torch_gelu_half_order_2():
    return on_torch(torch.nn.functional.gelu, [300], order=2, dtype="float16")[0], [0]


def jax_gelu_half_overflow():
    return on_jax(jax.nn.gelu, 300, order=1, dtype="float16")[0], 1


def jax_softsign_half_overflow():
    return on_jax(jax.nn.soft_sign, 300, order=1, dtype="float16")[0], 1 / 301**2


def torch_complex_sigmoid_forward_large_negative():
    return on_torch(torch.nn.functional.silu, [-750 + 1j] * 8, dtype="complex128")[0], [0] * 8


def paddle_elu_jvp_large_positive():
    return on_paddle(paddle.nn.functional.elu, [750], order=2)[1], [1]


def paddle_swiglu_composite_cancels():
    found = on_paddle(paddle.nn.functional.swiglu, [2**25], [3], order=1, dtype="float32", variant=STATIC)
    return found[0], [3]
