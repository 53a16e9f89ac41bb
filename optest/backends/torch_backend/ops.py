"""Sorting ATen ops by what decomposing them would show, and finding those that a function calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from optest.backends.base import Function, Request
from optest.backends.op_names import plain_name
from optest.backends.torch_backend import private
from optest.backends.torch_backend.autograd import graph_nodes, marked

# Copies, casts and questions about a tensor. Views are recognised by their schema.
COPIES = ("clone", "copy", "to_copy", "unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "lift", "item")
_QUESTIONS = ("local_scalar_dense", "is_same_size", "is_complex", "equal")
_FILLS = ("zeros", "ones", "full", "empty", "empty_strided", "arange", "zero", "fill", "scalar_tensor", "resize_as")
# As basic as the ops of `prims`, which leaves them to ATen.
_BASIC = ("mm", "bmm", "logical_and", "logical_or", "logical_not", "logical_xor", "isnan", "isinf")


def name_of(op: Any) -> str:
    return op.overloadpacket.__name__


@cache
def is_fill(op: Any) -> bool:
    """Whether the result owes nothing to the values of the arguments."""
    name = name_of(op).strip("_").removeprefix("new_")
    return name in _FILLS or name.endswith("_like")


@cache
def is_glue(op: Any) -> bool:
    if op.namespace != "aten":
        return False
    name = name_of(op).strip("_")
    if op.is_view or torch.Tag.inplace_view in op.tags or torch.Tag.view_copy in op.tags:
        return True
    return is_fill(op) or name in COPIES or name in _QUESTIONS or name.startswith(("sym_", "assert", "linalg_check"))


@cache
def is_primitive(op: Any) -> bool:
    name = name_of(op).rstrip("_")
    return op.namespace == "aten" and (name in private.prim_names() or name in _BASIC)


@cache
def is_view_gradient(op: Any) -> bool:
    forward = getattr(torch.ops.aten, name_of(op).removesuffix("_backward"), None)
    return forward is not None and any(getattr(forward, overload).is_view for overload in forward.overloads())


def may_draw(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


def has_rule(op: Any) -> bool:
    """Whether the table turns the op into simpler ones. For a primitive its rule only leads back to the same kernel."""
    return op in private.rules() and not (is_glue(op) or is_primitive(op) or private.mutates(op))


def listing(ops: Iterable[Any]) -> str:
    return ", ".join(sorted({str(op.overloadpacket) for op in ops}))


def decomposable_names() -> frozenset[str]:
    """The public forward ops that have a rule."""
    public = (torch, torch.nn.functional, torch.linalg, torch.special, torch.fft)
    names = set()
    for op in private.rules():
        if private.is_overload(op) and op.namespace == "aten" and has_rule(op):
            name = plain_name(name_of(op)).removeprefix("special_").removeprefix("fft_").removesuffix("_forward")
            internal = name.startswith(("cudnn_", "miopen_", "rnn_")) or name.endswith("_with_indices")
            random = may_draw(op) and name != "dropout"
            if not internal and not random and any(callable(getattr(module, name, None)) for module in public):
                names.add(name)
    return frozenset(names)


@dataclass(frozen=True)
class Survey:
    """What a function calls."""

    # The ops that work on its data. Glue and arithmetic on indices are left out.
    ops: tuple[Any, ...]
    # Its subclasses of autograd.Function, which the dispatcher never sees.
    functions: frozenset[Any]

    @property
    def custom_ops(self) -> list[Any]:
        return [op for op in self.ops if op.namespace != "aten"]


def survey(function: Function, request: Request, inputs: Sequence[Any]) -> Survey:
    """Run the forward once and watch it."""
    try:
        return _watch(function, request.op, marked(inputs, request.wrt))
    except RuntimeError:
        # A forward that is checked alone need not accept tensors that require a gradient.
        if request.order:
            raise
        return _watch(function, request.op, inputs)


def _watch(function: Function, case_op: str, inputs: Sequence[Any]) -> Survey:
    def floating(tensor: Any) -> bool:
        return tensor.is_floating_point() or tensor.is_complex()

    exact = not any(map(floating, inputs))
    # Holding the tensors keeps their ids from being reused.
    data = {id(tensor): tensor for tensor in inputs if exact or floating(tensor)}
    ops = []

    def handle(op: Any, args: Any, kwargs: Any) -> Any:
        results = op(*args, **kwargs)
        reached = any(id(tensor) in data for tensor in private.tensors_in((args, kwargs)))
        if reached and not is_fill(op):
            data.update({id(tensor): tensor for tensor in private.tensors_in(results) if exact or floating(tensor)})
        if not is_glue(op) and (reached or plain_name(name_of(op)) == plain_name(case_op)):
            ops.append(op)
        return results

    with torch.enable_grad(), private.intercept(handle):
        outputs = function(*inputs)
    # A custom op's backward is a generated Function. The op itself is among the ops.
    kinds = {type(node) for node in graph_nodes(outputs) if isinstance(node, torch.autograd.function.FunctionCtx)}
    return Survey(tuple(ops), frozenset(kind for kind in kinds if not kind.__name__.startswith("GeneratedBackward")))
