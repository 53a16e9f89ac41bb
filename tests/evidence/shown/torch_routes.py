"""Evidence for cases/known_faults/torch_routes.toml."""

import numpy as np

from shown.frameworks import torch


def tensor(values, dtype="float64"):
    return torch.tensor(values, dtype=getattr(torch, dtype))


def along(function, x, *tangents, dtype="float64"):
    """Forward mode, once for each tangent."""

    def derivative(function, tangent):
        return lambda x: torch.func.jvp(function, (x,), (tensor(tangent, dtype),))[1]

    for tangent in tangents:
        function = derivative(function, tangent)
    return function(tensor(x, dtype)).double()


def gradient(function, cotangent):
    return lambda x: torch.func.vjp(function, x)[1](cotangent)[0]


def compilations(function, *calls):
    """How many graphs these calls take with unknown sizes."""
    graphs = []

    def backend(graph, examples):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    for arguments in calls:
        compiled(*arguments)
    return len(graphs)


def layer_norm(x, eps=1e-5):
    return torch.nn.functional.layer_norm(x, x.shape, eps=eps)


def one_group(x, weight=None):
    return torch.nn.functional.group_norm(x, 1, weight)


# Of [-1, 0, 1] when it is standardised: the slopes by its first element.
STANDARDISED = np.array([1, -2, 1]) / 6 / np.sqrt(2 / 3)


def torch_jvp_scatter_reduce_prod():
    return along(lambda source: tensor([2]).scatter_reduce(0, torch.tensor([0]), source, "prod"), [3], [1]), [2]


def torch_jvp_normalisation_second_order():
    # The first output is t / sqrt(t^2 + 4).
    return along(lambda x: layer_norm(x, eps=1)[0], [1, 0], [1, 0], [1, 0]), -12 / 5**2.5


def torch_jvp_normalisation_float16_cube():
    return along(layer_norm, [-400, 0, 400], [400, 0, 0], dtype="float16"), STANDARDISED


def torch_jvp_group_norm_second_order():
    x, weight = tensor([[[100, 101, 103]]], "float32"), tensor([189], "float32")
    return along(lambda t: one_group(x + t, weight + t).ravel(), 0, 1, 1, dtype="float32"), [0, 0, 0]


def torch_vmap_group_norm_float16_overflow():
    x, weight, dy = (tensor(each, "float16") for each in ([[[[-400, 0, 400]]]], [300], [[[1, 0, 0]]]))
    return torch.vmap(gradient(lambda x: one_group(x, weight), dy))(x).ravel(), STANDARDISED * 300 / 400


def torch_jvp_cumprod_second_order_at_zero():
    orders = ([1, 0], [0, 1]), ([0, 1], [1, 0])
    return [along(lambda x: x.cumprod(0)[-1], [0, 2], *tangents) for tangents in orders], [1, 1]


def torch_jvp_cumprod_float16_overflow():
    return along(lambda x: x.cumprod(0), [1e-5, 1], [1, 0], dtype="float16"), [1, 1]


def torch_jvp_logcumsumexp_underflow():
    return along(lambda x: x.logcumsumexp(0)[0], [0, 40], [1, 0]), 1


def torch_jvp_logcumsumexp_epsilon():
    return along(lambda x: x.logcumsumexp(0)[0], [-4, 4], [1, 0], [1, 0]), 0


def torch_jvp_logcumsumexp_float16_gradient():
    backward = gradient(lambda x: x.logcumsumexp(0), tensor([1, -1], "float16"))
    return along(backward, [0, 0], [1, 0], dtype="float16"), [-0.25, 0.25]


def torch_jvp_logcumsumexp_empty():
    along(lambda x: x.logcumsumexp(0), [], [])


def torch_vmap_empty_batch_of_scalars():
    torch.vmap(torch.mul)(torch.zeros(0), torch.zeros(0, 3))


def torch_vmap_empty_batch_norm():
    torch.vmap(lambda x: torch.nn.functional.batch_norm(x, None, None, training=True))(torch.zeros(0, 2, 3))


def torch_vmap_empty_batch_shape():
    return torch.vmap(one_group)(torch.zeros(0, 2, 4)).shape, (0, 2, 4)


def torch_vmap_empty_batch_shape_gradient():
    torch.vmap(lambda x, dy: gradient(one_group, dy)(x))(torch.zeros(0, 2, 4), torch.zeros(0, 2, 4))


