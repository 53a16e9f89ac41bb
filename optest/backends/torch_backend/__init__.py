"""PyTorch: eager kernels, ATen's decomposition table, and symbolic traces for unknown sizes."""

from optest.backends.torch_backend.backend import TorchBackend

__all__ = ["TorchBackend"]
