"""Evidence for cases/known_faults/along_axis.toml."""

import numpy as np

from shown.frameworks import jax, jnp, paddle, torch
from shown.routes import STATIC, on_paddle, on_torch, paddle_ops


def put(x, index, value, reduce, include_self=True, run=on_paddle, order=1, variant=STATIC, **route):
    def function(x, index, value):
        return paddle.put_along_axis(x, index, value, 0, reduce, include_self, broadcast=False)

    return run(function, x, np.array(index, "int64"), value, order=order, variant=variant, **route)


def scatter(x, index, source, reduce, include_self=True, order=1, **route):
    def function(x, index, source):
        return torch.scatter_reduce(x, 0, index, source, reduce, include_self=include_self)

    return on_torch(function, x, np.array(index), source, order=order, **route)


def paddle_put_along_axis_assign_misrouted():
    return put([1, 2, 3], [1, 0, 2], [4, 5, 2], "assign", seeds=[[[2, 3, 5]]])[1], [3, 2, 5]


def paddle_put_along_axis_assign_repeats():
    return put([1, 2, 3], [0, 1, 0], [4, 5, 6], "assign")[1], [0, 1, 1]


def paddle_put_along_axis_mul_zero():
    return put([0, 3], [0], [5], "mul", variant="")[0], [5, 1]


def paddle_put_along_axis_extreme_without_self():
    return put([5, 2], [0, 0], [5, 3], "amax", False, seeds=[[[6, 1]]], variant="")[1], [6, 0]


def paddle_put_along_axis_extreme_order_2():
    return put([5, 2], [0], [3], "amax", order=2, seeds=[[[6, 1]]])[2], [1, 1]


def paddle_put_along_axis_short_index_kernel():
    return put([2], [0], [3, 5], "mul", variant="")[1].shape, (2,)


def paddle_put_along_axis_short_index_composite():
    return put([2], [0], [3, 5], "mul")[1], [2, 0]


def paddle_put_along_axis_short_index_raises():
    put([2, 1], [0, 1], [3, 5, 7], "mul")


def paddle_put_along_axis_empty_index():
    put([1, 2, 3], [], [], "assign")


def paddle_put_along_axis_double_grad():
    put([1], [0], [4], "assign", order=2, variant="")


def paddle_put_along_axis_unknown_sizes():
    return "put_along_axis_grad" in put([1], [0], [4], "add", run=paddle_ops, shapes="unknown"), False


def torch_scatter_reduce_extreme_without_self():
    return scatter([5, 2], [0, 0], [5, 3], "amax", False, seeds=[[[6, 1]]])[1], [6, 0]


def torch_scatter_reduce_prod_single_index():
    return scatter([2], [0], [3, 5], "prod")[1], [2, 0]


def torch_scatter_reduce_prod_short_index():
    scatter([2, 2], [0, 1], [3, 5, 7], "prod")


def paddle_put_along_axis_mean_order_2():
    return put([5, 2], [0], [3], "mean", False, order=2, seeds=[[[6, 1]]])[2], [1, 1]


def paddle_put_along_axis_mul_cancellation():
    return put([1e-5], [0], [3.3], "mul", order=2, seeds=[[1.3]], dtype="float32")[0], [1.3]


def torch_scatter_reduce_prod_cancellation():
    return scatter([3e-6], [0], [7], "prod", order=2, seeds=[[3], [1, 0]], dtype="float32")[0], [0]


def torch_scatter_reduce_prod_cancellation_float64():
    return scatter([1e-14], [0], [7], "prod", order=2, seeds=[[1.3], [1, 0]])[0], [0]


def paddle_put_along_axis_mul_cancellation_float64():
    return put([1e-14], [0], [7], "mul", order=2, seeds=[[1.3], [1, 0]])[0], [0]


def torch_scatter_reduce_prod_overflow():
    return scatter([1e-4], [0], [7], "prod", order=2, seeds=[[2], [1, 0]], dtype="float16")[0], [0]


def torch_scatter_reduce_prod_underflow():
    return scatter([1e-4], [0], [1e-3], "prod", dtype="float16")[0], [1e-3]


def torch_take_along_dim_negative_index():
    torch.take_along_dim(torch.tensor([1.0, 2.0]), torch.tensor([-1]), 0)


def jax_take_along_axis_empty_order_2():
    slope = jax.grad(lambda x: (jnp.take_along_axis(x, jnp.zeros((0, 2), int), 1) ** 2).sum())
    jax.grad(lambda x: slope(x).sum())(jnp.zeros((0, 3)))


def paddle_put_along_axis_extreme_near_tie():
    return put([1e-13], [0], [3e-13], "amax"), [[0], [1]]


def torch_scatter_reduce_prod_short_index_compiled():
    def function(x, source):
        return torch.scatter_reduce(x, 0, torch.arange(2), source, "prod")

    return on_torch(torch.compile(function, fullgraph=True), [2, 2], [3, 5, 7], order=1)


def paddle_put_along_axis_composite_near_tie():
    return put([0], [0, 0], [1e-16, 3e-16], "amax", False)[1], [0, 1]
