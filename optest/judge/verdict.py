"""What one run of the code under test came to, and the words for its numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optest.results.records import TANGENT_OF


@dataclass(frozen=True)
class Verdict:
    """The fields that a record has too mean the same here."""

    status: str
    message: str = ""
    symptom: str = ""
    used: float | None = None
    oracle: str = ""
    notes: Sequence[str] = ()
    judged: int | None = None
    excused: Mapping[str, int] = field(default_factory=dict)
    resolution: float | None = None
    accuracy: dict[str, dict[str, Any]] | None = None
    strength: dict[str, Any] | None = None
    error: float | None = None
    worst: dict[str, Any] | None = None
    wrong: dict[str, int] | None = None
    error_map: dict[str, Any] | None = None
    # False if it is skipped through no choice of the user's.
    applies: bool = True
    # Failures of the same run with another symptom or in another array.
    others: Sequence[Verdict] = ()
    # For a script: the whole array that is right, or the (sign, result, position) of each term of a wrong sum.
    right: np.ndarray | None = None
    terms: Sequence[tuple[int, int, int]] = ()

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def name(self) -> str:
        """The array that is wrong, if one is."""
        return (self.worst or {}).get("name", "")


def failure(symptom: str, message: str, name: str | None = None) -> Verdict:
    return Verdict("failed", message, symptom, worst={"name": name} if name else None)


def describe(name: str, order: int) -> str:
    derivative = name if name.startswith(TANGENT_OF) else f"gradient of {name}"
    return name if not order else f"the {derivative}" if order == 1 else f"the order-{order} {derivative}"


def plain(number: Any) -> Any:
    """A number as strict JSON can hold it."""
    value = number.item() if isinstance(number, np.generic | np.ndarray) else number
    return str(value) if isinstance(value, complex) or not math.isfinite(value) else value


def show(number: Any) -> str:
    value = number.item() if isinstance(number, np.generic | np.ndarray) else number
    return str(value) if isinstance(value, int) else f"{value + 0:.12g}"
