"""What PyTorch's tools make of an op, with their default settings and on the tensors that optest is given."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any
from unittest import mock

import torch

from benchmarks.detection import flash_rule
from benchmarks.detection.model_code.casts import in_double, lifted, unfused
from benchmarks.detection.model_code.op import Fault, Function, Op, as_tuple

# Slow gradcheck runs the forward twice for each input element, and stores the whole Jacobian.
_SMALL = 2000


def gradcheck(op: Op, inputs: Sequence[Any], fast: bool) -> None:
    # Fast mode explains a failure by running slow mode on that input, for which a large one has no room.
    check = torch.autograd.gradcheck if _is_small(op) else _gradcheck_unexplained
    check(_of_tensors(op.function), inputs, fast_mode=fast)


def assert_close(op: Op, twin: Op, inputs: Sequence[Any]) -> None:
    """The outputs and gradients against the reference and its autograd, computed in double precision and rounded."""
    cotangents = _cotangents(twin, inputs)
    actual = _results(_of_tensors(op.function), inputs, cotangents)
    expected = _results(_of_tensors(op.reference), in_double(inputs), cotangents)
    for got, wanted in zip(actual, expected, strict=True):
        torch.testing.assert_close(got, wanted.to(got.dtype))


def twice_the_error(op: Op, twin: Op, inputs: Sequence[Any]) -> None:
    cotangents, reference = _cotangents(twin, inputs), _of_tensors(op.reference)
    flash_rule.require(
        _results(_of_tensors(op.function), inputs, cotangents),
        _results(unfused(reference), inputs, cotangents),
        _results(lifted(reference), in_double(inputs), cotangents),
    )


PEERS: dict[str, Callable[[Op, Op, Sequence[Any]], None]] = {
    "gradcheck": lambda op, twin, inputs: gradcheck(op, inputs, fast=False),
    "gradcheck fast": lambda op, twin, inputs: gradcheck(op, inputs, fast=True),
    "assert_close": assert_close,
    flash_rule.NAME: twice_the_error,
}


def applies(peer: str, kind: str, op: Op) -> bool:
    if peer == flash_rule.NAME:
        return op.dtype != torch.float64
    if peer == "assert_close":
        return True
    return op.order > 0 and (peer == "gradcheck fast" or _is_small(op))


def catches(peer: str, fault: Fault, seed: int) -> bool:
    """Whether it fails the fault and passes the twin, at any of its tries."""
    return any(
        not _complaint(peer, fault.twin, fault.twin, seed, double)
        and _complaint(peer, fault.wrong, fault.twin, seed, double)
        for double in _tries(peer)
    )


def alarm(peer: str, correct: Op, seed: int) -> str:
    """The peer's complaint about correct code at its first try, if any."""
    return _complaint(peer, correct, correct, seed, _tries(peer)[0])


def _tries(peer: str) -> list[bool]:
    """Whether each try is in double precision."""
    return {"assert_close": [False, True], flash_rule.NAME: [False]}.get(peer, [True])


@cache
def _complaint(peer: str, op: Op, twin: Op, seed: int, double: bool) -> str:
    inputs = [*op.inputs(seed), *(x.detach().clone().requires_grad_() for x in _parameters(op.function).values())]
    torch.manual_seed(seed + 1)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            PEERS[peer](op, twin, in_double(inputs) if double else inputs)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split()):.120}"
    return ""


def _gradcheck_unexplained(function: Function, inputs: Sequence[Any], fast_mode: bool) -> None:
    with mock.patch.object(sys.modules["torch.autograd.gradcheck"], "_run_slow_mode_and_get_error", return_value=""):
        torch.autograd.gradcheck(function, inputs, fast_mode=fast_mode)


def _is_small(op: Op) -> bool:
    return sum(x.numel() for x in op.inputs(0)) <= _SMALL


def _parameters(function: Function) -> dict[str, Any]:
    return dict(function.named_parameters()) if isinstance(function, torch.nn.Module) else {}


def _of_tensors(function: Function) -> Function:
    """It takes a module's parameters after the inputs, and returns a tuple without None."""
    names = list(_parameters(function))

    def call(*tensors: Any) -> tuple[Any, ...]:
        if names:
            parameters = dict(zip(names, tensors[-len(names) :], strict=True))
            results = torch.func.functional_call(function, parameters, tensors[: -len(names)])
        else:
            results = function(*tensors)
        return tuple(result for result in as_tuple(results) if result is not None)

    return call


def _cotangents(twin: Op, inputs: Sequence[Any]) -> dict[int, Any]:
    """By the output's position. The author knows which outputs are meant to have a gradient."""
    outputs = _of_tensors(twin.function)(*inputs)
    return {position: torch.randn_like(out) for position, out in enumerate(outputs) if out.requires_grad}


def _results(function: Function, inputs: Sequence[Any], cotangents: Mapping[int, Any]) -> list[Any]:
    """The outputs, and then the gradients."""
    outputs = function(*inputs)
    if not cotangents:
        return list(outputs)
    used = [outputs[position] for position in cotangents]
    given = [cotangent.to(out.dtype, copy=True) for cotangent, out in zip(cotangents.values(), used, strict=True)]
    return [*outputs, *torch.autograd.grad(used, [leaf for leaf in inputs if leaf.requires_grad], given)]
