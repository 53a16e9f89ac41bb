"""Losses between `x` and a `label` of the same shape. Labels get gradients too. Only kldiv_loss reduces."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from optest.dtypes import widen
from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, check_broadcast, check_choice, require
from optest.prim.op import Op
from optest.prim.ops.reductions import require_real
from optest.prim.tensor import Tensor

# bce_loss stops its logarithms here, so that a sure and wrong prediction costs a finite amount.
_LEAST_LOG = -100


def _loss(name: str, check: Callable[..., None] | None = None, tensors: tuple[str, ...] = ()) -> Op:
    op = builtin(name, tensors=("x", "label", *tensors))

    @op.check
    def _(x: Tensor, label: Tensor, **others: Any) -> None:
        require_real(name, x=x, label=label)
        if check is not None:
            check(x=x, **others)
        if x.shape != label.shape:
            require(False, name, f"x has shape {x.shape} and label has shape {label.shape}; they must be equal")

    return op


def _not_negative(op: str, argument: str) -> Callable[..., None]:
    def check(**given: Any) -> None:
        value = given[argument]
        require(isinstance(value, Real) and float(value) >= 0, op, f"{argument}={value!r} must be a number, 0 or more")

    return check


bce_loss = _loss("bce_loss")


def _logs(x: Array) -> tuple[Array, Array]:
    return np.maximum(np.log(widen(x)), _LEAST_LOG), np.maximum(np.log1p(-widen(x)), _LEAST_LOG)


@bce_loss.kernel
def _(x: Array, label: Array) -> Array:
    hit, miss = _logs(x)
    return np.asarray(-label * hit - (1 - widen(label)) * miss, x.dtype)


@bce_loss.grad.kernel
def _(x: Array, label: Array, out_grad: Array) -> Gradients:
    hit, miss = _logs(x)
    slope = np.where(miss > _LEAST_LOG, (1 - label) / (1 - x), 0) - np.where(hit > _LEAST_LOG, label / x, 0)
    return {"x": out_grad * slope, "label": out_grad * (miss - hit)}


def _inside(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Where each logarithm is stopped, and the two logarithms, with finite slopes everywhere."""
    low, high = p.log(x) <= _LEAST_LOG, x == 1
    hit = p.where(low, _LEAST_LOG, p.log(p.where(low, 1, x)))
    return low, high, hit, p.where(high, _LEAST_LOG, p.log1p(-p.where(high, 0, x)))


@bce_loss.composite
def _(x: Tensor, label: Tensor) -> Tensor:
    _, _, hit, miss = _inside(x)
    return (label - 1) * miss - label * hit


@bce_loss.grad.composite
def _(x: Tensor, label: Tensor, out_grad: Tensor) -> Gradients:
    low, high, hit, miss = _inside(x)
    at_an_end = p.where(low, 1 - label, -label)
    slope = p.where(low | high, at_an_end, (x - label) / p.where(low | high, 1, x * (1 - x)))
    return {"x": out_grad * slope, "label": out_grad * (miss - hit)}


log_loss = _loss("log_loss", _not_negative("log_loss", "epsilon"))


@log_loss.kernel
def _(x: Array, label: Array, epsilon: float = 1e-4) -> Array:
    wide = widen(x)
    return np.asarray(-label * np.log(wide + epsilon) - (1 - widen(label)) * np.log1p(epsilon - wide), x.dtype)


@log_loss.composite
def _(x: Tensor, label: Tensor, epsilon: float) -> Tensor:
    return (label - 1) * p.log(1 - x + epsilon) - label * p.log(x + epsilon)


@log_loss.grad.kernel
def _(x: Array, label: Array, out_grad: Array, epsilon: float) -> Gradients:
    hit, miss = widen(x) + epsilon, 1 - widen(x) + epsilon
    return {"x": out_grad * ((1 - label) / miss - label / hit), "label": out_grad * np.log(miss / hit)}


huber_loss = _loss("huber_loss", _not_negative("huber_loss", "delta"))


@huber_loss.kernel
def _(x: Array, label: Array, delta: float = 1.0) -> Array:
    distance = np.abs(x - label)
    near = np.minimum(distance, delta)
    return np.asarray(near * (distance - near / 2), distance.dtype)


@huber_loss.composite
def _(x: Tensor, label: Tensor, delta: float) -> Tensor:
    error = x - label
    return p.where(p.abs(error) <= delta, 0.5 * error * error, delta * (p.abs(error) - 0.5 * delta))


