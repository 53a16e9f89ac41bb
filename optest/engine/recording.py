"""Turn a verdict into a record. A failure is first matched against the known faults, and then explained."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

from optest.backends import triton
from optest.backends.framework import first_line
from optest.engine import devices, memory
from optest.engine.cache import Mode, Part
from optest.engine.trial import Trial
from optest.errors import is_machine_error
from optest.explain import limits, messages
from optest.explain.raised import raised
from optest.explain.reproduce import reproduce
from optest.explain.shrink import Attempt
from optest.judge import Verdict
from optest.results import known
from optest.results.options import Observer
from optest.results.records import NOT_APPLICABLE, UNJUDGEABLE, Check, Record
from optest.results.tolerance import Tolerance
from optest.samples import probes
from optest.samples.budget import OutOfTime
from optest.samples.sampler import Sample
from optest.truth.sources import variants

_SPOILT = "The device is unusable after this, so nothing further was checked. Only a new process gets it back."
_TRITON = (
    "the switches for TF32 were off, TRITON_F32_DEFAULT among them, but a Triton kernel still uses TF32 if it asks "
    "for it or was compiled before the check"
)


class Recorder:
    """For one check in one mode. `test` names the test that runs it again."""

    def __init__(self, part: Part, check: Check, mode: Mode, test: str) -> None:
        self.part, self.check, self.mode, self.test = part, check, mode, test
        self.backend = part.backend(check.backend)
        self.variant = ", ".join(filter(None, (mode.variant, part.case.variant)))
        facts = {name: getattr(check, name) for name in ("op", "backend", "dtype", "route", "order")}
        sources = (("project", part.config.tolerances if part.config else ()), ("case", part.case.tolerances))
        self._overrides = [
            (source, each) for source, overrides in sources for each in overrides if each.applies(**facts)
        ]
        self._explained: set[tuple[str, str]] = set()
        self.declared_passed = self.has_failed = False

    def _in_force(self, probe: str) -> list[tuple[str, Tolerance]]:
        return [
            (source, each)
            for source, each in self._overrides
            if each.probe is None or probe in probes.named(each.selection("probe"), f"the {source}'s tolerance")
        ]

    @property
    def tf32(self) -> bool:
        return any(override.tf32 for _, override in self._overrides)

    def _precision(self, probe: str) -> list[str]:
        """Said where the framework's own default may be otherwise."""
        if probe != "base" or self.check.dtype != "float32" or self.backend.device.startswith("cpu"):
            return []
        if self.tf32:
            return ["TF32 was allowed"]
        return [_TRITON if triton.may_ignore_switch(self.check.backend) else "TF32 was off, so this is true float32"]

    def tolerances(self, probe: str) -> list[Tolerance]:
        return [override for _, override in self._in_force(probe)]

    def record(self, probe: str, verdict: Verdict) -> Record:
        return Record(
            *self.check,
            probe,
            verdict.status,
            verdict.message if verdict.applies else NOT_APPLICABLE + verdict.message,
            variant=self.variant,
            device=self.backend.device,
            used=_short(verdict.used),
            judged=verdict.judged,
            excused=None if verdict.judged is None else dict(verdict.excused),
            resolution=_short(verdict.resolution),
            accuracy=verdict.accuracy,
            strength=verdict.strength,
            oracle=verdict.oracle,
            notes=[
                *verdict.notes,
                *self._precision(probe),
                *(f"{count} of the elements excused: {why}" for why, count in verdict.excused.items()),
            ],
            overrides=[
                {"source": source, "reason": each.reason, "values": each.values}
                for source, each in self._in_force(probe)
            ],
            symptom=verdict.symptom,
            worst=verdict.worst,
            error=_short(verdict.error),
            wrong=verdict.wrong,
            error_map=verdict.error_map,
        )

    @cached_property
    def _entries(self) -> tuple[known.KnownFault, ...]:
        file, config, extra = self.part.case.origin.file, self.part.config, self.part.options.known_faults
        return (
            known.for_case_file(file, tuple(config.known_faults if extra is None else extra)) if file and config else ()
        )

    def failure(self, probe: str, attempt: Attempt, trial: Trial) -> tuple[Record, bool]:
        """The record, and whether it settles the probe. A known fault does not, since it must hide no other failure."""
        verdicts, explained = [attempt.verdict, *attempt.verdict.others], []
        for verdict in verdicts:
            record = self._failed(probe, replace(verdict, oracle=attempt.verdict.oracle), attempt, trial)
            entry = known.match(self._entries, record, self.backend.version)
            if entry is None:
                self.has_failed = True
                others = [other.message.splitlines()[0] for other in verdicts if other is not verdict]
                record.message += "".join(f"\nAlso, {line}" for line in others)
                if not self._spoilt:
                    with _keeping(record):
                        self._explain(record, replace(attempt, verdict=verdict), trial)
                else:
                    record.message += limits.declaration(attempt, probe)
                record.message += f"\n{_SPOILT}" * self._spoilt
                return record, True
            explained.append(_as_known(record, entry))
        return worst_known(explained), self._spoilt

    @property
    def _spoilt(self) -> bool:
        return bool(devices.fault(self.check.backend, self.backend.device))

    def bare(self, probe: str, verdict: Verdict) -> Record:
        """For a verdict that is about no single sample, and so is not shrunk."""
        if not verdict.failed:
            return self.record(probe, verdict)
        records = [self.record(probe, each) for each in (verdict, *verdict.others)]
        entries = [known.match(self._entries, record, self.backend.version) for record in records]
        record = next((record for record, entry in zip(records, entries, strict=True) if not entry), records[0])
        record.message += "".join(f"\nAlso, {other.message}" for other in records if other is not record)
        record.command = self._command(probe)
        return worst_known([_as_known(record, entry) for entry in entries if entry]) if all(entries) else record

    def _command(self, probe: str) -> str:
        return messages.command(self.part.case.origin, self.part.options, self.test, probe, self.check.route)

    def _failed(self, probe: str, verdict: Verdict, attempt: Attempt, trial: Trial) -> Record:
        record = self.record(probe, verdict)
        record.message += "\n" + messages.inputs(attempt, trial.check.order, trial.mode.shapes)
        record.command = self._command(probe)
        record.notes += self.part.case.member_of.remarks(record) if self.part.case.member_of else ()
        if trial.program:
            record.proof, record.program = trial.program.proof, trial.program.text
        return record

    def _explain(self, record: Record, attempt: Attempt, trial: Trial) -> None:
        options = self.part.options
        if other := self._other_route(record.probe, attempt, trial):
            record.message += f"\n{other}"
        if sizes := self._of_unknown_sizes(record.probe, attempt, trial):
            record.message += f"\n{sizes}"
        manner = record.symptom, attempt.verdict.name
        is_new = manner not in self._explained
        self._explained.add(manner)
        if stray := (is_new or record.probe == "poisoned") and self._stray_read(attempt, trial):
            first, *rest = record.message.splitlines()
            record.message = "\n".join([first, stray, *rest])
        size = ""
        if record.symptom == "error" and self.declared_passed and self.mode.route == "kernel":
            with options.observer.aid("a look at other sizes") as allowed:
                again = partial(replace(trial).attempt, probe=record.probe)
                size = limits.of_size(attempt, record.probe, again) if allowed else ""
        record.message += size or limits.declaration(attempt, record.probe)
        attempt = replace(attempt, needs_guards=bool(stray) or record.symptom == "stray_write")
        if options.shrink and is_new:
            if type(options.observer) is Observer and not self.part.has_failed:
                # No runner keeps the failure if the op ends the process on a smaller input.
                line = f"optest: {record.op} failed, and is being shrunk: {record.message.splitlines()[0]}"
                print(line, file=sys.stderr, flush=True)
            self.part.has_failed = True
            again = partial(replace(trial, trusted=attempt.verdict.oracle).attempt, probe=record.probe)
            request = self.part.request(trial.mode, trial.transform(attempt.point, attempt.sample))
            slow = bool(trial.program and trial.program.compiled) and not self.backend.compiles
            reproduce(record, attempt, again, self.backend, request, options, slow)

    def _stray_read(self, attempt: Attempt, trial: Trial) -> str:
        if attempt.verdict.symptom not in ("value", "nonfinite", "error") or not trial.watch.memory.buffers:
            return ""
        names, rerun = attempt.point.stage(trial.check.order).argument_names, partial(trial.rerun, attempt)
        with self.part.options.observer.aid("a look at the guards") as allowed:
            return memory.stray_read(rerun, attempt.conditions.poison, names) if allowed else ""

    def _of_unknown_sizes(self, probe: str, attempt: Attempt, trial: Trial) -> str:
        """Say whether a program with unknown sizes is wrong because they are unknown, or because they changed."""

        def is_right(other: Trial, sample: Sample) -> bool:
            return (found := other.attempt(sample, probe)) is not None and found.verdict.status == "passed"

        if trial.mode.shapes is None or attempt.verdict.symptom == "fallback":
            return ""
        usual = attempt.point.sampler.ordinary
        with self.part.options.observer.aid("a look at known sizes") as allowed:
            if allowed and is_right(replace(trial, mode=trial.mode._replace(shapes=None)), attempt.sample):
                return f"With known sizes it is right on these inputs. {self.backend.unknown_sizes}".strip()
            if (
                allowed
                and probe == "base"
                and attempt.sample.shapes != usual.shapes
                and is_right(replace(trial), usual)
            ):
                return "It is right at the declared sizes and not at these, as if it had one of those sizes baked in."
        return ""

    def _other_route(self, probe: str, attempt: Attempt, trial: Trial) -> str:
        """Say whether the other route is right on the same inputs."""
        case, mode = self.part.case, trial.mode
        if (mode.route == "kernel" and not case.check_prim) or attempt.sample.path:
            return ""
        route = "composite" if mode.route == "kernel" else "kernel"
        with self.part.options.observer.aid(f"a look at the {route} route") as allowed:
            names = variants(case, self.backend, route, trial.check.order) if allowed else ()
            trials = [replace(trial, mode=Mode(mode.backend, route, variant), proven=False) for variant in names]
            attempts = [other.attempt(attempt.sample, probe) for other in trials]
        statuses = {each.verdict.status for each in attempts if each}
        if "failed" in statuses:
            outcome = "is right in one of its variants" if "passed" in statuses else "is wrong too"
            return f"The {route} route {outcome} on these inputs."
        return f"The {route} route is right on these inputs." if "passed" in statuses else ""


