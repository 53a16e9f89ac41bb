"""Matrix products, alone or with a term added, and the Kronecker product."""

import numpy as np

from optest import Float, prim

from .common import Case, Variant, jax, jnp, paddle, torch


class TestMatmul(Case):
    op_type = "matmul"
    python_api = {
        "numpy": prim.matmul,
        "paddle": lambda x, y: paddle.matmul(x, y),
        "torch": lambda x, y: torch.matmul(x, y),
        "jax": lambda x, y: jnp.matmul(x, y),
    }
    inputs = {"x": Float((3, 4)), "y": Float((4, 2))}
    dynamic_shapes = [{"x": (None, None), "y": (None, None)}]

    def reference(self, x, y):
        return x @ y


class TestMatmulUnequalRanks(Variant, TestMatmul):
    inputs = {"x": Float((2, 1, 3, 4)), "y": Float((2, 4, 5))}
    dynamic_shapes = [{"x": (None, 1, None, 4), "y": (None, 4, None)}]


class TestMatmulVectorByBatch(Variant, TestMatmul):
    inputs = {"x": Float((4,)), "y": Float((2, 4, 3))}


class TestMatmulComplexBatchByVector(Variant, TestMatmul):
    inputs = {"x": Float((2, 3, 4)), "y": Float((4,))}
    dtypes = ("complex128",)


class TestMatmulVectors(Variant, TestMatmul):
    inputs = {"x": Float((6,)), "y": Float((6,))}


class TestMatmulTransposed(Variant, TestMatmul):
    python_api = {
        "numpy": lambda x, y: prim.matmul(x, y, transpose_x=True, transpose_y=True),
        "paddle": lambda x, y: paddle.matmul(x, y, transpose_x=True, transpose_y=True),
    }
    inputs = {"x": Float((2, 4, 3)), "y": Float((5, 4))}
    dtypes = ("float64", "complex128")

    def reference(self, x, y):
        return x.swapaxes(-1, -2) @ y.swapaxes(-1, -2)


class TestBmm(TestMatmul):
    op_type = "bmm"
    python_api = {
        "numpy": prim.bmm,
        "paddle": lambda x, y: paddle.bmm(x, y),
        "torch": lambda x, y: torch.bmm(x, y),
        "jax": lambda x, y: jax.lax.batch_matmul(x, y),
    }
    inputs = {"x": Float((2, 3, 4)), "y": Float((2, 4, 3))}
    dynamic_shapes = [{"x": (None, None, None), "y": (None, None, None)}]


class TestBmmComplex(Variant, TestBmm):
    dtypes = ("complex128",)


class TestAddmm(Case):
    op_type = "addmm"
    python_api = {
        "numpy": prim.addmm,
        "paddle": lambda input, x, y, beta, alpha: paddle.addmm(input, x, y, beta=beta, alpha=alpha),
        "torch": lambda input, x, y, beta, alpha: torch.addmm(input, x, y, beta=beta, alpha=alpha),
    }
    inputs = {"input": Float((3, 2)), "x": Float((3, 4)), "y": Float((4, 2))}
    attrs = {"beta": 0.5, "alpha": -1.5}
    dynamic_shapes = [{"input": (None, None), "x": (None, None), "y": (None, None)}]

    def reference(self, input, x, y, beta, alpha):
        return beta * input + alpha * np.einsum("...ij,...jk->...ik", x, y)


class TestAddmmRow(Variant, TestAddmm):
    inputs = {**TestAddmm.inputs, "input": Float((2,))}
    attrs = {"beta": 0.3, "alpha": 1.1}


class TestAddmmColumnIgnored(Variant, TestAddmm):
    inputs = {**TestAddmm.inputs, "input": Float((3, 1))}
    attrs = {"beta": 0.0, "alpha": 1.0}


class TestBaddbmm(TestAddmm):
    op_type = "baddbmm"
    python_api = {
        "numpy": prim.baddbmm,
        "paddle": lambda input, x, y, beta, alpha: paddle.baddbmm(input, x, y, beta=beta, alpha=alpha),
        "torch": lambda input, x, y, beta, alpha: torch.baddbmm(input, x, y, beta=beta, alpha=alpha),
    }
    inputs = {"input": Float((2, 3, 2)), "x": Float((2, 3, 4)), "y": Float((2, 4, 2))}
    dynamic_shapes = [{"input": (None, None, None), "x": (None, None, None), "y": (None, None, None)}]
    skip_probes = dict.fromkeys(
        ("past_block", "whole_blocks"),
        "Paddle's rule unrolls the batch, which is very slow at these sizes; TestBaddbmmKernel has the large sizes",
    )


class TestBaddbmmBroadcast(Variant, TestBaddbmm):
    inputs = {**TestBaddbmm.inputs, "input": Float((1, 3, 1))}


class TestBaddbmmKernel(Variant, TestBaddbmm):
    check_prim = False
    skip_probes = {}


class TestLinear(Case):
    op_type = "linear_v2"
    python_api = {
        "numpy": prim.linear_v2,
        "paddle": lambda x, weight, bias: paddle.nn.functional.linear(x, weight, bias),
        "torch": lambda x, weight, bias: torch.nn.functional.linear(x, weight.T, bias),
    }
    inputs = {"x": Float((3, 4)), "weight": Float((4, 2)), "bias": Float((2,))}
    dynamic_shapes = [{"x": (None, None), "weight": (None, None), "bias": (None,)}]

    def reference(self, x, weight, bias):
        return x @ weight + bias


class TestLinearVector(Variant, TestLinear):
    inputs = {**TestLinear.inputs, "x": Float((4,))}


class TestLinearBatchTransposed(Variant, TestLinear):
    python_api = {
        "numpy": lambda x, weight, bias: prim.linear_v2(x, weight, bias, transpose_weight=True),
        "paddle": lambda x, weight, bias: paddle._C_ops.linear_v2(x, weight, bias, True),
        "torch": lambda x, weight, bias: torch.nn.functional.linear(x, weight, bias),
    }
    inputs = {"x": Float((2, 3, 4)), "weight": Float((5, 4)), "bias": Float((5,))}

    def reference(self, x, weight, bias):
        return x @ weight.T + bias


class TestKron(Case):
    op_type = "kron"
    python_api = {
        "numpy": prim.kron,
        "paddle": lambda x, y: paddle.kron(x, y),
        "torch": lambda x, y: torch.kron(x, y),
        "jax": lambda x, y: jnp.kron(x, y),
    }
    inputs = {"x": Float((2, 3)), "y": Float((4, 2))}
    dynamic_shapes = [{"x": (None, None), "y": (None, None)}]

    def reference(self, x, y):
        outer = np.multiply.outer(*(np.array(factor, ndmin=2) for factor in (x, y)))
        return outer.swapaxes(1, 2).reshape(outer.shape[0] * outer.shape[2], outer.shape[1] * outer.shape[3])


class TestKronUnequalRanks(Variant, TestKron):
    inputs = {"x": Float((3,)), "y": Float((4, 2))}


class TestKronComplex(Variant, TestKron):
    dtypes = ("complex128",)
