"""The tolerance policy of each dtype, and users' overrides of it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any

from optest import dtypes
from optest.errors import UsageError
from optest.results.records import ROUTES


@dataclass(frozen=True)
class Policy:
    """How far an element may be from the truth: docs/tolerances.md gives the reasons."""

    # Times the element's own magnitude.
    rtol: float
    # Times the size that the element has on other inputs like these, up to 1.
    scale: float
    # In place of `scale` where a probe makes the result vanish: times its size on ordinary inputs, up to 1.
    floor: float
    # How many roundings each operand of each step of the reference may be off by.
    conditioning: float


FIELDS = ("rtol", "scale", "floor", "conditioning")
_SINGLE = ("float32", "complex64")

POLICIES = {
    "float64": Policy(rtol=1e-10, scale=1e-11, floor=1e-13, conditioning=64),
    "float32": Policy(rtol=1e-5, scale=1e-5, floor=1e-5, conditioning=32),
    "float16": Policy(rtol=4e-3, scale=2e-3, floor=2e-3, conditioning=2),
    "bfloat16": Policy(rtol=2.4e-2, scale=1.2e-2, floor=1.2e-2, conditioning=2),
}
# TF32 has float16's ten bits. Its roundings are counted in those of float32, which has 13 more.
_TF32 = replace(POLICIES["float16"], conditioning=POLICIES["float16"].conditioning * 2.0**13)


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """An override of the policy, with the reason that reports show.

    `dtype`, `backend`, `op`, `route`, `order` and `probe` each take a value or a list, and narrow where it applies.
    A probe may be named by its family.
    """

    reason: str = ""
    rtol: float | None = None
    scale: float | None = None
    floor: float | None = None
    conditioning: float | None = None
    # Let float32 products and convolutions use TF32, and judge them by its policy.
    tf32: bool = False
    dtype: Any = None
    backend: Any = None
    op: Any = None
    route: Any = None
    order: Any = None
    probe: Any = None

    @property
    def values(self) -> dict[str, float]:
        given = {name: float(getattr(self, name)) for name in FIELDS if getattr(self, name) is not None}
        return (asdict(_TF32) if self.tf32 else {}) | given

    def selection(self, name: str) -> tuple[Any, ...]:
        given = getattr(self, name)
        chosen = () if given is None else tuple(given) if isinstance(given, list | tuple | set) else (given,)
        if name != "dtype":
            return chosen
        return tuple(map(dtypes.canonical, chosen)) or (_SINGLE if self.tf32 else ())

    def validate(self) -> None:
        if not isinstance(self.reason, str) or not self.reason.strip():
            raise UsageError("a tolerance override needs a reason, which the report shows")
        for name in FIELDS:
            value = getattr(self, name)
            if value is not None and (
                type(value) is bool or not isinstance(value, Real) or not 0 <= float(value) < math.inf
            ):
                raise UsageError(f"tolerance {name}={value!r} must be a finite number, not negative")
        if type(self.tf32) is not bool:
            raise UsageError(f"tolerance tf32={self.tf32!r} must be true or false")
        if self.tf32 and (self.probe is not None or not set(self.selection("dtype")) <= set(_SINGLE)):
            raise UsageError("tolerance tf32 holds for whole checks in float32 or complex64; leave out probe and dtype")
        if not self.values:
            raise UsageError(f"a tolerance override must set one of {', '.join(FIELDS)}")
        if any(name not in dtypes.FLOATING for name in self.selection("dtype")):
            raise UsageError(f"tolerance dtype={self.dtype!r}: integers and bool are always compared exactly")
        if any(route not in ROUTES for route in self.selection("route")):
            raise UsageError(f"tolerance route={self.route!r} must be among {', '.join(map(repr, ROUTES))}")
        if any(type(order) is not int for order in self.selection("order")):
            raise UsageError(f"tolerance order={self.order!r} must be a whole number")

    def applies(self, **facts: Any) -> bool:
        return all(not (chosen := self.selection(name)) or fact in chosen for name, fact in facts.items())


def resolve(precision: str, overrides: Iterable[Tolerance]) -> Policy:
    """The policy of a floating dtype after overrides, of which later ones win."""
    policy = POLICIES[dtypes.real_part(precision)]
    for override in overrides:
        policy = replace(policy, **override.values)
    return policy


def at_least(policy: Policy, precision: str) -> Policy:
    """The policy, made no finer than that of another dtype."""
    other = POLICIES[precision]
    return replace(policy, **{name: max(getattr(policy, name), getattr(other, name)) for name in FIELDS[:3]})
