"""What a run finds out, as plain data. Reports are made from these alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

ROUTES = ("kernel", "composite", "jvp", "vmap", "compiled")
STATUSES = ("passed", "failed", "known", "inconclusive", "unsupported", "skipped", "crashed", "not_run")

# How a check went wrong. A known-fault entry names these, so that it cannot hide a failure of another kind.
SYMPTOMS = (
    *("value", "nonfinite", "shape", "dtype", "error", "fallback", "mutation", "unrepeatable", "crash"),
    # The op wrote outside its buffers.
    "stray_write",
    # A custom op's schema or fake kernel does not match its kernel.
    "registration",
    # For inputs that must raise.
    *("no_error", "error_type", "error_message"),
)


# How the message of a probe starts that was skipped through no choice of the user's.
NOT_APPLICABLE = "does not apply: "
# How the message of a failure starts that a test caught. Its status is `skipped`.
EXPECTED_FAILURE = "the test expected this failure: "
# How a note starts that names something which the check left out, and which the terminal shows too.
NOT_JUDGED = "not judged: "
# How the message of a failure starts that is the machine's, and says nothing about the op.
UNJUDGEABLE = "the op could not be judged: "
# How a note starts that says which other checker has passed the call that the record is about.
PASSED_BY = "passed by "
# How a message starts that is about a probe for which no time was left.
OUT_OF_TIME = "time ran out: "
# How a message starts that is about a failure at other sizes than an op was written for. Its status is `unsupported`.
OTHER_SIZES = "it is for one size only: "
# How the name of a result of forward mode starts.
TANGENT_OF = "tangent of "
# What a case may declare besides routes.
UNKNOWN_SIZES = "dynamic"


class Check(NamedTuple):
    """One generated test. It gives a record for each probe and route variant."""

    case: str
    op: str
    backend: str
    dtype: str
    route: str
    order: int
    dynamic: bool

    @property
    def test_name(self) -> str:
        order = {0: "forward", 1: "grad"}.get(self.order, f"grad{self.order}")
        name = "_".join(("test", self.backend, self.dtype, self.route, order, *["dynamic"] * self.dynamic))
        return name + split_sweep(self.case)[1]


def declarations(checks: Iterable[Check]) -> dict[str, list[Check]]:
    """The checks on each route but the kernel's, and those with unknown sizes. One may be in both."""
    found: dict[str, list[Check]] = {}
    for check in checks:
        for what in [check.route] * (check.route != "kernel") + [UNKNOWN_SIZES] * check.dynamic:
            found.setdefault(what, []).append(check)
    return found


def split_sweep(case: str) -> tuple[str, str]:
    """A case's name, and apart from it the ending such as `[x=3x4,axis=0]` that names one variant of its sweep."""
    name, bracket, label = case.rpartition("[")
    return (name, bracket + label) if bracket and label.endswith("]") and "=" in label else (case, "")


@dataclass(slots=True)
class Record:
    """The result of one check on one probe. Every value is a plain JSON type."""

    case: str
    op: str
    backend: str
    dtype: str
    route: str
    order: int
    dynamic: bool
    probe: str
    status: str
    message: str = ""
    seconds: float = 0.0
    # Which of a backend's ways to take the route, where it has several.
    variant: str = ""
    device: str = "cpu"
    # The largest error as a share of what the tolerance allows.
    used: float | None = None
    # How many elements were judged, and by reason how many were excused.
    judged: int | None = None
    excused: dict[str, int] | None = None
    # The smallest relative error in one element of ordinary size that would have been seen.
    resolution: float | None = None
    # By array: {"worst", "rms"}, its measured error in ULP; its "count" of elements; the "level" of the error model
    # that it met, or ""; and the "term" that made most of the allowance of the element closest to failing.
    accuracy: dict[str, dict[str, Any]] | None = None
    # Under --strength: how many faults were "planted" and "seen", how many of them are in "excess" of the policy and
    # were "missed" all the same, and a description of each of the "survivors".
    strength: dict[str, Any] | None = None
    # How the truth was found, and what shows that the route ran as named.
    oracle: str = ""
    proof: str = ""
    notes: list[str] = field(default_factory=list)
    # Tolerance overrides in force: {"source": str, "reason": str, "values": {field: value}}.
    overrides: list[dict[str, Any]] = field(default_factory=list)
    # The traced program, on base records and failures.
    program: str = ""
    symptom: str = ""
    # {"name", "index", "expected", "actual", "allowed"}. Numbers that JSON lacks are text: "nan", "inf", "(1+2j)".
    worst: dict[str, Any] | None = None
    # For a wrong finite value: the largest relative error.
    error: float | None = None
    # {"count": elements wrong, "of": elements compared}, where that is known. "partial" is 1 if not all were.
    wrong: dict[str, int] | None = None
    # Where the errors lie: {"shape": the array's, "cells": up to 32 rows of up to 32 digits}. Leading axes are rows.
    # A digit is the worst of its block: 0 is within tolerance, n is up to 10**n times the tolerance, 9 is beyond.
    error_map: dict[str, Any] | None = None
    # The smallest failing input that was found, by name: {"shape", "dtype"}, and the "values" of a small one.
    smallest: dict[str, dict[str, Any]] | None = None
    command: str = ""
    script: str = ""
    # The name of the file that the script reads, beside it.
    data: str = ""
    # The id of the known-fault entry that matched.
    fault: str = ""
    # The entries that explain the probe's further failures, in other arrays or on other samples.
    other_faults: list[str] = field(default_factory=list)

    @property
    def faults(self) -> list[str]:
        return [self.fault, *self.other_faults] if self.fault else []

    @property
    def wrong_share(self) -> float:
        """Of the wrong array's elements. All may be wrong where they were not all counted."""
        wrong = self.wrong or {}
        return wrong["count"] / wrong["of"] if wrong.get("of") and not wrong.get("partial") else 1.0

    @property
    def applies(self) -> bool:
        return not (self.status == "skipped" and self.message.startswith(NOT_APPLICABLE))

    @property
    def is_expected_failure(self) -> bool:
        return self.status == "skipped" and self.message.startswith(EXPECTED_FAILURE)

    @property
    def check(self) -> Check:
        return Check(self.case, self.op, self.backend, self.dtype, self.route, self.order, self.dynamic)
