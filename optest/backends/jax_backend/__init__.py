"""JAX: ops as eager mode runs them, custom derivative rules stripped, and exports for unknown sizes."""

from optest.backends.jax_backend.backend import JaxBackend

__all__ = ["JaxBackend"]
