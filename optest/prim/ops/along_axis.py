"""Read and write along one axis. Along the others, the index broadcasts against x."""

from __future__ import annotations

from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, check_choice, check_index
from optest.prim.errors import OpError
from optest.prim.sizes import broadcast_shapes
from optest.prim.tensor import Tensor
from optest.prim.transforms import vjp

take_along_axis = builtin("take_along_axis", tensors=("x", "index"))
put_along_axis = builtin("put_along_axis", tensors=("x", "index", "value"))

_REDUCTIONS = ("assign", "add", "mul", "multiply", "mean", "amin", "amax")


def _check_shapes(op: str, x: Tensor, index: Tensor, axis: int, stretch_x: bool) -> int:
    axis = p.one_axis(axis, x.ndim, op)
    if index.ndim != x.ndim or any(
        at != axis and length != size and length != 1 and not (stretch_x and size == 1)
        for at, (size, length) in enumerate(zip(x.shape, index.shape, strict=True))
    ):
        raise OpError(f"{op}: index has shape {index.shape}, which does not match x's {x.shape} beside axis {axis}")
    return axis


@take_along_axis.check
def _(x: Tensor, index: Tensor, axis: int) -> None:
    axis = _check_shapes("take_along_axis", x, index, axis, stretch_x=True)
    check_index("take_along_axis", "index", index, x.shape[axis], axis)


@put_along_axis.check
def _(x: Tensor, index: Tensor, value: Tensor, axis: int, reduce: str) -> None:
    check_choice("put_along_axis", "reduce", reduce, _REDUCTIONS)
    axis = _check_shapes("put_along_axis", x, index, axis, stretch_x=False)
    written = (*x.shape[:axis], index.shape[axis], *x.shape[axis + 1 :])
    pairs = zip(value.shape[::-1], written[::-1], strict=False)
    if value.ndim > x.ndim or any(length != size and length != 1 for length, size in pairs):
        raise OpError(f"put_along_axis: value has shape {value.shape}, which does not broadcast to index's {written}")
    check_index("put_along_axis", "index", index, x.shape[axis], axis)


# The kernels work on flat positions in x.


def _positions(x: Array, index: Array, axis: int) -> Array:
    return np.take_along_axis(np.arange(x.size).reshape(x.shape), index.astype(np.intp, copy=False), axis)


def _totals(positions: Array, values: Array, size: int) -> Array:
    totals = np.zeros(size, np.promote_types(values.dtype, np.float64) if values.dtype.kind in "fc" else np.int64)
    np.add.at(totals, positions.ravel(), values.ravel().astype(totals.dtype, copy=False))
    return totals


@take_along_axis.kernel
def _(x: Array, index: Array, axis: int) -> Array:
    return np.take_along_axis(x, index, axis)


@take_along_axis.grad.kernel
def _(x: Array, index: Array, axis: int, out_grad: Array) -> Gradients:
    return {"x": _totals(_positions(x, index, axis), out_grad, x.size).reshape(x.shape)}


def _entries(x: Array, index: Array, value: Array, axis: int, own: bool) -> tuple[Array, Array, Array, Any]:
    """Everything that takes part, old elements first: positions, values, which of x are in, and the writes' shape."""
    targets = _positions(x, index, axis)
    stays = np.ones(x.size, bool)
    stays[targets] = own
    writes = np.empty(targets.shape, x.dtype)
    writes[...] = value
    positions = np.concatenate([np.flatnonzero(stays), targets.ravel()])
    return positions, np.concatenate([x.ravel()[stays], writes.ravel()]), stays, targets.shape


def _latest(positions: Array, size: int) -> Array:
    latest = np.zeros(size, np.intp)
    np.maximum.at(latest, positions, np.arange(len(positions)))
    return latest


def _ldexp(x: Array, exponent: Array) -> Array:
    exponent = exponent.astype(np.intc)
    return np.ldexp(x, exponent) if x.dtype.kind != "c" else _ldexp(x.real, exponent) + 1j * _ldexp(x.imag, exponent)


