"""Read a case's `sweep` into its variants, each with a readable label."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from optest.errors import CaseError
from optest.samples.specs import Size, Spec
from optest.samples.template import leaves

_EXAMPLE = 'sweep = {"x": [(3, 4), (1, 257)], "axis": [0, 1]}'
_LONGEST = 24


@dataclass(frozen=True)
class Variant:
    # Empty, or such as `[x=3x4,axis=0]`.
    label: str
    inputs: dict[str, Any]
    attrs: dict[str, Any]
    # For each swept name, where its value stands: the keys to take from `sweep` in turn.
    sources: dict[str, tuple[Any, ...]]


def variants(sweep: Any, inputs: dict[str, Any], attrs: dict[str, Any]) -> list[Variant]:
    """A tuple of names takes tuples of values, for those that change together."""
    if not isinstance(sweep, Mapping):
        raise CaseError(f"sweep must give a list of values for each name, as in {_EXAMPLE}")
    axes = [_axis(key, values, inputs, attrs) for key, values in sweep.items()]
    if repeated := [name for name, count in Counter(x for axis in axes for x in axis[0].sources).items() if count > 1]:
        raise CaseError(f"sweep names {repeated[0]!r} twice; keep one")
    found = []
    for choices in product(*axes):
        label = ",".join(choice.label for choice in choices)
        found.append(Variant(label and f"[{label}]", dict(inputs), dict(attrs), {}))
        for choice in choices:
            # An optional input is a plain value where it is None.
            for name in choice.sources:
                (found[-1].attrs if name in choice.inputs else found[-1].inputs).pop(name, None)
            found[-1].inputs.update(choice.inputs)
            found[-1].attrs.update(choice.attrs)
            found[-1].sources.update(choice.sources)
    return found


def _axis(key: Any, values: Any, inputs: dict[str, Any], attrs: dict[str, Any]) -> list[Variant]:
    names = key if isinstance(key, tuple) else (key,)
    if not names or not all(isinstance(name, str) for name in names):
        raise CaseError(f"sweep has the key {key!r}; write the name of an input or an attr, as in {_EXAMPLE}")
    if not isinstance(values, list | tuple | range) or not values:
        raise CaseError(f"sweep gives {key!r} {values!r:.60}; write a list of one value or more, as in {_EXAMPLE}")
    for name in set(names) - {*inputs, *attrs}:
        if close := difflib.get_close_matches(name, [*inputs, *attrs], n=1, cutoff=0.8):
            raise CaseError(f"sweep names {name!r}, which is no input or attr; did you mean {close[0]!r}?")
    choices = []
    for number, value in enumerate(values):
        if isinstance(key, tuple) and not (isinstance(value, list | tuple) and len(value) == len(key)):
            raise CaseError(f"sweep gives {key!r} {value!r:.60}; write a tuple with a value for each name")
        choice, words = Variant("", {}, {}, {}), []
        given: Any = value if isinstance(key, tuple) else [value]
        for at, (name, each) in enumerate(zip(names, given, strict=True)):
            if each is None:
                choice.attrs[name] = None
            elif name in inputs or (name not in attrs and any(isinstance(leaf, Spec) for leaf in leaves(each))):
                each = choice.inputs[name] = _input(name, each, inputs.get(name))
            else:
                choice.attrs[name] = each
            choice.sources[name] = (key, number, at) if isinstance(key, tuple) else (key, number)
            words.append(f"{_safe(name)}={_safe(_word(each))}")
        choices.append(replace(choice, label=",".join(words)))
    counts = Counter(choice.label for choice in choices)
    return [replace(x, label=f"{x.label}-{at}") if counts[x.label] > 1 else x for at, x in enumerate(choices)]


def _input(name: str, value: Any, declared: Any) -> Any:
    """A shape stands for the declared spec in that shape, with the limits of its sizes."""
    shape: Any = (value,) if isinstance(value, int) else value
    if not isinstance(shape, tuple | list) or not all(isinstance(size, int | np.integer) for size in shape):
        return value
    if not isinstance(declared, Spec):
        raise CaseError(f"sweep gives {name!r} the shape {value!r}, but that input is not a spec; sweep whole values")
    if isinstance(declared.shape, tuple) and len(shape) == len(declared.shape):
        shape = [
            Size(size, *old.limits) if isinstance(old, Size) and not isinstance(size, Size) else size
            for size, old in zip(shape, declared.shape, strict=True)
        ]
    return replace(declared, shape=tuple(shape))


def _word(value: Any) -> str:
    if isinstance(value, Spec | np.ndarray):
        sizes = value.shape if isinstance(value.shape, tuple) else [value.shape]
        return "x".join(map(str, sizes)) or "scalar"
    if isinstance(value, list | tuple):
        return f"({','.join(map(_word, value))})"
    if value is None or isinstance(value, int | float | complex | str | np.generic):
        return str(value)
    # The text of another object may hold its address, which differs from one worker to the next.
    text = getattr(value, "__name__", None) or str(value)
    return type(value).__name__ if "0x" in text or len(text) > _LONGEST else text


def _safe(text: str) -> str:
    """Without what would end a test id, or need escaping in one."""
    return re.sub(r"[^A-Za-z0-9_.+(),-]+", "_", text)[:_LONGEST]
