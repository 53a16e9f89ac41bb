"""How accurate an op is, measured without optest, as evidence that it deserves to pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from benchmarks.correct_ops.op import Op
from benchmarks.detection.model_code.casts import in_double, lifted, unfused
from benchmarks.detection.model_code.op import Function, as_tuple


def error_ratios(op: Op, dtype: str, seeds: range) -> list[float]:
    """For each output and then each gradient, the op's RMS error over that of its reference run unfused."""
    own, baseline = sum(_squared_errors(op, dtype, seed) for seed in seeds)
    # Both may be exact.
    return torch.where(own == baseline, 1, own / baseline).sqrt().tolist()


def _squared_errors(op: Op, dtype: str, seed: int) -> Any:
    cotangents = [torch.randn_like(out) for out in as_tuple(op.function(*op.inputs(dtype, seed)))]
    exact = _results(lifted(op.reference), in_double(op.inputs(dtype, seed)), cotangents)
    runs = [_results(each, op.inputs(dtype, seed), cotangents) for each in (op.function, unfused(op.reference))]
    return torch.tensor([[(x - y).square().sum().item() for x, y in zip(run, exact, strict=True)] for run in runs])


def _results(function: Function, inputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    outputs, leaves = as_tuple(function(*inputs)), [x for x in inputs if x.requires_grad]
    return [*outputs, *(torch.autograd.grad(outputs, leaves, cotangents) if leaves else ())]
