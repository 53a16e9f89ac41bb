"""Paddle's faults on NaN, infinities, signed zeros and values near the limits of a dtype."""

import math
from math import inf, nan

import numpy as np

from shown.extremes import HUGE, ROOT, scaled_products, single
from shown.frameworks import needs_bfloat16_instructions, needs_onednn_bfloat16, paddle
from shown.routes import FORWARD, on_paddle


def paddle_relu_drops_nan():
    return on_paddle(paddle.nn.functional.relu, [nan] * 16)[0], [nan] * 16


def paddle_heaviside_drops_nan():
    return on_paddle(paddle.heaviside, [nan], [0.5])[0], [nan]


def paddle_clip_composite_drops_nan():
    return on_paddle(lambda x: paddle.clip(x, 0.0, 1.0), [nan], variant=FORWARD)[0], [nan]


def paddle_clip_bounds_infinity():
    return on_paddle(lambda x: paddle.clip(x, 0.0), [inf])[0], [inf]


def paddle_kldiv_composite_drops_nan():
    return on_paddle(lambda x, label: paddle.nn.functional.kl_div(x, label, "none"), [1.0], [nan], variant=FORWARD)[
        0
    ], [nan]


def paddle_kldiv_composite_exp_floor():
    return on_paddle(
        lambda x, label: paddle.nn.functional.kl_div(x, label, "none", True), [1.0] * 16, [-1e308] * 16, variant=FORWARD
    )[0], [0] * 16


def paddle_p_norm_infinity_drops_nan():
    return on_paddle(lambda x: paddle.linalg.vector_norm(x, inf, 0), [1.0, nan, 2.0])[0], nan


def paddle_put_along_axis_drops_nan():
    def put(x, index, value):
        return paddle.put_along_axis(x, index, value, 0, "amax")

    return on_paddle(put, [1.0], np.array([0]), [nan])[0], [nan]


def paddle_logcumsumexp_drops_nan():
    return on_paddle(paddle.logcumsumexp, [1.0, nan])[0], [1, nan]


def paddle_logcumsumexp_of_infinity():
    return on_paddle(paddle.logcumsumexp, [-inf, inf, inf])[0], [-inf, inf, inf]


def paddle_sinc_hides_nan():
    return single(on_paddle, paddle.sinc, [nan, HUGE]), [nan, 0]


def paddle_bce_loss_refuses_nan():
    return on_paddle(paddle.nn.functional.binary_cross_entropy, [nan], [1.0])


def paddle_angle_of_minus_zero():
    return on_paddle(paddle.angle, [-0.0])[0], [math.atan2(0, -0.0)]


def paddle_negative_slope_sign_of_zero():
    return on_paddle(lambda x: paddle.nn.functional.leaky_relu(x, -0.5), [-0.0])[0], [-0.5 * -0.0]


def paddle_elu_without_expm1():
    return on_paddle(paddle.nn.functional.elu, [-1e-20])[0], [math.expm1(-1e-20)]


def paddle_pow_odd_loses_sign():
    return on_paddle(lambda x: paddle.pow(x, 3.0), [-inf] * 16)[0], [-inf] * 16


def paddle_sqrt_of_infinity():
    return single(on_paddle, paddle.sqrt, [inf] * 16), [inf] * 16


def paddle_sqrt_sign_of_zero():
    return single(on_paddle, paddle.sqrt, [-0.0] * 16), [math.sqrt(-0.0)] * 16


def paddle_rsqrt_of_subnormal():
    return single(on_paddle, paddle.rsqrt, [2.0**-128] * 16), [2.0**64] * 16


def paddle_composite_subnormal_equals_zero():
    return on_paddle(paddle.heaviside, [1e-20], [0.5], variant=FORWARD)[0], [1]


def paddle_dropout_composite_of_infinity():
    found = on_paddle(lambda x: paddle.nn.functional.dropout(x, 0.75), [inf] * 64, variant=FORWARD)[0]
    return found, np.where(found == inf, inf, 0)


def paddle_lerp_composite_to_infinity():
    return on_paddle(paddle.lerp, [0.0], [inf], [0.75], variant=FORWARD)[0], [inf]


def paddle_lerp_step_overflows():
    return single(on_paddle, paddle.lerp, [HUGE], [0.0], [1.5]), [-HUGE / 2]


