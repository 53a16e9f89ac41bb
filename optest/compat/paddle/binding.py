"""How a test's slots and attributes reach `python_api`, and how its results get their names back."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from optest.backends.paddle_backend import private
from optest.backends.paddle_backend.loading import paddle
from optest.compat.paddle.operands import Operands
from optest.errors import Unsupported

_MISSING = inspect.Parameter.empty
# These parameters use up a place in the operator's order, but take their own attribute or default.
_OWN = ("name", "dtype", "out", "output")
# These read one triangle of a matrix, and by convention give the gradient for the Hermitian matrix that it stands for.
_HERMITIAN = ("eigh", "eigvalsh")
# Paddle takes the reciprocal of these in float32.
_EXPONENTS = ("p", "porder", "norm_type")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Order(NamedTuple):
    """The order in which an operator takes its input slots and attributes, and gives its outputs."""

    inputs: Sequence[str]
    attrs: Sequence[str]
    outputs: Sequence[str]


@dataclass(frozen=True)
class Binding:
    op: str
    api: Callable[..., Any]
    parameters: Sequence[inspect.Parameter]
    order: Order
    inputs: Operands
    attrs: Mapping[str, Any]
    outputs: Operands
    # Names for the members of a list result, by slot.
    members: Mapping[str, Sequence[str]]
    # The API returns none of the outputs, as those of the optimizers do.
    reads_inputs_back: bool = False
    differentiated: bool = False

    def __call__(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return self.named(self.returned(tensors), tensors)

    def returned(self, tensors: Mapping[str, Any]) -> Any:
        for name, lengths in self.inputs.lengths.items():
            if not paddle.in_dynamic_mode():
                raise Unsupported(f"{name} has sequence lengths (LoD), which a static program lacks")
            tensors[name].get_tensor().set_recursive_sequence_lengths(lengths)
        slots = self.by_slot(tensors)
        if self.is_mirrored:
            slots["X"] = [mirrored(slots["X"][0], upper=self.attrs.get("UPLO") == "U")]
        if self.trailing_axes:
            slot, axes = self.unsqueezed
            slots[slot] = [paddle.unsqueeze(slots[slot][0], axes)]
        eager = paddle.in_dynamic_mode()
        return self.api(*(dtype_for_mode(value, eager) for value in self.arguments(slots)))

    def by_slot(self, tensors: Mapping[str, Any]) -> dict[str, list[Any]]:
        return {slot: [tensors[name] for name in names] for slot, names in self.inputs.slots.items() if names}

    def named(self, returned: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """The results by the names that the test has for them."""
        if self.reads_inputs_back:
            if not paddle.in_dynamic_mode():
                raise Unsupported("python_api only updates its inputs, which a static program does not give back")
            return {output: tensors[name] for output, name in self.updated.items()}
        return dict(self._name(returned))

    @property
    def is_mirrored(self) -> bool:
        return self.differentiated and self.op in _HERMITIAN and bool(self.inputs.slots.get("X"))

    @property
    def updated(self) -> dict[str, str]:
        """The outputs that are inputs written anew, as `ParamOut` is `Param`."""
        inputs = {_word(f"{name}out"): name for name in self.inputs.arrays}
        return {name: inputs[_word(name)] for name in self.outputs.arrays if _word(name) in inputs}

    @property
    def unsqueezed(self) -> tuple[str, list[int]]:
        """The legacy `axis` puts the smaller operand's first axis there, as trailing axes of size 1 do in numpy."""
        slot = min("XY", key=lambda slot: self.inputs.arrays[slot].ndim)
        rank = self.inputs.arrays[slot].ndim
        return slot, list(range(rank, rank + self.trailing_axes))

    @property
    def trailing_axes(self) -> int:
        arrays, axis = self.inputs.arrays, self.attrs.get("axis", -1)
        if not self.op.startswith("elementwise_") or not {"X", "Y"} <= set(arrays) or not isinstance(axis, int):
            return 0
        if axis < 0 or any(parameter.name == "axis" for parameter in self.parameters):
            return 0
        return max(0, abs(arrays["X"].ndim - arrays["Y"].ndim) - axis)

    def arguments(self, slots: Mapping[str, list[Any]]) -> list[Any]:
        def tensor(name: str) -> Any:
            found = slots.get(name)
            return _MISSING if found is None else found[0] if len(found) == 1 else found

        def attribute(name: str) -> Any:
            return self.attrs[name] if name in self.attrs else tensor(name)

        ordered = [*map(tensor, self.order.inputs), *map(attribute, self.order.attrs)]
        if not self.parameters:
            while ordered and ordered[-1] is _MISSING:
                ordered.pop()
            return [None if value is _MISSING else value for value in ordered]
        placed = [*self.order.inputs, *self.order.attrs][: len(self.parameters)]
        arguments = []
        for at, parameter in enumerate(self.parameters):
            by_name = at >= len(ordered) or (parameter.name in _OWN and parameter.default is not _MISSING)
            value = attribute(parameter.name) if by_name else ordered[at]
            if value is _MISSING and parameter.name not in placed:
                # A wrapper that leaves out some of the operator's attributes has its later ones out of place.
                value = self.attrs.get(parameter.name, _MISSING)
            value = parameter.default if value is _MISSING else value
            if value is _MISSING:
                raise Unsupported(f"no input or attribute of the test fills python_api's parameter {parameter.name!r}")
            arguments.append(value)
        return arguments

    def _name(self, returned: Any) -> Iterator[tuple[str, Any]]:
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        slots = self.order.outputs
        if len(slots) == 1 and len(results) != 1:
            results = [results]
        for slot, result in zip(slots, results, strict=False):
            several = result if isinstance(result, list | tuple) else [result]
            names = self.members.get(slot) or self.outputs.slots.get(slot) or [slot]
            yield from ((name, member) for name, member in zip(names, several, strict=False) if member is not None)

    @property
    def operands(self) -> set[str]:
        """The input arrays, without those that only stand in for an attribute."""
        slots = self.inputs.slots
        return {name for slot in self.order.inputs or slots for name in slots.get(slot, ())}

    @property
    def dropped_attributes(self) -> list[str]:
        """Those that the API has no parameter for."""
        places = [*self.order.inputs, *self.order.attrs][: len(self.parameters) or None]
        return [name for name in self.attrs if name not in (*places, *(each.name for each in self.parameters))]

    @property
    def has_numbered_dtype(self) -> bool:
        return any("dtype" in name.lower() and type(value) is int for name, value in self.attrs.items())

    def widened(self) -> Binding:
        """The same call with every floating dtype among the attributes made double."""
        return replace(self, attrs={name: _wide(name, value) for name, value in self.attrs.items()})

    @property
    def rounded_attributes(self) -> list[str]:
        """Those that float32, in which Paddle holds most of them, cannot hold exactly."""
        values = {parameter.name: parameter.default for parameter in self.parameters} | dict(self.attrs)
        return [
            name
            for name, value in values.items()
            for item in _numbers(name, value)
            if isinstance(item, float) and abs(item) < 1e38 and float(np.float32(item)) != item
        ]


