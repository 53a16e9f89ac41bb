"""Normalisation to mean 0 and variance 1, and then `weight * normalised + bias`.

The four ops differ only in which elements share their statistics. None keeps running statistics or changes an input.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from optest.dtypes import widen
from optest.prim import primitives as p
from optest.prim.authoring import Array, Gradients, builtin, check_choice, require
from optest.prim.op import Op
from optest.prim.ops.reductions import in_double, require_real
from optest.prim.sizes import Shape
from optest.prim.tensor import Tensor

_CHANNELS_FIRST, _CHANNELS_LAST = ("NC", "NCL", "NCHW", "NCDHW"), ("NLC", "NHWC", "NDHWC")


@dataclass(frozen=True)
class _Layout:
    # With x in this shape, statistics are taken over these axes.
    grouped: Shape
    axes: tuple[int, ...]
    # The shape that weight and bias are given in, and the axes of x that they lie along.
    parameters: Shape
    along: tuple[int, ...]
    # The statistics are the inputs `mean` and `variance`.
    fixed: bool = False

    def spread(self, parameter: Any, rank: int) -> Any:
        sizes = iter(self.parameters)
        return parameter.reshape([next(sizes) if axis in self.along else 1 for axis in range(rank)])

    def across(self, rank: int) -> tuple[int, ...]:
        return tuple(axis for axis in range(rank) if axis not in self.along)


def _channel_axis(op: str, x: Array | Tensor, data_format: str, least_rank: int = 2) -> int:
    check_choice(op, "data_format", data_format, _CHANNELS_FIRST + _CHANNELS_LAST)
    require(x.ndim >= least_rank, op, f"x of shape {x.shape} must have rank {least_rank} or more")
    return 1 if data_format in _CHANNELS_FIRST else x.ndim - 1


def _over_batch(x: Array | Tensor, training: bool, data_format: str, **given: Any) -> _Layout:
    channel = _channel_axis("batch_norm", x, data_format)
    for name in () if training else ("mean", "variance"):
        require(given[name] is not None, "batch_norm", f"{name}=None needs training=True")
    others = tuple(axis for axis in range(x.ndim) if axis != channel)
    return _Layout(x.shape, others, (x.shape[channel],), (channel,), fixed=not training)


def _over_instance(x: Array | Tensor, data_format: str, **_: Any) -> _Layout:
    channel = _channel_axis("instance_norm", x, data_format, least_rank=3)
    others = tuple(axis for axis in range(1, x.ndim) if axis != channel)
    return _Layout(x.shape, others, (x.shape[channel],), (channel,))


def _over_group(x: Array | Tensor, groups: int, data_format: str, **_: Any) -> _Layout:
    channel = _channel_axis("group_norm", x, data_format)
    positive = isinstance(groups, (int, np.integer)) and groups > 0
    require(positive, "group_norm", f"groups={groups!r} is not a positive whole number")
    grouped = (*x.shape[:channel], groups, x.shape[channel] // groups, *x.shape[channel + 1 :])
    others = tuple(axis for axis in range(1, x.ndim + 1) if axis != channel)
    return _Layout(grouped, others, (x.shape[channel],), (channel,))


def _over_layer(x: Array | Tensor, begin_norm_axis: int, **_: Any) -> _Layout:
    first = p.one_axis(begin_norm_axis, x.ndim, "layer_norm", "begin_norm_axis")
    axes = tuple(range(first, x.ndim))
    return _Layout(x.shape, axes, x.shape[first:], axes)


def _average(x: Array, axes: tuple[int, ...]) -> Array:
    return np.add.reduce(x, axes, keepdims=True) / np.float64(p.count(x, axes))


def _standardised(layout: _Layout, given: dict[str, Any]) -> tuple[Array, Array]:
    """The normalised values and the standard deviation, grouped and in double precision."""
    x = widen(given["x"]).reshape(layout.grouped)
    if layout.fixed:
        mean, variance = (layout.spread(widen(given[name]), x.ndim) for name in ("mean", "variance"))
    else:
        mean = _average(x, layout.axes)
        variance = _average(np.square(x - mean), layout.axes)
    deviation = np.sqrt(variance + given["epsilon"])
    return (x - mean) / deviation, deviation


def _centred(layout: _Layout, given: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """x less its mean, grouped, and the variance with epsilon added, in double precision."""
    x = p.reshape(in_double(given["x"]), layout.grouped)
    if layout.fixed:
        mean, variance = (layout.spread(in_double(given[name]), x.ndim) for name in ("mean", "variance"))
        return x - mean, variance + given["epsilon"]
    centred = x - p.mean(x, layout.axes, True)
    # A second pass takes out the rounding of the mean, which dividing by a small deviation would magnify.
    centred = centred - p.mean(centred, layout.axes, True)
    return centred, p.mean(centred * centred, layout.axes, True) + given["epsilon"]


def _affine(layout: _Layout, normalised: Any, x: Any, weight: Any, bias: Any, **_: Any) -> Any:
    out = normalised.reshape(x.shape)
    out = out if weight is None else out * layout.spread(weight, x.ndim)
    return out if bias is None else out + layout.spread(bias, x.ndim)


def _weighted(layout: _Layout, x: Any, weight: Any, out_grad: Any, **_: Any) -> Any:
    """The cotangent of the normalised values, grouped."""
    return (out_grad if weight is None else out_grad * layout.spread(weight, x.ndim)).reshape(layout.grouped)


def _per_parameter(layout: _Layout, x: Array | Tensor, **terms: Any) -> Gradients:
    return {name: term.reshape(x.shape).sum(layout.across(x.ndim)) for name, term in terms.items()}


def _kernel(layout_of: Callable[..., _Layout], **given: Any) -> Array:
    layout = layout_of(**given)
    return _affine(layout, _standardised(layout, given)[0], **given).astype(given["x"].dtype)


def _normalisation(name: str, layout_of: Callable[..., _Layout], *statistics: str) -> Op:
    op = builtin(name, tensors=("x", "weight", "bias", *statistics))

    @op.check
    def _(**given: Any) -> None:
        layout, epsilon = layout_of(**given), given["epsilon"]
        require_real(name, **{each: given[each] for each in op.tensors})
        require(isinstance(epsilon, Real) and not epsilon < 0, name, f"epsilon={epsilon!r} must be a number, 0 or more")
        for each in op.tensors[1:]:
            if given[each] is not None and given[each].shape != layout.parameters:
                require(False, name, f"{each} has shape {given[each].shape}, where x needs {layout.parameters}")
        if "groups" in given and layout.parameters[0] % given["groups"] != 0:
            require(False, name, f"groups={given['groups']} does not divide the {layout.parameters[0]} channels of x")

    @op.composite
    def _(**given: Any) -> Tensor:
        layout = layout_of(**given)
        centred, variance = _centred(layout, given)
        return p.cast(_affine(layout, centred * variance**-0.5, **given), given["x"].dtype)

    @op.grad.kernel
    def _(**given: Any) -> Gradients:
        x, layout = given["x"], layout_of(**given)
        given["out_grad"] = widen(given["out_grad"])
        normalised, deviation = _standardised(layout, given)
        pulled = _weighted(layout, **given) / deviation
        terms = {"weight": given["out_grad"] * normalised.reshape(x.shape), "bias": given["out_grad"]}
        if layout.fixed:
            terms |= {"mean": -pulled, "variance": -pulled * normalised / (2 * deviation)}
        else:
            pulled = pulled - _average(pulled, layout.axes) - normalised * _average(pulled * normalised, layout.axes)
        return {**dict.fromkeys(statistics), **_per_parameter(layout, x, **terms), "x": pulled.reshape(x.shape)}

    @op.grad.composite
    def _(**given: Any) -> Gradients:
        x, layout = given["x"], layout_of(**given)
        centred, variance = _centred(layout, given)
        scale, weighted = variance**-0.5, _weighted(layout, **given)
        # The chain rule, step by step: to the variance, to the centred values, and to x.
        to_variance, to_centred = weighted * centred * (scale / variance * -0.5), weighted * scale
        terms = {"weight": given["out_grad"] * p.reshape(centred * scale, x.shape), "bias": given["out_grad"]}
        if layout.fixed:
            terms |= {"mean": -to_centred, "variance": to_variance}
        else:
            to_centred = to_centred + 2 * centred * p.mean(to_variance, layout.axes, True)
            to_centred = to_centred - p.mean(to_centred, layout.axes, True)
        return {**dict.fromkeys(statistics), **_per_parameter(layout, x, **terms), "x": p.reshape(to_centred, x.shape)}

    return op


batch_norm = _normalisation("batch_norm", _over_batch, "mean", "variance")


@batch_norm.kernel
def _(
    x: Array,
    mean: Array | None = None,
    variance: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Array:
    return _kernel(_over_batch, **locals())


instance_norm = _normalisation("instance_norm", _over_instance)


@instance_norm.kernel
def _(
    x: Array, weight: Array | None = None, bias: Array | None = None, epsilon: float = 1e-5, data_format: str = "NCHW"
) -> Array:
    return _kernel(_over_instance, **locals())


group_norm = _normalisation("group_norm", _over_group)


@group_norm.kernel
def _(
    x: Array,
    groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Array:
    return _kernel(_over_group, **locals())


layer_norm = _normalisation("layer_norm", _over_layer)


@layer_norm.kernel
def _(
    x: Array, weight: Array | None = None, bias: Array | None = None, epsilon: float = 1e-5, begin_norm_axis: int = -1
) -> Array:
    return _kernel(_over_layer, **locals())
