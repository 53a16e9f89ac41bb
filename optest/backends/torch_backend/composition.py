"""Whether a function only calls PyTorch's ops, and what kinds of them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch

from optest.backends.base import Composition, Function
from optest.backends.torch_backend import private
from optest.backends.torch_backend.autograd import graph_nodes
from optest.backends.torch_backend.stops import Stops

# The names of nodes start so.
_MOVING = re.compile(
    r"torch::|Alias|AsStrided|Clone|Expand|Permute|Reshape|Select|Slice|(Uns|S)queeze|TBack|ToCopy|Transpose|(Unsafe)?View"
)
_CHOOSING = re.compile(
    r"Abs|(Adaptive|Fractional)?Max|Min|Am(ax|in)|Clamp|Cumm|Fm(ax|in)|Hardtanh|Kthvalue|(Leaky)?Relu|Median|Sort|Threshold|Topk"
)
# Each of these is a maximum of minima.
_RANKING = re.compile(r"Kthvalue|Median|Sort|Topk")


class _Calls(Stops):
    """Notes which of the function's own calls made each node. A single op, such as `quantile`, may make many."""

    def __init__(self) -> None:
        super().__init__()
        # A call is known by the number of nodes before it.
        self.makers: dict[Any, int] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(function, types, args, kwargs)
        changed = args[0] if function is torch.Tensor.__setitem__ else result
        self.makers |= dict.fromkeys([*graph_nodes(private.tensors_in(changed), self.makers)], len(self.makers))
        return result


def composition(function: Function, inputs: Sequence[Any]) -> Composition | None:
    """The inputs that get a gradient require one."""
    calls, unseen = _Calls(), list[Any]()

    def note(op: Any, args: Any, kwargs: Any) -> Any:
        if not torch.is_grad_enabled() and private.mutates(op) and getattr(args[0], "requires_grad", False):
            unseen.append(op)
        return op(*args, **kwargs)

    with private.intercept(note), calls:
        results = function(*inputs)
    names = {node: node.name() for node in graph_nodes(results)}
    if any(private.is_function_node(node) or "CppNode" in name or "Compiled" in name for node, name in names.items()):
        return None
    return Composition(
        len({calls.makers.get(node, node) for node, name in names.items() if not _MOVING.match(name)}),
        sum(bool(kind.match(name)) for name in names.values() for kind in (_CHOOSING, _RANKING)),
        any(name.startswith(("LinalgEig", "LinalgSvd")) for name in names.values()),
        is_whole=not (unseen or calls.values),
    )
