"""Evidence for cases/known_faults/normalisation.toml."""

from functools import partial

import numpy as np

from shown.frameworks import jax, paddle, torch
from shown.routes import FORWARD, STATIC, on_jax, on_paddle, on_torch, paddle_ops, paddle_static

EPSILON = 2.0**-10


def gradient(x, dy, epsilon=EPSILON):
    """The gradient for values that are normalised together."""
    centred, dy = x - np.mean(x), dy - np.mean(dy)
    variance = np.mean(centred**2) + epsilon
    return (dy - centred * np.mean(dy * centred) / variance) / np.sqrt(variance)


def second_gradient(x, dy, ddx):
    """A complex step along ddx, which serves because the Hessian is symmetric."""
    return gradient(x + 1e-30j * np.array(ddx), dy).imag / 1e-30


def paddle_inference(x, mean, variance, weight, bias):
    return paddle.nn.functional.batch_norm(x, mean, variance, weight, bias, epsilon=EPSILON, data_format="NCL")


def paddle_group_norm(x, weight=None, bias=None, groups=1):
    return paddle.nn.functional.group_norm(x, groups, epsilon=EPSILON, weight=weight, bias=bias, data_format="NCL")


def torch_batch_norm(x, weight=None, epsilon=EPSILON):
    return torch.nn.functional.batch_norm(x, None, None, weight, training=True, eps=epsilon)


def torch_layer_norm(x, weight=None):
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, eps=EPSILON)


def paddle_log_softmax_clipped():
    return on_paddle(paddle.nn.functional.log_softmax, [0, -100])[0], [0, -100]


def paddle_group_norm_without_weight():
    found = on_paddle(paddle_group_norm, [[[1, 0, -1]]], order=1, seeds=[[[1, 0, 0]]])
    return found[0].ravel(), gradient([1, 0, -1], [1, 0, 0])


def paddle_group_norm_zero_weight():
    found = on_paddle(paddle_group_norm, [[[1, -1]]], [0], [0], order=1, seeds=[[[1, 0]]])
    return found[1], [1 / np.sqrt(1 + EPSILON)]


def paddle_normalisation_second_order():
    layer_norm = partial(paddle.nn.functional.layer_norm, normalized_shape=3, epsilon=EPSILON)
    found = on_paddle(layer_norm, [[1, 0, -1]], order=2, seeds=[[[1, 0, 0]]] * 2, variant=STATIC)
    return found[0].ravel(), second_gradient([1, 0, -1], [1, 0, 0], [1, 0, 0])


def paddle_batch_norm_overwrites_variance():
    with paddle_static(STATIC) as program, paddle.static.scope_guard(paddle.static.Scope()):
        x, layer = paddle.static.data("x", (1, 1, 1), "float32"), paddle.nn.BatchNorm1D(1, epsilon=3.0)
        x.stop_gradient = layer.training = False
        dx, executor = paddle.static.gradients(layer(x), [x]), paddle.static.Executor()
        executor.run(paddle.static.default_startup_program())
        return [executor.run(program, {"x": np.float32([[[3]]])}, dx)[0].item() for _ in range(2)], [0.5, 0.5]


def paddle_batch_norm_inference_double_gradient():
    on_paddle(paddle_inference, np.ones((2, 3, 4)), *np.ones((4, 3)), order=2, wrt=[0, 3, 4])


def paddle_normalisation_decomposed_second_order():
    on_paddle(partial(paddle_group_norm, groups=2), [[[6, 8], [4, 7]]], [2, 5], [3, 1], order=2, variant=FORWARD)


def paddle_instance_norm_unknown_sizes():
    ops = paddle_ops(paddle.nn.functional.instance_norm, [[[1, 2]]], order=1, shapes="unknown")
    return "instance_norm_grad" in ops, False


def paddle_layer_norm_float32_epsilon():
    found = on_paddle(lambda x: paddle.nn.functional.layer_norm(x, 2), [[0, 0]], order=1, seeds=[[[2, 0]]])
    return found[0].ravel(), gradient([0, 0], [2, 0], 1e-5)


