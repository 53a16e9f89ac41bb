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
    """The numbers of the error model that a user can override. docs/error-model.md gives their reasons."""

    # Times the element's own magnitude.
    rtol: float
    # Times the size that the element has on ordinary inputs.
    scale: float
    # In place of `scale` where a probe makes the result vanish.
    floor: float
    # By how many ULP each step of the reference may be off.
    conditioning: float


FIELDS = ("rtol", "scale", "floor", "conditioning")
ONCE, EACH_STEP = "once", "each step"
_SINGLE = ("float32", "complex64")

POLICIES = {
    "float64": Policy(rtol=1e-10, scale=1e-11, floor=1e-13, conditioning=64),
    "float32": Policy(rtol=1e-6, scale=1e-6, floor=1e-6, conditioning=2),
    "float16": Policy(rtol=2.0**-11, scale=2e-3, floor=2e-3, conditioning=0.5),
    "bfloat16": Policy(rtol=2.0**-8, scale=1.2e-2, floor=1.2e-2, conditioning=0.5),
}
# The `conditioning` that covers a sum of about 32 parts, each of which is rounded.
_IN_CHUNKS = 4
# TF32 has float16's ten bits. Its two roundings are counted in those of float32, which has 13 more.
_TF32 = Policy(rtol=4e-3, scale=2e-3, floor=2e-3, conditioning=2 * 2.0**13)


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
    # "once" demands the accuracy of the reference as it is written, where "each step" also allows unfused code's.
    rounds: str | None = None
    # Let float32 products and convolutions use TF32, and judge them by its policy.
    tf32: bool = False
    dtype: Any = None
    backend: Any = None
    op: Any = None
    route: Any = None
    order: Any = None
    probe: Any = None

    @property
    def values(self) -> dict[str, Any]:
        given = {name: float(getattr(self, name)) for name in FIELDS if getattr(self, name) is not None}
        return (asdict(_TF32) if self.tf32 else {}) | given | ({"rounds": self.rounds} if self.rounds else {})

    def selection(self, name: str) -> tuple[Any, ...]:
        given = getattr(self, name)
        chosen = () if given is None else tuple(given) if isinstance(given, list | tuple | set) else (given,)
        if name != "dtype":
            return chosen
        return tuple(map(dtypes.canonical, chosen)) or (_SINGLE if self.tf32 else ())

    def validate(self) -> None:
        if self.rounds not in (None, ONCE, EACH_STEP):
            raise UsageError(f"tolerance rounds={self.rounds!r} must be {ONCE!r} or {EACH_STEP!r}")
        only_tightens = self.rounds == ONCE and not self.tf32 and all(getattr(self, x) is None for x in FIELDS)
        if not isinstance(self.reason, str) or not (self.reason.strip() or only_tightens):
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
            raise UsageError(f"a tolerance override must set one of {', '.join(FIELDS)}, rounds")
        if any(name not in dtypes.FLOATING for name in self.selection("dtype")):
            raise UsageError(f"tolerance dtype={self.dtype!r}: integers and bool are always compared exactly")
        if any(route not in ROUTES for route in self.selection("route")):
            raise UsageError(f"tolerance route={self.route!r} must be among {', '.join(map(repr, ROUTES))}")
        if any(type(order) is not int for order in self.selection("order")):
            raise UsageError(f"tolerance order={self.order!r} must be a whole number")

    def applies(self, **facts: Any) -> bool:
        return all(not (chosen := self.selection(name)) or fact in chosen for name, fact in facts.items())


@dataclass(frozen=True)
class Standard:
    """What the results of one run are held to."""

    # The coarsest floating dtype in the call, and the dtype of each result.
    precision: str
    dtypes: tuple[str, ...]
    # The fields that overrides set.
    overrides: tuple[tuple[str, Any], ...] = ()

    @staticmethod
    def of(precision: str, results: Iterable[str], overrides: Iterable[Tolerance]) -> Standard:
        """Later overrides win."""
        given = {name: value for override in overrides for name, value in override.values.items()}
        return Standard(precision, tuple(results), tuple(given.items()))

    def given(self, name: str) -> Any:
        """What an override sets a field to, or None."""
        return dict(self.overrides).get(name)

    def policy(self, dtype: str = "") -> Policy:
        """For a result of this dtype, or else of the coarsest."""
        numbers = {name: value for name, value in self.overrides if name in FIELDS}
        return replace(POLICIES[dtypes.coarsest([dtype or self.precision])], **numbers)

    def overriding(self, **values: Any) -> Standard:
        return replace(self, overrides=tuple((dict(self.overrides) | values).items()))

    def under_autocast(self) -> Standard:
        """Autocast rounds every product to bfloat16, and an op that works in chunks has more than its reference."""
        conditioning = max(self.given("conditioning") or 0, _IN_CHUNKS)
        return self.no_finer_than("bfloat16").overriding(conditioning=conditioning)

    def no_finer_than(self, dtype: str) -> Standard:
        """As if every floating result that has more digits than this dtype were stored in it."""

        def coarsened(name: str) -> str:
            return dtype if name in dtypes.FLOATING and dtypes.limits(name).eps < dtypes.limits(dtype).eps else name

        return replace(self, precision=coarsened(self.precision), dtypes=tuple(map(coarsened, self.dtypes)))