def torch_compiled_take_along_dim_fixes_sizes():
    calls = [(torch.zeros(shape), torch.zeros(shape, dtype=torch.int64)) for shape in ((3, 5), (4, 6))]
    return compilations(lambda x, index: x.take_along_dim(index, 1), *calls), 1


def torch_compiled_cumprod_fixes_sizes():
    return compilations(lambda x: x.cumprod(0), *([torch.ones(size, requires_grad=True)] for size in (2, 3))), 1


def torch_vmap_empty_batch_norm_statistics():
    torch.vmap(torch.nn.functional.batch_norm)(
        torch.zeros(0, 2, 3), torch.zeros(0, 3), torch.ones(0, 3), torch.ones(0, 3)
    )


def torch_compiled_expm1_cancels():
    return torch.compile(lambda x: x.expm1())(torch.full((32,), 1e-8)), np.full(32, 1e-8)


def torch_jvp_pow_negative_base():
    def tangent(x):
        return torch.func.jvp(lambda x: x ** tensor([2]), (x,), (tensor([1]),))[1]

    return gradient(tangent, tensor([1]))(tensor([-1])), [2]


def torch_compiled_erf_cancels():
    return torch.compile(lambda x: x.erf())(torch.full((32,), 1e-30)), np.full(32, 2e-30 / np.sqrt(np.pi))


def torch_vmap_empty_batch_prod():
    torch.vmap(torch.func.grad(torch.prod))(torch.zeros(0, 3))


def torch_vmap_index_fill_negative():
    fill = torch.vmap(lambda x, index: x.index_fill(0, index, 0))
    return fill(tensor([[1, 2], [3, 4]]), torch.tensor([[0], [-1]])), [[0, 2], [3, 0]]


def torch_vmap_empty_batch_index_add():
    torch.vmap(lambda x, index, value: x.index_add(0, index, value))(
        torch.zeros(0, 2), torch.zeros(0, 1).long(), torch.zeros(0, 1)
    )


def torch_vmap_empty_batch_index_fill():
    fill = torch.vmap(lambda x, index: x.index_fill(0, index, 0))
    return fill(torch.zeros(0, 2), torch.zeros(0, 1).long()).shape, (0, 2)


def torch_vmap_empty_batch_folded_gradient():
    slope = torch.func.grad(lambda weight, index: torch.embedding(weight, index).sum())
    torch.vmap(slope)(torch.zeros(0, 2, 1), torch.zeros(0, 1).long())


def torch_compiled_kron_fixes_sizes():
    return compilations(lambda x: torch.kron(x, x), [torch.ones(2, 3)], [torch.ones(4, 5)]), 1


def torch_compiled_masked_select_fixes_sizes():
    calls = [(torch.ones(shape, requires_grad=True), torch.ones(shape).bool()) for shape in ((3, 4), (5, 6))]
    return compilations(lambda x, mask: x.masked_select(mask), *calls), 1


def torch_vmap_empty_batch_meshgrid():
    torch.vmap(lambda x, y: torch.meshgrid(x, y, indexing="ij"))(torch.zeros(0, 2), torch.zeros(0, 3))


def torch_jvp_embedding_padding():
    """The backward gives the padding row no gradient, and forward mode is its transpose."""
    return along(lambda weight: torch.nn.functional.embedding(torch.tensor([0]), weight, 0), [[0]], [[1]]), [[0]]


def padded(weight, index):
    return torch.nn.functional.embedding(index, weight, 0).sum()


def torch_vmap_embedding_padding():
    batched = torch.func.grad(lambda weights: torch.vmap(padded)(weights, torch.zeros(2, 1).long()).sum())
    return batched(torch.zeros(2, 1, 1)).ravel(), [0, 0]


def torch_vmap_empty_batch_embedding_padding():
    torch.vmap(torch.func.grad(padded))(torch.zeros(0, 1, 1), torch.zeros(0, 1).long())


def torch_vmap_masked_select_broadcast():
    _, pull_back = torch.func.vjp(lambda x: x.masked_select(torch.ones(2, 1, 1).bool()), torch.zeros(1, 1))
    torch.vmap(pull_back)(torch.ones(3, 2))


def torch_vmap_empty_batch_index_put():
    put = torch.vmap(lambda x, rows, columns, value: x.index_put((rows, columns), value))
    put(torch.zeros(0, 2, 2), torch.zeros(0, 2, 1).long(), torch.zeros(0, 3).long(), torch.zeros(0, 2, 3))
