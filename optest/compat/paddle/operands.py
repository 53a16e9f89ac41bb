"""The arrays of a test: `inputs` and `outputs` read into one flat form, and specs that keep their values."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends.paddle_backend import tensors
from optest.errors import CaseError, Unsupported, suggest
from optest.samples.specs import Example

_PRECEDENCE = ("bfloat16", "float16", *dtypes.COMPLEX, "float64", "float32", *dtypes.EXACT)


@dataclass(frozen=True)
class Operands:
    """A plain slot's array has the slot's name, and the members of a list have their own."""

    arrays: dict[str, np.ndarray]
    slots: dict[str, list[str]]
    # The sequence lengths (LoD) of the arrays that came with any.
    lengths: dict[str, Any]

    def named(self, name: str, argument: str) -> list[str]:
        """The arrays that the name of a slot or of an array stands for."""
        if name in self.arrays:
            return [name]
        if name not in self.slots:
            raise CaseError(f"{argument} has {name!r}; {suggest(name, {*self.slots, *self.arrays})}")
        return self.slots[name]


def read(given: Any, attribute: str) -> Operands:
    if not isinstance(given, Mapping):
        raise CaseError(f"{attribute} must be a dict of slots, such as {{'X': array}}, not {given!r:.80}")
    arrays: dict[str, np.ndarray] = {}
    slots: dict[str, list[str]] = {}
    lengths = {}
    for slot, value in given.items():
        if value is None:
            continue
        is_list = isinstance(value, list | tuple) and all(_is_named(member) for member in value)
        slots[slot] = []
        for name, member in value if is_list else [(slot, value)]:
            name = f"{slot}[{len(slots[slot])}]" if name in arrays else name
            if isinstance(member, tuple | list) and member and isinstance(member[0], np.ndarray):
                if isinstance(member, tuple) and len(member) > 1 and np.size(member[1][:1]):
                    lengths[name] = member[1]
                member = member[0]
            arrays[name] = as_array(member, f"{attribute}[{slot!r}]")
            slots[slot].append(name)
    return Operands(arrays, slots, lengths)


def _is_named(member: Any) -> bool:
    return isinstance(member, tuple | list) and len(member) == 2 and isinstance(member[0], str)


def as_array(value: Any, what: str) -> np.ndarray:
    """uint16 stands for bfloat16."""
    try:
        array = tensors.decode(np.asarray(value, order="C"))
    except ValueError as error:
        raise CaseError(f"{what} is not an array: {error}") from None
    if dtypes.name_of(array) not in dtypes.ALL:
        raise Unsupported(f"{what} holds {array.dtype}, and optest checks numeric tensors only")
    return array


def dtype_of(test: Any) -> str:
    """The widest dtype of the inputs, unless half precision is mixed in. An op without inputs goes by its outputs."""
    for attribute in ("inputs", "outputs"):
        with suppress(CaseError, Unsupported):
            names = set(map(dtypes.name_of, read(getattr(test, attribute, {}), attribute).arrays.values()))
            if names:
                return min(names, key=_PRECEDENCE.index)
    return "float32"


def spec(array: np.ndarray) -> Example | np.ndarray:
    return (
        Example(array.shape, dtype=dtypes.name_of(array), values=np.asarray(array, order="C"))
        if dtypes.is_floating(array)
        else array
    )