def torch_batch_norm_strided_weight():
    x, dy = [[1, 1], [0, 0], [-1, -1]], [[1, 1], [0, 0], [0, 0]]
    dx, _ = on_torch(lambda x, weight: torch_batch_norm(x, weight[::2]), x, [1, 9, 2], order=1, seeds=[[dy]])
    return dx[:, 1], 2 * gradient([1, 0, -1], [1, 0, 0])


def torch_batch_norm_third_order():
    """The first result is t / sqrt(t² + 4), whose third derivative is 48·(t² - 1) / (t² + 4)^3.5."""
    first = [[1], [0]]
    found = on_torch(partial(torch_batch_norm, epsilon=1), first, order=3, seeds=[[first], [first], [first, 0]])
    return found[0][0], [0]


def torch_batch_norm_no_channels():
    on_torch(torch.nn.functional.batch_norm, np.ones((2, 0, 4)), [], [], [], [])


def torch_normalisation_half_second_order():
    x, dy, ddx = [300, 0, -600], [1, 0, 0], [100, 0, 0]
    return on_torch(torch_layer_norm, x, order=2, seeds=[[dy], [ddx]], dtype="float16")[0], second_gradient(x, dy, ddx)


def torch_layer_norm_half_parameter_sums():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Each thread keeps a sum of its own.
    try:
        found = on_torch(torch_layer_norm, [[1, -1]] * 1000, [1, 1], order=1, seeds=[[0.3]], dtype="float16")
    finally:
        torch.set_num_threads(threads)
    return found[1], np.array([300, -300]) / np.sqrt(1 + EPSILON)


def jax_standardize_float16_range():
    return on_jax(partial(jax.nn.standardize, algorithm="stable"), [300, -300], dtype="float16")[0], [1, -1]


def paddle_layer_norm_frozen_weight():
    norm = partial(paddle.nn.functional.layer_norm, normalized_shape=3, epsilon=EPSILON)
    found = on_paddle(lambda x, w: norm(x, weight=w), [[1, 0, -1]], [2] * 3, order=1, wrt=[0], seeds=[[[1, 0, 0]]])
    return found[0].ravel(), gradient([1, 0, -1], [2, 0, 0])


def paddle_batch_norm_frozen_parameter():
    return on_paddle(paddle_inference, [[[3]]], [0], [1], [1], [0], order=1, wrt=[0, 4])[1], [1]


def paddle_instance_norm_frozen_input():
    instance_norm = paddle.nn.functional.instance_norm
    on_paddle(lambda x, w, b: instance_norm(x, weight=w, bias=b), [[[1, -1]]], [1], [0], order=1, wrt=[1, 2])


def paddle_instance_norm_frozen_parameter():
    instance_norm = paddle.nn.functional.instance_norm
    found = on_paddle(lambda x, w, b: instance_norm(x, weight=w, bias=b), [[[1, -1]]], [1], [0], order=1, wrt=[0, 2])
    return found[1], [2]


def paddle_group_norm_tiny_variance():
    x, first = np.array([1e-8, 0, -1e-8]), [1, 0, 0]
    found = on_paddle(paddle_group_norm, x.reshape(1, 1, 3), order=2, seeds=[[first], [first]], variant=FORWARD)
    return found[0].ravel(), second_gradient(x, first, first)


def jax_softmax_half_order_2_overflow():
    """A softmax adds up to 1, so a constant dy gives no gradient of any order."""
    found = on_jax(jax.nn.softmax, [0] * 64, order=2, seeds=[[16], [[16] + [0] * 63]], dtype="float16")
    return found[0], [0] * 64


def paddle_group_norm_variance_cancels():
    norm = partial(paddle.nn.functional.group_norm, num_groups=1, epsilon=0.0)
    return on_paddle(norm, [[[4096, 4097, 4098]]], dtype="float32")[0], np.array([[[-1, 0, 1]]]) * 1.5**0.5
