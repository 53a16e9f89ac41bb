"""Hold the schema and the fake kernel of each custom op to what its kernel does, with PyTorch's own `opcheck`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

from optest.backends.base import Function
from optest.backends.torch_backend import private

_PYTORCHS = ("aten", "prims", "profiler", "higher_order")
_TESTS = {"test_schema": "its schema", "test_faketensor": "its fake kernel"}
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
            calls.append(Call(op, *private.map_tensors(lambda x: x.detach().clone(), (args, kwargs))))
        return op(*args, **kwargs)

    with uncompiled(), private.intercept(note):
        yield calls


def misregistered(function: Function, tensors: Sequence[Any]) -> dict[str, str]:
    with custom_calls() as calls:
        function(*tensors)
    return {str(call.op).removesuffix(".default"): "; ".join(_faults(call)) for call in calls}


def _faults(call: Call) -> Iterator[str]:
    found = torch.library.opcheck(*call, test_utils=tuple(_TESTS), raise_exception=False)
    for test, error in found.items():
        # Only a compiler needs a fake kernel, and the compiled route says so.
        if isinstance(error, Exception) and not any(words in repr(error) for words in _NO_FAKE):
            yield f"{_TESTS[test]} does not match its kernel: {' '.join(str(error).split()):.600}"
