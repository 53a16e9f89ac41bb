"""What the modules in `ops/` are written with."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from optest.prim import primitives as p
from optest.prim.errors import IndexRangeError, OpError, RuleError
from optest.prim.op import Op
from optest.prim.rules import Rule
from optest.prim.scope import MODE
from optest.prim.sizes import broadcast_shapes
from optest.prim.tensor import Tensor

Array = np.ndarray
Gradients = dict[str, Any]
Function = Callable[..., Any]

BUILTINS: dict[str, Op] = {}


class _Builtin(Op):
    """An op that may share its name with a function in `primitives`. Inside a rule, the name means that function."""

    builtin = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        function = getattr(p, name, None)
        self._namesake = Rule.of(function, f"the lowering of {name}") if inspect.isfunction(function) else None

    def kernel(self, function: Any) -> Any:
        super().kernel(function)
        rule, names = self._namesake, set(self.rules["kernel"].names)
        # The function stands for the op only if it would not silently drop one of the op's parameters.
        if rule is not None and set(rule.names) - set(rule.defaults) <= names <= set(rule.names):
            self.rules.setdefault("lowering", rule)
        return function

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        rule, mode = self._namesake, MODE.get()
        if rule is not None and mode.rules and self not in mode.rules:
            kept = self.name in mode.blacklist or self.grad.name in mode.blacklist
            if not kept and len(arguments) <= len(rule.names) and set(keywords) <= set(rule.names):
                return rule.function(*arguments, **keywords)
        return super().__call__(*arguments, **keywords)


def builtin(name: str, tensors: Sequence[str] = (), widens: bool = True, sized_by_values: bool = False) -> Op:
    """Make the op `prim.<name>`. Its kernel's signature is the op's.

    Its rules never see half precision, unless `widens` is off. Its gradients, from kernels too, are broadcast or summed
    to their inputs' shapes and cast to their dtypes. `tensors` names inputs that may be given as Python numbers.
    `sized_by_values` says that the result's shape depends on the elements.
    """
    if name in BUILTINS:
        raise RuleError(f"the built-in op {name} is defined twice")
    op = BUILTINS[name] = _Builtin(name)
    op.tensors, op.widens, op.sized_by_values = tuple(tensors), widens, sized_by_values
    return op


def _taking(names: Sequence[str], parts: Sequence[Rule], function: Function) -> Function:
    """Declare that a function of keywords takes these names and those of its parts, so that it is given no others."""
    every = dict.fromkeys([*names, *(name for part in parts for name in part.names)])
    keyword = inspect.Parameter.KEYWORD_ONLY
    function.__signature__ = inspect.Signature([inspect.Parameter(name, keyword) for name in every])  # type: ignore[attr-defined]
    return function


def _conj(x: Any) -> Any:
    return x.conj() if getattr(x, "dtype", None) is not None and x.dtype.kind == "c" else x


def _times_slopes(names: Sequence[str], slopes: Sequence[Function]) -> Function:
    parts = [Rule.of(slope, "a slope") for slope in slopes]

    def rule(**given: Any) -> Gradients:
        return {
            name: given["out_grad"] * _conj(part.call(part.select(given)))
            for name, part in zip(names, parts, strict=True)
            if name in given["wanted"]
        }

    return _taking(["out_grad", "wanted"], parts, rule)


def _second_order(slope: Function, curvature: Function) -> Function:
    parts = [Rule.of(slope, "a slope"), Rule.of(curvature, "a curvature")]

    def rule(**given: Any) -> Gradients:
        first, second = (part.call(part.select(given)) for part in parts)
        cotangent = given["x_grad_grad"]
        return {"x": _conj(cotangent * second) * given["out_grad"], "out_grad": cotangent * first}

    return _taking(["out_grad", "x_grad_grad"], parts, rule)


def unary(
    name: str,
    kernel: Function,
    kernel_slope: Function,
    slope: Function,
    composite: Function | None = None,
    curvature: Function | None = None,
) -> Op:
    """An elementwise op of `x`, from its derivative in numpy (`kernel_slope`) and in primitives (`slope`).

    Each function names what it needs of `x`, `out` and the attributes. Complex functions must be holomorphic.
    `curvature`, the second derivative in primitives, makes the composite double gradient.
    """
    op = builtin(name, tensors=("x",))
    op.kernel(kernel)
    op.grad.kernel(_times_slopes(["x"], [kernel_slope]))
    op.grad.composite(_times_slopes(["x"], [slope]))
    if composite is not None:
        op.composite(composite)
    if curvature is not None:
        op.grad.grad.composite(_second_order(slope, curvature))
    return op


def binary(
    name: str,
    kernel: Function,
    kernel_slopes: tuple[Function, Function],
    slopes: tuple[Function, Function],
    composite: Function | None = None,
) -> Op:
    """An elementwise op of `x` and `y`, which broadcast, from its two partial derivatives. See `unary`."""
    op = builtin(name, tensors=("x", "y"))
    op.kernel(kernel)
    op.check(lambda x, y: check_broadcast(name, x=x, y=y))
    op.grad.kernel(_times_slopes(["x", "y"], kernel_slopes))
    op.grad.composite(_times_slopes(["x", "y"], slopes))
    if composite is not None:
        op.composite(composite)
    return op


def require(condition: Any, op: str, message: str) -> None:
    if not condition:
        raise OpError(f"{op}: {message}")


def check_broadcast(op: str, **inputs: Array | Tensor) -> None:
    try:
        broadcast_shapes(*(x.shape for x in inputs.values()))
    except OpError:
        shapes = " and ".join(f"{name} of shape {x.shape}" for name, x in inputs.items())
        raise OpError(f"{op}: {shapes} do not broadcast") from None


def check_choice(op: str, argument: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise OpError(f"{op}: {argument}={value!r} is not one of {', '.join(map(repr, choices))}")


def check_index(op: str, argument: str, index: Array | Tensor, size: Any, axis: int) -> None:
    """Call this last in a check: it needs the elements, so what follows it is checked only when the program runs."""
    if index.dtype.kind not in "iu":
        raise OpError(f"{op}: {argument} has dtype {index.dtype}, not an integer one")
    values = np.asarray(index)
    if values.size:
        low, high = int(values.min()), int(values.max())
        if low < -size or high >= size:
            value = high if high >= size else low
            raise IndexRangeError(f"{op}: {argument} holds {value}, out of range for axis {axis} of size {size}")
