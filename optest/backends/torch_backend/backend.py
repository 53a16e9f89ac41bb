"""The backend itself: which program serves which request."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from optest.backends.base import Backend, Function, Outcome, Program, Request, derivative
from optest.backends.torch_backend.autograd import vjp
from optest.backends.torch_backend.exchange import to_array, to_tensor
from optest.backends.torch_backend.refusals import refusals_recognised
from optest.errors import Unsupported


class EagerProgram(Program):
    strided = True

    def __init__(self, function: Function, device: torch.device, proof: str) -> None:
        self._function, self._device, self.proof = function, device, proof

    def run(self, arrays: Sequence[np.ndarray], audit: bool = False) -> Outcome:
        tensors = [to_tensor(array, self._device) for array in arrays]
        with refusals_recognised():
            results = [to_array(result) for result in self._function(*tensors)]
        return Outcome(results, [to_array(tensor) for tensor in tensors] if audit else None)


class TorchBackend(Backend):
    name = "torch"
    version = str(torch.__version__)

    def build(self, request: Request, examples: Sequence[np.ndarray]) -> Program:
        if request.shapes is not None or (request.route != "kernel" and not request.own_composite):
            raise Unsupported("this route is not built")
        return EagerProgram(derivative(request, vjp), torch.device(self.device), "Ran eagerly under torch.autograd.")
