"""Matrix products, alone or with a term added, and the Kronecker product."""

from __future__ import annotations

from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, require
from optest.prim.errors import OpError
from optest.prim.primitives.layout import unbroadcast
from optest.prim.sizes import Shape, broadcast_shapes
from optest.prim.tensor import Tensor


def _turned(x: Any, transpose: bool) -> Any:
    """Swap the last two axes on request. A vector has no transpose."""
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if transpose and x.ndim > 1 else x


def _check_factors(op: str, rank: int | None = None, **factors: Array | Tensor) -> None:
    x, y = factors.values()
    shapes = " and ".join(f"{name} of shape {factor.shape}" for name, factor in factors.items())
    require(rank is None or x.ndim == y.ndim == rank, op, f"{shapes} must both have rank {rank}")
    require(x.ndim and y.ndim, op, f"{shapes} must have rank 1 or more")
    require(x.shape[-1] == y.shape[-min(y.ndim, 2)], op, f"{shapes} have no inner size in common")
    require(rank != 3 or x.shape[0] == y.shape[0], op, f"{shapes} differ in batch size")
    try:
        broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except OpError:
        raise OpError(f"{op}: the leading axes of {shapes} do not broadcast") from None


def _check_term(op: str, name: str, term: Array | Tensor, shape: Shape) -> None:
    pairs = zip(term.shape[::-1], shape[::-1], strict=False)
    if term.ndim > len(shape) or not all(small == large or small == 1 for small, large in pairs):
        raise OpError(f"{op}: {name} of shape {term.shape} does not broadcast to that of the product, {shape}")


def _contracted(x: Array, y: Array, out_grad: Array, of: str) -> Array:
    """The gradient of x @ y for one factor, as a sum over indices."""
    row, column = "i" * (x.ndim > 1), "k" * (y.ndim > 1)
    left, right, result = f"...{row}j", f"...j{column}", f"...{row}{column}"
    # Planning the contraction, so that it runs in BLAS, pays only on large inputs.
    plan = out_grad.size * x.shape[-1] > 2**16
    if of == "x":
        return unbroadcast(np.einsum(f"{result},{right}->{left}", out_grad, y.conj(), optimize=plan), x.shape)
    return unbroadcast(np.einsum(f"{left},{result}->{right}", x.conj(), out_grad, optimize=plan), y.shape)


