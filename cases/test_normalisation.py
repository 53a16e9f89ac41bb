"""Softmax, the normalisation layers and dropout."""

from inspect import signature

import numpy as np

from optest import Float, prim

from .common import Case, Variant, jax, paddle, torch


class TestSoftmax(Case):
    op_type = "softmax"
    python_api = {
        "numpy": prim.softmax,
        "paddle": lambda x, axis: paddle.nn.functional.softmax(x, axis),
        "torch": lambda x, axis: torch.softmax(x, axis),
        "jax": lambda x, axis: jax.nn.softmax(x, axis),
    }
    inputs = {"x": Float((3, 5))}
    attrs = {"axis": -1}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, axis):
        weights = np.exp(x - x.max(axis, keepdims=True))
        return weights / weights.sum(axis, keepdims=True)


class TestSoftmaxMiddleAxis(Variant, TestSoftmax):
    inputs = {"x": Float((2, 3, 4))}
    attrs = {"axis": 1}


class TestSoftmaxScalar(Variant, TestSoftmax):
    # JAX allows no axis of a 0-d array.
    python_api = {backend: api for backend, api in TestSoftmax.python_api.items() if backend != "jax"}
    inputs = {"x": Float(())}


class TestLogSoftmax(TestSoftmax):
    op_type = "log_softmax"
    python_api = {
        "numpy": prim.log_softmax,
        "paddle": lambda x, axis: paddle.nn.functional.log_softmax(x, axis),
        "torch": lambda x, axis: torch.log_softmax(x, axis),
        "jax": lambda x, axis: jax.nn.log_softmax(x, axis),
    }

    def reference(self, x, axis):
        lowered = x - x.max(axis, keepdims=True)
        return lowered - np.log(np.exp(lowered).sum(axis, keepdims=True))


class TestLogSoftmaxFirstAxis(Variant, TestLogSoftmax):
    attrs = {"axis": 0}


def standardised(x, axis, epsilon, least=1):
    """Statistics need elements, and those of a batch or an instance need two."""
    if not x.size or np.prod(np.take(x.shape, axis)) < least:
        raise ValueError("too few elements for statistics")
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon)


class Normalisation(Case, abstract=True):
    inputs = {"x": Float((2, 3, 4)), "weight": Float((3,)), "bias": Float((3,))}
    # Exact in float32, so that a framework that rounds it shows that in one case and not in all.
    attrs = {"epsilon": 2.0**-10}
    dynamic_shapes = [{"x": (None, 3, None)}]


def jax_standardize(x, axis, **options):
    """JAX documents that its default algorithm trades accuracy for speed. Older releases offer no other."""
    if "algorithm" in signature(jax.nn.standardize).parameters:
        return jax.nn.standardize(x, axis, algorithm="stable", **options)
    return jax.nn.standardize(x, axis, variance=x.var(axis, keepdims=True), **options)


class TestLayerNorm(Normalisation):
    op_type = "layer_norm"
    python_api = {
        "numpy": prim.layer_norm,
        "paddle": lambda x, weight, bias, epsilon: paddle.nn.functional.layer_norm(
            x, x.shape[-1], weight, bias, epsilon
        ),
        "torch": lambda x, weight, bias, epsilon: torch.layer_norm(x, weight.shape, weight, bias, epsilon),
        "jax": lambda x, weight, bias, epsilon: jax_standardize(x, -1, epsilon=epsilon) * weight + bias,
    }
    inputs = {"x": Float((3, 5)), "weight": Float((5,)), "bias": Float((5,))}
    dynamic_shapes = [{"x": (None, 5)}]

    def reference(self, x, weight, bias, epsilon):
        return standardised(x, -1, epsilon) * weight + bias


