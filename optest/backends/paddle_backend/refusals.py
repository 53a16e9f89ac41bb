"""The errors with which Paddle declines to do something. Any other error is a failure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from optest import dtypes
from optest.backends.base import Function
from optest.backends.paddle_backend import private
from optest.backends.paddle_backend.loading import paddle
from optest.errors import Refusal, Unsupported

_NO_KERNEL = re.compile(
    r"kernel with key \((?P<device>\w+), [^,]*, (?P<dtype>\w+)\) of kernel `(?P<op>\w+)` is not registered"
)
_DTYPE_CHECK = re.compile(r"The data type of '[^']*' in (?P<op>.+?) must be .*?but received (?P<dtype>\w+)", re.DOTALL)
_OPERAND_CHECK = re.compile(r"Check data type error for op: (?P<op>\w+), (?:input: \w+, \w+\.)?dtype: (?P<dtype>\w+)")
_NO_STATIC_KERNEL = re.compile(r"op \[pd_op\.(\w+)\] kernel output args \(0\) defs")
_NO_GRADIENT = re.compile(r"The Op (\w+) doesn't have any grad op|op '(?:pd_op\.)?(\w+)' has no grad op")
_HOLDS_TENSOR = "it holds an eager tensor"
_ARITHMETIC = ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "matmul")
_OPERATORS = [
    *(f"__{side}{name}__" for side in ("", "r") for name in _ARITHMETIC),
    *(f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne", "getitem", "setitem")),
]
_UNTRACEABLE = {
    r"output of `PyLayer\.forward` is a `Tensor`": "it uses a PyLayer",
    r"only can be called by `paddle\.Tensor` in dynamic graph mode": "it reads a tensor's values",
    r"\(Tensor\) is not supported in static graph mode": "it reads a tensor's values",
    r"(?:dtype|data type|received input)\W+(?:O|object)\b": "it gives a tensor to numpy",
    r"\bValue' (?:object )?has no (?:attribute|len)": "it uses a method that only eager tensors have",
    r"must be [\w ]+, but got (?:paddle\.)?(?:Tensor|EagerParamBase)\b": _HOLDS_TENSOR,
    r"only supports? (?:the )?dynamic|[Oo]nly support(?:ed|s)? (?:in )?(?:dygraph|dynamic)": "it needs eager mode",
}


def _reason(text: str, examples: Sequence[np.ndarray]) -> str | None:
    if found := _NO_GRADIENT.search(text):
        return f"Paddle cannot differentiate {found[1] or found[2]}"
    if found := _NO_KERNEL.search(text) or _DTYPE_CHECK.search(text) or _OPERAND_CHECK.search(text):
        dtype = "bfloat16" if found["dtype"] == "uint16" else found["dtype"]
        # A rule that calls a kernel on a mask or an index of its own making, and finds none, is broken.
        if dtype in dtypes.FLOATING or any(dtypes.name_of(example) == dtype for example in examples):
            device = found.groupdict().get("device", "static-graph")
            return f"Paddle has no {dtype} {device} kernel for {found['op']}"
    if text == "std::exception" and "bfloat16" in map(dtypes.name_of, examples) and not private.has_bfloat16():
        return "Paddle leaves this bfloat16 op to oneDNN, which lacks it on this processor"
    if found := _NO_STATIC_KERNEL.search(text):
        halves = {"float16", "bfloat16"}.intersection(map(dtypes.name_of, examples))
        return f"Paddle has no {min(halves)} static-graph kernel for {found[1]}" if halves else None
    return None


@contextmanager
def recognised(examples: Sequence[np.ndarray]) -> Iterator[None]:
    """Turn a missing kernel or a missing gradient into `Unsupported`."""
    try:
        yield
    except (RuntimeError, TypeError, ValueError) as error:
        if reason := _reason(str(error), examples):
            raise Refusal(reason) from error
        raise


@contextmanager
def partial_rules() -> Iterator[None]:
    """A double gradient that covers only some of an op's modes leaves the others without forward mode."""
    try:
        yield
    except ValueError as error:
        if found := re.search(r"\w+_double_grad only support[^(\n]*", str(error)):
            raise Unsupported(f"Paddle has no forward mode here: {found[0].strip()}") from error
        raise


class Untraceable(Unsupported):
    def __init__(self, reason: str) -> None:
        super().__init__(f"the function cannot be traced into a static program: {reason}")


@contextmanager
def _eager_operators_refused() -> Iterator[None]:
    """In static mode, an operator of an eager tensor that the function captured would crash the process."""

    def refuse(*_: object) -> NoReturn:
        raise Untraceable(_HOLDS_TENSOR)

    own = vars(paddle.Tensor)
    saved = {name: own[name] for name in _OPERATORS if name in own}
    for name in saved:
        setattr(paddle.Tensor, name, refuse)
    try:
        yield
    finally:
        for name, method in saved.items():
            setattr(paddle.Tensor, name, method)


def call_traced(function: Function, arguments: Sequence[Any]) -> list[Any]:
    """Call a function on static values, and turn its need for eager mode into `Unsupported`."""
    try:
        with _eager_operators_refused():
            results = list(function(*arguments))
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        for pattern, reason in _UNTRACEABLE.items():
            if re.search(pattern, str(error)):
                raise Untraceable(reason) from error
        raise
    if not all(isinstance(result, paddle.pir.Value) for result in results):
        raise Untraceable("a result is not a traced value")
    return results
