"""The built-in backend: numpy kernels and composite rules, and the gradients of numpy references."""

from optest.backends.numpy_backend.backend import NumpyBackend

__all__ = ["NumpyBackend"]
