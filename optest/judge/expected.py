"""What results should be: a value and an allowance for each element, and the elements that cannot be judged."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

# Why an element is excused, in the words that records use.
KINK = "kink"
SINGULAR = "infinite or undefined slope"
INEXACT = "inexact reference"
UNRESOLVED = "no sharp numeric slope"
OVERFLOW = "too large for the dtype"
TIE = "tie"
UNDEFINED = "the reference has no value"


@dataclass(frozen=True)
class Bias:
    """A limit on the relative error that all elements have in common. Rounding averages out, and a bias does not."""

    weights: np.ndarray
    allowed: float
    # The weights are those of every so many elements.
    step: int = 1

    def errors(self, actual: np.ndarray, values: np.ndarray) -> np.ndarray:
        return actual.ravel()[:: self.step] - values.ravel()[:: self.step]


@dataclass(frozen=True)
class TiedIndices:
    """Where an integer result holds positions in `keys` along `axis`, any position of an equal key is right."""

    keys: np.ndarray
    axis: int | None


@dataclass(frozen=True)
class ExpectedArray:
    """One result. Floating values are in double precision. Every other array is flat, with an entry per element."""

    name: str
    values: np.ndarray
    allowed: np.ndarray
    # The size of an ordinary element, and the smallest relative error in one that exceeds its allowance.
    ordinary: float = 1.0
    resolution: float = 0.0
    # By reason, the elements that may hold anything.
    excused: Mapping[str, np.ndarray] = field(default_factory=dict)
    # By reason, the elements whose allowance spans a range of valid values. They are excused only within it.
    ranged: Mapping[str, np.ndarray] = field(default_factory=dict)
    bias: Bias | None = None
    ties: TiedIndices | None = None
    # The zeros whose sign counts.
    signed: np.ndarray | None = None


@dataclass(frozen=True)
class TiedSums:
    """Tied inputs may share a gradient in any way, but moving them together has one slope.

    `members` are positions in all results laid end to end. Each is in the sum `labels[i]`, with the sign `signs[i]`.
    """

    members: np.ndarray
    labels: np.ndarray
    signs: np.ndarray
    # For each sum: its value, its allowance, and the magnitude of the inputs that are tied.
    values: np.ndarray
    allowed: np.ndarray
    magnitudes: np.ndarray


@dataclass(frozen=True)
class Expected:
    arrays: Sequence[ExpectedArray]
    order: int = 0
    # Beyond this a value may be infinite instead: the dtype's largest, or less where a cotangent scales a slope down.
    largest: float = math.inf
    sums: TiedSums | None = None
    # How the values were found.
    oracle: str = ""
    # How much work went into the allowances.
    effort: int = 0
    # Numeric slopes are the only evidence for them, and so set the resolution.
    by_slopes: bool = False
    # Why agreement with them would prove too little, and what would help.
    doubt: str = ""

    def excusing(self, reason: str, masks: Sequence[np.ndarray]) -> Expected:
        """With these elements of each array excused too."""
        arrays = [
            replace(array, excused={**array.excused, reason: mask | array.excused.get(reason, False)})
            if mask.any()
            else array
            for array, mask in zip(self.arrays, masks, strict=True)
        ]
        return replace(self, arrays=arrays)
