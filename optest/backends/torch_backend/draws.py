"""The random numbers that a function draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from optest.backends.base import Function
from optest.backends.torch_backend import private
from optest.backends.torch_backend.exchange import run_on_copies, to_array
from optest.backends.torch_backend.registration import uncompiled


def draws(function: Function, arrays: Sequence[np.ndarray], device: torch.device) -> list[np.ndarray]:
    drawn: list[np.ndarray] = []

    def note(op: Any, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags:
            drawn.extend(to_array(tensor).copy() for tensor in private.tensors_in(result))
        return result

    def noted(*tensors: Any) -> Sequence[Any]:
        with uncompiled(), private.intercept(note):
            return function(*tensors)

    run_on_copies(noted, arrays, device, audit=False)
    return drawn