def of_the_machine(error: Exception, check: Check, probe: str, variant: str, device: str) -> Record:
    """Memory ran out or a device failed outside the op, so nothing was learnt. Any other error is raised again."""
    if not is_machine_error(error):
        raise error
    message = f"{UNJUDGEABLE}the reference or optest {raised(error).message}"
    message += f"\n{_SPOILT}" if devices.fault(check.backend, device) else ""
    return Record(*check, probe, "failed", message, variant=variant, device=device, symptom="error")


def ends_the_run(record: Record) -> bool:
    return record.status == "failed" and bool(devices.fault(record.backend, record.device))


@contextmanager
def _keeping(failure: Record) -> Iterator[None]:
    """A failure stands, even if memory or time runs out while it is explained."""
    try:
        yield
    except OutOfTime as reason:
        failure.notes.append(f"it was not explained further, as {reason}")
    except Exception as error:
        if not is_machine_error(error):
            raise
        failure.notes.append(f"it was not explained further after {type(error).__name__}: {first_line(error)}")


def _as_known(record: Record, entry: known.KnownFault) -> Record:
    return replace(record, status="known", fault=entry.id, message=f"{entry.reason}\n{record.message}")


def worst_known(records: list[Record]) -> Record:
    """Of known failures, the first entry's with the largest error, to show how near its limit it is."""
    worst = max((record for record in records if record.fault == records[0].fault), key=lambda x: x.error or 0.0)
    return replace(worst, other_faults=sorted({name for record in records for name in record.faults} - {worst.fault}))


def _short(number: float | None) -> float | None:
    return None if number is None else float(f"{min(number, 1e308):.3g}")