def _products(positions: Array, values: Array, size: int, leave_out: bool) -> Array:
    """The product at each position, or for each entry that of the others. Zeros and exponents are counted apart."""
    zero = values == 0
    factors = np.where(zero, 1, values).astype(np.promote_types(values.dtype, np.float64))
    # Mantissas on both sides of 1 keep a long product in range.
    exponents = np.frexp(np.abs(factors) * 0.5**0.5)[1]
    mantissas, product = _ldexp(factors, -exponents), np.ones(size, factors.dtype)
    np.multiply.at(product, positions, mantissas)
    exponent, zeros = _totals(positions, exponents, size), _totals(positions, zero, size)
    if leave_out:
        product, exponent, zeros = (
            product[positions] / mantissas,
            exponent[positions] - exponents,
            zeros[positions] - zero,
        )
    return np.where(zeros > 0, 0, _ldexp(product, exponent))


@put_along_axis.kernel
def _(x: Array, index: Array, value: Array, axis: int, reduce: str = "assign", include_self: bool = True) -> Array:
    positions, values, _, _ = _entries(x, index, value, axis, include_self)
    if reduce == "add":
        out = _totals(positions, values, x.size)
    elif reduce == "mean":
        counts = np.bincount(positions, minlength=x.size)
        exact = x.dtype.kind not in "fc"
        out = (
            _totals(positions, values, x.size) // counts
            if exact
            else _totals(positions, values / counts[positions], x.size)
        )
    elif reduce in ("mul", "multiply") and x.dtype.kind in "fc":
        out = _products(positions, values, x.size, leave_out=False)
    elif reduce in ("mul", "multiply"):
        out = np.ones(x.size, x.dtype)
        np.multiply.at(out, positions, values)
    else:
        out = values[_latest(positions, x.size)]
        if reduce != "assign":
            (np.maximum if reduce == "amax" else np.minimum).at(out, positions, values)
    return out.astype(x.dtype).reshape(x.shape)


@put_along_axis.grad.kernel
def _(
    x: Array, index: Array, value: Array, out: Array, out_grad: Array, axis: int, reduce: str, include_self: bool
) -> Gradients:
    positions, values, stays, written = _entries(x, index, value, axis, include_self)
    shares = out_grad.ravel()[positions]
    if reduce == "assign":
        shares = np.where(_latest(positions, x.size)[positions] == np.arange(len(positions)), shares, 0)
    elif reduce == "mean":
        shares = shares / np.bincount(positions)[positions]
    elif reduce in ("mul", "multiply"):
        shares = shares * _products(positions, values, x.size, leave_out=True).conj()
    elif reduce != "add":
        winners = values == out.ravel()[positions]
        shares = np.where(winners, shares / _totals(positions, winners, x.size)[positions], 0)
    x_grad, old = np.zeros(x.size, shares.dtype), np.count_nonzero(stays)
    x_grad[stays] = shares[:old]
    return {"x": x_grad.reshape(x.shape), "value": shares[old:].reshape(written)}


# The composites gather and scatter by coordinates.


