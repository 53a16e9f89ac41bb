"""Ops that combine the elements along some axes into one."""

import numpy as np

from optest import Bool, Float, prim

from .common import Case, Variant, jax, jnp, paddle, torch


class Reduction(Case, abstract=True):
    inputs = {"x": Float((3, 5))}
    attrs = {"axis": -1, "keepdim": False}
    dynamic_shapes = [{"x": (None, None)}]


class TwoAxes(Variant):
    """Axes that are not neighbours, and are kept."""

    inputs = {"x": Float((2, 3, 4))}
    attrs = {"axis": (0, -1), "keepdim": True}


class AllAxes(Variant):
    attrs = {"axis": None, "keepdim": False}


class Scalar(AllAxes):
    inputs = {"x": Float(())}


class Complex(Variant):
    attrs = {"axis": 0, "keepdim": False}
    dtypes = ("complex128",)


class TestSum(Reduction):
    op_type = "sum"
    python_api = {
        "numpy": prim.sum,
        "paddle": lambda x, axis, keepdim: paddle.sum(x, axis, keepdim=keepdim),
        "torch": lambda x, axis, keepdim: torch.sum(x, axis, keepdim),
        "jax": lambda x, axis, keepdim: jnp.sum(x, axis, keepdims=keepdim),
    }

    def reference(self, x, axis, keepdim):
        return x.sum(axis, keepdims=keepdim)


class TestSumTwoAxes(TwoAxes, TestSum):
    dtypes = ("complex128",)


class TestSumScalar(Scalar, TestSum):
    pass


class TestSumIntegers(AllAxes, TestSum):
    check_prim = False  # Only the gradient has rules.
    dtypes = ("int64",)
    grad_order = 0


class TestMean(Reduction):
    op_type = "mean"
    python_api = {
        "numpy": prim.mean,
        "paddle": lambda x, axis, keepdim: paddle.mean(x, axis, keepdim),
        "torch": lambda x, axis, keepdim: torch.mean(x, axis, keepdim),
        "jax": lambda x, axis, keepdim: jnp.mean(x, axis, keepdims=keepdim),
    }

    def reference(self, x, axis, keepdim):
        return x.mean(axis, keepdims=keepdim)


class TestMeanTwoAxes(TwoAxes, TestMean):
    dynamic_shapes = [{"x": (None, 3, None)}]


class TestMeanComplex(Complex, TestMean):
    pass


class TestMeanScalar(Scalar, TestMean):
    pass


class TestMeanAll(Reduction):
    op_type = "mean_all"
    python_api = {
        "numpy": prim.mean_all,
        "paddle": lambda x: paddle._C_ops.mean_all(x),
        "torch": lambda x: torch.mean(x),
        "jax": lambda x: jnp.mean(x),
    }
    attrs = {}

    def reference(self, x):
        return x.mean()


class TestProd(Reduction):
    op_type = "prod"
    python_api = {
        "numpy": prim.prod,
        "paddle": lambda x, axis, keepdim: paddle.prod(x, axis, keepdim),
        "torch": lambda x, axis, keepdim: torch.prod(x) if axis is None else torch.prod(x, axis, keepdim),
        "jax": lambda x, axis, keepdim: jnp.prod(x, axis, keepdims=keepdim),
    }

    def reference(self, x, axis, keepdim):
        return x.prod(axis, keepdims=keepdim)


class TestProdTwoAxes(TwoAxes, TestProd):
    # PyTorch multiplies along one axis or along all.
    python_api = {backend: api for backend, api in TestProd.python_api.items() if backend != "torch"}
    dynamic_shapes = [{"x": (None, None, None)}]


class TestProdAllAxes(AllAxes, TestProd):
    inputs = {"x": Float((2, 3))}


class TestProdComplex(Complex, TestProd):
    pass


class TestAmax(Reduction):
    op_type = "amax"
    python_api = {
        "numpy": prim.amax,
        "paddle": lambda x, axis, keepdim: paddle.amax(x, axis, keepdim),
        "torch": lambda x, axis, keepdim: torch.amax(x, axis, keepdim),
        "jax": lambda x, axis, keepdim: jnp.amax(x, axis, keepdims=keepdim),
    }

    def reference(self, x, axis, keepdim):
        return x.max(axis, keepdims=keepdim)


class TestAmaxTwoAxes(TwoAxes, TestAmax):
    pass


class TestAmin(Reduction):
    op_type = "amin"
    python_api = {
        "numpy": prim.amin,
        "paddle": lambda x, axis, keepdim: paddle.amin(x, axis, keepdim),
        "torch": lambda x, axis, keepdim: torch.amin(x, axis, keepdim),
        "jax": lambda x, axis, keepdim: jnp.amin(x, axis, keepdims=keepdim),
    }
    attrs = {"axis": 0, "keepdim": True}

    def reference(self, x, axis, keepdim):
        return x.min(axis, keepdims=keepdim)


class TestAminAllAxes(AllAxes, TestAmin):
    pass


