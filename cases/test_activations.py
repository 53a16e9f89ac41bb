"""Activations: the S-shaped ones, the gates made of them, and the rectifiers."""

import math

import numpy as np

from optest import Float, prim

from .common import Case, Variant, jax, jnp, paddle, torch


def logistic(x):
    left = x.real < 0
    decay = np.exp(np.where(left, x, -x))
    return np.where(left, decay, 1) / (1 + decay)


class TestTanh(Case):
    op_type = "tanh"
    python_api = {
        "numpy": prim.tanh,
        "paddle": lambda x: paddle.tanh(x),
        "torch": lambda x: torch.tanh(x),
        "jax": lambda x: jnp.tanh(x),
    }
    inputs = {"x": Float((3, 5))}
    grad_order = 3
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.tanh(x)


class TestTanhComplex(Variant, TestTanh):
    dtypes = ("complex128",)


class TestSigmoid(Case):
    op_type = "sigmoid"
    python_api = {
        "numpy": prim.sigmoid,
        "paddle": lambda x: paddle.nn.functional.sigmoid(x),
        "torch": lambda x: torch.sigmoid(x),
        "jax": lambda x: jax.nn.sigmoid(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return logistic(x)


class TestSigmoidComplex(Variant, TestSigmoid):
    dtypes = ("complex128",)


class TestSilu(Case):
    op_type = "silu"
    python_api = {
        "numpy": prim.silu,
        "paddle": lambda x: paddle.nn.functional.silu(x),
        "torch": lambda x: torch.nn.functional.silu(x),
        "jax": lambda x: jax.nn.silu(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return x * logistic(x)


class TestSiluComplex(Variant, TestSilu):
    dtypes = ("complex128",)


class TestSiluScalar(Variant, TestSilu):
    inputs = {"x": Float(())}


class TestSwish(Case):
    op_type = "swish"
    python_api = {
        "numpy": prim.swish,
        "paddle": lambda x: paddle.nn.functional.swish(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return x * logistic(x)


class TestSoftsign(Case):
    op_type = "softsign"
    python_api = {
        "numpy": prim.softsign,
        "paddle": lambda x: paddle.nn.functional.softsign(x),
        "torch": lambda x: torch.nn.functional.softsign(x),
        "jax": lambda x: jax.nn.soft_sign(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return x / (1 + np.abs(x))


class TestGelu(Case):
    op_type = "gelu"
    python_api = {
        "numpy": prim.gelu,
        "paddle": lambda x, approximate: paddle.nn.functional.gelu(x, approximate),
        "torch": lambda x, approximate: torch.nn.functional.gelu(x, approximate="tanh" if approximate else "none"),
        "jax": lambda x, approximate: jax.nn.gelu(x, approximate),
    }
    inputs = {"x": Float((3, 5))}
    attrs = {"approximate": False}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, approximate):
        if approximate:
            return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
        return x * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2


class TestGeluApproximate(Variant, TestGelu):
    attrs = {"approximate": True}
    dtypes = ("float64", "float16")


def paddle_swiglu(*inputs):
    """It left the incubator in Paddle 3.3."""
    home = paddle.nn.functional if hasattr(paddle.nn.functional, "swiglu") else paddle.incubate.nn.functional
    return home.swiglu(*inputs)


class TestSwiglu(Case):
    op_type = "swiglu"
    python_api = {
        "numpy": prim.swiglu,
        "paddle": lambda x, y: paddle_swiglu(x, y),
    }
    inputs = {"x": Float((3, 5)), "y": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None), "y": (None, None)}]

    def reference(self, x, y):
        return x * logistic(x) * y


class TestSwigluSplit(Variant, TestSwiglu):
    python_api = {"numpy": prim.swiglu, "paddle": lambda x: paddle_swiglu(x)}
    inputs = {"x": Float((3, 8))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return super().reference(*np.split(x, 2, -1))


class TestRelu(Case):
    op_type = "relu"
    python_api = {
        "numpy": prim.relu,
        "paddle": lambda x: paddle.nn.functional.relu(x),
        "torch": lambda x: torch.nn.functional.relu(x),
        "jax": lambda x: jax.nn.relu(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.where(x <= 0, 0, x)


class TestReluScalar(Variant, TestRelu):
    inputs = {"x": Float(())}


class TestRelu6(Case):
    op_type = "relu6"
    python_api = {
        "numpy": prim.relu6,
        "paddle": lambda x: paddle.nn.functional.relu6(x),
        "torch": lambda x: torch.nn.functional.relu6(x),
        "jax": lambda x: jax.nn.relu6(x),
    }
    inputs = {"x": Float((3, 5), low=-8.0, high=8.0)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.minimum(np.maximum(x, 0), 6)


class TestLeakyRelu(Case):
    op_type = "leaky_relu"
    python_api = {
        "numpy": prim.leaky_relu,
        "paddle": lambda x, negative_slope: paddle.nn.functional.leaky_relu(x, negative_slope),
        "torch": lambda x, negative_slope: torch.nn.functional.leaky_relu(x, negative_slope),
        "jax": lambda x, negative_slope: jax.nn.leaky_relu(x, negative_slope),
    }
    inputs = {"x": Float((3, 5))}
    attrs = {"negative_slope": 0.1}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, negative_slope):
        return np.where(x > 0, x, negative_slope * x)


class TestLeakyReluSteep(Variant, TestLeakyRelu):
    attrs = {"negative_slope": 2.5}


class TestLeakyReluNegative(Variant, TestLeakyRelu):
    attrs = {"negative_slope": -0.5}


class TestElu(Case):
    op_type = "elu"
    python_api = {
        "numpy": prim.elu,
        "paddle": lambda x, alpha: paddle.nn.functional.elu(x, alpha),
        "torch": lambda x, alpha: torch.nn.functional.elu(x, alpha),
        "jax": lambda x, alpha: jax.nn.elu(x, alpha),
    }
    inputs = {"x": Float((3, 5))}
    attrs = {"alpha": 1.0}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, alpha):
        return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


class TestEluAlpha(Variant, TestElu):
    attrs = {"alpha": 0.1}


class TestEluNegativeAlpha(Variant, TestElu):
    attrs = {"alpha": -0.5}


class TestHardsigmoid(Case):
    op_type = "hardsigmoid"
    python_api = {
        "numpy": prim.hardsigmoid,
        "paddle": lambda x: paddle.nn.functional.hardsigmoid(x, slope=1 / 6),
        "torch": lambda x: torch.nn.functional.hardsigmoid(x),
        "jax": lambda x: jax.nn.hard_sigmoid(x),
    }
    inputs = {"x": Float((3, 5), low=-8.0, high=8.0)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.interp(x, [-3, 3], [0, 1])


class TestHardsigmoidSlope(Variant, TestHardsigmoid):
    python_api = {
        "numpy": prim.hardsigmoid,
        "paddle": lambda x, slope, offset: paddle.nn.functional.hardsigmoid(x, slope, offset),
    }
    attrs = {"slope": 0.25, "offset": 0.375}

    def reference(self, x, slope, offset):
        return np.minimum(np.maximum(slope * x + offset, 0), 1)


class TestHardswish(Case):
    op_type = "hardswish"
    python_api = {
        "numpy": prim.hardswish,
        "paddle": lambda x: paddle.nn.functional.hardswish(x),
        "torch": lambda x: torch.nn.functional.hardswish(x),
        "jax": lambda x: jax.nn.hard_swish(x),
    }
    inputs = {"x": Float((3, 5), low=-8.0, high=8.0)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return x * np.interp(x, [-3, 3], [0, 1])