@take_along_axis.lowering
def _(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return p.gather_at(x, p.along_axis(index, axis, x.shape))


@take_along_axis.grad.composite
def _(x: Tensor, index: Tensor, axis: int, out_grad: Tensor) -> Gradients:
    return {"x": p.scatter_add(out_grad, p.along_axis(index, axis, x.shape), x.shape)}


@take_along_axis.grad.grad.composite
def _(index: Tensor, axis: int, x_grad_grad: Tensor) -> Gradients:
    return {"x": None, "out_grad": take_along_axis(x_grad_grad, index, axis)}


class _Writes:
    """The writes of one call, and how each element's result depends on them and on its old value."""

    def __init__(self, x: Tensor, index: Tensor, value: Tensor, axis: int, include_self: bool) -> None:
        self.x, self.axis, self.index = x, axis, index
        self.places = p.along_axis(index, axis, x.shape)
        self.value = p.broadcast_to(p.cast(value, x.dtype), broadcast_shapes(*(place.shape for place in self.places)))
        self.count = self.scatter(1)
        self.own = p.full((), True) if include_self else self.count == 0

    def gather(self, x: Tensor) -> Tensor:
        return p.gather_at(x, self.places)

    def scatter(self, updates: Any) -> Tensor:
        return p.scatter_add(updates, self.places, self.x.shape)

    def products(self) -> tuple[Tensor, Tensor]:
        """The product written to each element, and for each write that of the other writes to its element.

        Sorting brings the writes to one element together. Running products then need no division, so every
        derivative is exact at zeros.
        """
        axis, shape = self.axis, self.value.shape
        target = p.broadcast_to(p.gather_at(p.iota(self.x.shape[axis]), [self.index]), shape)
        order = p.along_axis(p.sort_order(target, axis), axis, shape)
        target, value = p.gather_at(target, order), p.gather_at(self.value, order)

        def running(by: int) -> tuple[Tensor, Tensor]:
            joined = target == p.shift(target, axis, by, -1)
            factor = p.where(joined, p.shift(value, axis, by), 0)
            return p.recurrence(factor, p.cast(~joined, value.dtype), axis, reverse=by < 0), joined

        (before, _), (after, followed) = running(1), running(-1)
        whole = p.where(followed, 0, before) * value
        total = p.scatter_add(whole, p.along_axis(target, axis, self.x.shape), self.x.shape)
        return p.where(self.count == 0, 1, total), p.scatter_add(before * after, order, shape)

    def slopes(self, reduce: str, out: Tensor | None = None) -> tuple[Any, Any]:
        """The derivative of each result by its old value, and by each write to it."""
        x, own = self.x, self.own
        if reduce == "assign":
            return self.count == 0, p.last_writes(self.places, x.shape)
        if reduce == "add":
            return own, p.full((), True)
        if reduce in ("mul", "multiply"):
            total, others = self.products()
            return p.where(own, total, 0), self.gather(p.where(own, x, 1)) * others
        wins = p.full((), True)
        if reduce != "mean" and out is not None:
            own, wins = own & (x == out), self.value == self.gather(out)
        share = 1 / p.cast(p.maximum(self.scatter(p.cast(wins, "int64")) + own, 1), x.dtype)
        return p.where(own, share, 0), p.where(wins, self.gather(share), 0)


def _weighted(slope: Tensor, x: Tensor) -> Tensor:
    return p.where(slope, x, 0) if slope.dtype == bool else slope * x


@put_along_axis.lowering
def _(x: Tensor, index: Tensor, value: Tensor, axis: int, reduce: str, include_self: bool) -> Tensor:
    if x.dtype.kind not in "fc":
        return put_along_axis(x, index, value, axis, reduce, include_self)
    writes = _Writes(x, index, value, axis, include_self)
    if reduce in ("mul", "multiply"):
        return p.where(writes.own, x, 1) * writes.products()[0]
    if reduce in ("amax", "amin"):
        sign = 1 if reduce == "amax" else -1
        largest = p.scatter_max(sign * writes.value, writes.places, x.shape)
        return sign * p.where(writes.own, p.maximum(sign * x, largest), largest)
    by_old, by_write = writes.slopes(reduce)
    return _weighted(by_old, x) + writes.scatter(_weighted(by_write, writes.value))


@put_along_axis.grad.composite
def _(
    x: Tensor, index: Tensor, value: Tensor, out: Tensor, out_grad: Tensor, axis: int, reduce: str, include_self: bool
) -> Gradients:
    writes = _Writes(x, index, value, axis, include_self)
    by_old, by_write = writes.slopes(reduce, out)
    return {"x": _weighted(p.conj(by_old), out_grad), "value": _weighted(p.conj(by_write), writes.gather(out_grad))}


@put_along_axis.grad.grad.composite
def _(
    x: Tensor,
    index: Tensor,
    value: Tensor,
    out: Tensor,
    out_grad: Tensor,
    x_grad_grad: Tensor,
    value_grad_grad: Tensor,
    axis: int,
    reduce: str,
    include_self: bool,
) -> Gradients:
    def pushed_forward(x: Tensor, value: Tensor) -> Tensor:
        writes = _Writes(x, index, value, axis, include_self)
        by_old, by_write = writes.slopes(reduce, out)
        return _weighted(by_old, x_grad_grad) + writes.scatter(_weighted(by_write, value_grad_grad))

    if reduce not in ("mul", "multiply"):
        return {"x": None, "value": None, "out_grad": pushed_forward(x, value)}
    # Only a product has curvature, and that is the gradient of its directional derivative.
    tangent, pull = vjp(pushed_forward, x, value)
    return {**dict(zip(("x", "value"), pull(out_grad), strict=True)), "out_grad": tangent}