class TestMax(TestAmax):
    op_type = "max"
    python_api = {
        "numpy": prim.max,
        "paddle": lambda x, axis, keepdim: paddle.max(x, axis, keepdim),
        "torch": lambda x, axis, keepdim: torch.max(x) if axis is None else torch.max(x, axis, keepdim).values,
        "jax": lambda x, axis, keepdim: jnp.max(x, axis, keepdims=keepdim),
    }
    # Paddle documents that max, unlike amax, gives every tied element the whole gradient, which is no subgradient.
    inputs = {"x": Float((3, 5), distinct=True)}


class TestMaxTies(Variant, TestMax):
    python_api = {backend: api for backend, api in TestMax.python_api.items() if backend != "paddle"}
    inputs = {"x": Float((3, 5))}
    attrs = {"axis": 0, "keepdim": True}


class TestMaxAllAxes(AllAxes, TestMax):
    pass


class TestMaxScalar(Scalar, TestMax):
    pass


class TestAny(Reduction):
    op_type = "any"
    python_api = {
        "numpy": prim.any,
        "paddle": lambda x, axis, keepdim: paddle.any(x, axis, keepdim),
        "torch": lambda x, axis, keepdim: torch.any(x, axis, keepdim),
        "jax": lambda x, axis, keepdim: jnp.any(x, axis, keepdims=keepdim),
    }
    # Short rows, so that some hold nothing true.
    inputs = {"x": Bool((24, 2))}
    dtypes = ("bool",)
    grad_order = 0

    def reference(self, x, axis, keepdim):
        return x.any(axis, keepdims=keepdim)


class TestAnyOfNumbers(TwoAxes, TestAny):
    pass


class TestReduceAs(Case):
    op_type = "reduce_as"
    python_api = {
        "numpy": prim.reduce_as,
        "paddle": lambda x, target: paddle.reduce_as(x, target),
        "torch": lambda x, target: x.sum_to_size(target.shape),
    }
    inputs = {"x": Float((2, 3, 4)), "target": Float((3, 1))}
    no_grad_set = {"target"}
    dynamic_shapes = [{"x": (None, "rows", None), "target": ("rows", 1)}]

    def reference(self, x, target):
        padded = (1,) * (x.ndim - target.ndim) + target.shape
        return x.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(target.shape)


class TestReduceAsSameShape(Variant, TestReduceAs):
    inputs = {"x": Float((3, 4)), "target": Float((3, 4))}


def paddle_var(x, axis, keepdim, correction):
    """Paddle 3.0 has only `unbiased`."""
    given = {"unbiased": bool(correction)} if correction in (0, 1) else {"correction": correction}
    return paddle.var(x, axis, keepdim=keepdim, **given)


class TestVar(Reduction):
    op_type = "var"
    python_api = {
        "numpy": prim.var,
        "paddle": paddle_var,
        "torch": lambda x, axis, keepdim, correction: torch.var(x, axis, keepdim=keepdim, correction=correction),
        "jax": lambda x, axis, keepdim, correction: jnp.var(x, axis, keepdims=keepdim, correction=correction),
    }
    attrs = {**Reduction.attrs, "correction": 1}

    def reference(self, x, axis, keepdim, correction):
        return x.var(axis, ddof=correction, keepdims=keepdim)


class TestVarTwoAxesUncorrected(TwoAxes, TestVar):
    attrs = {**TwoAxes.attrs, "correction": 0}
    dynamic_shapes = [{"x": (None, 3, None)}]


class TestVarAllAxesCorrectedByTwo(AllAxes, TestVar):
    attrs = {**AllAxes.attrs, "correction": 2}


class TestVarComplex(Complex, TestVar):
    # Paddle defines the variance of real numbers only.
    python_api = {backend: api for backend, api in TestVar.python_api.items() if backend != "paddle"}
    attrs = {**Complex.attrs, "correction": 1}


class TestLogsumexp(Reduction):
    op_type = "logsumexp"
    python_api = {
        "numpy": prim.logsumexp,
        "paddle": lambda x, axis, keepdim: paddle.logsumexp(x, axis, keepdim),
        "torch": lambda x, axis, keepdim: torch.logsumexp(x, tuple(range(x.ndim)) if axis is None else axis, keepdim),
        "jax": lambda x, axis, keepdim: jax.nn.logsumexp(x, axis, keepdims=keepdim),
    }

    def reference(self, x, axis, keepdim):
        peak = x.max(axis, keepdims=True)
        total = peak + np.log(np.exp(x - peak).sum(axis, keepdims=True))
        return total if keepdim else total.squeeze(axis)


class TestLogsumexpTwoAxes(TwoAxes, TestLogsumexp):
    pass


class TestLogsumexpAllAxes(AllAxes, TestLogsumexp):
    pass


class TestSquaredL2Norm(Reduction):
    op_type = "squared_l2_norm"
    # Paddle's result has shape (1,).
    python_api = {"numpy": prim.squared_l2_norm, "paddle": lambda x: paddle._C_ops.squared_l2_norm(x).reshape([])}
    attrs = {}

    def reference(self, x):
        return np.square(x).sum()
