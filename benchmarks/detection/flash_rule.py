"""The rule of flash attention's tests: a kernel may have twice the largest error of the reference run unfused.

Those tests allow 2 times for outputs and 2 to 5 times for gradients, and some add a small constant. This is the
strictest of their forms.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

NAME = "flash rule"


def require(actual: Sequence[Any], unfused: Sequence[Any], exact: Sequence[Any]) -> None:
    """Each has the same tensors in the same order: outputs, and then gradients."""
    for position, (got, baseline, truth) in enumerate(zip(actual, unfused, exact, strict=True)):
        error, allowed = _largest_error(got, truth), 2 * _largest_error(baseline, truth)
        assert error <= allowed, f"result {position} is off by {error:.3g}, where {allowed:.3g} is allowed"


def _largest_error(got: Any, truth: Any) -> float:
    got = got.to(truth.dtype)
    # Equal infinities differ by NaN.
    return (got - truth).abs().masked_fill(got == truth, 0).max().item()
