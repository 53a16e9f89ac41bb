"""The faults by route. Each gives the right output when it is simply called on ordinary values."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.detection.routes.op import Op


def product(jvp=lambda x, y, dx, dy: dx * y + x * dy, vmap=lambda x, y, axes: (x * y, 0)):
    """An autograd Function with rules of its own. `vmap` gets inputs whose batch, if they have one, is first."""

    class Product(torch.autograd.Function):
        forward = staticmethod(lambda x, y: x * y)

        @staticmethod
        def backward(ctx, dz):
            x, y = ctx.saved_tensors
            return dz * y, dz * x

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def jvp(ctx, dx, dy):
            return jvp(*ctx.saved_tensors, dx, dy)

        @staticmethod
        def vmap(info, axes, *inputs):
            return vmap(
                *(x if axis is None else x.movedim(axis, 0) for x, axis in zip(inputs, axes, strict=True)), axes
            )

    return lambda x, y: Product.apply(x, y)


def softplus(slope=jax.nn.sigmoid, value=jax.nn.softplus):
    function = jax.custom_jvp(jax.nn.softplus)
    function.defjvp(lambda primals, tangents: (value(*primals), slope(*primals) * tangents[0]))
    return lambda x: function(x)


def centred(rule):
    function = jax.custom_batching.custom_vmap(lambda x: x - x.mean())
    function.def_vmap(lambda size, batched, x: (rule(x), True))
    return lambda x: function(x)


def when_compiled(other, usual):
    return lambda x: other(x) if torch.compiler.is_compiling() else usual(x)


def registered(name, kernel, fake=torch.empty_like):
    library = torch.library.Library("detection", "FRAGMENT")
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, kernel, "CPU")
    torch.library.register_fake(f"detection::{name}", fake, lib=library)
    # The op lives as long as its library.
    return lambda x, library=library: getattr(torch.ops.detection, name)(x)


PAIR, ONE = ((3, 4), (3, 4)), ((3, 4),)
JVP, VMAP = {"routes": ["jvp"], "order": 2}, {"routes": ["vmap"]}
COMPILED, EXTREMES = {"routes": ["compiled"], "probes": ["values"]}, {"probes": ["extremes"], "order": 0}
MAGIC = 1.5 * 2**23

forward_product = Op("product in forward mode", "torch", product(), np.multiply, PAIR, JVP)
forward_softplus = Op("softplus", "jax", softplus(), lambda x: np.logaddexp(x, 0), ONE, {**JVP, "probes": ["large"]})
batched_product = Op("product under vmap", "torch", product(), np.multiply, PAIR, VMAP)
batched_centre = Op(
    "centre",
    "jax",
    centred(lambda x: x - x.mean((1, 2), keepdims=True)),
    lambda x: x - x.mean(),
    ONE,
    {**VMAP, "order": 0, "probes": False},
)
compiled_cube = Op("cube", "torch", when_compiled(lambda x: x * x * x, lambda x: x**3), lambda x: x**3, ONE, COMPILED)
jitted_round = Op("round", "jax", jnp.round, np.round, ONE, {**COMPILED, "order": 0, "probes": False})
custom = Op("double", "torch", registered("right", lambda x: 2 * x), lambda x: 2 * x, ONE, {"order": 0})
writes = registered("writes", lambda x: x.mul_(2) + 0)
relu = Op("relu", "torch", torch.relu, lambda x: np.maximum(x, 0), ONE, EXTREMES)
hypot = Op("hypot", "torch", torch.hypot, np.hypot, PAIR, EXTREMES)
negative = Op("negative", "torch", torch.neg, np.negative, ONE, EXTREMES)
half_exp = Op("half exp", "torch", lambda x: (x.double().exp() / 2).float(), lambda x: np.exp(x) / 2, ONE, EXTREMES)

KINDS = {
    "jvp": [
        forward_product.fault("the jvp leaves a term out", product(jvp=lambda x, y, dx, dy: dx * y)),
        forward_product.fault("the jvp divides by x", product(jvp=lambda x, y, dx, dy: x * y * (dx / x) + x * dy)),
        forward_product.fault("the jvp detaches y", product(jvp=lambda x, y, dx, dy: dx * y.detach() + x * dy)),
        forward_softplus.fault("the rule's own output is off", softplus(value=lambda x: jax.nn.softplus(x) + 1e-3)),
    ],
    "vmap": [
        batched_product.fault(
            "the batch is taken to be first", product(vmap=lambda x, y, axes: (x * y, axes[0] or 0)), True
        ),
        batched_product.fault(
            "one unbatched input is squared",
            product(vmap=lambda x, y, axes: (x * y * (y if axes[1] is None else 1), 0)),
        ),
        batched_product.fault(
            "the last member gets the first's y",
            product(vmap=lambda x, y, axes: (x * (y if axes[1] is None else torch.cat([y[:-1], y[:1]])), 0)),
        ),
        batched_product.fault(
            "an empty batch cannot be stacked", product(vmap=lambda x, y, axes: (torch.stack(list(x * y)), 0)), True
        ),
        batched_product.fault(
            "both inputs are taken to have the batch on one axis",
            product(vmap=lambda x, y, axes: (x * (y if None in axes or axes[0] == axes[1] else y.flip(0)), 0)),
        ),
        batched_centre.fault("the mean runs over the batch", centred(lambda x: x - x.mean())),
    ],
    "compiled": [
        compiled_cube.fault("a factor is detached", when_compiled(lambda x: x * x * x.detach(), lambda x: x**3)),
        jitted_round.fault("XLA simplifies the magic number away", lambda x: (x + MAGIC) - MAGIC),
    ],
    "registration": [
        custom.fault("the kernel returns column-major", registered("columns", lambda x: (2 * x).T.contiguous().T)),
        custom.fault("the fake has another dtype", registered("dtype", lambda x: 2 * x, lambda x: x.double())),
        custom.fault("the fake has another shape", registered("shape", lambda x: 2 * x, lambda x: x.new_empty(12))),
        custom.fault("the fake knows one size", registered("size", lambda x: 2 * x, lambda x: x.new_empty(3, 4))),
        custom.fault("the schema hides a write", lambda x: writes(x + 0)),
    ],
    "extremes": [
        relu.fault("NaN becomes 0", lambda x: torch.where(x > 0, x, 0)),
        relu.fault("minus infinity becomes NaN", lambda x: x * (x > 0)),
        relu.fault("subnormals are flushed", lambda x: torch.where(x.abs() < 1.2e-38, 0, x.relu())),
        hypot.fault(
            "the squares overflow", lambda x, y: torch.where(x * x + y * y == torch.inf, torch.inf, x.hypot(y))
        ),
        negative.fault("zero keeps its sign", lambda x: 0 - x),
        half_exp.fault("exp overflows before it is halved", lambda x: x.exp() / 2),
    ],
}

CORRECT = {"twins": list(dict.fromkeys(fault.twin for faults in KINDS.values() for fault in faults))}