def bind(test: Any, api: Callable[..., Any], inputs: Operands, outputs: Operands) -> Binding:
    attrs = {name: value for name, value in (getattr(test, "attrs", None) or {}).items() if value is not None}
    try:
        parameters = [each for each in inspect.signature(api).parameters.values() if each.kind in _POSITIONAL]
    except (TypeError, ValueError):
        parameters = []
    found = private.kernel_signature(test.op_type, inputs.slots, attrs, outputs.slots)
    order = Order(*found) if found else _own_order(parameters, inputs, attrs, outputs)
    order = order._replace(outputs=getattr(test, "python_out_sig", order.outputs))
    members = getattr(test, "python_out_sig_sub_name", {})
    return Binding(test.op_type, api, parameters, order, inputs, attrs, outputs, members)


def _own_order(
    parameters: Sequence[inspect.Parameter], inputs: Operands, attrs: Mapping[str, Any], outputs: Operands
) -> Order:
    """For an operator that Paddle does not know: a parameter takes what has its name, or else the next input."""
    if not parameters:
        return Order(list(inputs.slots), list(attrs), list(outputs.slots))
    known = {_word(name): name for name in (*inputs.slots, *attrs)}
    matched = [known.get(_word(parameter.name)) for parameter in parameters]
    rest = (name for name in (*inputs.slots, *attrs) if name not in matched)
    names = [
        name or (next(rest, "") if parameter.default is _MISSING else next((n for n in rest if n in inputs.slots), ""))
        for name, parameter in zip(matched, parameters, strict=True)
    ]
    return Order([], names, list(outputs.slots) or ["Out"])


def _word(name: str) -> str:
    return name.lower().replace("_", "")


def _numbers(name: str, value: Any) -> Sequence[Any]:
    if name in _EXPONENTS and isinstance(value, int | float) and value:
        return value, 1 / value
    return value if isinstance(value, list | tuple) else [value]


def mirrored(matrix: Any, upper: bool) -> Any:
    triangle = paddle.triu if upper else paddle.tril
    rank = len(matrix.shape)
    beside = triangle(matrix, 1 if upper else -1).transpose([*range(rank - 2), rank - 1, rank - 2])
    return triangle(matrix) + paddle.conj(beside)


def dtype_for_mode(value: Any, eager: bool) -> Any:
    """Paddle has two enumerations of dtypes. Static programs take the newer, and some eager ops only the older."""
    old, new = private.need("base.core.VarDesc.VarType"), private.need("base.core.DataType")
    if eager:
        return private.need("pir.core.datatype_to_vartype").get(value, value) if isinstance(value, new) else value
    return private.need("pir.core.vartype_to_datatype").get(value, value) if isinstance(value, old) else value


def _wide(name: str, value: Any) -> Any:
    if "dtype" not in name.lower():
        return value
    legacy = private.need("base.core.VarDesc.VarType")
    if type(value) is int:
        wider = {legacy.FP16: legacy.FP64, legacy.BF16: legacy.FP64, legacy.FP32: legacy.FP64}
        wider[legacy.COMPLEX64] = legacy.COMPLEX128
        return {int(narrow): int(wide) for narrow, wide in wider.items()}.get(value, value)
    try:
        word = private.need("base.data_feeder.convert_dtype")(value)
    except (TypeError, ValueError):
        return value
    if word in ("float16", "uint16", "bfloat16", "float32"):
        return legacy.FP64 if isinstance(value, legacy) else paddle.float64
    return value if word != "complex64" else legacy.COMPLEX128 if isinstance(value, legacy) else paddle.complex128
