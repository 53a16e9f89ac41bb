"""Elementary functions of one input."""

import math

import numpy as np

from optest import Float, Tolerance, prim

from .common import Case, Variant, jax, jnp, paddle, torch


class TestAbs(Case):
    op_type = "abs"
    python_api = {
        "numpy": prim.abs,
        "paddle": lambda x: paddle.abs(x),
        "torch": lambda x: torch.abs(x),
        "jax": lambda x: jnp.abs(x),
    }
    inputs = {"x": Float((3, 5))}
    grad_order = 3
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.abs(x)


class TestAbsComplex(Variant, TestAbs):
    dtypes = ("complex128",)


class TestAbsInteger(Variant, TestAbs):
    check_prim = False  # Only the gradient has rules.
    dtypes = ("int32",)
    grad_order = 0


class TestAngle(Case):
    op_type = "angle"
    python_api = {
        "numpy": prim.angle,
        "paddle": lambda x: paddle.angle(x),
        "torch": lambda x: torch.angle(x),
        "jax": lambda x: jnp.angle(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.angle(x)


class TestAngleComplex(Variant, TestAngle):
    dtypes = ("complex128", "complex64")
    dynamic_shapes = [{"x": (None, None)}]


class TestSin(Case):
    op_type = "sin"
    python_api = {
        "numpy": prim.sin,
        "paddle": lambda x: paddle.sin(x),
        "torch": lambda x: torch.sin(x),
        "jax": lambda x: jnp.sin(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.sin(x)


class TestSinComplex(Variant, TestSin):
    dtypes = ("complex128",)


class TestSinScalar(Variant, TestSin):
    inputs = {"x": Float(())}


class TestCos(Case):
    op_type = "cos"
    python_api = {
        "numpy": prim.cos,
        "paddle": lambda x: paddle.cos(x),
        "torch": lambda x: torch.cos(x),
        "jax": lambda x: jnp.cos(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.cos(x)


class TestCosComplex(Variant, TestCos):
    dtypes = ("complex128",)


class TestAcos(Case):
    op_type = "acos"
    python_api = {
        "numpy": prim.acos,
        "paddle": lambda x: paddle.acos(x),
        "torch": lambda x: torch.acos(x),
        "jax": lambda x: jnp.acos(x),
    }
    inputs = {"x": Float((3, 5), low=-1.0, high=1.0)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.arccos(x)


class TestAcosComplex(Variant, TestAcos):
    dtypes = ("complex128",)
    inputs = {"x": Float((3, 5))}


class TestAtan(Case):
    op_type = "atan"
    python_api = {
        "numpy": prim.atan,
        "paddle": lambda x: paddle.atan(x),
        "torch": lambda x: torch.atan(x),
        "jax": lambda x: jnp.atan(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.arctan(x)


class TestAtanComplex(Variant, TestAtan):
    dtypes = ("complex128",)


class TestSinc(Case):
    op_type = "sinc"
    python_api = {
        "paddle": lambda x: paddle.sinc(x),
        "torch": lambda x: torch.sinc(x),
        "jax": lambda x: jnp.sinc(x),
    }
    inputs = {"x": Float((3, 5))}

    def reference(self, x):
        return np.sinc(x)


class TestExp(Case):
    op_type = "exp"
    python_api = {
        "numpy": prim.exp,
        "paddle": lambda x: paddle.exp(x),
        "torch": lambda x: torch.exp(x),
        "jax": lambda x: jnp.exp(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.exp(x)


class TestExpComplex(Variant, TestExp):
    dtypes = ("complex128",)


class TestExpm1(Case):
    op_type = "expm1"
    python_api = {
        "numpy": prim.expm1,
        "paddle": lambda x: paddle.expm1(x),
        "torch": lambda x: torch.expm1(x),
        "jax": lambda x: jnp.expm1(x),
    }
    inputs = {"x": Float((3, 5))}
    tolerance = Tolerance(floor=0, order=0, reason="expm1 exists for its relative accuracy near zero")
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.expm1(x)


class TestExpm1Complex(Variant, TestExpm1):
    dtypes = ("complex128",)


class TestLog(Case):
    op_type = "log"
    python_api = {
        "numpy": prim.log,
        "paddle": lambda x: paddle.log(x),
        "torch": lambda x: torch.log(x),
        "jax": lambda x: jnp.log(x),
    }
    inputs = {"x": Float((3, 5), low=0.0)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.log(x)


class TestLogComplex(Variant, TestLog):
    dtypes = ("complex128",)
    inputs = {"x": Float((3, 5), nonzero=True)}


class TestSqrt(Case):
    op_type = "sqrt"
    python_api = {
        "numpy": prim.sqrt,
        "paddle": lambda x: paddle.sqrt(x),
        "torch": lambda x: torch.sqrt(x),
        "jax": lambda x: jnp.sqrt(x),
    }
    inputs = {"x": Float((3, 5), low=0.0)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.sqrt(x)


class TestSqrtComplex(Variant, TestSqrt):
    dtypes = ("complex128",)
    inputs = {"x": Float((3, 5))}


class TestRsqrt(Case):
    op_type = "rsqrt"
    python_api = {
        "numpy": prim.rsqrt,
        "paddle": lambda x: paddle.rsqrt(x),
        "torch": lambda x: torch.rsqrt(x),
        "jax": lambda x: jax.lax.rsqrt(x),
    }
    inputs = {"x": Float((3, 5), low=0.0, nonzero=True)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return x**-0.5


class TestSquare(Case):
    op_type = "square"
    python_api = {
        "numpy": prim.square,
        "paddle": lambda x: paddle.square(x),
        "torch": lambda x: torch.square(x),
        "jax": lambda x: jnp.square(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return x**2


class TestSquareComplex(Variant, TestSquare):
    dtypes = ("complex128",)


class TestReciprocal(Case):
    op_type = "reciprocal"
    python_api = {
        "numpy": prim.reciprocal,
        "paddle": lambda x: paddle.reciprocal(x),
        "torch": lambda x: torch.reciprocal(x),
        "jax": lambda x: jnp.reciprocal(x),
    }
    inputs = {"x": Float((3, 5), nonzero=True)}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return 1 / x


class TestReciprocalComplex(Variant, TestReciprocal):
    dtypes = ("complex128",)


class TestErf(Case):
    op_type = "erf"
    python_api = {
        "numpy": prim.erf,
        "paddle": lambda x: paddle.erf(x),
        "torch": lambda x: torch.erf(x),
        "jax": lambda x: jax.lax.erf(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.vectorize(math.erf, otypes=[float])(x)


class TestCeil(Case):
    op_type = "ceil"
    python_api = {
        "numpy": prim.ceil,
        "paddle": lambda x: paddle.ceil(x),
        "torch": lambda x: torch.ceil(x),
        "jax": lambda x: jnp.ceil(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.ceil(x)


class TestFloor(Case):
    op_type = "floor"
    python_api = {
        "numpy": prim.floor,
        "paddle": lambda x: paddle.floor(x),
        "torch": lambda x: torch.floor(x),
        "jax": lambda x: jnp.floor(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.floor(x)


class TestTrunc(Case):
    op_type = "trunc"
    python_api = {
        "numpy": prim.trunc,
        "paddle": lambda x: paddle.trunc(x),
        "torch": lambda x: torch.trunc(x),
        "jax": lambda x: jnp.trunc(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return np.trunc(x)


class TestScale(Case):
    op_type = "scale"
    python_api = {
        "numpy": prim.scale,
        "paddle": lambda x, scale, bias, bias_after_scale: paddle.scale(x, scale, bias, bias_after_scale),
    }
    inputs = {"x": Float((3, 5))}
    attrs = {"scale": -2.3, "bias": 0.7, "bias_after_scale": True}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, scale, bias, bias_after_scale):
        return scale * x + (bias if bias_after_scale else scale * bias)


class TestScaleBiasFirst(Variant, TestScale):
    attrs = {"scale": 1.5, "bias": -0.25, "bias_after_scale": False}


class TestScaleZero(Variant, TestScale):
    inputs = {"x": Float(())}
    attrs = {"scale": 0.0, "bias": 2.0, "bias_after_scale": True}


class TestScaleComplex(Variant, TestScale):
    dtypes = ("complex128",)
    attrs = {"scale": -2.5, "bias": 0.75, "bias_after_scale": True}


class TestAssign(Case):
    op_type = "assign"
    python_api = {
        "numpy": prim.assign,
        "paddle": lambda x: paddle.assign(x),
        "torch": lambda x: torch.clone(x),
        "jax": lambda x: jnp.copy(x),
    }
    inputs = {"x": Float((3, 5))}
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x):
        return x


class TestAssignComplex(Variant, TestAssign):
    dtypes = ("complex128",)


class TestCast(Case):
    op_type = "cast"
    python_api = {
        "numpy": prim.cast,
        "paddle": lambda x, dtype: paddle.cast(x, dtype),
        "torch": lambda x, dtype: x.to(getattr(torch, dtype)),
        "jax": lambda x, dtype: x.astype(dtype),
    }
    inputs = {"x": Float((3, 5))}
    attrs = {"dtype": "float32"}
    dtypes = ("float64", "float16", "bfloat16")
    out_dtypes = ("float32",)
    dynamic_shapes = [{"x": (None, None)}]

    def reference(self, x, dtype):
        return x


class TestCastToHalf(Variant, TestCast):
    attrs = {"dtype": "bfloat16"}
    dtypes = ("float32",)
    out_dtypes = ("bfloat16",)


class TestCastToComplex(Variant, TestCast):
    attrs = {"dtype": "complex128"}
    out_dtypes = ("complex128",)

    def reference(self, x, dtype):
        return x + 0j


class TestCastToInteger(Variant, TestCast):
    check_prim = False  # Only the gradient has rules.
    attrs = {"dtype": "int32"}
    out_dtypes = ("int32",)
    grad_order = 0

    def reference(self, x, dtype):
        return np.trunc(x).astype(dtype)
