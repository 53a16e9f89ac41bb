"""Take one check in one mode through the declared inputs and then each probe."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from optest.backends import Unknown
from optest.engine import crashes
from optest.engine.cache import Mode, Part
from optest.engine.errors import judge_errors
from optest.engine.recording import Recorder, of_the_machine, worst_known
from optest.engine.registration import judge_registration
from optest.engine.selection import SPARED, Selection
from optest.engine.trial import Trial
from optest.explain.messages import circumstances
from optest.explain.shrink import Attempt
from optest.judge import Verdict
from optest.results import terminal
from optest.results.records import OTHER_SIZES, Check, Record
from optest.samples import probes
from optest.samples.budget import OutOfTime
from optest.samples.sampler import Sample
from optest.samples.shapes import Resizing
from optest.samples.sizes import Pattern

# Of the verdicts on a probe's samples, the record takes the first status in this list.
_GRAVITY = ("inconclusive", "passed", "unsupported", "skipped")
# After these on the declared inputs, every probe would only say the same.
_FINAL_SYMPTOMS = ("error", "fallback", "shape", "dtype", "stray_write")
_OWN_TRUTH = (
    "the function's own float64 forward is the truth, so it is not judged itself; only its layouts and modes were "
    "compared with each other"
)
_FEWER_ROWS = (
    "These inputs have fewer rows than the given ones. An op that is written for one size must raise on others, or be "
    'checked with skip_probes={"rows": "the reason"}.'
)


class Probing:
    def __init__(self, part: Part, check: Check, mode: Mode, test: str) -> None:
        self.part, self.check, self.mode, self.case = part, check, mode, part.case
        part.make_room_for(check.dtype)
        self.backend, self.sampler = part.backend(check.backend), part.sampler(check.dtype)
        self.recorder = Recorder(part, check, mode, test)
        self.resizings = part.resizings(check.dtype) if check.dynamic else []
        shapes = [_unknown(*pair) for pair in zip(self.case.patterns, self.resizings, strict=False)]
        modes = [mode._replace(shapes=each) for each in shapes] or [mode._replace(shapes=None)]
        self.trials = [Trial(part, check, each, self.recorder.tolerances) for each in modes]
        self.selection = Selection(part, check, mode)

    def records(self) -> Iterator[Record]:
        is_wanted = self._begin("base")
        if (base := self._probe("base") if is_wanted else self._quietly_run_base()) is None:
            return
        # One that is skipped although it has an oracle has run, and is its own truth.
        has_run = base.status != "unsupported" and (base.status != "skipped" or bool(base.oracle))
        goes_on = has_run and base.symptom not in _FINAL_SYMPTOMS
        self.selection.compiled = any(trial.program and trial.program.compiled for trial in self.trials)
        further = [name for name in probes.NAMES[1:] if goes_on and self.selection.applies(name, bool(base.symptom))]
        if self.case.ends_at_failure and self.recorder.has_failed:
            further = []
        if further and (wrong := self._on_fewer_rows(base)):
            yield wrong
        elif is_wanted or base.status == "unsupported" or base.symptom == "fallback":
            yield base
        self.recorder.declared_passed = not base.symptom
        for probe in filter(self._begin, further):
            if self.case.ends_at_failure and self.recorder.has_failed:
                return
            reason = self.case.skipped_probes.get(probe)
            record = self._probe(probe) if reason is None else self.recorder.record(probe, Verdict("skipped", reason))
            yield from [record] if record else ()

    def _begin(self, probe: str) -> bool:
        """False if the probe is not chosen, or the observer has its record already."""
        options = self.part.options
        is_chosen = not options.probes or probe in options.probes
        return is_chosen and options.observer.begin_probe(self.check, self.recorder.variant, probe)

    def _on_fewer_rows(self, base: Record) -> Record | None:
        """Example tensors promise no other sizes, so the op may refuse fewer rows. It may not be wrong on them.

        Return a failure to stand for the declared inputs. Probes get fewer rows only if the op does no worse on those.
        """
        if not self.sampler.has_fewer_rows:
            return None
        trial, wrong = replace(self.trials[0]), None
        with self.part.options.observer.aid("a look at fewer rows") as allowed:
            attempt = trial.attempt(self.sampler.ordinary, "base") if allowed else None
        verdict = attempt.verdict if attempt else Verdict("skipped")
        if attempt and verdict.failed and self.case.one_size:
            base.notes += [_set_apart(attempt).verdict.message] * (base.status == "passed")
        elif attempt and verdict.failed and verdict.symptom not in ("error", "fallback") and base.status != "failed":
            wrong, _ = self.recorder.failure("base", attempt, trial)
            wrong.message += f"\n{_FEWER_ROWS}"
        if verdict.status != "passed" and not (verdict.failed and verdict.symptom == base.symptom):
            self.part.keep_rows(self.check.dtype)
        return wrong if wrong and (wrong.status == "failed" or base.status != "known") else None

    def _quietly_run_base(self) -> Record | None:
        """Its outcome decides which probes run."""
        with self.part.options.observer.aid(
            f"the declared inputs on {self.check.backend} {self.mode.route} {self.mode.variant}"
        ) as allowed:
            attempts = [trial.attempt(self.sampler.base, "base") for trial in self.trials] if allowed else []
        verdicts = [attempt.verdict for attempt in attempts if attempt]
        if not verdicts:
            return None
        verdict = next((each for each in verdicts if each.status != "unsupported"), verdicts[0])
        if verdict.symptom == "fallback":
            # No probe can take the route either.
            return self.recorder.bare("base", verdict)
        # A probe that was asked for by name still runs after an error here.
        return self.recorder.record("base", replace(verdict, symptom=verdict.symptom and "value"))

    def _samples(self, probe: str) -> Iterator[tuple[Trial, Sample]]:
        of_shapes = probe in probes.GROUPS["shapes"]
        for sample in self.selection.samples(probe, self.trials[0]):
            fitting = [
                trial
                for trial in self.trials
                if trial.mode.fits(sample.shapes) and (not sample.layout or not trial.program or trial.program.strided)
            ]
            # Values and layouts do not depend on which sizes are unknown, so one program is enough for them.
            every = of_shapes or (sample.is_base and probe == "base")
            yield from ((trial, sample) for trial in (fitting if every else fitting[:1]))
        if probe == "base":
            for trial, resizing in zip(self.trials, self.resizings, strict=False):
                yield from ((trial, sample) for sample in resizing.samples)
            if (self.mode.route, self.check.order) == ("jvp", 1):
                yield replace(self.trials[0], check=self.check._replace(order=0)), self.sampler.base

    def _probe(self, probe: str) -> Record | None:
        started = time.perf_counter()
        terminal.doing(f"order {self.check.order}, {probe}")
        try:
            record = crashes.named(f"probe {probe} of {self.check.op}", partial(self._judged, probe))
        except OutOfTime as reason:
            record = self.recorder.record(probe, Verdict("unsupported" if probe == "base" else "skipped", str(reason)))
        except Exception as error:
            record = of_the_machine(error, self.check, probe, self.recorder.variant, self.backend.device)
        if record:
            record.seconds = round(time.perf_counter() - started, 6)
        return record

    def _judged(self, probe: str) -> Record | None:
        if probe == "errors":
            return self.recorder.bare(probe, judge_errors(self.part, self.mode, self.check.dtype))
        if probe == "registration":
            verdict = judge_registration(self.trials[0])
            return self.recorder.bare(probe, verdict) if verdict else None
        return self._of_samples(probe)

    def _of_samples(self, probe: str) -> Record | None:
        done: list[tuple[Attempt, Trial]] = []
        record = None
        for trial, sample in self._samples(probe):
            if (attempt := trial.attempt(sample, probe)) is None:
                continue
            usual = self.sampler.base.shapes, self.sampler.ordinary.shapes
            if attempt.verdict.failed and self.case.one_size and sample.shapes not in usual:
                attempt = _set_apart(attempt)
            if attempt.verdict.failed:
                found, settled = self.recorder.failure(probe, attempt, trial)
                record = worst_known([record, found]) if record and found.status == "known" else found
                if settled:
                    break
            else:
                done.append((attempt, trial))
                if (
                    probe == "base"
                    and len(self.trials) == 1
                    and done[0][0].verdict.status in ("unsupported", "skipped")
                ):
                    break
        return record or (self._of_base(done) if probe == "base" else self._of_probe(probe, done))

    def _of_probe(self, probe: str, done: list[tuple[Attempt, Trial]]) -> Record | None:
        verdicts = [attempt.verdict for attempt, _ in done]
        rejections = (*self.part.rejections(self.check.dtype, probe), *self.selection.left_out.pop(probe, ()))
        if not verdicts:
            verdict = Verdict("skipped", "; ".join(rejections), applies=False)
            return self.recorder.record(probe, verdict) if rejections else None
        verdict = _gravest(verdicts)
        if verdict.status == "passed" and self.selection.is_its_truth:
            return None
        left_out = [
            *rejections,
            *(each.message for each in verdicts if each.status == "skipped"),
        ]
        notes = [
            f"a sample was left out: {reason}" for reason in dict.fromkeys(left_out) if verdict.status != "skipped"
        ]
        if verdict.status != "unsupported":
            notes += dict.fromkeys(each.message for each in verdicts if each.status == "unsupported" and each.message)
        if probe == "poisoned" and (reason := done[-1][1].watch.memory.unguarded):
            notes.append(f"what the op allocates has no guards, since {reason}")
        if (
            probe not in (*probes.GROUPS["rows"], "poisoned", "every_config")
            and self.sampler.has_fewer_rows
            and (shapes := done[-1][0].sample.shapes) != self.sampler.base.shapes
        ):
            notes.append(f"for speed, it ran on fewer rows: {', '.join(map(str, shapes))}")
        return self.recorder.record(probe, replace(verdict, notes=[*verdict.notes, *notes]) if notes else verdict)

    def _of_base(self, done: list[tuple[Attempt, Trial]]) -> Record:
        """Further samples of the declared inputs can fail the check, but it stands or falls with the first."""
        main = [pair for pair in done if pair[0].sample.is_base and pair[1].check == self.check]
        verdict = _gravest([attempt.verdict for attempt, _ in main])
        attempt, trial = min(main, key=lambda pair: _GRAVITY.index(pair[0].verdict.status))
        forward, notes = attempt.point.stage(0), list(verdict.notes)
        notes += dict.fromkeys(each.verdict.message for each, _ in done[1:] if each.verdict.status == "skipped")
        if self.check.dtype not in (*forward.dtypes, *forward.argument_dtypes):
            notes.append(f"no input or output has dtype {self.check.dtype}; set dtypes to one that they have")
        if constant := [forward.names[at] for at in sorted(attempt.point.form.constant)]:
            notes.append(f"marked as not differentiable, and so given no cotangent: {', '.join(constant)}")
        if (
            self.selection.is_plain
            and not self.check.order
            and not self.part.options.probes
            and (needless := probes.needless(self.sampler))
        ):
            notes.append(f"probes that do not apply: {', '.join(f'{name} ({why})' for name, why in needless.items())}")
        if trial.program and trial.program.compiled and verdict.status == "passed":
            notes.append(SPARED)
        verdict = replace(verdict, notes=notes)
        proof = trial.program.proof if trial.program else ""
        if verdict.status == "passed" and self.selection.is_its_truth:
            verdict = Verdict("skipped", _OWN_TRUTH, oracle=verdict.oracle, notes=notes)
        elif verdict.status == "passed" and self.check.dynamic:
            verdict, sizes = self._at_several_sizes(verdict, done)
            built = "compiled with unknown sizes" if self.mode.route == "compiled" else "built once"
            proof = f"{proof} Each program was {built} and was right at: {sizes}.".strip()
        record = self.recorder.record("base", verdict)
        record.proof, record.program = proof, trial.program.text if trial.program else ""
        return record

    def _at_several_sizes(self, verdict: Verdict, done: list[tuple[Attempt, Trial]]) -> tuple[Verdict, str]:
        """A program must have been right at more than one size."""
        sizes = [
            dict.fromkeys(
                each.sample.shapes for each, which in done if which is trial and each.verdict.status == "passed"
            )
            for trial in self.trials
        ]
        if max(map(len, sizes)) < 2:
            message = (
                "the program ran at one size only, because the reference accepts no other for the unknown ones; "
                "mark all sizes that must change together as unknown"
            )
            verdict = replace(verdict, status="inconclusive", message=message)
        notes = [
            f"variant {number} of dynamic_shapes was judged at {len(shapes)} size only"
            for number, shapes in enumerate(sizes, 1)
            if len(shapes) < 2
        ]
        listed = "; ".join(", ".join(" ".join(map(str, each)) for each in shapes) for shapes in sizes if shapes)
        return replace(verdict, notes=[*verdict.notes, *notes]), listed


def _set_apart(failure: Attempt) -> Attempt:
    where, what = circumstances(failure.point, failure.sample), failure.verdict.message.splitlines()[0]
    return replace(failure, verdict=Verdict("unsupported", f"{OTHER_SIZES}on {where}, {what}"))


def _gravest(verdicts: list[Verdict]) -> Verdict:
    """Among passes, the one that came closest to failing."""
    verdict = min(verdicts, key=lambda each: (_GRAVITY.index(each.status), not each.judged, -(each.used or 0)))
    notes = list(dict.fromkeys(note for each in verdicts for note in each.notes))
    return replace(verdict, notes=notes) if notes else verdict


def _unknown(pattern: Pattern, resizing: Resizing) -> tuple[tuple[int | Unknown, ...], ...]:
    def size(place: tuple[int, int], declared: int | str | None) -> int | Unknown:
        if isinstance(declared, int):
            return declared
        group = resizing.groups[place]
        return Unknown(group, declared is not None, group in resizing.pinned)

    return tuple(
        tuple(size((position, axis), each) for axis, each in enumerate(shape)) for position, shape in enumerate(pattern)
    )
