"""Hold what a function detaches at its values for other inputs, so that its slopes are what its autograd means."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from optest.backends.base import Function
from optest.backends.torch_backend import private
from optest.backends.torch_backend.autograd import marked

_TENSOR = torch.Tensor
_STOPS = (torch.detach, _TENSOR.detach, _TENSOR.data.__get__, _TENSOR.item, _TENSOR.__float__)  # type: ignore[attr-defined]
_EXITS = (_TENSOR.numpy, _TENSOR.__array__)


class Stops(TorchFunctionMode):
    """Notes each value that is cut from the graph, or puts the next of some earlier values in its place."""

    def __init__(self, earlier: Iterator[Any] | None = None) -> None:
        super().__init__()
        self.values, self._earlier = list[Any](), earlier
        # A value that was cut has gone to numpy, which cannot be done without cutting it.
        self.has_left = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if function in _EXITS and self.values and not private.is_in_function():
            self.has_left |= args[0].is_floating_point()
        is_new = isinstance(result, _TENSOR) and result.is_floating_point() and not any(result is x for x in args)
        is_cut = function in _STOPS or (is_new and not torch.is_grad_enabled())
        # What an autograd Function does within its forward is a matter for its own backward.
        if (
            not is_cut
            or private.is_in_function()
            or not any(x.requires_grad for x in private.tensors_in((args, kwargs)))
        ):
            return result
        self.values.append(value := result if self._earlier is None else next(self._earlier))
        return value.detach().clone() if isinstance(value, _TENSOR) else value


def _run(function: Function, inputs: Sequence[Any], stops: Stops) -> Sequence[Any]:
    inputs = marked(inputs, [at for at, x in enumerate(inputs) if x.is_floating_point() or x.is_complex()])
    with torch.enable_grad(), stops:
        return function(*inputs)


def has_stops(function: Function, inputs: Sequence[Any]) -> bool:
    outputs = _run(function, inputs, stops := Stops())
    return bool(stops.values) and not stops.has_left and any(getattr(x, "requires_grad", False) for x in outputs)


def holding(
    function: Function, reseed: Callable[[], object]
) -> Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]:
    def held(inputs: Sequence[Any], origin: Sequence[Any]) -> Sequence[Any]:
        _run(function, origin, stops := Stops())
        reseed()
        return _run(function, inputs, Stops(iter(stops.values)))

    return held
