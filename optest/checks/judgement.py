"""What one run of the code under test came to, and the words for a wrong value."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MAP_SIDE = 32


@dataclass
class Judgement:
    """`status` is a record's, or "undefined" where there is no truth to judge by."""

    status: str
    message: str = ""
    symptom: str = ""
    used: float | None = None
    oracle: str = ""
    notes: list[str] = field(default_factory=list)
    worst: dict[str, Any] | None = None
    wrong: dict[str, int] | None = None
    error_map: dict[str, Any] | None = None
    # For a script: the whole array that is right, or the (sign, result, position, part) of each term of a wrong sum.
    right: np.ndarray | None = None
    tied: list[tuple[int, int, int, str]] = field(default_factory=list)


def failure(symptom: str, message: str, name: str | None = None) -> Judgement:
    return Judgement("failed", message, symptom, worst={"name": name} if name else None)


def wrong_value(
    name: str,
    order: int,
    actual: np.ndarray,
    position: int,
    expected: Any,
    allowed: float,
    shares: np.ndarray | None = None,
    remark: str = "",
) -> Judgement:
    """`shares` holds each element's error as a share of the tolerance, where all of them are known."""
    index = [int(along) for along in np.unravel_index(position, actual.shape)]
    found = actual.flat[position]
    error = distance(found, expected)
    text = f"{describe(name, order)} is wrong at {index}: expected {show(expected)}, got {show(found)}"
    if allowed and math.isfinite(error):
        text += f" (off by {error:.3g}, tolerance {allowed:.3g})"
    judgement = Judgement(
        "failed",
        symptom="value" if np.isfinite(found) else "nonfinite",
        used=error / allowed if allowed and math.isfinite(error / allowed) else None,
        worst={
            "name": name,
            "index": index,
            "expected": plain(expected),
            "actual": plain(found),
            "allowed": plain(allowed),
        },
    )
    if shares is not None:
        count = max(1, int(np.count_nonzero(shares > 1)))
        text += f"; {count} of {actual.size} elements {'is' if count == 1 else 'are'} wrong"
        judgement.wrong = {"count": count, "of": actual.size}
        judgement.error_map = _error_map(shares, actual.shape)
    judgement.message = f"{text}. {remark}".strip()
    return judgement


def distance(one: Any, other: Any) -> float:
    # Python's own abs can raise for a complex NaN.
    return float(np.abs(complex(one) - complex(other)))


def describe(name: str, order: int) -> str:
    return name if not order else f"the gradient of {name}" if order == 1 else f"the order-{order} gradient of {name}"


def plain(number: Any) -> Any:
    """A number as strict JSON can hold it."""
    value = number.item() if isinstance(number, np.generic | np.ndarray) else number
    return str(value) if isinstance(value, complex) or not math.isfinite(value) else value


def show(number: Any) -> str:
    value = number.item() if isinstance(number, np.generic | np.ndarray) else number
    return str(value) if isinstance(value, int) else f"{value + 0:.12g}"


def _error_map(shares: np.ndarray, shape: tuple[int, ...]) -> dict[str, Any]:
    grid = shares.reshape(-1, shape[-1] if shape else 1)
    for axis in (0, 1):
        starts = np.unique(np.linspace(0, grid.shape[axis], _MAP_SIDE, endpoint=False).astype(int))
        grid = np.maximum.reduceat(grid, starts, axis)
    digits = np.ceil(np.log10(np.clip(grid, 1, 1e9))).astype(int)
    return {"shape": list(shape), "cells": ["".join(map(str, row)) for row in digits.tolist()]}
