"""PaddlePaddle: eager kernels, static programs, and its three composite routes."""

from optest.backends.paddle_backend.backend import PaddleBackend

__all__ = ["PaddleBackend"]
