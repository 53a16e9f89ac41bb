"""Faults of forward mode that PyTorch's op database shows."""

from shown.frameworks import torch


def slope(function, direction):
    """The function's derivative along a direction, by forward mode."""
    return lambda x: torch.func.jvp(function, (x,), (torch.tensor(direction, dtype=x.dtype),))[1]


def curvature(function, x, direction):
    return slope(slope(function, direction), direction)(torch.tensor(x, dtype=torch.float64))


def opinfo_normalisation_jvp_order_2():
    """The first result of [t, -t] is t / sqrt(t² + 1), whose second derivative is -3·t / (t² + 1)^2.5."""

    def layer_norm(x):
        return torch.nn.functional.layer_norm(x, (2,), eps=1)[0]

    def batch_norm(x):
        return torch.nn.functional.batch_norm(x[:, None], None, None, training=True, eps=1)[0, 0]

    return [curvature(each, [1, -1], [1, -1]) for each in (layer_norm, batch_norm)], [-3 / 2**2.5] * 2


def opinfo_lu_jvp_order_2():
    """For the matrix [[t]]: t, log(t) and 1 / t."""
    functions = (torch.linalg.det, torch.logdet, lambda x: torch.linalg.solve(x, x.new_ones(1))[0])
    return [curvature(each, [[2]], [[1]]) for each in functions], [0, -1 / 4, 1 / 4]


def opinfo_logcumsumexp_jvp_epsilon():
    """The first result is the first element."""
    return slope(lambda x: x.logcumsumexp(0), [1, 0])(torch.tensor([-9, 9], dtype=torch.float64))[0], 1


def opinfo_logcumsumexp_jvp_complex():
    return slope(lambda x: x.logcumsumexp(0), [1, 0])(torch.tensor([1000 + 1j, 2], dtype=torch.complex128))[0], 1


def opinfo_cholesky_inverse_jvp():
    """The factor [[1, 0], [t, 1]] gives [[1 + t², -t], [-t, 1]]."""
    factor = torch.tensor([[1, 0], [2, 1]], dtype=torch.float64)
    return slope(torch.cholesky_inverse, [[0, 0], [1, 0]])(factor), [[4, -1], [-1, 0]]


def opinfo_eig_vjp_of_jvp():
    x = torch.tensor([[1, -2], [3, 2]], dtype=torch.float64, requires_grad=True)
    slope(lambda x: torch.linalg.eig(x)[1].abs(), [[1, 2], [0, 1]])(x)[0, 0].backward()


def opinfo_eigh_vjp_of_jvp():
    """The eigenvector of a matrix of one element is constant."""
    tangent = slope(lambda x: torch.linalg.eigh(x)[1].sum(), [[1]])
    return torch.func.grad(tangent)(torch.ones(1, 1, dtype=torch.float64)), [[0]]


def opinfo_householder_jvp_order_2():
    """The result is 1 - tau."""
    return curvature(lambda tau: torch.linalg.householder_product(tau.new_ones(1, 1), tau), [2], [1]), [[0]]


def opinfo_triangular_solve_jvp_other_triangle():
    tangent = slope(lambda a: torch.triangular_solve(a.new_ones(2, 1), a, upper=True)[0], [[0, 0], [1, 0]])
    return tangent(torch.eye(2, dtype=torch.float64)), [[0], [0]]


def opinfo_safe_softmax_vjp_of_jvp():
    """A row of minus infinity gives the constant 0."""
    tangent = slope(lambda x: torch.ops.aten._safe_softmax(x, 0)[0], [1])
    return torch.func.grad(tangent)(torch.tensor([-torch.inf], dtype=torch.float64)), [0]
