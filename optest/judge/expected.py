"""What results should be: a value and an allowance for each element, and the elements that cannot be judged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from optest.arrays import Array, beside, flat, magnitudes, namespace, on_host
from optest.judge.statistics import Statistics

# Why an element is excused, in the words that records use.
KINK = "kink"
SINGULAR = "infinite or undefined slope"
INEXACT = "inexact reference"
UNRESOLVED = "no sharp numeric slope"
OVERFLOW = "too large for the dtype"
TIE = "tie"
UNDEFINED = "the reference has no value"
# The terms of an allowance.
ROUNDING, UNDERFLOW, STEPS, FORMULA, OVERRIDE = "rounding", "underflow", "steps", "another formula", "override"
UNMEASURED = "not measured"
AT_TIES = (
    "it was judged beside exact ties, since there the framework's rules for its maxima and minima"
    " may give no subgradient"
)


@dataclass(frozen=True)
class TiedIndices:
    """Where an integer result holds positions in `keys` along `axis`, any position of an equal key is right."""

    keys: np.ndarray
    axis: int | None


@dataclass(frozen=True)
class ExpectedArray:
    """One result. Floating values are in double precision. Every other array is flat, with an entry per element."""

    name: str
    values: Array
    allowed: Array
    # The size of an ordinary element, and the smallest relative error in one that exceeds its allowance.
    ordinary: float = 1.0
    resolution: float = 0.0
    # By reason, the elements that may hold anything.
    excused: Mapping[str, Array] = field(default_factory=dict)
    # By reason, the elements whose allowance spans a range of valid values. They are excused only within it.
    ranged: Mapping[str, Array] = field(default_factory=dict)
    # `allowed` adds up this share of each magnitude, these arrays or numbers, and the term for another formula.
    relative: float = 0.0
    terms: Mapping[str, Array | float] = field(default_factory=dict)
    # The dtype that the result is stored in, and the level of the error model that it is held to.
    dtype: str = "float64"
    level: str = ""
    statistics: Statistics | None = None
    ties: TiedIndices | None = None
    # The zeros whose sign counts.
    signed: Array | None = None
    # The elements that an infinite slope does not allow to be NaN.
    never_nan: Array | None = None

    def widened(self, term: str, extra: Array | float, ranged: Array | None = None) -> ExpectedArray:
        """With one more term. The elements in `ranged` then count as excused for a reason of that name."""
        extra = extra if isinstance(extra, float) else beside(extra, self.allowed)
        is_ranged = ranged is not None and namespace(ranged).any(ranged)
        masks = {term: _either(beside(ranged, self.allowed), self.ranged, term)} if is_ranged else {}
        terms = {**self.terms, term: extra + self.terms.get(term, 0.0)}
        return replace(self, allowed=self.allowed + extra, terms=terms, ranged={**self.ranged, **masks})

    def excusing(self, reason: str, mask: Array) -> ExpectedArray:
        if not namespace(mask).any(mask):
            return self
        return replace(
            self, excused={**self.excused, reason: _either(beside(mask, self.allowed), self.excused, reason)}
        )

    def terms_at(self, position: int) -> dict[str, float]:
        terms = {name: x if isinstance(x, float) else float(x[position]) for name, x in self.terms.items()}
        rounding = self.relative * float(magnitudes(flat(self.values)[position : position + 1])[0])
        terms = {ROUNDING: rounding + terms.pop(ROUNDING, 0.0), **terms}
        return terms | {FORMULA: float(self.allowed[position]) - sum(terms.values())}

    def on_host(self) -> ExpectedArray:
        if isinstance(self.allowed, np.ndarray):
            return self
        excused, ranged, terms = (
            {name: x if isinstance(x, float) else on_host(x) for name, x in each.items()}
            for each in (self.excused, self.ranged, self.terms)
        )
        values, allowed = on_host(self.values), on_host(self.allowed)
        return replace(self, values=values, allowed=allowed, excused=excused, ranged=ranged, terms=terms)


def _either(mask: Array, masks: Mapping[str, Array], name: str) -> Array:
    return mask | masks[name] if name in masks else mask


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

    def allowing(self, of_members: np.ndarray) -> TiedSums:
        at_worst, by_chance = np.bincount(self.labels, of_members), 2 * np.sqrt(np.bincount(self.labels, of_members**2))
        return replace(self, allowed=self.allowed + np.minimum(at_worst, by_chance))


@dataclass(frozen=True)
class Expected:
    arrays: Sequence[ExpectedArray]
    order: int = 0
    # Beyond this share of its dtype's largest number a value may be infinite, as a cotangent scales a slope down.
    headroom: float = 1.0
    sums: TiedSums | None = None
    # How the values were found.
    oracle: str = ""
    # Otherwise the results passed before any run measured the allowances, so the resolutions are too fine.
    is_measured: bool = True
    # Numeric slopes are the only evidence for them, and so set the resolution.
    by_slopes: bool = False
    # Why agreement with them would prove too little, and what would help.
    doubt: str = ""
    notes: tuple[str, ...] = ()

    @property
    def resolution(self) -> float:
        return max((array.resolution for array in self.arrays), default=0.0)

    def on_host(self) -> Expected:
        return replace(self, arrays=[array.on_host() for array in self.arrays])

    def replacing(self, which: int, array: ExpectedArray) -> Expected:
        return replace(self, arrays=[*self.arrays[:which], array, *self.arrays[which + 1 :]])

    def excusing(self, reason: str, masks: Sequence[Array]) -> Expected:
        """With these elements of each array excused too."""
        return replace(self, arrays=[x.excusing(reason, mask) for x, mask in zip(self.arrays, masks, strict=True)])
