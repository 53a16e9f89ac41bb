"""A case in the form that the checks work on, and the checks that it calls for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from optest import dtypes
from optest.backends.base import Function
from optest.errors import CaseError
from optest.results.records import Check
from optest.results.tolerance import Tolerance
from optest.samples.signature import Signature
from optest.samples.sizes import Pattern


@dataclass(frozen=True, eq=False)
class Subject:
    """Everything is valid and in its canonical spelling."""

    name: str
    op: str
    signature: Signature
    reference: Callable[..., Any]
    python_api: Mapping[str, Callable[..., Any]]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    composite_api: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    dtypes: tuple[str, ...] = ("float64", "float32")
    # For each output its dtype, or None for the one under test.
    out_dtypes: tuple[str | None, ...] = ()
    grad_order: int = 1
    no_grad: frozenset[str] = frozenset()
    # The outputs that get a cotangent; None for all floating ones.
    grad_outputs: tuple[int, ...] | None = None
    check_prim: bool = False
    blacklist: tuple[str, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    tolerances: tuple[Tolerance, ...] = ()
    skipped_probes: Mapping[str, str] = field(default_factory=dict)
    # For a case written in another style: what the outputs are called, what `reference` is called in records, the
    # cotangents of the declared inputs, and which variants of a route to take, given (route, order, the backend's).
    output_names: tuple[str, ...] = ()
    truth: str = "the reference"
    cotangents: tuple[np.ndarray, ...] = ()
    choose_variants: Callable[[str, int, tuple[str, ...]], tuple[str, ...]] | None = None
    # The error of the reference as a share of its outputs' size, where that is more than double precision's.
    noise: float = 0.0
    # Judges the results on the declared inputs in place of the reference, given (results, point, policy, precision).
    referee: Callable[..., Any] | None = None
    # Where the class is written, its name there, and that file's globals.
    file: Path | None = None
    class_name: str = ""
    namespace: Mapping[str, Any] = field(default_factory=dict)

    def checks(self) -> Iterator[Check]:
        """Unknown sizes are checked on the composite route if there is one, since that is where rules meet them."""
        routes = ("kernel", "composite") if self.check_prim else ("kernel",)
        ways = [(route, False) for route in routes] + [(routes[-1], True)] * bool(self.patterns)
        for backend in self.python_api:
            for dtype in self.dtypes:
                for order in range(self.grad_order + 1 if dtype in dtypes.FLOATING else 1):
                    for route, dynamic in ways:
                        yield Check(self.name, self.op, backend, dtype, route, order, dynamic)

    def flat(self, function: Callable[..., Any]) -> Function:
        """A function that takes the inputs and attributes by keyword, made positional and tuple-valued."""
        keywords, attrs = self.signature.keywords, self.attrs
        return lambda *inputs: _flatten(function(**keywords(inputs), **_fresh(attrs)))

    def evaluate(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The reference's outputs. It may overwrite the inputs."""
        outputs = _flatten(self.reference(**self.signature.keywords(inputs), **_fresh(self.attrs)))
        arrays = [np.asarray(output) for output in outputs]
        for array in arrays:
            if array.dtype.kind not in "fciub":
                raise CaseError(f"reference must return a numpy array or a tuple of them, not {outputs!r:.80}")
        return arrays


def _fresh(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the lists, since code that normalises its axes in place would change them for every later call."""
    return {name: list(value) if type(value) is list else value for name, value in attrs.items()}


def _flatten(result: Any) -> tuple[Any, ...]:
    if isinstance(result, tuple | list):
        return tuple(leaf for item in result for leaf in _flatten(item))
    return (result,)
