"""A problem's model and inputs, made as KernelBench makes them."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from optest.api.answers import files
from optest.api.answers.task import Task
from optest.engine import room
from optest.errors import CaseError, is_machine_error
from optest.explain.raised import raised
from optest.samples.template import leaves, mapped

# Outputs within this of 0, or of those of another draw, pass for them under the usual rules.
_NEARLY = 1e-3
# For each element: the copies in the answer's process, and on their way there and back.
_BYTES_IN_TRANSIT = 80
_SMALLER = "; make it smaller with --set, as in --set batch_size=8"


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def moved(value: Any, task: Task) -> Any:
    """A tensor or a model on the device, with its floats in the dtype under test."""
    if not isinstance(value, torch.Tensor | torch.nn.Module):
        return value
    is_cast = task.dtype and (isinstance(value, torch.nn.Module) or value.is_floating_point())
    return value.to(device=task.device, dtype=getattr(torch, task.dtype or "") if is_cast else None)


@contextmanager
def _blamed(task: Task, step: str) -> Iterator[None]:
    try:
        yield
    except CaseError:
        raise
    except (Exception, SystemExit) as error:
        hint = _SMALLER * is_machine_error(error)
        raise CaseError(f"{step} of the problem {task.problem} {raised(error).message}{hint}") from error


class Problem:
    def __init__(self, task: Task) -> None:
        self._task = task
        with _blamed(task, "the import"):
            seed_all(task.seed)
            self._module = files.load(Path(task.problem).resolve(), "problem", task.sizes)
        if absent := files.missing(self._module, ("Model", "get_inputs")):
            raise CaseError(f"the problem {absent}")
        with _blamed(task, "get_init_inputs()"):
            seed_all(task.seed)
            self.init_inputs = list(getattr(self._module, "get_init_inputs", list)())
        with _blamed(task, "Model()"):
            arguments = copy.deepcopy(self.init_inputs)
            seed_all(task.seed)
            model = self._module.Model(*arguments).to(task.device)
        inputs = self._drawn(task.seed)
        if task.device == "cpu":
            _require_room([*_tensors(inputs), *model.parameters()], task)
        with _blamed(task, "Model.forward"):
            self.weakness = self._weakness(model, inputs)
        self.model, self.inputs = moved(model, task), mapped(lambda x, _: moved(x, task), inputs)

    def _drawn(self, seed: int) -> list[Any]:
        with _blamed(self._task, "get_inputs()"):
            seed_all(seed)
            drawn = self._module.get_inputs()
            drawn = [drawn] if isinstance(drawn, torch.Tensor) else list(drawn)
            return mapped(lambda x, _: x.to(self._task.device) if isinstance(x, torch.Tensor) else x, drawn)

    @torch.no_grad()
    def _weakness(self, model: torch.nn.Module, inputs: list[Any]) -> str:
        """Why zeros, or a stored result, would pass for the problem's own outputs."""

        def outputs(given: list[Any]) -> list[torch.Tensor]:
            seed_all(self._task.seed)
            return [
                x.double() if not x.is_floating_point() and not x.is_complex() else x
                for x in _tensors(copy.deepcopy(model)(*copy.deepcopy(given)))
            ]

        first = [x for x in outputs(inputs) if x.numel()]
        if not first:
            return ""
        if (largest := max(float(x.abs().max()) for x in first)) <= _NEARLY:
            return f"its outputs are nearly zero (at most {largest:.2g})"
        others = self._drawn(self._task.seed + 1)
        if all(map(torch.equal, _tensors(inputs), _tensors(others))):
            pairs = [(x, x.flatten()[0].expand_as(x)) for x in first if x.numel() > 1]
        else:
            pairs = list(zip(first, outputs(others), strict=False))
        if pairs and all(
            x.shape == y.shape and torch.allclose(x, y, _NEARLY, _NEARLY * min(largest, 1)) for x, y in pairs
        ):
            return "its outputs are constant, or nearly so, from one draw of its inputs to the next"
        return ""


def _require_room(tensors: list[torch.Tensor], task: Task) -> None:
    shapes = {f"tensor {at}": tuple(x.shape) for at, x in enumerate(tensors)}
    try:
        room.require(shapes, room.ON_DEVICE[task.order > 0] + _BYTES_IN_TRANSIT)
    except CaseError as error:
        raise CaseError(f"the problem {task.problem} is too large: {str(error).partition(';')[0]}{_SMALLER}") from None


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]