def paddle_logit_loss_of_infinity():
    return on_paddle(paddle.nn.functional.binary_cross_entropy_with_logits, [inf], [0.5])[0], inf


def paddle_log_softmax_clips_extremes():
    return on_paddle(paddle.nn.functional.log_softmax, [0.0, -inf])[0], [0, -inf]


def paddle_p_norm_composite_signed_extremes():
    return on_paddle(lambda x: paddle.linalg.vector_norm(x, -inf, 0), [1.0, -inf], variant=FORWARD)[0], 1


def paddle_batch_norm_infinite_weight():
    def norm(x, weight, bias):
        return paddle.nn.functional.batch_norm(x, paddle.zeros_like(bias), paddle.ones_like(bias), weight, bias, True)

    return on_paddle(norm, [[1.0], [3.0]], [inf], [0.0])[0], [[-inf], [inf]]


def paddle_norm_variance_overflows():
    return single(on_paddle, lambda x: paddle.nn.functional.layer_norm(x, 2), [[-ROOT, ROOT]]), [[-1, 1]]


def paddle_group_norm_squares_overflow():
    return on_paddle(lambda x: paddle.nn.functional.group_norm(x, 1, data_format="NCL"), [[[1e155, 1e155]]])[0], [
        [[0, 0]]
    ]


def paddle_squares_overflow():
    return single(on_paddle, paddle.linalg.vector_norm, [ROOT, 0.0]), ROOT


def paddle_mean_sum_overflows():
    return single(on_paddle, paddle.mean, [HUGE, HUGE]), HUGE


def paddle_mean_all_bfloat16_large_terms():
    return on_paddle(lambda x: paddle._C_ops.mean_all(x).reshape([]), [1.0] * 4096, dtype="bfloat16")[0], 1


def paddle_prod_partial_overflow():
    return single(on_paddle, paddle.prod, [HUGE, 2.0, 0.25]), HUGE / 2


def paddle_addmm_scaled_factor_overflows():
    return scaled_products(
        on_paddle, lambda x, y: paddle.addmm(paddle.zeros([len(x), y.shape[1]], x.dtype), x, y, alpha=-1.5)
    )


def paddle_gelu_doubles_first():
    return single(on_paddle, paddle.nn.functional.gelu, [HUGE]), [HUGE]


def paddle_swiglu_product_overflows():
    return single(on_paddle, paddle.nn.functional.swiglu, [-ROOT], [ROOT]), [0]


def paddle_where_broadcast_sign_of_zero():
    return on_paddle(paddle.where, np.array([True, True]), [-0.0], [1.0], wrt=[1, 2], shapes=[(-1,), (1,), (1,)])[0], [
        -0.0
    ] * 2


def paddle_kldiv_unknown_batch_of_infinity():
    def loss(x, label):
        return paddle.nn.functional.kl_div(x, label, "batchmean")

    return on_paddle(loss, [[-inf]], [[1.0]], variant=FORWARD, shapes="unknown")[0], inf


@needs_onednn_bfloat16
def paddle_gelu_onednn_overflows():
    return on_paddle(paddle.nn.functional.gelu, [inf, HUGE], dtype="bfloat16", shapes="unknown")[0], [inf, HUGE]


@needs_bfloat16_instructions
def paddle_static_bfloat16_flushes_subnormals():
    return on_paddle(paddle.tanh, [2.0**-127], dtype="bfloat16", shapes="unknown")[0], [2.0**-127]


@needs_onednn_bfloat16
def paddle_exp_bfloat16_of_nan():
    return on_paddle(paddle.exp, [nan], dtype="bfloat16", shapes="unknown")[0], [nan]


def paddle_logit_loss_weight_overflows():
    def loss(x, label, weight):
        return paddle.nn.functional.binary_cross_entropy_with_logits(x, label, pos_weight=weight)

    return on_paddle(loss, [-1.2e308], [0.5], [2.5])[0], 0.5 * 2.5 * 1.2e308


@needs_onednn_bfloat16
def paddle_max_static_bfloat16_nan():
    return on_paddle(paddle.max, [[nan, 1]], dtype="bfloat16", shapes="unknown")[0], nan


@needs_onednn_bfloat16
def paddle_clip_onednn_drops_nan():
    return on_paddle(lambda x: paddle.clip(x, 0.0, 1.0), [nan], dtype="bfloat16", shapes="unknown")[0], [nan]