@huber_loss.grad.kernel
def _(x: Array, label: Array, out_grad: Array, delta: float) -> Gradients:
    pulled = out_grad * np.clip(x - label, -delta, delta)
    return {"x": pulled, "label": -pulled}


def _check_reduction(reduction: str, **_: Any) -> None:
    check_choice("kldiv_loss", "reduction", reduction, ("none", "sum", "mean", "batchmean"))


kldiv_loss = _loss("kldiv_loss", _check_reduction)


def _divisor(x: Array | Tensor, reduction: str) -> Any:
    return x.size if reduction == "mean" else x.shape[0] if reduction == "batchmean" and x.ndim else 1


def _target(label: Array, log_target: bool) -> tuple[Array, Array]:
    """The target probabilities and their logarithms. Those that are not positive add nothing."""
    wide = widen(label)
    return (np.exp(wide), wide) if log_target else (np.maximum(wide, 0), np.log(np.where(wide <= 0, 1, wide)))


@kldiv_loss.kernel
def _(x: Array, label: Array, reduction: str = "mean", log_target: bool = False) -> Array:
    target, log = _target(label, log_target)
    terms = np.where(target == 0, 0, target * (log - x))
    return np.asarray(terms if reduction == "none" else terms.sum() / _divisor(x, reduction), x.dtype)


@kldiv_loss.composite
def _(x: Tensor, label: Tensor, reduction: str, log_target: bool) -> Tensor:
    if log_target:
        terms = p.exp(label) * (label - x)
    else:
        terms = label * p.where(label <= 0, 0, p.log(p.where(label <= 0, 1, label)) - x)
    return terms if reduction == "none" else p.sum(terms) / _divisor(x, reduction)


@kldiv_loss.grad.kernel
def _(x: Array, label: Array, out_grad: Array, reduction: str, log_target: bool) -> Gradients:
    target, log = _target(label, log_target)
    share = out_grad / _divisor(x, reduction)
    slope = np.where(target == 0, 0, (log - x + 1) * (target if log_target else 1))
    return {"x": -share * target, "label": share * slope}


def _check_pos_weight(x: Tensor, pos_weight: Tensor | None, **_: Any) -> None:
    if pos_weight is not None:
        check_broadcast("sigmoid_cross_entropy_with_logits", x=x, pos_weight=pos_weight)


logit_loss = _loss("sigmoid_cross_entropy_with_logits", _check_pos_weight, tensors=("pos_weight",))


def _counted(label: Array, normalize: bool, ignore_index: int) -> Array:
    """The weight of each element: none for an ignored label, and shared evenly with `normalize`."""
    counted = label != ignore_index
    return counted / (max(np.count_nonzero(counted), 1) if normalize else 1)


@logit_loss.kernel
def _(
    x: Array, label: Array, pos_weight: Array | None = None, normalize: bool = False, ignore_index: int = -100
) -> Array:
    wide, positive = widen(x), widen(label) * (1 if pos_weight is None else pos_weight)
    loss = positive * np.logaddexp(0, -wide) + (1 - widen(label)) * np.logaddexp(0, wide)
    return np.asarray(np.where(label == ignore_index, 0, loss * _counted(label, normalize, ignore_index)), x.dtype)


@logit_loss.composite
def _(x: Tensor, label: Tensor, pos_weight: Tensor | None, normalize: bool, ignore_index: int) -> Tensor:
    # One condition makes every choice, so the pieces join smoothly at 0, where abs and maximum would not.
    above, below = p.where(x < 0, 0, x), p.where(x < 0, -x, 0)
    tail, positive = p.log1p(p.exp(-above - below)), label if pos_weight is None else label * pos_weight
    counted = label != ignore_index
    loss = p.where(counted, positive * (below + tail) + (1 - label) * (above + tail), 0)
    return loss / p.maximum(p.sum(counted), 1) if normalize else loss


@logit_loss.grad.kernel
def _(
    x: Array, label: Array, pos_weight: Array | None, out_grad: Array, normalize: bool, ignore_index: int
) -> Gradients:
    weight, share = 1 if pos_weight is None else widen(pos_weight), out_grad * _counted(label, normalize, ignore_index)
    if_positive, if_negative = np.logaddexp(0, -widen(x)), np.logaddexp(0, widen(x))
    return {
        "x": share * ((1 - widen(label)) * np.exp(-if_positive) - weight * label * np.exp(-if_negative)),
        "label": share * (weight * if_positive - if_negative),
        "pos_weight": share * label * if_positive,
    }