def _pulled(x: Tensor, y: Tensor, out_grad: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of x @ y, as products of matrices."""
    left, right = x, y
    if y.ndim == 1:
        right, out_grad = p.expand_dims(y, -1), p.expand_dims(out_grad, -1)
    if x.ndim == 1:
        left, out_grad = p.expand_dims(x, 0), p.expand_dims(out_grad, -2)
    return (
        p.reshape(p.sum_to(out_grad @ p.adjoint(right), left.shape), x.shape),
        p.reshape(p.sum_to(p.adjoint(left) @ out_grad, right.shape), y.shape),
    )


def _kernel_gradients(
    x: Array, y: Array, out_grad: Array, wanted: frozenset[str], transpose_x: bool = False, transpose_y: bool = False
) -> Gradients:
    turns = {"x": transpose_x, "y": transpose_y}
    factors = _turned(x, transpose_x), _turned(y, transpose_y)
    return {name: _turned(_contracted(*factors, out_grad, name), turns[name]) for name in wanted & turns.keys()}


def _product(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    return _turned(x, transpose_x) @ _turned(y, transpose_y)


def _gradients(
    x: Tensor, y: Tensor, out_grad: Tensor, transpose_x: bool = False, transpose_y: bool = False
) -> Gradients:
    for_x, for_y = _pulled(_turned(x, transpose_x), _turned(y, transpose_y), out_grad)
    return {"x": _turned(for_x, transpose_x), "y": _turned(for_y, transpose_y)}


def _double_gradients(
    x: Tensor,
    y: Tensor,
    out_grad: Tensor,
    x_grad_grad: Tensor,
    y_grad_grad: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
) -> Gradients:
    """A product is linear in each factor, so the first-order rule serves again, with cotangents as the factors."""
    turns = transpose_x, transpose_y
    through_out = _product(x_grad_grad, y, *turns) + _product(x, y_grad_grad, *turns)
    return {**_gradients(x_grad_grad, y_grad_grad, out_grad, *turns), "out_grad": through_out}


matmul = builtin("matmul", tensors=("x", "y"))
matmul.kernel(_product)
matmul.lowering(_product)


@matmul.check
def _(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> None:
    _check_factors("matmul", x=_turned(x, transpose_x), y=_turned(y, transpose_y))


bmm = builtin("bmm", tensors=("x", "y"))
bmm.check(lambda x, y: _check_factors("bmm", 3, x=x, y=y))
bmm.kernel(lambda x, y: np.matmul(x, y))
bmm.composite(lambda x, y: p.matmul(x, y))

for _op in (matmul, bmm):
    _op.grad.kernel(_kernel_gradients)
    _op.grad.composite(_gradients)
    _op.grad.grad.composite(_double_gradients)


def _scaled_sum(name: str, rank: int) -> None:
    """beta * input + alpha * (x @ y). As in BLAS, a beta of 0 ignores the input, NaN included."""
    op = builtin(name, tensors=("input", "x", "y"))

    @op.check
    def _(input: Tensor, x: Tensor, y: Tensor) -> None:
        _check_factors(name, rank, x=x, y=y)
        _check_term(name, "input", input, (*x.shape[:-1], y.shape[-1]))

    @op.kernel
    def _(input: Array, x: Array, y: Array, beta: float = 1, alpha: float = 1) -> Array:
        product = np.matmul(x, y)
        out = alpha * product + beta * input if beta else alpha * product
        return out.astype(np.result_type(input, product), copy=False)

    @op.composite
    def _(input: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
        return (x @ y) * alpha + (input * beta if beta else p.zeros_like(input))

    @op.grad.kernel
    def _(x: Array, y: Array, out_grad: Array, beta: float, alpha: float, wanted: frozenset[str]) -> Gradients:
        return {"input": out_grad * np.conj(beta), **_kernel_gradients(x, y, out_grad * np.conj(alpha), wanted)}


_scaled_sum("addmm", 2)
_scaled_sum("baddbmm", 3)


linear_v2 = builtin("linear_v2", tensors=("x", "weight", "bias"))


@linear_v2.check
def _(x: Tensor, weight: Tensor, bias: Tensor | None, transpose_weight: bool) -> None:
    require(weight.ndim == 2, "linear_v2", f"weight of shape {weight.shape} must have rank 2")
    weight = _turned(weight, transpose_weight)
    _check_factors("linear_v2", x=x, weight=weight)
    if bias is not None:
        _check_term("linear_v2", "bias", bias, (*x.shape[:-1], weight.shape[1]))


@linear_v2.kernel
def _(x: Array, weight: Array, bias: Array | None = None, transpose_weight: bool = False) -> Array:
    out = np.tensordot(x, weight, (-1, int(transpose_weight)))
    return out if bias is None else out + bias


@linear_v2.composite
def _(x: Tensor, weight: Tensor, bias: Tensor | None, transpose_weight: bool) -> Tensor:
    out = _product(x, weight, False, transpose_weight)
    return out if bias is None else out + bias


def _of_linear(gradients: Gradients, **others: Any) -> Gradients:
    return {"weight" if name == "y" else name: gradient for name, gradient in (gradients | others).items()}


@linear_v2.grad.kernel
def _(x: Array, weight: Array, out_grad: Array, transpose_weight: bool, wanted: frozenset[str]) -> Gradients:
    factors = frozenset("y" if name == "weight" else name for name in wanted)
    return _of_linear(_kernel_gradients(x, weight, out_grad, factors, False, transpose_weight), bias=out_grad)


@linear_v2.grad.composite
def _(x: Tensor, weight: Tensor, out_grad: Tensor, transpose_weight: bool) -> Gradients:
    return _of_linear(_gradients(x, weight, out_grad, False, transpose_weight), bias=out_grad)


@linear_v2.grad.grad.composite
def _(
    x: Tensor,
    weight: Tensor,
    out_grad: Tensor,
    x_grad_grad: Tensor,
    weight_grad_grad: Tensor,
    transpose_weight: bool,
    bias_grad_grad: Any = 0,
) -> Gradients:
    gradients = _double_gradients(x, weight, out_grad, x_grad_grad, weight_grad_grad, False, transpose_weight)
    return _of_linear(gradients, bias=None, out_grad=gradients["out_grad"] + bias_grad_grad)


kron = builtin("kron", tensors=("x", "y"))


def _interleaved(x: Array | Tensor, y: Array | Tensor) -> tuple[Shape, Shape, Shape]:
    """Shapes for x, y and the result in which each axis of the result is split in two: x's, and then y's."""
    rank = max(x.ndim, y.ndim)
    outer, inner = ((1,) * (rank - factor.ndim) + factor.shape for factor in (x, y))
    return (
        tuple(size for each in outer for size in (each, 1)),
        tuple(size for each in inner for size in (1, each)),
        tuple(size for pair in zip(outer, inner, strict=True) for size in pair),
    )


@kron.kernel
def _(x: Array, y: Array) -> Array:
    return np.kron(x, y)


@kron.lowering
def _(x: Tensor, y: Tensor) -> Tensor:
    left, right, both = _interleaved(x, y)
    merged = [outer * inner for outer, inner in zip(both[::2], both[1::2], strict=True)]
    return p.reshape(p.reshape(x, left) * p.reshape(y, right), merged)


@kron.grad.kernel
def _(x: Array, y: Array, out_grad: Array) -> Gradients:
    both = _interleaved(x, y)[2]
    axes = range(len(both))
    table = out_grad.reshape(both).transpose(*axes[::2], *axes[1::2]).reshape(x.size, y.size)
    return {"x": (table @ y.conj().ravel()).reshape(x.shape), "y": (x.conj().ravel() @ table).reshape(y.shape)}


@kron.grad.composite
def _(x: Tensor, y: Tensor, out_grad: Tensor) -> Gradients:
    left, right, both = _interleaved(x, y)
    blocks, axes = p.reshape(out_grad, both), range(len(both))
    return {
        "x": p.reshape(p.sum(blocks * p.conj(p.reshape(y, right)), axes[1::2]), x.shape),
        "y": p.reshape(p.sum(blocks * p.conj(p.reshape(x, left)), axes[::2]), y.shape),
    }
