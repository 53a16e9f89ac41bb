"""Evidence for cases/known_faults/paddle_3_0.toml."""

import numpy as np

from shown.frameworks import paddle
from shown.products import on_used_memory, ones
from shown.routes import FORWARD, STATIC, on_paddle, paddle_ops


def paddle_3_0_reduce_empty():
    on_paddle(lambda x: paddle.prod(x, 1), *ones((0, 2)))


def paddle_3_0_p_norm_empty_gradient():
    on_paddle(lambda x: paddle.linalg.vector_norm(x, np.inf, 0), *ones((4, 0)), order=1, variant=STATIC)


def paddle_3_0_lerp_empty():
    on_paddle(paddle.lerp, *ones((0, 2), (0, 2), (0, 2)))


def paddle_3_0_empty_index():
    on_paddle(paddle.index_select, [1, 2], np.zeros(0, np.int64))


def paddle_3_0_embedding_decomposed_empty():
    on_paddle(paddle.nn.functional.embedding, np.zeros((0, 4), np.int64), *ones((5, 3)), variant=FORWARD)


def paddle_3_0_concat_empty():
    on_paddle(lambda *x: paddle.concat(x, 1), *ones((0, 2), (0, 1)))


def paddle_3_0_topk_empty_batch():
    on_paddle(lambda x: paddle.topk(x, 2), *ones((0, 5)))


def paddle_3_0_bmm_empty_gradient():
    on_paddle(paddle.bmm, *ones((0, 3, 4), (0, 4, 3)), order=1)


def paddle_3_0_addmm_empty():
    on_paddle(paddle.addmm, *ones((0, 2), (0, 4), (4, 2)))


def paddle_3_0_kron_empty_gradient():
    on_paddle(paddle.kron, *ones((0, 3), (4, 0)), order=1, variant=STATIC)


def paddle_3_0_logsumexp_empty():
    on_paddle(lambda x: paddle.logsumexp(x, 1), *ones((0, 2)))


def paddle_3_0_group_norm_frozen_input():
    on_paddle(
        lambda x, w, b: paddle.nn.functional.group_norm(x, 2, 1e-5, w, b, "NCL"),
        *ones((2, 4, 3), 4, 4),
        order=1,
        wrt=[1, 2],
    )


def paddle_3_0_put_along_axis_empty_crash():
    x, value = ones((0, 5), (0, 4))
    on_paddle(
        lambda x, i, v: paddle.put_along_axis(x, i, v, 1, broadcast=False),
        x,
        value.astype(np.int64),
        value,
        order=1,
        variant=STATIC,
    )


def paddle_3_0_index_sample_empty_crash():
    on_paddle(paddle.index_sample, *ones((0, 5)), np.zeros((0, 2), np.int64), variant=FORWARD)


def paddle_3_0_stack_empty_crash():
    on_paddle(lambda *x: paddle.stack(x, 1), *ones((0, 3), (0, 3)), variant=FORWARD)


def paddle_3_0_split_empty_crash():
    on_paddle(lambda x: paddle.split(x, [1, 3], 1), *ones((0, 4)), order=1)


def paddle_3_0_unbind_empty_crash():
    on_paddle(lambda x: paddle.unbind(x, 1), *ones((0, 2)), order=1, variant=FORWARD)


def paddle_3_0_kldiv_loss_empty_crash():
    on_paddle(lambda x, y: paddle.nn.functional.kl_div(x, y, "none"), *ones((0, 2), (0, 2)), order=1, wrt=[0])


def paddle_3_0_sorted_empty_crash():
    on_paddle(lambda x: paddle.kthvalue(x, 2)[0], *ones((0, 5)), order=2, variant=STATIC)


def paddle_3_0_diag_empty_crash():
    on_paddle(paddle.diag, *ones(0), order=1, variant=FORWARD)


def paddle_3_0_empty_inner_size():
    found = on_used_memory(lambda: on_paddle(paddle.matmul, *ones((3, 0), (0, 2)))[0], (3, 2))
    return found, np.zeros_like(found)


def paddle_3_0_amax_single_element():
    found = on_used_memory(lambda: on_paddle(lambda x: paddle.amax(x, 1), [[1], [2], [3]], order=1)[0], (3, 1))
    return found, np.ones_like(found)


def paddle_3_0_bmm_decomposed_empty_shape():
    return on_paddle(paddle.bmm, *ones((0, 3, 4), (0, 4, 3)), variant=FORWARD)[0].shape, (0, 3, 3)


def paddle_3_0_pow_zero_base():
    return on_paddle(paddle.pow, [0], [2], order=1)[1], [0]


def paddle_3_0_sinc_second_order_at_zero():
    return on_paddle(paddle.sinc, [0], order=2)[0], [-(np.pi**2) / 3]


def paddle_3_0_masked_select_unknown_sizes():
    kept = [
        "masked_select_grad"
        in paddle_ops(paddle.masked_select, [1, 2], np.array([True, False]), order=1, shapes=shapes)
        for shapes in (None, "unknown")
    ]
    assert not kept[0]
    return kept[1], False


def paddle_3_0_logcumsumexp_second_order():
    zeros = np.zeros((3, 5), np.float32)
    return on_paddle(lambda x: paddle.logcumsumexp(x, 1), zeros, order=2, variant=STATIC)[0], zeros
