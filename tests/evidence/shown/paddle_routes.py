"""Evidence for cases/known_faults/paddle_routes.toml."""

from shown.frameworks import paddle
from shown.products import transposed_linear


def along(function, x, tangent=None, dtype="float64"):
    """Forward mode by two backward passes, like `paddle.incubate.autograd.jvp`. The tangent is ones by default."""
    x = paddle.to_tensor(x, dtype, stop_gradient=False)
    tangent = paddle.ones_like(x) if tangent is None else paddle.to_tensor(tangent, dtype)
    with paddle.set_grad_enabled(True):  # A backward that raises leaves gradients turned off.
        y = function(x)
        dy = paddle.ones_like(y).detach()
        dy.stop_gradient = False
        return paddle.grad(paddle.grad(y, x, dy, create_graph=True), dy, tangent)[0].numpy()


def paddle_jvp_pow():
    along(lambda x: paddle.pow(x, 3), [2])


def paddle_jvp_batch_norm():
    mean, variance, weight, bias = (paddle.ones([1], "float64") for _ in range(4))
    along(lambda x: paddle.nn.functional.batch_norm(x, mean, variance, weight, bias, training=True), [[1], [2], [4]])


def paddle_jvp_instance_norm():
    along(paddle.nn.functional.instance_norm, [[[1, 2, 4]]])


def paddle_jvp_pad_value():
    return along(lambda x: paddle.nn.functional.pad(x, [1, 0], value=5), [2]), [0, 1]


def paddle_jvp_abs_complex():
    along(paddle.abs, [3 + 4j], dtype="complex128")


def paddle_jvp_log_complex():
    return along(paddle.log, [1 + 2j], dtype="complex128"), [1 / (1 + 2j)]


def paddle_jvp_divide_frozen():
    along(lambda y: paddle.divide(paddle.ones([1], "float64"), y), [2])


def paddle_jvp_linear_transposed():
    along(lambda x: transposed_linear(x[None], x, x[0]), [[3]])


def paddle_jvp_matmul_vector_shape():
    return along(lambda x: paddle.matmul(x, x), [1, 2]).shape, ()


def paddle_jvp_masked_fill_value_alone():
    along(lambda value: paddle.masked_fill(paddle.ones([1], "float64"), paddle.to_tensor([True]), value), 2)


def paddle_jvp_join_without_gradient():
    along(lambda x: paddle.concat([paddle.ones([1], "float64"), x]), [2])


def paddle_jvp_batch_norm_inference():
    mean, variance, weight, bias = (paddle.ones([1], "float64") for _ in range(4))
    along(lambda x: paddle.nn.functional.batch_norm(x, mean, variance, weight, bias, training=False), [[1], [2], [4]])
