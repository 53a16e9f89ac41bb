"""What the catalogue's files share."""

from optest import OpTest, lazy_import

paddle = lazy_import("paddle")
torch = lazy_import("torch")
jax = lazy_import("jax")
jnp = lazy_import("jax.numpy")

REAL = ("float64", "float32", "float16", "bfloat16")
COMPLEX = ("complex128", "complex64")


class Case(OpTest, abstract=True):
    """An op's first case: to order 2, in every real dtype. `--route compiled` adds the one route that is dear."""

    dtypes = REAL
    grad_order = 2
    check_prim = True
    routes = ("jvp", "vmap")
    extra_probes = ("extremes",)


class Variant:
    """Mixed into a case that changes a mode or a shape, where another dtype would show nothing new."""

    dtypes = ("float64",)
    dynamic_shapes = []
