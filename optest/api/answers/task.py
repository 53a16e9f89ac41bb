"""What is asked for, and what the answer comes to. Neither needs PyTorch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from optest.explain import shell
from optest.results.records import NOT_JUDGED as LEFT_OUT
from optest.results.records import OTHER_SIZES, UNJUDGEABLE, Record

RIGHT, WRONG, NOT_JUDGED = "right", "wrong", "not judged"
# How a note starts that says why a problem's own outputs would not show a wrong answer.
WEAK = "the problem is weak: "
DEFAULT_TIMEOUT = 300.0


@dataclass(frozen=True)
class Task:
    problem: str
    answer: str
    order: int = 0
    device: str = "cpu"
    # None leaves the tensors as the problem makes them.
    dtype: str | None = None
    seed: int = 0
    sizes: Mapping[str, Any] = field(default_factory=dict)
    # A wrong result at other sizes than the problem's decides the verdict too.
    any_size: bool = False
    # For each call of the answer. Zero is no limit.
    timeout: float = DEFAULT_TIMEOUT

    @property
    def op(self) -> str:
        return Path(self.problem).stem

    @property
    def command(self) -> str:
        words = ["optest", "verify", self.problem, self.answer, "--seed", str(self.seed)]
        words += ["--order", str(self.order)] * bool(self.order) + ["--device", self.device] * (self.device != "cpu")
        words += ["--dtype", self.dtype] if self.dtype else []
        words += [word for name, value in self.sizes.items() for word in ("--set", f"{name}={value!r}")]
        return shell.join(words + ["--any-size"] * self.any_size)


@dataclass(frozen=True)
class Verification:
    """The outcome of `optest.verify`. It is true only if the answer is right."""

    # "right", "wrong" or "not judged".
    verdict: str
    reason: str
    # Of a wrong answer: the probe that showed it, and by name the shape and values of the smallest failing input.
    probe: str | None = None
    smallest_input: Mapping[str, Any] | None = None
    # By array, the errors in ULP on the problem's own inputs.
    accuracy: Mapping[str, Any] = field(default_factory=dict)
    # Why the problem's own outputs would not show a wrong answer.
    weak: str | None = None
    # What went wrong at other sizes, where that does not decide; and whatever else was left out.
    other_sizes: Sequence[str] = ()
    notes: Sequence[str] = ()
    records: Sequence[Record] = field(default=(), repr=False)

    def __bool__(self) -> bool:
        return self.verdict == RIGHT

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "records"}

    def __str__(self) -> str:
        where = f" on the probe {self.probe}" if self.probe not in (None, "base") else ""
        lines = [f"{self.verdict.upper()}{where}: {self.reason}"]
        lines += [f"The problem is weak: {self.weak}."] * bool(self.weak)
        lines += [f"At other sizes, which do not decide: {each}" for each in self.other_sizes[:1]]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def verification(records: Sequence[Record]) -> Verification:
    """From the records of one pair, wherever they were made."""
    declared = [record for record in records if record.probe == "base"]
    remarks = [text for x in records for text in (*[x.message] * (x.status == "unsupported"), *x.notes)]
    found: dict[str, Any] = {
        "accuracy": {
            f"the gradient of {name}" if record.order else name: {key: errors[key] for key in ("worst", "rms")}
            for record in declared
            for name, errors in (record.accuracy or {}).items()
        },
        "weak": next(iter(_after(WEAK, remarks)), None),
        "other_sizes": _after(OTHER_SIZES, remarks),
        "notes": [
            *_after(LEFT_OUT, remarks),
            *(f"it refused {x}" for x in _after("the op refused ", remarks)[:1]),
        ],
        "records": records,
    }
    for record in records:
        if record.message.startswith(UNJUDGEABLE):
            return Verification(NOT_JUDGED, record.message, **found)
        if record.status in ("failed", "crashed", "known"):
            return Verification(WRONG, record.message, record.probe, record.smallest, **found)
    if not declared:
        return Verification(NOT_JUDGED, "nothing ran", **found)
    if unjudged := [record.message for record in declared if record.status != "passed"]:
        return Verification(NOT_JUDGED, unjudged[0], **found)
    probes = {record.probe for record in records if record.status == "passed"} - {"base"}
    what = "result and gradients are" if any(record.order for record in declared) else "result is"
    worst = max((errors["worst"] for errors in found["accuracy"].values()), default=0)
    reason = f"its {declared[0].dtype} {what} right on the problem's inputs, within {worst:.2g} ULP,"
    reason += f" and on {len(probes)} probes."
    return Verification(RIGHT, reason, **found)


def _after(start: str, texts: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(text.removeprefix(start) for text in texts if text.startswith(start)))
