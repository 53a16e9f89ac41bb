"""Inputs on which an op must raise."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from optest.errors import CaseError, suggest
from optest.samples.signature import Signature
from optest.samples.template import Template


@dataclass(frozen=True, eq=False)
class Raises:
    """With these inputs and attrs in place of the declared ones, the op must raise this type of error.

    `match` is a regular expression to be found in its message. One array or spec that is given for several inputs is
    passed as one tensor, and so is the input whose name is given in the place of a value.
    """

    error: Any
    inputs: Mapping[str, Any] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    match: str = ""

    def call(self, declared: Signature, attrs: Mapping[str, Any]) -> BadCall:
        types = self.error if isinstance(self.error, tuple) else (self.error,)
        if not types or not all(isinstance(each, type) and issubclass(each, Exception) for each in types):
            raise CaseError(f"Raises needs a type of exception first, such as ValueError, not {self.error!r:.60}")
        if not (isinstance(self.inputs, Mapping) and isinstance(self.attrs, Mapping) and (self.inputs or self.attrs)):
            raise CaseError("Raises needs inputs= or attrs=, as dicts of what to replace to make the op raise")
        try:
            re.compile(self.match)
        except (re.error, TypeError) as error:
            raise CaseError(f"Raises has match={self.match!r}, which is no regular expression: {error}") from None
        names = [*self.inputs, *(value for value in self.inputs.values() if isinstance(value, str))]
        for given, known, kind in ((names, declared.places, "input"), (self.attrs, attrs, "attr")):
            if unknown := [name for name in given if name not in known]:
                raise CaseError(f"Raises names {unknown[0]!r}, which is no {kind}; {suggest(unknown[0], known)}")
        first = {id(value): name for name, value in reversed(list(self.inputs.items()))}
        same = {name: value if isinstance(value, str) else first[id(value)] for name, value in self.inputs.items()}
        signature = declared.with_more({name: value for name, value in self.inputs.items() if same[name] == name})
        call = signature.by_keyword({**attrs, **self.attrs}).kwargs
        template = Template((), {name: call[same.get(name, name)] for name in call})
        changes = [f"{name} the tensor {other}" for name, other in same.items() if other != name]
        changes += [f"{name}={value!r:.40}" for name, value in self.attrs.items()]
        replaced = tuple(name for name, other in same.items() if name == other)
        return BadCall(types, self.match, signature, template, replaced, tuple(changes))


@dataclass(frozen=True, eq=False)
class BadCall:
    """A call that must raise one of some types."""

    types: tuple[type[BaseException], ...]
    match: str
    signature: Signature
    template: Template
    # The inputs that have other values than the declared ones, and the other changes in words.
    replaced: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
