"""What the catalogue's files share."""

from optest import OpTest, lazy_import

paddle = lazy_import("paddle")
torch = lazy_import("torch")
jax = lazy_import("jax")
jnp = lazy_import("jax.numpy")

REAL = ("float64", "float32", "float16", "bfloat16")
COMPLEX = ("complex128", "complex64")


class _Routes:
    """Forward mode, and vmap for a case with a backend that has one: a route that none can take fails the run."""

    def __get__(self, instance, case):
        has_vmap = not {"torch", "jax"}.isdisjoint(getattr(case, "python_api", ()))
        return ("jvp", "vmap") if has_vmap else ("jvp",)


class Case(OpTest, abstract=True):
    """An op's first case: to order 2, in every real dtype. `--route compiled` adds the one route that is dear."""

    dtypes = REAL
    grad_order = 2
    check_prim = True
    routes = _Routes()
    extra_probes = ("extremes",)


class Variant:
    """Mixed into a case that changes a mode or a shape, where another dtype would show nothing new."""

    dtypes = ("float64",)
    dynamic_shapes = []