class TestLayerNormTwoAxesPlain(Variant, TestLayerNorm):
    python_api = {
        "numpy": lambda x: prim.layer_norm(x, begin_norm_axis=1),
        "paddle": lambda x: paddle.nn.functional.layer_norm(x, x.shape[1:]),
        "torch": lambda x: torch.nn.functional.layer_norm(x, x.shape[1:]),
        "jax": lambda x: jax_standardize(x, (1, 2)),
    }
    inputs = {"x": Float((2, 3, 4))}
    attrs = {}

    def reference(self, x):
        return standardised(x, (1, 2), 1e-5)


class TestBatchNorm(Normalisation):
    op_type = "batch_norm"
    python_api = {
        "numpy": lambda x, weight, bias, epsilon: prim.batch_norm(x, None, None, weight, bias, True, epsilon),
        # Paddle needs running statistics to update.
        "paddle": lambda x, weight, bias, epsilon: paddle.nn.functional.batch_norm(
            x, paddle.zeros_like(bias), paddle.ones_like(bias), weight, bias, True, 0.9, epsilon, "NCL"
        ),
        "torch": lambda x, weight, bias, epsilon: torch.nn.functional.batch_norm(
            x, None, None, weight, bias, True, eps=epsilon
        ),
    }

    def reference(self, x, weight, bias, epsilon):
        out = standardised(x, (0, *range(2, x.ndim)), epsilon, least=2)
        return (out.swapaxes(1, -1) * weight + bias).swapaxes(1, -1)


class TestBatchNormThirdOrder(Variant, TestBatchNorm):
    inputs = {**Normalisation.inputs, "x": Float((4, 3))}
    grad_order = 3


class TestBatchNormChannelsLast(Variant, TestBatchNorm):
    python_api = {
        "numpy": lambda x, weight, bias, epsilon: prim.batch_norm(x, None, None, weight, bias, True, epsilon, "NHWC"),
        "paddle": lambda x, weight, bias, epsilon: paddle.nn.functional.batch_norm(
            x, paddle.zeros_like(bias), paddle.ones_like(bias), weight, bias, True, 0.9, epsilon, "NHWC"
        ),
    }
    inputs = {**Normalisation.inputs, "x": Float((2, 2, 2, 3))}

    def reference(self, x, weight, bias, epsilon):
        return standardised(x, (0, 1, 2), epsilon, least=2) * weight + bias


class TestBatchNormInference(Variant, TestBatchNorm):
    python_api = {
        "numpy": prim.batch_norm,
        "paddle": lambda x, mean, variance, weight, bias, epsilon: paddle.nn.functional.batch_norm(
            x, mean, variance, weight, bias, epsilon=epsilon, data_format="NCL"
        ),
        "torch": lambda x, mean, variance, weight, bias, epsilon: torch.nn.functional.batch_norm(
            x, mean, variance, weight, bias, eps=epsilon
        ),
    }
    inputs = {**Normalisation.inputs, "mean": Float((3,)), "variance": Float((3,), low=0.0)}
    no_grad_set = {"mean", "variance"}

    def reference(self, x, mean, variance, weight, bias, epsilon):
        return ((x.swapaxes(-1, -2) - mean) / np.sqrt(variance + epsilon) * weight + bias).swapaxes(-1, -2)


class TestInstanceNorm(Normalisation):
    op_type = "instance_norm"
    python_api = {
        "numpy": prim.instance_norm,
        "paddle": lambda x, epsilon, **affine: paddle.nn.functional.instance_norm(x, eps=epsilon, **affine),
        "torch": lambda x, epsilon, **affine: torch.nn.functional.instance_norm(x, eps=epsilon, **affine),
    }

    def reference(self, x, epsilon, weight=1, bias=0):
        out = standardised(x, tuple(range(2, x.ndim)), epsilon, least=2)
        return (out.swapaxes(1, -1) * weight + bias).swapaxes(1, -1)


class TestInstanceNormImagesPlain(Variant, TestInstanceNorm):
    inputs = {"x": Float((2, 2, 3, 3))}


