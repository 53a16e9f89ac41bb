"""Hold what each custom op has registered to what its kernel does, with PyTorch's own `opcheck`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

from optest.backends.base import Function
from optest.backends.framework import EAGER_ONLY
from optest.backends.torch_backend import private
from optest.errors import tolerating

_PYTORCHS = ("aten", "prims", "profiler", "higher_order")
_FAKE, _AUTOGRAD = "test_faketensor", "test_autograd_registration"
_OTHER_VALUES = ("Outputs of the operator are different", "Gradients of the operator are different")
_NO_FAKE = ("no fake impl", "no abstract impl", "Meta kernel", "UnsupportedOperatorException")


class Call(NamedTuple):
    op: Any
    args: Any
    kwargs: Any


def uncompiled() -> AbstractContextManager[object]:
    """Compiled code would hide its steps, and spend the compilations that the check itself needs."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


@contextmanager
def custom_calls() -> Iterator[list[Call]]:
    """The first call of each custom op, with copies of its arguments."""
    calls: list[Call] = []

    def note(op: Any, args: Any, kwargs: Any) -> Any:
        if op.namespace not in _PYTORCHS and all(call.op is not op for call in calls):
            calls.append(Call(op, *private.map_tensors(lambda x: _copy(op, x), (args, kwargs))))
        return op(*args, **kwargs)

    with uncompiled(), private.intercept(note):
        yield calls


def _copy(op: Any, x: Any) -> Any:
    """In the layout that a compiler would pass. Inside an autograd Function or a backward, no gradient is asked for."""
    is_contiguous = getattr(torch.Tag, "needs_contiguous_strides", None) in op.tags
    copy = x.detach().clone(memory_format=torch.contiguous_format if is_contiguous else torch.preserve_format)
    return copy.requires_grad_(x.requires_grad and torch.is_grad_enabled())


def misregistered(function: Function, tensors: Sequence[Any], compiled: bool) -> dict[str, str]:
    with custom_calls() as calls:
        function(*tensors)
    return {_name(call): "; ".join(_faults(call, compiled)) for call in calls}


def require_fakes(function: Function, tensors: Sequence[Any]) -> None:
    """Dynamo takes a missing fake kernel for a limit of its own."""
    with custom_calls() as calls, tolerating():
        function(*tensors)
    if lacking := [_name(call) for call in calls if _lacks_fake(_opcheck(call, _FAKE))]:
        raise RuntimeError(f"the custom op {lacking[0]} has no fake kernel, which torch.compile needs; register one")


def _name(call: Call) -> str:
    return str(call.op).removesuffix(".default")


def _opcheck(call: Call, test: str) -> Exception | None:
    args, kwargs = call[1:] if test == _AUTOGRAD else private.map_tensors(torch.detach, call[1:])
    outcome: object = torch.library.opcheck(call.op, args, kwargs, test_utils=test, raise_exception=False)[test]
    return outcome if isinstance(outcome, Exception) else None


def _lacks_fake(error: Exception | None) -> bool:
    return any(words in repr(error) for words in _NO_FAKE)


def _faults(call: Call, compiled: bool) -> Iterator[str]:
    """An op that has no fake kernel is for eager mode, where only its schema matters."""
    schema, fake = _opcheck(call, "test_schema"), _opcheck(call, _FAKE)
    errors = {"its schema does not match its kernel": schema}
    if not _lacks_fake(fake):
        errors["its fake kernel does not match its kernel"] = fake
        # The other errors of this test say that it cannot be made on this device.
        if isinstance(autograd := _opcheck(call, _AUTOGRAD), AssertionError):
            errors["its gradient is not registered with autograd, so compiled code loses it"] = autograd
        if compiled and not any(errors.values()):
            traced = _opcheck(call, "test_aot_dispatch_dynamic")
            # Values are for the route to judge, which knows about NaN and rounding.
            if not any(words in str(traced) for words in _OTHER_VALUES):
                errors["it cannot be traced with unknown sizes"] = traced
    elif not schema:
        yield EAGER_ONLY
    yield from (f"{what}: {' '.join(str(error).split()):.600}" for what, error in errors.items() if error)