class TestGroupNorm(Normalisation):
    op_type = "group_norm"
    python_api = {
        "numpy": prim.group_norm,
        "paddle": lambda x, groups, epsilon, **affine: paddle.nn.functional.group_norm(
            x, groups, epsilon=epsilon, data_format="NCL", **affine
        ),
        "torch": lambda x, groups, epsilon, **affine: torch.nn.functional.group_norm(x, groups, eps=epsilon, **affine),
    }
    inputs = {"x": Float((2, 4, 3)), "weight": Float((4,)), "bias": Float((4,))}
    attrs = {**Normalisation.attrs, "groups": 2}
    dynamic_shapes = [{"x": (None, 4, None)}]

    def reference(self, x, groups, epsilon, weight=1, bias=0):
        out = np.concatenate([standardised(part, (1, 2), epsilon) for part in np.split(x, groups, 1)], 1)
        return (out.swapaxes(-1, -2) * weight + bias).swapaxes(-1, -2)


class TestGroupNormOneGroupPlain(Variant, TestGroupNorm):
    inputs = {"x": Float((2, 4, 3))}
    attrs = {**Normalisation.attrs, "groups": 1}


class TestGroupNormChannelsLast(Variant, TestGroupNorm):
    python_api = {
        "numpy": lambda x, **others: prim.group_norm(x, data_format="NLC", **others),
        "paddle": lambda x, groups, **others: paddle.nn.functional.group_norm(x, groups, data_format="NLC", **others),
    }
    inputs = {**TestGroupNorm.inputs, "x": Float((2, 3, 4))}

    def reference(self, x, **others):
        return super().reference(x.swapaxes(-1, -2), **others).swapaxes(-1, -2)


class TestDropout(Case):
    op_type = "dropout"
    python_api = {"numpy": prim.dropout}
    inputs = {"x": Float((4, 6))}
    attrs = {"p": 0.3, "training": True, "mode": "upscale_in_train", "seed": 7}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, p, training, mode, seed):
        kept = np.random.default_rng(seed).random(x.shape) >= p if training else 1 - p
        return x * kept / (1 - p if mode == "upscale_in_train" and p < 1 else 1)


class TestDropoutUnscaled(Variant, TestDropout):
    attrs = {**TestDropout.attrs, "mode": "downscale_in_infer"}


class TestDropoutRefilled(TestDropout):
    """Each framework draws its own mask, so the dropped elements are put back.

    The gradient is then right only if the backward uses the forward's mask and scale.
    """

    python_api = {
        "numpy": lambda x: prim.where((out := prim.dropout(x, 0.75)) == 0, 4 * x, out),
        # Paddle's product with a number adds a bias of 0, which would lose the sign of zero.
        "paddle": lambda x: paddle.where(
            (out := paddle.nn.functional.dropout(x, 0.75)) == 0, x * paddle.full([], 4, x.dtype), out
        ),
        "torch": lambda x: torch.where((out := torch.nn.functional.dropout(x, 0.75)) == 0, 4 * x, out),
    }
    routes = ("jvp",)  # PyTorch's vmap refuses an op that draws random numbers.
    attrs = {}

    def reference(self, x):
        return 4 * x


class TestDropoutEverything(Variant, TestDropout):
    python_api = {
        "numpy": prim.dropout,
        "paddle": lambda x, p, training, mode, seed: paddle.nn.functional.dropout(x, p, None, training, mode=mode),
        "torch": lambda x, p, training, mode, seed: torch.nn.functional.dropout(x, p, training),
    }
    attrs = {**TestDropout.attrs, "p": 1.0}


class TestDropoutInference(TestDropoutEverything):
    attrs = {**TestDropout.attrs, "training": False}


class TestDropoutInferenceScaled(TestDropoutEverything):
    python_api = {backend: api for backend, api in TestDropoutEverything.python_api.items() if backend != "torch"}
    attrs = {**TestDropout.attrs, "p": 0.25, "training": False, "mode": "downscale_in_infer"}
